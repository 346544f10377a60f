//! The sizes beyond which an input is refused, set well above real files.

use std::collections::HashSet;

use rowtide_core::source::{CHUNK_BYTES, CHUNK_ROWS};
use rowtide_core::{Error, ErrorKind, Result};

/// The longest row of a text file, and so the longest field.
pub(crate) const MAX_ROW_BYTES: usize = 64 << 20;

/// Twice what a spreadsheet can hold.
pub(crate) const MAX_COLUMNS: usize = 32_768;

/// The most levels of arrays, maps and structs in one column.
pub(crate) const MAX_NESTING: usize = 32;

/// The most memory that a value takes, apart from the text of a long string.
pub(crate) const VALUE_BYTES: usize = 16;

/// How many rows of this size one chunk may hold.
pub(crate) fn rows_per_chunk(row_bytes: usize) -> usize {
    (CHUNK_BYTES / row_bytes.max(1)).clamp(1, CHUNK_ROWS)
}

/// Refuses too many columns.
pub(crate) fn check_width(input: &str, columns: usize) -> Result<()> {
    if columns <= MAX_COLUMNS {
        return Ok(());
    }
    Err(ErrorKind::BadInput.error(format!("{input} has more than {MAX_COLUMNS} columns")))
}

/// Refuses too many columns, and two columns of one name.
pub(crate) fn check_columns(input: &str, names: &[String]) -> Result<()> {
    check_width(input, names.len())?;
    let mut seen = HashSet::new();
    match names.iter().find(|name| !seen.insert(name.as_str())) {
        Some(name) => Err(ErrorKind::BadInput
            .error(format!("{input} has two columns named `{name}`"))
            .with_remedy("rename one of them in the input")),
        None => Ok(()),
    }
}

/// The refusal of a column that goes beyond [`MAX_NESTING`].
pub(crate) fn nested_too_deeply(place: &str, column: &str) -> Error {
    ErrorKind::BadInput
        .error(format!("{place}: column `{column}` is nested more than {MAX_NESTING} levels deep"))
}
