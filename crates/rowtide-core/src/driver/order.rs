//! Orders changes by key, and each key's changes by position and then by input order.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take_record_batch;
use rayon::prelude::*;

use super::backlog::Truncate;
use super::complete::Carried;
use super::moves::same_moment;
use crate::{Changes, Keys, Layout, Op, Result, batches};

/// A piece is copied a few times on its way, so it should stay in the processor's cache.
const PIECE_BYTES: usize = 4 << 20;

const CACHED_TEXT_BYTES: usize = 256 << 10;

/// Sorts one batch while it is in the cache, so that pieces later read it in order, not at random.
pub(super) fn presort(changes: &Changes, layout: &Layout) -> Result<Changes> {
    let order = Keys::encode(&layout.key_columns(&changes.0))?.sorted_order();
    let sorted = take_record_batch(&changes.0, &UInt32Array::from(order))?;
    // The bytes of text follow its views into that order, unless they are a dictionary's few.
    let column = |values: &ArrayRef| match values.as_string_view_opt() {
        Some(texts)
            if texts.data_buffers().iter().map(Buffer::len).sum::<usize>() > CACHED_TEXT_BYTES =>
        {
            batches::detach(values)
        }
        _ => Ok(values.clone()),
    };
    let columns = sorted.columns().iter().map(column).collect::<Result<_>>()?;
    Ok(Changes(RecordBatch::try_new(sorted.schema(), columns)?))
}

/// Changes in memory, with the order in which to take them.
pub(super) struct Group {
    batches: Vec<RecordBatch>,
    /// For each change in input order: its key, and its batch and row.
    keys: Keys,
    places: Vec<(u32, u32)>,
    by_key: Vec<u32>,
    piece_rows: usize,
    /// The position and origin of a truncate that overtakes all changes before it.
    truncate: Option<(Vec<u8>, u64)>,
}

/// All the changes of a range of keys, in order.
pub(super) struct Piece {
    pub(super) changes: Changes,
    pub(super) ops: Vec<Op>,
    /// The distinct keys, ascending.
    pub(super) keys: Keys,
    /// For each key, its changes that count.
    pub(super) spans: Vec<Range<usize>>,
    /// The changes that a truncate in the same write overtook.
    pub(super) truncated: u64,
}

impl Group {
    pub(super) fn sort(
        batches: Vec<RecordBatch>,
        layout: &Layout,
        truncate: Option<&Truncate>,
    ) -> Result<Self> {
        let encode = |batch: &RecordBatch| Keys::encode(&layout.key_columns(batch));
        let encoded: Vec<Keys> = match batches.as_slice() {
            [only] => vec![encode(only)?],
            _ => batches.par_iter().map(encode).collect::<Result<_>>()?,
        };
        let mut places = Vec::with_capacity(encoded.iter().map(Keys::len).sum());
        for (batch, keys) in encoded.iter().enumerate() {
            places.extend((0..keys.len() as u32).map(|row| (batch as u32, row)));
        }
        let keys = Keys::concat(encoded);
        let bytes: usize = batches.iter().map(batches::size_of).sum();
        let pieces = bytes.div_ceil(PIECE_BYTES).max(1);
        Ok(Self {
            by_key: keys.sorted_order(),
            piece_rows: keys.len().div_ceil(pieces),
            truncate: truncate
                .filter(|_| !layout.shape.keeps_history())
                .map(|t| (t.position.clone().unwrap_or_default(), t.origin)),
            batches,
            keys,
            places,
        })
    }

    /// Cuts the order into pieces, never inside a key.
    pub(super) fn pieces(&self) -> Vec<Range<usize>> {
        let key = |at: usize| self.keys.get(self.by_key[at] as usize);
        let (mut pieces, mut start) = (Vec::new(), 0);
        while start < self.by_key.len() {
            let mut end = (start + self.piece_rows).min(self.by_key.len());
            while end < self.by_key.len() && key(end) == key(end - 1) {
                end += 1;
            }
            pieces.push(start..end);
            start = end;
        }
        pieces
    }

    /// The piece that holds the changes of one key, if it has any.
    pub(super) fn piece_of(&self, key: &[u8]) -> Option<Range<usize>> {
        let key_at = |&change: &u32| self.keys.get(change as usize);
        let start = self.by_key.partition_point(|change| key_at(change) < key);
        let end = self.by_key.partition_point(|change| key_at(change) <= key);
        (start < end).then_some(start..end)
    }

    pub(super) fn gather(&self, piece: Range<usize>) -> Result<Piece> {
        let order = &self.by_key[piece];
        let place = |&change: &u32| {
            let (batch, row) = self.places[change as usize];
            (batch as usize, row as usize)
        };
        let mut places: Vec<(usize, usize)> = order.iter().map(place).collect();
        let (keys, mut spans) = self.keys.take(order).distinct();

        let sources: Vec<Changes> = self.batches.iter().cloned().map(Changes).collect();
        if sources.iter().any(|changes| changes.positions().null_count() < changes.len()) {
            let position = |&(batch, row): &(usize, usize)| sources[batch].positions().value(row);
            for span in spans.iter().filter(|span| span.len() > 1) {
                places[span.clone()].sort_by_key(position);
            }
        }
        let changes = Changes(batches::gather(&self.batches, &places)?);

        let mut truncated = 0;
        if let Some((position, origin)) = &self.truncate {
            let positions = changes.positions();
            let own = |row| if positions.is_null(row) { &[][..] } else { positions.value(row) };
            for span in &mut spans {
                let earlier = span
                    .clone()
                    .take_while(|&row| (own(row), changes.origin(row)) < (position, *origin))
                    .count();
                span.start += earlier;
                truncated += earlier as u64;
            }
        }
        Ok(Piece { ops: changes.ops(), changes, keys, spans, truncated })
    }
}

impl Piece {
    /// The changes that count and give their key a row.
    pub(super) fn upserts(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().cloned().flatten().filter(|&row| !self.ops[row].removes())
    }

    /// Whether this is the old image of an update that keeps its key, and so says nothing.
    fn is_plain_before(&self, row: usize, span: &Range<usize>, pairs_by_position: bool) -> bool {
        // Where inputs overlap, the copies of an old image come together.
        let next = (row..span.end).find(|&next| self.ops[next] != Op::Before);
        next.is_some_and(|next| {
            next > row
                && matches!(self.ops[next], Op::Update | Op::Amend)
                && (!pairs_by_position || same_moment(&self.changes, row, &self.changes, next))
        })
    }

    /// Leaves out the old images that say nothing. With `pairs_by_position`, one whose key comes
    /// back by a later update is kept.
    pub(super) fn drop_plain_befores(
        &mut self,
        carried: &Carried,
        pairs_by_position: bool,
    ) -> Result<()> {
        if !self.ops.contains(&Op::Before) {
            return Ok(());
        }
        let mut keep = vec![false; self.ops.len()];
        let (mut spans, mut start) = (Vec::with_capacity(self.spans.len()), 0);
        for span in &self.spans {
            let kept = span.clone().filter(|&row| {
                !self.is_plain_before(row, span, pairs_by_position)
                    || carried.removals.contains_key(&self.changes.origin(row))
            });
            let end = start + kept.inspect(|&row| keep[row] = true).count();
            spans.push(start..end);
            start = end;
        }
        self.changes = Changes(batches::filter(&self.changes.0, &keep.into())?);
        (self.ops, self.spans) = (self.changes.ops(), spans);
        Ok(())
    }
}
