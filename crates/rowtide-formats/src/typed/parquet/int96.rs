//! Reads INT96, the old timestamp whose range and precision together fit no Arrow type.
//!
//! It is decoded as microseconds, which hold any year, and again as nanoseconds, which wrap around
//! but show whether the microseconds lost anything.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::nullif;
use arrow::datatypes::{
    DataType, Field, FieldRef, Fields, Schema, TimeUnit, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::schema::types::ColumnDescPtr;
use rowtide_core::Result;
use rowtide_core::source::{Chunk, Misfit};

/// The same footer, set to decode INT96 as microseconds.
pub(super) fn as_micros(
    footer: &ArrowReaderMetadata,
) -> parquet::errors::Result<ArrowReaderMetadata> {
    let leaves = footer.parquet_schema().columns();
    if leaves.iter().all(|leaf| leaf.physical_type() != Type::INT96) {
        return Ok(footer.clone());
    }
    // Spark, Hive and Impala store instants in INT96. Arrow's writers record their own zone.
    let mut entries = footer.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let is_instant = !entries.any(|entry| entry.key == ARROW_SCHEMA_META_KEY);
    let mut leaves = leaves.iter();
    let fields =
        footer.schema().fields().iter().map(|field| retyped(field, &mut leaves, is_instant));
    let options =
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Fields>())));
    ArrowReaderMetadata::try_new(footer.metadata().clone(), options)
}

fn retyped(
    field: &FieldRef,
    leaves: &mut std::slice::Iter<ColumnDescPtr>,
    is_instant: bool,
) -> FieldRef {
    use DataType::*;
    let mut inner = |field| retyped(field, leaves, is_instant);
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

/// Whether [`as_micros`] makes this column coarser than `stored` has it.
pub(super) fn may_lose_nanos(stored: &ArrowReaderMetadata, column: usize) -> bool {
    let parquet_type = &stored.parquet_schema().root_schema().get_fields()[column];
    matches!(
        stored.schema().field(column).data_type(),
        DataType::Timestamp(TimeUnit::Nanosecond, _)
    ) && parquet_type.is_primitive()
        && parquet_type.get_physical_type() == Type::INT96
}

/// Turns the values at `position` that differ from `nanos` into misfits.
pub(super) fn refuse_nanos(chunk: &mut Chunk, position: usize, nanos: &ArrayRef) -> Result<()> {
    let micros = chunk.columns[position].as_primitive::<TimestampMicrosecondType>();
    let nanos = nanos.as_primitive::<TimestampNanosecondType>();
    let lost = |row| nanos.value(row).wrapping_sub(micros.value(row).wrapping_mul(1000));
    let is_lossy: BooleanArray =
        (0..micros.len()).map(|row| micros.is_valid(row) && lost(row) != 0).collect();
    chunk.misfits.extend(is_lossy.values().set_indices().map(|row| {
        let time = micros.value_as_datetime(row).unwrap_or_default();
        let text = format!("{}{:03}", time.format("%F %T%.6f"), lost(row));
        let reason = Some("it is finer than a microsecond".into());
        Misfit { row, column: Some(position), text, reason, wider_type: None }
    }));
    chunk.columns[position] = nullif(micros, &is_lossy)?;
    Ok(())
}
