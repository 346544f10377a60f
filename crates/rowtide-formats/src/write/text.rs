//! Writes CSV and JSON Lines, encoding the batches in parallel.

use std::io::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use arrow::error::ArrowError;
use rowtide_core::source::Tasks;
use rowtide_core::{ErrorKind, Result};

use super::print::{self, Printed, Printer};
use super::{Output, cannot_write, pump};
use crate::text::csv::needs_quotes;

pub(super) fn json_lines(batches: Tasks<'_, RecordBatch>, out: &mut Output) -> Result<u64> {
    let encode = move |batch: RecordBatch| {
        lines(&batch, print::object(batch.schema_ref().fields(), batch.columns())?)
    };
    pump(batches, encode, |text| out.write_all(text.as_bytes()).map_err(cannot_write))
}

pub(super) fn delimited(
    delimiter: char,
    schema: &Schema,
    batches: Tasks<'_, RecordBatch>,
    out: &mut Output,
) -> Result<u64> {
    let mut header = String::new();
    for field in schema.fields() {
        header.extend((!header.is_empty()).then_some(delimiter));
        push_text(field.name(), &mut header);
    }
    let mut emit = |text: String| out.write_all(text.as_bytes()).map_err(cannot_write);
    emit(header + "\n")?;
    let encode = move |batch: RecordBatch| {
        let columns =
            batch.columns().iter().map(|array| Ok((array.logical_nulls(), field(array)?)));
        let columns = columns.collect::<Result<Vec<_>, ArrowError>>()?;
        // A row of bare delimiters is read as a blank one, but `""` is NULL where there is no text.
        let holds_no_text = |data_type: &DataType| !data_type.is_string() && !data_type.is_binary();
        let marker = batch.columns().iter().position(|array| holds_no_text(array.data_type()));
        let marker = marker.filter(|_| columns.len() > 1);
        lines(&batch, |row, out| {
            let start = out.len();
            for (at, (nulls, print)) in columns.iter().enumerate() {
                if at > 0 {
                    out.push(delimiter);
                }
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    print(row, out)?;
                }
            }
            if let Some(marker) = marker.filter(|_| out.len() - start < columns.len()) {
                out.insert_str(start + marker, "\"\"");
            }
            Ok(())
        })
    };
    pump(batches, encode, emit)
}

fn lines(batch: &RecordBatch, print: impl Fn(usize, &mut String) -> Printed) -> Result<String> {
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        print(row, &mut text).map_err(|cause| {
            let message = "a value cannot be written as text";
            let error = ErrorKind::Unsupported.error(message);
            error.with_remedy("use --format parquet").with_cause(cause)
        })?;
        text.push('\n');
    }
    Ok(text)
}

fn field(array: &dyn Array) -> Result<Printer<'_>, ArrowError> {
    if let Some(strings) = array.as_string_view_opt() {
        return Ok(Box::new(|row, out| {
            push_text(strings.value(row), out);
            Ok(())
        }));
    }
    let print = print::bare(array)?;
    if array.data_type().is_primitive() || array.data_type() == &DataType::Boolean {
        return Ok(print);
    }
    Ok(Box::new(move |row, out| {
        let mut text = String::new();
        print(row, &mut text).map(|()| push_text(&text, out))
    }))
}

fn push_text(text: &str, out: &mut String) {
    if !needs_quotes(text) {
        out.push_str(text);
    } else if text.contains('"') {
        out.extend(["\"", &text.replace('"', "\"\""), "\""]);
    } else {
        out.extend(["\"", text, "\""]);
    }
}
