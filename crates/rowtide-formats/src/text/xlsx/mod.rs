//! Cuts a workbook's sheet into rows of cells. Its cells have types, but its columns do not.

mod sheet;

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, Weak};

use itertools::Itertools;
use rowtide_core::source::{RowSource, Task, Tasks};
use rowtide_core::{ErrorKind, Result, parallel, tasks};

use self::sheet::{SheetRow, Workbook};
use super::grid::{Grid, Span};
use super::header::{self, Columns, Row, SAMPLE_ROWS};
use super::source::{Table, source};
use crate::ReadOptions;
use crate::input::{Input, pulled};
use crate::limits::{MAX_COLUMNS, VALUE_BYTES, rows_per_chunk};
use crate::values::{Habit, Rules};

/// Small enough for one grid to be parsed while the next is read.
const GRID_BYTES: usize = 1 << 20;

/// A sheet is parsed on one core, so up to this size that is done only once.
const KEPT_BYTES: usize = 64 << 20;

pub(crate) fn open(input: Input, options: &ReadOptions) -> Result<Arc<dyn RowSource>> {
    let mut workbook = Workbook::open(&input)?;
    let Sample { sheet, rows, header } = choose_sheet(input.name(), &mut workbook, options)?;
    let place = place(input.name(), &sheet, rows[header].line);
    let Columns { names, positions } =
        Columns::of(&place, &rows[header], &rows[header + 1..], options)?;
    let (first_row, null_text) = (rows[header].line + 1, options.null_text.clone());
    let table = Sheet { input, sheet, first_row, positions, null_text, kept: None };
    let table = Sheet { kept: table.all_grids(workbook)?, ..table };
    source(table, names, Rules::new(options, Habit::MostlyPoint))
}

/// The first rows of a sheet that has a header.
struct Sample {
    sheet: String,
    rows: Vec<Row>,
    header: usize,
}

impl Sample {
    fn of(workbook: &mut Workbook, sheet: &str, options: &ReadOptions) -> Result<Option<Self>> {
        let mut first_rows = Vec::new();
        workbook.visit(sheet, options.header_line.unwrap_or(1) as u64, |row| {
            first_rows.push(row);
            first_rows.len() < SAMPLE_ROWS
        })?;
        let positions =
            first_rows.iter().flat_map(|row| &row.cells).map(|(position, _)| position + 1);
        let width = positions.max().unwrap_or(0).min(MAX_COLUMNS);
        let dense = |row: &SheetRow| {
            let mut cells = vec![String::new(); width];
            for (position, value) in row.cells.iter().filter(|(position, _)| *position < width) {
                cells[*position] = value.text.trim().into();
            }
            Row { line: row.number, cells }
        };
        let rows = first_rows.iter().map(dense).filter(|row| row.filled() > 0).collect_vec();
        Ok(header::find(&rows, options).map(|header| Self { sheet: sheet.into(), rows, header }))
    }

    fn header(&self) -> &Row {
        &self.rows[self.header]
    }
}

/// The named sheet, or else the first visible one with the most of the expected columns.
fn choose_sheet(name: &str, workbook: &mut Workbook, options: &ReadOptions) -> Result<Sample> {
    let sheets = workbook.sheets();
    let remedy = || {
        let names = sheets.iter().map(|(sheet, _)| format!("`{sheet}`")).join(", ");
        format!("pass --sheet with one of {names}")
    };
    let is_candidate = |(sheet, is_visible): &&(String, bool)| match &options.sheet {
        Some(wanted) => sheet.to_lowercase() == wanted.to_lowercase(),
        None => *is_visible,
    };
    let candidates = sheets.iter().filter(is_candidate).collect_vec();
    if let (Some(wanted), []) = (&options.sheet, candidates.as_slice()) {
        let error = ErrorKind::NotFound.error(format!("{name} has no sheet `{wanted}`"));
        return Err(error.with_remedy(remedy()));
    }
    let samples = candidates.iter().map(|(sheet, _)| Sample::of(workbook, sheet, options));
    let samples: Vec<_> = samples.flatten_ok().try_collect()?;
    let has_table = samples.iter().any(|sample| sample.header().filled() > 1);
    let best = samples.into_iter().min_by_key(|sample| Reverse(sample.header().matches(options)));
    let best = best.ok_or_else(|| header::missing(name, options))?;
    if has_table && best.header().filled() == 1 && best.header().matches(options) == 0 {
        let message = format!("{name}: the first sheet, `{}`, may hold only notes", best.sheet);
        return Err(ErrorKind::BadInput.error(message).with_remedy(remedy()));
    }
    Ok(best)
}

#[derive(Clone)]
struct Sheet {
    input: Input,
    sheet: String,
    first_row: u64,
    /// Of the columns among each row's cells.
    positions: Vec<usize>,
    null_text: Option<String>,
    kept: Option<Arc<Vec<Grid>>>,
}

impl Sheet {
    /// `None` if they are too large, or another sheet's are kept: a write can have many inputs open.
    fn all_grids(&self, workbook: Workbook) -> Result<Option<Arc<Vec<Grid>>>> {
        static KEPT: Mutex<Weak<Vec<Grid>>> = Mutex::new(Weak::new());
        if parallel::lock(&KEPT).strong_count() > 0 {
            return Ok(None);
        }
        let (mut grids, mut bytes) = (Vec::new(), 0);
        self.emit_grids(workbook, &mut |grid| {
            bytes += grid.text.len() + size_of_val(grid.spans.as_slice());
            // What is kept of a rejected row is not counted.
            bytes += if grid.misfits.is_empty() { 0 } else { KEPT_BYTES };
            grids.push(grid);
            bytes <= KEPT_BYTES
        })?;
        let grids = (bytes <= KEPT_BYTES).then(|| Arc::new(grids));
        Ok(grids.inspect(|own| *parallel::lock(&KEPT) = Arc::downgrade(own)))
    }

    fn emit_grids(&self, mut workbook: Workbook, emit: &mut dyn FnMut(Grid) -> bool) -> Result<()> {
        let empty = || Grid::new(self.positions.len(), 0, 0.0);
        let most_rows = rows_per_chunk(self.positions.len() * VALUE_BYTES);
        let mut grid = empty();
        workbook.visit(&self.sheet, self.first_row, |row| {
            self.add_row(&mut grid, &row);
            let has_room = grid.marks.len() < most_rows && grid.text.len() < GRID_BYTES;
            has_room || emit(std::mem::replace(&mut grid, empty()))
        })?;
        if !grid.marks.is_empty() {
            emit(grid);
        }
        Ok(())
    }

    fn add_row(&self, grid: &mut Grid, row: &SheetRow) {
        let filled = || row.cells.iter().filter(|(_, value)| !value.text.trim().is_empty());
        if filled().next().is_none() {
            return;
        }
        let column_of = |position| self.positions.binary_search(position).ok();
        if let Some((position, _)) = filled().find(|(position, _)| column_of(position).is_none()) {
            let text = row.cells.iter().map(|(_, value)| &value.text).join(",");
            let reason = format!("column {} has a value but no name in the header", position + 1);
            return grid.reject_row(row.number, &text, reason);
        }
        let start = grid.row_start();
        grid.spans.resize(start + grid.width, Span::NULL);
        for (position, value) in &row.cells {
            if let Some(column) = column_of(position)
                && self.null_text.as_deref() != Some(&value.text)
            {
                grid.spans[start + column] = Span::appended(0, &mut grid.text, value.cell());
            }
        }
        grid.marks.push(row.number);
    }
}

impl Table for Sheet {
    fn name(&self) -> &str {
        self.input.name()
    }

    fn grids(&self) -> Result<Tasks<'_, Grid>> {
        if let Some(kept) = &self.kept {
            return Ok(Box::new(
                kept.iter().map(|grid| -> Task<_> { Box::new(|| Ok(grid.clone())) }),
            ));
        }
        let sheet = self.clone();
        let grids = pulled(move |emit| sheet.emit_grids(Workbook::open(&sheet.input)?, emit));
        Ok(tasks::counted(tasks::in_sequence(grids)))
    }

    fn place(&self, mark: u64) -> String {
        place(self.name(), &self.sheet, mark)
    }
}

fn place(name: &str, sheet: &str, row: u64) -> String {
    format!("{name}, sheet `{sheet}`, row {row}")
}
