//! All the changes of one write, in groups that fit in memory and share no key.

use arrow::array::{Array, BooleanArray, RecordBatch};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::order::{Group, presort};
use super::{Write, workers};
use crate::source::{Order, Reading, Task};
use crate::spill::Buckets;
use crate::{Changes, Counts, Keys, Layout, Op, Result, batches, parallel};

/// About the size of a processor's last cache.
const CACHE_BYTES: f64 = 48e6;

const BUCKETS: u64 = 128;

/// A bucket that is still too large after this many splits is a few very busy keys.
const MAX_SPLITS: u64 = 2;

/// The newest truncate among the changes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Truncate {
    pub(super) position: Option<Vec<u8>>,
    pub(super) origin: u64,
}

pub(super) struct Backlog {
    pub(super) layout: Layout,
    pub(super) order: Order,
    pub(super) truncate: Option<Truncate>,
    /// What became of rows before any reached a shape.
    pub(super) counts: Counts,
    pub(super) moves: Vec<super::moves::Move>,
    rows: usize,
    limit: usize,
    held: Held,
}

enum Held {
    /// Sorted once, however often the write is retried.
    InMemory(Group),
    Spilled(Buckets),
}

impl Backlog {
    pub(super) fn collect(reading: Reading, layout: &Layout, write: &Write) -> Result<Self> {
        // The rest is for keys, their order, and rows on their way to the target.
        let limit = write.memory / 3;
        let (mut held, mut held_bytes) = (Vec::new(), 0);
        let mut spilled: Option<Buckets> = None;
        let (mut truncate, mut rows) = (None, 0);
        let mut moves = super::moves::Finder::default();

        write.progress.stage("reading");
        let prepare = |(changes, share): (Changes, f64)| {
            let outgrows_cache =
                share > 0.0 && batches::size_of(&changes.0) as f64 / share > CACHE_BYTES;
            let sorted = outgrows_cache.then(|| presort(&changes, layout)).transpose()?;
            Ok((changes, sorted, share))
        };
        let tasks =
            reading.batches.map(|read| -> Task<'_, _> { Box::new(move || prepare(read()?)) });
        parallel::in_order(workers(write.memory), Box::new(tasks), |(changes, sorted, share)| {
            write.progress.advance(changes.len() as u64, share);
            moves.look_at(&changes, layout)?;
            let changes = without_truncates(sorted.unwrap_or(changes), &mut truncate)?;
            rows += changes.num_rows();
            held_bytes += batches::size_of(&changes);
            held.push(changes);
            if held_bytes > limit {
                let buckets =
                    spilled.get_or_insert_with(|| Buckets::new(Changes::schema(layout), limit / 2));
                held.drain(..).try_for_each(|changes| scatter(buckets, &changes, layout, 0))?;
            }
            Ok(())
        })?;

        let held = match spilled {
            None => Held::InMemory(Group::sort(held, layout, truncate.as_ref())?),
            Some(mut buckets) => {
                buckets.spill()?;
                Held::Spilled(buckets)
            }
        };
        let (layout, order, counts) = (layout.clone(), reading.order, Counts::default());
        Ok(Self { layout, order, truncate, counts, moves: moves.found, rows, limit, held })
    }

    pub(super) fn len(&self) -> usize {
        self.rows
    }

    pub(super) fn for_each_group(&self, mut visit: impl FnMut(&Group) -> Result<()>) -> Result<()> {
        match &self.held {
            Held::InMemory(group) => visit(group),
            Held::Spilled(buckets) => self.visit_buckets(buckets, 0, &mut visit),
        }
    }

    fn visit_buckets(
        &self,
        buckets: &Buckets,
        splits: u64,
        visit: &mut dyn FnMut(&Group) -> Result<()>,
    ) -> Result<()> {
        let (mut batches, mut bytes) = (Vec::new(), 0);
        for bucket in 0..buckets.count() {
            let (_, size) = buckets.size(bucket);
            if bytes + size > self.limit {
                visit(&Group::sort(
                    std::mem::take(&mut batches),
                    &self.layout,
                    self.truncate.as_ref(),
                )?)?;
                bytes = 0;
            }
            if size > self.limit && splits < MAX_SPLITS {
                let mut finer = Buckets::new(Changes::schema(&self.layout), self.limit / 2);
                buckets.read(bucket).try_for_each(|changes| {
                    scatter(&mut finer, &changes?, &self.layout, splits + 1)
                })?;
                finer.spill()?;
                self.visit_buckets(&finer, splits + 1, visit)?;
            } else {
                batches.extend(buckets.read(bucket).collect::<Result<Vec<_>>>()?);
                bytes += size;
            }
        }
        visit(&Group::sort(batches, &self.layout, self.truncate.as_ref())?)
    }
}

fn scatter(buckets: &mut Buckets, changes: &RecordBatch, layout: &Layout, seed: u64) -> Result<()> {
    let keys = Keys::encode(&layout.key_columns(changes))?;
    let bucket_of: Vec<u32> =
        keys.iter().map(|key| (xxh3_64_with_seed(key, seed) % BUCKETS) as u32).collect();
    buckets.scatter(changes, &bucket_of)
}

/// Takes the truncates out of `changes`, keeping the newest so far in `newest`.
fn without_truncates(changes: Changes, newest: &mut Option<Truncate>) -> Result<RecordBatch> {
    let ops = changes.ops();
    if !ops.contains(&Op::Truncate) {
        return Ok(changes.0);
    }
    let positions = changes.positions();
    for row in (0..ops.len()).filter(|&row| ops[row] == Op::Truncate) {
        let position = positions.is_valid(row).then(|| positions.value(row).to_vec());
        *newest = newest.take().max(Some(Truncate { position, origin: changes.origin(row) }));
    }
    batches::filter(&changes.0, &ops.iter().map(|&op| op != Op::Truncate).collect::<BooleanArray>())
}
