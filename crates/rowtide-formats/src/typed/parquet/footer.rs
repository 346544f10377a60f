//! Reads a Parquet file's footer, and chooses the Arrow types to decode its columns into.

use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowBinaryType, ArrowStringType};
use parquet::basic::{LogicalType, Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetStatisticsPolicy;
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescPtr;

use crate::input::Cursor;
use crate::typed::source::UUID_EXTENSION;

/// Strings are decoded as views. INT96 is decoded as microseconds, since its years can overflow
/// nanoseconds.
pub(super) fn load(file: &Cursor) -> Result<ArrowReaderMetadata> {
    let options = ArrowReaderOptions::new()
        .with_arrow_string_type(Some(ArrowStringType::Utf8View))
        .with_arrow_binary_type(Some(ArrowBinaryType::BinaryView))
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let footer = ArrowReaderMetadata::load(file, options)?;
    let leaves = footer.parquet_schema().columns();
    if leaves.iter().all(|leaf| leaf.physical_type() != Type::INT96) {
        return Ok(footer);
    }
    // Spark, Hive and Impala store instants in INT96. Arrow's writers record their own zone.
    let mut entries = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let is_instant = !entries.any(|entry| entry.key == ARROW_SCHEMA_META_KEY);
    let mut leaves = leaves.iter();
    let fields =
        footer.schema().fields().iter().map(|field| in_micros(field, &mut leaves, is_instant));
    let options =
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Fields>())));
    ArrowReaderMetadata::try_new(footer.metadata().clone(), options)
}

fn in_micros(
    field: &FieldRef,
    leaves: &mut std::slice::Iter<ColumnDescPtr>,
    is_instant: bool,
) -> FieldRef {
    use DataType::*;
    let mut inner = |field| in_micros(field, leaves, is_instant);
    let data_type = match field.data_type() {
        List(element) => List(inner(element)),
        LargeList(element) => LargeList(inner(element)),
        FixedSizeList(element, len) => FixedSizeList(inner(element), *len),
        Map(entries, is_sorted) => Map(inner(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(inner).collect()),
        leaf => match (leaves.next().map(|leaf| leaf.physical_type()), leaf) {
            (Some(Type::INT96), Timestamp(_, zone)) => {
                Timestamp(TimeUnit::Microsecond, zone.clone().or(is_instant.then(|| "UTC".into())))
            }
            _ => leaf.clone(),
        },
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// The file's columns, with its UUIDs marked as Arrow marks them.
pub(super) fn fields(footer: &ArrowReaderMetadata) -> Fields {
    let stored = footer.parquet_schema().root_schema().get_fields();
    let fields = footer.schema().fields().iter().zip(stored).map(|(field, stored)| {
        if stored.get_basic_info().logical_type_ref() != Some(&LogicalType::Uuid) {
            return field.clone();
        }
        let marks = std::collections::HashMap::from([(
            UUID_EXTENSION.0.to_owned(),
            UUID_EXTENSION.1.to_owned(),
        )]);
        Arc::new(Field::clone(field).with_metadata(marks))
    });
    fields.collect()
}

impl Length for Cursor {
    fn len(&self) -> u64 {
        self.at(0).remaining()
    }
}

/// Unlike `File`, a cursor lets threads read different columns at once.
impl ChunkReader for Cursor {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        // Only page headers are read this way.
        Ok(BufReader::with_capacity(1024, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let mut cursor = self.at(start);
        if length as u64 > cursor.remaining() {
            return Err(ParquetError::EOF(format!(
                "{length} bytes are expected at offset {start}"
            )));
        }
        let mut bytes = vec![0; length];
        cursor.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
