//! Flattens Debezium's JSON change events into rows, each with an op and a position.
//!
//! `event` opens an envelope and `position` places it. `survey` finds an input's columns, and
//! `rows` fills them. Values are respelled as the text that every other format has, by the
//! `encoding` that the event's `schema` states or, without one, that the table's type implies.

mod decimal;
mod encoding;
mod event;
mod placeholder;
mod position;
mod rows;
mod schema;
mod survey;
mod time;

use std::sync::Arc;

use arrow::datatypes::DataType;
use indexmap::IndexSet;
use itertools::Itertools;
use rowtide_core::names::find_name;
use rowtide_core::source::{
    DEBEZIUM_OP, DEBEZIUM_POSITION, DEBEZIUM_TIME, DialectName, RowSource, Tasks, WantedColumn,
};
use rowtide_core::{Result, tasks};

use self::encoding::Encoding;
use self::survey::Survey;
use crate::ReadOptions;
use crate::text::grid::Grid;
use crate::text::json::Json;
use crate::text::source::{Table, source};
use crate::values::{Habit, Rules};

/// What the events of `json` hold, if it is to be read as Debezium's.
pub(crate) fn recognise(json: &Json, options: &ReadOptions) -> Result<Option<Survey>> {
    let has = |key| json.keys().contains(key);
    let is_envelope = has("op") && has("source") && (has("before") || has("after") || has("ts_ms"));
    let is_wrapped = has("payload") && (has("schema") || json.keys().len() == 1);
    let table = &options.destination.columns;
    let is_stored_whole = json.keys().iter().all(|key| find_name(table, key).is_some());
    match options.dialect {
        Some(DialectName::Debezium) => Survey::of(json).map(Some),
        None if (is_envelope || is_wrapped) && !is_stored_whole => {
            Ok(Some(Survey::of(json)?).filter(|survey| survey.is_debezium))
        }
        _ => Ok(None),
    }
}

pub(crate) fn open(
    json: Json,
    survey: Survey,
    options: &ReadOptions,
) -> Result<Arc<dyn RowSource>> {
    let key = &options.destination.key;
    let mut columns: IndexSet<String> = survey.columns.keys().cloned().collect();
    // Truncates and heartbeats name no column, but an input has to have the key.
    if columns.is_empty() {
        columns.extend(key.iter().cloned());
    }
    let mut names = columns.iter().cloned().collect_vec();
    let key = key.iter().filter_map(|name| find_name(&names, name)).collect();
    names.push(DEBEZIUM_OP.into());
    let origin = survey.origin.as_ref().filter(|_| survey.has_positions);
    names.extend(origin.map(|origin| format!("{DEBEZIUM_POSITION}{}", origin.connector)));
    names.extend(survey.has_times.then(|| DEBEZIUM_TIME.into()));
    let events = Events { json, survey, columns, key, width: names.len() };
    source(events, names, Rules::new(options, Habit::AlwaysPoint))
}

struct Events {
    json: Json,
    survey: Survey,
    /// The row's columns. The op, the position and the time follow them.
    columns: IndexSet<String>,
    key: Vec<usize>,
    width: usize,
}

impl Events {
    /// Reads the values of events without a schema as the `wanted` types imply.
    fn decode_as_wanted(&self, grid: &mut Grid, wanted: &[WantedColumn]) {
        for (position, wanted) in wanted.iter().enumerate() {
            let Some((_, column)) = self.survey.columns.get_index(wanted.index) else { continue };
            let encoding = Encoding::implied(&wanted.data_type, column.strings);
            if column.lacks_schema && !encoding.is_plain() {
                grid.respell(wanted.index, position, |cell| encoding.decode(cell));
            }
        }
    }
}

impl Table for Events {
    const IS_SPARSE: bool = true;

    fn name(&self) -> &str {
        self.json.name()
    }

    fn declared_type(&self, column: usize) -> Option<DataType> {
        self.survey.columns.get_index(column)?.1.declared.clone()
    }

    fn grids(&self) -> Result<Tasks<'_, Grid>> {
        self.json.tasks(rows::MOST_ROWS as usize * self.width, |records| Ok(self.grid(records)))
    }

    fn grids_for(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Grid>> {
        let wanted = wanted.to_vec();
        Ok(tasks::then(self.grids()?, move |mut grid| {
            self.decode_as_wanted(&mut grid, &wanted);
            Ok(grid)
        }))
    }

    fn place(&self, mark: u64) -> String {
        self.json.place(mark / rows::MOST_ROWS)
    }
}
