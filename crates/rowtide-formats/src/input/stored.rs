//! An input's bytes, which can be read any number of times and from any thread.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rowtide_core::{Context, Error, ErrorKind, Result};

/// A file, or a copy of a stream.
#[derive(Clone)]
pub(crate) struct Input {
    name: String,
    len: u64,
    store: Store,
}

#[derive(Clone)]
enum Store {
    File { path: PathBuf, modified: Option<SystemTime> },
    Spool(Arc<File>),
}

impl Input {
    pub(crate) fn of_path(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let metadata = path.metadata().map_err(|cause| cannot_open(&name, cause))?;
        if metadata.is_dir() {
            return Err(ErrorKind::Usage.error(format!("{name} is a folder, not a file")));
        }
        if !metadata.is_file() {
            let pipe = File::open(path).map_err(|cause| cannot_open(&name, cause))?;
            return Self::spool(&name, pipe);
        }
        let store = Store::File { path: path.into(), modified: metadata.modified().ok() };
        Ok(Self { name, len: metadata.len(), store })
    }

    pub(crate) fn spool(name: &str, mut reader: impl Read) -> Result<Self> {
        let failed = || format!("cannot copy {name} to a temporary file");
        let file = tempfile::tempfile().context(ErrorKind::Storage, failed)?;
        let mut writer = io::BufWriter::with_capacity(64 << 10, &file);
        let len = io::copy(&mut reader, &mut writer)
            .and_then(|len| io::Write::flush(&mut writer).map(|()| len))
            .map_err(|cause| match is_damage(&cause) {
                true => cannot_read(name, cause),
                false => ErrorKind::Storage.error(failed()).with_cause(cause),
            })?;
        drop(writer);
        Ok(Self { name: name.into(), len, store: Store::Spool(Arc::new(file)) })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Where the bytes are, unless they are in an unnamed file.
    pub(crate) fn path(&self) -> Option<&Path> {
        match &self.store {
            Store::File { path, .. } => Some(path),
            Store::Spool(_) => None,
        }
    }

    /// The bytes as stored, from the first.
    pub(crate) fn cursor(&self) -> Result<Cursor> {
        let file = match &self.store {
            Store::Spool(file) => file.clone(),
            Store::File { path, modified } => {
                let file = File::open(path).map_err(|cause| cannot_open(&self.name, cause))?;
                let is_same =
                    |now: Metadata| (now.len(), now.modified().ok()) == (self.len, *modified);
                // The header and the types came from an earlier pass.
                if !file.metadata().is_ok_and(is_same) {
                    return Err(ErrorKind::BadInput
                        .error(format!("{} changed while it was being read", self.name))
                        .with_remedy("try again once it is complete"));
                }
                Arc::new(file)
            }
        };
        Ok(Cursor { file, position: 0, len: self.len })
    }
}

/// A position in an open input. Clones share the descriptor and move on their own.
#[derive(Clone)]
pub(crate) struct Cursor {
    file: Arc<File>,
    position: u64,
    len: u64,
}

impl Cursor {
    pub(crate) fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.len.saturating_sub(self.position)
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(&*self.file, buffer, self.position)?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(&*self.file, buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

fn cannot_open(name: &str, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound.error(format!("{name} does not exist")),
        _ => ErrorKind::Storage.error(format!("cannot open {name}")).with_cause(cause),
    }
}

/// Whether a decompressor, not the disk, raised this error.
fn is_damage(cause: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(cause.kind(), UnexpectedEof | InvalidData | InvalidInput | Other)
}

pub(super) fn cannot_read(place: &str, cause: io::Error) -> Error {
    let error = match is_damage(&cause) {
        true => ErrorKind::BadInput.error(format!("{place}: the file is cut off or damaged")),
        false => ErrorKind::Storage.error(format!("cannot read {place}")),
    };
    error.with_cause(cause)
}
