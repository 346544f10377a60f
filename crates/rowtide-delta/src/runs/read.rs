//! Searches a run for sorted keys, one level of its tree at a time, so that reads can be batched.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use rowtide_core::{ErrorKind, Keys, Result};
use serde::de::DeserializeOwned;

use super::block::Block;
use super::block_cache::BlockCache;
use super::{Entries, FORMAT, Footer, Pointer};
use crate::sealed;
use crate::store::{Reader, Store};

/// A run up to this size is read in one go. Of a larger one, this much is read to find the footer.
const WHOLE_READ_BYTES: u64 = 64 << 10;
const TAIL_BYTES: u64 = 4 << 10;

/// Enough blocks to save calls, and few enough to stay in the processor's cache.
const LOCAL_BATCH: usize = 64;
const REMOTE_BATCH: usize = 8192;

/// Reads blocks, and lets none through whose checksum is wrong.
#[derive(Clone)]
pub(super) struct Blocks {
    reader: Arc<dyn Reader>,
    cache: Option<Arc<BlockCache>>,
    batch: usize,
}

impl Blocks {
    pub(super) fn new(reader: Arc<dyn Reader>) -> Self {
        Self { reader, cache: None, batch: LOCAL_BATCH }
    }

    /// Calls `visit` with each pointer's index and block, in order.
    pub(super) fn for_each(
        &self,
        pointers: &[Pointer],
        mut visit: impl FnMut(usize, &Block),
    ) -> Result<()> {
        for (batch, own) in pointers.chunks(self.batch).enumerate() {
            let ranges: Vec<Range<u64>> = own.iter().map(|pointer| pointer.range()).collect();
            let blocks = match &self.cache {
                Some(cache) => {
                    cache.read(&*self.reader, &ranges, |index, block| own[index].matches(block))?
                }
                None => self.reader.read_ranges(&ranges)?,
            };
            for (index, (pointer, block)) in own.iter().zip(&blocks).enumerate() {
                if !pointer.matches(block) {
                    return Err(ErrorKind::Damaged.error("a block's checksum does not match"));
                }
                visit(batch * self.batch + index, &Block::new(block));
            }
        }
        Ok(())
    }
}

pub(crate) struct Run<About> {
    pub(crate) path: String,
    pub(super) blocks: Blocks,
    footer: Footer<About>,
}

/// An entry that a search found.
pub(crate) struct Hit<'a> {
    block: &'a Block<'a>,
    entry: usize,
}

impl Hit<'_> {
    #[inline]
    pub(crate) fn values(&self) -> [u64; 2] {
        self.block.values(self.entry)
    }

    pub(crate) fn key(&self, key: &mut Vec<u8>) {
        self.block.key(self.entry, key);
    }
}

impl<About: DeserializeOwned> Run<About> {
    pub(crate) fn open(store: &dyn Store, path: &str, size: u64) -> Result<Self> {
        let mut blocks = Blocks::new(store.open(path)?);
        if store.is_remote() {
            blocks.batch = REMOTE_BATCH;
            blocks.cache = BlockCache::open(store, path).map(Arc::new);
        }
        // A cached tail is sound if it holds a whole footer. Blocks before that have their own checksums.
        let read_tail = |length: u64| -> Result<Bytes> {
            let range = size.saturating_sub(length)..size;
            let is_sound = |_, tail: &[u8]| sealed::open::<Footer<About>>(tail, FORMAT).is_ok();
            match &blocks.cache {
                Some(cache) => Ok(cache.read(&*blocks.reader, &[range], is_sound)?.remove(0)),
                None => blocks.reader.read(range),
            }
        };
        if size == 0 {
            return Err(crate::store::missing(path));
        }
        let is_small = size <= WHOLE_READ_BYTES;
        let mut tail = read_tail(if is_small { size } else { TAIL_BYTES })?;
        if let Some(length) = sealed::length(&tail).filter(|&length| length > tail.len()) {
            tail = read_tail(length as u64)?;
        }
        let footer = sealed::open(&tail, FORMAT)?;
        if is_small && blocks.cache.is_none() {
            blocks = Blocks::new(Arc::new(tail));
        }
        Ok(Self { path: path.into(), blocks, footer })
    }
}

impl<About> Run<About> {
    pub(crate) fn about(&self) -> &About {
        &self.footer.about
    }

    pub(crate) fn entries(&self) -> u64 {
        self.footer.entries
    }

    /// Calls `found` for each entry that starts with one of the ascending `keys[range]`, in the
    /// order of the keys.
    pub(crate) fn search(
        &self,
        keys: &Keys,
        range: Range<usize>,
        mut found: impl FnMut(usize, Hit),
    ) -> Result<()> {
        let mut pointers: Vec<Pointer> =
            self.footer.root.filter(|_| !range.is_empty()).into_iter().collect();
        let mut ranges = vec![range];
        let mut last_key = Vec::new();
        for _ in 0..self.footer.height {
            let (mut children, mut child_ranges) = (Vec::new(), Vec::new());
            self.blocks.for_each(&pointers, |index, block| {
                let (Range { mut start, end }, mut child) = (ranges[index].clone(), 0);
                while start < end {
                    child = block.search(keys.get(start)).start.max(child);
                    if child == block.len() {
                        break;
                    }
                    block.key(child, &mut last_key);
                    let own_end =
                        keys.partition_point(start + 1..end, |key| key <= last_key.as_slice());
                    children.push(Pointer(block.values(child)));
                    child_ranges.push(start..own_end);
                    // The entries of a key that reaches a child's end can go on in the next child.
                    start = own_end - usize::from(last_key.starts_with(keys.get(own_end - 1)));
                    child += 1;
                }
            })?;
            (pointers, ranges) = (children, child_ranges);
        }
        self.blocks.for_each(&pointers, |index, block| {
            for key in ranges[index].clone() {
                block.search(keys.get(key)).for_each(|entry| found(key, Hit { block, entry }));
            }
        })
    }

    /// Reads every block, to check its checksum.
    pub(crate) fn verify(&self) -> Result<()> {
        let leaves: Vec<Pointer> = self.fences()?.values.into_iter().map(Pointer).collect();
        self.blocks.for_each(&leaves, |_, _| {})
    }

    /// The last key and the pointer of each leaf.
    pub(super) fn fences(&self) -> Result<Entries> {
        let mut pointers: Vec<Pointer> = self.footer.root.into_iter().collect();
        let mut level = Entries::default();
        if self.footer.height == 0 {
            let mut last_key = Vec::new();
            self.blocks.for_each(&pointers, |index, block| {
                block.key(block.len() - 1, &mut last_key);
                level.push(&last_key, pointers[index].0);
            })?;
        }
        for _ in 0..self.footer.height {
            level = Entries::default();
            self.blocks.for_each(&pointers, |_, block| unpack(block, &mut level))?;
            pointers = level.values.iter().copied().map(Pointer).collect();
        }
        Ok(level)
    }
}

pub(super) fn unpack(block: &Block, into: &mut Entries) {
    block.unpack_keys(&mut into.keys);
    into.values.extend((0..block.len()).map(|entry| block.values(entry)));
}
