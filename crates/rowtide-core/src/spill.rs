//! Holds more than fits in memory, in unnamed temporary files.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use rayon::prelude::*;

use crate::batches::{cast_all, map_columns, size_of, without_views};
use crate::source::CHUNK_BYTES;
use crate::{Context, ErrorKind, Result};

/// Writes to one file wait for each other, so threads spread over several.
const LANES: usize = 8;

/// The lane is in the bits of a place above these.
const OFFSET_BITS: u32 = 56;

/// Bytes put aside on disk. The files are made on first use, and go away with the process.
#[derive(Debug, Default)]
pub struct SpillFile {
    lanes: [(OnceLock<std::io::Result<File>>, AtomicU64); LANES],
}

impl SpillFile {
    /// Stores `bytes`, and tells where.
    pub fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let lane = rayon::current_thread_index().unwrap_or(0) % LANES;
        let offset = self.lanes[lane].1.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        let start = (lane as u64) << OFFSET_BITS | offset;
        self.at(start, |file, offset| file.write_all_at(bytes, offset))?;
        Ok(start..start + bytes.len() as u64)
    }

    /// Reads back stored bytes.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.at(range.start, |file, offset| file.read_exact_at(&mut bytes, offset))?;
        Ok(bytes)
    }

    fn at(&self, place: u64, work: impl FnOnce(&File, u64) -> std::io::Result<()>) -> Result<()> {
        let file =
            self.lanes[(place >> OFFSET_BITS) as usize].0.get_or_init(tempfile::tempfile).as_ref();
        file.map_err(|error| error.kind().into())
            .and_then(|file| work(file, place % (1 << OFFSET_BITS)))
            .context(ErrorKind::Storage, || {
                format!("cannot use a temporary file in {}", std::env::temp_dir().display())
            })
            .map_err(|error| {
                error.with_remedy("set TMPDIR to a folder with room, or raise --memory")
            })
    }
}

/// Rows sorted into numbered buckets, each keeping the order in which its rows came.
#[derive(Debug)]
pub struct Buckets {
    schema: SchemaRef,
    buckets: Vec<Bucket>,
    /// Counts all rows since the last spill: a slice that is still held pins its whole batch.
    pinned_bytes: usize,
    limit: usize,
    file: Arc<SpillFile>,
}

#[derive(Debug, Default, Clone)]
struct Bucket {
    spilled: Vec<Range<u64>>,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    rows: usize,
    bytes: usize,
}

impl Buckets {
    /// Buckets that hold about `limit` bytes in memory.
    pub fn new(schema: SchemaRef, limit: usize) -> Self {
        Self { schema, buckets: Vec::new(), pinned_bytes: 0, limit, file: Arc::default() }
    }

    /// One more than the highest bucket used.
    pub fn count(&self) -> usize {
        self.buckets.len()
    }

    /// The rows and bytes in one bucket.
    pub fn size(&self, bucket: usize) -> (usize, usize) {
        (self.buckets[bucket].rows, self.buckets[bucket].bytes)
    }

    /// Puts each row into the bucket that `bucket_of` gives for it.
    pub fn scatter(&mut self, rows: &RecordBatch, bucket_of: &[u32]) -> Result<()> {
        let mut order: Vec<u32> = (0..rows.num_rows() as u32).collect();
        radsort::sort_by_key(&mut order, |&row| bucket_of[row as usize]);
        let order = UInt32Array::from(order);
        let column = |at: usize| Ok(take(rows.column(at), &order, None)?);
        let sorted = RecordBatch::try_new(
            rows.schema(),
            map_columns(rows.num_columns(), order.len(), column)?,
        )?;
        let mut start = 0;
        for run in order.values().chunk_by(|&a, &b| bucket_of[a as usize] == bucket_of[b as usize])
        {
            self.hold(bucket_of[run[0] as usize] as usize, sorted.slice(start, run.len()));
            start += run.len();
        }
        self.spill_if_full()
    }

    /// Puts all of `rows` into one bucket.
    pub fn push(&mut self, bucket: usize, rows: RecordBatch) -> Result<()> {
        self.hold(bucket, rows);
        self.spill_if_full()
    }

    fn hold(&mut self, bucket: usize, rows: RecordBatch) {
        self.buckets.resize_with(self.buckets.len().max(bucket + 1), Bucket::default);
        let (bucket, bytes) = (&mut self.buckets[bucket], size_of(&rows));
        bucket.rows += rows.num_rows();
        bucket.bytes += bytes;
        bucket.held_bytes += bytes;
        bucket.held.push(rows);
        self.pinned_bytes += bytes;
    }

    fn spill_if_full(&mut self) -> Result<()> {
        if self.pinned_bytes > self.limit { self.spill() } else { Ok(()) }
    }

    /// Moves all rows to disk.
    pub fn spill(&mut self) -> Result<()> {
        // Views would take whole shared buffers to disk with them.
        let compact = self.schema.fields().iter().map(|own| without_views(own));
        let compact = Arc::new(Schema::new(compact.collect::<Vec<_>>()));
        let holding = self.buckets.par_iter_mut().filter(|bucket| !bucket.held.is_empty());
        holding.try_for_each(|bucket| -> Result<()> {
            // In parts, since each is copied on its way.
            let parts = std::mem::take(&mut bucket.held_bytes).div_ceil(CHUNK_BYTES).max(1);
            let held = std::mem::take(&mut bucket.held);
            for part in held.chunks(held.len().div_ceil(parts)) {
                let rows = concat_batches(&self.schema, part)?;
                let room = Vec::with_capacity(size_of(&rows));
                let mut writer = StreamWriter::try_new(room, &compact)?;
                writer.write(&cast_all(&rows, &compact)?)?;
                bucket.spilled.push(self.file.append(&writer.into_inner()?)?);
            }
            Ok(())
        })?;
        self.pinned_bytes = 0;
        Ok(())
    }

    /// The rows of one bucket, read from disk as they are asked for.
    pub fn read(&self, bucket: usize) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        self.rows_of(self.buckets[bucket].clone())
    }

    /// Like [`Buckets::read`], but empties the bucket.
    pub fn take(&mut self, bucket: usize) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let taken = std::mem::take(&mut self.buckets[bucket]);
        if !taken.held.is_empty() && self.buckets.iter().rev().all(|own| own.held.is_empty()) {
            self.pinned_bytes = 0;
        }
        self.rows_of(taken)
    }

    fn rows_of(
        &self,
        Bucket { spilled, held, .. }: Bucket,
    ) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let (file, schema) = (self.file.clone(), self.schema.clone());
        let load = move |range| {
            let rows = StreamDecoder::new().decode(&mut Buffer::from_vec(file.read(range)?))?;
            let rows = rows.ok_or_else(|| ErrorKind::Internal.error("spilled rows are missing"))?;
            cast_all(&rows, &schema)
        };
        spilled.into_iter().map(load).chain(held.into_iter().map(Ok))
    }
}
