//! Merges sorted leaves that need not fit in memory.
//!
//! A sample of the keys cuts the key space into ranges of about equal size. Each range is unpacked,
//! sorted and handed on by itself, so all cores work and no entry passes through a heap.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rowtide_core::source::Task;
use rowtide_core::spill::SpillFile;
use rowtide_core::{Keys, Result, parallel};

use super::tree::{Bounds, Hit, Tree};
use super::write::add_parents;
use super::{Entries, Leaves, Run, RunWriter};
use crate::store::Reader;

/// One leaf in this many gives its last key to the sample: a key for about 1,000 entries.
const LEAVES_A_SAMPLE: usize = 16;

/// The samples in one range. Each range reads a few blocks of each source in vain, so more sources
/// need longer ranges, as far as memory allows.
const RANGE_SAMPLES: std::ops::RangeInclusive<usize> = 32..=512;

/// Sorted entries, wherever they are kept.
pub(crate) struct Sorted {
    tree: Tree,
    sample: Keys,
    /// The least and greatest key, where they are known without reading.
    extremes: Option<[Vec<u8>; 2]>,
}

/// Sources of one size would otherwise all sample the same quantiles.
fn first_sampled() -> usize {
    rand::random_range(0..LEAVES_A_SAMPLE)
}

impl Sorted {
    pub(crate) fn of_run<About>(run: &Run<About>) -> Result<Self> {
        let (tree, mut sample, mut key) = (run.tree.clone(), Keys::default(), Vec::new());
        tree.for_each(&tree.blocks_within((None, None), 1)?, |_, parent| {
            for leaf in (first_sampled()..parent.len()).step_by(LEAVES_A_SAMPLE) {
                parent.key(leaf, &mut key);
                sample.push(&key);
            }
        })?;
        Ok(Self { tree, sample, extremes: None })
    }

    /// Whether all keys are known to be below those of `next`.
    pub(crate) fn precedes(&self, next: &Self) -> bool {
        self.extremes
            .as_ref()
            .zip(next.extremes.as_ref())
            .is_some_and(|([_, own], [next, _])| own < next)
    }

    /// Searches pieces of which each precedes the next, as if they were one tree.
    pub(crate) fn search_all(
        pieces: &[Self],
        keys: &Keys,
        mut range: Range<usize>,
        mut found: impl FnMut(usize, Hit),
    ) -> Result<()> {
        let ends_before = |piece: &Self, key: &[u8]| {
            piece.extremes.as_ref().is_some_and(|[_, greatest]| greatest.as_slice() < key)
        };
        while !range.is_empty() {
            let Some(piece) = pieces
                .get(pieces.partition_point(|piece| ends_before(piece, keys.get(range.start))))
            else {
                break;
            };
            let end = keys.partition_point(range.clone(), |key| !ends_before(piece, key));
            piece.tree.search(keys, range.start..end, &mut found)?;
            range.start = end;
        }
        Ok(())
    }

    /// All its leaves as they are, but with so much added to each first value.
    pub(crate) fn raised(&self, added: u64) -> Result<Leaves> {
        let (pointers, mut leaves) = (self.tree.blocks_within((None, None), 0)?, Leaves::default());
        leaves.bytes.reserve(pointers.last().map_or(0, |last| last.range(0).end as usize));
        let mut key = Vec::new();
        self.tree.for_each(&pointers, |_, block| leaves.push_raised(block, added, &mut key))?;
        Ok(leaves)
    }

    /// Appends the entries within the bounds.
    fn unpack_range(&self, (low, high): Bounds, into: &mut Entries) -> Result<()> {
        if let Some([least, greatest]) = &self.extremes
            && (high.is_some_and(|high| high < least.as_slice()) || low >= Some(greatest))
        {
            return Ok(());
        }
        let leaves = self.tree.blocks_within((low, high), 0)?;
        self.tree.for_each(&leaves, |index, leaf| {
            if index > 0 && index + 1 < leaves.len() {
                return into.extend_from_block(leaf);
            }
            let inside = low.map_or(0, |low| leaf.search(low).end)
                ..high.map_or(leaf.len(), |high| leaf.search(high).end);
            let mut edge = Entries::default();
            edge.extend_from_block(leaf);
            into.keys.extend_from(&edge.keys, inside.clone());
            into.values.extend(&edge.values[inside]);
        })
    }
}

/// Keeps leaves until they are merged: in memory up to a limit, and then on disk.
pub(crate) struct Pieces {
    room: usize,
    spilled: Arc<Spilled>,
}

#[derive(Default)]
struct Spilled(SpillFile);

impl Reader for Spilled {
    fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        crate::store::read_joined(ranges, 0, |joined| {
            joined.iter().map(|range| Ok(self.0.read(range.clone())?.into())).collect()
        })
    }
}

impl Pieces {
    pub(crate) fn new(memory: usize) -> Self {
        Self { room: memory, spilled: Arc::default() }
    }

    pub(crate) fn keep(
        &mut self,
        Leaves { mut bytes, fences, first_key, .. }: Leaves,
    ) -> Result<Sorted> {
        let sample = fences.keys.iter().skip(first_sampled()).step_by(LEAVES_A_SAMPLE).collect();
        let extremes = Some([first_key, fences.keys.iter().last().unwrap_or_default().to_vec()]);
        let (root, height) = add_parents(fences, &mut bytes, 0);
        bytes.shrink_to_fit();
        let (reader, base): (Arc<dyn Reader>, u64) = match self.room.checked_sub(bytes.capacity()) {
            Some(room) => {
                self.room = room;
                (Arc::new(Bytes::from(bytes)), 0)
            }
            None => (self.spilled.clone(), self.spilled.0.append(&bytes)?.start),
        };
        Ok(Sorted {
            tree: Tree {
                reader,
                cache: None,
                is_remote: false,
                is_scratch: true,
                base,
                root,
                height,
            },
            sample,
            extremes,
        })
    }
}

/// A merge of several sources. Equal keys come in the order of their sources.
pub(crate) struct Merge<'a> {
    pub(crate) sources: &'a [Sorted],
    /// Gives an entry's new first value from its source's index and the old one; `None` drops it.
    pub(crate) renumber: &'a (dyn Fn(usize, u64) -> Option<u64> + Sync),
    pub(crate) workers: usize,
}

impl Merge<'_> {
    /// Maps each range of sorted entries, and consumes the results in key order.
    /// Equal keys are always in one range.
    pub(crate) fn for_each<T: Send>(
        &self,
        map: impl Fn(Entries) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.for_each_by(|key| key, map, consume)
    }

    /// Like [`Merge::for_each`], but the keys with one `prefix` are always in one range.
    pub(crate) fn for_each_by<T: Send>(
        &self,
        prefix: impl Fn(&[u8]) -> &[u8],
        map: impl Fn(Entries) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut sample = Keys::default();
        self.sources
            .iter()
            .for_each(|source| sample.extend_from(&source.sample, 0..source.sample.len()));
        let step = (self.sources.len() / 2).clamp(*RANGE_SAMPLES.start(), *RANGE_SAMPLES.end());
        let cuts = sample
            .sorted_order()
            .into_iter()
            .skip(step)
            .step_by(step)
            .map(|at| Some(prefix(sample.get(at as usize))));
        let cuts: Vec<Option<&[u8]>> = [None].into_iter().chain(cuts).chain([None]).collect();
        let map = &map;
        let tasks = cuts
            .windows(2)
            .map(|ends| -> Task<'_, T> { Box::new(move || map(self.range((ends[0], ends[1]))?)) });
        parallel::in_order(self.workers, Box::new(tasks), consume)
    }

    /// Writes the entries that `refine` leaves of each range.
    pub(crate) fn write(
        &self,
        writer: &mut RunWriter,
        refine: impl Fn(Entries) -> Result<Entries> + Sync,
    ) -> Result<()> {
        self.for_each(
            |entries| Ok(Leaves::encode(&refine(entries)?)),
            |leaves| writer.append(leaves),
        )
    }

    fn range(&self, bounds: Bounds) -> Result<Entries> {
        let (mut entries, mut kept) = (Entries::default(), Vec::new());
        for (index, source) in self.sources.iter().enumerate() {
            let start = entries.len();
            source.unpack_range(bounds, &mut entries)?;
            for (entry, [number, _]) in (start as u32..).zip(&mut entries.values[start..]) {
                if let Some(new) = (self.renumber)(index, *number) {
                    *number = new;
                    kept.push(entry);
                }
            }
        }
        Ok(if kept.len() < entries.len() { entries.take(&kept) } else { entries }.sorted())
    }
}
