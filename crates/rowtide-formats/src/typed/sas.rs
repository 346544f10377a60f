//! Reads SAS data sets. Their numbers are all doubles, which a column's format may make dates.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Float64Builder, StringViewArray, StringViewBuilder,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, Field};
use rowtide_core::source::{Chunk, Misfit, RowSource, Tasks, WantedColumn};
use rowtide_core::types::{STRING, TIMESTAMP_NTZ};
use rowtide_core::{Result, tasks};
use sas7bdat::{
    CellValue, ColumnMeta, Dataset, LogicalType, MojibakePolicy, SasDate, SasDateTime,
    StringDecodeOptions, TemporalDecodeOptions, Utf8ValidationMode,
};

use super::source::{Decoder, TypedSource, chunk, indices};
use crate::ReadOptions;
use crate::input::{Input, decoding, pulled};
use crate::limits::{VALUE_BYTES, rows_per_chunk};
use crate::values::clock_text;

const FORMAT: &str = "SAS7BDAT";

pub(crate) fn open(input: Input, options: &ReadOptions) -> Result<Arc<dyn RowSource>> {
    let (name, dataset) = (input.name().to_owned(), dataset(&input)?);
    let fields = dataset.columns().iter().map(|column| {
        let data_type = match logical_type(column) {
            LogicalType::Integer | LogicalType::Float => DataType::Float64,
            LogicalType::Date => DataType::Date32,
            LogicalType::DateTime => TIMESTAMP_NTZ,
            LogicalType::Time | LogicalType::String | LogicalType::Bytes => STRING,
        };
        Field::new(&column.name, data_type, true)
    });
    TypedSource::new(&name, fields.collect(), Sas(input)).opened(options)
}

/// ReadStat, and so R, keeps a format's width in its name, where the library does not expect it.
fn logical_type(column: &ColumnMeta) -> LogicalType {
    let format = column.format.as_deref().unwrap_or_default().to_ascii_uppercase();
    match (column.logical_type, format.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')) {
        (LogicalType::Float, "DATE" | "DDMMYY" | "MMDDYY" | "YYMMDD" | "E8601DA") => {
            LogicalType::Date
        }
        (LogicalType::Float, "DATETIME" | "E8601DT") => LogicalType::DateTime,
        (LogicalType::Float, "TIME" | "HHMM") => LogicalType::Time,
        (known, _) => known,
    }
}

fn dataset(input: &Input) -> Result<Dataset> {
    let bytes = input.cursor()?;
    decoding(input.name(), FORMAT, || match input.path() {
        Some(path) => Dataset::open(path),
        None => Dataset::from_reader(bytes),
    })
}

struct Sas(Input);

impl Decoder for Sas {
    fn decode(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>> {
        let columns = indices(wanted);
        let input = self.0.clone();
        let chunks = pulled(move |emit| {
            let dataset = dataset(&input)?;
            decoding(input.name(), FORMAT, || scan(&dataset, &columns, emit))
        });
        Ok(tasks::in_sequence(chunks))
    }
}

fn scan(
    dataset: &Dataset,
    columns: &[usize],
    emit: &mut dyn FnMut(Chunk) -> bool,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let metadata = dataset.metadata();
    let most_rows = rows_per_chunk(metadata.row_len as usize + columns.len() * VALUE_BYTES);
    let builders =
        columns.iter().map(|&column| Builder::new(logical_type(&dataset.columns()[column])));
    let mut pending = Pending {
        builders: builders.collect(),
        rows: 0,
        rows_before: 0,
        total: metadata.row_count,
    };
    // The library would otherwise repair text, and give times as whole seconds or as plain numbers.
    let strings = StringDecodeOptions::builder()
        .utf8_validation(Utf8ValidationMode::Strict)
        .mojibake_fix(MojibakePolicy::Off);
    let times = TemporalDecodeOptions::builder()
        .decode_dates(false)
        .decode_datetimes(false)
        .decode_times(false);
    let scan =
        dataset.scan().with_string_options(strings.build()).with_temporal_options(times.build());
    let mut is_heard = true;
    scan.visit_rows(|row| {
        for (builder, &column) in pending.builders.iter_mut().zip(columns) {
            builder.append(row.get(column).unwrap_or(&CellValue::Null));
        }
        pending.rows += 1;
        is_heard = pending.rows < most_rows || emit(pending.take());
        Ok(if is_heard { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    let found = pending.rows_before + pending.rows as u64;
    let expected = metadata.row_count.saturating_sub(metadata.deleted_row_count);
    if is_heard && found < expected {
        return Err(format!("it ends after {found} of its {expected} rows").into());
    }
    if pending.rows > 0 {
        emit(pending.take());
    }
    Ok(())
}

/// The rows of the next chunk.
struct Pending {
    builders: Vec<Builder>,
    rows: usize,
    rows_before: u64,
    total: u64,
}

impl Pending {
    fn take(&mut self) -> Chunk {
        let (rows, mut misfits) = (std::mem::take(&mut self.rows), Vec::new());
        let builders = self.builders.iter_mut().enumerate();
        let columns = builders.map(|(position, builder)| builder.finish(position, &mut misfits));
        let chunk = chunk(
            columns.collect(),
            self.rows_before,
            rows,
            rows as f64 / self.total.max(1) as f64,
        );
        self.rows_before += rows as u64;
        Chunk { misfits, ..chunk }
    }
}

enum Builder {
    Text(StringViewBuilder),
    Number(LogicalType, Float64Builder),
}

impl Builder {
    fn new(logical_type: LogicalType) -> Self {
        match logical_type.is_numeric() {
            true => Self::Number(logical_type, Float64Builder::new()),
            false => Self::Text(StringViewBuilder::new()),
        }
    }

    fn append(&mut self, cell: &CellValue) {
        match self {
            // Blanks are how SAS stores a missing text.
            Self::Text(texts) => texts.append_option(cell.as_str().filter(|text| !text.is_empty())),
            Self::Number(_, numbers) => numbers.append_option(match *cell {
                CellValue::Int32(number) => Some(number.into()),
                CellValue::Int64(number) => Some(number as f64),
                _ => cell.as_f64(),
            }),
        }
    }

    fn finish(&mut self, position: usize, misfits: &mut Vec<Misfit>) -> ArrayRef {
        let (logical_type, numbers) = match self {
            Self::Text(texts) => return Arc::new(texts.finish()),
            Self::Number(logical_type, numbers) => (*logical_type, numbers.finish()),
        };
        let array: ArrayRef = match logical_type {
            LogicalType::Date => {
                Arc::new(Date32Array::from_iter(numbers.iter().map(|days| unix_days(days?))))
            }
            LogicalType::DateTime => Arc::new(TimestampMicrosecondArray::from_iter(
                numbers.iter().map(|seconds| unix_micros(seconds?)),
            )),
            LogicalType::Time => Arc::new(StringViewArray::from_iter(
                numbers.iter().map(|seconds| seconds.map(clock_text)),
            )),
            _ => return Arc::new(numbers),
        };
        for (row, number) in numbers.iter().enumerate().filter(|(row, _)| array.is_null(*row)) {
            misfits.extend(number.map(|number| Misfit {
                row,
                column: Some(position),
                text: number.to_string(),
                reason: Some(
                    "SAS formats it as a date, but it has a fraction or is out of range".into(),
                ),
                wider_type: None,
            }));
        }
        array
    }
}

fn unix_days(days: f64) -> Option<i32> {
    (f64::from(days as i32) == days).then_some(days as i32)?.checked_sub(SasDate::DAYS_SAS_TO_UNIX)
}

/// Near today, a double tells microseconds apart but nothing much finer.
fn unix_micros(seconds: f64) -> Option<i64> {
    let whole = (seconds.floor() as i64).checked_sub(SasDateTime::SECONDS_SAS_TO_UNIX)?;
    whole.checked_mul(1_000_000)?.checked_add(((seconds - seconds.floor()) * 1e6).round() as i64)
}
