//! Keeps a table fast and small: after each write as far as is due, or by hand.

mod check;
mod compact;
mod plan;
pub(crate) mod vacuum;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rowtide_core::Result;
use serde::Serialize;

pub use check::Checked;
pub(crate) use check::require_sound_keys;
pub use vacuum::{DEFAULT_RETENTION, Vacuumed};

use self::plan::Effort;
use crate::index::{Index, Lookup};
use crate::state::{KeyPositions, NewPositions, State};
use crate::store::{Durability, Store};
use crate::view::View;
use crate::write::draft::Draft;
use crate::{Table, WriteOptions, lock, now_millis};

const OPTIMIZE: &str = "OPTIMIZE";
const REWRITE_CLAIM: &str = "_rowtide/rewrite-claim";
const VACUUM_CLAIM: &str = "_rowtide/vacuum-claim";

/// Other writers can mask rows while a purge runs. After this many rounds, those are left.
const PURGE_ROUNDS: usize = 3;

/// What [`Table::optimize`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Optimized {
    /// The table's version afterwards.
    pub version: u64,
    /// Files that were merged or rewritten.
    pub files_removed: usize,
    /// Files that took their place.
    pub files_added: usize,
    /// Deleted rows that are no longer in any live file.
    pub rows_purged: u64,
    /// Deleted rows that still are.
    pub masked_rows: u64,
}

impl Table {
    /// Does the upkeep that is due after a write through this handle. Mostly that is none.
    pub fn upkeep(&self, memory: usize) -> Result<()> {
        let Some(written) = self.known_view()? else { return Ok(()) };
        let store = &self.home.store;
        self.checkpoint_if_due(&written)?;
        let mut view = written.clone();
        let groups = plan::choose(&view, Effort::Due)?;
        let bytes: u64 = groups.iter().flatten().map(|&file| view.files[file].add.size).sum();
        if !groups.is_empty()
            && let Some(_claim) =
                Claim::take(store, REWRITE_CLAIM, Duration::from_millis(1000 + bytes / 5_000))?
        {
            // The last holder of the claim may have done this very work.
            view = self.view()?;
            let groups = plan::choose(&view, Effort::Due)?;
            if let Some((compacted, _)) = compact::rewrite(self, &view, &groups, memory)? {
                self.checkpoint_if_due(&compacted)?;
                view = compacted;
            }
        }
        if !lock(&self.home.gone).is_empty() || Index::is_crowded(&view) {
            self.tidy_index(false, memory)?;
        }
        // The claim is left to expire, so it also keeps vacuums apart.
        if let Some(retain) = view.definition.settings.retain
            && let Some(claim) =
                Claim::take(store, VACUUM_CLAIM, (retain / 4).min(Duration::from_secs(24 * 3600)))?
        {
            claim.let_expire();
            self.vacuum(None, WriteOptions { memory, dry_run: false })?;
        }
        Ok(())
    }

    fn checkpoint_if_due(&self, view: &View) -> Result<()> {
        match view.snapshot.version() {
            Some(version @ 1..) if version % view.definition.settings.checkpoint_interval == 0 => {
                self.home.log.checkpoint(version, None)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn tidy_index(&self, purge: bool, memory: usize) -> Result<()> {
        let gone = std::mem::take(&mut *lock(&self.home.gone));
        Index::tidy(&*self.view()?, &|path| gone.contains(path), purge, memory)
    }

    /// Merges small files and rewrites heavily masked ones. With `purge_deleted`, rewrites all
    /// that have a deleted row, and forgets the keys of deleted rows.
    pub fn optimize(&self, purge_deleted: bool, options: WriteOptions) -> Result<Optimized> {
        let mut view = self.view()?;
        view.definition.check_writable()?;
        let (mut done, before) = (Optimized::default(), view.snapshot.next_version);
        for _ in 0..if purge_deleted { PURGE_ROUNDS } else { 1 } {
            let groups =
                plan::choose(&view, if purge_deleted { Effort::Purge } else { Effort::Thorough })?;
            let added = match options.dry_run {
                true => Some(groups.len()),
                false => {
                    compact::rewrite(self, &view, &groups, options.memory)?.map(|(_, added)| added)
                }
            };
            if let Some(added) = added {
                done.files_added += added;
                done.files_removed += groups.iter().flatten().count();
                done.rows_purged += groups
                    .iter()
                    .flatten()
                    .map(|&file| view.files[file].add.masked_rows())
                    .sum::<u64>();
            }
            view = self.view()?;
            if options.dry_run || view.files.iter().all(|file| file.add.deletion_vector.is_none()) {
                break;
            }
        }
        if !options.dry_run {
            if purge_deleted {
                view = self.commit_with(|view| forget_deleted_keys(view, options.memory))?.0;
            }
            if view.snapshot.next_version > before {
                self.home.log.checkpoint(view.snapshot.next_version - 1, None)?;
            }
            self.tidy_index(purge_deleted, options.memory)?;
        }
        let masked_rows = view.files.iter().map(|file| file.add.masked_rows()).sum();
        Ok(Optimized { version: view.snapshot.next_version - 1, masked_rows, ..done })
    }
}

/// Swaps the positions of keys that have no row for one floor.
fn forget_deleted_keys(view: &Arc<View>, memory: usize) -> Result<Option<Draft>> {
    let (old_state, layout) = (State::load(view)?, &view.definition.layout);
    if old_state.runs.is_empty() {
        return Ok(None);
    }
    let (mut state, mut draft) = (old_state.clone(), Draft::new(view, OPTIMIZE));
    let (lookup, any_deleted) = (Lookup::new(view, memory, false), std::sync::OnceLock::new());
    let has_row = |keys: &rowtide_core::Keys| {
        let mut has_row = vec![false; keys.len()];
        lookup.find(keys)?.iter().for_each(|found| has_row[found.key as usize] = true);
        if has_row.contains(&false) {
            any_deleted.get_or_init(|| ());
        }
        Ok(has_row)
    };
    let old = KeyPositions::open(view, &old_state, layout)?;
    NewPositions::new(&state, layout, memory).write(
        &old,
        &mut state,
        layout,
        Some(&has_row),
        &draft.output,
    )?;
    draft.state = Some(state);
    Ok(any_deleted.get().map(|()| draft))
}

/// Keeps several writers from doing the same upkeep at once. Nothing breaks if they do.
struct Claim {
    store: Arc<dyn Store>,
    path: Option<&'static str>,
}

impl Claim {
    fn take(store: &Arc<dyn Store>, path: &'static str, lasting: Duration) -> Result<Option<Self>> {
        if let Some(held) = store.get(path)? {
            let until = String::from_utf8_lossy(&held)
                .split(' ')
                .next()
                .and_then(|millis| millis.parse::<i64>().ok());
            if until.is_some_and(|until| until > now_millis()) {
                return Ok(None);
            }
            store.delete(path)?;
        }
        let own = format!("{} {}", now_millis() + lasting.as_millis() as i64, uuid::Uuid::new_v4());
        let taken = store.put_if_absent(path, Bytes::from(own), Durability::Cache)?;
        Ok(taken.then(|| Self { store: store.clone(), path: Some(path) }))
    }

    fn let_expire(mut self) {
        self.path = None;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = self.path.map(|path| self.store.delete(path));
    }
}
