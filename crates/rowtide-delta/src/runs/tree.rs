//! A tree of blocks, read one level at a time so that reads can be batched.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use rowtide_core::{ErrorKind, Keys, Result};

use super::Pointer;
use super::block::Block;
use super::block_cache::BlockCache;
use crate::store::Reader;

/// Enough blocks to save calls, and few enough to stay in the processor's cache.
const LOCAL_BATCH: usize = 64;
const REMOTE_BATCH: usize = 16 << 10;

/// The keys above the first bound and up to the second. A bound stands for all keys that start with it.
pub(super) type Bounds<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

#[derive(Clone)]
pub(super) struct Tree {
    pub(super) reader: Arc<dyn Reader>,
    pub(super) cache: Option<Arc<BlockCache>>,
    pub(super) is_remote: bool,
    /// Whether this process has just made the blocks, so that their checksums need no check.
    pub(super) is_scratch: bool,
    /// Where the tree starts in the reader.
    pub(super) base: u64,
    /// `None` if there are no entries.
    pub(super) root: Option<Pointer>,
    /// The levels of parents above the leaves.
    pub(super) height: u32,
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

impl Tree {
    /// Calls `visit` with each pointer's index and block, in order, once its checksum is verified.
    pub(super) fn for_each(
        &self,
        pointers: &[Pointer],
        mut visit: impl FnMut(usize, &Block),
    ) -> Result<()> {
        let batch_size = if self.is_remote { REMOTE_BATCH } else { LOCAL_BATCH };
        for (batch, own) in pointers.chunks(batch_size).enumerate() {
            let ranges: Vec<Range<u64>> =
                own.iter().map(|pointer| pointer.range(self.base)).collect();
            let blocks = match &self.cache {
                Some(cache) => {
                    cache.read(&*self.reader, &ranges, |index, block| own[index].matches(block))?
                }
                None => self.reader.read_ranges(&ranges)?,
            };
            for (index, (pointer, block)) in own.iter().zip(&blocks).enumerate() {
                if !self.is_scratch && !pointer.matches(block) {
                    return Err(ErrorKind::Damaged.error("a block's checksum does not match"));
                }
                visit(batch * batch_size + index, &Block::new(block));
            }
        }
        Ok(())
    }

    /// The blocks, `level` above the leaves, that can hold keys within the bounds.
    pub(super) fn blocks_within(&self, (low, high): Bounds, level: u32) -> Result<Vec<Pointer>> {
        let mut pointers: Vec<Pointer> = self.root.into_iter().collect();
        for _ in level..self.height {
            let mut children = Vec::new();
            self.for_each(&pointers, |_, block| {
                let first = low.map_or(0, |low| block.search(low).end);
                let end =
                    high.map_or(block.len(), |high| (block.search(high).end + 1).min(block.len()));
                children.extend((first..end).map(|child| Pointer(block.values(child))));
            })?;
            pointers = children;
        }
        Ok(pointers)
    }

    /// Calls `found` for each entry that starts with one of the distinct, ascending `keys[range]`, in the
    /// order of the keys.
    pub(super) fn search(
        &self,
        keys: &Keys,
        range: Range<usize>,
        mut found: impl FnMut(usize, Hit),
    ) -> Result<()> {
        let mut pointers: Vec<Pointer> =
            self.root.filter(|_| !range.is_empty()).into_iter().collect();
        let (mut ranges, mut router) = (vec![range], Router::default());
        for _ in 0..self.height {
            self.for_each(&pointers, |index, parent| {
                router.route(parent, keys, ranges[index].clone())
            })?;
            (pointers, ranges) = std::mem::take(&mut router.routes);
        }
        let mut own_keys = Keys::default();
        self.for_each(&pointers, |index, block| {
            if 4 * ranges[index].len() < block.len() {
                let search = |key| {
                    block.search(keys.get(key)).for_each(|entry| found(key, Hit { block, entry }))
                };
                return ranges[index].clone().for_each(search);
            }
            // As in a snapshot, most entries are asked for: both lists are walked side by side.
            own_keys.clear();
            block.unpack_keys(&mut own_keys);
            let same = ranges[index].end.saturating_sub(block.len()).max(ranges[index].start)
                ..ranges[index].end;
            // With one first key they are of the same columns, so equal bytes are equal keys.
            if keys.get(same.start) == own_keys.get(0)
                && keys.bytes(same.clone()) == own_keys.bytes(0..block.len())
            {
                return same.enumerate().for_each(|(entry, key)| found(key, Hit { block, entry }));
            }
            let mut entry = 0;
            for key in ranges[index].clone() {
                let wanted = keys.get(key);
                while entry < block.len() {
                    let own = own_keys.get(entry);
                    match Keys::compare(own.get(..wanted.len()).unwrap_or(own), wanted) {
                        Ordering::Less => {}
                        Ordering::Equal => found(key, Hit { block, entry }),
                        Ordering::Greater => break,
                    }
                    entry += 1;
                }
            }
        })
    }
}

/// Shares a parent's keys out among its children.
#[derive(Default)]
struct Router {
    routes: (Vec<Pointer>, Vec<Range<usize>>),
    last_key: Vec<u8>,
    last_keys: Keys,
}

impl Router {
    fn route(&mut self, parent: &Block, keys: &Keys, Range { mut start, end }: Range<usize>) {
        // With about a key for each child, walking them all is cheaper than searching.
        let is_dense = 2 * (end - start) >= parent.len();
        if is_dense {
            self.last_keys.clear();
            parent.unpack_keys(&mut self.last_keys);
        }
        let mut child = 0;
        while start < end {
            if !is_dense {
                child = parent.search(keys.get(start)).start.max(child);
            }
            if child == parent.len() {
                return;
            }
            let last_key = if is_dense {
                self.last_keys.get(child)
            } else {
                parent.key(child, &mut self.last_key);
                &self.last_key
            };
            let own_end =
                keys.partition_point(start..end, |key| Keys::compare(key, last_key).is_le());
            if own_end > start {
                self.routes.0.push(Pointer(parent.values(child)));
                self.routes.1.push(start..own_end);
                // The entries of a key that reaches a child's end can go on in the next child.
                let newest = keys.get(own_end - 1);
                let goes_on = last_key
                    .get(..newest.len())
                    .is_some_and(|own| Keys::compare(own, newest).is_eq());
                start = own_end - usize::from(goes_on);
            }
            child += 1;
        }
    }
}
