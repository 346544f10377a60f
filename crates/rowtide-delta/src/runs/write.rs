//! Writes a run: the leaves as they come, then their parents, then the footer.

use rowtide_core::Result;
use serde::Serialize;

use super::{Entries, FORMAT, Footer, Pointer, block};
use crate::sealed;
use crate::store::Upload;

/// Small blocks make a random probe read little; each costs about 70 bytes.
const BLOCK_ENTRIES: usize = 64;

/// Long keys make for fewer entries, but never fewer than two, or the tree would not narrow.
const BLOCK_KEY_BYTES: usize = 8 << 10;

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
            let mut end = (start + BLOCK_ENTRIES).min(sorted.len());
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
}

pub(crate) struct RunWriter {
    upload: Box<dyn Upload>,
    written: u64,
    /// The blocks of the level that is being written.
    fences: Entries,
    entries: u64,
}

impl RunWriter {
    pub(crate) fn new(upload: Box<dyn Upload>) -> Self {
        Self { upload, written: 0, fences: Entries::default(), entries: 0 }
    }

    /// Adds leaves whose keys follow those so far.
    pub(crate) fn append(&mut self, leaves: Leaves) -> Result<()> {
        self.entries += leaves.entries;
        self.write(leaves)
    }

    fn write(&mut self, Leaves { bytes, fences, .. }: Leaves) -> Result<()> {
        self.fences.keys.extend_from(&fences.keys, 0..fences.len());
        self.fences
            .values
            .extend(fences.values.iter().map(|&[offset, check]| [self.written + offset, check]));
        self.written += bytes.len() as u64;
        self.upload.write(bytes.into())
    }

    /// Finishes the file, and gives its size.
    pub(crate) fn finish(mut self, about: impl Serialize) -> Result<u64> {
        let mut height = 0;
        while self.fences.len() > 1 {
            let parents = Leaves::encode(&std::mem::take(&mut self.fences));
            self.write(parents)?;
            height += 1;
        }
        let root = self.fences.values.first().copied().map(Pointer);
        let footer = sealed::seal(&Footer { entries: self.entries, height, root, about }, FORMAT)?;
        let size = self.written + footer.len() as u64;
        self.upload.write(footer.into())?;
        self.upload.finish()?;
        Ok(size)
    }
}
