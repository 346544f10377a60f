//! A commit before it is made: what it removes, masks and adds, on top of one version.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_core::Counts;
use rowtide_core::Result;
use serde_json::{Value, json};

use crate::data::NewFile;
use crate::data::masks::{Mask, MaskFile};
use crate::definition::Definition;
use crate::log::actions::{Add, Entry};
use crate::log::queue::Turn;
use crate::log::snapshot::decode_path;
use crate::state::{APP_ID, State};
use crate::store::Uncommitted;
use crate::view::View;
use crate::{Table, lock};

pub(crate) struct Draft {
    pub(crate) base: Arc<View>,
    pub(crate) definition: Arc<Definition>,
    pub(crate) operation: &'static str,
    pub(crate) metrics: Value,
    /// False if rows only move between files, which streaming readers then ignore.
    pub(crate) changes_rows: bool,
    pub(crate) removed: Vec<usize>,
    /// Files of the base, each with its whole new mask.
    pub(crate) masked: Vec<(usize, Mask)>,
    /// Those that get rows back, as they were then. Since then, bounds may have left those rows out.
    pub(crate) restated: HashMap<usize, Arc<Add>>,
    pub(crate) added: Vec<(NewFile, Mask)>,
    pub(crate) change_files: Vec<NewFile>,
    /// `None` keeps the base's state.
    pub(crate) state: Option<State>,
    /// The files that only this attempt needs.
    pub(crate) output: Arc<Uncommitted>,
    /// The files that a further attempt could use too.
    pub(crate) shared_output: Option<Arc<Uncommitted>>,
}

/// A commit's counts. Spark holds them as text.
pub(crate) fn metrics_of(counts: &Counts) -> Value {
    let Counts { inserted, updated, deleted, unchanged, .. } = counts;
    let metrics = [
        ("inserted", inserted),
        ("updated", updated),
        ("deleted", deleted),
        ("unchanged", unchanged),
    ];
    metrics.into_iter().map(|(name, count)| (name, count.to_string())).collect()
}

impl Draft {
    pub(crate) fn new(base: &Arc<View>, operation: &'static str) -> Self {
        Self {
            base: base.clone(),
            definition: base.definition.clone(),
            operation,
            metrics: json!({}),
            changes_rows: false,
            removed: Vec::new(),
            masked: Vec::new(),
            restated: HashMap::new(),
            added: Vec::new(),
            change_files: Vec::new(),
            state: None,
            output: Uncommitted::new(&base.table.store, false),
            shared_output: None,
        }
    }

    /// Masks further rows of these files.
    pub(crate) fn mask_rows(&mut self, mut files: Vec<(usize, Mask)>) -> Result<()> {
        let old = self.base.masks(files.iter().map(|(file, _)| *file))?;
        for (file, mask) in &mut files {
            old[*file].inspect(|old| *mask = *old | &*mask);
        }
        self.masked = files;
        Ok(())
    }

    /// The table with the draft's definition and whole files, to look at before the commit.
    pub(crate) fn preview(&self) -> Result<Arc<View>> {
        self.shared_output.iter().try_for_each(|files| files.settle())?;
        let mut snapshot = (*self.base.snapshot).clone();
        for &file in &self.removed {
            snapshot.files.remove(&*decode_path(&self.base.files[file].add.path));
        }
        snapshot.files.extend(
            self.added.iter().map(|(file, _)| (file.path.clone(), Arc::new(file.add.clone()))),
        );
        let view = View::new(
            &self.base.table,
            Arc::new(snapshot),
            self.definition.clone(),
            &self.base.known_masks(),
        )?;
        self.added.iter().for_each(|(file, mask)| view.assume_mask(&file.path, mask));
        Ok(view)
    }

    /// The new version, or `None` if another writer came first.
    pub(crate) fn commit(self, table: &Table) -> Result<Option<Arc<View>>> {
        let (base, definition, changes_rows, output) =
            (&self.base, &self.definition, self.changes_rows, &self.output);
        let mut entry = Entry {
            protocol: Some(definition.protocol.clone())
                .filter(|own| Some(own) != base.snapshot.protocol.as_ref()),
            metadata: Some(definition.metadata.clone())
                .filter(|own| Some(own) != base.snapshot.metadata.as_ref()),
            change_files: self.change_files.iter().map(|file| Arc::new(file.add.clone())).collect(),
            ..Entry::default()
        };
        let mut gone: Vec<String> =
            self.removed.iter().map(|&file| base.files[file].path.clone()).collect();
        let touched = self.removed.iter().chain(self.masked.iter().map(|(file, _)| file));
        entry.removes = touched.map(|&file| base.files[file].add.removal(changes_rows)).collect();

        let (mut mask_files, mut known) = (Vec::<MaskFile>::new(), base.known_masks());
        let mut add_masked = |add: &Add, rows: u64, mask: Mask| -> Result<Arc<Add>> {
            if mask.is_empty() {
                return Ok(Arc::new(Add {
                    data_change: changes_rows,
                    deletion_vector: None,
                    ..add.clone()
                }));
            }
            let mut file = mask_files.pop_if(|file| !file.is_full()).unwrap_or_else(MaskFile::new);
            let vector = file.add(&mask)?;
            mask_files.push(file);
            known.insert(vector.clone(), Arc::new(mask));
            Ok(Arc::new(add.masked(vector, rows, changes_rows)?))
        };
        for (file, mask) in self.masked {
            let rows = base.rows_in(file)?;
            let own = &*base.files[file].add;
            let restated =
                self.restated.get(&file).map(|old| Add { stats: old.stats.clone(), ..own.clone() });
            match mask.len() < rows {
                true => entry.adds.push(add_masked(restated.as_ref().unwrap_or(own), rows, mask)?),
                false => gone.push(base.files[file].path.clone()),
            }
        }
        for (file, mask) in self.added.into_iter().filter(|(file, mask)| mask.len() < file.rows) {
            entry.adds.push(add_masked(&file.add, file.rows, mask)?);
        }
        mask_files.into_iter().try_for_each(|file| output.put(&file.path(), file.bytes))?;

        let is_stateful = base.snapshot.txns.contains_key(APP_ID);
        let state = self.state.map_or_else(|| State::load(base), Ok)?;
        if is_stateful || state != State::default() {
            let mut next = (*base.snapshot).clone();
            next.advance(&entry, None);
            entry.txns.push(state.save(&next, output)?);
        }

        let outputs = || self.shared_output.iter().chain([output]);
        outputs().try_for_each(|files| files.settle())?;
        let committed = table.home.log.commit(&base.snapshot, entry, self.operation, self.metrics);
        // After an error the entry may be in the log all the same, so its files must stay.
        if !matches!(committed, Ok(None)) {
            outputs().for_each(|files| files.keep());
        }
        let Some(snapshot) = committed? else { return Ok(None) };
        lock(&table.home.gone).extend(gone);
        table.committed(snapshot, definition.clone(), &known).map(Some)
    }
}

impl Table {
    /// Commits what `draft` makes of the newest version, asking again after each lost race.
    /// Gives the version that results, and whether it is new.
    pub(crate) fn commit_with(
        &self,
        mut draft: impl FnMut(&Arc<View>) -> Result<Option<Draft>>,
    ) -> Result<(Arc<View>, bool)> {
        let mut turn = Turn::new(self.home.store.clone());
        loop {
            let base = self.view()?;
            let Some(own) = draft(&base)? else { return Ok((base, false)) };
            if turn.is_free()?
                && let Some(view) = own.commit(self)?
            {
                return Ok((view, true));
            }
            turn.wait()?;
        }
    }
}
