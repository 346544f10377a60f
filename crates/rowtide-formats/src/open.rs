//! Decides an input's format and hands it to that format's reader.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use rowtide_core::source::{DialectName, RowSource};
use rowtide_core::{ErrorKind, Result};

use crate::input::{Input, TextInput};
use crate::{Format, ReadOptions, debezium, text, typed};

/// Opens a file or a named pipe.
///
/// The source of a file holds no descriptor between reads, and refuses to read it once it changes.
pub fn open(path: &Path, options: &ReadOptions) -> Result<Arc<dyn RowSource>> {
    open_input(Input::of_path(path)?, options)
}

/// Opens a stream, which is first copied to an unnamed temporary file.
///
/// `name` stands for it in messages, and its extension names the format as a file's does.
pub fn open_reader(
    name: &str,
    reader: impl Read,
    options: &ReadOptions,
) -> Result<Arc<dyn RowSource>> {
    open_input(Input::spool(name, reader)?, options)
}

fn open_input(input: Input, options: &ReadOptions) -> Result<Arc<dyn RowSource>> {
    let format = match options.format.or(Format::of_path(Path::new(input.name()))) {
        Some(format) => format,
        None => format_of_content(&input, options)?,
    };
    if options.dialect == Some(DialectName::Debezium) && format != Format::Json {
        return Err(ErrorKind::Usage
            .error(format!("{} is not JSON, which Debezium events must be", input.name()))
            .with_remedy("if it is, pass --format json"));
    }
    match format {
        Format::Csv => text::csv::open(TextInput::new(input, options)?, b',', options),
        Format::Tsv => text::csv::open(TextInput::new(input, options)?, b'\t', options),
        Format::Json => open_json(TextInput::new(input, options)?, options),
        Format::Xlsx => text::xlsx::open(input.decompressed()?, options),
        Format::Parquet => typed::parquet::open(input.decompressed()?, options),
        Format::Arrow => typed::ipc::open(input.decompressed()?, options),
        Format::Sas7bdat => typed::sas::open(input.decompressed()?, options),
    }
}

fn open_json(input: TextInput, options: &ReadOptions) -> Result<Arc<dyn RowSource>> {
    let json = text::json::Json::open(input, options)?;
    match debezium::recognise(&json, options)? {
        Some(survey) => debezium::open(json, survey, options),
        None => json.into_source(options),
    }
}

fn format_of_content(input: &Input, options: &ReadOptions) -> Result<Format> {
    const ENOUGH: usize = 256;
    Ok(match input.head(ENOUGH)?.as_slice() {
        [b'P', b'A', b'R', b'1', ..] => Format::Parquet,
        [b'A', b'R', b'R', b'O', b'W', b'1', ..] | [0xff, 0xff, 0xff, 0xff, ..] => Format::Arrow,
        [b'P', b'K', 3, 4, ..] => Format::Xlsx,
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xc2, 0xea, 0x81, 0x60, ..] => Format::Sas7bdat,
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return Err(ErrorKind::BadInput
                .error(format!("{} is an old or password-protected Office file", input.name()))
                .with_remedy("save it as .xlsx without a password, or as CSV"));
        }
        _ if options.dialect == Some(DialectName::Debezium) => Format::Json,
        _ if text::json::begins(&TextInput::new(input.clone(), options)?.head(ENOUGH)?) => {
            Format::Json
        }
        _ => Format::Csv,
    })
}
