//! Takes rows in any order of partitions, and writes data files with an index run over them.
//!
//! Rows wait in one bucket for each partition until they fill a row group. Row groups are encoded
//! in the background and appended in order, and full files are made durable in the background too.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use rowtide_core::driver::workers;
use rowtide_core::encode::{Encoder, FileWriter, RowGroup, Style};
use rowtide_core::parallel::Background;
use rowtide_core::spill::Buckets;
use rowtide_core::{Keys, Result, batches, types};

use super::reshape::reshape;
use super::{FILE_PREFIX, partition, stats};
use crate::definition::Definition;
use crate::index::{By, Piece, Repeated, RunBuilder};
use crate::log::actions::{Add, PartitionValues};
use crate::store::{Durability, Uncommitted, Upload};

/// A row group ends at whichever of these it reaches first.
const GROUP_BYTES: usize = 16 << 20;
const GROUP_ROWS: usize = 512 << 10;

/// Fetching one row decodes one page of each column, so pages are small.
const PAGE_ROWS: usize = 1024;

/// In a table with history, each update fetches a whole row.
const HISTORY_PAGE_ROWS: usize = 256;

/// Each open file holds a descriptor, or the buffer of an upload.
const OPEN_FILES: usize = 24;

/// In the place of one full row group, so many small ones can be on their way.
const SMALL_GROUPS: usize = 16;

/// What the files are for. It decides the meaning of the one column that follows the table's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// New rows, with their fingerprints. A key must not come twice.
    NewRows,
    /// Rows from other files, with their fingerprints.
    Rewrite,
    /// The change data feed, with each row's kind of change.
    ChangeFeed,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct NewFile {
    pub(crate) path: String,
    pub(crate) add: Add,
    pub(crate) rows: u64,
    /// The partition's number, in the order in which partitions first came.
    pub(crate) partition: usize,
}

#[derive(Default)]
pub(crate) struct Written {
    /// Within a partition, in the order of their rows.
    pub(crate) files: Vec<NewFile>,
    pub(crate) repeated: Repeated,
}

/// A row group on its way.
struct Encoding {
    partition: usize,
    /// Whether the partition has no more rows.
    is_last: bool,
    bytes: usize,
    work: Background<Encoded>,
}

struct Encoded {
    rows: u64,
    /// `None` in a dry run.
    group: Option<RowGroup>,
    index: Option<Piece>,
}

struct OpenFile {
    number: usize,
    writer: FileWriter,
    upload: Box<dyn Upload>,
}

pub(crate) struct DataWriter {
    definition: Arc<Definition>,
    output: Arc<Uncommitted>,
    purpose: Purpose,
    memory: usize,
    schema: SchemaRef,
    buckets: Buckets,
    partitions: Vec<PartitionValues>,
    partition_by_key: HashMap<Vec<u8>, u32, foldhash::fast::RandomState>,
    /// For each column of the files, its position in the rows that come in.
    sources: Vec<usize>,
    file_schema: SchemaRef,
    encoder: Option<Arc<Encoder>>,
    encoding: VecDeque<Encoding>,
    /// The file written to longest ago comes first.
    open: VecDeque<OpenFile>,
    files: Vec<NewFile>,
    index: RunBuilder,
}

impl DataWriter {
    pub(crate) fn new(
        definition: &Arc<Definition>,
        output: &Arc<Uncommitted>,
        purpose: Purpose,
        memory: usize,
    ) -> Self {
        let last = match purpose {
            Purpose::ChangeFeed => Field::new("_change_type", types::STRING, true),
            _ => Field::new("fingerprint", DataType::UInt64, true),
        };
        let (last, width) = (Arc::new(last), definition.physical.len());
        let own = definition
            .columns_in_files()
            .map(|column| (column, definition.physical[column].clone()));
        let change_type = (purpose == Purpose::ChangeFeed).then(|| (width, last.clone()));
        let (sources, in_files): (Vec<_>, Vec<_>) = own.chain(change_type).unzip();
        let fields = definition.layout.schema.fields().iter().cloned().chain([last]);
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self {
            definition: definition.clone(),
            output: output.clone(),
            purpose,
            memory,
            buckets: Buckets::new(schema.clone(), (memory / 8).max(4 * GROUP_BYTES)),
            schema,
            partitions: Vec::new(),
            partition_by_key: HashMap::default(),
            sources,
            file_schema: Arc::new(Schema::new(in_files)),
            encoder: None,
            encoding: VecDeque::new(),
            open: VecDeque::new(),
            files: Vec::new(),
            index: RunBuilder::new(memory),
        }
    }

    /// Adds rows: the table's columns, and then the one that the purpose calls for.
    pub(crate) fn push(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let rows = RecordBatch::try_new(self.schema.clone(), columns)?;
        if rows.num_rows() == 0 {
            return Ok(());
        }
        if self.definition.partition.is_empty() {
            self.partitions.resize(1, PartitionValues::new());
            return self.push_to(0, rows.columns().to_vec());
        }
        let columns: Vec<ArrayRef> = batches::columns(&rows, &self.definition.partition);
        let mut partition_of = Vec::with_capacity(rows.num_rows());
        // As keys, 0.0 and -0.0 are one. As partitions they are two values.
        let exact = |values: &ArrayRef| {
            if values.data_type().is_floating() {
                cast(values, &types::STRING)
            } else {
                Ok(values.clone())
            }
        };
        for (row, key) in Keys::encode(&columns.iter().map(exact).collect::<Result<Vec<_>, _>>()?)?
            .iter()
            .enumerate()
        {
            let number = match self.partition_by_key.get(key) {
                Some(&number) => number,
                None => {
                    let number =
                        self.add_partition(partition::values_of(&self.definition, &columns, row)?)
                            as u32;
                    *self.partition_by_key.entry(key.to_vec()).or_insert(number)
                }
            };
            partition_of.push(number);
        }
        self.choose_encodings(&rows)?;
        self.buckets.scatter(&rows, &partition_of)?;
        (0..self.buckets.count()).try_for_each(|partition| self.encode_if_full(partition))
    }

    /// Starts a partition for [`DataWriter::push_to`].
    pub(crate) fn add_partition(&mut self, values: PartitionValues) -> usize {
        self.partitions.push(values);
        self.partitions.len() - 1
    }

    /// Like [`DataWriter::push`], for rows that are all of one partition.
    pub(crate) fn push_to(&mut self, partition: usize, columns: Vec<ArrayRef>) -> Result<()> {
        let rows = RecordBatch::try_new(self.schema.clone(), columns)?;
        if rows.num_rows() == 0 {
            return Ok(());
        }
        self.choose_encodings(&rows)?;
        self.buckets.push(partition, rows)?;
        self.encode_if_full(partition)
    }

    fn choose_encodings(&mut self, sample: &RecordBatch) -> Result<()> {
        if self.encoder.is_none() {
            let keeps_history = self.definition.layout.shape.keeps_history();
            let style = Style {
                page_rows: if keeps_history { HISTORY_PAGE_ROWS } else { PAGE_ROWS },
                columns_with_stats: stats::COLUMNS_WITH_STATS,
                packs_integers: true,
                leaves_short_text: keeps_history,
            };
            let sample = batches::columns(sample, &self.sources);
            self.encoder = Some(Arc::new(Encoder::new(self.file_schema.clone(), &sample, style)?));
        }
        Ok(())
    }

    fn encode_if_full(&mut self, partition: usize) -> Result<()> {
        let (rows, bytes) = self.buckets.size(partition);
        let full = GROUP_BYTES.min(self.definition.settings.file_bytes as usize);
        if rows >= GROUP_ROWS || bytes >= full { self.encode(partition, false) } else { Ok(()) }
    }

    fn encode(&mut self, partition: usize, is_last: bool) -> Result<()> {
        let (bytes, rows) = (self.buckets.size(partition).1, self.buckets.take(partition));
        let encoder = self.encoder.clone().filter(|_| !self.output.is_dry_run());
        let (definition, purpose, sources) =
            (self.definition.clone(), self.purpose, self.sources.clone());
        let work = Background::compute(move || {
            let batches: Vec<RecordBatch> = rows.collect::<Result<_>>()?;
            let index = || match purpose == Purpose::ChangeFeed || definition.layout.key.is_empty()
            {
                true => Ok(None),
                false => {
                    let columns = definition.layout.index_columns();
                    let parts = batches.iter().map(|rows| {
                        let fingerprints =
                            rows.column(rows.num_columns() - 1).as_primitive::<UInt64Type>();
                        (batches::columns(rows, &columns), fingerprints.values().as_ref())
                    });
                    RunBuilder::sort(parts).map(Some)
                }
            };
            let group = |encoder: Arc<Encoder>| {
                let in_file = |rows: &RecordBatch| {
                    let own = sources
                        .iter()
                        .map(|&column| rows.column(column))
                        .zip(encoder.schema().fields());
                    own.map(|(values, to)| {
                        reshape(values, values.data_type(), to.data_type(), false)
                    })
                    .collect()
                };
                encoder.encode(&batches.iter().map(in_file).collect::<Result<Vec<_>>>()?)
            };
            let (group, index) = rayon::join(|| encoder.map(group).transpose(), index);
            Ok(Encoded {
                rows: batches.iter().map(|rows| rows.num_rows() as u64).sum(),
                group: group?,
                index: index?,
            })
        });
        self.encoding.push_back(Encoding { partition, is_last, bytes, work });
        self.append_encoded(workers(self.memory))
    }

    /// Appends row groups until at most `pending` full ones are being encoded, and further ones that are ready.
    fn append_encoded(&mut self, pending: usize) -> Result<()> {
        loop {
            let shares = self
                .encoding
                .iter()
                .map(|own| own.bytes.clamp(GROUP_BYTES / SMALL_GROUPS, GROUP_BYTES));
            let must_wait = shares.sum::<usize>() > pending * GROUP_BYTES;
            let Some(Encoding { partition, is_last, work, .. }) =
                self.encoding.pop_front_if(|own| must_wait || own.work.is_finished())
            else {
                return Ok(());
            };
            let Encoded { rows, group, index } = work.wait()?;
            let own =
                self.open.iter().position(|open| self.files[open.number].partition == partition);
            let mut open = match own.and_then(|at| self.open.remove(at)) {
                Some(open) => open,
                None => self.open_file(partition)?,
            };
            group.map(|group| open.upload.write(open.writer.append(group)?.into())).transpose()?;
            let file = &mut self.files[open.number];
            index.map(|piece| self.index.add(open.number, file.rows, piece)).transpose()?;
            file.rows += rows;
            if is_last || open.writer.size() >= self.definition.settings.file_bytes {
                self.close(open)?;
            } else {
                self.open.push_back(open);
            }
        }
    }

    fn open_file(&mut self, partition: usize) -> Result<OpenFile> {
        if self.open.len() >= OPEN_FILES {
            self.open.pop_front().map(|oldest| self.close(oldest)).transpose()?;
        }
        let values = self.partitions[partition].clone();
        let root = if self.purpose == Purpose::ChangeFeed { "_change_data/" } else { "" };
        let path = format!(
            "{root}{}{FILE_PREFIX}{}.parquet",
            partition::folder(&self.definition, &values),
            uuid::Uuid::new_v4()
        );
        let encoder = self.encoder.clone().ok_or_else(|| {
            rowtide_core::ErrorKind::Internal.error("a file was opened for no rows")
        })?;
        let (writer, upload) =
            (FileWriter::new(&encoder)?, self.output.create(&path, Durability::Durable)?);
        let add = Add {
            path: partition::to_uri(&path),
            partition_values: values,
            size: 0,
            modification_time: crate::now_millis(),
            data_change: false,
            stats: None,
            tags: None,
            deletion_vector: None,
        };
        self.files.push(NewFile { path, add, rows: 0, partition });
        Ok(OpenFile { number: self.files.len() - 1, writer, upload })
    }

    fn close(&mut self, OpenFile { number, mut writer, mut upload }: OpenFile) -> Result<()> {
        let (end, footer) = writer.finish()?;
        upload.write(end.into())?;
        let (size, stats) = (writer.size(), stats::to_log(&self.file_schema, &footer)?);
        let add = &mut self.files[number].add;
        (add.size, add.stats) = (size, Some(stats).filter(|_| self.purpose != Purpose::ChangeFeed));
        self.output.finish(upload)
    }

    /// Writes all that is left. The files are durable once the output has settled.
    pub(crate) fn finish(mut self) -> Result<Written> {
        for partition in 0..self.buckets.count() {
            if self.buckets.size(partition).0 > 0 {
                self.encode(partition, true)?;
            }
        }
        self.append_encoded(0)?;
        while let Some(open) = self.open.pop_front() {
            self.close(open)?;
        }
        let covered =
            self.files.iter().map(|file| (file.path.clone(), file.add.size, file.rows)).collect();
        let repeated = self.index.finish(
            &self.definition.layout,
            &By::key(&self.definition.layout),
            covered,
            &self.output,
            self.purpose == Purpose::NewRows,
        )?;
        Ok(Written { files: self.files, repeated })
    }
}
