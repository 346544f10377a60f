//! Writes a run: the leaves as they come, their parents behind them, and the footer.

use rowtide_core::Result;
use serde::Serialize;

use super::{Entries, FORMAT, Footer, Pointer, block};
use crate::sealed;
use crate::store::Upload;

/// Long keys make for fewer entries, but never fewer than two, or the tree would not narrow.
const BLOCK_KEY_BYTES: usize = 8 << 10;

/// Parents are written in stretches, which bounds memory and lets remote reads of them be joined.
const LEAVES_WITHOUT_PARENTS: usize = 64 << 10;

/// Sorted entries as blocks.
#[derive(Default)]
pub(crate) struct Leaves {
    pub(super) bytes: Vec<u8>,
    /// For each block, its last key and its pointer within `bytes`.
    pub(super) fences: Entries,
    pub(super) first_key: Vec<u8>,
    pub(super) entries: u64,
}

impl Leaves {
    pub(crate) fn encode(sorted: &Entries) -> Self {
        let first_key = sorted.keys.iter().next().unwrap_or_default().to_vec();
        let mut leaves = Self { first_key, entries: sorted.len() as u64, ..Self::default() };
        leaves.bytes.reserve(sorted.len() * 16);
        let mut start = 0;
        while start < sorted.len() {
            let mut end = (start + block::MAX_ENTRIES).min(sorted.len());
            while end - start >= 4 && sorted.keys.bytes(start..end).len() > BLOCK_KEY_BYTES {
                end = start.midpoint(end);
            }
            let offset = leaves.bytes.len();
            block::encode(sorted, start..end, &mut leaves.bytes);
            leaves.fences.push(
                sorted.keys.get(end - 1),
                Pointer::to(&leaves.bytes[offset..], offset as u64).0,
            );
            start = end;
        }
        leaves
    }

    /// Appends a block with so much added to each first value.
    pub(super) fn push_raised(&mut self, block: &block::Block, added: u64, key: &mut Vec<u8>) {
        let offset = self.bytes.len();
        block.copy_raised(added, &mut self.bytes);
        block.key(block.len() - 1, key);
        self.fences.push(key, Pointer::to(&self.bytes[offset..], offset as u64).0);
        self.entries += block.len() as u64;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries == 0
    }

    /// Appends the blocks' last keys and pointers to `level`, for blocks that are put at `offset`.
    fn add_to(&self, level: &mut Entries, offset: u64) {
        level.keys.extend_from(&self.fences.keys, 0..self.fences.len());
        level.values.extend(self.fences.values.iter().map(|&[own, check]| [offset + own, check]));
    }
}

/// Appends levels of parents above `level` to `bytes`, which start at `offset`, until there is one
/// block. Gives that root and the number of levels added.
pub(super) fn add_parents(
    mut level: Entries,
    bytes: &mut Vec<u8>,
    offset: u64,
) -> (Option<Pointer>, u32) {
    let mut height = 0;
    while level.len() > 1 {
        let parents = Leaves::encode(&std::mem::take(&mut level));
        parents.add_to(&mut level, offset + bytes.len() as u64);
        bytes.extend(parents.bytes);
        height += 1;
    }
    (level.values.first().copied().map(Pointer), height)
}

pub(crate) struct RunWriter {
    upload: Box<dyn Upload>,
    written: u64,
    entries: u64,
    /// The leaves, and their parents, that have no parent yet.
    levels: [Entries; 2],
}

impl RunWriter {
    pub(crate) fn new(upload: Box<dyn Upload>) -> Self {
        Self { upload, written: 0, entries: 0, levels: Default::default() }
    }

    /// Adds leaves whose keys follow those so far.
    pub(crate) fn append(&mut self, leaves: Leaves) -> Result<()> {
        self.entries += leaves.entries;
        self.write(leaves, 0)?;
        if self.levels[0].len() >= LEAVES_WITHOUT_PARENTS { self.write_parents() } else { Ok(()) }
    }

    fn write_parents(&mut self) -> Result<()> {
        let parents = Leaves::encode(&std::mem::take(&mut self.levels[0]));
        self.write(parents, 1)
    }

    fn write(&mut self, blocks: Leaves, level: usize) -> Result<()> {
        blocks.add_to(&mut self.levels[level], self.written);
        self.written += blocks.bytes.len() as u64;
        self.upload.write(blocks.bytes.into())
    }

    /// Finishes the file, and gives its size.
    pub(crate) fn finish(mut self, about: impl Serialize) -> Result<u64> {
        self.write_parents()?;
        let (mut bytes, [_, parents]) = (Vec::new(), self.levels);
        let (root, above) = add_parents(parents, &mut bytes, self.written);
        bytes.extend(sealed::seal(
            &Footer { entries: self.entries, height: 1 + above, root, about },
            FORMAT,
        )?);
        let size = self.written + bytes.len() as u64;
        self.upload.write(bytes.into())?;
        self.upload.finish()?;
        Ok(size)
    }
}
