//! Describes a folder of Parquet files, with or without Hive partitions, as a table.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use itertools::Itertools;
use rayon::prelude::*;
use rowtide_core::hive::{partition_type, partitions_in};
use rowtide_core::names::{find_name, shell_word};
use rowtide_core::{Context, Error, ErrorKind, Layout, Result, types};

use crate::data::partition;
use crate::data::{DataFile, NewFile};
use crate::definition::Design;
use crate::log::actions::{Add, PartitionValues};
use crate::store::{Listed, Store};

pub(super) fn survey(store: &dyn Store, table: &str) -> Result<(Design, Vec<NewFile>)> {
    // Every engine skips such names, unless they are partitions.
    let is_hidden =
        |part: &str| part.starts_with('.') || (part.starts_with('_') && !part.contains('='));
    let mut listed = store.list("")?;
    if let Some(log) = listed.iter().find(|file| file.path.contains("/_delta_log/")) {
        return Err(ErrorKind::Refused.error(format!("{table} holds another table: {}", log.path)));
    }
    listed.retain(|file| file.size > 0 && !file.path.split('/').any(is_hidden));
    listed.sort_by(|a, b| a.path.cmp(&b.path));
    let Some(first) = listed.first() else {
        return Err(ErrorKind::NotFound
            .error(format!("there is no Delta table and no Parquet file in {table}")));
    };
    let partition_by: Vec<String> = partitions_in(&first.path).map(|(name, _)| name).collect();

    let describe = |file: &Listed| {
        let opened = DataFile::open(store, &file.path, file.size)
            .context(ErrorKind::BadInput, || format!("{table}/{} is not a Parquet file", file.path))
            .map_err(|error| error.with_remedy("move it out of the folder"))?;
        if !partitions_in(&file.path).map(|(name, _)| name).eq(partition_by.iter().cloned()) {
            return Err(unfit(
                table,
                format!("{} and {} are not partitioned alike", first.path, file.path),
            ));
        }
        Ok((opened.schema().fields().clone(), new_file(file, opened.rows())))
    };
    let (schemas, mut files): (Vec<Fields>, Vec<NewFile>) =
        listed.par_iter().map(describe).collect::<Result<Vec<_>>>()?.into_iter().unzip();

    let mut columns: Vec<Field> = Vec::new();
    for (fields, file) in schemas.iter().zip(&files).dedup_by(|a, b| a.0 == b.0) {
        for field in fields {
            add_column(&mut columns, field).map_err(|why| {
                unfit(table, format!("in {}, column `{}` {why}", file.path, field.name()))
            })?;
        }
    }
    for name in &partition_by {
        let values =
            || files.iter().filter_map(|file| file.add.partition_values[name].as_deref()).unique();
        if !columns.iter().any(|column| column.name() == name) {
            columns.push(Field::new(name, partition_type(&values().collect_vec()), true));
        }
    }
    files.retain(|file| file.rows > 0);
    let layout = Layout::new(table, Fields::empty())?.with_columns(columns)?;
    Ok((Design { layout, partition_by, retain: None }, files))
}

fn unfit(table: &str, why: String) -> Error {
    ErrorKind::Unsupported.error(format!("cannot adopt {table} in place: {why}")).with_remedy(
        format!(
            "copy it into a new table with: rowtide load {} --into TABLE --key COLUMNS",
            shell_word(table)
        ),
    )
}

fn new_file(file: &Listed, rows: u64) -> NewFile {
    let add = Add {
        path: partition::to_uri(&file.path),
        partition_values: partitions_in(&file.path).collect::<PartitionValues>(),
        size: file.size,
        modification_time: file.modified,
        data_change: true,
        // Other writers' bounds cannot all be trusted, and a wrong one hides rows.
        stats: Some(format!(r#"{{"numRecords":{rows}}}"#)),
        tags: None,
        deletion_vector: None,
    };
    NewFile { path: file.path.clone(), add, rows, partition: 0 }
}

fn add_column(columns: &mut Vec<Field>, field: &FieldRef) -> Result<(), String> {
    // Other engines read the files too, and they take each type as it is.
    let as_stored = |leaf: &DataType| match (leaf, types::storable(leaf)) {
        (DataType::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, _), _) => leaf.clone(),
        (_, Some(storable)) if storable == *leaf => storable,
        _ => DataType::Null,
    };
    let own_type = types::storable(field.data_type())
        .filter(|_| types::map_leaves(field, &as_stored) == **field);
    let own_type = own_type
        .ok_or_else(|| format!("has type {}, which Delta Lake lacks", field.data_type()))?;
    match find_name(&columns.iter().map(Field::name).collect_vec(), field.name())
        .map(|at| &columns[at])
    {
        None => columns.push(Arc::unwrap_or_clone(field.clone()).with_data_type(own_type)),
        Some(seen) if seen.name() == field.name() && *seen.data_type() == own_type => {}
        Some(seen) => {
            return Err(format!(
                "is not `{}` of type {}, as in earlier files",
                seen.name(),
                types::name(seen.data_type())
            ));
        }
    }
    Ok(())
}
