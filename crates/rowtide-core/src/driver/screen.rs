//! Sifts a snapshot: the rows that are stored already are only ticked off, and the few others
//! are collected as changes.

use std::sync::Mutex;

use arrow::array::BooleanArray;

use super::backlog::Collector;
use super::{Write, workers};
use crate::changes::ColumnSet;
use crate::fingerprint::fingerprints;
use crate::source::{Order, Reading, Task};
use crate::target::{Found, RowId};
use crate::{Changes, ErrorKind, Keys, Layout, Result, RowSet, batches, parallel};

/// Finds the stored rows of ascending keys, with fingerprints that leave these columns out.
pub(super) type Find<'a> = &'a (dyn Fn(&Keys, &[usize]) -> Result<Vec<Found>> + Sync);

/// Sees every batch of the snapshot.
pub(super) type Watch<'a> = &'a (dyn Fn(&Changes) -> Result<()> + Sync);

pub(super) struct Screen<'a> {
    pub(super) layout: &'a Layout,
    pub(super) find: Find<'a>,
    /// The columns whose differences do not count.
    pub(super) ignored: &'a [usize],
    pub(super) write: &'a Write<'a>,
}

pub(super) struct Screened {
    /// The stored rows that the snapshot has as they are.
    pub(super) same: RowSet,
    /// The stored rows whose keys came with other values, or may have.
    pub(super) different: RowSet,
    /// One of the rows that are in both sets, whose key therefore came twice.
    pub(super) clash: Option<RowId>,
    pub(super) rows: u64,
    pub(super) changes: Collector,
}

/// A batch with what is needed to look it up.
struct Hashed {
    changes: Changes,
    keys: Keys,
    /// Without the `loose` columns: those that are ignored, or that the input lacks.
    fingerprints: Vec<u64>,
    loose: Vec<usize>,
}

#[derive(Default)]
struct Sifted {
    same: Vec<RowId>,
    different: Vec<RowId>,
    changes: Vec<Changes>,
}

enum Step {
    Done(Sifted),
    /// In no order, so it would read an index block for each row. It waits for others to share them.
    Pooled(Hashed),
}

/// Refuses changes where plain rows are needed. All rows of one batch must send the same columns.
pub(super) fn require_snapshot(reading: &Reading) -> Result<()> {
    match reading.order {
        Order::None => Ok(()),
        _ => Err(ErrorKind::Usage
            .error(
                "the input holds changes, with opcodes or positions, where plain rows are needed",
            )
            .with_remedy(
                "use rowtide apply; or leave out --sequence-by, and pass --op-column none if an op column is plain data",
            )),
    }
}

impl Screen<'_> {
    pub(super) fn run(&self, reading: Reading, watch: Watch) -> Result<Screened> {
        require_snapshot(&reading)?;
        let step = |(changes, share): (Changes, f64)| {
            watch(&changes)?;
            let (rows, hashed) = (changes.len() as u64, self.hash(changes)?);
            let step = if hashed.keys.is_sorted() {
                Step::Done(self.sift(vec![hashed], true)?)
            } else {
                Step::Pooled(hashed)
            };
            Ok((step, rows, share))
        };
        let tasks = reading.batches.map(|read| -> Task<'_, _> { Box::new(move || step(read()?)) });
        let changes = Collector::new(self.layout, self.write.memory / 8);
        let mut screened = Screened {
            same: RowSet::default(),
            different: RowSet::default(),
            clash: None,
            rows: 0,
            changes,
        };
        let (mut pool, mut pooled_bytes) = (Vec::<Hashed>::new(), 0);

        self.write.progress.stage("comparing");
        parallel::in_order(workers(self.write.memory), Box::new(tasks), |(step, rows, share)| {
            screened.rows += rows;
            self.write.progress.advance(rows, share);
            let hashed = match step {
                Step::Done(sifted) => return screened.add(sifted),
                Step::Pooled(hashed) => hashed,
            };
            if pooled_bytes > self.write.memory / 4
                || pool.last().is_some_and(|last| last.loose != hashed.loose)
            {
                screened.add(self.sift(std::mem::take(&mut pool), false)?)?;
                pooled_bytes = 0;
            }
            pooled_bytes += batches::size_of(&hashed.changes.0);
            pool.push(hashed);
            Ok(())
        })?;
        screened.add(self.sift(pool, false)?)?;
        Ok(screened)
    }

    fn hash(&self, changes: Changes) -> Result<Hashed> {
        let mut loose: ColumnSet = self.ignored.iter().copied().collect();
        if !changes.is_empty() {
            loose.extend(changes.unsent_at(0).iter());
        }
        let loose: Vec<usize> = loose.iter().collect();
        let keys = Keys::encode(&self.layout.key_columns(&changes.0))?;
        Ok(Hashed {
            fingerprints: fingerprints_without(self.layout, &changes, &loose)?,
            keys,
            loose,
            changes,
        })
    }

    /// The batches must have the same loose columns.
    fn sift(&self, batches: Vec<Hashed>, is_sorted: bool) -> Result<Sifted> {
        let Some(loose) = batches.first().map(|first| first.loose.clone()) else {
            return Ok(Sifted::default());
        };
        let (mut keys, mut fingerprints, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        for Hashed { changes, keys: own_keys, fingerprints: own, .. } in batches {
            fingerprints.extend(own);
            keys.push(own_keys);
            inputs.push(changes);
        }
        let keys = Keys::concat(keys);
        let order = if is_sorted { (0..keys.len() as u32).collect() } else { keys.sorted_order() };
        let (keys, spans) = if is_sorted { keys } else { keys.take(&order) }.distinct();
        let stored = (self.find)(&keys, &loose)?;

        let (mut sifted, mut is_change) = (Sifted::default(), vec![true; order.len()]);
        sifted.same.reserve(stored.len());
        for copies in stored.chunk_by(|a, b| a.key == b.key) {
            let rows = &order[spans[copies[0].key as usize].clone()];
            match copies {
                [only]
                    if rows.iter().all(|&row| fingerprints[row as usize] == only.fingerprint) =>
                {
                    rows.iter().for_each(|&row| is_change[row as usize] = false);
                    sifted.same.push(only.row);
                }
                _ => sifted.different.extend(copies.iter().map(|found| found.row)),
            }
        }
        let mut rest = is_change.as_slice();
        for changes in inputs {
            let own;
            (own, rest) = rest.split_at(changes.len());
            if own.contains(&true) {
                let kept = batches::filter(&changes.0, &BooleanArray::from(own.to_vec()))?;
                sifted.changes.push(Changes(batches::detach_all(&kept)?));
            }
        }
        Ok(sifted)
    }
}

impl Screened {
    fn add(&mut self, sifted: Sifted) -> Result<()> {
        for row in sifted.same {
            self.same.insert(row);
            self.clash = self.clash.or(self.different.contains(row).then_some(row));
        }
        for row in sifted.different {
            self.different.insert(row);
            self.clash = self.clash.or(self.same.contains(row).then_some(row));
        }
        sifted.changes.into_iter().try_for_each(|changes| self.changes.push(changes))
    }

    /// Whether the snapshot has this stored row's key.
    pub(super) fn has(&self, row: RowId) -> bool {
        self.same.contains(row) || self.different.contains(row)
    }
}

/// The rows' fingerprints as if these columns were NULL.
pub(super) fn fingerprints_without(
    layout: &Layout,
    changes: &Changes,
    left_out: &[usize],
) -> Result<Vec<u64>> {
    let counted = (0..layout.stable_names.len()).filter(|column| !left_out.contains(column));
    let (names, columns): (Vec<_>, Vec<_>) = counted
        .map(|column| (layout.stable_names[column].clone(), changes.0.column(column).clone()))
        .unzip();
    fingerprints(&names, &columns)
}

/// Collects the distinct values of some columns.
pub(super) struct Distinct {
    columns: Vec<usize>,
    seen: Mutex<std::collections::BTreeSet<Vec<u8>>>,
}

impl Distinct {
    pub(super) fn of(columns: &[usize]) -> Self {
        Self { columns: columns.to_vec(), seen: Mutex::default() }
    }

    /// Notes the values in `changes`, and gives those that are new, ascending.
    pub(super) fn add(&self, changes: &Changes) -> Result<Keys> {
        let keys = Keys::encode(
            &self
                .columns
                .iter()
                .map(|&column| changes.0.column(column).clone())
                .collect::<Vec<_>>(),
        )?;
        let (keys, _) = keys.take(&keys.sorted_order()).distinct();
        let (mut seen, mut new) =
            (self.seen.lock().unwrap_or_else(std::sync::PoisonError::into_inner), Keys::default());
        keys.iter().filter(|key| seen.insert(key.to_vec())).for_each(|key| new.push(key));
        Ok(new)
    }

    pub(super) fn all(self) -> Keys {
        let mut keys = Keys::default();
        self.seen
            .into_inner()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
            .iter()
            .for_each(|key| keys.push(key));
        keys
    }
}
