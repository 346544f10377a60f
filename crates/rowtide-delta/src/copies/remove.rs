//! Drops a table: its own files go, and any others in its folder stay.

use rayon::prelude::*;
use rowtide_core::Result;
use serde::Serialize;

use crate::store::Listed;
use crate::upkeep::vacuum::{has_our_name, named_by_log, own_files};
use crate::{Confirm, Table, WriteOptions, log};

/// What [`Table::drop`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Dropped {
    /// The table's last version.
    pub version: u64,
    /// The rows that it had.
    pub deleted: u64,
    /// Its files.
    pub files_deleted: usize,
    /// Files in its folder that are not its own.
    pub files_left: usize,
}

impl Table {
    /// Deletes the table with all of its versions, once `confirm` agrees.
    pub fn drop(&self, confirm: Confirm, options: WriteOptions) -> Result<Dropped> {
        let (view, store) = (self.view()?, &self.home.store);
        let (version, rows) =
            (view.snapshot.next_version - 1, view.live_rows().unwrap_or_default());
        if !options.dry_run {
            confirm(&[format!(
                "This deletes {} for good: {rows} rows, and all versions up to {version}.",
                self.name()
            )])?;
        }
        let (listed, named) = (store.list("")?, named_by_log(self, &view)?);
        let all_files = listed.len();
        let is_in = |file: &Listed, folder: &str| {
            file.path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
        };
        let (mut log_files, mut others): (Vec<Listed>, Vec<Listed>) =
            own_files(listed).into_iter().partition(|file| is_in(file, log::FOLDER));
        others.retain(|file| {
            named.contains(&file.path) || has_our_name(file) || is_in(file, "_rowtide")
        });
        if !options.dry_run {
            // The log goes last, and from its end, so that a drop that fails can be run again.
            log_files
                .sort_by_key(|file| std::cmp::Reverse(log::version_of(file).unwrap_or(u64::MAX)));
            others.par_iter().try_for_each(|file| store.delete(&file.path))?;
            log_files.iter().try_for_each(|file| store.delete(&file.path))?;
            ["_rowtide/index", "_rowtide/state"]
                .iter()
                .for_each(|folder| crate::runs::forget_cached_blocks(&**store, folder, |_| true));
            store.prune_all_folders();
        }
        let files_deleted = others.len() + log_files.len();
        Ok(Dropped { version, deleted: rows, files_deleted, files_left: all_files - files_deleted })
    }
}
