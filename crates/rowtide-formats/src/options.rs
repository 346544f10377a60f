//! What the user can say about an input.

use std::path::Path;
use std::str::FromStr;

use itertools::Itertools;
use rowtide_core::source::DialectName;
use rowtide_core::{Error, ErrorKind, Result};

/// A file format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Delimited text, with commas unless the file shows otherwise.
    Csv,
    /// Delimited text, with tabs unless the file shows otherwise.
    Tsv,
    /// Apache Parquet.
    Parquet,
    /// JSON objects, one a line or in one array.
    Json,
    /// Arrow IPC, as a file or a stream.
    Arrow,
    /// An Excel workbook.
    Xlsx,
    /// A SAS data set.
    Sas7bdat,
}

/// The order of the parts of a date such as `01/02/2024`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
    /// Year, month, day.
    Ymd,
}

/// The sign before a number's fraction. The other sign may group its thousands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

/// How to read an input. Whatever is left out is worked out from the input itself.
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// `--format`: overrides the file's extension.
    pub format: Option<Format>,
    /// `--encoding`: a label such as `windows-1252`. A byte-order mark overrides it.
    pub encoding: Option<String>,
    /// `--delimiter`: the ASCII character between the fields of a CSV file.
    pub delimiter: Option<u8>,
    /// `--date-order`: settles dates such as `01/02/2024`.
    pub date_order: Option<DateOrder>,
    /// `--decimal-mark`: settles numbers such as `1,234`.
    pub decimal_mark: Option<DecimalMark>,
    /// `--null-text`: a text that stands for NULL, such as `NA`.
    pub null_text: Option<String>,
    /// `--sheet`: the name of the workbook's sheet to read.
    pub sheet: Option<String>,
    /// `--header-line`: the line or sheet row with the column names, counted from 1.
    pub header_line: Option<usize>,
    /// Names that the header is likely to hold. They help to find it, its delimiter and its sheet.
    pub expected_columns: Vec<String>,
    /// The dialect whose habits the input has, if it is not to be recognised. A write sets it.
    pub dialect: Option<DialectName>,
    /// The table that the rows are for. A write sets it.
    pub destination: Destination,
}

/// What some dialects must know of a table to read changes to it.
#[derive(Debug, Clone, Default)]
pub struct Destination {
    /// Its columns in order, which a file without a header has too. Empty for a new table.
    pub columns: Vec<String>,
    /// Its key, by the input's names. Without it, an update's old image never moves a row.
    pub key: Vec<String>,
    /// The columns that the user has named and that the table need not have.
    pub unstored: Vec<String>,
    /// Those of its columns that the input has under another name.
    pub renamed: Vec<String>,
}

impl Format {
    /// The format that a file's extension names, looking through `.gz` and `.zst`.
    pub fn of_path(path: &Path) -> Option<Format> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let name = name.strip_suffix(".gz").or(name.strip_suffix(".zst")).unwrap_or(&name);
        name.rsplit_once('.')?.1.parse().ok()
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let choices = [
            ("csv", Self::Csv),
            ("tsv", Self::Tsv),
            ("parquet", Self::Parquet),
            ("json", Self::Json),
            ("jsonl", Self::Json),
            ("ndjson", Self::Json),
            ("arrow", Self::Arrow),
            ("ipc", Self::Arrow),
            ("feather", Self::Arrow),
            ("xlsx", Self::Xlsx),
            ("sas7bdat", Self::Sas7bdat),
        ];
        choose(text, "a format", &choices)
    }
}

impl FromStr for DateOrder {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        choose(text, "a date order", &[("dmy", Self::Dmy), ("mdy", Self::Mdy), ("ymd", Self::Ymd)])
    }
}

impl FromStr for DecimalMark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "." => Ok(Self::Point),
            "," => Ok(Self::Comma),
            _ => choose(text, "a decimal mark", &[("point", Self::Point), ("comma", Self::Comma)]),
        }
    }
}

fn choose<T: Copy>(text: &str, what: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|(_, choice)| *choice).ok_or_else(|| {
        let names = choices.iter().map(|(name, _)| name).join(", ");
        ErrorKind::Usage
            .error(format!("`{text}` is not {what}"))
            .with_remedy(format!("use one of {names}"))
    })
}
