//! A file's statistics for the log, from those in its Parquet footer.
//!
//! Engines skip files by these bounds, so a bound that cannot be written truly is left out.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::compute::{SortOptions, cast, sort_limit};
use arrow::datatypes::{DataType, Date32Type, Float64Type, Schema, TimestampMicrosecondType};
use arrow::temporal_conversions::{date32_to_datetime, timestamp_ms_to_datetime};
use chrono::{Datelike, NaiveDateTime};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use rowtide_core::{Result, describe_value};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::log::actions::{raw_json, to_json};

/// Delta Lake's default. Each of a file's commits repeats its statistics.
pub(super) const COLUMNS_WITH_STATS: usize = 32;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Stats<'a> {
    num_records: i64,
    min_values: BTreeMap<&'a str, Box<RawValue>>,
    max_values: BTreeMap<&'a str, Box<RawValue>>,
    null_count: BTreeMap<&'a str, u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Bound {
    Lower,
    Upper,
}

/// The statistics of a file that Rowtide wrote with these columns.
pub(super) fn to_log(schema: &Schema, footer: &ParquetMetaData) -> Result<String> {
    let mut stats = Stats { num_records: footer.file_metadata().num_rows(), ..Stats::default() };
    for field in schema
        .fields()
        .iter()
        .take(COLUMNS_WITH_STATS)
        .filter(|field| !field.data_type().is_nested())
    {
        let name = field.name().as_str();
        let read = || -> Result<_, ParquetError> {
            let column =
                StatisticsConverter::try_new(name, schema, footer.file_metadata().schema_descr())?;
            let groups = footer.row_groups();
            let (nulls, nans) =
                (column.row_group_null_counts(groups)?, column.row_group_nan_counts(groups)?);
            Ok((column.row_group_mins(groups)?, column.row_group_maxes(groups)?, nulls, nans))
        };
        let Ok((least, greatest, nulls, nans)) = read() else { continue };
        let total = |counts: &UInt64Array| counts.iter().flatten().sum::<u64>();
        stats.null_count.insert(name, total(&nulls));
        // Engines disagree on where NaN sorts.
        if total(&nans) > 0 {
            continue;
        }
        for (bound, values, into) in [
            (Bound::Lower, least, &mut stats.min_values),
            (Bound::Upper, greatest, &mut stats.max_values),
        ] {
            let options = SortOptions { descending: bound == Bound::Upper, nulls_first: false };
            if let Some(json) = bound_json(&sort_limit(&values, Some(options), Some(1))?, bound)? {
                into.insert(name, raw_json(json)?);
            }
        }
    }
    to_json(&stats)
}

/// The JSON for the one value in `value`. Parquet has cut long text to a true bound already.
fn bound_json(value: &ArrayRef, bound: Bound) -> Result<Option<String>> {
    if value.is_empty() || value.is_null(0) {
        return Ok(None);
    }
    let moment = |moment: Option<NaiveDateTime>, format: &str| {
        moment
            .filter(|moment| (1..=9999).contains(&moment.year()))
            .map(|moment| format!("\"{}\"", moment.format(format)))
    };
    Ok(match value.data_type() {
        DataType::Utf8View => Some(to_json(&value.as_string_view().value(0))?),
        DataType::Date32 => {
            moment(date32_to_datetime(value.as_primitive::<Date32Type>().value(0)), "%Y-%m-%d")
        }
        DataType::Timestamp(_, zone) => {
            // The log has milliseconds, so an upper bound is rounded up.
            let micros = value.as_primitive::<TimestampMicrosecondType>().value(0);
            let millis =
                micros.div_euclid(1000) + i64::from(bound == Bound::Upper && micros % 1000 != 0);
            moment(
                timestamp_ms_to_datetime(millis),
                if zone.is_some() { "%Y-%m-%dT%H:%M:%S%.3fZ" } else { "%Y-%m-%dT%H:%M:%S%.3f" },
            )
        }
        DataType::Float32 | DataType::Float64 => {
            let number = cast(value, &DataType::Float64)?.as_primitive::<Float64Type>().value(0);
            number.is_finite().then(|| to_json(&number)).transpose()?
        }
        DataType::Boolean => Some(describe_value(value, 0)),
        exact if exact.is_numeric() => Some(describe_value(value, 0)),
        _ => None,
    })
}
