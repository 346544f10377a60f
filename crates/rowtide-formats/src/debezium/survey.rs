//! Looks over all of an input's events for their table, their columns and the columns' types.

use arrow::datatypes::DataType;
use indexmap::IndexMap;
use rowtide_core::{ErrorKind, Result, parallel};

use super::encoding::Strings;
use super::event::{Event, Origin, Record};
use super::placeholder::is_placeholder;
use super::position::claims_position;
use super::schema::Schemas;
use crate::limits::check_width;
use crate::text::json::{Json, Records};
use crate::text::source::Table;
use crate::values::json::for_each_member;
use crate::values::{Form, common_type};

/// What the events have shown. Malformed ones are passed over, to be reported with their rows.
#[derive(Default)]
pub(crate) struct Survey {
    /// Whether a record is beyond doubt Debezium's, and not a row with columns of the same names.
    pub(super) is_debezium: bool,
    pub(super) origin: Option<Origin>,
    /// The first event from another table, with its mark.
    stranger: Option<(u64, Origin)>,
    first_mark: u64,
    pub(super) has_positions: bool,
    pub(super) has_times: bool,
    pub(super) columns: IndexMap<String, Column>,
}

#[derive(Default)]
pub(super) struct Column {
    /// The type that holds what all the schemas declare.
    pub(super) declared: Option<DataType>,
    /// Whether an event without a schema has this column.
    pub(super) lacks_schema: bool,
    pub(super) strings: Strings,
}

impl Column {
    fn declare(&mut self, data_type: Option<DataType>) {
        let types = self.declared.take().into_iter().chain(data_type);
        self.declared = types.reduce(|a, b| common_type(&a, &b));
    }
}

impl Survey {
    pub(super) fn of(json: &Json) -> Result<Self> {
        let mut survey = Self::default();
        let blocks = json.tasks(1, |records| Ok(Self::of_block(&records)))?;
        parallel::in_order(parallel::cores(), blocks, |block| {
            survey.merge(block);
            check_width(json.name(), survey.columns.len())
        })?;
        let Some((first, (mark, other))) = survey.origin.as_ref().zip(survey.stranger.as_ref())
        else {
            return Ok(survey);
        };
        let name = |origin: &Origin| format!("{} table `{}`", origin.connector, origin.table);
        Err(ErrorKind::BadInput
            .error(format!(
                "{}: this event is from {}, but those before it are from {}",
                json.place(*mark),
                name(other),
                name(first)
            ))
            .with_remedy("give each table's events a file of their own"))
    }

    fn of_block(records: &Records) -> Self {
        let (mut survey, mut schemas) = (Self::default(), Schemas::default());
        for (mark, text) in records.iter() {
            match Record::of(text) {
                Ok(Record::Change(event)) => {
                    if event.schema.is_none_or(|schema| schemas.get(schema).is_ok()) {
                        survey.observe_columns(&event);
                    }
                    survey.is_debezium |= event.source.text("connector").is_some()
                        || event.source.text("table").and(event.after.or(event.before)).is_some();
                    survey.has_times |= event.time().is_some();
                    survey.has_positions |= claims_position(&event);
                    event.origin().into_iter().for_each(|own| survey.observe_origin(mark, own));
                }
                Ok(Record::Notice) => survey.is_debezium |= text.contains("\"io.debezium."),
                Ok(Record::Tombstone) | Err(_) => {}
            }
        }
        for (name, encoding) in schemas.all().flatten() {
            if let Some(column) = survey.columns.get_mut(name) {
                column.declare(encoding.data_type());
            }
        }
        survey
    }

    fn observe_columns(&mut self, event: &Event) {
        for image in event.after.into_iter().chain(event.before) {
            // An image that cannot be read is reported with its row.
            let _ = for_each_member(image, |key, value| {
                let at = self.columns.get_index_of(key.trim()).unwrap_or_else(|| {
                    self.columns.insert_full(key.trim().to_owned(), Column::default()).0
                });
                let column = &mut self.columns[at];
                column.lacks_schema |= event.schema.is_none();
                if column.lacks_schema
                    && value.form == Form::String
                    && !is_placeholder(value.cell())
                {
                    column.strings.observe(&value.text);
                }
            });
        }
    }

    fn observe_origin(&mut self, mark: u64, origin: Origin) {
        match &self.origin {
            None => (self.origin, self.first_mark) = (Some(origin), mark),
            Some(own) if *own != origin && self.stranger.is_none() => {
                self.stranger = Some((mark, origin));
            }
            Some(_) => {}
        }
    }

    fn merge(&mut self, later: Self) {
        self.is_debezium |= later.is_debezium;
        self.has_positions |= later.has_positions;
        self.has_times |= later.has_times;
        let first = later.origin.map(|origin| (later.first_mark, origin));
        for (mark, origin) in first.into_iter().chain(later.stranger) {
            self.observe_origin(mark, origin);
        }
        for (name, other) in later.columns {
            let column = self.columns.entry(name).or_default();
            column.declare(other.declared);
            column.lacks_schema |= other.lacks_schema;
            column.strings.merge(other.strings);
        }
    }
}
