//! The key index: for each key, the file, row and fingerprint of its rows.
//!
//! It is a cache. A run covers whole files, masked rows included, so it stays true whatever
//! happens to their deletion vectors. A live file that no sound run covers is indexed on the spot.

mod build;
mod lookup;
mod scratch;
mod tidy;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use rowtide_core::target::RowId;
use rowtide_core::{ErrorKind, Keys, Layout, Result, types};
use serde::{Deserialize, Serialize};

pub(crate) use build::{Piece, Repeated, RunBuilder};
pub(crate) use lookup::{Lookup, OpenIndex};
pub use scratch::DiffIndex;

use crate::lock;
use crate::runs::Run;
use crate::store::{Listed, Local, Store};
use crate::view::View;

pub(crate) const FOLDER: &str = "_rowtide/index";

/// One core searches this many keys in one run at a time.
const SEARCH_KEYS: usize = 8192;

/// The columns that an index is sorted by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct By {
    columns: Vec<usize>,
    /// Whether they are not the key. Many rows can then share a value, so each entry's key ends in
    /// a number of its own; otherwise a merge could not cut them into ranges.
    is_group: bool,
}

impl By {
    pub(crate) fn key(layout: &Layout) -> Self {
        Self { columns: layout.index_columns(), is_group: false }
    }
}

/// What a run is about. An entry's values are its row's number, counting through these files,
/// and its fingerprint.
#[derive(Serialize, Deserialize)]
pub(crate) struct Coverage {
    /// The columns that it is sorted by, and all that went into the fingerprints, each as `name:type`.
    key: Vec<String>,
    is_group: bool,
    hashed: Vec<String>,
    /// Each file's path, size and rows.
    files: Vec<(String, u64, u64)>,
}

impl Coverage {
    fn new(layout: &Layout, by: &By, files: Vec<(String, u64, u64)>) -> Self {
        let describe = |column: usize| {
            format!("{}:{}", layout.stable_names[column], types::name(layout.data_type(column)))
        };
        let hashed = (0..layout.stable_names.len()).map(describe).collect();
        Self {
            key: by.columns.iter().copied().map(describe).collect(),
            is_group: by.is_group,
            hashed,
            files,
        }
    }

    /// The group index that this run is part of, if the table still has its columns.
    fn group(&self, layout: &Layout) -> Option<By> {
        let all = Self::new(layout, &By::key(layout), Vec::new()).hashed;
        let columns = self
            .key
            .iter()
            .map(|own| all.iter().position(|column| column == own))
            .collect::<Option<_>>()?;
        self.is_group.then_some(By { columns, is_group: true })
    }

    /// Whether the entries are right for the table's columns now. An added column is NULL in old
    /// files, and NULLs are not hashed. With column mapping, though, a file keeps a dropped column's
    /// values, which a restore brings back.
    fn suits(&self, table: &Self, maps_columns: bool) -> bool {
        (&self.key, self.is_group) == (&table.key, table.is_group)
            && table.hashed.starts_with(&self.hashed)
            && (!maps_columns || table.hashed == self.hashed)
    }
}

/// `None` for a file that is no run, or a damaged one.
type SoundRun = Option<Arc<Run<Coverage>>>;

/// The runs that a table handle has open, which later versions mostly share.
#[derive(Default)]
pub(crate) struct OpenRuns(Mutex<HashMap<String, SoundRun>>);

/// A run as one version of the table uses it.
struct Used {
    run: Arc<Run<Coverage>>,
    /// For each of the run's files: the number of its first row, and the live file if this run answers for it.
    starts: Vec<u64>,
    files: Vec<Option<usize>>,
}

impl Used {
    #[inline]
    fn row(&self, number: u64) -> Option<RowId> {
        let slot = self.starts.partition_point(|&start| start <= number) - 1;
        Some(RowId::new(self.files[slot]?, number - self.starts[slot]))
    }

    fn live_entries(&self) -> u64 {
        let files = self.run.about().files.iter().zip(&self.files);
        files.filter(|(_, live)| live.is_some()).map(|((_, _, rows), _)| rows).sum()
    }
}

/// The runs that together cover each live file of one version once.
pub(crate) struct Index {
    used: Vec<Used>,
    /// The files in the index's folder that this version has no use for.
    unused: Vec<Listed>,
    /// In a dry run, holds the runs that had to be built.
    _scratch: Option<tempfile::TempDir>,
}

impl Index {
    fn open(view: &Arc<View>, by: &By, memory: usize, dry_run: bool) -> Result<Self> {
        let store = &view.table.store;
        let (mut index, mut uncovered) = Self::from_runs(view, by)?;
        if !uncovered.is_empty() {
            // Upkeep may have just merged a run away between our listing and our opening it.
            (index, uncovered) = Self::from_runs(view, by)?;
        }
        if uncovered.is_empty() {
            return Ok(index);
        }
        let mut home = store.clone();
        if dry_run {
            let scratch = tempfile::tempdir().map_err(|cause| {
                ErrorKind::Storage.error("cannot make a temporary folder").with_cause(cause)
            })?;
            home = Arc::new(Local::new(scratch.path())?) as Arc<dyn Store>;
            index._scratch = Some(scratch);
        }
        let built = build::index_files(view, by, &uncovered, &home, memory)?;
        let run = built.map(|(path, size)| Run::open(&*home, &path, size)).transpose()?;
        index.used.extend(
            run.map(|run| Used::new(Arc::new(run), view, &mut vec![false; view.files.len()])),
        );
        Ok(index)
    }

    /// The index as far as stored runs give it, and the live files that they leave out.
    fn from_runs(view: &View, by: &By) -> Result<(Self, Vec<usize>)> {
        let wanted = Coverage::new(&view.definition.layout, by, Vec::new());
        // The largest first, so that a merged run is preferred to its parts.
        let mut runs = stored_runs(view)?;
        runs.sort_by(|a, b| (b.0.size, &b.0.path).cmp(&(a.0.size, &a.0.path)));
        let mut covered = vec![false; view.files.len()];
        let mut index = Self { used: Vec::new(), unused: Vec::new(), _scratch: None };
        for (file, run) in runs {
            let used = run
                .filter(|run| run.about().suits(&wanted, view.definition.settings.maps_columns))
                .map(|run| Used::new(run, view, &mut covered));
            match used.filter(|used| used.files.iter().any(Option::is_some)) {
                Some(used) => index.used.push(used),
                None => index.unused.push(file),
            }
        }
        let has_rows =
            |&file: &usize| !covered[file] && view.files[file].add.recorded_rows() != Some(0);
        Ok((index, (0..covered.len()).filter(has_rows).collect()))
    }
}

impl Used {
    /// Lets `run` answer for those of its files that are live and not yet `covered`.
    fn new(run: Arc<Run<Coverage>>, view: &View, covered: &mut [bool]) -> Self {
        let (mut starts, mut files, mut start) = (Vec::new(), Vec::new(), 0);
        for (path, size, rows) in &run.about().files {
            let live = view.file_number(path).filter(|&file| view.files[file].add.size == *size);
            files.push(live.filter(|&file| !std::mem::replace(&mut covered[file], true)));
            starts.push(start);
            start += rows;
        }
        Self { run, starts, files }
    }
}

/// The files in the index's folder, each with its run if it is a sound one.
fn stored_runs(view: &View) -> Result<Vec<(Listed, SoundRun)>> {
    let store = &*view.table.store;
    let listed = store.list(FOLDER)?;
    let known = lock(&view.runs.0).clone();
    let open = |file: &Listed| match known.get(&file.path) {
        Some(run) => Ok(run.clone()),
        None if !file.path.ends_with(".run") => Ok(None),
        None => match Run::open(store, &file.path, file.size) {
            Err(error) if error.kind() == ErrorKind::Storage => Err(error),
            opened => Ok(opened.ok().map(|run| Arc::new(run.keeping_in(view.table.hot.get())))),
        },
    };
    let runs: Vec<SoundRun> = match store.is_remote() {
        true => listed.par_iter().map(open).collect::<Result<_>>()?,
        false => listed.iter().map(open).collect::<Result<_>>()?,
    };
    let current: HashMap<_, _> =
        listed.iter().map(|file| file.path.clone()).zip(runs.iter().cloned()).collect();
    crate::runs::forget_cached_blocks(store, FOLDER, |path| !current.contains_key(path));
    *lock(&view.runs.0) = current;

    Ok(listed.into_iter().zip(runs).collect())
}

/// The runs that cover any of the files that are `wanted`.
pub(crate) fn runs_covering(view: &View, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<Listed>> {
    let covers = |run: &Run<Coverage>| run.about().files.iter().any(|(path, ..)| wanted(path));
    Ok(stored_runs(view)?
        .into_iter()
        .filter(|(_, run)| run.as_deref().is_some_and(covers))
        .map(|(file, _)| file)
        .collect())
}

/// Searches for `keys` on all cores. Even a small batch is split, since each key reads a block.
fn search_in_parts<T: Send, E: Send>(
    keys: &Keys,
    search: impl Fn(Range<usize>) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let step = keys.len().div_ceil(rowtide_core::parallel::cores()).clamp(256, SEARCH_KEYS);
    if keys.len() <= step {
        return Ok(vec![search(0..keys.len())?]);
    }
    let starts = (0..keys.len()).into_par_iter().step_by(step);
    starts.map(|start| search(start..(start + step).min(keys.len()))).collect()
}
