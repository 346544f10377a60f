//! Runs: immutable files of entries sorted by key, of which a cold process reads only a few blocks.
//!
//! The key index and the per-key positions are both made of runs. A run is a tree of `block`s,
//! in which each parent holds its children's last keys, places and checksums. It is made by
//! `merge` from sorted pieces or other runs, written by `write`, opened by `read` and searched by `tree`.

mod band;
mod block;
mod block_cache;
mod hot;
mod merge;
mod read;
mod tree;
mod write;

use std::ops::Range;

use rowtide_core::Keys;
use serde::{Deserialize, Serialize};

pub(crate) use block_cache::forget_cached_blocks;
pub(crate) use merge::{Merge, Pieces, Sorted};
pub(crate) use read::Run;
pub(crate) use tree::Hit;
pub(crate) use write::{Leaves, RunWriter};

const FORMAT: u32 = 1;

/// Keys, each with two numbers whose meaning is the caller's.
#[derive(Debug, Default, Clone)]
pub(crate) struct Entries {
    pub(crate) keys: Keys,
    pub(crate) values: Vec<[u64; 2]>,
}

impl Entries {
    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn push(&mut self, key: &[u8], values: [u64; 2]) {
        self.keys.push(key);
        self.values.push(values);
    }

    fn extend_from_block(&mut self, block: &block::Block) {
        block.unpack_keys(&mut self.keys);
        self.values.extend((0..block.len()).map(|entry| block.values(entry)));
    }

    pub(crate) fn take(&self, indices: &[u32]) -> Self {
        Self {
            keys: self.keys.take(indices),
            values: indices.iter().map(|&i| self.values[i as usize]).collect(),
        }
    }

    /// Of sorted entries, those that have the key of the one before.
    pub(crate) fn repeats(&self) -> impl Iterator<Item = usize> {
        (1..self.len())
            .filter(|&at| Keys::compare(self.keys.get(at), self.keys.get(at - 1)).is_eq())
    }

    /// In key order. Equal keys keep their order.
    pub(crate) fn sorted(self) -> Self {
        let order = self.keys.sorted_order();
        if order.is_sorted() { self } else { self.take(&order) }
    }
}

/// A parent's values for one child: its offset, and its length above its checksum.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Pointer([u64; 2]);

impl Pointer {
    fn to(block: &[u8], offset: u64) -> Self {
        Self([offset, (block.len() as u64) << 32 | u64::from(crc32fast::hash(block))])
    }

    fn range(self, base: u64) -> Range<u64> {
        base + self.0[0]..base + self.0[0] + (self.0[1] >> 32)
    }

    fn matches(self, block: &[u8]) -> bool {
        crc32fast::hash(block) == self.0[1] as u32
    }
}

#[derive(Serialize, Deserialize)]
struct Footer<About> {
    entries: u64,
    /// The levels of parents above the leaves.
    height: u32,
    /// `None` if there are no entries.
    root: Option<Pointer>,
    about: About,
}

/// Of things sorted by ascending size, how many of the first to merge. Each must grow by half at
/// least, which bounds how often one row is rewritten.
pub(crate) fn smallest_worth_merging(sizes: impl Iterator<Item = u64>) -> usize {
    let (mut sum, mut count) = (0, 0);
    for (index, size) in sizes.enumerate() {
        if index > 0 && size <= 2 * sum {
            count = index + 1;
        }
        sum += size;
    }
    count
}
