//! Partition values: they are not in the data files, but text in the log.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray, UInt32Array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rowtide_core::hive::NULL_FOLDER;
use rowtide_core::{Context, ErrorKind, Result};

use crate::definition::Definition;
use crate::log::actions::PartitionValues;

const UNSAFE_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const UNSAFE_IN_URIS: &AsciiSet = &UNSAFE_IN_NAMES.remove(b'/').remove(b'=');

/// The log has the whole value, so a folder's name can stop short of the file system's limit.
const NAME_PART_BYTES: usize = 96;

/// The partition of one row, given the partition columns.
pub(crate) fn values_of(
    definition: &Definition,
    columns: &[ArrayRef],
    row: usize,
) -> Result<PartitionValues> {
    let options = FormatOptions::new()
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.6f"))
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let value = |(&column, values): (&usize, &ArrayRef)| {
        let name = definition.physical[column].name().clone();
        if values.is_null(row) {
            return Ok((name, None));
        }
        let unfit =
            || format!("a value of `{}` cannot name a partition", definition.layout.name(column));
        let text = ArrayFormatter::try_new(values, &options)?
            .value(row)
            .try_to_string()
            .context(ErrorKind::BadInput, unfit)?;
        // Java spells these out.
        let text =
            if values.data_type().is_floating() { text.replace("inf", "Infinity") } else { text };
        // Such as a date in the year 12000, which would make its whole file unreadable.
        parse(&text, values.data_type()).context(ErrorKind::BadInput, unfit)?;
        Ok((name, Some(text)))
    };
    definition.partition.iter().zip(columns).map(value).collect()
}

/// The folder of a partition, with a closing `/`. Users' text cannot leave it or hide it.
pub(crate) fn folder(definition: &Definition, values: &PartitionValues) -> String {
    let escape = |text: &str| {
        let parts = text
            .split_inclusive(|_| true)
            .map(|c| utf8_percent_encode(c, UNSAFE_IN_NAMES).to_string());
        let fits = |length: &mut usize, part: String| {
            *length += part.len();
            (*length <= NAME_PART_BYTES).then_some(part)
        };
        parts.scan(0, fits).collect::<String>()
    };
    let level = |&column: &usize| {
        let name = definition.physical[column].name();
        let value = values.get(name).and_then(Option::as_deref).map_or(NULL_FOLDER.into(), escape);
        format!("{}={value}/", escape(name).trim_start_matches(['_', '.']))
    };
    definition.partition.iter().map(level).collect()
}

/// A path as the log holds it.
pub(crate) fn to_uri(path: &str) -> String {
    utf8_percent_encode(path, UNSAFE_IN_URIS).to_string()
}

/// A partition column of `rows` rows. `field` has the physical name.
pub(crate) fn column(field: &Field, values: &PartitionValues, rows: usize) -> Result<ArrayRef> {
    let text = values.get(field.name()).and_then(Option::as_deref).filter(|text| !text.is_empty());
    let Some(text) = text else { return Ok(new_null_array(field.data_type(), rows)) };
    Ok(take(&parse(text, field.data_type())?, &UInt32Array::from_value(0, rows), None)?)
}

/// One partition value.
fn parse(text: &str, data_type: &DataType) -> Result<ArrayRef> {
    let one: ArrayRef = Arc::new(StringViewArray::from(vec![text]));
    cast_with_options(&one, data_type, &CastOptions { safe: false, ..CastOptions::default() })
        .context(ErrorKind::Damaged, || format!("`{text}` is not a valid partition value"))
}
