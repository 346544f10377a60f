//! Fetches rows by their position, reading only the pages that hold them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::compute::interleave;
use itertools::Itertools;
use parquet::arrow::arrow_reader::RowSelection;
use rayon::prelude::*;
use rowtide_core::target::RowId;
use rowtide_core::{Error, ErrorKind, Result, batches};

use super::file::{DataFile, Projection};
use super::hot;
use crate::view::View;

/// More rows are fetched on all cores, and keep no row group in memory.
const FEW_ROWS: usize = 256;

/// The `columns` of `rows`, in the order given. The rows must be distinct.
pub(crate) fn fetch(view: &View, rows: &[RowId], columns: &[usize]) -> Result<Vec<ArrayRef>> {
    if rows.is_empty() {
        return Ok(columns
            .iter()
            .map(|&column| new_empty_array(view.definition.layout.data_type(column)))
            .collect());
    }
    if rows.len() <= FEW_ROWS
        && rows.is_sorted()
        && let Some(kept) = hot::fetch(view, rows, columns)?
    {
        return Ok(kept);
    }
    let mut sorted: Vec<(RowId, usize)> = rows.iter().copied().zip(0..).collect();
    sorted.sort_unstable();
    let by_file = sorted.par_chunk_by(|a, b| a.0.place().0 == b.0.place().0);
    let parts: Vec<Vec<Vec<ArrayRef>>> =
        by_file.map(|own| fetch_from_file(view, own, columns)).collect::<Result<_>>()?;
    let parts: Vec<Vec<ArrayRef>> = parts.into_iter().flatten().collect();

    let mut sources = vec![(0, 0); rows.len()];
    let fetched = parts
        .iter()
        .enumerate()
        .flat_map(|(part, own)| (0..own[0].len()).map(move |row| (part, row)));
    if fetched.clone().count() != rows.len() {
        return Err(lacks_rows());
    }
    sorted.iter().zip(fetched).for_each(|(&(_, wanted_at), source)| sources[wanted_at] = source);
    batches::map_columns(columns.len(), rows.len(), |column| {
        Ok(interleave(
            &parts.iter().map(|part| part[column].as_ref()).collect::<Vec<&dyn Array>>(),
            &sources,
        )?)
    })
}

/// One part for each row group that holds any of the ascending `rows`.
fn fetch_from_file(
    view: &View,
    rows: &[(RowId, usize)],
    columns: &[usize],
) -> Result<Vec<Vec<ArrayRef>>> {
    let number = rows[0].0.place().0;
    let file = view.open_file(number)?;
    let groups = file.row_groups();
    let group_of = |row: &u64| groups.partition_point(|group| group.end <= *row);
    let in_file = rows
        .iter()
        .map(|(row, _)| row.place().1)
        .filter(|&row| row < file.rows())
        .chunk_by(group_of);
    let (numbers, wanted): (Vec<usize>, Vec<Vec<u64>>) =
        in_file.into_iter().map(|(group, rows)| (group, rows.collect())).unzip();

    let projection =
        Arc::new(file.project(&view.definition, &view.files[number].add.partition_values, columns));
    let file = file.with_page_locations(&numbers, &projection)?;
    let read = |(&group, rows): (&usize, &Vec<u64>)| {
        let within = |row: &u64| (row - groups[group].start) as usize;
        in_pages(
            &file,
            projection.clone(),
            (group, within(&groups[group].end)),
            &rows.iter().map(within).collect_vec(),
        )
    };
    let parts: Vec<Vec<Vec<ArrayRef>>> =
        numbers.par_iter().zip(&wanted).map(read).collect::<Result<_>>()?;
    Ok(parts.into_iter().flatten().collect())
}

/// Some ascending rows of a row group of this length, from the pages that hold them.
pub(super) fn in_pages(
    file: &DataFile,
    projection: Arc<Projection>,
    (group, length): (usize, usize),
    rows: &[usize],
) -> Result<Vec<Vec<ArrayRef>>> {
    let selection =
        RowSelection::from_consecutive_ranges(rows.iter().map(|&row| row..row + 1), length);
    // Text points into its pages, and those would add up to the whole table.
    file.read(projection, group, Some(selection), rows.len())?
        .map(|columns| columns?.iter().map(batches::detach).collect())
        .collect()
}

pub(super) fn lacks_rows() -> Error {
    ErrorKind::Damaged.error("a data file has fewer rows than the index says")
}
