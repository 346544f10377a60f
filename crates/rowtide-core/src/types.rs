//! The column types that a table can have, and their names.
//!
//! Each has exactly one Arrow form, so the rest of the code never meets dictionaries, large
//! offsets or other time units.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields, TimeUnit};
use itertools::Itertools;

use crate::{ErrorKind, Result};

/// The type `string`.
pub const STRING: DataType = DataType::Utf8View;

/// The type `binary`.
pub const BINARY: DataType = DataType::BinaryView;

/// The type `timestamp_ntz`: a wall-clock time.
pub const TIMESTAMP_NTZ: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// The type `timestamp`: an instant.
pub fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// The type `array<element>`.
pub fn array(element: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", element, true)))
}

/// The type `map<key,value>`.
pub fn map(key: DataType, value: DataType) -> DataType {
    let pair = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(pair), false)), false)
}

/// The key and value fields of a map's entries.
pub fn map_fields(entries: &Field) -> Option<(&FieldRef, &FieldRef)> {
    match entries.data_type() {
        DataType::Struct(pair) => pair.iter().collect_tuple(),
        _ => None,
    }
}

/// The column type that holds values of any Arrow type, or `None` if there is none.
pub fn storable(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 => data_type.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Date64 => Date32,
        Timestamp(_, None) => TIMESTAMP_NTZ,
        Timestamp(_, Some(_)) => timestamp(),
        Null | Utf8 | LargeUtf8 | Utf8View | Time32(_) | Time64(_) => STRING,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => BINARY,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            let digits = precision.saturating_add((*scale).min(0).unsigned_abs());
            match digits <= DECIMAL128_MAX_PRECISION {
                true => Decimal128(digits, (*scale).max(0)),
                false => STRING,
            }
        }
        Dictionary(_, values) => storable(values)?,
        RunEndEncoded(_, values) => storable(values.data_type())?,
        List(element)
        | LargeList(element)
        | ListView(element)
        | LargeListView(element)
        | FixedSizeList(element, _) => array(storable(element.data_type())?),
        Map(entries, _) => {
            let (key, value) = map_fields(entries)?;
            map(storable(key.data_type())?, storable(value.data_type())?)
        }
        Struct(fields) if !fields.is_empty() => Struct(
            fields
                .iter()
                .map(|field| Some(Field::new(field.name(), storable(field.data_type())?, true)))
                .collect::<Option<_>>()?,
        ),
        _ => return None,
    })
}

/// A smaller form of a column type, for rows that are mostly hashed and thrown away.
pub fn compact(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    match data_type {
        Utf8View => Some(Dictionary(Box::new(Int32), Box::new(Utf8))),
        Decimal128(precision @ ..=18, scale) => Some(Decimal64(*precision, *scale)),
        _ => None,
    }
}

/// A type's name, as Delta Lake spells it.
pub fn name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Boolean => "boolean".into(),
        Int8 => "byte".into(),
        Int16 => "short".into(),
        Int32 => "integer".into(),
        Int64 => "long".into(),
        Float32 => "float".into(),
        Float64 => "double".into(),
        Date32 => "date".into(),
        Timestamp(_, None) => "timestamp_ntz".into(),
        Timestamp(_, Some(_)) => "timestamp".into(),
        Utf8View => "string".into(),
        BinaryView => "binary".into(),
        Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        List(element) => format!("array<{}>", name(element.data_type())),
        Map(entries, _) => {
            let pair = map_fields(entries).into_iter().flat_map(|(key, value)| [key, value]);
            format!("map<{}>", pair.map(|field| name(field.data_type())).join(","))
        }
        Struct(fields) => {
            let mut members =
                fields.iter().map(|f| format!("{}:{}", f.name(), name(f.data_type())));
            format!("struct<{}>", members.join(","))
        }
        other => other.to_string(),
    }
}

/// The type with this Delta Lake or SQL name.
pub fn parse(text: &str) -> Result<DataType> {
    parse_name(text).ok_or_else(|| {
        ErrorKind::Usage.error(format!("`{text}` is not a column type")).with_remedy(
            "use string, long, integer, short, byte, double, float, decimal(P,S), boolean, date, \
             timestamp, timestamp_ntz, binary, array<T>, map<K,V> or struct<name:T>",
        )
    })
}

fn parse_name(text: &str) -> Option<DataType> {
    let text = text.trim();
    let (head, rest) = text.split_at(text.find(['(', '<']).unwrap_or(text.len()));
    let arguments = match rest {
        "" => Vec::new(),
        _ => split_arguments(rest[1..].strip_suffix([')', '>'])?),
    };
    Some(match (head.trim().to_lowercase().as_str(), arguments.as_slice()) {
        ("string" | "text" | "varchar" | "uuid", []) => STRING,
        ("binary" | "bytea", []) => BINARY,
        ("boolean" | "bool", []) => DataType::Boolean,
        ("byte" | "tinyint", []) => DataType::Int8,
        ("short" | "smallint", []) => DataType::Int16,
        ("integer" | "int", []) => DataType::Int32,
        ("long" | "bigint", []) => DataType::Int64,
        ("float" | "real", []) => DataType::Float32,
        ("double", []) => DataType::Float64,
        ("date", []) => DataType::Date32,
        ("timestamp" | "timestamptz", []) => timestamp(),
        ("timestamp_ntz" | "datetime", []) => TIMESTAMP_NTZ,
        ("decimal" | "numeric", [precision]) => decimal(precision, "0")?,
        ("decimal" | "numeric", [precision, scale]) => decimal(precision, scale)?,
        ("array", [element]) => array(parse_name(element)?),
        ("map", [key, value]) => map(parse_name(key)?, parse_name(value)?),
        ("struct", members @ [_, ..])
            if members
                .iter()
                .map(|own| own.split(':').next().map(crate::names::fold))
                .all_unique() =>
        {
            DataType::Struct(
                members
                    .iter()
                    .map(|member| {
                        let (name, data_type) = member.split_once(':')?;
                        Some(Field::new(name.trim(), parse_name(data_type)?, true))
                    })
                    .collect::<Option<_>>()?,
            )
        }
        _ => return None,
    })
}

fn decimal(precision: &str, scale: &str) -> Option<DataType> {
    let (precision, scale): (u8, u8) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
    let valid = (1..=DECIMAL128_MAX_PRECISION).contains(&precision) && scale <= precision;
    valid.then_some(DataType::Decimal128(precision, scale as i8))
}

/// Splits at the commas that stand outside any brackets.
pub fn split_arguments(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let at_top_level_comma = |c| {
        depth += i32::from(matches!(c, '(' | '<')) - i32::from(matches!(c, ')' | '>'));
        c == ',' && depth == 0
    };
    text.split(at_top_level_comma).collect()
}

/// The field with each type that is not nested replaced, at any depth.
pub fn map_leaves(field: &Field, replace: &dyn Fn(&DataType) -> DataType) -> Field {
    let inner = |field: &FieldRef| Arc::new(map_leaves(field, replace));
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(members) => DataType::Struct(members.iter().map(inner).collect()),
        DataType::List(element) => DataType::List(inner(element)),
        DataType::Map(entries, sorted) => DataType::Map(inner(entries), *sorted),
        leaf => replace(leaf),
    })
}
