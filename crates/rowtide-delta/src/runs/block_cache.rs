//! Local copies of the blocks of remote runs.
//!
//! Each run has a sparse local file with its blocks at their own offsets. A block's checksum tells
//! whether it is there, so the cache needs no index and no locks, and cannot give a wrong block.

use std::fs::{self, DirBuilder, File};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;

use bytes::Bytes;
use rowtide_core::Result;

use crate::store::{Reader, Store};

pub(super) struct BlockCache(File);

impl BlockCache {
    /// `None` if there is nowhere to keep blocks. Reading works without.
    pub(super) fn open(store: &dyn Store, run: &str) -> Option<Self> {
        let path = store.block_cache()?.join(run);
        // The blocks hold the table's keys.
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent()?).ok()?;
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .ok()
            .map(Self)
    }

    /// Reads `ranges`, going to `remote` for those whose local bytes are not sound.
    pub(super) fn read(
        &self,
        remote: &dyn Reader,
        ranges: &[Range<u64>],
        is_sound: impl Fn(usize, &[u8]) -> bool,
    ) -> Result<Vec<Bytes>> {
        let local = |(index, range): (usize, &Range<u64>)| {
            let mut block = vec![0; (range.end - range.start) as usize];
            self.0.read_exact_at(&mut block, range.start).ok()?;
            is_sound(index, &block).then(|| Bytes::from(block))
        };
        let mut blocks: Vec<Option<Bytes>> = ranges.iter().enumerate().map(local).collect();
        let absent: Vec<usize> =
            (0..ranges.len()).filter(|&index| blocks[index].is_none()).collect();

        // Whole stretches are fetched and kept, since a request costs more than their bytes.
        let stretch = |&index: &usize| ranges[index].clone();
        let stretches = crate::store::join_ranges(
            &absent.iter().map(stretch).collect::<Vec<_>>(),
            crate::store::REMOTE_GAP,
        );
        for group in stretches.chunks(32) {
            let fetched = remote
                .read_ranges(&group.iter().map(|(range, _)| range.clone()).collect::<Vec<_>>())?;
            for ((whole, members), bytes) in group.iter().zip(fetched) {
                let _ = self.0.write_all_at(&bytes, whole.start);
                for &index in &absent[members.clone()] {
                    let own = (ranges[index].start - whole.start) as usize
                        ..(ranges[index].end - whole.start) as usize;
                    blocks[index] = Some(Bytes::copy_from_slice(&bytes[own]));
                }
            }
        }
        Ok(blocks.into_iter().flatten().collect())
    }
}

/// Deletes the local copies of the runs in `folder` for which `is_gone` holds.
pub(crate) fn forget_cached_blocks(
    store: &dyn Store,
    folder: &str,
    is_gone: impl Fn(&str) -> bool,
) {
    let copies = store.block_cache().and_then(|cache| fs::read_dir(cache.join(folder)).ok());
    for copy in copies.into_iter().flatten().flatten() {
        if Path::new(folder).join(copy.file_name()).to_str().is_some_and(&is_gone) {
            let _ = fs::remove_file(copy.path());
        }
    }
}
