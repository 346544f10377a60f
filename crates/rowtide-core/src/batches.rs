//! Work on whole Arrow batches that several parts of the flow share.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow::compute::{FilterBuilder, cast, interleave};
use arrow::datatypes::{DataType, Field, SchemaRef};
use rayon::prelude::*;

use crate::{Result, types};

/// Below this many values, handing columns to other cores costs more than it saves.
const PARALLEL_VALUES: usize = 64 * 1024;

/// Computes `columns` results, on all cores if `rows` make that worthwhile.
pub fn map_columns<T: Send>(
    columns: usize,
    rows: usize,
    compute: impl Fn(usize) -> Result<T> + Sync + Send,
) -> Result<Vec<T>> {
    match columns * rows < PARALLEL_VALUES {
        true => (0..columns).map(compute).collect(),
        false => (0..columns).into_par_iter().with_max_len(1).map(compute).collect(),
    }
}

/// The rows at `(batch, row)` positions, in that order. `batches` must not be empty.
pub(crate) fn gather(batches: &[RecordBatch], positions: &[(usize, usize)]) -> Result<RecordBatch> {
    let schema = batches[0].schema();
    let columns = map_columns(schema.fields().len(), positions.len(), |column| {
        let arrays: Vec<&dyn Array> = batches.iter().map(|b| b.column(column).as_ref()).collect();
        match arrays.iter().all(|array| array.null_count() == array.len()) {
            true => Ok(new_null_array(schema.field(column).data_type(), positions.len())),
            false => Ok(interleave(&arrays, positions)?),
        }
    })?;
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// These columns of the rows.
pub fn columns(rows: &RecordBatch, columns: &[usize]) -> Vec<ArrayRef> {
    columns.iter().map(|&column| rows.column(column).clone()).collect()
}

/// The rows for which `keep` is set.
pub fn filter(rows: &RecordBatch, keep: &BooleanArray) -> Result<RecordBatch> {
    let predicate = FilterBuilder::new(keep).optimize().build();
    let filter_column = |column| Ok(predicate.filter(rows.column(column))?);
    let columns = map_columns(rows.num_columns(), rows.num_rows(), filter_column)?;
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

/// The type without views, in which values own their bytes.
pub(crate) fn without_views(field: &Field) -> Field {
    types::map_leaves(field, &|leaf| match leaf {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        other => other.clone(),
    })
}

/// A copy of the values that keeps no larger buffer alive.
pub fn detach(values: &ArrayRef) -> Result<ArrayRef> {
    if let Some(texts) = values.as_string_view_opt() {
        return Ok(Arc::new(texts.gc()));
    }
    let plain = without_views(&Field::new("", values.data_type().clone(), true));
    Ok(cast(&cast(values, plain.data_type())?, values.data_type())?)
}

/// Like [`detach`], for all columns.
pub fn detach_all(rows: &RecordBatch) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(
        rows.schema(),
        rows.columns().iter().map(detach).collect::<Result<_>>()?,
    )?)
}

/// The rows in the types of `schema`, which must hold them.
pub fn cast_all(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = rows.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast(column, field.data_type()));
    with_rows(schema, columns.collect::<Result<_, _>>()?, rows.num_rows())
}

/// A batch of so many rows, even if it has no columns.
pub fn with_rows(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// The memory that these rows need. Arrow's own figure counts a shared buffer once for each user.
pub fn size_of(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(size_of_column).sum()
}

fn size_of_column(column: &ArrayRef) -> usize {
    let items = |offsets: &[i32], items: &dyn Array| {
        let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        4 * offsets.len() + size_of_column(&items.slice(first, last - first))
    };
    match column.data_type() {
        DataType::Utf8View if column.as_string_view().data_buffers().is_empty() => {
            16 * column.len()
        }
        DataType::Utf8View => 16 * column.len() + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => {
            16 * column.len() + column.as_binary_view().total_buffer_bytes_used()
        }
        DataType::Struct(_) => column.as_struct().columns().iter().map(size_of_column).sum(),
        DataType::List(_) => {
            items(column.as_list::<i32>().offsets(), column.as_list::<i32>().values())
        }
        DataType::Map(..) => items(column.as_map().offsets(), column.as_map().entries()),
        _ => column.to_data().get_slice_memory_size().unwrap_or(0),
    }
}
