//! Cuts delimited text into rows of cells.

mod layout;
mod syntax;

use std::sync::Arc;

use rowtide_core::source::{DialectName, RowSource, Tasks, WantedColumn};
use rowtide_core::types::{BINARY, STRING};
use rowtide_core::{Error, Result};

use self::layout::Layout;
use self::syntax::{Flaw, Record, Records};
use super::blocks::{self, Block, fault_in_line};
use super::grid::{Grid, Span};
use super::source::{Table, source};
use crate::input::TextInput;
use crate::values::{Form, Rules, looks_typed};
use crate::{ReadOptions, dms};

/// The delimiters that are recognised without being named.
const DELIMITERS: [u8; 4] = *b",;\t|";

pub(crate) fn open(
    input: TextInput,
    usual_delimiter: u8,
    options: &ReadOptions,
) -> Result<Arc<dyn RowSource>> {
    let layout = Layout::of(&input, usual_delimiter, options)?;
    let names = layout.columns.names.clone();
    let rules =
        Rules { quotes_mean_text: layout.quotes_mean_text, ..Rules::new(options, layout.habit) };
    // A lone column's NULL is a blank line, unless the file lists the keys of a wider table.
    let is_lone_column = layout.fields == 1 && options.expected_columns.len() <= 1;
    let keeps_null_rows = is_lone_column || options.null_text.as_deref() == Some("");
    let is_keyless = options.destination.key.is_empty();
    let usual =
        layout.null_text.or((options.dialect == Some(DialectName::Dms)).then_some(dms::NULL_TEXT));
    let null_text = options.null_text.clone().or(usual.map(str::to_owned));
    source(Csv { input, layout, null_text, keeps_null_rows, is_keyless }, names, rules)
}

/// Whether this text would be read back as something else if it were written without quotes.
pub(crate) fn needs_quotes(text: &str) -> bool {
    let is_special = |byte: u8| DELIMITERS.contains(&byte) | matches!(byte, b'"' | b'\n' | b'\r');
    text.is_empty()
        || text.bytes().fold(false, |found, byte| found | is_special(byte))
        || text.trim().len() < text.len()
        || looks_typed(text)
}

struct Csv {
    input: TextInput,
    layout: Layout,
    null_text: Option<String>,
    keeps_null_rows: bool,
    is_keyless: bool,
}

impl Table for Csv {
    fn name(&self) -> &str {
        self.input.name()
    }

    fn grids(&self) -> Result<Tasks<'_, Grid>> {
        self.tasks(self.keeps_null_rows)
    }

    /// An export marks a row of NULLs with `""` in a column that holds no text. If it has no such
    /// column, bare delimiters are that row. A table with a key cannot have one.
    fn grids_for(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Grid>> {
        let is_all_text = wanted.len() == self.layout.fields
            && wanted.iter().all(|column| [STRING, BINARY].contains(&column.data_type));
        let is_unmarked =
            is_all_text && wanted.len() > 1 && self.is_keyless && self.layout.could_be_export;
        self.tasks(self.keeps_null_rows || is_unmarked)
    }

    fn place(&self, mark: u64) -> String {
        format!("{}, line {mark}", self.name())
    }
}

impl Csv {
    fn tasks(&self, keeps_null_rows: bool) -> Result<Tasks<'_, Grid>> {
        let Layout { body, syntax, .. } = self.layout;
        blocks::tasks(&self.input, body, syntax, move |_| {
            move |block| self.grid(block, keeps_null_rows)
        })
    }

    fn grid(&self, block: Block, keeps_null_rows: bool) -> Result<Grid> {
        let Layout { fields, syntax, ref columns, .. } = self.layout;
        let width = columns.names.len();
        let rows = (block.line_ends + 1).min(block.text.len() / fields + 1);
        let mut grid = Grid::new(width, rows, block.share);
        let mut records = Records::new(&block.text, syntax, block.first_line);
        while let Some(record) = records.next(&mut grid.spans) {
            let row = &grid.spans[grid.row_start()..];
            let is_regular = row.len() == fields && fields == width && record.flaw.is_none();
            if is_regular && (row.iter().any(|span| span.form() != Form::Null) || keeps_null_rows) {
                grid.marks.push(record.line);
            } else {
                self.end_irregular_row(&mut grid, &record)?;
            }
        }
        let tail = records.tail;
        grid.text = block.text + &tail;
        if let Some(null_text) = &self.null_text {
            for span in &mut grid.spans {
                if span.form() == Form::Bare && span.cell(&grid.text).text == null_text {
                    *span = Span::NULL;
                }
            }
        }
        Ok(grid)
    }

    #[cold]
    fn end_irregular_row(&self, grid: &mut Grid, record: &Record) -> Result<()> {
        let Layout { fields, syntax, ref columns, .. } = self.layout;
        let (start, line, positions) = (grid.row_start(), record.line, &columns.positions);
        let row = &grid.spans[start..];
        let least = positions.last().map_or(0, |last| last + 1);
        // Old Windows programs end a file with Ctrl-Z.
        let is_layout = |byte| byte == syntax.delimiter || b" \t\x1a".contains(&byte);
        let is_stray = |&at: &usize| row[at].len() > 0 && positions.binary_search(&at).is_err();
        let reason = match record.flaw {
            Some(Flaw::OpenQuote) => return Err(open_quote(self.name(), line)),
            Some(Flaw::TextAfterQuote) => "text follows a closing quote".into(),
            None if record.text.bytes().all(is_layout) => {
                grid.spans.truncate(start);
                return Ok(());
            }
            None if row.len() < least && !record.has_line_end => {
                let fault =
                    format!("the file ends after {} of the row's {least} fields", row.len());
                return Err(fault_in_line(self.name(), line, &fault).with_remedy(CUT_OFF));
            }
            None if !(least..=fields).contains(&row.len()) => {
                let plural = if row.len() == 1 { "" } else { "s" };
                format!("it has {} field{plural} where the header has {least}", row.len())
            }
            None if let Some(at) = (0..row.len()).find(is_stray) => {
                format!("field {} has a value but no name in the header", at + 1)
            }
            None => {
                for (column, position) in positions.iter().enumerate() {
                    grid.spans[start + column] = grid.spans[start + position];
                }
                grid.marks.push(line);
                grid.spans.truncate(grid.row_start());
                return Ok(());
            }
        };
        grid.reject_row(line, record.text, reason);
        Ok(())
    }
}

const CUT_OFF: &str = "check that the file was not cut off";

fn open_quote(name: &str, line: u64) -> Error {
    fault_in_line(name, line, "a quote is opened and never closed").with_remedy(CUT_OFF)
}
