//! Finds the header among the first rows of a CSV file or a sheet, below any titles.

use rowtide_core::{ErrorKind, Result};

use crate::ReadOptions;
use crate::values::looks_typed;

/// How many rows are looked at, beyond any that `--header-line` skips.
pub(super) const SAMPLE_ROWS: usize = 32;

/// One of the first rows that are not blank.
pub(super) struct Row {
    pub(super) line: u64,
    /// Trimmed.
    pub(super) cells: Vec<String>,
}

impl Row {
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// How many of the cells are names that the caller expects.
    pub(super) fn matches(&self, options: &ReadOptions) -> usize {
        let expected = &options.expected_columns;
        // Enough to tell a header by, without a wide table costing its width squared.
        let cells = self.cells.iter().take(256);
        cells.filter(|cell| expected.iter().any(|name| name.eq_ignore_ascii_case(cell))).count()
    }

    fn is_comment(&self) -> bool {
        self.cells.first().is_some_and(|cell| cell.starts_with('#'))
    }
}

/// The position of the header in `rows`, unless there is no such row.
///
/// Only rows that are narrower than the header are passed over, so no row of data can be.
pub(super) fn find(rows: &[Row], options: &ReadOptions) -> Option<usize> {
    if let Some(line) = options.header_line {
        return rows.iter().position(|row| row.line == line as u64);
    }
    let first = rows.first()?;
    let mut widest_above = 0;
    let mut candidates = Vec::new();
    for (at, row) in rows.iter().enumerate() {
        if row.filled() > widest_above {
            candidates.push(at);
        }
        if !row.is_comment() || row.cells.len() == rows[rows.len() - 1].cells.len() {
            widest_above = widest_above.max(row.filled());
        }
    }
    let by_names = candidates.iter().rev().map(|&at| (at, rows[at].matches(options)));
    if let Some((at, _)) = by_names.filter(|(_, count)| *count > 0).max_by_key(|(_, count)| *count)
    {
        return Some(at);
    }
    let is_title = |at: usize| {
        let (row, is_set_apart) =
            (&rows[at], rows.get(at + 1).map(|next| next.line > rows[at].line + 1));
        let is_lone = row.filled() == 1 && (row.cells.len() != 2 || !row.cells[0].is_empty());
        row.filled() < widest_above
            && (is_lone
                || row.is_comment()
                || is_set_apart == Some(true)
                || row.filled() * 2 < widest_above)
    };
    let below_titles = (0..rows.len()).find(|&at| !is_title(at));
    let has_names =
        |&at: &usize| rows[at].cells.iter().filter(|cell| looks_typed(cell)).count() == 0;
    let is_after_comments =
        |&at: &usize| first.is_comment() && rows[..at].iter().all(Row::is_comment);
    Some(below_titles.filter(|at| has_names(at) || is_after_comments(at)).unwrap_or(0))
}

/// The columns of a table: their names, and their positions among each row's cells.
pub(super) struct Columns {
    pub(super) names: Vec<String>,
    pub(super) positions: Vec<usize>,
}

impl Columns {
    /// Leaves out the columns that have neither a name nor a value in `data`.
    pub(super) fn of(
        place: &str,
        header: &Row,
        data: &[Row],
        options: &ReadOptions,
    ) -> Result<Self> {
        let mut columns = Self { names: Vec::new(), positions: Vec::new() };
        for (position, name) in header.cells.iter().enumerate() {
            let has_value = |row: &Row| {
                row.cells.len() == header.cells.len() && !row.cells[position].is_empty()
            };
            let number = position + 1;
            columns.names.push(match name.as_str() {
                "" if !data.iter().any(has_value) => continue,
                // pandas and R leave the first column, their row labels, without a name.
                "" if position == 0 || options.header_line.is_some() => format!("column{number}"),
                "" => {
                    return Err(ErrorKind::BadInput
                        .error(format!("{place}: column {number} of the header has no name"))
                        .with_remedy("name it, or say where the header is with --header-line"));
                }
                name => name.into(),
            });
            columns.positions.push(position);
        }
        Ok(columns)
    }
}

/// The error for an input in which [`find`] finds nothing.
pub(super) fn missing(name: &str, options: &ReadOptions) -> rowtide_core::Error {
    match options.header_line {
        Some(line) => ErrorKind::BadInput
            .error(format!("{name} has no header in line {line}"))
            .with_remedy("give --header-line the line with the column names, counted from 1"),
        None => ErrorKind::BadInput.error(format!("{name} is empty: it has not even a header")),
    }
}
