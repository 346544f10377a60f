//! Cancels the equal rows of two inputs in any order.
//!
//! The old input is indexed, and the new one sifted against that index. The old one is then read
//! again for the rows that were not ticked off.

use arrow::array::BooleanArray;

use super::{Diff, Leftovers, widen};
use crate::driver::load::name_clash;
use crate::driver::screen::{Screen, fingerprints_without, require_snapshot};
use crate::driver::{Write, workers};
use crate::source::Tasks;
use crate::target::{Found, RowId};
use crate::{Changes, Keys, Op, Result, batches, parallel, tasks};

/// Rows to index: their keys, and for each its id and fingerprint.
pub type IndexedRows = (Keys, Vec<[u64; 2]>);

/// An index that lasts for one diff.
pub trait ScratchIndex: Sync {
    /// Takes these rows in the place of any others. Equal rows of one key count once. Gives a key that has different ones.
    fn build(&mut self, rows: Tasks<'_, IndexedRows>) -> Result<Option<Vec<u8>>>;

    /// The row of each of these ascending keys that has one.
    fn find(&self, keys: &Keys) -> Result<Vec<Found>>;

    /// The rows that were dropped for being equal to another.
    fn is_repeat(&self, row: RowId) -> bool;
}

impl Diff<'_> {
    pub(super) fn cancel_indexed(
        &self,
        index: &mut dyn ScratchIndex,
        ignored: &[usize],
        write: &Write,
    ) -> Result<Leftovers> {
        let layout = self.layout;
        self.index_old(index, ignored, write)?;
        let find = |keys: &Keys, _: &[usize]| index.find(keys);
        let new = self.new.skim(layout)?;
        let mut screened = Screen { layout, find: &find, ignored, write }.run(new, &|_| Ok(()))?;

        let mut clash = None;
        let (old, read_as) = self.old_again()?;
        let (same, different) = (&screened.same, &screened.different);
        let is_wanted =
            |row| Some(row) == screened.clash || !(same.contains(row) || index.is_repeat(row));
        let pick = |(changes, share): (Changes, f64)| {
            let wanted: BooleanArray =
                (0..changes.len()).map(|row| is_wanted(RowId(changes.origin(row)))).collect();
            let picked = Changes(batches::filter(&changes.0, &wanted)?).expanded(&read_as)?;
            let op = |row| {
                if different.contains(RowId(picked.origin(row))) { Op::Before } else { Op::Delete }
            };
            let ops = (0..picked.len()).map(op).collect();
            Ok((
                picked.recast(layout, widen(&picked.rows(&read_as)?, layout)?, ops)?,
                changes.len(),
                share,
            ))
        };
        let old = old.skim(&read_as)?;
        write.progress.stage("collecting");
        let tasks = tasks::then(old.batches, pick);
        parallel::in_order(workers(write.memory), tasks, |(picked, rows, share)| {
            write.got_through(rows as u64, share)?;
            if let Some(row) =
                (0..picked.len()).find(|&row| Some(RowId(picked.origin(row))) == screened.clash)
            {
                clash = Some(Keys::encode(&layout.key_columns(&picked.0))?.get(row).to_vec());
            }
            screened.changes.push(picked)
        })?;
        if let Some(key) = clash {
            return Err(name_clash(self.new, layout, &key, write));
        }
        Ok(Leftovers { rows: screened.changes, cancelled: screened.same.len() })
    }

    fn index_old(
        &self,
        index: &mut dyn ScratchIndex,
        ignored: &[usize],
        write: &Write,
    ) -> Result<()> {
        let (layout, old) = (self.layout, self.old.skim(self.layout)?);
        require_snapshot(&old)?;
        let entries = |(changes, share): (Changes, f64)| {
            write.got_through(changes.len() as u64, share)?;
            let fingerprints = fingerprints_without(layout, &changes.0, ignored)?;
            let values = changes
                .origins()
                .iter()
                .zip(fingerprints)
                .map(|(&origin, fingerprint)| [origin, fingerprint]);
            Ok((Keys::encode(&layout.key_columns(&changes.0))?, values.collect()))
        };
        write.progress.stage("indexing");
        let tasks = tasks::then(old.batches, entries);
        index.build(tasks)?.map_or(Ok(()), |key| Err(name_clash(self.old, layout, &key, write)))
    }
}
