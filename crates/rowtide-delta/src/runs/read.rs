//! Opens a stored run.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rowtide_core::{Keys, Result};
use serde::de::DeserializeOwned;

use super::block_cache::BlockCache;
use super::hot::HotBlocks;
use super::tree::{Hit, Tree};
use super::{FORMAT, Footer};
use crate::memory::{Charge, HotMemory};
use crate::sealed;
use crate::store::{Store, missing};

/// A run up to this size is read in one go. Of a larger one, this much is read to find the footer.
const WHOLE_READ_BYTES: u64 = 64 << 10;
const TAIL_BYTES: u64 = 4 << 10;

pub(crate) struct Run<About> {
    pub(crate) path: String,
    pub(super) tree: Tree,
    entries: u64,
    about: About,
    size: u64,
    /// Its footer, or all of it if it is small.
    bytes_held: usize,
    _charge: Option<Charge>,
}

impl<About: DeserializeOwned> Run<About> {
    pub(crate) fn open(store: &dyn Store, path: &str, size: u64) -> Result<Self> {
        if size == 0 {
            return Err(missing(path));
        }
        let mut reader = store.open(path)?;
        let cache = BlockCache::open(store, path).map(Arc::new);
        // A cached tail is sound if it holds a whole footer. Blocks before that have their own checksums.
        let read_tail = |length: u64| -> Result<Bytes> {
            let range = size.saturating_sub(length)..size;
            let is_sound = |_, tail: &[u8]| sealed::open::<Footer<About>>(tail, FORMAT).is_ok();
            match &cache {
                Some(cache) => Ok(cache.read(&*reader, &[range], is_sound)?.remove(0)),
                None => reader.read(range),
            }
        };
        let is_small = size <= WHOLE_READ_BYTES;
        let mut tail = read_tail(if is_small { size } else { TAIL_BYTES })?;
        if let Some(length) = sealed::length(&tail).filter(|&length| length > tail.len()) {
            tail = read_tail(length as u64)?;
        }
        let Footer { entries, height, root, about } = sealed::open(&tail, FORMAT)?;
        let bytes_held = tail.len();
        if is_small && cache.is_none() {
            reader = Arc::new(tail);
        }
        let tree = Tree {
            reader,
            cache,
            is_remote: store.is_remote(),
            is_scratch: false,
            base: 0,
            root,
            height,
        };
        Ok(Self { path: path.into(), tree, entries, about, size, bytes_held, _charge: None })
    }
}

impl<About> Run<About> {
    /// Counts it in this memory, and lets the blocks that are often read stay there.
    pub(crate) fn keeping_in(mut self, memory: Option<&Arc<HotMemory>>) -> Self {
        let Some(memory) = memory else { return self };
        if self.size > WHOLE_READ_BYTES {
            let blocks = HotBlocks::new(self.tree.reader, self.size, memory);
            self.bytes_held += blocks.own_bytes();
            self.tree.reader = Arc::new(blocks);
        }
        Self { _charge: Some(memory.charge(self.bytes_held)), ..self }
    }

    pub(crate) fn about(&self) -> &About {
        &self.about
    }

    pub(crate) fn entries(&self) -> u64 {
        self.entries
    }

    /// See [`Tree::search`].
    pub(crate) fn search(
        &self,
        keys: &Keys,
        range: Range<usize>,
        found: impl FnMut(usize, Hit),
    ) -> Result<()> {
        self.tree.search(keys, range, found)
    }

    /// Reads every block, to check its checksum.
    pub(crate) fn verify(&self) -> Result<()> {
        self.tree.for_each(&self.tree.blocks_within((None, None), 0)?, |_, _| {})
    }
}
