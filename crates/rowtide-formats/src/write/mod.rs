//! Writes rows out, so that reading them gives the same values.

mod binary;
mod print;
mod text;

use std::io::{self, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rowtide_core::source::Tasks;
use rowtide_core::{Error, ErrorKind, Result, parallel, tasks};

use crate::Format;

/// Writes `batches` to `out`, flushes it, and returns the number of rows.
///
/// The columns have the types of [`rowtide_core::types::storable`]. JSON is written one object a
/// line. If `out` fails, its [`io::Error`] is the direct cause of the error.
pub fn write(
    format: Format,
    schema: SchemaRef,
    batches: Tasks<'_, RecordBatch>,
    out: &mut (dyn Write + Send),
) -> Result<u64> {
    let mut out = Output { out, failure: None };
    let written = match format {
        Format::Csv => text::delimited(',', &schema, batches, &mut out),
        Format::Tsv => text::delimited('\t', &schema, batches, &mut out),
        Format::Json => text::json_lines(batches, &mut out),
        Format::Parquet => binary::parquet(schema, batches, &mut out),
        Format::Arrow => binary::ipc(&schema, batches, &mut out),
        Format::Xlsx | Format::Sas7bdat => Err(ErrorKind::Usage
            .error("xlsx and sas7bdat files can be read but not written")
            .with_remedy("use --format csv, tsv, parquet, jsonl or arrow")),
    };
    let written = written.and_then(|rows| out.flush().map(|()| rows).map_err(cannot_write));
    out.failure.map_or(written, |failure| Err(cannot_write(failure)))
}

/// Runs `prepare` on each batch in parallel and `emit` on the results in order. Counts the rows.
fn pump<'a, T: Send + 'a>(
    batches: Tasks<'a, RecordBatch>,
    prepare: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'a,
    mut emit: impl FnMut(T) -> Result<()>,
) -> Result<u64> {
    let prepared =
        tasks::then(batches, move |batch| Ok((batch.num_rows() as u64, prepare(batch)?)));
    let mut total = 0;
    parallel::in_order(parallel::cores(), prepared, |(rows, prepared)| {
        total += rows;
        emit(prepared)
    })?;
    Ok(total)
}

fn cannot_write(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    ErrorKind::Storage.error("cannot write the output").with_cause(cause)
}

/// Keeps the first failure, which the Arrow and Parquet writers would wrap in their own errors.
struct Output<'a> {
    out: &'a mut (dyn Write + Send),
    failure: Option<io::Error>,
}

impl Output<'_> {
    fn keep(&mut self, failure: io::Error) -> io::Error {
        let kind = failure.kind();
        if kind != io::ErrorKind::Interrupted {
            self.failure.get_or_insert(failure);
        }
        kind.into()
    }
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).map_err(|failure| self.keep(failure))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush().map_err(|failure| self.keep(failure))
    }
}
