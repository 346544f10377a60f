//! Makes a source of rows from any format that can decode itself into Arrow arrays.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Fields};
use itertools::Itertools;
use rowtide_core::source::{Chunk, RowSource, Task, Tasks, WantedColumn};
use rowtide_core::types::{self, BINARY, STRING};
use rowtide_core::{ErrorKind, Result, tasks};
use uuid::Uuid;

use super::parsing::ParsingText;
use crate::ReadOptions;
use crate::limits::{MAX_NESTING, check_columns, nested_too_deeply, rows_per_chunk};

/// Marks a field of sixteen bytes as a UUID.
pub(super) const UUID_EXTENSION: (&str, &str) = ("ARROW:extension:name", "arrow.uuid");

/// What a typed format has to provide.
pub(super) trait Decoder: Send + Sync + 'static {
    /// Every row of the `wanted` columns, from the first, marked with its number.
    fn decode(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>>;
}

pub(super) struct TypedSource<D> {
    name: String,
    names: Vec<String>,
    fields: Fields,
    decoder: D,
}

impl<D: Decoder> TypedSource<D> {
    pub(super) fn new(name: &str, fields: Fields, decoder: D) -> Self {
        let names = fields.iter().map(|field| field.name().trim().to_owned()).collect();
        Self { name: name.into(), names, fields, decoder }
    }

    pub(super) fn opened(self, options: &ReadOptions) -> Result<Arc<dyn RowSource>> {
        check_columns(&self.name, &self.names)?;
        if let Some(field) = self.fields.iter().find(|field| depth(field.data_type()) > MAX_NESTING)
        {
            return Err(nested_too_deeply(&self.name, field.name()));
        }
        Ok(Arc::new(ParsingText::new(Arc::new(self), options)))
    }

    fn column_type(&self, field: &Field) -> Result<DataType> {
        match field.data_type() {
            DataType::Null => Ok(DataType::Null),
            _ if is_uuid(field) => Ok(STRING),
            other => types::storable(other).ok_or_else(|| {
                let (name, column) = (&self.name, field.name());
                ErrorKind::BadInput
                    .error(format!("{name}: no table can hold column `{column}`, of type {other}"))
                    .with_remedy(format!("leave it out with --exclude '{column}'"))
            }),
        }
    }
}

impl<D: Decoder> RowSource for TypedSource<D> {
    fn name(&self) -> &str {
        &self.name
    }

    fn column_names(&self) -> &[String] {
        &self.names
    }

    fn column_types(&self, columns: &[usize]) -> Result<Vec<DataType>> {
        columns.iter().map(|&column| self.column_type(&self.fields[column])).collect()
    }

    fn read(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>> {
        let chunks = self.decoder.decode(wanted)?;
        let as_text = |column: &WantedColumn| {
            is_uuid(&self.fields[column.index]) && column.data_type != BINARY
        };
        let uuids: Vec<_> = (0..wanted.len()).filter(|&at| as_text(&wanted[at])).collect();
        Ok(tasks::then(tasks::counted(chunks), move |mut chunk| {
            uuids.iter().for_each(|&at| chunk.columns[at] = uuid_text(&chunk.columns[at]));
            Ok(chunk)
        }))
    }

    fn place(&self, mark: u64) -> String {
        format!("{}, row {mark}", self.name)
    }
}

pub(super) fn indices(wanted: &[WantedColumn]) -> Vec<usize> {
    wanted.iter().map(|column| column.index).collect()
}

/// The chunk of the `rows` that follow `rows_before` others.
pub(super) fn chunk(columns: Vec<ArrayRef>, rows_before: u64, rows: usize, share: f64) -> Chunk {
    let marks = (rows_before + 1..rows_before + 1 + rows as u64).collect();
    Chunk { columns, marks, absent: Vec::new(), misfits: Vec::new(), share }
}

/// Slices batches of any size into chunks. Each batch comes with its share of the input.
pub(super) fn sliced<'a>(
    batches: impl Iterator<Item = Result<(RecordBatch, f64)>> + Send + 'a,
) -> Tasks<'a, Chunk> {
    let mut rows_before = 0;
    Box::new(batches.take_while_inclusive(Result::is_ok).flat_map(
        move |batch| -> Vec<Task<'a, Chunk>> {
            let (batch, share) = match batch {
                Ok(batch) => batch,
                Err(error) => return vec![Box::new(|| Err(error))],
            };
            let (rows, first) = (batch.num_rows(), rows_before);
            rows_before += rows as u64;
            let step = rows_per_chunk(bytes_of(&batch) / rows.max(1));
            let slices = (0..rows).step_by(step).map(|offset| -> Task<_> {
                let slice = batch.slice(offset, step.min(rows - offset));
                let (columns, len) = (slice.columns().to_vec(), slice.num_rows());
                let share = share * len as f64 / rows as f64;
                Box::new(move || Ok(chunk(columns, first + offset as u64, len, share)))
            });
            slices.collect()
        },
    ))
}

/// The memory of a batch's own rows, even if it is a slice of a larger one.
pub(super) fn bytes_of(batch: &RecordBatch) -> usize {
    let bytes = |column: &ArrayRef| {
        column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size())
    };
    batch.columns().iter().map(bytes).sum()
}

fn depth(data_type: &DataType) -> usize {
    use DataType::*;
    match data_type {
        List(inner) | LargeList(inner) | FixedSizeList(inner, _) => 1 + depth(inner.data_type()),
        Map(entries, _) => depth(entries.data_type()),
        Struct(fields) => {
            1 + fields.iter().map(|field| depth(field.data_type())).max().unwrap_or(0)
        }
        _ => 0,
    }
}

fn is_uuid(field: &Field) -> bool {
    field.data_type() == &DataType::FixedSizeBinary(16)
        && field.extension_type_name() == Some(UUID_EXTENSION.1)
}

fn uuid_text(array: &ArrayRef) -> ArrayRef {
    let Some(uuids) = array.as_fixed_size_binary_opt() else { return array.clone() };
    let texts = uuids.iter().map(|bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string()));
    Arc::new(texts.collect::<StringViewArray>())
}
