//! Reads whole files of a table, in chunks that can be decoded on any core.

use std::iter::once;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::compute::FilterBuilder;
use rowtide_core::Result;
use rowtide_core::source::{CHUNK_BYTES, Task, Tasks};

use crate::view::View;

/// Consecutive rows of one file, masked ones included.
pub(crate) struct Chunk {
    pub(crate) file: usize,
    pub(crate) first_row: u64,
    pub(crate) columns: Vec<ArrayRef>,
}

impl Chunk {
    pub(crate) fn rows(&self) -> usize {
        self.columns.first().map_or(0, |column| column.len())
    }

    /// The columns without the masked rows.
    pub(crate) fn live(self, view: &View) -> Result<Vec<ArrayRef>> {
        let (mask, rows) = (view.mask(self.file)?, self.rows());
        let mut masked = mask.iter();
        masked.advance_to(self.first_row);
        let mut masked = masked
            .map(|row| (row - self.first_row) as usize)
            .take_while(|&row| row < rows)
            .peekable();
        if masked.peek().is_none() {
            return Ok(self.columns);
        }
        let mut live = BooleanBufferBuilder::new(rows);
        live.append_n(rows, true);
        masked.for_each(|row| live.set_bit(row, false));
        let filter = FilterBuilder::new(&BooleanArray::new(live.finish(), None)).optimize().build();
        self.columns.iter().map(|column| Ok(filter.filter(column)?)).collect()
    }
}

/// Reads `columns` (one at least) of `files`, in order, and passes each chunk through `map`.
pub(crate) fn scan<'a, T: Send + 'a>(
    view: &Arc<View>,
    files: Vec<usize>,
    columns: Vec<usize>,
    map: impl Fn(Chunk) -> Result<T> + Send + Sync + 'a,
) -> Tasks<'a, T> {
    let (view, map) = (view.clone(), Arc::new(map));
    let failure =
        |error| -> Tasks<'a, T> { Box::new(once(Box::new(|| Err(error)) as Task<'a, T>)) };
    Box::new(files.into_iter().flat_map(move |number| -> Tasks<'a, T> {
        let file = match view.open_file(number) {
            Ok(file) => Arc::new(file),
            Err(error) => return failure(error),
        };
        let projection = Arc::new(file.project(
            &view.definition,
            &view.files[number].add.partition_values,
            &columns,
        ));
        let map = map.clone();
        let groups = file.row_groups().into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
        Box::new(groups.flat_map(move |(group, rows)| -> Tasks<'a, T> {
            let (file, projection, map) = (file.clone(), projection.clone(), map.clone());
            let parts = (projection.decoded_bytes(&file, group) / CHUNK_BYTES).max(1);
            let batch_rows = ((rows.end - rows.start) as usize).div_ceil(parts);
            let chunk = move |part: usize, columns| Chunk {
                file: number,
                first_row: rows.start + (part * batch_rows) as u64,
                columns,
            };
            if parts == 1 {
                return Box::new(once(Box::new(move || {
                    let columns =
                        file.read(projection, group, None, batch_rows)?.next().transpose()?;
                    map(chunk(0, columns.unwrap_or_default()))
                }) as Task<'a, T>));
            }
            // Another engine's row group can be too large to hold. It is decoded in turn.
            match file.read(projection, group, None, batch_rows) {
                Err(error) => failure(error),
                Ok(batches) => {
                    Box::new(batches.enumerate().map(move |(part, columns)| -> Task<'a, T> {
                        let map = map.clone();
                        Box::new(move || map(chunk(part, columns?)))
                    }))
                }
            }
        }))
    }))
}
