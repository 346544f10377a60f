//! Keeps in memory the stretches of a run whose blocks are often read.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use rowtide_core::Result;

use crate::memory::{HotMemory, Slot};
use crate::store::Reader;

const STRETCH_BYTES: u64 = 128 << 10;

/// Stretches overlap by this much, so that nearly every block lies within one.
const OVERLAP_BYTES: u64 = 4 << 10;

pub(super) struct HotBlocks {
    file: Arc<dyn Reader>,
    size: u64,
    memory: Arc<HotMemory>,
    stretches: Vec<Arc<Slot<Bytes>>>,
}

impl HotBlocks {
    pub(super) fn new(file: Arc<dyn Reader>, size: u64, memory: &Arc<HotMemory>) -> Self {
        let stretches = (0..size.div_ceil(STRETCH_BYTES)).map(|_| Arc::default()).collect();
        Self { file, size, memory: memory.clone(), stretches }
    }

    /// What it takes while it holds no block.
    pub(super) fn own_bytes(&self) -> usize {
        self.stretches.len() * (size_of::<Slot<Bytes>>() + 3 * size_of::<usize>())
    }

    fn stretch(&self, number: u64) -> Result<Option<Bytes>> {
        let Some(slot) = self.stretches.get(number as usize) else { return Ok(None) };
        if let Some(kept) = slot.get() {
            return Ok(Some(kept));
        }
        let start = number * STRETCH_BYTES;
        let range = start..self.size.min(start + STRETCH_BYTES + OVERLAP_BYTES);
        if !slot.is_worth_filling(1) || !self.memory.has_room((range.end - start) as usize) {
            return Ok(None);
        }
        let bytes = self.file.read(range)?;
        self.memory.keep(slot, bytes.clone(), bytes.len());
        Ok(Some(bytes))
    }
}

impl Reader for HotBlocks {
    fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let mut kept = Vec::with_capacity(ranges.len());
        for (number, ranges) in &ranges.iter().chunk_by(|own| own.start / STRETCH_BYTES) {
            let stretch = self.stretch(number)?;
            let within = |offset: u64| (offset - number * STRETCH_BYTES) as usize;
            kept.extend(ranges.map(|own| {
                let whole = stretch.as_ref().filter(|bytes| within(own.end) <= bytes.len())?;
                Some(whole.slice(within(own.start)..within(own.end)))
            }));
        }
        let absent = kept.iter().positions(Option::is_none).map(|at| ranges[at].clone());
        let mut read = self.file.read_ranges(&absent.collect_vec())?.into_iter();
        Ok(kept.into_iter().filter_map(|own| own.or_else(|| read.next())).collect())
    }
}
