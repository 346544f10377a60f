//! Opens inputs from literals, and shows what they hold as text.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use rowtide_core::source::{Chunk, RowSource, Task, WantedColumn};
use rowtide_core::{Result, parallel, types};
use rowtide_formats::{Format, ReadOptions, open_reader, write};

pub(crate) type Source = Arc<dyn RowSource>;

pub(crate) fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub(crate) fn options(change: impl FnOnce(&mut ReadOptions)) -> ReadOptions {
    let mut options = ReadOptions::default();
    change(&mut options);
    options
}

pub(crate) fn input(name: &str, bytes: impl AsRef<[u8]>) -> Result<Source> {
    open_reader(name, bytes.as_ref(), &ReadOptions::default())
}

pub(crate) fn csv(text: &str) -> Source {
    input("in.csv", text).unwrap()
}

pub(crate) fn csv_with(text: &str, change: impl FnOnce(&mut ReadOptions)) -> Source {
    open_reader("in.csv", text.as_bytes(), &options(change)).unwrap()
}

pub(crate) fn inferred(source: &Source) -> Result<Vec<DataType>> {
    source.column_types(&(0..source.column_names().len()).collect_vec())
}

pub(crate) fn type_names(source: &Source) -> String {
    inferred(source).unwrap().iter().map(types::name).join(" ")
}

/// The types with these names, which spaces separate.
pub(crate) fn named(names: &str) -> Vec<DataType> {
    names.split(' ').map(|name| types::parse(name).unwrap()).collect()
}

pub(crate) fn chunks(source: &Source, types: &[DataType]) -> Result<Vec<Chunk>> {
    let wanted = types.iter().cloned().enumerate();
    let wanted = wanted.map(|(index, data_type)| WantedColumn::new(index, data_type)).collect_vec();
    let mut chunks = Vec::new();
    parallel::in_order(2, source.read(&wanted)?, |chunk| {
        chunks.push(chunk);
        Ok(())
    })?;
    Ok(chunks)
}

/// Each row's values between bars. A misfit shows as `!` with its wider type, or with its reason.
pub(crate) fn shown(source: &Source, types: &[DataType]) -> Result<Vec<String>> {
    let (mut rows, options) = (Vec::new(), FormatOptions::new().with_null("∅"));
    for chunk in chunks(source, types)? {
        let columns =
            chunk.columns.iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap());
        let columns = columns.collect_vec();
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect_vec();
        let mut cells = (0..chunk.marks.len()).map(row).collect_vec();
        for absent in &chunk.absent {
            absent.rows.set_indices().for_each(|row| cells[row][absent.column] = "absent".into());
        }
        for misfit in chunk.misfits {
            let (row, place) = (misfit.row, source.place(chunk.marks[misfit.row]));
            match misfit.column {
                Some(column) => {
                    assert!(chunk.columns[column].is_null(row));
                    let wider_type = misfit.wider_type.as_ref().map(types::name);
                    cells[row][column] = format!("!{}", wider_type.unwrap_or(misfit.text));
                }
                None => cells[row] = vec![format!("!{place}: {}", misfit.reason.unwrap())],
            }
        }
        rows.extend(cells.iter().map(|row| row.join("|")));
    }
    Ok(rows)
}

pub(crate) fn rows_as(source: &Source, types: &str) -> Vec<String> {
    shown(source, &named(types)).unwrap()
}

/// The rows as a new table would hold them.
pub(crate) fn loaded(source: &Source) -> Result<Vec<String>> {
    shown(source, &inferred(source)?.iter().filter_map(types::storable).collect_vec())
}

pub(crate) fn rows(source: &Source) -> Vec<String> {
    loaded(source).unwrap()
}

/// The message and remedy of the error that loading ends in.
pub(crate) fn refusal(source: Result<Source>) -> String {
    message(source.and_then(|source| loaded(&source)))
}

pub(crate) fn message<T>(result: Result<T>) -> String {
    let error = result.err().unwrap();
    format!("{error} [{}]", error.remedy().unwrap_or_default())
}

pub(crate) fn written(format: Format, schema: SchemaRef, batches: &[RecordBatch]) -> Vec<u8> {
    let tasks = batches.iter().map(|batch| -> Task<_> { Box::new(|| Ok(batch.clone())) });
    let mut bytes = Vec::new();
    let rows = write(format, schema, Box::new(tasks), &mut bytes).unwrap();
    assert_eq!(rows as usize, batches.iter().map(RecordBatch::num_rows).sum::<usize>());
    bytes
}

#[track_caller]
pub(crate) fn assert_mentions(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}
