//! Spells Debezium's and Kafka Connect's dates and times in ISO 8601.

use arrow::datatypes::DataType;
use chrono::DateTime;
use rowtide_core::types::{self, STRING, TIMESTAMP_NTZ};

use super::event::{Object, whole};
use crate::values::{Cell, Form};

const MILLIS: i64 = 1_000;
const MICROS: i64 = 1_000_000;
const NANOS: i64 = 1_000_000_000;

/// The counts at and beyond which PostgreSQL's connector means `-infinity` and `infinity`.
const INFINITIES: (i64, i64) = (-9_223_372_036_832_400_000, 9_223_372_036_825_200_000);

/// What a value tells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Meaning {
    Date,
    /// A time of day. MySQL's can be negative or beyond a day.
    Clock,
    WallTime,
    Instant,
}

/// How it is sent.
#[derive(Clone, Copy)]
enum Spelling {
    Days,
    /// A count of which this many make a second.
    Ticks(i64),
    /// ISO 8601 with a `Z` that the database's value did not have.
    FalseUtc,
    Iso,
    /// An object of years, months and so on.
    Parts,
}

#[derive(Clone, Copy)]
pub(super) struct Temporal(Meaning, Spelling);

impl Temporal {
    pub(super) const DAYS: Self = Self(Meaning::Date, Spelling::Days);

    /// The logical type of this name. Years, durations and intervals are not among them, as their
    /// numbers and text are stored as they come.
    pub(super) fn named(name: &str) -> Option<Self> {
        use {Meaning::*, Spelling::*};
        let packages = ["io.debezium.time.", "org.apache.kafka.connect.data."];
        Some(match packages.iter().find_map(|package| name.strip_prefix(package))? {
            "Date" => Self::DAYS,
            "Time" => Self(Clock, Ticks(MILLIS)),
            "MicroTime" => Self(Clock, Ticks(MICROS)),
            "NanoTime" => Self(Clock, Ticks(NANOS)),
            "Timestamp" => Self(WallTime, Ticks(MILLIS)),
            "MicroTimestamp" => Self(WallTime, Ticks(MICROS)),
            "NanoTimestamp" => Self(WallTime, Ticks(NANOS)),
            "ZonedTimestamp" => Self(Instant, Iso),
            "IsoDate" => Self(Date, FalseUtc),
            "IsoTime" => Self(Clock, FalseUtc),
            "IsoTimestamp" => Self(WallTime, FalseUtc),
            "StructuredDate" => Self(Date, Parts),
            "StructuredTime" | "StructuredZonedTime" => Self(Clock, Parts),
            "StructuredTimestamp" => Self(WallTime, Parts),
            "StructuredZonedTimestamp" => Self(Instant, Parts),
            _ => return None,
        })
    }

    pub(super) fn data_type(self) -> DataType {
        match self.0 {
            Meaning::Date => DataType::Date32,
            Meaning::Clock => STRING,
            Meaning::WallTime => TIMESTAMP_NTZ,
            Meaning::Instant => types::timestamp(),
        }
    }

    /// The value's text, or `None` if it has no other spelling than the one that it has.
    pub(super) fn text(self, cell: Cell) -> Result<Option<String>, &'static str> {
        let count = || whole::<i64>(cell.text);
        let text = match (self.1, cell.form) {
            (Spelling::Days, Form::Native) => count().and_then(date),
            (Spelling::Ticks(unit), _) if self.0 == Meaning::Clock => {
                count().map(|ticks| clock(ticks, unit))
            }
            (Spelling::Ticks(unit), _) => count().and_then(|ticks| moment(ticks, unit)),
            (Spelling::FalseUtc, _) => return Ok(cell.text.strip_suffix('Z').map(str::to_owned)),
            (Spelling::Parts, Form::Nested) => {
                Object::of(cell.text).ok().and_then(|parts| assembled(&parts, self.0))
            }
            _ => return Ok(None),
        };
        text.map(Some).ok_or(match self.1 {
            Spelling::Days => "it is not a date in days since 1970",
            _ => "it is not a time as the schema describes it",
        })
    }
}

fn date(days: i64) -> Option<String> {
    Some(DateTime::from_timestamp(days.checked_mul(86_400)?, 0)?.date_naive().to_string())
}

fn moment(ticks: i64, unit: i64) -> Option<String> {
    if ticks <= INFINITIES.0 || ticks >= INFINITIES.1 {
        return Some(infinity(ticks < 0));
    }
    let day = unit * 86_400;
    Some(format!("{}T{}", date(ticks.div_euclid(day))?, clock(ticks.rem_euclid(day), unit)))
}

fn infinity(is_negative: bool) -> String {
    if is_negative { "-infinity" } else { "infinity" }.into()
}

fn clock(ticks: i64, unit: i64) -> String {
    let sign = if ticks < 0 { "-" } else { "" };
    let (seconds, nanos) = ((ticks / unit).abs(), (ticks % unit).abs() * (NANOS / unit));
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    format!("{sign}{hours:02}:{minutes:02}:{:02}{}", seconds % 60, fraction(nanos))
}

fn fraction(nanos: i64) -> String {
    format!(".{nanos:09}").trim_end_matches('0').trim_end_matches('.').into()
}

/// The parts as they are, so that a date such as MySQL's `0000-00-00` still fits a text column.
fn assembled(parts: &Object, meaning: Meaning) -> Option<String> {
    if let Some(special) = parts.text("specialValue") {
        return special.ends_with("_INFINITY").then(|| infinity(special.starts_with("NEGATIVE")));
    }
    let part = |key| parts.number::<i32>(key);
    let date = || Some(format!("{:04}-{:02}-{:02}", part("year")?, part("month")?, part("day")?));
    let time = || {
        let zone = match part("offsetSeconds") {
            Some(seconds) => chrono::FixedOffset::east_opt(seconds)?.to_string(),
            None => String::new(),
        };
        let (hour, minute, second) = (part("hour")?, part("minute")?, part("second")?);
        let fraction = fraction(part("nanos").unwrap_or(0).into());
        Some(format!("{hour:02}:{minute:02}:{second:02}{fraction}{zone}"))
    };
    match meaning {
        Meaning::Date => date(),
        Meaning::Clock => time(),
        Meaning::WallTime | Meaning::Instant => Some(format!("{}T{}", date()?, time()?)),
    }
}
