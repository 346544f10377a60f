//! Takes one piece of ordered changes through look-up and shape to its edits.

use arrow::array::RecordBatch;
use itertools::Itertools;

use super::complete::{Carried, complete};
use super::late::drop_stale;
use super::order::Piece;
use crate::changes::ColumnSet;
use crate::fingerprint::fingerprints;
use crate::shape::{Shape, Timelines};
use crate::source::Source;
use crate::target::{Edits, Positions, Transaction};
use crate::{Changes, Counts, Error, ErrorKind, Layout, Op, Result};

pub(super) const ORDER_REMEDY: &str = "remove one, or say which wins: with an op column the later does, with --sequence-by COLUMN the higher";

pub(super) struct Planner<'a> {
    pub(super) transaction: &'a dyn Transaction,
    pub(super) source: &'a dyn Source,
    pub(super) shape: &'a dyn Shape,
    /// The table's positions, if the changes have any.
    pub(super) positions: Option<&'a Positions>,
    pub(super) carried: &'a Carried,
}

impl Planner<'_> {
    pub(super) fn plan(&self, mut piece: Piece) -> Result<(Edits, Counts)> {
        let (transaction, layout) = (self.transaction, self.transaction.layout());
        piece.drop_plain_befores()?;
        let stored = transaction.find(&piece.keys)?;
        let (stale, remembered) = match self.positions {
            Some(table) => drop_stale(&mut piece, &stored, table, transaction, self.source)?,
            None => Default::default(),
        };

        let (rows, orphan) = complete(&piece, &stored, self.carried, transaction)?;
        if let Some(row) = orphan {
            let (place, key) =
                (self.source.place(piece.changes.origin(row)), layout.describe_key(&rows, row));
            return Err(ErrorKind::Refused
                .error(format!("{place}: this change leaves unchanged values out, but there is no row {key} to take them from"))
                .with_remedy("apply the key's earlier changes first, or send its row whole"));
        }
        let upserts =
            piece.spans.iter().cloned().flatten().filter(|&row| !piece.ops[row].removes());
        check_required(self.source, layout, &piece.changes, &rows, upserts)?;
        let fingerprints = fingerprints(&layout.stable_names, rows.columns())?;
        if self.positions.is_none() {
            self.check_unordered_rows_agree(&piece, &fingerprints)?;
        }

        let Piece { ops, keys, spans, truncated, .. } = piece;
        let (mut edits, mut counts) =
            self.shape.edits(&Timelines { rows, ops, fingerprints, spans, stored })?;
        edits.remember = (keys, remembered);
        counts.stale += stale;
        counts.superseded += truncated;
        Ok((edits, counts))
    }

    fn check_unordered_rows_agree(&self, piece: &Piece, fingerprints: &[u64]) -> Result<()> {
        for span in piece.spans.iter().filter(|span| span.len() > 1) {
            let mut pairs =
                span.clone().filter(|&row| piece.ops[row] == Op::Upsert).tuple_windows();
            if let Some((a, b)) = pairs.find(|&(a, b)| fingerprints[a] != fingerprints[b]) {
                let key = self.transaction.layout().describe_key(&piece.changes.0, a);
                return Err(two_rows_for_one_key(
                    self.source,
                    &key,
                    [a, b].map(|row| piece.changes.origin(row)),
                ));
            }
        }
        Ok(())
    }
}

pub(super) fn two_rows_for_one_key(source: &dyn Source, key: &str, origins: [u64; 2]) -> Error {
    let [first, second] = origins.map(|origin| source.place(origin));
    ErrorKind::BadInput
        .error(format!("two different rows have the key {key}: {first} and {second}"))
        .with_remedy(ORDER_REMEDY)
}

/// Refuses a new row that leaves a NOT NULL column out. The source has refused explicit NULLs.
pub(super) fn check_required(
    source: &dyn Source,
    layout: &Layout,
    changes: &Changes,
    rows: &RecordBatch,
    mut upserts: impl Iterator<Item = usize>,
) -> Result<()> {
    if !layout.may_break_required(rows) {
        return Ok(());
    }
    upserts.try_for_each(|row| match layout.null_in_required(rows, row, &ColumnSet::default()) {
        None => Ok(()),
        Some(name) => Err(ErrorKind::BadInput
            .error(format!(
                "{}: column `{name}` is missing, and NULL is not allowed",
                source.place(changes.origin(row))
            ))
            .with_remedy("give new rows a value for it")),
    })
}
