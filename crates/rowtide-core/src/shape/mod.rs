//! Shapes decide what changes mean for the stored rows. They are pure: no I/O, no clock.

mod current;

use std::ops::Range;

use arrow::array::RecordBatch;

pub use current::Current;

use crate::target::{Edits, Found};
use crate::{Counts, Op, Result};

/// How a table keeps its rows.
pub trait Shape: Sync {
    /// The edits that bring the stored rows up to date with `timelines`.
    fn edits(&self, timelines: &Timelines) -> Result<(Edits, Counts)>;
}

/// Whole rows, ordered by key and then by time, with what the table holds for each key.
pub struct Timelines {
    /// The row of each change.
    pub rows: RecordBatch,
    /// The op of each change.
    pub ops: Vec<Op>,
    /// The fingerprint of each change.
    pub fingerprints: Vec<u64>,
    /// For each key, its changes that count. The range may be empty.
    pub spans: Vec<Range<usize>>,
    /// The stored rows, ascending by key.
    pub stored: Vec<Found>,
}

/// Pairs each key's changes with its stored rows.
pub(crate) fn with_stored<'a>(
    spans: &'a [Range<usize>],
    mut stored: &'a [Found],
) -> impl Iterator<Item = (Range<usize>, &'a [Found])> {
    spans.iter().enumerate().map(move |(key, span)| {
        let own;
        (own, stored) =
            stored.split_at(stored.iter().take_while(|f| f.key as usize == key).count());
        (span.clone(), own)
    })
}
