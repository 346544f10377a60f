//! What a column's numbers show: their size, their precision and their decimal mark.

use arrow::datatypes::DataType;
use rowtide_core::types::STRING;

use super::Example;
use crate::DecimalMark;
use crate::values::common::{MAX_PRECISION, decimal};
use crate::values::conventions::{Ambiguity, Doubt, Habit, Rules};
use crate::values::number::{Meaning, Numeral, Plain, is_non_finite};
use crate::values::{Cell, Form};

/// A narrow decimal is chosen only if later values can be ten thousand times larger.
const SPARE_DIGITS: u32 = 4;

/// Spreadsheets drop trailing zeros, so prices with one decimal today have two tomorrow.
const LEAST_SCALE: u32 = 2;

#[derive(Debug, Clone, Default)]
pub(super) struct Numbers {
    /// The values with one meaning.
    certain: Extent,
    /// The values with two meanings, under each mark.
    if_point: Extent,
    if_comma: Extent,
    shows_point: bool,
    shows_comma: bool,
    /// The first value that needs the column to show its mark.
    ambiguous: Option<Example>,
}

/// What a type must allow for.
#[derive(Debug, Clone, Copy, Default)]
struct Extent {
    is_seen: bool,
    whole_digits: u32,
    scale: u32,
    needs_double: bool,
    exceeds_long: bool,
    exceeds_double: bool,
    has_leading_zero: bool,
    could_be_code: bool,
}

impl Extent {
    fn of(numeral: &Numeral) -> Self {
        let whole_digits = numeral.whole_digits();
        let fits_long = || numeral.unscaled(0).is_some_and(|value| i64::try_from(value).is_ok());
        Self {
            is_seen: true,
            whole_digits,
            scale: numeral.scale(),
            needs_double: numeral.has_exponent,
            exceeds_long: whole_digits > 18 && !fits_long(),
            exceeds_double: numeral.to_float::<f64>().is_none(),
            has_leading_zero: numeral.has_leading_zero,
            could_be_code: numeral.could_be_code,
        }
    }

    fn merge(&mut self, other: Self) {
        self.is_seen |= other.is_seen;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.needs_double |= other.needs_double;
        self.exceeds_long |= other.exceeds_long;
        self.exceeds_double |= other.exceeds_double;
        self.has_leading_zero |= other.has_leading_zero;
        self.could_be_code |= other.could_be_code;
    }

    fn data_type(self) -> DataType {
        let fits_decimal = self.whole_digits + self.scale <= MAX_PRECISION;
        let is_whole = self.scale == 0 && !self.needs_double;
        if self.has_leading_zero || (is_whole && (self.could_be_code || !fits_decimal)) {
            STRING
        } else if self.needs_double || !fits_decimal {
            if self.exceeds_double { STRING } else { DataType::Float64 }
        } else if is_whole && !self.exceeds_long {
            DataType::Int64
        } else {
            let least =
                if is_whole { 0 } else { LEAST_SCALE.min(MAX_PRECISION - self.whole_digits) };
            decimal(self.whole_digits + SPARE_DIGITS, self.scale.max(least))
        }
    }
}

impl Numbers {
    /// The fast path, which takes a number only if [`Self::observe`] would conclude the same.
    #[inline(always)]
    pub(super) fn observe_plain(&mut self, cell: Cell, rules: &Rules) -> bool {
        let Some(plain) = Plain::read(cell.text) else { return false };
        let is_padded = plain.starts_with_zero && plain.whole_digits > 1;
        let is_long = plain.whole_digits + plain.scale > if plain.scale == 0 { 15 } else { 17 };
        if is_padded || is_long || plain.whole_digits > 15 || rules.is_blank(cell.text) {
            return false;
        }
        if let Some(mark) = plain.mark.filter(|_| cell.form != Form::Native) {
            match rules.stated.decimal_mark {
                Some(stated) if stated != mark => return false,
                // Once a point is shown, the only other outcome is a clash of marks.
                None if plain.could_be_grouped() => return self.settled_by_point(&plain),
                _ => self.show(mark),
            }
        }
        self.add_plain(&plain);
        true
    }

    #[inline(always)]
    fn settled_by_point(&mut self, plain: &Plain) -> bool {
        let is_settled = self.shows_point && plain.mark == Some(DecimalMark::Point);
        if is_settled {
            self.add_plain(plain);
        }
        is_settled
    }

    #[inline(always)]
    fn add_plain(&mut self, plain: &Plain) {
        let extent = &mut self.certain;
        extent.is_seen = true;
        extent.whole_digits =
            extent.whole_digits.max(plain.whole_digits - u32::from(plain.starts_with_zero));
        extent.scale = extent.scale.max(plain.scale);
    }

    #[inline(always)]
    fn show(&mut self, mark: DecimalMark) {
        match mark {
            DecimalMark::Point => self.shows_point = true,
            DecimalMark::Comma => self.shows_comma = true,
        }
    }

    /// Takes note of a cell, if it is a number.
    pub(super) fn observe(&mut self, cell: Cell, row_mark: u64, rules: &Rules) -> bool {
        let is_native = cell.form == Form::Native;
        let known = if is_native { Some(DecimalMark::Point) } else { rules.stated.decimal_mark };
        match Meaning::of(cell.text, known) {
            Meaning::None if is_non_finite(cell.text) => {
                self.certain.merge(Extent {
                    is_seen: true,
                    needs_double: true,
                    ..Extent::default()
                });
            }
            Meaning::None => return false,
            Meaning::Same(numeral) => self.certain.merge(Extent::of(&numeral)),
            Meaning::Only(mark, numeral) => {
                self.certain.merge(Extent::of(&numeral));
                if !is_native {
                    self.show(mark);
                }
            }
            Meaning::Either { point, comma } => {
                self.if_point.merge(Extent::of(&point));
                self.if_comma.merge(Extent::of(&comma));
                let has_point = cell.text.contains('.');
                self.shows_point |= has_point && rules.habit == Habit::AlwaysPoint;
                if self.ambiguous.is_none() && (!has_point || rules.habit == Habit::EitherMark) {
                    let ambiguity = Ambiguity { text: cell.text.into(), doubt: Doubt::DecimalMark };
                    self.ambiguous = Some((row_mark, ambiguity));
                }
            }
        }
        true
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.certain.merge(later.certain);
        self.if_point.merge(later.if_point);
        self.if_comma.merge(later.if_comma);
        self.shows_point |= later.shows_point;
        self.shows_comma |= later.shows_comma;
        self.ambiguous = self.ambiguous.take().or(later.ambiguous);
    }

    pub(super) fn are_seen(&self) -> bool {
        self.certain.is_seen || self.if_point.is_seen
    }

    pub(super) fn mark(&self) -> Option<DecimalMark> {
        match (self.shows_point, self.shows_comma) {
            (true, true) => None,
            (false, true) => Some(DecimalMark::Comma),
            (true, false) => Some(DecimalMark::Point),
            (false, false) => self.ambiguous.is_none().then_some(DecimalMark::Point),
        }
    }

    pub(super) fn data_type(&self, rules: &Rules) -> Result<DataType, &Example> {
        let mut extent = self.certain;
        let is_list = rules.habit == Habit::CommaSeparates && rules.stated.decimal_mark.is_none();
        match (self.mark(), &self.ambiguous) {
            _ if extent.has_leading_zero => return Ok(STRING),
            (Some(DecimalMark::Point), _) => extent.merge(self.if_point),
            (Some(DecimalMark::Comma), _) if !is_list => extent.merge(self.if_comma),
            (None, Some(example)) if !self.shows_point => return Err(example),
            _ => return Ok(STRING),
        }
        // Where the mark is a comma beyond doubt, `1.234.567` is no address.
        extent.could_be_code &= !self.shows_comma
            || (rules.habit != Habit::EitherMark && rules.stated.decimal_mark.is_none());
        Ok(extent.data_type())
    }
}
