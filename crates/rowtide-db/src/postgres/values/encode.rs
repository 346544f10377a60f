//! Columns in the binary form that COPY and parameters take.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::*;
use bytes::BufMut;
use rowtide_core::{ErrorKind, Result, types};

use super::{EPOCH_DAYS, EPOCH_MICROS};

/// Appends one row's value.
pub type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// The id and name of the type that takes a column's single values.
pub(super) fn scalar(data_type: &DataType) -> Option<(u32, &'static str)> {
    Some(match data_type {
        DataType::Boolean => (16, "boolean"),
        DataType::BinaryView => (17, "bytea"),
        DataType::Int64 => (20, "bigint"),
        DataType::Int8 | DataType::Int16 => (21, "smallint"),
        DataType::Int32 => (23, "integer"),
        DataType::Utf8View => (25, "text"),
        DataType::Float32 => (700, "real"),
        DataType::Float64 => (701, "double precision"),
        DataType::Date32 => (1082, "date"),
        DataType::Timestamp(_, None) => (1114, "timestamp"),
        DataType::Timestamp(_, Some(_)) => (1184, "timestamptz"),
        DataType::Decimal128(..) => (super::NUMERIC, "numeric"),
        _ => return None,
    })
}

/// The type that holds a column's values, if there is one.
pub(in crate::postgres) fn sql_type(data_type: &DataType) -> Option<String> {
    match data_type {
        DataType::Decimal128(digits, places) => Some(format!("numeric({digits},{places})")),
        DataType::List(item) if !item.data_type().is_nested() => {
            Some(sql_type(item.data_type())? + "[]")
        }
        other => Some(scalar(other)?.1.into()),
    }
}

/// Appends what `write` does, after its length.
#[inline]
pub fn with_length(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_i32(0);
    write(out);
    let length = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

fn each<'a>(values: &'a dyn Array, write: impl Fn(usize, &mut Vec<u8>) + 'a) -> Encoder<'a> {
    let nulls = values.nulls();
    Box::new(move |row, out| match nulls.is_some_and(|nulls| nulls.is_null(row)) {
        true => out.put_i32(-1),
        false => with_length(out, |out| write(row, out)),
    })
}

fn numbers<'a, T: ArrowPrimitiveType>(
    values: &'a dyn Array,
    put: impl Fn(&mut Vec<u8>, T::Native) + 'a,
) -> Encoder<'a> {
    let numbers = values.as_primitive::<T>().values();
    each(values, move |row, out| put(out, numbers[row]))
}

/// Appends a value after its length. `values` have a type that [`super::Column::data_type`] gives.
pub fn encoder(values: &dyn Array) -> Result<Encoder<'_>> {
    Ok(match values.data_type() {
        DataType::Boolean => {
            each(values, |row, out| out.put_u8(values.as_boolean().value(row).into()))
        }
        DataType::Int16 => numbers::<Int16Type>(values, Vec::put_i16),
        DataType::Int32 => numbers::<Int32Type>(values, Vec::put_i32),
        DataType::Int64 => numbers::<Int64Type>(values, Vec::put_i64),
        DataType::Float32 => numbers::<Float32Type>(values, Vec::put_f32),
        DataType::Float64 => numbers::<Float64Type>(values, Vec::put_f64),
        // A time that is too early must be refused by the server, and not become `-infinity`.
        DataType::Date32 => numbers::<Date32Type>(values, |out, days| {
            out.put_i32(match days {
                i32::MAX => i32::MAX,
                _ if days == -i32::MAX => i32::MIN,
                _ => days.saturating_sub(EPOCH_DAYS).max(-i32::MAX),
            });
        }),
        DataType::Timestamp(..) => numbers::<TimestampMicrosecondType>(values, |out, micros| {
            out.put_i64(match micros {
                i64::MAX => i64::MAX,
                _ if micros == -i64::MAX => i64::MIN,
                _ => micros.saturating_sub(EPOCH_MICROS).max(-i64::MAX),
            });
        }),
        &DataType::Decimal128(_, places) => {
            numbers::<Decimal128Type>(values, move |out, number| {
                decimal(out, number, places as u32)
            })
        }
        DataType::Utf8View => {
            let texts = values.as_string_view();
            each(values, move |row, out| out.put_slice(texts.value(row).as_bytes()))
        }
        DataType::BinaryView => {
            let bytes = values.as_binary_view();
            each(values, move |row, out| out.put_slice(bytes.value(row)))
        }
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let (item, oid, ends) =
                (encoder(lists.values())?, oid_of(lists.values())?, lists.offsets());
            each(values, move |row, out| {
                array(out, oid, ends[row] as usize..ends[row + 1] as usize, &item)
            })
        }
        other => return Err(unsupported(other)),
    })
}

/// A whole column as one parameter.
pub(in crate::postgres) fn as_array(values: &ArrayRef) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    array(&mut out, oid_of(values)?, 0..values.len(), &encoder(values)?);
    Ok(out)
}

pub(in crate::postgres) fn array(
    out: &mut Vec<u8>,
    oid: u32,
    items: std::ops::Range<usize>,
    item: &dyn Fn(usize, &mut Vec<u8>),
) {
    // One dimension that may have NULLs and counts from 1, or none if it is empty.
    let head: &[u32] =
        if items.is_empty() { &[0, 0, oid] } else { &[1, 1, oid, items.len() as u32, 1] };
    head.iter().for_each(|&own| out.put_u32(own));
    items.for_each(|at| item(at, out));
}

fn oid_of(values: &dyn Array) -> Result<u32> {
    Ok(scalar(values.data_type()).ok_or_else(|| unsupported(values.data_type()))?.0)
}

pub(super) fn unsupported(data_type: &DataType) -> rowtide_core::Error {
    ErrorKind::Internal.error(format!("cannot send a value of type {}", types::name(data_type)))
}

/// It goes as groups of four digits, which meet at the decimal point.
fn decimal(out: &mut Vec<u8>, number: i128, places: u32) {
    const NEGATIVE: u16 = 0x4000;
    // 38 digits have at most 11 groups. They are found from the last.
    let (mut groups, mut count, mut rest) = ([0u16; 11], 0, number.unsigned_abs());
    let mut digits = (places + 3) % 4 + 1;
    while rest > 0 {
        let unit = 10u128.pow(digits);
        groups[count] = (rest % unit) as u16 * 10u16.pow(4 - digits);
        (rest, count, digits) = (rest / unit, count + 1, 4);
    }
    out.put_i16(count as i16);
    out.put_i16(count as i16 - 1 - places.div_ceil(4) as i16);
    out.put_u16(if number < 0 { NEGATIVE } else { 0 });
    out.put_u16(places as u16);
    groups[..count].iter().rev().for_each(|&group| out.put_u16(group));
}
