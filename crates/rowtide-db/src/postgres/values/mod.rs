//! The column type that holds each of PostgreSQL's, and its values from `binary` or `text`, in the
//! `form` that suits it. `encode` and `print` are the ways back.
//!
//! A type that no column type holds exactly is kept as the text that PostgreSQL prints.

mod binary;
mod encode;
mod form;
mod print;
mod text;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use rowtide_core::source::Misfit;
use rowtide_core::types;

pub use self::binary::{array_items, from_binary};
pub use self::encode::{Encoder, encoder, with_length};
pub(super) use self::encode::{array, as_array, sql_type};
pub use self::form::Block;
pub(super) use self::form::{Form, as_text};
pub use self::print::printer;
pub use self::text::{from_text, items};
pub use super::client::Parts;

/// So many years have so many days. By that, dates reach further than chrono's do.
const CALENDAR_CYCLE: (i32, i32) = (400, 146_097);

/// From 1970, where tables count from, to 2000, where PostgreSQL does.
const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * rowtide_core::Time::DAY;

/// The oid of the type `numeric`.
pub const NUMERIC: u32 = 1700;
pub(super) const UUID: u32 = 2950;

/// Binary COPY starts with a signature, flags, and the length of an extension that there is none of.
pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// The bytes that a value takes, or NULL.
pub type Cell<'a> = Option<&'a [u8]>;

/// One that a result or a table has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Of its type.
    pub oid: u32,
    /// Such as a length, or -1.
    pub modifier: i32,
}

/// Each type that has a column type of its own or is text, with its array type and its name in the catalog.
pub const TYPES: [(u32, u32, &str); 17] = [
    (16, 1000, "bool"),
    (17, 1001, "bytea"),
    (20, 1016, "int8"),
    (21, 1005, "int2"),
    (23, 1007, "int4"),
    (25, 1009, "text"),
    (114, 199, "json"),
    (700, 1021, "float4"),
    (701, 1022, "float8"),
    (1042, 1014, "bpchar"),
    (1043, 1015, "varchar"),
    (1082, 1182, "date"),
    (1114, 1115, "timestamp"),
    (1184, 1185, "timestamptz"),
    (NUMERIC, 1231, "numeric"),
    (UUID, 2951, "uuid"),
    (3802, 3807, "jsonb"),
];

/// The type of an array type's items.
pub fn item_of(array: u32) -> Option<u32> {
    TYPES.iter().find(|(_, own, _)| *own == array).map(|(item, ..)| *item)
}

impl Column {
    /// One whose values travel in this type, if there is such.
    pub fn of(name: &str, data_type: &DataType) -> Option<Self> {
        let item = if let DataType::List(item) = data_type { item.data_type() } else { data_type };
        let (oid, array, _) = TYPES
            .iter()
            .find(|(own, ..)| Some(*own) == encode::scalar(item).map(|(oid, _)| oid))?;
        let modifier = if let DataType::Decimal128(digits, places) = item {
            (i32::from(*digits) << 16 | i32::from(*places)) + 4
        } else {
            -1
        };
        Some(Self {
            name: name.into(),
            oid: if item == data_type { *oid } else { *array },
            modifier,
        })
    }

    /// The type in which its values travel.
    pub fn data_type(&self) -> DataType {
        type_of(self.oid, self.modifier)
    }

    /// The type to decode it in. Any value can be had as text.
    pub(super) fn decoded_as(&self, wanted: &DataType) -> DataType {
        if *wanted == types::STRING { types::STRING } else { self.data_type() }
    }
}

fn type_of(oid: u32, modifier: i32) -> DataType {
    match oid {
        16 => DataType::Boolean,
        17 => types::BINARY,
        20 => DataType::Int64,
        21 => DataType::Int16,
        23 => DataType::Int32,
        700 => DataType::Float32,
        701 => DataType::Float64,
        1082 => DataType::Date32,
        1114 => types::TIMESTAMP_NTZ,
        1184 => types::timestamp(),
        NUMERIC => match ((modifier - 4) >> 16, (modifier - 4) & 0xFFFF) {
            (digits @ 1..=38, places) if places <= digits => {
                DataType::Decimal128(digits as u8, places as i8)
            }
            _ => types::STRING,
        },
        _ => item_of(oid).map_or(types::STRING, |item| types::array(type_of(item, modifier))),
    }
}

/// The values that `decoded` has lost, such as a decimal's NaN or an array of two dimensions.
pub(super) fn misfits(
    cells: &[Cell],
    decoded: &ArrayRef,
    column: usize,
    is_text: bool,
) -> Vec<Misfit> {
    if decoded.null_count() == 0 {
        return Vec::new();
    }
    let lost = cells.iter().enumerate().filter(|(row, _)| decoded.is_null(*row));
    let misfit = |(row, cell): (usize, &Cell)| {
        let text = match is_text {
            true => String::from_utf8_lossy((*cell)?).into(),
            false => cell
                .map(|_| {
                    if decoded.data_type().is_numeric() {
                        "NaN"
                    } else {
                        "a time after the year 294246"
                    }
                })?
                .into(),
        };
        Some(Misfit {
            row,
            column: Some(column),
            text,
            reason: None,
            wider_type: Some(types::STRING),
        })
    };
    lost.filter_map(misfit).collect()
}
