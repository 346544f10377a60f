//! Makes a source's rows the target's only rows.

use super::apply::{advance_stream, collect, finish_replay, stage};
use super::plan::{check_required, two_rows_for_one_key};
use super::{Write, workers};
use crate::fingerprint::fingerprints;
use crate::shape::Shape;
use crate::source::{Order, Reading, Source, Task};
use crate::target::{Commit, Edits, Target, Transaction};
use crate::{Changes, Counts, Error, ErrorKind, Keys, Layout, Result, Summary, parallel};

/// Replaces all of the target's rows in one commit.
pub fn load(
    source: &dyn Source,
    shape: &dyn Shape,
    target: &dyn Target,
    write: &Write,
) -> Result<Summary> {
    let mut transaction = target.begin()?;
    loop {
        if !advance_stream(&mut *transaction, write)? {
            return finish_replay(transaction);
        }
        let layout = transaction.layout().clone();
        let old_rows = transaction.clear(&[])?;
        transaction.forget_key_positions()?;
        let reading = source.read(&layout)?;
        let mut counts = match reading.order {
            Order::None => append_all(source, reading, &*transaction, write)?,
            _ if layout.key.is_empty() => {
                return Err(ErrorKind::Usage
                    .error("the input has opcodes or positions, which need a key")
                    .with_remedy("name it with --key; or pass --op-column none if the op column is plain data"));
            }
            _ => stage(
                &collect(source, reading, &layout, write)?,
                source,
                shape,
                &mut *transaction,
                write,
            )?,
        };
        if counts.inserted == 0 && old_rows > 0 && !write.allow_mass_delete {
            return Err(ErrorKind::Refused
                .error(format!("the input has no rows, so it would empty {}", layout.table))
                .with_remedy("if that is meant, pass --allow-mass-delete"));
        }

        write.progress.stage("indexing");
        let repeats = transaction.prepare()?;
        if let Some(key) = repeats.clash {
            return Err(name_clash(source, &layout, &key, write));
        }
        counts.inserted -= repeats.dropped;
        counts.superseded += repeats.dropped;
        counts.deleted = old_rows;
        match transaction.commit(&counts)? {
            Commit::Done { version, changed } => {
                return Ok(Summary::of_commit(version, changed, counts));
            }
            Commit::Again(next) => transaction = next,
        }
    }
}

/// Streams plain rows to the target in input order. The target finds repeated keys as it indexes.
fn append_all(
    source: &dyn Source,
    reading: Reading,
    transaction: &dyn Transaction,
    write: &Write,
) -> Result<Counts> {
    let layout = transaction.layout();
    let to_edits = |(changes, share): (Changes, f64)| {
        let rows = changes.rows(layout)?;
        check_required(source, layout, &changes, &rows, 0..changes.len())?;
        let fingerprints = fingerprints(&layout.stable_names, rows.columns())?;
        Ok((Edits::inserts(rows, fingerprints), share))
    };
    let edits = reading.batches.map(|read| -> Task<'_, _> { Box::new(move || to_edits(read()?)) });
    let mut counts = Counts::default();
    write.progress.stage("loading");
    parallel::in_order(workers(write.memory), Box::new(edits), |(edits, share)| {
        counts.inserted += edits.rows.num_rows() as u64;
        write.progress.advance(edits.rows.num_rows() as u64, share);
        transaction.write(edits)
    })?;
    counts.rejected = source.finish_reading()?;
    Ok(counts)
}

/// Reads the input again to name two different rows of `key`, which spares a load from tracking places.
pub(super) fn name_clash(source: &dyn Source, layout: &Layout, key: &[u8], write: &Write) -> Error {
    let mut first: Option<(u64, u64)> = None;
    let search = source.read(layout).and_then(|reading| {
        parallel::in_order(workers(write.memory), reading.batches, |(changes, _)| {
            let rows = changes.rows(layout)?;
            let keys = Keys::encode(&layout.key_columns(&rows))?;
            for row in (0..keys.len()).filter(|&row| keys.get(row) == key) {
                let fingerprint =
                    fingerprints(&layout.stable_names, rows.slice(row, 1).columns())?[0];
                let (first_fingerprint, origin) =
                    *first.get_or_insert((fingerprint, changes.origin(row)));
                if fingerprint != first_fingerprint {
                    let key = layout.describe_key(&rows, row);
                    return Err(two_rows_for_one_key(source, &key, [origin, changes.origin(row)]));
                }
            }
            Ok(())
        })
    });
    search.err().filter(|_| first.is_some()).unwrap_or_else(|| {
        ErrorKind::BadInput
            .error("the input has two different rows for one key")
            .with_remedy(super::plan::ORDER_REMEDY)
    })
}
