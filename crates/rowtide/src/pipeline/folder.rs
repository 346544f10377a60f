//! The source `folder`: batches of the files that a target has not taken, and what becomes of bad ones.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use rowtide_core::Context;
use rowtide_core::target::Bookmark;
use tracing::error;

use super::file::{Mode, Source};
use super::landing::{Landed, Landings};
use super::target::{Batch, Sink, Standing};
use super::{Progress, Tap};
use crate::{Error, ErrorKind, Input, Result, Time};

/// Within the watched folder. Its name keeps it from being taken.
const REJECTED: &str = "_rejected";

pub(super) struct Folder<'a> {
    source: &'a Source,
    landings: Landings,
    /// With `--once`: the run ends although files keep landing after this time.
    last_landing: Option<SystemTime>,
    /// Files that are still in the folder, though some target has refused them.
    refused: Vec<Landed>,
}

impl<'a> Folder<'a> {
    pub(super) fn watch(source: &'a Source, wake: SyncSender<()>, once: bool) -> Result<Self> {
        let landings = Landings::watch(Path::new(&source.path), wake)
            .map_err(|error| error.within(&source.place))?;
        Ok(Self { source, landings, last_landing: once.then(SystemTime::now), refused: Vec::new() })
    }

    /// Where a bad file goes. The id keeps two bad files of one name apart.
    fn aside(&self, file: &Landed) -> PathBuf {
        self.landings.folder.join(REJECTED).join(format!("{:016x}", file.id))
    }

    /// While this exists, the target passes the file over, also after a restart.
    fn reason(&self, file: &Landed, sink: &Sink) -> PathBuf {
        let target = sink
            .target
            .name
            .replace(|own: char| !own.is_alphanumeric() && !"-_".contains(own), "_");
        self.aside(file).join(format!("_reason.{target}.txt"))
    }

    /// The first of the complete files, as far as they make one batch.
    fn close_batch<'f>(
        &self,
        complete: &'f [&'f Landed],
        standing: &Standing,
    ) -> Option<&'f [&'f Landed]> {
        let intake = &self.source.intake;
        // Each snapshot is a commit. So is a first group, since a load cannot tell which file wins.
        let is_single =
            intake.mode == Mode::Sync || (intake.mode == Mode::Replace && !standing.exists);
        let sizes = complete
            .iter()
            .take(if is_single { 1 } else { intake.batch_inputs.get() })
            .scan(0, |sum, file| {
                *sum += file.size;
                Some(*sum)
            });
        let count = sizes.take_while(|&sum| sum <= intake.batch_size.0).count().max(1);
        let is_full = count < complete.len() || count == intake.batch_inputs.get();
        let is_due = complete.first()?.age() >= intake.batch_wait || self.last_landing.is_some();
        (is_full || is_due).then(|| &complete[..count])
    }

    /// `None` if the file has gone or been replaced since it was listed.
    fn open(&self, file: &Landed) -> Result<Option<Input>> {
        let path = Path::new(&self.source.path).join(&file.name);
        let opened = File::open(&path).and_then(|opened| Ok((opened.metadata()?, opened)));
        if opened.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
            return Ok(None);
        }
        let (about, opened) =
            opened.context(ErrorKind::Storage, || format!("cannot open {}", path.display()))?;
        Ok((Landed::new(file.name.clone(), &about).id == file.id)
            .then(|| Input::reader(path.to_string_lossy(), opened)))
    }

    /// Commits the first of `files`: all, or if they are refused together, fewer.
    fn take(
        &mut self,
        mut files: &[&Landed],
        listed: &[Landed],
        standing: &Standing,
        sink: &mut Sink,
    ) -> Result<()> {
        loop {
            let Some(inputs) = files.iter().map(|file| self.open(file)).try_collect()? else {
                return Ok(());
            };
            // A file that has left the folder need not be remembered.
            let taken =
                |id: &u64| standing.bookmark.as_ref().is_some_and(|own| own.files.contains(id));
            let reaches = Bookmark {
                position: files[files.len() - 1].name.to_string_lossy().into_owned(),
                files: listed
                    .iter()
                    .map(|file| file.id)
                    .filter(taken)
                    .chain(files.iter().map(|file| file.id))
                    .collect(),
                time: Time::now(),
                is_doubted: false,
            };
            let (mode, options) = (self.source.intake.mode, self.source.options.clone());
            match (
                sink.write(standing, Batch { inputs, mode, options, key: Vec::new(), reaches }),
                files,
            ) {
                (Err(error), [_, _, ..]) if is_about_input(&error) => {
                    files = &files[..files.len() / 2]
                }
                (Err(error), [file])
                    if is_about_input(&error) && error.kind() != ErrorKind::Usage =>
                {
                    return sink.require_writable().and_then(|()| self.refuse(file, &error, sink));
                }
                (written, _) => return written,
            }
        }
    }

    fn refuse(&mut self, file: &Landed, why: &Error, sink: &mut Sink) -> Result<()> {
        let reason = self.reason(file, sink);
        let written = fs::create_dir_all(self.aside(file))
            .and_then(|()| fs::write(&reason, why.report() + "\n"));
        written.context(ErrorKind::Storage, || format!("cannot write {}", reason.display()))?;
        error!(table = sink.target.name, file = %file.name.display(), reason = why.report(), "set a file aside");
        sink.ran.files_set_aside += 1;
        sink.metrics.files_set_aside.inc();
        Ok(())
    }
}

fn is_about_input(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::BadInput | ErrorKind::Refused | ErrorKind::Usage)
}

impl Tap for Folder<'_> {
    fn feed(&mut self, sink: &mut Sink) -> Result<Progress> {
        // The bookmark first: each file in it was there before the listing, so one that is not listed has left.
        let standing = sink.standing()?;
        let listed = self.landings.list(&self.source.intake.pattern)?;
        let none = Default::default();
        let taken = standing.bookmark.as_ref().map_or(&none, |own| &own.files);
        let new = listed.iter().filter(|file| {
            !taken.contains(&file.id) && self.last_landing.is_none_or(|last| file.time <= last)
        });
        let (refused, waiting): (Vec<_>, Vec<_>) =
            new.partition(|file| self.reason(file, sink).exists());
        let known: HashSet<u64> = self.refused.iter().map(|file| file.id).collect();
        self.refused.extend(refused.into_iter().filter(|file| !known.contains(&file.id)).cloned());
        sink.metrics.note_lag(
            waiting.len() as u64,
            waiting.first().map_or(Duration::ZERO, |file| file.age()),
        );

        let (complete, is_settling) =
            self.landings.complete(waiting.into_iter(), self.source.intake.settle);
        match self.close_batch(&complete, &standing) {
            Some(batch) => self.take(batch, &listed, &standing, sink).map(|()| Progress::Busy),
            None if is_settling || !complete.is_empty() => Ok(Progress::Waiting),
            None => Ok(Progress::CaughtUp),
        }
    }

    /// Moves each refused file away, once every target has taken or refused it.
    fn tidy(&mut self, sinks: &[&Sink]) -> Result<()> {
        for file in std::mem::take(&mut self.refused) {
            let is_through = |sink: &&Sink| -> Result<bool> {
                let has_it =
                    sink.standing()?.bookmark.is_some_and(|own| own.files.contains(&file.id));
                Ok((has_it || self.reason(&file, sink).exists()) && !sink.is_refreshing())
            };
            if sinks.iter().map(is_through).process_results(|mut each| each.all(|is| is))?
                && self.open(&file)?.is_some()
            {
                let (from, to) =
                    (self.landings.folder.join(&file.name), self.aside(&file).join(&file.name));
                fs::rename(&from, to)
                    .context(ErrorKind::Storage, || format!("cannot move {}", from.display()))?;
            }
        }
        Ok(())
    }
}
