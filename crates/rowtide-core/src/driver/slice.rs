//! Replaces rows that a condition or a statement has chosen.

use arrow::array::{BooleanArray, RecordBatch};
use itertools::Itertools;

use super::Write;
use super::apply::{collect, commit_in_turn, stage};
use super::plain::Plain;
use super::snapshot::{Sifted, guard_mass_delete, replace_without_key};
use crate::source::Source;
use crate::target::{Found, RowId, Target};
use crate::{Changes, Counts, Error, ErrorKind, Result, RowSet, Summary};

/// The rows for which a condition holds.
pub trait Slice: Sync {
    /// The condition, for messages.
    fn condition(&self) -> &str;

    /// The stored ones, in the version that the write's present attempt builds on.
    fn rows(&self) -> Result<RowSet>;

    /// Which of these plain rows belong to it.
    fn holds(&self, rows: &RecordBatch) -> Result<BooleanArray>;
}

/// What a statement makes of the version that the write's present attempt builds on.
pub struct Effect {
    /// The stored rows that it deletes or updates.
    pub old: RowSet,
    /// The rows that it inserts, and the new rows of its updates.
    pub new: Box<dyn Source>,
    /// Whether its rows must not meet the keys of other rows, as an upsert may.
    pub changes_keys: bool,
}

/// Makes the source's rows the only ones of the slice.
pub fn replace_slice(
    source: &dyn Source,
    target: &dyn Target,
    slice: &dyn Slice,
    write: &Write,
) -> Result<Summary> {
    commit_in_turn(Some(source), Some(slice), target, write, |table| {
        let (source, old) = (&table.reads(source), slice.rows()?);
        let (counts, before) = if table.layout.key.is_empty() {
            (replace_all_without_key(source, table, &old, write)?, old.len())
        } else {
            table.admit_snapshot()?;
            let sifted = Sifted::of(source, source.read(&table.sent)?, table, write, &|_| Ok(()))?;
            if let Some(row) = sifted.screened.same.iter().find(|&row| !old.contains(row)) {
                return Err(outside(slice, &format!("the row of {}", table.describe_key(row)?)));
            }
            let kept = old.iter().filter(|&row| sifted.screened.has(row)).count() as u64;
            let (counts, missing) = sifted.stage_snapshot(old.iter(), source, table, write)?;
            (counts, kept + missing)
        };
        guard_mass_delete(counts.deleted, before, &format!("where {}", slice.condition()), write)?;
        Ok((counts, None))
    })
}

/// Commits what `statement` does. It runs again if another writer comes first.
pub fn execute(
    statement: &dyn Fn() -> Result<Effect>,
    target: &dyn Target,
    write: &Write,
) -> Result<Summary> {
    commit_in_turn(None, None, target, write, |table| {
        let Effect { old, new, changes_keys } = statement()?;
        if table.layout.key.is_empty() {
            return Ok((replace_all_without_key(&*new, table, &old, write)?, None));
        }
        // With no rows to go, nothing needs to be told apart beforehand.
        if old.is_empty() && !changes_keys && !table.keeps_history() {
            let backlog = collect(&*new, new.read(&table.sent)?, table, write)?;
            return Ok((stage(&backlog, &*new, table, true, write)?, None));
        }
        let sifted = Sifted::of(&*new, new.read(&table.sent)?, table, write, &|_| Ok(()))?;
        let clash = |what: String| {
            ErrorKind::Refused
                .error(format!("the statement would give two rows {what}"))
                .with_code("23505")
        };
        let met = sifted.screened.same.iter().chain(sifted.screened.different.iter());
        if let Some(row) = met.take_while(|_| changes_keys).find(|&row| !old.contains(row)) {
            return Err(clash(format!("the key {}", table.describe_key(row)?)));
        }
        let (counts, _) = sifted.stage(old.iter(), &*new, table, write)?;
        if changes_keys && counts.superseded > 0 {
            return Err(clash("one key".into()));
        }
        Ok((counts, None))
    })
}

fn replace_all_without_key(
    source: &dyn Source,
    table: &Plain,
    old: &RowSet,
    write: &Write,
) -> Result<Counts> {
    // The old rows are read only if there are new ones to pair them with.
    let mut unread = Some(old);
    let mut old_rows =
        |_: &Changes| unread.take().map_or(Ok(Vec::new()), |own| table.fingerprinted(own));
    let counts = replace_without_key(source, table, &mut old_rows, write)?;
    let deleted = unread.map_or(Ok(counts.deleted), |own| table.delete(own.iter()))?;
    Ok(Counts { deleted, ..counts })
}

impl Plain<'_> {
    /// Stored rows of a table that has no index to hold their fingerprints.
    fn fingerprinted(&self, rows: &RowSet) -> Result<Vec<Found>> {
        let (layout, mut found) = (&self.layout, Vec::new());
        let all = (0..layout.declared.len()).collect_vec();
        for rows in &rows.iter().chunks(crate::source::CHUNK_ROWS) {
            let rows: Vec<RowId> = rows.collect();
            let fingerprints =
                crate::fingerprint::fingerprints(&layout.stable_names, &self.fetch(&rows, &all)?)?;
            found.extend(rows.into_iter().zip(fingerprints).map(|(row, fingerprint)| Found {
                key: 0,
                row,
                fingerprint,
            }));
        }
        Ok(found)
    }

    /// Refuses any of the `upserts` that is not in the write's slice.
    pub(super) fn check_slice(
        &self,
        source: &dyn Source,
        changes: &Changes,
        rows: &RecordBatch,
        mut upserts: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let Some(slice) = self.slice else { return Ok(()) };
        let holds = slice.holds(rows)?;
        upserts.find(|&row| !holds.value(row)).map_or(Ok(()), |row| {
            Err(outside(slice, "this row").within(&source.place(changes.origin(row))))
        })
    }
}

fn outside(slice: &dyn Slice, row: &str) -> Error {
    ErrorKind::Refused
        .error(format!("{row} does not match --where {}", slice.condition()))
        .with_remedy("leave it out of the input, or widen the condition")
}
