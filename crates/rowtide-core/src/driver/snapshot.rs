//! Makes a table, or some groups of its rows, equal to an input.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use arrow::array::{Array, BooleanArray, RecordBatch};
use itertools::Itertools;

use super::apply::{commit_in_turn, require_key, stage};
use super::history::removals::delete_absent;
use super::load::name_clash;
use super::plain::Plain;
use super::plan::{check_required, leave_out};
use super::screen::{Distinct, Screen, Screened, Watch, fingerprints_without, require_snapshot};
use super::winners::Winners;
use super::{Write, workers};
use crate::fingerprint::fingerprints;
use crate::shape::When;
use crate::source::{CHUNK_ROWS, Order, Reading, Source, Timing};
use crate::target::{Edits, RowId, Target};
use crate::{
    Changes, Counts, ErrorKind, Keys, Layout, Result, RowSet, Summary, Time, batches, parallel,
};

/// Makes the target equal to the source's rows, writing only the difference.
pub fn sync(source: &dyn Source, target: &dyn Target, write: &Write) -> Result<Summary> {
    commit_in_turn(source, target, write, |table| {
        require_key(&table.layout)?;
        table.admit_snapshot()?;
        let (mut screened, past) =
            screen(source, source.skim(&table.layout)?, table, write, &|_| Ok(()))?;
        let kept = screened.same.len() + screened.different.len();
        let guard = |missing: u64| match missing > kept && !write.allow_mass_delete {
            false => Ok(()),
            true => Err(ErrorKind::Refused
                .error(format!(
                    "this snapshot would delete {missing} of the {} rows of {}",
                    missing + kept,
                    table.layout.table
                ))
                .with_remedy("check that it is whole; if that is meant, pass --allow-mass-delete")),
        };
        let (unseen_rows, mut deleted) = (table.transaction.row_count()? - kept - past.len(), 0);
        if unseen_rows > 0 {
            let Screened { same, different, changes, .. } = &mut screened;
            let unseen = table
                .transaction
                .rows_outside(same)?
                .filter(|&row| !different.contains(row) && !past.contains(row));
            if table.keeps_history() {
                guard(delete_absent(table, unseen, changes)?)?;
            } else {
                guard(unseen_rows)?;
                deleted = delete(unseen, table)?;
            }
        }
        stage_screened(screened, deleted, source, table, write)
    })
}

/// How the inputs of a [`replace`] relate to each other.
#[derive(Clone, Copy)]
pub enum Inputs<'a> {
    /// A group's rows may be spread over them.
    Parts,
    /// Each has whole groups. A group's version is its highest value in these columns, also in the
    /// table; the newest counts, and of equal ones the last.
    Versions(&'a [String]),
}

/// Replaces the rows of each group that the source has. A group is one value of the `by` columns.
pub fn replace(
    source: &dyn Source,
    target: &dyn Target,
    by: &[String],
    inputs: Inputs,
    write: &Write,
) -> Result<Summary> {
    commit_in_turn(source, target, write, |table| {
        let layout = table.layout.clone();
        let by = layout.flat_columns(by, "group")?;
        let winners = match inputs {
            Inputs::Parts => None,
            Inputs::Versions(sequence) => Some(Winners::find(source, table, &by, sequence, write)?),
        };
        let source = winners.as_ref().map_or(source, |winners| winners);
        let groups = Distinct::of(&by);
        let new_groups = |changes: &Changes| {
            require_group(changes, &by, &layout, source).and_then(|()| groups.add(changes))
        };
        if layout.key.is_empty() {
            return Ok((replace_without_key(source, table, &by, &new_groups, write)?, None));
        }
        table.admit_snapshot()?;
        let watch = |changes: &Changes| new_groups(changes).map(drop);
        let (mut screened, past) = screen(source, source.read(&layout)?, table, write, &watch)?;
        let mut unseen =
            table.find_groups(&by, &groups.all())?.iter().map(|found| found.row).collect_vec();
        unseen.retain(|&row| !screened.has(row) && !past.contains(row));
        let deleted = match table.keeps_history() {
            true => delete_absent(table, unseen.into_iter(), &mut screened.changes).map(|_| 0)?,
            false => delete(unseen.into_iter(), table)?,
        };
        stage_screened(screened, deleted, source, table, write)
    })
}

/// Sifts the snapshot against the rows at its time. Also gives the other versions of its keys.
fn screen(
    source: &dyn Source,
    reading: Reading,
    table: &Plain,
    write: &Write,
    watch: Watch,
) -> Result<(Screened, RowSet)> {
    let (layout, past) = (&table.layout, Mutex::new(RowSet::default()));
    let find_then = |keys: &Keys| {
        let versions = table.versions(keys)?;
        let mut past = parallel::lock(&past);
        for key in 0..keys.len() {
            let state = versions.state(key, When::At(Time(table.time)));
            past.extend(
                versions
                    .of(key)
                    .filter(|&at| Some(at) != state)
                    .map(|at| versions.all[at].found.row),
            );
        }
        drop(past);
        Ok(versions.states(When::At(Time(table.time))).collect())
    };
    let find = |keys: &Keys, loose: &[usize]| {
        let mut stored = if table.keeps_history() { find_then(keys) } else { table.find(keys) }?;
        leave_out(stored.iter_mut(), loose, table)?;
        Ok(stored)
    };
    let ignored = write.ignored_columns(source, layout)?;
    let screened = Screen { layout, find: &find, ignored: &ignored, write }.run(reading, watch)?;
    source.finish_reading()?;
    if let Some(row) = screened.clash {
        let key = Keys::encode(&table.fetch(&[row], &layout.key)?)?;
        return Err(name_clash(source, layout, key.get(0), write));
    }
    Ok((screened, past.into_inner().unwrap_or_else(PoisonError::into_inner)))
}

/// Stages what differs. `deleted` rows are gone already.
fn stage_screened(
    screened: Screened,
    deleted: u64,
    source: &dyn Source,
    table: &mut Plain,
    write: &Write,
) -> Result<(Counts, Option<u64>)> {
    let mut backlog = screened.changes.finish(Order::None)?;
    backlog.timing = screened.timing;
    let unchanged = screened.same.len();
    let superseded = screened.rows - unchanged - screened.changed;
    let counts = stage(&backlog, source, table, true, write)?;
    match screened.timing {
        Timing::Write => table.note_snapshot(write)?,
        // The times of the rows that were only ticked off are not remembered one by one.
        _ => {
            let confirmed = &mut table.transaction.positions()?.history.confirmed_time;
            *confirmed = (*confirmed).max(screened.latest.map(Time));
        }
    }
    Ok((counts + Counts { unchanged, superseded, deleted, ..Counts::default() }, None))
}

fn delete(rows: impl Iterator<Item = RowId>, table: &Plain) -> Result<u64> {
    let mut deleted = 0;
    for some in &rows.chunks(CHUNK_ROWS) {
        let no_rows = RecordBatch::new_empty(table.stored().schema.clone());
        let edits = Edits { deletes: some.collect(), ..Edits::inserts(no_rows, Vec::new()) };
        deleted += edits.deletes.len() as u64;
        table.write(edits)?;
    }
    Ok(deleted)
}

fn require_group(
    changes: &Changes,
    by: &[usize],
    layout: &Layout,
    source: &dyn Source,
) -> Result<()> {
    let unsent = changes.unsent();
    let mut partial_rows = (0..changes.len())
        .filter(|&row| unsent.null_count() < unsent.len() && unsent.is_valid(row));
    let lacking = |row| {
        by.iter()
            .find(|&&column| changes.unsent_at(row).contains(column))
            .map(|&column| (row, column))
    };
    partial_rows.find_map(lacking).map_or(Ok(()), |(row, column)| {
        let place = source.place(changes.origin(row));
        Err(ErrorKind::BadInput
            .error(format!("{place}: the group column `{}` is missing", layout.name(column))))
    })
}

/// With no key to pair rows by, each new row takes the place of an equal old one, if one is left.
fn replace_without_key(
    source: &dyn Source,
    table: &Plain,
    by: &[usize],
    new_groups: &dyn Fn(&Changes) -> Result<Keys>,
    write: &Write,
) -> Result<Counts> {
    let layout = &table.layout;
    let (reading, ignored) = (source.read(layout)?, write.ignored_columns(source, layout)?);
    require_snapshot(&reading)?;
    let (mut old_rows, mut counts) = (HashMap::<u64, Vec<RowId>>::new(), Counts::default());
    write.progress.stage("comparing");
    parallel::in_order(workers(write.memory), reading.batches, |(changes, share)| {
        write.progress.advance(changes.len() as u64, share);
        let mut stored = table.find_groups(by, &new_groups(&changes)?)?;
        leave_out(stored.iter_mut(), &ignored, table)?;
        stored
            .iter()
            .for_each(|found| old_rows.entry(found.fingerprint).or_default().push(found.row));

        let rows = changes.rows(layout)?;
        check_required(source, layout, &changes, &rows, 0..changes.len())?;
        let compared = fingerprints_without(layout, &rows, &ignored)?;
        let is_new: BooleanArray =
            compared.iter().map(|own| old_rows.get_mut(own).and_then(Vec::pop).is_none()).collect();
        let new_rows = batches::filter(&rows, &is_new)?;
        counts.inserted += new_rows.num_rows() as u64;
        counts.unchanged += (rows.num_rows() - new_rows.num_rows()) as u64;
        let fingerprints = fingerprints(&layout.stable_names, new_rows.columns())?;
        table.write(Edits::inserts(new_rows, fingerprints))
    })?;
    source.finish_reading()?;
    Ok(Counts { deleted: delete(old_rows.into_values().flatten(), table)?, ..counts })
}
