//! Sifts a snapshot: the rows that are stored already are only ticked off, and the few others
//! are collected as changes.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Mutex;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use rayon::prelude::*;

use super::backlog::Collector;
use super::{Write, workers};
use crate::changes::ColumnSet;
use crate::fingerprint::share_of;
use crate::shape::with_stored;
use crate::source::{Order, Reading, Task, Timing};
use crate::target::{Found, RowId};
use crate::{Changes, ErrorKind, Keys, Layout, Result, RowSet, batches, parallel, tasks};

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
    /// How many of those became changes.
    pub(super) changed: u64,
    pub(super) timing: Timing,
    /// The latest time that a row has of its own.
    pub(super) latest: Option<i64>,
    pub(super) changes: Collector,
}

/// The keys that are sorted and looked up at a time. They stay in the processor's cache.
const RANGE_KEYS: usize = 16 << 10;

/// A batch with what is needed to look it up.
struct Hashed {
    changes: Changes,
    /// Ascending.
    keys: Keys,
    /// For each key, its row.
    rows: Vec<u32>,
    /// For each key, without the `loose` columns: those that are ignored, or that the input lacks.
    fingerprints: Vec<u64>,
    loose: Vec<usize>,
}

/// What one range of keys turned out to be.
#[derive(Default)]
struct Verdicts {
    same: Vec<RowId>,
    different: Vec<RowId>,
    /// The batch and row of each change.
    changed: Vec<(u32, u32)>,
}

#[derive(Default)]
struct Sifted {
    ranges: Vec<Verdicts>,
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
            let latest = changes.latest_time();
            let (rows, hashed) = (changes.len() as u64, self.hash(changes)?);
            let step = if hashed.rows.is_sorted() {
                Step::Done(self.sift(&[hashed])?)
            } else {
                Step::Pooled(hashed)
            };
            Ok((step, rows, latest, share))
        };
        let tasks = tasks::then(reading.batches, step);
        let changes = Collector::new(self.layout, self.write.memory / 8);
        let mut screened = Screened {
            same: RowSet::default(),
            different: RowSet::default(),
            clash: None,
            rows: 0,
            changed: 0,
            timing: reading.timing,
            latest: None,
            changes,
        };
        let (mut pool, mut pooled_bytes) = (Vec::<Hashed>::new(), 0);

        self.write.progress.stage("comparing");
        parallel::in_order(workers(self.write.memory), tasks, |(step, rows, latest, share)| {
            screened.latest = screened.latest.max(latest);
            screened.rows += rows;
            self.write.got_through(rows, share)?;
            let hashed = match step {
                Step::Done(sifted) => return screened.add(sifted),
                Step::Pooled(hashed) => hashed,
            };
            if pooled_bytes > self.write.memory / 5 * 2
                || pool.last().is_some_and(|last| last.loose != hashed.loose)
            {
                screened.add(self.sift(&std::mem::take(&mut pool))?)?;
                pooled_bytes = 0;
            }
            pooled_bytes += hashed.size();
            pool.push(hashed);
            Ok(())
        })?;
        screened.add(self.sift(&pool)?)?;
        screened.changes.widen(self.write.memory / 3);
        Ok(screened)
    }

    fn hash(&self, changes: Changes) -> Result<Hashed> {
        let mut loose: ColumnSet = self.ignored.iter().copied().collect();
        if !changes.is_empty() {
            loose.extend(changes.unsent_at(0).iter());
        }
        let loose: Vec<usize> = loose.iter().collect();
        let mut keys = Keys::encode(&self.layout.key_columns(&changes.0))?;
        let mut fingerprints = fingerprints_without(self.layout, &changes.0, &loose)?;
        let rows = keys.sorted_order();
        if !rows.is_sorted() {
            keys = keys.take(&rows);
            fingerprints = rows.iter().map(|&row| fingerprints[row as usize]).collect();
        }
        Ok(Hashed { changes, keys, rows, fingerprints, loose })
    }

    /// The batches must have the same loose columns.
    fn sift(&self, pool: &[Hashed]) -> Result<Sifted> {
        let Some(longest) = pool.iter().map(|own| &own.keys).max_by_key(|keys| keys.len()) else {
            return Ok(Sifted::default());
        };
        let total: usize = pool.iter().map(|own| own.keys.len()).sum();
        let step = (longest.len() * RANGE_KEYS / total.max(1)).max(1);
        let cuts = (step..longest.len()).step_by(step).map(|at| Some(longest.get(at)));
        let mut ends = vec![0; pool.len()];
        let next_range = |cut: Option<&[u8]>| -> Vec<Range<usize>> {
            let part = |(Hashed { keys, .. }, end): (&Hashed, &mut usize)| {
                let start = *end;
                *end =
                    keys.partition_point(start..keys.len(), |key| cut.is_none_or(|cut| key < cut));
                start..*end
            };
            pool.iter().zip(&mut ends).map(part).collect()
        };
        let all: Vec<_> = cuts.chain([None]).map(next_range).collect();
        let judge = |parts: Vec<_>| -> Task<_> { Box::new(move || self.judge(pool, &parts)) };
        let (mut tasks, mut ranges) = (all.into_iter().map(judge), Vec::new());
        let mut add = |verdicts| {
            ranges.push(verdicts);
            Ok(())
        };
        // Not on rayon's threads: a lookup can wait for an index that needs them to be rebuilt.
        match pool.len() {
            1 => tasks.try_for_each(|task| add(task()?))?,
            _ => parallel::in_order(parallel::cores(), Box::new(tasks), add)?,
        }

        let mut changed = vec![Vec::new(); pool.len()];
        for &(batch, row) in ranges.iter().flat_map(|range| &range.changed) {
            changed[batch as usize].push(row);
        }
        let pick = |(own, mut rows): (&Hashed, Vec<u32>)| {
            rows.sort_unstable();
            Changes(take_record_batch(&own.changes.0, &UInt32Array::from(rows))?)
                .expanded(self.layout)
        };
        let picks = pool.par_iter().zip(changed).filter(|(_, rows)| !rows.is_empty());
        Ok(Sifted { changes: picks.map(pick).collect::<Result<_>>()?, ranges })
    }

    /// Looks up one range of keys, of which each batch of the pool has a part.
    fn judge(&self, pool: &[Hashed], parts: &[Range<usize>]) -> Result<Verdicts> {
        let (mut keys, mut rows) = (Keys::default(), Vec::new());
        for (batch, (own, part)) in (0..).zip(pool.iter().zip(parts)) {
            keys.extend_from(&own.keys, part.clone());
            rows.extend(part.clone().map(|at| (own.fingerprints[at], (batch, own.rows[at]))));
        }
        if pool.len() > 1 {
            let order = keys.sorted_order();
            (keys, rows) = (keys.take(&order), order.iter().map(|&at| rows[at as usize]).collect());
        }
        let (keys, spans) = keys.distinct();
        let stored = (self.find)(&keys, &pool[0].loose)?;

        let mut verdicts =
            Verdicts { same: Vec::with_capacity(stored.len()), ..Verdicts::default() };
        for (span, copies) in with_stored(&spans, &stored) {
            let rows = &rows[span];
            match copies {
                [only] if rows.iter().all(|(own, _)| *own == only.fingerprint) => {
                    verdicts.same.push(only.row);
                }
                _ => {
                    verdicts.different.extend(copies.iter().map(|found| found.row));
                    verdicts.changed.extend(rows.iter().map(|(_, place)| place));
                }
            }
        }
        Ok(verdicts)
    }
}

impl Hashed {
    fn size(&self) -> usize {
        let rows = self.keys.len();
        batches::size_of(&self.changes.0) + self.keys.bytes(0..rows).len() + 28 * rows
    }
}

impl Screened {
    fn add(&mut self, sifted: Sifted) -> Result<()> {
        for Verdicts { same, different, changed } in sifted.ranges {
            self.changed += changed.len() as u64;
            for row in same {
                self.same.insert(row);
                self.clash = self.clash.or(self.different.contains(row).then_some(row));
            }
            for row in different {
                self.different.insert(row);
                self.clash = self.clash.or(self.same.contains(row).then_some(row));
            }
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
    rows: &RecordBatch,
    left_out: &[usize],
) -> Result<Vec<u64>> {
    let counted: Vec<usize> =
        (0..layout.stable_names.len()).filter(|column| !left_out.contains(column)).collect();
    share_of(layout, &counted, &batches::columns(rows, &counted))
}

/// Collects the distinct values of some columns.
pub(super) struct Distinct {
    columns: Vec<usize>,
    seen: Mutex<BTreeSet<Vec<u8>>>,
}

impl Distinct {
    pub(super) fn of(columns: &[usize]) -> Self {
        Self { columns: columns.to_vec(), seen: Mutex::default() }
    }

    /// Notes the values in `changes`, and gives those that are new, ascending.
    pub(super) fn add(&self, changes: &Changes) -> Result<Keys> {
        let keys = Keys::encode(&batches::columns(&changes.0, &self.columns))?;
        let (keys, _) = keys.take(&keys.sorted_order()).distinct();
        let mut seen = parallel::lock(&self.seen);
        Ok(keys.iter().filter(|key| seen.insert(key.to_vec())).collect())
    }

    pub(super) fn all(&self) -> Keys {
        parallel::lock(&self.seen).iter().collect()
    }
}
