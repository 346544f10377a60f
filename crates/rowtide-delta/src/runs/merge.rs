//! Merges sorted leaves that need not fit in memory.
//!
//! The leaves' last keys cut the key space into ranges of about equal size. Each range is
//! unpacked, sorted and handed on by itself, so all cores work and no entry passes through a heap.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rowtide_core::source::Task;
use rowtide_core::spill::SpillFile;
use rowtide_core::{Keys, Result, parallel};

use super::read::{Blocks, unpack};
use super::{Entries, Leaves, Pointer, Run, RunWriter};
use crate::store::Reader;

/// The leaves in one range, at the least: about 64k entries.
const RANGE_LEAVES: usize = 1024;

/// Sorted leaves, wherever they are kept.
pub(crate) struct Sorted {
    blocks: Blocks,
    fences: Entries,
    /// No key is below this one.
    first_key: Vec<u8>,
}

impl Sorted {
    pub(crate) fn of_run<About>(run: &Run<About>) -> Result<Self> {
        Ok(Self { blocks: run.blocks.clone(), fences: run.fences()?, first_key: Vec::new() })
    }

    /// Appends the entries whose keys are above `low` and at most `high`.
    fn unpack_range(&self, (low, high): Bounds, into: &mut Entries) -> Result<()> {
        if high.is_some_and(|high| high < self.first_key.as_slice()) {
            return Ok(());
        }
        let above =
            |keys: &Keys, bound: &[u8]| keys.partition_point(0..keys.len(), |key| key <= bound);
        let fences = &self.fences;
        let first = low.map_or(0, |low| above(&fences.keys, low));
        let end =
            high.map_or(fences.len(), |high| (above(&fences.keys, high) + 1).min(fences.len()));
        let pointers: Vec<Pointer> =
            fences.values[first..end].iter().copied().map(Pointer).collect();
        self.blocks.for_each(&pointers, |index, block| {
            if index > 0 && index + 1 < pointers.len() {
                return unpack(block, into);
            }
            let mut edge = Entries::default();
            unpack(block, &mut edge);
            let inside = low.map_or(0, |low| above(&edge.keys, low))
                ..high.map_or(edge.len(), |high| above(&edge.keys, high));
            into.keys.extend_from(&edge.keys, inside.clone());
            into.values.extend(&edge.values[inside]);
        })
    }
}

type Bounds<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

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
        Leaves { bytes, mut fences, first_key, .. }: Leaves,
    ) -> Result<Sorted> {
        let reader: Arc<dyn Reader> = match self.room.checked_sub(bytes.capacity()) {
            Some(room) => {
                self.room = room;
                Arc::new(Bytes::from(bytes))
            }
            None => {
                let start = self.spilled.0.append(&bytes)?.start;
                fences.values.iter_mut().for_each(|[offset, _]| *offset += start);
                self.spilled.clone()
            }
        };
        Ok(Sorted { blocks: Blocks::new(reader), fences, first_key })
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
        let mut last_keys = Keys::default();
        self.sources
            .iter()
            .for_each(|source| last_keys.extend_from(&source.fences.keys, 0..source.fences.len()));
        // Each range unpacks up to one leaf of each source in vain, so more sources need longer ranges.
        let step = RANGE_LEAVES.max(4 * self.sources.len());
        let order = last_keys.sorted_order();
        let cuts = order
            .into_iter()
            .skip(step)
            .step_by(step)
            .map(|fence| Some(last_keys.get(fence as usize)));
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
