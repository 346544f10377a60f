//! Encodes row groups, with the columns in parallel, and strings them into Parquet files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, StringViewArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, SchemaDescriptor};
use rayon::prelude::*;

use crate::fingerprint::fingerprints;
use crate::{Error, ErrorKind, Result};

/// The rows that are looked at to choose a column's encoding.
const SAMPLE_ROWS: usize = 1024;

/// Fetching one row also decodes its column's dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;

/// On average. A small page of such texts, as of names and addresses, hardly shrinks.
const SHORT_TEXT_BYTES: usize = 24;

/// For fewer rows, dictionaries and differences cost more to set up than they save.
const FEW_ROWS: usize = 256;

fn failed(cause: ParquetError) -> Error {
    ErrorKind::Internal.error("cannot encode rows as Parquet").with_cause(cause)
}

/// What a file is written for.
#[derive(Clone, Copy)]
pub struct Style {
    /// The most rows in a page.
    pub page_rows: usize,
    /// So many of the first columns get bounds.
    pub columns_with_stats: usize,
    /// Whether whole numbers may be stored as differences, which old engines cannot read.
    pub packs_integers: bool,
    /// Whether short texts are left uncompressed, so that one can be read without its whole page.
    pub leaves_short_text: bool,
}

/// How one write encodes its rows.
pub struct Encoder {
    /// For each column, whether it is text with a dictionary.
    repeats_text: Vec<bool>,
    schema: SchemaRef,
    parquet_schema: SchemaDescriptor,
    properties: WriterPropertiesPtr,
    factory: ArrowRowGroupWriterFactory,
    factory_for_few: ArrowRowGroupWriterFactory,
}

/// Rows that are ready for a [`FileWriter`].
pub struct RowGroup(Vec<ArrowColumnChunk>);

impl Encoder {
    /// Chooses each column's encoding by its values in `sample`.
    pub fn new(schema: SchemaRef, sample: &[ArrayRef], style: Style) -> Result<Self> {
        let Style { page_rows, columns_with_stats, packs_integers, leaves_short_text } = style;
        let mut properties = WriterProperties::builder()
            .set_created_by(concat!("rowtide version ", env!("CARGO_PKG_VERSION")).into())
            .set_compression(Compression::SNAPPY)
            .set_data_page_row_count_limit(page_rows)
            .set_write_batch_size(page_rows)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let flat =
            || schema.fields().iter().enumerate().filter(|(_, own)| !own.data_type().is_nested());
        let path_of = |field: &FieldRef| ColumnPath::new(vec![field.name().clone()]);
        for (_, field) in flat().filter(|(at, _)| *at >= columns_with_stats) {
            properties =
                properties.set_column_statistics_enabled(path_of(field), EnabledStatistics::None);
        }
        let for_few = Arc::new(properties.clone().set_dictionary_enabled(false).build());
        let mut repeats_text = vec![false; sample.len()];
        for (at, field) in flat() {
            let path = path_of(field);
            // Hashing values into a dictionary that will overflow is the costliest mistake here.
            let has_dictionary = repeats_often(&sample[at])?;
            properties = properties.set_column_dictionary_enabled(path.clone(), has_dictionary);
            repeats_text[at] = has_dictionary && *field.data_type() == DataType::Utf8View;
            let packing = match sample[at].as_string_view_opt() {
                Some(texts) => (leaves_short_text && is_short(texts))
                    .then_some(Encoding::DELTA_LENGTH_BYTE_ARRAY),
                None => (packs_integers && is_stored_as_integer(field.data_type()))
                    .then_some(Encoding::DELTA_BINARY_PACKED),
            };
            if let Some(packing) = packing.filter(|_| !has_dictionary) {
                properties = properties
                    .set_column_encoding(path.clone(), packing)
                    .set_column_compression(path, Compression::UNCOMPRESSED);
            }
        }
        let properties = Arc::new(properties.build());
        let parquet_schema = ArrowSchemaConverter::new().convert(&schema).map_err(failed)?;
        let factory = |properties| {
            let model = SerializedFileWriter::new(
                std::io::sink(),
                parquet_schema.root_schema_ptr(),
                properties,
            )?;
            ArrowRowGroupWriterFactory::try_new(&model, schema.clone())
        };
        let factory_for_few = factory(for_few).map_err(failed)?;
        let factory = factory(properties.clone()).map_err(failed)?;
        Ok(Self { repeats_text, schema, parquet_schema, properties, factory, factory_for_few })
    }

    /// The files' columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// One row group of these batches of columns.
    pub fn encode(&self, batches: &[Vec<ArrayRef>]) -> Result<RowGroup> {
        let is_few =
            batches.iter().filter_map(|own| own.first()).map(|own| own.len()).sum::<usize>()
                < FEW_ROWS;
        let factory = if is_few { &self.factory_for_few } else { &self.factory };
        let mut writers: Vec<Vec<ArrowColumnWriter>> =
            self.repeats_text.iter().map(|_| Vec::new()).collect();
        for (leaf, writer) in
            factory.create_column_writers(0).map_err(failed)?.into_iter().enumerate()
        {
            writers[self.parquet_schema.get_column_root_idx(leaf)].push(writer);
        }
        let encode_column =
            |(at, mut writers): (usize, Vec<ArrowColumnWriter>)| -> Result<Vec<ArrowColumnChunk>> {
                let field = self.schema.field(at);
                for batch in batches {
                    let values = match self.repeats_text[at] && !is_few {
                        true => as_dictionary(batch[at].as_string_view())?,
                        false => batch[at].clone(),
                    };
                    let leaves = compute_leaves(field, &values).map_err(failed)?;
                    writers
                        .iter_mut()
                        .zip(&leaves)
                        .try_for_each(|(writer, leaf)| writer.write(leaf))
                        .map_err(failed)?;
                }
                writers.into_iter().map(|writer| writer.close().map_err(failed)).collect()
            };
        let columns: Vec<_> = writers
            .into_par_iter()
            .enumerate()
            .with_min_len(if is_few { usize::MAX } else { 1 })
            .with_max_len(1)
            .map(encode_column)
            .collect::<Result<_>>()?;
        Ok(RowGroup(columns.into_iter().flatten().collect()))
    }
}

fn is_stored_as_integer(data_type: &DataType) -> bool {
    data_type.is_integer()
        || data_type.is_temporal()
        || matches!(data_type, DataType::Decimal128(..=18, _))
}

fn is_short(texts: &StringViewArray) -> bool {
    texts.lengths().map(|own| own as usize).sum::<usize>()
        <= SHORT_TEXT_BYTES * (texts.len() - texts.null_count())
}

/// Whether at most a quarter of an even sample of the values are distinct.
fn repeats_often(values: &ArrayRef) -> Result<bool> {
    let step = (values.len() / SAMPLE_ROWS).max(1);
    let sample = take(
        values,
        &UInt32Array::from_iter_values((0..values.len() as u32).step_by(step).take(SAMPLE_ROWS)),
        None,
    )?;
    let mut hashes = fingerprints(&[String::new()], std::slice::from_ref(&sample))?;
    hashes.sort_unstable();
    hashes.dedup();
    Ok(4 * hashes.len() <= sample.len())
}

/// Spares the Parquet writer from hashing and comparing each row's text. Equal views are equal
/// texts, and a text that gets two entries does no harm.
fn as_dictionary(texts: &StringViewArray) -> Result<ArrayRef> {
    const SLOT_BITS: u32 = 11;
    // No view is all ones, since a text is shorter than 2 GiB.
    let mut recent = vec![(u128::MAX, 0); 1 << SLOT_BITS];
    let mut entries: Vec<u128> = Vec::new();
    let entry = |&view: &u128| {
        let hash = (view as u64 ^ ((view >> 64) as u64).rotate_left(29))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut recent[(hash >> (u64::BITS - SLOT_BITS)) as usize];
        if slot.0 != view {
            *slot = (view, entries.len() as u32);
            entries.push(view);
        }
        slot.1
    };
    let keys = UInt32Array::new(texts.views().iter().map(entry).collect(), texts.nulls().cloned());
    if entries.len() > texts.len() / 4 {
        return Ok(Arc::new(texts.clone()));
    }
    let values = StringViewArray::try_new(entries.into(), texts.data_buffers().to_vec(), None)?;
    Ok(Arc::new(DictionaryArray::try_new(keys, Arc::new(values))?))
}

/// A Parquet file that is being written. Its methods give the bytes that come next.
pub struct FileWriter(SerializedFileWriter<Vec<u8>>);

impl FileWriter {
    /// For this encoder's row groups.
    pub fn new(encoder: &Encoder) -> Result<Self> {
        let (schema, properties) =
            (encoder.parquet_schema.root_schema_ptr(), encoder.properties.clone());
        SerializedFileWriter::new(Vec::new(), schema, properties).map(Self).map_err(failed)
    }

    /// Its bytes so far.
    pub fn size(&self) -> u64 {
        self.0.bytes_written() as u64
    }

    /// Adds a row group.
    pub fn append(&mut self, RowGroup(chunks): RowGroup) -> Result<Vec<u8>> {
        let bytes: u64 = chunks.iter().map(|chunk| chunk.close().bytes_written).sum();
        self.0.inner_mut().reserve(bytes as usize + (16 << 10));
        let mut group = self.0.next_row_group().map_err(failed)?;
        chunks
            .into_iter()
            .try_for_each(|chunk| chunk.append_to_row_group(&mut group))
            .map_err(failed)?;
        group.close().map_err(failed)?;
        Ok(std::mem::take(self.0.inner_mut()))
    }

    /// Ends it with its footer.
    pub fn finish(&mut self) -> Result<(Vec<u8>, ParquetMetaData)> {
        let footer = self.0.finish().map_err(failed)?;
        let mut end = std::mem::take(self.0.inner_mut());
        use_plain_float_order(&mut end, footer.file_metadata().schema_descr().num_columns());
        Ok((end, footer))
    }
}

/// Declares the bounds of floats to be in the order of their type, as all other bounds are.
///
/// The Parquet library always declares IEEE 754's total order, and readers that do not know it
/// refuse the whole file. Its bounds hold in either. `file` is the end of one with so many leaves.
fn use_plain_float_order(file: &mut [u8], leaves: usize) {
    // Each order is an empty member of a Thrift union. Their list is the footer's last field.
    const TOTAL: [u8; 3] = [0x2c, 0, 0];
    const OF_TYPE: [u8; 3] = [0x1c, 0, 0];
    const STOP_LENGTH_AND_MAGIC: usize = 9;
    let end = file.len().saturating_sub(STOP_LENGTH_AND_MAGIC);
    for order in file[..end].rchunks_exact_mut(3).take(leaves).filter(|own| **own == TOTAL) {
        order.copy_from_slice(&OF_TYPE);
    }
}
