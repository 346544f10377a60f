//! The changes that turn one input into another.
//!
//! First the rows that both inputs have are cancelled: by walking the two `side_by_side` if they
//! are in key order, or else `indexed`. Only the rest is ever sorted or held.

mod indexed;
mod side_by_side;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::Schema;

pub use indexed::{IndexedRows, ScratchIndex};

use super::backlog::Collector;
use super::order::Piece;
use super::plan::two_rows_for_one_key;
use super::screen::fingerprints_without;
use super::{Write, workers};
use crate::source::{Order, Source, Task};
use crate::{Counts, Layout, Op, Result, batches, parallel};

/// Two inputs to compare. Both must send all the columns of one layout.
pub struct Diff<'a> {
    /// The rows before.
    pub old: &'a dyn Source,
    /// The rows after.
    pub new: &'a dyn Source,
    /// Their columns and key.
    pub layout: &'a Layout,
    /// The old rows with their key's columns alone. If given, deletes hold only keys and updates
    /// have no old image, which spares decoding the rest a second time.
    pub old_keys: Option<&'a dyn Source>,
}

/// What is left once equal rows are cancelled.
struct Leftovers {
    /// New rows as upserts. An old row is a `Before` if it is known to differ, or else a `Delete`.
    rows: Collector,
    cancelled: u64,
}

impl Diff<'_> {
    /// Gives the changes to `emit` as rows with their ops: `Insert`, `Delete`, and `Update` with
    /// its `Before` just ahead. Each key comes once.
    pub fn run(
        &self,
        mut index: Box<dyn ScratchIndex>,
        write: &Write,
        emit: &mut dyn FnMut(RecordBatch, Vec<Op>) -> Result<()>,
    ) -> Result<Counts> {
        let ignored = write.ignored_columns(self.new, self.layout)?;
        let Leftovers { rows, cancelled } =
            match self.cancel_side_by_side(&mut *index, &ignored, write)? {
                Some(leftovers) => leftovers,
                None => self.cancel_indexed(&mut *index, &ignored, write)?,
            };
        drop(index);
        let mut counts = Counts { unchanged: cancelled, ..Counts::default() };
        rows.finish(Order::Input)?.for_each_group(|group| {
            let ignored = &ignored;
            let pair = |piece| -> Task<'_, _> {
                Box::new(move || self.pair(&group.gather(piece)?, ignored))
            };
            let tasks = Box::new(group.pieces().into_iter().map(pair));
            parallel::in_order(workers(write.memory), tasks, |(rows, ops, own)| {
                counts += own;
                emit(rows, ops)
            })
        })?;
        Ok(counts)
    }

    /// Makes one change of each key's old and new row.
    fn pair(&self, piece: &Piece, ignored: &[usize]) -> Result<(RecordBatch, Vec<Op>, Counts)> {
        let (layout, changes) = (self.layout, &piece.changes);
        let fingerprints = fingerprints_without(layout, &changes.0, ignored)?;
        let (mut rows, mut ops, mut counts) = (Vec::new(), Vec::new(), Counts::default());
        for span in &piece.spans {
            let only_row = |source, is_old| {
                let mut own = span.clone().filter(|&row| piece.ops[row].removes() == is_old);
                let Some(first) = own.next() else { return Ok(None) };
                own.find(|&row| fingerprints[row] != fingerprints[first]).map_or(
                    Ok(Some(first)),
                    |other| {
                        let origins = [first, other].map(|row| changes.origin(row));
                        Err(two_rows_for_one_key(
                            source,
                            &layout.describe_key(&changes.0, other),
                            origins,
                        ))
                    },
                )
            };
            let (count, own) = match (only_row(self.old, true)?, only_row(self.new, false)?) {
                (Some(old), Some(new))
                    if piece.ops[old] == Op::Delete && fingerprints[old] == fingerprints[new] =>
                {
                    (&mut counts.unchanged, [None, None])
                }
                (Some(old), Some(new)) => {
                    let before = self.old_keys.is_none().then_some((old, Op::Before));
                    (&mut counts.updated, [before, Some((new, Op::Update))])
                }
                (Some(old), None) => (&mut counts.deleted, [Some((old, Op::Delete)), None]),
                (None, new) => (&mut counts.inserted, [None, new.map(|new| (new, Op::Insert))]),
            };
            *count += 1;
            for (row, op) in own.into_iter().flatten() {
                rows.push((usize::from(op == Op::Delete && self.old_keys.is_some()), row));
                ops.push(op);
            }
        }
        let whole = changes.rows(layout)?;
        let keys_alone = widen(&whole.project(&layout.key)?, layout)?;
        Ok((batches::detach_all(&batches::gather(&[whole, keys_alone], &rows)?)?, ops, counts))
    }

    /// The cheapest source of the old rows' keys, and the layout to read it in.
    fn old_again(&self) -> Result<(&dyn Source, Layout)> {
        Ok(match self.old_keys {
            Some(keys) => (keys, self.layout.key_alone()?),
            None => (self.old, self.layout.clone()),
        })
    }
}

/// The rows with NULL for each of the layout's columns that they lack.
fn widen(rows: &RecordBatch, layout: &Layout) -> Result<RecordBatch> {
    let own: &Schema = rows.schema_ref();
    let columns = layout.schema.fields().iter().map(|field| match own.index_of(field.name()) {
        Ok(column) => rows.column(column).clone(),
        Err(_) => new_null_array(field.data_type(), rows.num_rows()),
    });
    Ok(RecordBatch::try_new(layout.schema.clone(), columns.collect())?)
}
