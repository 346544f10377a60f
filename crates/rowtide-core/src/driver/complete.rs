//! Makes partial rows whole, from the same key's earlier change or from its stored row.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::interleave;
use itertools::Itertools;

use super::order::Piece;
use super::plain::Plain;
use crate::changes::ColumnSet;
use crate::shape::with_stored;
use crate::target::Found;
use crate::{Op, Result, batches};

/// The partial updates that change their key, by the origins of their two halves.
pub(super) struct Carried {
    /// For each update, the old key's whole row, if there is one.
    pub(super) old_rows: HashMap<u64, Option<RecordBatch>>,
    /// For each removal, the columns whose values live on under the new key.
    pub(super) removals: HashMap<u64, ColumnSet>,
}

/// Where a value comes from, as an index into the arrays that are interleaved.
const SENT: usize = 0;
const NOTHING: usize = 1;
const STORED: usize = 2;
const FIRST_CARRIED: usize = 3;

/// The piece's rows with their unsent values filled in, and the first that needs an earlier row but has none.
pub(super) fn complete(
    piece: &Piece,
    stored: &[Found],
    carried: &Carried,
    table: &Plain,
) -> Result<(RecordBatch, Option<usize>)> {
    let layout = &table.layout;
    let (rows, unsent) = (piece.changes.rows(layout)?, piece.changes.unsent());
    if unsent.null_count() == unsent.len() {
        return Ok((rows, None));
    }

    // For each partial row, where the row before it is.
    let mut earlier: Vec<(usize, (usize, usize))> = Vec::new();
    let (mut to_fetch, mut old_rows, mut orphan) = (Vec::new(), Vec::new(), None);
    for (span, stored) in with_stored(&piece.spans, stored) {
        for row in span.clone().filter(|&row| unsent.is_valid(row)) {
            let moved = carried.old_rows.get(&piece.changes.origin(row));
            let source = match (moved.and_then(Option::as_ref), stored.last()) {
                (Some(old_row), _) => {
                    old_rows.push(old_row);
                    (FIRST_CARRIED + old_rows.len() - 1, 0)
                }
                _ if row > span.start && !piece.ops[row - 1].removes() => (SENT, row - 1),
                (_, Some(found)) if row == span.start => {
                    to_fetch.push(found.row);
                    (STORED, to_fetch.len() - 1)
                }
                _ => (NOTHING, 0),
            };
            if source.0 == NOTHING && (piece.ops[row] == Op::Amend || moved.is_some()) {
                orphan = orphan.or(Some(row));
            }
            earlier.push((row, source));
        }
    }

    let sets = unsent.iter().flatten().dedup().map(ColumnSet::from_bits);
    let lacking: Vec<usize> =
        sets.flat_map(|set| set.iter().collect_vec()).collect::<ColumnSet>().iter().collect();
    let fetched = table.fetch(&to_fetch, &lacking)?;
    let filled = batches::map_columns(lacking.len(), rows.num_rows(), |at| {
        let column = lacking[at];
        let mut sources: Vec<(usize, usize)> =
            (0..rows.num_rows()).map(|row| (SENT, row)).collect();
        for &(row, source) in
            earlier.iter().filter(|(row, _)| ColumnSet::bits_contain(unsent.value(*row), column))
        {
            sources[row] = if source.0 == SENT { sources[source.1] } else { source };
        }
        let nothing = new_null_array(layout.data_type(column), 1);
        let arrays = [rows.column(column), &nothing, &fetched[at]].into_iter();
        let arrays = arrays.chain(old_rows.iter().map(|old_row| old_row.column(column)));
        Ok(interleave(&arrays.map(AsRef::as_ref).collect::<Vec<&dyn Array>>(), &sources)?)
    })?;

    let mut columns: Vec<ArrayRef> = rows.columns().to_vec();
    lacking.into_iter().zip(filled).for_each(|(column, values)| columns[column] = values);
    Ok((RecordBatch::try_new(rows.schema(), columns)?, orphan))
}
