//! Makes a table, or some groups of its rows, equal to an input.

use std::collections::HashMap;

use arrow::array::{Array, BooleanArray, RecordBatch};
use itertools::Itertools;

use super::apply::{commit_in_turn, require_key, stage};
use super::load::name_clash;
use super::plan::{check_required, leave_out};
use super::screen::{Distinct, Screen, Screened, Watch, require_snapshot};
use super::{Write, workers};
use crate::fingerprint::fingerprints;
use crate::shape::Shape;
use crate::source::{CHUNK_ROWS, Order, Reading, Source};
use crate::target::{Edits, RowId, Target, Transaction};
use crate::{Changes, Counts, ErrorKind, Keys, Layout, Result, Summary, batches, parallel};

/// Makes the target equal to the source's rows, writing only the difference.
pub fn sync(
    source: &dyn Source,
    shape: &dyn Shape,
    target: &dyn Target,
    write: &Write,
) -> Result<Summary> {
    commit_in_turn(source, target, write, |transaction| {
        require_key(transaction.layout())?;
        let screened =
            screen(source, source.skim(transaction.layout())?, transaction, write, &|_| Ok(()))?;
        let stored = transaction.row_count()?;
        let missing = stored - screened.same.len() - screened.different.len();
        if 2 * missing > stored && !write.allow_mass_delete {
            return Err(ErrorKind::Refused
                .error(format!(
                    "this snapshot would delete {missing} of the {stored} rows of {}",
                    transaction.layout().table
                ))
                .with_remedy(
                    "check that it is whole; if that is meant, pass --allow-mass-delete",
                ));
        }
        let deleted = match missing {
            0 => 0,
            _ => delete(
                transaction.rows_outside(&screened.same)?.filter(|&row| !screened.has(row)),
                transaction,
            )?,
        };
        Ok(Counts { deleted, ..Counts::default() }
            + stage_screened(screened, source, shape, transaction, write)?)
    })
}

/// Replaces the rows of each group that the source has. A group is one value of the `by` columns.
pub fn replace(
    source: &dyn Source,
    shape: &dyn Shape,
    target: &dyn Target,
    by: &[String],
    write: &Write,
) -> Result<Summary> {
    commit_in_turn(source, target, write, |transaction| {
        let layout = transaction.layout().clone();
        let by = layout.flat_columns(by, "group")?;
        let groups = Distinct::of(&by);
        let new_groups = |changes: &Changes| {
            require_group(changes, &by, &layout, source).and_then(|()| groups.add(changes))
        };
        if layout.key.is_empty() {
            return replace_without_key(source, transaction, &by, &new_groups, write);
        }
        let screened = screen(source, source.read(&layout)?, transaction, write, &|changes| {
            new_groups(changes).map(drop)
        })?;
        let old_rows = transaction.find_groups(&by, &groups.all())?;
        let deleted = delete(
            old_rows.iter().map(|found| found.row).filter(|&row| !screened.has(row)),
            transaction,
        )?;
        Ok(Counts { deleted, ..Counts::default() }
            + stage_screened(screened, source, shape, transaction, write)?)
    })
}

fn screen(
    source: &dyn Source,
    reading: Reading,
    transaction: &dyn Transaction,
    write: &Write,
    watch: Watch,
) -> Result<Screened> {
    let layout = transaction.layout();
    let find = |keys: &Keys, loose: &[usize]| {
        let mut stored = transaction.find(keys)?;
        leave_out(stored.iter_mut(), loose, transaction)?;
        Ok(stored)
    };
    let ignored = write.ignored_columns(layout)?;
    let screened = Screen { layout, find: &find, ignored: &ignored, write }.run(reading, watch)?;
    source.finish_reading()?;
    match screened.clash {
        None => Ok(screened),
        Some(row) => Err(name_clash(
            source,
            layout,
            Keys::encode(&transaction.fetch(&[row], &layout.key)?)?.get(0),
            write,
        )),
    }
}

fn stage_screened(
    screened: Screened,
    source: &dyn Source,
    shape: &dyn Shape,
    transaction: &mut dyn Transaction,
    write: &Write,
) -> Result<Counts> {
    let backlog = screened.changes.finish(Order::None)?;
    let unchanged = screened.same.len();
    let ticked_off = Counts {
        unchanged,
        superseded: screened.rows - unchanged - backlog.len() as u64,
        ..Counts::default()
    };
    Ok(ticked_off + stage(&backlog, source, shape, transaction, write)?)
}

fn delete(rows: impl Iterator<Item = RowId>, transaction: &dyn Transaction) -> Result<u64> {
    let mut deleted = 0;
    for some in &rows.chunks(CHUNK_ROWS) {
        let no_rows = RecordBatch::new_empty(transaction.layout().schema.clone());
        let edits = Edits { deletes: some.collect(), ..Edits::inserts(no_rows, Vec::new()) };
        deleted += edits.deletes.len() as u64;
        transaction.write(edits)?;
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
    transaction: &dyn Transaction,
    by: &[usize],
    new_groups: &dyn Fn(&Changes) -> Result<Keys>,
    write: &Write,
) -> Result<Counts> {
    let layout = transaction.layout();
    let (reading, ignored) = (source.read(layout)?, write.ignored_columns(layout)?);
    require_snapshot(&reading)?;
    let (mut old_rows, mut counts) = (HashMap::<u64, Vec<RowId>>::new(), Counts::default());
    write.progress.stage("comparing");
    parallel::in_order(workers(write.memory), reading.batches, |(changes, share)| {
        write.progress.advance(changes.len() as u64, share);
        let mut stored = transaction.find_groups(by, &new_groups(&changes)?)?;
        leave_out(stored.iter_mut(), &ignored, transaction)?;
        stored
            .iter()
            .for_each(|found| old_rows.entry(found.fingerprint).or_default().push(found.row));

        let rows = changes.rows(layout)?;
        check_required(source, layout, &changes, &rows, 0..changes.len())?;
        let compared = super::screen::fingerprints_without(layout, &changes, &ignored)?;
        let is_new: BooleanArray =
            compared.iter().map(|own| old_rows.get_mut(own).and_then(Vec::pop).is_none()).collect();
        let new_rows = batches::filter(&rows, &is_new)?;
        counts.inserted += new_rows.num_rows() as u64;
        counts.unchanged += (rows.num_rows() - new_rows.num_rows()) as u64;
        let fingerprints = fingerprints(&layout.stable_names, new_rows.columns())?;
        transaction.write(Edits::inserts(new_rows, fingerprints))
    })?;
    source.finish_reading()?;
    Ok(Counts { deleted: delete(old_rows.into_values().flatten(), transaction)?, ..counts })
}
