//! Works out a CSV file's delimiter, header and habits from its first rows.

use std::cmp::Reverse;

use itertools::Itertools;
use rowtide_core::source::DialectName;
use rowtide_core::{ErrorKind, Result};

use super::syntax::{Flaw, Records, Syntax};
use super::{DELIMITERS, needs_quotes, open_quote};
use crate::input::TextInput;
use crate::limits::{MAX_ROW_BYTES, check_width};
use crate::text::blocks::{Body, count, fault_in_line, line_end_of};
use crate::text::header::{self, Columns, Row, SAMPLE_ROWS};
use crate::values::{Form, Habit};
use crate::{ReadOptions, dms};

pub(super) struct Layout {
    pub(super) syntax: Syntax,
    pub(super) body: Body,
    pub(super) columns: Columns,
    /// The fields in a row, counting the empty ones that belong to no column.
    pub(super) fields: usize,
    pub(super) habit: Habit,
    pub(super) quotes_mean_text: bool,
    /// The text for NULL, if the file itself shows it.
    pub(super) null_text: Option<&'static str>,
    /// Whether the file starts as our exports do, and not as a spreadsheet's.
    pub(super) could_be_export: bool,
}

/// The first rows, as one syntax reads them.
struct Sample {
    syntax: Syntax,
    rows: Vec<Row>,
    details: Vec<Details>,
    header: Option<usize>,
}

struct Details {
    next_offset: usize,
    next_line: u64,
    flaw: Option<Flaw>,
    has_needless_quotes: bool,
    is_padded: bool,
}

impl Layout {
    pub(super) fn of(
        input: &TextInput,
        usual_delimiter: u8,
        options: &ReadOptions,
    ) -> Result<Self> {
        let name = input.name();
        if options.delimiter.is_some_and(|byte| !byte.is_ascii() || b"\"\r\n".contains(&byte)) {
            return Err(ErrorKind::Usage
                .error("--delimiter must be an ASCII character other than a quote or a line end"));
        }
        let head = Head::of(input, options)?;
        let sample = |syntax| Sample::of(&head, syntax, options);
        if options.dialect == Some(DialectName::Dms) {
            let delimiter = options.delimiter.unwrap_or(usual_delimiter);
            let plain = sample(Syntax { delimiter, line_end: head.line_end, is_padded: false });
            if let Some(layout) = plain.headerless(name, options)? {
                return Ok(layout);
            }
        }
        let delimiters = match options.delimiter.or(head.declared_delimiter()) {
            Some(delimiter) => vec![delimiter],
            None => [usual_delimiter].into_iter().chain(DELIMITERS).unique().collect(),
        };
        // A single column of `1,5` needs one candidate that leaves its rows whole.
        let (present, absent): (Vec<_>, Vec<_>) = delimiters
            .into_iter()
            .partition(|&delimiter| head.text.as_bytes().contains(&delimiter));
        let candidates = present.into_iter().chain(absent.into_iter().take(1)).map(|delimiter| {
            let syntax = Syntax { delimiter, line_end: head.line_end, is_padded: true };
            let padded = sample(syntax);
            if padded.is_padded() { padded } else { sample(Syntax { is_padded: false, ..syntax }) }
        });
        let best = candidates.min_by_key(|sample| Reverse(sample.score(options)));
        match best.as_ref().and_then(|best| Some((best, best.header?))) {
            Some((best, header)) => {
                dms::refuse_headerless(name, &best.rows, options)?;
                header::check(name, &best.rows, header, options)?;
                best.layout(input, &head, header, options)
            }
            None => Err(header::missing(name, options)),
        }
    }
}

impl Sample {
    fn of(head: &Head, syntax: Syntax, options: &ReadOptions) -> Self {
        let mut records = Records::new(&head.text, syntax, 1);
        let (mut rows, mut details, mut spans) = (Vec::new(), Vec::new(), Vec::new());
        let first_line = match head.declared_delimiter() {
            Some(_) => options.header_line.unwrap_or(2),
            None => options.header_line.unwrap_or(1),
        };
        while rows.len() < SAMPLE_ROWS
            && let Some(record) = records.next(&mut spans)
        {
            if !record.has_line_end && !head.is_all && !rows.is_empty() {
                break;
            }
            let text = match records.tail.as_str() {
                "" => std::borrow::Cow::from(&head.text),
                tail => [&head.text, tail].concat().into(),
            };
            let cells = spans.drain(..).map(|span| span.cell(&text)).collect_vec();
            let row = Row {
                line: record.line,
                cells: cells.iter().map(|cell| cell.text.trim().to_owned()).collect(),
            };
            if row.line < first_line as u64 || (row.filled() == 0 && record.flaw.is_none()) {
                continue;
            }
            let mut quoted = cells.iter().filter(|cell| cell.form == Form::Quoted);
            details.push(Details {
                next_offset: records.position,
                next_line: records.line,
                flaw: record.flaw,
                has_needless_quotes: quoted.any(|cell| !needs_quotes(cell.text)),
                is_padded: is_padded(record.text, syntax.delimiter, cells.len()),
            });
            rows.push(row);
            records.tail.clear();
        }
        Self { syntax, header: header::find(&rows, options), rows, details }
    }

    fn is_padded(&self) -> bool {
        self.header.is_some_and(|header| self.details[header..].iter().all(|row| row.is_padded))
    }

    /// Higher is likelier.
    fn score(&self, options: &ReadOptions) -> Option<impl Ord + use<>> {
        let at = self.header?;
        let (header, width) = (&self.rows[at], self.rows[at].cells.len());
        let rows = self.rows[at..].iter().zip(&self.details[at..]);
        let regular =
            rows.filter(|(row, details)| row.cells.len() == width && details.flaw.is_none());
        let regularity = regular.count() * 100 / (self.rows.len() - at);
        let is_sound = self.details[at].flaw.is_none();
        Some((header.matches(options), is_sound, width > 1, regularity, Reverse(at), width))
    }

    /// The layout of a DMS file, unless it has a header.
    fn headerless(&self, name: &str, options: &ReadOptions) -> Result<Option<Layout>> {
        let Some(first) = self.rows.first() else { return Ok(None) };
        Ok(dms::implied_columns(name, first, options)?.map(|names| {
            let (syntax, fields) = (self.syntax, names.len());
            Layout {
                syntax,
                body: Body { offset: 0, first_line: 1, line_end: syntax.line_end, columns: fields },
                columns: Columns { names, positions: (0..fields).collect() },
                fields,
                habit: Habit::AlwaysPoint,
                quotes_mean_text: false,
                null_text: None,
                could_be_export: false,
            }
        }))
    }

    fn layout(
        &self,
        input: &TextInput,
        head: &Head,
        at: usize,
        options: &ReadOptions,
    ) -> Result<Layout> {
        let name = input.name();
        let (header, details, data) = (&self.rows[at], &self.details[at], &self.rows[at + 1..]);
        check_width(name, header.cells.len())?;
        match details.flaw {
            _ if header.cells.iter().any(|cell| cell.contains('\0')) => {
                return Err(input.malformed(header.line));
            }
            Some(Flaw::OpenQuote) => return Err(open_quote(name, header.line)),
            Some(Flaw::TextAfterQuote) => {
                return Err(fault_in_line(name, header.line, "text follows a closing quote")
                    .with_remedy("check --delimiter and --header-line"));
            }
            None => {}
        }
        let columns = Columns::of(&format!("{name}, line {}", header.line), header, data, options)?;
        // Some programs end each row of data with a delimiter, but not the header.
        let width = header.cells.len();
        let has_spare = |row: &Row| row.cells.len() == width + 1 && row.cells[width].is_empty();
        let fields = width + usize::from(!data.is_empty() && data.iter().all(has_spare));
        let habit = match self.syntax.delimiter {
            b',' => Habit::CommaSeparates,
            b';' if fields > 1 => Habit::EitherMark,
            _ => Habit::MostlyPoint,
        };
        let body = Body {
            offset: details.next_offset,
            first_line: details.next_line,
            line_end: self.syntax.line_end,
            columns: fields,
        };
        let quotes_mean_text = !self.details[at..].iter().any(|row| row.has_needless_quotes);
        let could_be_export = header.line == 1
            && quotes_mean_text
            && !self.syntax.is_padded
            && b",\t".contains(&self.syntax.delimiter)
            && !head.text[..details.next_offset].contains('\r');
        let (syntax, null_text) = (self.syntax, sql_server_null_text(header, data));
        Ok(Layout {
            syntax,
            body,
            columns,
            fields,
            habit,
            quotes_mean_text,
            null_text,
            could_be_export,
        })
    }
}

/// SQL Server's tools write NULL as a word. A change table shows that in its own columns, of which
/// none holds text and `__$end_lsn` is always NULL.
fn sql_server_null_text(header: &Row, data: &[Row]) -> Option<&'static str> {
    const WORD: &str = "NULL";
    let mut cells = data.iter().flat_map(|row| header.cells.iter().zip(&row.cells));
    cells.any(|(name, cell)| name.starts_with("__$") && cell == WORD).then_some(WORD)
}

/// Whether a space follows each delimiter, or ends the line.
fn is_padded(record: &str, delimiter: u8, fields: usize) -> bool {
    let spaced = record.as_bytes().windows(2).filter(|pair| *pair == [delimiter, b' ']).count();
    let last_is_empty = record.as_bytes().last() == Some(&delimiter);
    record.ends_with(' ') || (fields > 1 && spaced + usize::from(last_is_empty) >= fields - 1)
}

/// Enough of the file's start to hold the sample.
struct Head {
    text: String,
    is_all: bool,
    line_end: u8,
}

impl Head {
    fn of(input: &TextInput, options: &ReadOptions) -> Result<Self> {
        let lines = SAMPLE_ROWS.saturating_add(options.header_line.unwrap_or(0));
        let mut len = 8 << 10;
        loop {
            let bytes = input.head(len)?;
            let (is_all, line_end) = (bytes.len() < len, line_end_of(&bytes));
            let found = count(line_end, &bytes);
            let is_plenty = len >= 1 << 20 && found > lines - SAMPLE_ROWS + 1;
            if is_all || found > lines || is_plenty || len >= MAX_ROW_BYTES {
                let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
                // The last character may only be cut short by `len`.
                if bytes.len() - valid.len() > if is_all { 0 } else { 3 } {
                    return Err(input.malformed(1 + count(line_end, valid.as_bytes()) as u64));
                }
                if found == 0 && !is_all {
                    let fault = format!("the header is longer than {} MiB", MAX_ROW_BYTES >> 20);
                    return Err(fault_in_line(input.name(), 1, &fault));
                }
                return Ok(Self { text: valid.into(), is_all, line_end });
            }
            len = (len * 8).min(MAX_ROW_BYTES);
        }
    }

    /// Excel's first line `sep=;`.
    fn declared_delimiter(&self) -> Option<u8> {
        match self.text.strip_prefix("sep=")?.as_bytes() {
            [delimiter, b'\r' | b'\n', ..] if *delimiter != b'"' => Some(*delimiter),
            _ => None,
        }
    }
}
