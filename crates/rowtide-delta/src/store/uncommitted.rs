//! Files written for a commit that may never happen.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use rowtide_core::Result;
use rowtide_core::parallel::Background;

use super::{Durability, Store, Upload};
use crate::lock;

/// Each holds a thread, and a descriptor or the buffer of an upload.
const FINISHING_FILES: usize = 16;

/// Deletes its files when dropped, unless they are kept.
pub(crate) struct Uncommitted {
    /// `None` in a dry run, which writes nothing.
    store: Option<Arc<dyn Store>>,
    paths: Mutex<Vec<String>>,
    finishing: Mutex<VecDeque<Background<()>>>,
}

impl Uncommitted {
    pub(crate) fn new(store: &Arc<dyn Store>, dry_run: bool) -> Arc<Self> {
        Self::within((!dry_run).then(|| store.clone()))
    }

    pub(crate) fn none() -> Arc<Self> {
        Self::within(None)
    }

    fn within(store: Option<Arc<dyn Store>>) -> Arc<Self> {
        Arc::new(Self { store, paths: Mutex::default(), finishing: Mutex::default() })
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.store.is_none()
    }

    pub(crate) fn create(&self, path: &str, durability: Durability) -> Result<Box<dyn Upload>> {
        let Some(store) = &self.store else { return Ok(Box::new(Discard)) };
        lock(&self.paths).push(path.into());
        store.create(path, durability)
    }

    pub(crate) fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        let mut upload = self.create(path, Durability::Durable)?;
        upload.write(bytes.into())?;
        self.finish(upload)
    }

    /// Finishes a file in the background, so that all files of a commit wait for the store together.
    pub(crate) fn finish(&self, upload: Box<dyn Upload>) -> Result<()> {
        let mut finishing = lock(&self.finishing);
        let is_full = finishing.len() >= FINISHING_FILES;
        finishing.pop_front_if(|_| is_full).map(Background::wait).transpose()?;
        finishing.push_back(Background::start(|| upload.finish()));
        Ok(())
    }

    /// Waits until all its files are durable.
    pub(crate) fn settle(&self) -> Result<()> {
        lock(&self.finishing).drain(..).try_for_each(Background::wait)
    }

    /// Makes a file of `from` one of ours, by a link or a copy.
    pub(crate) fn import(&self, from: &dyn Store, old: &str, new: &str, size: u64) -> Result<()> {
        const PORTION: u64 = 16 << 20;
        let Some(store) = &self.store else { return Ok(()) };
        // A rival can import under the same name and commit it, so only vacuum may delete that.
        lock(&self.paths).extend((old != new).then(|| new.into()));
        if store.share(from, old, new, size)? {
            return Ok(());
        }
        let (reader, mut upload) = (from.open(old)?, store.create(new, Durability::Durable)?);
        for start in (0..size).step_by(PORTION as usize) {
            upload.write(reader.read(start..size.min(start + PORTION))?)?;
        }
        upload.finish()
    }

    /// Makes files that another process has written ours.
    pub(crate) fn take_over(&self, paths: impl Iterator<Item = String>) {
        lock(&self.paths).extend(paths);
    }

    /// Leaves the files in place, because a commit names them or may do so.
    pub(crate) fn keep(&self) {
        lock(&self.paths).clear();
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        let Some(store) = &self.store else { return };
        lock(&self.finishing).clear();
        // What cannot be deleted now is left for vacuum.
        let _ = lock(&self.paths).iter().try_for_each(|path| store.delete(path));
    }
}

struct Discard;

impl Upload for Discard {
    fn write(&mut self, _: bytes::Bytes) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
