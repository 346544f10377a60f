//! Reads one Parquet file of a table, by ranges, into the table's columns.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowSelection,
    RowSelectionPolicy,
};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::arrow::{ArrowBinaryType, ArrowStringType, ProjectionMask};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMask, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder,
};
use rowtide_core::{Context, ErrorKind, Result, types};

use super::partition;
use super::reshape::{position, reshape};
use crate::definition::Definition;
use crate::log::actions::PartitionValues;
use crate::store::{Reader, Store};

/// Most footers fit in this, which saves a request.
const TAIL_BYTES: u64 = 64 << 10;

pub(crate) struct DataFile {
    path: String,
    size: u64,
    reader: Arc<dyn Reader>,
    footer: Footer,
    /// Whether the footer has the locations of all pages.
    is_located: bool,
}

pub(crate) type Footer = ArrowReaderMetadata;

/// Some of a table's columns, as one file holds them.
pub(crate) struct Projection {
    definition: Arc<Definition>,
    partition: PartitionValues,
    /// Each wanted column, with its position among those that are decoded.
    columns: Vec<(usize, Option<usize>)>,
    mask: ProjectionMask,
}

impl DataFile {
    pub(crate) fn open(store: &dyn Store, path: &str, size: u64) -> Result<Self> {
        let reader = store.open(path)?;
        let tail = size.saturating_sub(TAIL_BYTES)..size;
        let mut decoder = ParquetMetaDataPushDecoder::try_new(size)
            .map_err(damaged(path))?
            .with_page_index_policy(PageIndexPolicy::Skip);
        decoder.push_range(tail.clone(), reader.read(tail)?).map_err(damaged(path))?;
        let footer =
            arrow_footer(decode_footer(decoder, &*reader, path)?).map_err(damaged(path))?;
        Ok(Self { path: path.into(), size, reader, footer, is_located: false })
    }

    /// Opens it again, without reading anything. The footer has the locations of all pages.
    pub(crate) fn with_footer(
        store: &dyn Store,
        path: &str,
        size: u64,
        footer: Footer,
    ) -> Result<Self> {
        Ok(Self { path: path.into(), size, reader: store.open(path)?, footer, is_located: true })
    }

    pub(crate) fn into_footer(self) -> Footer {
        self.footer
    }

    pub(crate) fn metadata(&self) -> &ParquetMetaData {
        self.footer.metadata()
    }

    /// The columns as the file has them.
    pub(crate) fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    pub(crate) fn rows(&self) -> u64 {
        self.metadata().file_metadata().num_rows() as u64
    }

    /// For each row group, its rows' numbers in the file.
    pub(crate) fn row_groups(&self) -> Vec<Range<u64>> {
        let rows = |end: &mut u64, rows: u64| {
            *end += rows;
            Some(*end - rows..*end)
        };
        self.metadata()
            .row_groups()
            .iter()
            .map(|group| group.num_rows() as u64)
            .scan(0, rows)
            .collect()
    }

    /// About how many bytes its footer takes with the locations of all pages.
    pub(crate) fn located_bytes(&self) -> usize {
        let chunks = self.metadata().row_groups().iter().flat_map(|group| group.columns());
        let stored: i32 = chunks.filter_map(|chunk| chunk.offset_index_length()).sum();
        self.metadata().memory_size() + 3 * stored as usize
    }

    /// Where the file has one of the table's columns, if it does.
    pub(crate) fn position(&self, definition: &Definition, column: usize) -> Option<usize> {
        let (field, by_id) =
            (definition.physical.get(column)?, definition.settings.maps_columns_by_id);
        position(self.schema().fields(), field, by_id)
            .filter(|_| !definition.partition.contains(&column))
    }

    pub(crate) fn project(
        &self,
        definition: &Arc<Definition>,
        partition: &PartitionValues,
        columns: &[usize],
    ) -> Projection {
        let root = |column| self.position(definition, column);
        let mut roots: Vec<usize> = columns.iter().filter_map(|&column| root(column)).collect();
        roots.sort_unstable();
        Projection {
            definition: definition.clone(),
            partition: partition.clone(),
            columns: columns
                .iter()
                .map(|&column| {
                    (column, root(column).and_then(|own| roots.binary_search(&own).ok()))
                })
                .collect(),
            mask: ProjectionMask::roots(self.footer.parquet_schema(), roots),
        }
    }

    /// Loads the page locations of these row groups, so that reading a few rows skips the other pages.
    pub(crate) fn with_page_locations(
        self,
        groups: &[usize],
        projection: &Projection,
    ) -> Result<Self> {
        if self.is_located {
            return Ok(self);
        }
        let Self { path, size, reader, footer, .. } = self;
        let leaves = (0..footer.parquet_schema().num_columns())
            .filter(|&leaf| projection.mask.leaf_included(leaf));
        let wanted = ColumnChunkMask::row_groups_and_columns(groups.iter().copied(), leaves);
        let metadata = footer.metadata().clone();
        drop(footer);
        let decoder =
            ParquetMetaDataPushDecoder::try_new_with_metadata(size, Arc::unwrap_or_clone(metadata))
                .map_err(damaged(&path))?
                .with_column_index_policy(PageIndexPolicy::Skip)
                .with_offset_index_policy(PageIndexPolicy::Optional)
                .with_offset_index_mask(wanted);
        let footer =
            arrow_footer(decode_footer(decoder, &*reader, &path)?).map_err(damaged(&path))?;
        Ok(Self { path, size, reader, footer, is_located: false })
    }

    /// Reads the pages of a row group, or of some of its rows. The batches are decoded as they are taken.
    pub(crate) fn read(
        &self,
        projection: Arc<Projection>,
        group: usize,
        selection: Option<RowSelection>,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>> + Send + use<>> {
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(self.footer.clone())
            .with_row_groups(vec![group])
            .with_projection(projection.mask.clone())
            .with_batch_size(batch_rows.max(1));
        if let Some(selection) = selection {
            builder = builder
                .with_row_selection(selection)
                .with_row_selection_policy(RowSelectionPolicy::Selectors);
        }
        let mut decoder = builder.build().map_err(damaged(&self.path))?;
        let batches: Option<ParquetRecordBatchReader> = loop {
            match decoder.try_next_reader().map_err(damaged(&self.path))? {
                DecodeResult::NeedsData(ranges) => {
                    let pages = self.reader.read_ranges(&ranges)?;
                    decoder.push_ranges(ranges, pages).map_err(damaged(&self.path))?;
                }
                DecodeResult::Data(batches) => break Some(batches),
                DecodeResult::Finished => break None,
            }
        };
        let path = self.path.clone();
        Ok(batches.into_iter().flatten().map(move |batch| {
            let columns = batch
                .map_err(rowtide_core::Error::from)
                .and_then(|batch| projection.columns_of(&batch));
            columns.context(ErrorKind::Damaged, || format!("cannot read data file {path}"))
        }))
    }
}

impl Projection {
    fn columns_of(&self, decoded: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let Definition { layout, physical, partition, settings, .. } = &*self.definition;
        let column = |&(column, at): &(usize, Option<usize>)| match at {
            Some(at) => reshape(
                decoded.column(at),
                physical[column].data_type(),
                layout.data_type(column),
                settings.maps_columns_by_id,
            ),
            None if partition.contains(&column) => {
                partition::column(&physical[column], &self.partition, decoded.num_rows())
            }
            None => Ok(new_null_array(layout.data_type(column), decoded.num_rows())),
        };
        self.columns.iter().map(column).collect()
    }

    /// About how many bytes a row group takes once it is decoded.
    pub(crate) fn decoded_bytes(&self, file: &DataFile, group: usize) -> usize {
        let chunks = file.metadata().row_group(group).columns().iter().enumerate();
        let bytes = chunks.filter(|(leaf, _)| self.mask.leaf_included(*leaf)).map(|(_, chunk)| {
            16 * chunk.num_values()
                + chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size())
        });
        bytes.sum::<i64>() as usize
    }
}

fn damaged(path: &str) -> impl FnOnce(ParquetError) -> rowtide_core::Error {
    move |cause| ErrorKind::Damaged.error(format!("cannot read data file {path}")).with_cause(cause)
}

fn decode_footer(
    mut decoder: ParquetMetaDataPushDecoder,
    reader: &dyn Reader,
    path: &str,
) -> Result<ParquetMetaData> {
    loop {
        match decoder.try_decode().map_err(damaged(path))? {
            DecodeResult::NeedsData(ranges) => {
                let bytes = reader.read_ranges(&ranges)?;
                decoder.push_ranges(ranges, bytes).map_err(damaged(path))?;
            }
            DecodeResult::Data(metadata) => return Ok(metadata),
            DecodeResult::Finished => {
                return Err(ErrorKind::Internal.error("a footer was read twice"));
            }
        }
    }
}

fn arrow_footer(metadata: ParquetMetaData) -> Result<ArrowReaderMetadata, ParquetError> {
    let options = ArrowReaderOptions::new()
        .with_skip_arrow_metadata(true)
        .with_arrow_string_type(Some(ArrowStringType::Utf8View))
        .with_arrow_binary_type(Some(ArrowBinaryType::BinaryView));
    let metadata = Arc::new(metadata);
    let footer = ArrowReaderMetadata::try_new(metadata.clone(), options.clone())?;
    if footer
        .parquet_schema()
        .columns()
        .iter()
        .all(|leaf| leaf.physical_type() != PhysicalType::INT96)
    {
        return Ok(footer);
    }
    // Spark's old timestamps would overflow as nanoseconds. They are instants.
    let in_micros = |leaf: &DataType| match leaf {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => types::timestamp(),
        other => other.clone(),
    };
    let fields: Vec<_> =
        footer.schema().fields().iter().map(|field| types::map_leaves(field, &in_micros)).collect();
    ArrowReaderMetadata::try_new(metadata, options.with_schema(Arc::new(Schema::new(fields))))
}
