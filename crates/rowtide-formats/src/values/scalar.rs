//! Reads one cell as one type, or says why that would alter it.

use arrow::datatypes::DataType;
use rowtide_core::types::{self, STRING, TIMESTAMP_NTZ};

use super::common::{MAX_PRECISION, common_type, decimal, digits_of};
use super::conventions::{Conventions, Doubt, Habit, Rules};
use super::moment::{Dating, Moment, compact_date};
use super::number::{Float, Meaning, Numeral, Plain, is_non_finite};
use super::{Cell, Form};
use crate::DecimalMark;

/// Why a cell has no value of the wanted type.
pub(super) enum Fault {
    Misfit { reason: Option<String>, wider_type: DataType },
    Ambiguous(Doubt),
}

impl Fault {
    pub(super) fn misfit(reason: impl Into<String>, wider_type: DataType) -> Self {
        Self::Misfit { reason: Some(reason.into()), wider_type }
    }

    /// The fault of a text that is nothing like the wanted type.
    pub(super) fn other_type(text: &str) -> Self {
        let is_placeholder = ["na", "n/a", "#n/a", "null", "none", "nil", "\\n", "-", "."]
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word));
        let advice = || format!("if it stands for NULL, pass --null-text '{text}'");
        Self::Misfit { reason: is_placeholder.then(advice), wider_type: STRING }
    }
}

/// Reads the cells of one column.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub(super) wanted: &'a DataType,
    pub(super) rules: &'a Rules,
    pub(super) conventions: Conventions,
}

impl Reader<'_> {
    /// The fast path: a plain number whose mark is beyond doubt.
    #[inline(always)]
    pub(super) fn plain(&self, cell: Cell) -> Option<Plain> {
        Plain::read(cell.text).filter(|plain| match (plain.mark, self.decimal_mark(cell)) {
            (None, _) => true,
            (Some(mark), Some(known)) => mark == known,
            (Some(_), None) => !plain.could_be_grouped(),
        })
    }

    #[inline(always)]
    fn decimal_mark(&self, cell: Cell) -> Option<DecimalMark> {
        match cell.form {
            Form::Native => Some(DecimalMark::Point),
            _ => self.conventions.decimal_mark,
        }
    }

    fn numeral(&self, cell: Cell) -> Result<Numeral, Fault> {
        match Meaning::of(cell.text, self.decimal_mark(cell)) {
            Meaning::Same(numeral) | Meaning::Only(_, numeral) => Ok(numeral),
            Meaning::Either { point, .. }
                if self.rules.habit == Habit::AlwaysPoint && cell.text.contains('.') =>
            {
                Ok(point)
            }
            Meaning::Either { .. } => Err(Fault::Ambiguous(Doubt::DecimalMark)),
            Meaning::None if is_non_finite(cell.text) => {
                Err(Fault::Misfit { reason: None, wider_type: DataType::Float64 })
            }
            Meaning::None if !matches!(Meaning::of(cell.text, None), Meaning::None) => {
                Err(Fault::misfit("it does not follow --decimal-mark", STRING))
            }
            Meaning::None => Err(Fault::other_type(cell.text)),
        }
    }

    /// An integer or a decimal. `narrow` takes the unscaled value if that is within range.
    pub(super) fn exact<T>(
        &self,
        cell: Cell,
        narrow: impl Fn(i128) -> Option<T>,
    ) -> Result<T, Fault> {
        let numeral = self.numeral(cell)?;
        let (_, scale) = digits_of(self.wanted).unwrap_or_default();
        numeral.unscaled(scale).and_then(narrow).ok_or_else(|| {
            let reason = match numeral.needed_scale() > scale {
                true => "it would have to be rounded",
                false => "it is out of range",
            };
            let scale = scale.max(numeral.needed_scale());
            let own_type = match numeral.unscaled(0).map(i64::try_from) {
                Some(Ok(_)) if self.wanted.is_integer() => DataType::Int64,
                _ if numeral.whole_digits() + scale > MAX_PRECISION => STRING,
                _ => decimal(numeral.whole_digits(), scale),
            };
            Fault::misfit(reason, common_type(self.wanted, &own_type))
        })
    }

    pub(super) fn float<F: Float>(&self, cell: Cell) -> Result<F, Fault> {
        if is_non_finite(cell.text) {
            return cell.text.parse().map_err(|_| Fault::other_type(cell.text));
        }
        let numeral = self.numeral(cell)?;
        numeral.to_float().ok_or_else(|| {
            let wider_type = numeral.to_float::<f64>().map_or(STRING, |_| DataType::Float64);
            Fault::misfit("it would have to be rounded", wider_type)
        })
    }

    fn moment(&self, text: &str) -> Result<Moment, Fault> {
        let is_stated = self.rules.stated.date_order.is_some();
        let moment = match Dating::of(text, self.conventions.date_order, is_stated) {
            Dating::Same(moment) | Dating::Only(_, moment) => moment,
            Dating::Either(_) => return Err(Fault::Ambiguous(Doubt::DateOrder)),
            Dating::ShortYear => return Err(Fault::Ambiguous(Doubt::ShortYear)),
            Dating::None if matches!(Dating::of(text, None, false), Dating::Only(..)) => {
                return Err(Fault::misfit("it does not follow --date-order", STRING));
            }
            Dating::None => {
                let days = compact_date(text).ok_or_else(|| Fault::other_type(text))?;
                Moment { days, time: None }
            }
        };
        match moment.time {
            Some(time) if time.has_nanos => {
                Err(Fault::misfit("it is finer than a microsecond", STRING))
            }
            _ => Ok(moment),
        }
    }

    pub(super) fn date(&self, cell: Cell) -> Result<i32, Fault> {
        let Moment { days, time } = self.moment(cell.text)?;
        let time = time.unwrap_or_default();
        match (time.micros, time.offset_seconds) {
            (0, None | Some(0)) => Ok(days),
            (_, None) => Err(Fault::misfit("it has a time of day", TIMESTAMP_NTZ)),
            (_, Some(_)) => Err(Fault::misfit("it has a time of day", types::timestamp())),
        }
    }

    pub(super) fn timestamp(&self, cell: Cell) -> Result<i64, Fault> {
        let moment = self.moment(cell.text)?;
        let has_offset = moment.time.is_some_and(|time| time.offset_seconds.is_some());
        match self.wanted {
            DataType::Timestamp(_, None) if has_offset => {
                Err(Fault::misfit("it has a time zone", types::timestamp()))
            }
            _ => Ok(moment.micros()),
        }
    }
}

pub(super) fn boolean(text: &str) -> Result<bool, Fault> {
    let is_among = |words: [&str; 6]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_among(["true", "t", "1", "yes", "y", "on"]) {
        Ok(true)
    } else if is_among(["false", "f", "0", "no", "n", "off"]) {
        Ok(false)
    } else {
        Err(Fault::other_type(text))
    }
}

/// Hexadecimal digits, perhaps with PostgreSQL's or SQL Server's prefix.
pub(super) fn binary(text: &str) -> Result<Vec<u8>, Fault> {
    let digits = text.strip_prefix("\\x").or(text.strip_prefix("0x")).unwrap_or(text);
    hex::decode(digits).map_err(|_| Fault::misfit("it is not pairs of hexadecimal digits", STRING))
}
