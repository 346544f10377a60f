//! Chooses the type that holds given digits, or the values of two other types.

use arrow::datatypes::{DataType, Field, Fields};
use rowtide_core::types::{self, STRING};

/// The digits of a decimal that Parquet stores as a 64-bit integer.
const NARROW_PRECISION: u32 = 18;
pub(super) const MAX_PRECISION: u32 = 38;

/// The usual decimal with these digits before and after the mark, or as near as there is.
pub(super) fn decimal(whole_digits: u32, scale: u32) -> DataType {
    let is_narrow = whole_digits + scale <= NARROW_PRECISION;
    let precision = if is_narrow { NARROW_PRECISION } else { MAX_PRECISION };
    DataType::Decimal128(precision as u8, scale as i8)
}

/// The digits before and after the mark that an integer or decimal type can hold.
pub(super) fn digits_of(data_type: &DataType) -> Option<(u32, u32)> {
    Some(match *data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(precision, scale) => {
            let scale = u32::try_from(scale).ok()?;
            (u32::from(precision).checked_sub(scale)?, scale)
        }
        _ => return None,
    })
}

/// The type for a column that is `a` in one input and `b` in another. `Null` yields to anything.
///
/// A few pairs have no type that holds their whole ranges, such as `long` and `double`, or two
/// decimals of 38 digits. They get the nearest, and reading refuses a value that it would alter.
pub fn common_type(a: &DataType, b: &DataType) -> DataType {
    use DataType::*;
    match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        _ if a.is_signed_integer() && b.is_signed_integer() => {
            if a.primitive_width() > b.primitive_width() { a.clone() } else { b.clone() }
        }
        (Float32 | Float64, other) | (other, Float32 | Float64) if other.is_numeric() => Float64,
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
        (Timestamp(..), Timestamp(..)) => types::timestamp(),
        (List(a), List(b)) => types::array(common_type(a.data_type(), b.data_type())),
        (Struct(a), Struct(b)) => Struct(common_fields(a, b)),
        (Map(a, _), Map(b, _)) => match (types::map_fields(a), types::map_fields(b)) {
            (Some((a_key, a_value)), Some((b_key, b_value))) => types::map(
                common_type(a_key.data_type(), b_key.data_type()),
                common_type(a_value.data_type(), b_value.data_type()),
            ),
            _ => STRING,
        },
        _ => match (digits_of(a), digits_of(b)) {
            (Some(a), Some(b)) => decimal(a.0.max(b.0), a.1.max(b.1)),
            _ => STRING,
        },
    }
}

fn common_fields(a: &Fields, b: &Fields) -> Fields {
    let widened = a.iter().map(|field| {
        let other = b.find(field.name()).map_or(&DataType::Null, |(_, other)| other.data_type());
        Field::new(field.name(), common_type(field.data_type(), other), true)
    });
    let added = b.iter().filter(|field| a.find(field.name()).is_none());
    widened.chain(added.map(|field| field.as_ref().clone())).collect()
}
