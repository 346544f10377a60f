//! Gives text its type and its value, whichever format it came from.

pub(crate) mod base64;
mod column;
mod common;
mod conventions;
pub(crate) mod json;
mod moment;
mod nested;
mod number;
mod profile;
mod scalar;
mod settle;

pub use common::common_type;
pub(crate) use conventions::{Habit, Rules};
pub(crate) use moment::clock_text;
pub(crate) use profile::{Depth, Profile, looks_typed};
pub(crate) use settle::{Settled, Survey, parse_settled, survey};

/// One value, as text.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub(crate) text: &'a str,
    pub(crate) form: Form,
}

/// What the format itself says about a cell. A grid packs it into three bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Null,
    /// A key that a JSON object leaves out.
    Absent,
    /// A CSV field without quotes, which may be of any type.
    Bare,
    /// A CSV field in quotes.
    Quoted,
    /// A string in a format that has numbers too. It may still be a date.
    String,
    /// A number, boolean or date that the format typed, spelled the standard way.
    Native,
    /// A JSON array or object.
    Nested,
}

impl Cell<'_> {
    pub(crate) const NULL: Cell<'static> = Cell { text: "", form: Form::Null };

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.form, Form::Null | Form::Absent)
    }
}
