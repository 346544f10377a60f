//! Cuts JSON objects into rows of cells. Each key that any object has is a column.

mod cutter;
mod model;
mod survey;
mod whole_rows;

use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Either;
use memchr::memchr_iter;
use rowtide_core::Result;
use rowtide_core::source::{RowSource, Tasks};
use serde::de::IgnoredAny;

use self::cutter::{Lines, Values};
use self::model::Model;
use self::survey::Survey;
use super::blocks::{self, Block, Body};
use super::grid::{Grid, Span};
use super::source::{Table, source};
use crate::ReadOptions;
use crate::input::TextInput;
use crate::values::json::{describe, for_each_member};
use crate::values::{Cell, Form, Habit, Profile, Rules};

/// Whether a text of unknown format begins as JSON does. A CSV header may begin with `[id]`.
pub(crate) fn begins(head: &[u8]) -> bool {
    let mut signs = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    head.starts_with(b"null\n")
        || matches!((signs.next(), signs.next()), (Some(b'{'), _) | (Some(b'['), Some(b'{' | b']')))
}

/// Lines, unless the text is an array or its first line leaves an object open.
fn is_lines(input: &TextInput) -> Result<bool> {
    let mut len = 4 << 10;
    loop {
        let head = input.head(len)?;
        let text = head.trim_ascii_start();
        let line_end = memchr::memchr2(b'\n', b'\r', text);
        let line = &text[..line_end.unwrap_or(text.len())];
        if line.contains(&0) {
            return Err(input.malformed(1));
        }
        if line.starts_with(b"[") || blocks::line_end_of(text) == b'\r' {
            return Ok(false);
        }
        match serde_json::from_slice::<IgnoredAny>(line) {
            Err(error)
                if error.is_eof() && line_end.is_none() && head.len() == len && len < 1 << 20 =>
            {
                len *= 16
            }
            Err(error) if error.is_eof() => return Ok(line_end.is_none()),
            // Objects that follow each other on one line.
            Err(_) if line.starts_with(b"{") => {
                let mut values =
                    serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
                return Ok(!matches!(values.next(), Some(Ok(_))));
            }
            _ => return Ok(true),
        }
    }
}

fn rules(options: &ReadOptions) -> Rules {
    Rules::new(options, Habit::CommaSeparates)
}

pub(crate) struct Json {
    input: TextInput,
    /// If so, a mark is a line's number. If not, it is a record's.
    is_lines: bool,
    keys: IndexSet<String>,
    profiles: Option<Vec<Profile>>,
    null_text: Option<String>,
}

/// A block, and where its records are unless they are its lines.
pub(crate) struct Records {
    pub(crate) block: Block,
    values: Option<Values>,
}

impl Records {
    /// There are no more than this.
    fn most(&self) -> usize {
        self.values.as_ref().map_or(self.block.line_ends + 1, |own| own.records.len())
    }

    /// Each record's mark and text. `null` is Kafka's tombstone, which repeats a delete.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        let text = &self.block.text;
        let records = match &self.values {
            None => {
                let ends = memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1).chain([text.len()]);
                let lines =
                    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end)..end]));
                Either::Left((self.block.first_line..).zip(lines))
            }
            Some(values) => {
                let texts = values.records.iter().map(|range| &text[range.clone()]);
                Either::Right((values.records_before + 1..).zip(texts))
            }
        };
        records.filter(|(_, record)| !matches!(record.trim_ascii(), "" | "null" | "\x1a"))
    }
}

impl Json {
    /// Reads the whole input once, since its last object may bring a new key.
    pub(crate) fn open(input: TextInput, options: &ReadOptions) -> Result<Self> {
        let (is_lines, null_text) = (is_lines(&input)?, options.null_text.clone());
        let json = Self { input, is_lines, keys: IndexSet::new(), profiles: None, null_text };
        let rules = options.destination.columns.is_empty().then(|| rules(options));
        let Survey { keys, profiles, .. } = json.survey(rules.as_ref())?;
        Ok(Self { keys, profiles, ..json })
    }

    pub(crate) fn keys(&self) -> &IndexSet<String> {
        &self.keys
    }

    /// A source with a row for each object.
    pub(crate) fn into_source(self, options: &ReadOptions) -> Result<Arc<dyn RowSource>> {
        let rules = rules(options);
        if let Some(dialect) = whole_rows::dialect(&self, options) {
            return whole_rows::open(self, dialect, rules, &options.destination);
        }
        let names = self.keys.iter().cloned().collect();
        source(self, names, rules)
    }

    /// One task for each block, sized for records that make this many `columns` of cells.
    pub(crate) fn tasks<'a, T: 'a>(
        &'a self,
        columns: usize,
        work: impl Fn(Records) -> Result<T> + Copy + Send + 'a,
    ) -> Result<Tasks<'a, T>> {
        let body = Body { offset: 0, first_line: 1, line_end: b'\n', columns };
        let parse = move |values| move |block| work(Records { block, values });
        match self.is_lines {
            true => blocks::tasks(&self.input, body, Lines, move |_| parse(None)),
            false => blocks::tasks(&self.input, body, Values::default(), move |cutter| {
                parse(Some(cutter.clone()))
            }),
        }
    }

    fn cells(&self, keys: &IndexSet<String>, records: &Records) -> Cells {
        let (text, mut tail) = (&records.block.text, String::new());
        let mut grid = Grid::new(keys.len(), records.most(), records.block.share);
        let (mut model, mut has_strangers) = (Model::default(), false);
        for (mark, record) in records.iter() {
            let start = grid.row_start();
            grid.spans.resize(start + grid.width, Span::ABSENT);
            let mut span = |cell: Cell| match cell.form {
                Form::Null => Span::NULL,
                Form::String if self.null_text.as_deref() == Some(cell.text) => Span::NULL,
                _ => Span::within(text, &mut tail, cell),
            };
            let (row, mut guess, mut repeated) = (&mut grid.spans[start..], 0, None);
            if model.cut(record, |column, cell| row[column] = span(cell)) {
                grid.marks.push(mark);
                continue;
            }
            row.fill(Span::ABSENT);
            let read = for_each_member(record, |key, value| {
                let Some(column) = column_of(keys, &key, guess) else {
                    return has_strangers = true;
                };
                if row[column].form() != Form::Absent {
                    repeated = Some(key);
                }
                row[column] = span(value.cell());
                guess = column + 1;
            });
            match (read, repeated) {
                (Ok(()), None) => {
                    grid.marks.push(mark);
                    model.learn(record, keys);
                }
                (Ok(()), Some(key)) => {
                    grid.reject_row(mark, record.trim(), format!("it has the key `{key}` twice"));
                }
                (Err(error), _) => grid.reject_row(mark, record.trim(), not_an_object(&error)),
            }
        }
        Cells { grid, tail, has_strangers }
    }
}

/// A grid that is yet to get the text of its records.
struct Cells {
    grid: Grid,
    tail: String,
    /// Whether any record has a key that is no column.
    has_strangers: bool,
}

impl Cells {
    fn into_grid(self, records: Records) -> Grid {
        Grid { text: records.block.text + &self.tail, ..self.grid }
    }
}

/// Keys mostly come in the same order, so `guess` saves hashing them.
pub(crate) fn column_of(keys: &IndexSet<String>, key: &str, guess: usize) -> Option<usize> {
    match keys.get_index(guess) {
        Some(guessed) if guessed == key => Some(guess),
        _ => keys.get_index_of(key.trim()),
    }
}

pub(crate) fn not_an_object(error: &serde_json::Error) -> String {
    format!("it is not a valid JSON object: {}", describe(error))
}

impl Table for Json {
    const IS_SPARSE: bool = true;

    fn name(&self) -> &str {
        self.input.name()
    }

    fn grids(&self) -> Result<Tasks<'_, Grid>> {
        self.tasks(self.keys.len(), |records| {
            Ok(self.cells(&self.keys, &records).into_grid(records))
        })
    }

    fn profiles(&self) -> Option<&[Profile]> {
        self.profiles.as_deref()
    }

    fn place(&self, mark: u64) -> String {
        format!("{}, {} {mark}", self.name(), if self.is_lines { "line" } else { "record" })
    }
}
