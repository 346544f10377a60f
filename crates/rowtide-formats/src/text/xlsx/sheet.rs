//! Streams a sheet's rows, with each cell spelled as text.

use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use chrono::NaiveTime;
use rowtide_core::Result;

use crate::input::{Cursor, Input, decoding};
use crate::values::json::Value;
use crate::values::{Form, clock_text};

const FORMAT: &str = "an xlsx workbook";

pub(super) struct Workbook {
    name: String,
    xlsx: Xlsx<BufReader<Cursor>>,
}

/// A row that has at least one value.
pub(super) struct SheetRow {
    pub(super) number: u64,
    /// The values, each with its column's position.
    pub(super) cells: Vec<(usize, Value<'static>)>,
}

impl Workbook {
    pub(super) fn open(input: &Input) -> Result<Self> {
        let (name, bytes) = (input.name().to_owned(), BufReader::new(input.cursor()?));
        Ok(Self { xlsx: decoding(&name, FORMAT, || Xlsx::new(bytes))?, name })
    }

    /// The sheets that hold cells, and whether each is visible.
    pub(super) fn sheets(&self) -> Vec<(String, bool)> {
        let sheets = self.xlsx.sheets_metadata().iter();
        let sheets = sheets.filter(|sheet| sheet.typ == SheetType::WorkSheet);
        sheets.map(|sheet| (sheet.name.clone(), sheet.visible == SheetVisible::Visible)).collect()
    }

    /// Visits the rows from `first_number` on, until `visit` returns `false`.
    pub(super) fn visit(
        &mut self,
        sheet: &str,
        first_number: u64,
        mut visit: impl FnMut(SheetRow) -> bool,
    ) -> Result<()> {
        decoding(&self.name, FORMAT, || -> Result<(), calamine::XlsxError> {
            let mut cells = self.xlsx.worksheet_cells_reader(sheet)?;
            let mut row: Option<SheetRow> = None;
            while let Some(cell) = cells.next_cell()? {
                let (number, position) =
                    (u64::from(cell.get_position().0) + 1, cell.get_position().1);
                let value = spelled(cell.get_value());
                if number < first_number || value.text.is_empty() {
                    continue;
                }
                if row.take_if(|row| row.number != number).is_some_and(|full| !visit(full)) {
                    return Ok(());
                }
                let row = row.get_or_insert_with(|| SheetRow { number, cells: Vec::new() });
                row.cells.push((position as usize, value));
            }
            row.map(visit);
            Ok(())
        })
    }
}

fn spelled(cell: &DataRef) -> Value<'static> {
    let (text, form) = match cell {
        DataRef::Empty => return Value::NULL,
        DataRef::Int(number) => (number.to_string(), Form::Native),
        DataRef::Float(number) if number.abs() >= 1e21 => (format!("{number:e}"), Form::Native),
        DataRef::Float(number) => (number.to_string(), Form::Native),
        DataRef::Bool(truth) => (truth.to_string(), Form::Native),
        DataRef::DateTime(serial) => (spelled_time(serial), Form::Native),
        DataRef::DateTimeIso(text) => (text.clone(), Form::Native),
        DataRef::String(text) | DataRef::DurationIso(text) => (text.clone(), Form::String),
        DataRef::SharedString(text) => ((*text).to_owned(), Form::String),
        DataRef::Error(error) => (error.to_string(), Form::String),
    };
    Value { text: text.into(), form }
}

fn spelled_time(serial: &ExcelDateTime) -> String {
    const MILLIS_PER_DAY: f64 = 86_400_000.0;
    let days = serial.as_f64();
    if serial.is_duration() || (0.0..1.0).contains(&days) {
        return clock_text((days * MILLIS_PER_DAY).round() / 1000.0);
    }
    match serial.as_datetime() {
        Some(moment) if moment.time() == NaiveTime::MIN => moment.date().to_string(),
        Some(moment) => moment.to_string(),
        None => days.to_string(),
    }
}
