//! Reads Parquet: row groups side by side, and the columns of a large group side by side too.

mod footer;
mod int96;

use std::sync::Arc;

use arrow::array::ArrayRef;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use rayon::prelude::*;
use rowtide_core::parallel::cores;
use rowtide_core::source::{Chunk, RowSource, Task, Tasks, WantedColumn};
use rowtide_core::{Result, tasks};

use super::source::{Decoder, TypedSource, chunk, indices};
use crate::ReadOptions;
use crate::input::{Cursor, Input, decoding};
use crate::limits::{VALUE_BYTES, rows_per_chunk};

const FORMAT: &str = "Parquet";

/// With fewer values than this, waking other threads costs more than it saves.
const PARALLEL_VALUES: usize = 128 << 10;

/// Building a reader takes time for each of the file's columns, so wide files share readers.
const MAX_READERS: usize = 32;

pub(crate) fn open(input: Input, options: &ReadOptions) -> Result<Arc<dyn RowSource>> {
    let (name, file) = (input.name().to_owned(), input.cursor()?);
    let fields =
        footer::fields(&decoding(&name, FORMAT, || int96::as_micros(&footer::load(&file)?))?);
    TypedSource::new(&name, fields, Parquet(input)).opened(options)
}

/// The footer is read again for each pass, since it can be large and many files may be open.
struct Parquet(Input);

impl Decoder for Parquet {
    fn decode(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>> {
        let columns = indices(wanted);
        let (name, file) = (self.0.name(), self.0.cursor()?);
        let stored = decoding(name, FORMAT, || footer::load(&file))?;
        let footer =
            decoding(name, FORMAT, || footer::compact(int96::as_micros(&stored)?, wanted))?;
        let in_file_order = columns.iter().copied().sorted().collect_vec();
        let is_int96 = |column: &usize| int96::may_lose_nanos(&stored, *column);
        let int96 = in_file_order.iter().copied().filter(is_int96).collect();
        let pass = Arc::new(Pass { name, file, footer, stored, columns, in_file_order, int96 });
        let mut groups = Vec::new();
        let mut rows_before = 0u64;
        for (index, metadata) in pass.footer.metadata().row_groups().iter().enumerate() {
            let rows = usize::try_from(metadata.num_rows()).unwrap_or(0);
            if rows > 0 {
                let step = rows_per_chunk(pass.row_bytes(index, rows));
                groups.push(Group {
                    pass: pass.clone(),
                    index,
                    rows_before,
                    rows,
                    step,
                    readers: None,
                });
            }
            rows_before = rows_before.saturating_add(rows as u64);
        }
        Ok(Box::new(groups.into_iter().flat_map(Group::tasks)))
    }
}

/// One reading of some columns of a file.
struct Pass<'a> {
    name: &'a str,
    file: Cursor,
    footer: ArrowReaderMetadata,
    /// The footer with INT96 as the file has it.
    stored: ArrowReaderMetadata,
    columns: Vec<usize>,
    in_file_order: Vec<usize>,
    /// The columns that are decoded a second time, after the others.
    int96: Vec<usize>,
}

impl Pass<'_> {
    /// About how much memory a row of a group takes once decoded.
    fn row_bytes(&self, group: usize, rows: usize) -> usize {
        let (schema, fields) = (self.footer.parquet_schema(), self.footer.schema().fields());
        let leaves = self.footer.metadata().row_group(group).columns().iter().enumerate();
        let bytes = leaves.filter_map(|(leaf, stored)| {
            let column = schema.get_column_root_idx(leaf);
            self.in_file_order.binary_search(&column).ok()?;
            let per_row = |count: i64| usize::try_from(count).unwrap_or(0) / rows;
            let variable = || {
                let values = per_row(stored.num_values()).saturating_mul(VALUE_BYTES);
                values.saturating_add(per_row(stored.uncompressed_size()))
            };
            Some(fields.get(column)?.data_type().primitive_width().unwrap_or_else(variable))
        });
        bytes.fold(0, usize::saturating_add)
    }
}

/// What is left of one row group.
struct Group<'a> {
    pass: Arc<Pass<'a>>,
    index: usize,
    rows_before: u64,
    rows: usize,
    step: usize,
    readers: Option<Vec<ParquetRecordBatchReader>>,
}

impl<'a> Group<'a> {
    /// A column can only be decoded in order, so a large group is decoded as its tasks are taken.
    fn tasks(mut self) -> Tasks<'a, Chunk> {
        if self.rows <= self.step {
            let task: Task<_> = Box::new(move || self.next_chunk());
            return Box::new(std::iter::once(task));
        }
        tasks::in_sequence(std::iter::from_fn(move || (self.rows > 0).then(|| self.next_chunk())))
    }

    fn next_chunk(&mut self) -> Result<Chunk> {
        let pass = &self.pass;
        let rows = self.rows.min(self.step);
        let place = format!("{}, row group {}", pass.name, self.index + 1);
        let readers = self.readers.take();
        let mut readers =
            readers.map_or_else(|| decoding(&place, FORMAT, || self.readers(rows)), Ok)?;
        let decode = |reader: &mut ParquetRecordBatchReader| {
            decoding(&place, FORMAT, || match reader.next().transpose()? {
                Some(batch) if batch.num_rows() == rows => Ok(batch.columns().to_vec()),
                _ => Err(arrow::error::ArrowError::ParquetError("rows are missing".into())),
            })
        };
        let decoded: Vec<ArrayRef> = match readers.as_mut_slice() {
            [] => Vec::new(),
            [only] => decode(only)?,
            all => {
                all.par_iter_mut().with_max_len(1).map(decode).collect::<Result<Vec<_>>>()?.concat()
            }
        };
        let column =
            |index| decoded[pass.in_file_order.partition_point(|other| other < index)].clone();
        let share = rows as f64 / pass.footer.metadata().file_metadata().num_rows().max(1) as f64;
        let mut chunk =
            chunk(pass.columns.iter().map(column).collect(), self.rows_before, rows, share);
        for (position, column) in pass.columns.iter().enumerate() {
            if let Ok(at) = pass.int96.binary_search(column) {
                int96::refuse_nanos(&mut chunk, position, &decoded[pass.columns.len() + at])?;
            }
        }
        self.readers = Some(readers);
        self.rows -= rows;
        self.rows_before += rows as u64;
        Ok(chunk)
    }

    fn readers(&self, rows: usize) -> parquet::errors::Result<Vec<ParquetRecordBatchReader>> {
        let Pass { file, footer, stored, in_file_order, int96, .. } = &*self.pass;
        // Where there are groups for all cores, columns that stay on one core stay in its cache.
        let is_one_of_many = rows == self.rows && footer.metadata().num_row_groups() >= 4 * cores();
        let is_small = rows * in_file_order.len() < PARALLEL_VALUES;
        let count = if is_one_of_many || is_small { 1 } else { MAX_READERS };
        let shares = in_file_order.chunks(in_file_order.len().div_ceil(count).max(1));
        let second_look = (!int96.is_empty()).then_some((stored, int96.as_slice()));
        let readers =
            shares.map(|columns| (footer, columns)).chain(second_look).map(|(footer, columns)| {
                let columns =
                    ProjectionMask::roots(footer.parquet_schema(), columns.iter().copied());
                ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), footer.clone())
                    .with_projection(columns)
                    .with_row_groups(vec![self.index])
                    .with_batch_size(rows)
                    .build()
            });
        readers.collect()
    }
}
