//! Cancels equal rows by walking two inputs that are in key order, as most snapshots are.
//!
//! A row whose key is not above those before it is a stray, and is just left over. That is right
//! unless a cancelled row has its key too, which is checked at the end.

use std::cmp::Ordering;
use std::thread;

use arrow::array::{BooleanArray, RecordBatch};
use itertools::Itertools;

use super::{Diff, Leftovers, ScratchIndex};
use crate::driver::backlog::Collector;
use crate::driver::screen::{fingerprints_without, require_snapshot};
use crate::driver::{Write, workers};
use crate::source::{Source, Tasks};
use crate::spill::Buckets;
use crate::target::RowId;
use crate::{Changes, Keys, Layout, Op, Result, RowSet, batches, parallel, tasks};

/// An index is faster once one row in this many is a stray.
const ROWS_A_STRAY: usize = 8;

struct Batch {
    changes: Changes,
    keys: Keys,
    fingerprints: Vec<u64>,
    is_ascending: bool,
    share: f64,
}

/// How far the walk has got in one input.
struct Side<'a> {
    batches: Box<dyn Iterator<Item = Result<Batch>> + 'a>,
    op: Op,
    /// Without its strays.
    batch: Option<Batch>,
    at: usize,
    left_over: Vec<bool>,
    highest: Vec<u8>,
}

struct Walk<'a> {
    layout: &'a Layout,
    write: &'a Write<'a>,
    leftovers: Leftovers,
    /// The old rows that are left over.
    old_left: RowSet,
    /// The keys of the strays, in one bucket.
    strays: Buckets,
    stray_rows: usize,
    rows: usize,
}

impl Diff<'_> {
    /// `None` if the inputs are not in enough order for that.
    pub(super) fn cancel_side_by_side(
        &self,
        index: &mut dyn ScratchIndex,
        ignored: &[usize],
        write: &Write,
    ) -> Result<Option<Leftovers>> {
        let layout = self.layout;
        let hash = |(changes, share): (Changes, f64)| {
            let keys = Keys::encode(&layout.key_columns(&changes.0))?;
            let is_ascending = keys.is_ascending();
            let fingerprints = fingerprints_without(layout, &changes.0, ignored)?;
            Ok(Batch { changes, keys, fingerprints, is_ascending, share })
        };
        let (old, new) = (mapped(self.old, layout, &hash)?, mapped(self.new, layout, &hash)?);
        let leftovers = Leftovers { rows: Collector::new(layout, write.memory / 4), cancelled: 0 };
        let strays = Buckets::new(layout.key_alone()?.schema, write.memory / 64);
        let old_left = RowSet::default();
        let mut walk = Walk { layout, write, leftovers, old_left, strays, stray_rows: 0, rows: 0 };
        write.progress.stage("comparing");
        let is_through = thread::scope(|scope| {
            let side = |tasks, op| Side {
                batches: Box::new(parallel::ahead(scope, workers(write.memory / 2), tasks)),
                op,
                batch: None,
                at: 0,
                left_over: Vec::new(),
                highest: Vec::new(),
            };
            walk.run(side(old, Op::Delete), side(new, Op::Upsert))
        })?;
        Ok((is_through && !self.has_cancelled_stray(&walk, index)?).then_some(walk.leftovers))
    }

    fn has_cancelled_stray(&self, walk: &Walk, index: &mut dyn ScratchIndex) -> Result<bool> {
        if walk.stray_rows == 0 {
            return Ok(false);
        }
        let entries =
            |keys: RecordBatch| Ok((Keys::encode(keys.columns())?, vec![[0; 2]; keys.num_rows()]));
        index.build(tasks::then(tasks::in_sequence(walk.strays.read(0)), entries))?;
        let (old, layout) = self.old_again()?;
        let search = |(changes, _): (Changes, f64)| {
            let is_cancelled = |(_, origin): &(u32, &u64)| !walk.old_left.contains(RowId(**origin));
            let cancelled = (0..).zip(changes.origins()).filter(is_cancelled).map(|(row, _)| row);
            // Their keys ascend.
            let keys =
                Keys::encode(&layout.key_columns(&changes.0))?.take(&cancelled.collect_vec());
            Ok(!index.find(&keys)?.is_empty())
        };
        let mut any = false;
        parallel::in_order(workers(walk.write.memory), mapped(old, &layout, &search)?, |found| {
            any |= found;
            Ok(())
        })?;
        Ok(any)
    }
}

fn mapped<'a, T: 'a>(
    source: &'a dyn Source,
    layout: &Layout,
    map: &'a (impl Fn((Changes, f64)) -> Result<T> + Sync),
) -> Result<Tasks<'a, T>> {
    let reading = source.skim(layout)?;
    require_snapshot(&reading)?;
    Ok(tasks::then(reading.batches, map))
}

impl Walk<'_> {
    /// False if it gives up.
    fn run<'s>(&mut self, mut old: Side<'s>, mut new: Side<'s>) -> Result<bool> {
        while self.refill(&mut old)? && self.refill(&mut new)? {
            let (Some(a), Some(b)) = (&old.batch, &new.batch) else {
                let Some(rest) = [&mut old, &mut new].into_iter().find(|own| own.batch.is_some())
                else {
                    return Ok(true);
                };
                rest.left_over[rest.at..].fill(true);
                rest.at = rest.left_over.len();
                continue;
            };
            while old.at < a.keys.len() && new.at < b.keys.len() {
                let pairs = a.fingerprints[old.at..].iter().zip(&b.fingerprints[new.at..]);
                let same = pairs.take_while(|(a, b)| a == b).count();
                // No key is a prefix of another, so equal bytes are equal keys.
                if a.keys.bytes(old.at..old.at + same) == b.keys.bytes(new.at..new.at + same)
                    && same > 0
                {
                    (old.at, new.at) = (old.at + same, new.at + same);
                    self.leftovers.cancelled += same as u64;
                    continue;
                }
                let order = Keys::compare(a.keys.get(old.at), b.keys.get(new.at));
                if order != Ordering::Greater {
                    old.left_over[old.at] = true;
                    old.at += 1;
                }
                if order != Ordering::Less {
                    new.left_over[new.at] = true;
                    new.at += 1;
                }
            }
        }
        Ok(false)
    }

    /// Moves a side on until it has a row, or has ended. False if there are too many strays.
    fn refill(&mut self, side: &mut Side) -> Result<bool> {
        while side.at == side.left_over.len() {
            if let Some(done) = side.batch.take() {
                self.leave(&done.changes, &std::mem::take(&mut side.left_over).into(), side.op)?;
            }
            side.at = 0;
            let Some(mut batch) = side.batches.next().transpose()? else { break };
            self.rows += batch.keys.len();
            self.write.got_through(batch.keys.len() as u64, batch.share / 2.0)?;
            if !batch.is_ascending
                || batch.keys.iter().next().is_some_and(|first| *first <= *side.highest)
            {
                let (mut highest, mut kept) = (side.highest.as_slice(), Vec::new());
                let mut is_stray = |(row, key)| {
                    let is_stray = Keys::compare(key, highest).is_le();
                    if !is_stray {
                        highest = key;
                        kept.push(row);
                    }
                    is_stray
                };
                let strays: BooleanArray =
                    (0..).zip(batch.keys.iter()).map(&mut is_stray).collect();
                self.stray_rows += strays.true_count();
                if self.stray_rows * ROWS_A_STRAY > self.rows {
                    return Ok(false);
                }
                let keys = batches::filter(&batch.changes.0.project(&self.layout.key)?, &strays)?;
                self.strays.push(0, batches::detach_all(&keys)?)?;
                self.leave(&batch.changes, &strays, side.op)?;
                batch.changes =
                    Changes(batches::filter(&batch.changes.0, &arrow::compute::not(&strays)?)?);
                batch.keys = batch.keys.take(&kept);
                batch.fingerprints =
                    kept.iter().map(|&row| batch.fingerprints[row as usize]).collect();
            }
            if let Some(last) = batch.keys.len().checked_sub(1) {
                side.highest = batch.keys.get(last).to_vec();
            }
            side.left_over = vec![false; batch.keys.len()];
            side.batch = Some(batch);
        }
        Ok(true)
    }

    fn leave(&mut self, changes: &Changes, rows: &BooleanArray, op: Op) -> Result<()> {
        if rows.true_count() == 0 {
            return Ok(());
        }
        let left = Changes(batches::filter(&changes.0, rows)?).expanded(self.layout)?;
        if op.removes() {
            self.old_left.extend(left.origins().iter().copied().map(RowId));
        }
        self.leftovers.rows.push(left.recast(
            self.layout,
            left.rows(self.layout)?,
            vec![op; left.len()],
        )?)
    }
}
