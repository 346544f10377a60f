//! Applies changes as one commit, trying again when another writer comes first.

use itertools::Itertools;

use super::backlog::{Backlog, Truncate};
use super::plan::Planner;
use super::{Write, workers};
use crate::names::shell_word;
use crate::shape::Shape;
use crate::source::{Order, Reading, Source, Task};
use crate::target::{Commit, Positions, Target, Transaction};
use crate::{Counts, ErrorKind, Layout, Result, Summary, parallel};

/// Applies all of a source's changes to the target, or none.
pub fn apply(
    source: &dyn Source,
    shape: &dyn Shape,
    target: &dyn Target,
    write: &Write,
) -> Result<Summary> {
    let mut collected: Option<Backlog> = None;
    commit_in_turn(source, target, write, |transaction| {
        let layout = transaction.layout();
        // A rival's change of schema is the only reason to read the input again.
        let backlog = match collected.take().filter(|backlog| backlog.layout == *layout) {
            Some(backlog) => backlog,
            None => collect(source, source.read(layout)?, layout, write)?,
        };
        stage(collected.insert(backlog), source, shape, transaction, write)
    })
}

/// Stages a write with `work` and commits it, all over again if another writer comes first.
pub(super) fn commit_in_turn(
    source: &dyn Source,
    target: &dyn Target,
    write: &Write,
    mut work: impl FnMut(&mut dyn Transaction) -> Result<Counts>,
) -> Result<Summary> {
    let mut transaction = target.begin()?;
    loop {
        if !advance_stream(&mut *transaction, write)? {
            return finish_replay(transaction);
        }
        let layout = source.layout_for(transaction.layout())?;
        transaction.evolve(layout)?;
        let counts = work(&mut *transaction)?;
        write.progress.stage("committing");
        if transaction.prepare()?.clash.is_some() {
            return Err(ErrorKind::Internal.error("a key was about to be stored twice"));
        }
        match transaction.commit(&counts)? {
            Commit::Done { version, changed } => {
                return Ok(Summary::of_commit(version, changed, counts));
            }
            Commit::Again(next) => transaction = next,
        }
    }
}

pub(super) fn require_key(layout: &Layout) -> Result<()> {
    if !layout.key.is_empty() {
        return Ok(());
    }
    let table = shell_word(&layout.table);
    Err(ErrorKind::Usage
        .error(format!("{} has no key, so changes cannot be matched with its rows", layout.table))
        .with_remedy(format!(
            "give it one with --key COLUMNS on load, or: rowtide adopt {table} --key COLUMNS"
        )))
}

pub(super) fn collect(
    source: &dyn Source,
    reading: Reading,
    layout: &Layout,
    write: &Write,
) -> Result<Backlog> {
    require_key(layout)?;
    let mut backlog = Backlog::collect(reading, layout, write)?;
    backlog.counts.rejected = source.finish_reading()?;
    Ok(backlog)
}

/// Moves the write's stream to its position. False if the table is there already.
pub(super) fn advance_stream(transaction: &mut dyn Transaction, write: &Write) -> Result<bool> {
    let Some((stream, position)) = write.stream else { return Ok(true) };
    let table = shell_word(&transaction.layout().table).into_owned();
    let positions = transaction.positions()?;
    if positions.doubted_streams.iter().any(|doubted| doubted == stream) {
        let reset = format!("--set-position {}", shell_word(&format!("{stream}=N")));
        return Err(restored(&table, &format!("the position of stream `{stream}`"), &reset));
    }
    let is_new = positions.streams.get(stream).is_none_or(|&reached| reached < position);
    if is_new {
        positions.streams.insert(stream.into(), position);
    }
    Ok(is_new)
}

fn restored(table: &str, what: &str, reset: &str) -> crate::Error {
    ErrorKind::Refused
        .error(format!("another engine has restored the table, so {what} may be ahead of its rows"))
        .with_remedy(format!(
            "run `rowtide alter {table} {reset}`, then send the lost changes again"
        ))
}

pub(super) fn finish_replay(transaction: Box<dyn Transaction>) -> Result<Summary> {
    Ok(Summary { version: transaction.abandon()?, replayed: true, ..Summary::default() })
}

/// Works out and stages the edits. Ranges of keys are probed while earlier ones are written.
pub(super) fn stage(
    backlog: &Backlog,
    source: &dyn Source,
    shape: &dyn Shape,
    transaction: &mut dyn Transaction,
    write: &Write,
) -> Result<Counts> {
    let mut counts = backlog.counts;
    let positions = match &backlog.order {
        Order::Positions(kind) if backlog.len() > 0 || backlog.truncate.is_some() => {
            Some(accept_kind(transaction, kind)?)
        }
        _ => None,
    };
    if let Some(truncate) = &backlog.truncate {
        counts += apply_truncate(truncate, source, transaction)?;
    }
    let positions = positions.map(|()| transaction.positions().cloned()).transpose()?;

    write.progress.stage("applying");
    let transaction = &*transaction;
    let carried = super::moves::carried_rows(backlog, transaction, positions.as_ref())?;
    let ignored = write.ignored_columns(transaction.layout())?;
    let doubts_befores = match (backlog.counts.rejected, &backlog.moves) {
        (1.., _) => Some("its update may be among the rejected rows"),
        (_, None) => Some("the partial row that takes over its values cannot be told"),
        _ => None,
    };
    let planner = Planner {
        transaction,
        source,
        shape,
        positions: positions.as_ref(),
        carried: &carried,
        doubts_befores,
        ignored: &ignored,
    };
    backlog.for_each_group(|group| {
        let pieces = group.pieces().into_iter();
        let plans = pieces.map(|piece| -> Task<'_, _> {
            let planner = &planner;
            Box::new(move || Ok((piece.len(), planner.plan(group.gather(piece)?)?)))
        });
        parallel::in_order(workers(write.memory), Box::new(plans), |(rows, (edits, own))| {
            counts += own;
            write.progress.advance(rows as u64, rows as f64 / backlog.len() as f64);
            transaction.write(edits)
        })
    })?;
    Ok(counts)
}

fn accept_kind(transaction: &mut dyn Transaction, kind: &str) -> Result<()> {
    let table = shell_word(&transaction.layout().table).into_owned();
    let Positions { kind: own, keys_doubted, .. } = transaction.positions()?;
    if *keys_doubted {
        return Err(restored(&table, "the positions of its keys", "--reset-key-positions"));
    }
    match own.get_or_insert_with(|| kind.into()) {
        own if own == kind => Ok(()),
        own => Err(ErrorKind::Refused
            .error(format!("these changes are ordered by {kind}, but the table's are by {own}"))
            .with_remedy(format!(
                "if these changes are all newer than the table, run: rowtide alter {table} --reset-key-positions"
            ))),
    }
}

/// Removes the stored rows that are older than the truncate.
fn apply_truncate(
    truncate: &Truncate,
    source: &dyn Source,
    transaction: &mut dyn Transaction,
) -> Result<Counts> {
    let Some(position) = &truncate.position else {
        return Ok(Counts { deleted: transaction.clear(&[])?, ..Counts::default() });
    };
    if transaction.positions()?.floor.as_ref().is_some_and(|floor| floor >= position) {
        return Ok(Counts { stale: 1, ..Counts::default() });
    }
    let (newer_keys, newer) = transaction.recall_above(position)?;
    let by_key = newer.keys.iter().zip(&newer.unsent).chunk_by(|(key, _)| **key);
    if by_key.into_iter().any(|(_, mut changes)| changes.all(|(_, unsent)| !unsent.is_empty())) {
        return Err(ErrorKind::Refused
            .error(format!(
                "{}: this truncate is older than partial rows in the table",
                source.place(truncate.origin)
            ))
            .with_remedy(super::late::REMEDY));
    }
    let kept: Vec<_> = transaction.find(&newer_keys)?.iter().map(|found| found.row).collect();
    transaction.positions()?.floor = Some(position.clone());
    Ok(Counts { deleted: transaction.clear(&kept)?, ..Counts::default() })
}
