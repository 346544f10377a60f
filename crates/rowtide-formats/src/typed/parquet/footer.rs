//! Reads a Parquet file's footer, and chooses the Arrow types to decode its columns into.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ArrowBinaryType, ArrowStringType};
use parquet::basic::{LogicalType, Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetStatisticsPolicy;
use parquet::file::reader::{ChunkReader, Length};
use rowtide_core::source::WantedColumn;
use rowtide_core::types;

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

/// The same footer, set to keep columns compact where that is welcome and the file has them so.
pub(super) fn compact(
    footer: ArrowReaderMetadata,
    wanted: &[WantedColumn],
) -> Result<ArrowReaderMetadata> {
    let (stored, groups) = (footer.parquet_schema(), footer.metadata().row_groups());
    let mut fields = footer.schema().fields().to_vec();
    let leaves: HashMap<usize, usize> =
        (0..stored.num_columns()).map(|leaf| (stored.get_column_root_idx(leaf), leaf)).collect();
    for wanted in wanted.iter().filter(|wanted| wanted.may_be_compact) {
        let (field, Some(&leaf)) = (&mut fields[wanted.index], leaves.get(&wanted.index)) else {
            continue;
        };
        // At a byte or two a row, text must have a dictionary, and that is worth keeping.
        let has_small_dictionary = || {
            let bytes = groups.iter().map(|group| group.column(leaf).uncompressed_size());
            bytes.fold(0, i64::saturating_add) / 2 < footer.metadata().file_metadata().num_rows()
        };
        let suits = match stored.column(leaf).physical_type() {
            Type::INT64 => true,
            Type::BYTE_ARRAY => field.data_type().is_string() && has_small_dictionary(),
            _ => false,
        };
        let is_as_wanted = types::storable(field.data_type()).as_ref() == Some(&wanted.data_type);
        if let Some(compact) = types::compact(&wanted.data_type).filter(|_| suits && is_as_wanted)
            && (field.data_type().is_string() || field.data_type().is_decimal())
        {
            *field = Arc::new(Field::clone(field).with_data_type(compact));
        }
    }
    if fields == footer.schema().fields().as_ref() {
        return Ok(footer);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    // A type that the reader cannot give is no fault of the file.
    Ok(ArrowReaderMetadata::try_new(footer.metadata().clone(), options).unwrap_or(footer))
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
