//! What a column's dates show: their precision and their order of day and month.

use arrow::datatypes::DataType;
use rowtide_core::types::{self, STRING, TIMESTAMP_NTZ};

use super::Example;
use crate::DateOrder;
use crate::values::conventions::{Ambiguity, Doubt, Rules};
use crate::values::moment::Dating;

#[derive(Debug, Clone, Default)]
pub(super) struct Dates {
    finest: Option<Precision>,
    shows_dmy: bool,
    shows_mdy: bool,
    /// The first value that needs the column to show its order.
    ambiguous: Option<Example>,
}

/// Each can stand for those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precision {
    Day,
    WallClock,
    Instant,
    Nanoseconds,
}

impl Dates {
    /// Takes note of a text, if it is a date.
    pub(super) fn observe(&mut self, text: &str, mark: u64, rules: &Rules) -> bool {
        let stated = rules.stated.date_order;
        let moment = match Dating::of(text, stated, stated.is_some()) {
            Dating::None | Dating::ShortYear => return false,
            Dating::Same(moment) => moment,
            Dating::Only(order, moment) => {
                self.shows_dmy |= order == DateOrder::Dmy;
                self.shows_mdy |= order == DateOrder::Mdy;
                moment
            }
            Dating::Either(moment) => {
                let example = || (mark, Ambiguity { text: text.into(), doubt: Doubt::DateOrder });
                self.ambiguous.get_or_insert_with(example);
                moment
            }
        };
        self.finest = self.finest.max(Some(match moment.time {
            None => Precision::Day,
            Some(time) if time.has_nanos => Precision::Nanoseconds,
            Some(time) if time.offset_seconds.is_some() => Precision::Instant,
            Some(_) => Precision::WallClock,
        }));
        true
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.finest = self.finest.max(later.finest);
        self.shows_dmy |= later.shows_dmy;
        self.shows_mdy |= later.shows_mdy;
        self.ambiguous = self.ambiguous.take().or(later.ambiguous);
    }

    pub(super) fn are_seen(&self) -> bool {
        self.finest.is_some()
    }

    pub(super) fn has_ambiguous(&self) -> bool {
        self.ambiguous.is_some()
    }

    pub(super) fn order(&self) -> Option<DateOrder> {
        match (self.shows_dmy, self.shows_mdy) {
            (true, false) => Some(DateOrder::Dmy),
            (false, true) => Some(DateOrder::Mdy),
            _ => None,
        }
    }

    pub(super) fn data_type(&self) -> Result<DataType, &Example> {
        match (self.finest, &self.ambiguous) {
            _ if self.shows_dmy && self.shows_mdy => Ok(STRING),
            (None | Some(Precision::Nanoseconds), _) => Ok(STRING),
            (_, Some(example)) if self.order().is_none() => Err(example),
            (Some(Precision::Day), _) => Ok(DataType::Date32),
            (Some(Precision::WallClock), _) => Ok(TIMESTAMP_NTZ),
            (Some(Precision::Instant), _) => Ok(types::timestamp()),
        }
    }
}
