//! Reads a Parquet file's footer, and chooses the Arrow types to decode its columns into.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow::datatypes::{Field, Fields};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ArrowBinaryType, ArrowStringType};
use parquet::basic::LogicalType;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetStatisticsPolicy;
use parquet::file::reader::{ChunkReader, Length};

use crate::input::Cursor;
use crate::typed::source::UUID_EXTENSION;

/// Strings are decoded as views, and statistics not at all.
pub(super) fn load(file: &Cursor) -> Result<ArrowReaderMetadata> {
    let options = ArrowReaderOptions::new()
        .with_arrow_string_type(Some(ArrowStringType::Utf8View))
        .with_arrow_binary_type(Some(ArrowBinaryType::BinaryView))
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    ArrowReaderMetadata::load(file, options)
}

/// The file's columns, with its UUIDs marked as Arrow marks them.
pub(super) fn fields(footer: &ArrowReaderMetadata) -> Fields {
    let stored = footer.parquet_schema().root_schema().get_fields();
    let fields = footer.schema().fields().iter().zip(stored).map(|(field, stored)| {
        if stored.get_basic_info().logical_type_ref() != Some(&LogicalType::Uuid) {
            return field.clone();
        }
        let marks = HashMap::from([(UUID_EXTENSION.0.to_owned(), UUID_EXTENSION.1.to_owned())]);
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
