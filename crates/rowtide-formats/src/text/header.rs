//! Finds the header among the first rows of a CSV file or a sheet, below any titles.

use std::cmp::Reverse;

use rowtide_core::{Error, ErrorKind, Result};

use crate::ReadOptions;
use crate::values::looks_typed;

/// How many rows are looked at, beyond any that `--header-line` skips.
pub(super) const SAMPLE_ROWS: usize = 32;

/// One of the first rows that are not blank.
pub(crate) struct Row {
    pub(crate) line: u64,
    /// Trimmed.
    pub(crate) cells: Vec<String>,
}

impl Row {
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// How many of the cells are names that the caller expects.
    pub(crate) fn matches(&self, options: &ReadOptions) -> usize {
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
/// Only rows that are narrower than the header are passed over.
pub(super) fn find(rows: &[Row], options: &ReadOptions) -> Option<usize> {
    match options.header_line {
        Some(line) => rows.iter().position(|row| row.line == line as u64),
        None if rows.is_empty() => None,
        None => by_names(rows, options).or_else(|| below_titles(rows)).or(Some(0)),
    }
}

/// Refuses a header that could as well be data, where no expected name settles it.
pub(super) fn check(name: &str, rows: &[Row], at: usize, options: &ReadOptions) -> Result<()> {
    let (header, data) = (&rows[at], &rows[at + 1..]);
    if options.header_line.is_some() || !options.expected_columns.is_empty() {
        return Ok(());
    }
    let starts_typed = |row: &Row| row.cells.first().is_some_and(|cell| looks_typed(cell));
    let is_under_lone_cell = rows[..at].last().is_some_and(|above| {
        above.cells.len() == 1 && !above.is_comment() && above.line + 1 == header.line
    });
    let is_all_text = !data.iter().flat_map(|row| &row.cells).any(|cell| looks_typed(cell));
    let (doubt, otherwise) = if is_under_lone_cell && is_all_text {
        (
            "could be the header below a title, or the first value of a single column",
            "name a --delimiter that the file does not hold",
        )
    } else if starts_typed(header) && data.first().is_some_and(starts_typed) {
        ("looks like data, not like column names", "add a header")
    } else {
        return Ok(());
    };
    Err(ErrorKind::BadInput
        .error(format!("{name}, line {}: this {doubt}", header.line))
        .with_remedy(format!(
            "if it is the header, pass --header-line {}; otherwise {otherwise}",
            header.line
        )))
}

/// The first row with the most expected names.
fn by_names(rows: &[Row], options: &ReadOptions) -> Option<usize> {
    let (mut widest_above, mut best) = (0, None);
    for (at, row) in rows.iter().enumerate() {
        if row.filled() > widest_above {
            let matches = row.matches(options);
            best = best.max((matches > 0).then_some((matches, Reverse(at))));
        }
        if !row.is_comment() {
            widest_above = widest_above.max(row.filled());
        }
    }
    best.map(|(_, Reverse(at))| at)
}

/// The first row that is no title, if it holds names and a table follows it.
fn below_titles(rows: &[Row]) -> Option<usize> {
    let widths = rows.iter().filter(|row| !row.is_comment());
    let (width, filled) =
        widths.map(|row| (row.cells.len(), row.filled())).max_by_key(|row| row.1)?;
    let is_title = |(row, next): (&Row, &Row)| {
        let is_lone = row.filled() == 1 && !(width == 2 && row.cells[0].is_empty());
        let is_set_apart = next.line > row.line + 1;
        (row.is_comment() && width > 1 && (row.cells.len() != width || row.filled() < filled))
            || (row.filled() < filled && (is_lone || is_set_apart || row.filled() * 2 < filled))
    };
    let at = rows.iter().zip(&rows[1..]).take_while(|&pair| is_title(pair)).count();
    let (header, data) = (&rows[at], &rows[at + 1..]);
    let is_year = |cell: &str| matches!(cell.parse(), Ok(1900..=2100));
    let has_names = header.cells.iter().all(|cell| is_year(cell) || !looks_typed(cell));
    // Otherwise one `Smith, John` in a list of names would make titles of the names above it.
    let wide_rows = data.iter().filter(|row| row.filled() > 1).count();
    let titles = rows[..at].iter().filter(|row| !row.is_comment()).count();
    let heads_table = titles == 0 || (wide_rows * 2 > data.len() && wide_rows + 1 >= titles);
    (has_names && heads_table).then_some(at)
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
pub(super) fn missing(name: &str, options: &ReadOptions) -> Error {
    match options.header_line {
        Some(line) => ErrorKind::BadInput
            .error(format!("{name} has no header in line {line}"))
            .with_remedy("give --header-line the line with the column names, counted from 1"),
        None => ErrorKind::BadInput.error(format!("{name} is empty: it has not even a header")),
    }
}
