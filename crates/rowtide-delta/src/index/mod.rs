//! The key index: for each key, the file, row and fingerprint of its rows.
//!
//! It is a cache. A run covers whole files, masked rows included, so it stays true whatever
//! happens to their deletion vectors. A live file that no sound run covers is indexed on the spot.

mod build;
mod tidy;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use rayon::prelude::*;
use rowtide_core::target::{Found, RowId};
use rowtide_core::{ErrorKind, Keys, Layout, Result, types};
use serde::{Deserialize, Serialize};

pub(crate) use build::{Repeated, RunBuilder};

use crate::lock;
use crate::runs::{Merge, Run, Sorted};
use crate::store::{Listed, Local, Store};
use crate::view::{View, place_of, row_id};

pub(crate) const FOLDER: &str = "_rowtide/index";

/// One core searches this many keys in one run at a time.
const SEARCH_KEYS: usize = 8192;

/// Rebuilding stops helping if this many runs in a row turn out damaged.
const MAX_REPAIRS: usize = 64;

/// What a run is about. An entry's values are its row's number, counting through these files,
/// and its fingerprint.
#[derive(Serialize, Deserialize)]
pub(crate) struct Coverage {
    /// The key's columns, and all that went into the fingerprints, each as `name:type`.
    key: Vec<String>,
    hashed: Vec<String>,
    /// Each file's path, size and rows.
    files: Vec<(String, u64, u64)>,
}

impl Coverage {
    fn new(layout: &Layout, files: Vec<(String, u64, u64)>) -> Self {
        let describe = |column: usize| {
            format!("{}:{}", layout.stable_names[column], types::name(layout.data_type(column)))
        };
        let hashed = (0..layout.stable_names.len()).map(describe).collect();
        Self { key: layout.key.iter().copied().map(describe).collect(), hashed, files }
    }

    /// Whether the entries are right for the table's columns now. An added column is NULL in old
    /// files, and NULLs are not hashed.
    fn suits(&self, table: &Self) -> bool {
        self.key == table.key && table.hashed.starts_with(&self.hashed)
    }
}

/// The runs that a table handle has open, which later versions mostly share.
#[derive(Default)]
pub(crate) struct OpenRuns(Mutex<HashMap<String, Option<Arc<Run<Coverage>>>>>);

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
        Some(row_id(self.files[slot]?, number - self.starts[slot]))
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
    fn open(view: &Arc<View>, memory: usize, dry_run: bool) -> Result<Self> {
        let store = &view.table.store;
        let (mut index, mut uncovered) = Self::from_runs(view)?;
        if !uncovered.is_empty() {
            // Upkeep may have just merged a run away between our listing and our opening it.
            (index, uncovered) = Self::from_runs(view)?;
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
        let built = build::index_files(view, &uncovered, &home, memory)?;
        let run = built.map(|(path, size)| Run::open(&*home, &path, size)).transpose()?;
        index.used.extend(
            run.map(|run| Used::new(Arc::new(run), view, &mut vec![false; view.files.len()])),
        );
        Ok(index)
    }

    /// The index as far as stored runs give it, and the live files that they leave out.
    fn from_runs(view: &View) -> Result<(Self, Vec<usize>)> {
        let (store, wanted) =
            (&*view.table.store, Coverage::new(&view.definition.layout, Vec::new()));
        let listed = store.list(FOLDER)?;
        let known = lock(&view.table.runs.0).clone();
        let open = |file: &Listed| match known.get(&file.path) {
            Some(run) => Ok(run.clone()),
            None if !file.path.ends_with(".run") => Ok(None),
            None => match Run::open(store, &file.path, file.size) {
                Err(error) if error.kind() == ErrorKind::Storage => Err(error),
                opened => Ok(opened.ok().map(Arc::new)),
            },
        };
        let runs: Vec<Option<Arc<Run<Coverage>>>> = match store.is_remote() {
            true => listed.par_iter().map(open).collect::<Result<_>>()?,
            false => listed.iter().map(open).collect::<Result<_>>()?,
        };
        let current: HashMap<_, _> =
            listed.iter().map(|file| file.path.clone()).zip(runs.iter().cloned()).collect();
        crate::runs::forget_cached_blocks(store, FOLDER, |path| !current.contains_key(path));
        *lock(&view.table.runs.0) = current;

        // The largest first, so that a merged run is preferred to its parts.
        let mut runs: Vec<_> = listed.into_iter().zip(runs).collect();
        runs.sort_by(|a, b| (b.0.size, &b.0.path).cmp(&(a.0.size, &a.0.path)));
        let mut covered = vec![false; view.files.len()];
        let mut index = Self { used: Vec::new(), unused: Vec::new(), _scratch: None };
        for (file, run) in runs {
            let used = run
                .filter(|run| run.about().suits(&wanted))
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

    /// All rows of `keys`, masked ones too. On damage, also names the run.
    fn search(&self, keys: &Keys) -> Result<Vec<Found>, (Option<String>, rowtide_core::Error)> {
        // Even a small batch is split, since the largest run is most of the work.
        let step = keys.len().div_ceil(rowtide_core::parallel::cores()).clamp(256, SEARCH_KEYS);
        let search = |start: usize| {
            let mut found = Vec::with_capacity(step);
            for used in &self.used {
                let searched =
                    used.run.search(keys, start..(start + step).min(keys.len()), |key, hit| {
                        let [number, fingerprint] = hit.values();
                        found.extend(used.row(number).map(|row| Found {
                            key: key as u32,
                            row,
                            fingerprint,
                        }));
                    });
                searched.map_err(|error| {
                    ((error.kind() == ErrorKind::Damaged).then(|| used.run.path.clone()), error)
                })?;
            }
            // Each run's part is sorted already, which the stable sort makes use of.
            found.sort();
            Ok(found)
        };
        let starts: Vec<usize> = (0..keys.len()).step_by(step).collect();
        let parts: Vec<Vec<Found>> = match starts.as_slice() {
            [only] => return search(*only),
            _ => starts.into_par_iter().map(search).collect::<Result<_, _>>()?,
        };
        Ok(parts.concat())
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

/// The index of one version, opened on first use and mended when it turns out damaged.
pub(crate) struct Lookup {
    view: Arc<View>,
    memory: usize,
    dry_run: bool,
    index: Mutex<Option<Arc<Index>>>,
    mended: Mutex<Vec<String>>,
}

impl Lookup {
    pub(crate) fn new(view: &Arc<View>, memory: usize, dry_run: bool) -> Self {
        Self {
            view: view.clone(),
            memory,
            dry_run,
            index: Mutex::default(),
            mended: Mutex::default(),
        }
    }

    /// The runs that turned out damaged.
    pub(crate) fn mended(&self) -> Vec<String> {
        lock(&self.mended).clone()
    }

    fn index(&self) -> Result<Arc<Index>> {
        let mut slot = lock(&self.index);
        let index = slot
            .take()
            .map_or_else(|| Index::open(&self.view, self.memory, self.dry_run).map(Arc::new), Ok)?;
        Ok(slot.insert(index).clone())
    }

    /// Runs `work`, and again without any run that it reports as damaged.
    fn mending<T>(
        &self,
        mut work: impl FnMut(&Index) -> Result<T, (Option<String>, rowtide_core::Error)>,
    ) -> Result<T> {
        let mut repairs = 0;
        loop {
            let index = self.index()?;
            match work(&index) {
                Ok(done) => return Ok(done),
                Err((Some(run), _)) if repairs < MAX_REPAIRS => {
                    lock(&self.view.table.runs.0).insert(run.clone(), None);
                    if !self.dry_run {
                        self.view.table.store.delete(&run)?;
                    }
                    lock(&self.index).take_if(|current| Arc::ptr_eq(current, &index));
                    lock(&self.mended).push(run);
                    repairs += 1;
                }
                Err((_, error)) => return Err(error),
            }
        }
    }

    /// The live rows of these ascending keys.
    pub(crate) fn find(&self, keys: &Keys) -> Result<Vec<Found>> {
        if self.view.files.is_empty() || keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut found = self.mending(|index| index.search(keys))?;
        let masks = self.view.masks(found.iter().map(|found| place_of(found.row).0))?;
        found.retain(|found| {
            let (file, row) = place_of(found.row);
            masks[file].as_ref().is_none_or(|mask| !mask.contains(row))
        });
        Ok(found)
    }

    /// Passes all live entries, with row ids as their first values, through `map` and `consume`.
    /// Reads each run through once before that, so that nothing is consumed twice after a repair.
    pub(crate) fn for_each<T: Send>(
        &self,
        map: impl Fn(crate::runs::Entries) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let verify = |used: &Used| {
            used.run.verify().map_err(|error| {
                ((error.kind() == ErrorKind::Damaged).then(|| used.run.path.clone()), error)
            })
        };
        self.mending(|index| index.used.iter().try_for_each(verify))?;
        let index = self.index()?;
        let masks = self.view.masks(0..self.view.files.len())?;
        let sources: Vec<Sorted> =
            index.used.iter().map(|used| Sorted::of_run(&used.run)).collect::<Result<_>>()?;
        let renumber = |source: usize, number| {
            let id = index.used[source].row(number)?;
            let (file, row) = place_of(id);
            masks[file].as_ref().is_none_or(|mask| !mask.contains(row)).then_some(id.0)
        };
        Merge {
            sources: &sources,
            renumber: &renumber,
            workers: rowtide_core::driver::workers(self.memory),
        }
        .for_each(map, consume)
    }
}
