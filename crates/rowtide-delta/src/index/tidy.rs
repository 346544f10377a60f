//! Keeps the index to a few runs, without entries for files that are gone.

use std::time::Duration;

use itertools::Itertools;
use rowtide_core::driver::workers;
use rowtide_core::{ErrorKind, Result};

use super::build::new_run_path;
use super::{By, Coverage, FOLDER, Index, Used, stored_runs};
use crate::runs::{Merge, RunWriter, Sorted, forget_cached_blocks, smallest_worth_merging};
use crate::store::Durability;
use crate::view::View;
use crate::{lock, now_millis};

/// Each run costs each write a search.
const MAX_RUNS: usize = 16;

/// A run for no live file may belong to a commit in flight. Losing it would only cost time.
const IN_FLIGHT: Duration = Duration::from_secs(600);

impl Index {
    /// Merges runs where that is due, and deletes those that are no use.
    /// `is_gone` tells the files that were live once; with `purge`, no entry for one is left.
    pub(crate) fn tidy(
        view: &View,
        is_gone: &dyn Fn(&str) -> bool,
        purge: bool,
        memory: usize,
    ) -> Result<()> {
        let layout = &view.definition.layout;
        let groups =
            stored_runs(view)?.into_iter().filter_map(|(_, run)| run?.about().group(layout));
        let indexes: Vec<By> = [By::key(layout)].into_iter().chain(groups).unique().collect();
        indexes.iter().try_for_each(|by| Self::tidy_one(view, by, is_gone, purge, memory))
    }

    /// The key's index also answers for the files that belong to none.
    fn tidy_one(
        view: &View,
        by: &By,
        is_gone: &dyn Fn(&str) -> bool,
        purge: bool,
        memory: usize,
    ) -> Result<()> {
        let store = &view.table.store;
        let delete = |path: &str| {
            forget_cached_blocks(&**store, FOLDER, |cached| cached == path);
            store.delete(path)
        };
        let (mut index, _) = Self::from_runs(view, by)?;
        let opened = lock(&view.runs.0).clone();
        for file in &index.unused {
            let run = opened.get(&file.path).cloned().flatten();
            let group = run.as_ref().and_then(|run| run.about().group(&view.definition.layout));
            if group.as_ref() != by.is_group.then_some(by) {
                continue;
            }
            let was_committed = |path: &str| is_gone(path) || view.file_number(path).is_some();
            let is_spent = match run {
                Some(run) => run.about().files.iter().any(|(path, ..)| was_committed(path)),
                None => purge && file.path.ends_with(".run"),
            };
            if is_spent || now_millis() - file.modified > IN_FLIGHT.as_millis() as i64 {
                delete(&file.path)?;
            }
        }

        index.used.sort_by_key(Used::live_entries);
        let crowded = index.used.len() > MAX_RUNS;
        let smallest = if crowded {
            smallest_worth_merging(index.used.iter().map(Used::live_entries))
        } else {
            0
        };
        let is_wasteful = |used: &Used| match purge {
            true => used.live_entries() < used.run.entries(),
            false => used.live_entries() < used.run.entries() / 2,
        };
        let merged: Vec<&Used> = index
            .used
            .iter()
            .enumerate()
            .filter(|(at, used)| *at < smallest || is_wasteful(used))
            .map(|(_, used)| used)
            .collect();
        if merged.is_empty() {
            return Ok(());
        }
        match merge(view, by, &merged, memory) {
            // The next search finds the damaged run and mends it, unless nothing of it may stay.
            Err(error) if error.kind() == ErrorKind::Damaged && !purge => return Ok(()),
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            _ => {}
        }
        merged.iter().try_for_each(|used| delete(&used.run.path))
    }

    /// Whether the table has so many runs open that [`Index::tidy`] has work to do.
    pub(crate) fn is_crowded(view: &View) -> bool {
        let runs = lock(&view.runs.0);
        let by_index = runs.values().map(|run| run.as_ref().map(|run| &run.about().key)).counts();
        by_index.into_values().any(|runs| runs > MAX_RUNS)
    }
}

fn merge(view: &View, by: &By, runs: &[&Used], memory: usize) -> Result<()> {
    let (mut files, mut end) = (Vec::new(), 0);
    let mut new_starts = vec![0; view.files.len()];
    for used in runs {
        for (about, live) in used.run.about().files.iter().zip(&used.files) {
            if let Some(file) = live {
                new_starts[*file] = end;
                end += about.2;
                files.push(about.clone());
            }
        }
    }
    let sources: Vec<Sorted> =
        runs.iter().map(|used| Sorted::of_run(&used.run)).collect::<Result<_>>()?;
    let renumber = |source: usize, number| {
        let (file, row) = runs[source].row(number)?.place();
        Some(new_starts[file] + row)
    };
    let mut writer = RunWriter::new(view.table.store.create(&new_run_path(), Durability::Cache)?);
    Merge { sources: &sources, renumber: &renumber, workers: workers(memory) }
        .write(&mut writer, Ok)?;
    writer.finish(Coverage::new(&view.definition.layout, by, files)).map(drop)
}
