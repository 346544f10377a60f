//! Answers questions from the index, whatever state its files are in.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use rowtide_core::target::{Found, RowId};
use rowtide_core::{Error, ErrorKind, Keys, Result};

use super::{By, Index, Used, search_in_parts};
use crate::data::masks::Mask;
use crate::lock;
use crate::runs::{Entries, Hit, Merge, Sorted};
use crate::shaped::types_of;
use crate::view::View;

/// Rebuilding stops helping if this many runs in a row turn out damaged.
const MAX_REPAIRS: usize = 64;

/// A failure, with the run that is damaged if that is the cause.
type Fault = (Option<String>, Error);

fn fault_in(used: &Used) -> impl FnOnce(Error) -> Fault {
    |error| ((error.kind() == ErrorKind::Damaged).then(|| used.run.path.clone()), error)
}

/// Calls `found` for each row of `keys[range]`, masked ones too, a run at a time.
fn search(
    index: &Index,
    keys: &Keys,
    range: Range<usize>,
    mut found: impl FnMut(Found, Hit),
) -> Result<(), Fault> {
    index.used.iter().try_for_each(|used| {
        let searched = used.run.search(keys, range.clone(), |key, hit| {
            let [number, fingerprint] = hit.values();
            if let Some(row) = used.row(number) {
                found(Found { key: key as u32, row, fingerprint }, hit);
            }
        });
        searched.map_err(fault_in(used))
    })
}

fn is_live(masks: &[Option<&Mask>], row: RowId) -> bool {
    let (file, row) = row.place();
    masks[file].is_none_or(|mask| !mask.contains(row))
}

pub(crate) type OpenIndex = Arc<Mutex<Option<Arc<Index>>>>;

/// The index of one version, opened on first use and mended when it turns out damaged.
pub(crate) struct Lookup {
    view: Arc<View>,
    by: By,
    memory: usize,
    dry_run: bool,
    index: OpenIndex,
    mended: Mutex<Vec<String>>,
}

impl Lookup {
    /// By the table's key.
    pub(crate) fn new(view: &Arc<View>, memory: usize, dry_run: bool) -> Self {
        Self::by_columns(view, &view.definition.layout.key, memory, dry_run)
    }

    /// By any columns. Those that the key starts with need no index of their own.
    pub(crate) fn by_columns(
        view: &Arc<View>,
        columns: &[usize],
        memory: usize,
        dry_run: bool,
    ) -> Self {
        let layout = &view.definition.layout;
        Self {
            by: if layout.key.starts_with(columns) {
                By::key(layout)
            } else {
                By { columns: columns.to_vec(), is_group: true }
            },
            view: view.clone(),
            memory,
            dry_run,
            index: OpenIndex::default(),
            mended: Mutex::default(),
        }
    }

    /// Lets all queries of one version open the key's index only once.
    pub(crate) fn shared(self) -> Self {
        if self.by.is_group { self } else { Self { index: self.view.key_index.clone(), ..self } }
    }

    /// The runs that turned out damaged.
    pub(crate) fn mended(&self) -> Vec<String> {
        lock(&self.mended).clone()
    }

    /// The rows that a search would have to index first.
    pub(crate) fn unindexed_rows(&self) -> Result<u64> {
        let mut slot = lock(&self.index);
        if slot.is_some() {
            return Ok(0);
        }
        let (index, uncovered) = Index::from_runs(&self.view, &self.by)?;
        *slot = uncovered.is_empty().then(|| Arc::new(index));
        uncovered.into_iter().map(|file| self.view.rows_in(file)).sum()
    }

    fn index(&self) -> Result<Arc<Index>> {
        let mut slot = lock(&self.index);
        let index = slot.take().map_or_else(
            || Index::open(&self.view, &self.by, self.memory, self.dry_run).map(Arc::new),
            Ok,
        )?;
        Ok(slot.insert(index).clone())
    }

    /// Runs `work`, and again without any run that it reports as damaged.
    fn mending<T>(&self, mut work: impl FnMut(&Index) -> Result<T, Fault>) -> Result<T> {
        let mut repairs = 0;
        loop {
            let index = self.index()?;
            match work(&index) {
                Ok(done) => return Ok(done),
                Err((Some(run), _)) if repairs < MAX_REPAIRS => {
                    lock(&self.view.runs.0).insert(run.clone(), None);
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
        let in_range = |index: &Index, range: Range<usize>| {
            let mut found = Vec::with_capacity(range.len());
            search(index, keys, range, |own, _| found.push(own))?;
            // Each run's part is sorted already, which the stable sort makes use of.
            found.sort();
            Ok(found)
        };
        let mut found =
            self.mending(|index| search_in_parts(keys, |range| in_range(index, range)))?.concat();
        let masks = self.view.masks(found.iter().map(|found| found.row.place().0))?;
        found.retain(|found| is_live(&masks, found.row));
        Ok(found)
    }

    /// The live rows of these ascending keys, in no order, each with what follows the key in its entry.
    pub(crate) fn find_with_rests(&self, keys: &Keys) -> Result<(Vec<Found>, Keys)> {
        if self.view.files.is_empty() || keys.is_empty() {
            return Ok(Default::default());
        }
        let in_range = |index: &Index, range| {
            let (mut found, mut rests, mut entry) = (Vec::new(), Keys::default(), Vec::new());
            search(index, keys, range, |own, hit| {
                hit.key(&mut entry);
                rests.push(&entry[keys.get(own.key as usize).len()..]);
                found.push(own);
            })?;
            Ok((found, rests))
        };
        let parts = self.mending(|index| search_in_parts(keys, |range| in_range(index, range)))?;
        let (found, rests): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let (found, rests) = (found.concat(), Keys::concat(rests));
        let masks = self.view.masks(found.iter().map(|found| found.row.place().0))?;
        let (live, found): (Vec<u32>, Vec<Found>) =
            (0..).zip(found).filter(|(_, own)| is_live(&masks, own.row)).unzip();
        Ok((found, rests.take(&live)))
    }

    /// Passes all live entries, with row ids as their first values, through `map` and `consume`.
    /// The entries of one key stay together.
    /// Reads each run through once before that, so that nothing is consumed twice after a repair.
    pub(crate) fn for_each<T: Send>(
        &self,
        map: impl Fn(Entries) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let verify = |used: &Used| used.run.verify().map_err(fault_in(used));
        self.mending(|index| index.used.iter().try_for_each(verify))?;
        let index = self.index()?;
        let masks = self.view.masks(0..self.view.files.len())?;
        let sources: Vec<Sorted> =
            index.used.iter().map(|used| Sorted::of_run(&used.run)).collect::<Result<_>>()?;
        let renumber = |source: usize, number| {
            index.used[source].row(number).filter(|&row| is_live(&masks, row)).map(|row| row.0)
        };
        let layout = &self.view.definition.layout;
        let key_types = types_of(layout, &layout.key);
        Merge {
            sources: &sources,
            renumber: &renumber,
            workers: rowtide_core::driver::workers(self.memory),
        }
        .for_each_by(|entry| Keys::leading_parts(entry, &key_types), map, consume)
    }
}
