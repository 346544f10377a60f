//! Tells which files of a folder are complete, and in which order they landed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, channel};
use std::time::{Duration, SystemTime};

use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use rowtide_core::Context;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{ErrorKind, Result};

/// What writers call a file until they rename it.
const UNFINISHED: [&str; 4] = [".tmp", ".part", ".partial", "~"];

#[derive(Debug, Clone)]
pub(super) struct Landed {
    pub(super) name: OsString,
    /// The same for the same name, size, and times of making and of last writing.
    pub(super) id: u64,
    pub(super) size: u64,
    pub(super) time: SystemTime,
}

impl Landed {
    pub(super) fn new(name: OsString, about: &Metadata) -> Self {
        let made =
            about.created().ok().and_then(|made| made.duration_since(SystemTime::UNIX_EPOCH).ok());
        let made = made.unwrap_or_default().as_nanos() as u64;
        let numbers = [about.len(), about.mtime() as u64, about.mtime_nsec() as u64, made];
        let id =
            numbers.into_iter().fold(0, |id, number| xxh3_64_with_seed(&number.to_le_bytes(), id));
        // A rename sets this time too.
        let time =
            SystemTime::UNIX_EPOCH + Duration::new(about.ctime() as u64, about.ctime_nsec() as u32);
        Self { id: xxh3_64_with_seed(name.as_encoded_bytes(), id), name, size: about.len(), time }
    }

    pub(super) fn age(&self) -> Duration {
        self.time.elapsed().unwrap_or_default()
    }
}

/// The last that was heard of a file, unless that is its making or closing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Heard {
    /// With its number among the renames, which orders files of one tick of the clock.
    Renamed(u64),
    Writing,
}

#[derive(Default)]
pub(super) struct Readiness<'a> {
    pub(super) complete: Vec<&'a Landed>,
    /// Those that have not landed yet, however long that takes.
    pub(super) open: Vec<&'a Landed>,
    /// Whether more will be complete soon.
    pub(super) is_settling: bool,
}

pub(super) struct Landings {
    pub(super) folder: PathBuf,
    heard: HashMap<OsString, Heard>,
    renames: u64,
    events: Receiver<Event>,
    _watcher: RecommendedWatcher,
}

impl Landings {
    pub(super) fn watch(folder: &Path, wake: SyncSender<()>) -> Result<Self> {
        let cannot = || format!("cannot watch the folder {}", folder.display());
        let (tell, events) = channel();
        let listen = move |event: notify::Result<Event>| {
            // Reading the folder and its files makes events too, which must wake nobody.
            let is_read = |kind| matches!(kind, EventKind::Access(own) if own != AccessKind::Close(AccessMode::Write));
            if let Some(event) = event.ok().filter(|event| !is_read(event.kind)) {
                let _ = (tell.send(event), wake.try_send(()));
            }
        };
        let folder = folder.canonicalize().context(ErrorKind::Usage, cannot)?;
        let mut watcher = notify::recommended_watcher(listen)
            .context(ErrorKind::Storage, || "cannot watch folders")?;
        watcher.watch(&folder, RecursiveMode::NonRecursive).context(ErrorKind::Usage, || {
            format!("cannot watch the folder {}", folder.display())
        })?;
        Ok(Self { folder, heard: HashMap::new(), renames: 0, events, _watcher: watcher })
    }

    fn listen(&mut self) {
        for event in self.events.try_iter() {
            if event.need_rescan() {
                self.heard.clear();
            }
            self.renames += 1;
            let heard = match event.kind {
                EventKind::Modify(ModifyKind::Name(RenameMode::To)) => {
                    Some(Heard::Renamed(self.renames))
                }
                EventKind::Modify(ModifyKind::Data(_)) => Some(Heard::Writing),
                EventKind::Create(_)
                | EventKind::Access(_)
                | EventKind::Remove(_)
                | EventKind::Modify(ModifyKind::Name(RenameMode::From)) => None,
                _ => continue,
            };
            for name in event.paths.iter().filter_map(|path| path.file_name()) {
                match heard {
                    Some(heard) => self.heard.insert(name.into(), heard),
                    None => self.heard.remove(name),
                };
            }
        }
    }

    /// The files that are not hidden, in the order in which they landed.
    pub(super) fn list(&mut self) -> Result<Vec<Landed>> {
        // Before the listing, so that no file counts as complete while an earlier one is not listed.
        self.listen();
        let cannot = || format!("cannot list {}", self.folder.display());
        let (started, mut files) = (SystemTime::now(), Vec::new());
        for entry in fs::read_dir(&self.folder).context(ErrorKind::Storage, cannot)? {
            let entry = entry.context(ErrorKind::Storage, cannot)?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_hidden =
                name.starts_with(['.', '_']) || UNFINISHED.iter().any(|end| name.ends_with(end));
            if is_hidden {
                continue;
            }
            match fs::metadata(entry.path()) {
                Err(error)
                    if error.kind() == std::io::ErrorKind::NotFound
                        || entry.path().is_symlink() => {}
                about => {
                    let about = about.context(ErrorKind::Storage, cannot)?;
                    files.extend(about.is_file().then(|| Landed::new(entry.file_name(), &about)));
                }
            }
        }
        // A name that was filled again since then is not the file that was heard of.
        let during = started..SystemTime::now();
        for file in files.iter().filter(|file| during.contains(&file.time)) {
            self.heard.entry(file.name.clone()).and_modify(|heard| {
                *heard =
                    if let Heard::Renamed(_) = heard { Heard::Renamed(u64::MAX) } else { *heard }
            });
        }
        let rename = |file: &Landed| match self.heard.get(&file.name) {
            Some(Heard::Renamed(number)) => *number,
            _ => u64::MAX,
        };
        files.sort_by(|a, b| (a.time, rename(a), &a.name).cmp(&(b.time, rename(b), &b.name)));
        Ok(files)
    }

    /// Sorts listed files by whether they can be taken now.
    pub(super) fn sort_out<'a>(
        &self,
        files: impl Iterator<Item = &'a Landed>,
        settle: Duration,
    ) -> Readiness<'a> {
        let (mut readiness, mut open) = (Readiness::default(), None);
        for file in files {
            let heard = self.heard.get(&file.name).copied();
            let is_renamed = matches!(heard, Some(Heard::Renamed(number)) if number != u64::MAX);
            let mut is_open = || {
                heard == Some(Heard::Writing)
                    || open.get_or_insert_with(|| self.open_for_writing()).contains(&file.name)
            };
            if !is_renamed && is_open() {
                readiness.open.push(file);
            } else if is_renamed || file.age() >= settle {
                readiness.complete.push(file);
            } else {
                // Later files must not overtake it.
                return Readiness { is_settling: true, ..readiness };
            }
        }
        readiness
    }

    /// As far as the system shows. That covers files which were opened before the watch began.
    fn open_for_writing(&self) -> HashSet<OsString> {
        const WRITABLE: u32 = 0o200;
        let written_to = |descriptor: PathBuf| {
            let file = fs::read_link(&descriptor)
                .ok()
                .filter(|file| file.parent() == Some(&self.folder))?;
            (descriptor.symlink_metadata().ok()?.mode() & WRITABLE != 0)
                .then(|| file.file_name().map(OsString::from))?
        };
        glob::glob("/proc/[0-9]*/fd/*")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(written_to)
            .collect()
    }
}
