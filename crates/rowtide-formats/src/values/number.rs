//! Reads numbers, keeping every digit.
//!
//! [`Plain`] is the fast path for what programs write. [`Numeral`] takes what people write too.

use crate::DecimalMark;

/// Digits with an optional minus and decimal mark, few enough for an `i64`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Plain {
    pub(super) unscaled: i64,
    pub(super) whole_digits: u32,
    pub(super) scale: u32,
    pub(super) mark: Option<DecimalMark>,
    pub(super) starts_with_zero: bool,
}

impl Plain {
    #[inline(always)]
    pub(super) fn read(text: &str) -> Option<Self> {
        let (negative, digits) = match text.as_bytes() {
            [b'-', digits @ ..] => (true, digits),
            digits => (false, digits),
        };
        if digits.len() > 19 {
            return None;
        }
        let (mut unscaled, mut whole_digits, mut mark) = (0u64, digits.len(), None);
        for (at, &byte) in digits.iter().enumerate() {
            match byte {
                b'0'..=b'9' => unscaled = unscaled * 10 + u64::from(byte - b'0'),
                b'.' if mark.is_none() => (whole_digits, mark) = (at, Some(DecimalMark::Point)),
                b',' if mark.is_none() => (whole_digits, mark) = (at, Some(DecimalMark::Comma)),
                _ => return None,
            }
        }
        if whole_digits == 0 || whole_digits + 1 == digits.len() {
            return None;
        }
        let unscaled = i64::try_from(unscaled).ok()?;
        Some(Self {
            unscaled: if negative { -unscaled } else { unscaled },
            whole_digits: whole_digits as u32,
            scale: digits.len().saturating_sub(whole_digits + 1) as u32,
            mark,
            starts_with_zero: digits[0] == b'0',
        })
    }

    /// Whether the mark could as well group thousands, as in `1.234`.
    #[inline]
    pub(super) fn could_be_grouped(&self) -> bool {
        self.scale == 3 && self.whole_digits <= 3 && !self.starts_with_zero
    }
}

/// A finite number of any size: `digits` × 10^-`scale`.
#[derive(Debug, Clone, Default)]
pub(super) struct Numeral {
    negative: bool,
    /// Without leading zeros, so empty for zero.
    digits: String,
    scale: i32,
    pub(super) has_exponent: bool,
    pub(super) has_leading_zero: bool,
    /// Dressed as telephone numbers, addresses and footnotes are: `+1555`, `10.200.100`, `(3)`.
    pub(super) could_be_code: bool,
}

/// The meanings of a text under each decimal mark.
pub(super) enum Meaning {
    None,
    /// The mark makes no difference.
    Same(Numeral),
    Only(DecimalMark, Numeral),
    Either {
        point: Numeral,
        comma: Numeral,
    },
}

impl Meaning {
    pub(super) fn of(text: &str, known: Option<DecimalMark>) -> Self {
        let read = |mark| match known {
            Some(known) if known != mark => None,
            _ => Numeral::read(text, mark),
        };
        if !text.contains(['.', ',']) {
            return Numeral::read(text, DecimalMark::Point).map_or(Self::None, Self::Same);
        }
        match (read(DecimalMark::Point), read(DecimalMark::Comma)) {
            (Some(point), Some(comma)) => Self::Either { point, comma },
            (Some(point), None) => Self::Only(DecimalMark::Point, point),
            (None, Some(comma)) => Self::Only(DecimalMark::Comma, comma),
            (None, None) => Self::None,
        }
    }
}

impl Numeral {
    pub(super) fn read(text: &str, mark: DecimalMark) -> Option<Self> {
        let (negative, has_unusual_sign, text) = split_sign(text);
        if !text.starts_with(|c: char| c.is_ascii_digit() || c == '.' || c == ',') {
            return None;
        }
        let (text, exponent) = match text.split_once(['e', 'E']) {
            Some((text, exponent)) => (text, Some(exponent.parse::<i16>().ok()?)),
            None => (text, None),
        };
        let (mark, grouping) = match mark {
            DecimalMark::Point => ('.', ','),
            DecimalMark::Comma => (',', '.'),
        };
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let separator = whole.chars().find(|c| !c.is_ascii_digit());
        let is_grouped_well =
            |separator| exponent.is_none() && is_grouped(whole, separator, grouping);
        if !separator.is_none_or(is_grouped_well)
            || !is_digits(fraction)
            || whole.len() + fraction.len() == 0
        {
            return None;
        }
        let digits = whole.chars().chain(fraction.chars()).filter(char::is_ascii_digit);
        Some(Self {
            negative,
            digits: digits.skip_while(|&digit| digit == '0').collect(),
            scale: fraction.len() as i32 - i32::from(exponent.unwrap_or(0)),
            has_exponent: exponent.is_some(),
            has_leading_zero: whole.len() > 1 && whole.starts_with('0'),
            could_be_code: has_unusual_sign
                || matches!(separator, Some('.' | ' '))
                || text.ends_with(mark),
        })
    }

    pub(super) fn whole_digits(&self) -> u32 {
        match self.digits.as_str() {
            "" => 0,
            digits => (digits.len() as i32 - self.scale).max(0) as u32,
        }
    }

    /// The digits after the mark, as written.
    pub(super) fn scale(&self) -> u32 {
        self.scale.max(0) as u32
    }

    /// The digits after the mark, without trailing zeros.
    pub(super) fn needed_scale(&self) -> u32 {
        match self.significant() {
            "" => 0,
            digits => (self.scale - (self.digits.len() - digits.len()) as i32).max(0) as u32,
        }
    }

    fn significant(&self) -> &str {
        self.digits.trim_end_matches('0')
    }

    /// The number × 10^`scale`, if that is a whole number within `i128`.
    pub(super) fn unscaled(&self, scale: u32) -> Option<i128> {
        let significant = self.significant();
        if significant.is_empty() {
            return Some(0);
        }
        let zeros = (self.digits.len() - significant.len()) as i32 + scale as i32 - self.scale;
        let factor = 10i128.checked_pow(zeros.try_into().ok()?)?;
        let magnitude = significant.parse::<i128>().ok()?.checked_mul(factor)?;
        Some(if self.negative { -magnitude } else { magnitude })
    }

    /// The nearest float, unless it would print as another number.
    pub(super) fn to_float<F: Float>(&self) -> Option<F> {
        let sign = if self.negative { "-" } else { "" };
        let value: F = format!("{sign}0{}e{}", self.digits, -self.scale).parse().ok()?;
        let significant = self.significant();
        let trusted = if self.needed_scale() == 0 { F::WHOLE_DIGITS } else { F::FRACTION_DIGITS };
        if significant.is_empty() || (significant.len() <= trusted && value.is_normal()) {
            return Some(value);
        }
        let is_same = |printed: String| {
            Self::read(&printed, DecimalMark::Point)
                .is_some_and(|printed| printed.significant() == significant)
        };
        // No float has more digits than this, and formatting panics on a huge precision.
        let decimals = (significant.len() - 1).min(800);
        (is_same(format!("{value:e}")) || is_same(format!("{value:.decimals$e}"))).then_some(value)
    }
}

/// `f32` or `f64`.
pub(super) trait Float: Copy + std::str::FromStr + std::fmt::LowerExp {
    /// The digits of a whole number that always survive.
    const WHOLE_DIGITS: usize;
    /// The digits of a fraction that are taken without a check.
    const FRACTION_DIGITS: usize;
    fn is_normal(self) -> bool;
}

impl Float for f32 {
    const WHOLE_DIGITS: usize = 6;
    const FRACTION_DIGITS: usize = 6;
    fn is_normal(self) -> bool {
        self.is_normal()
    }
}

impl Float for f64 {
    const WHOLE_DIGITS: usize = 15;
    /// Programs print doubles with up to 17 digits, and do not all round the last one alike.
    const FRACTION_DIGITS: usize = 17;
    fn is_normal(self) -> bool {
        self.is_normal()
    }
}

/// Whether this spells NaN or an infinity.
pub(super) fn is_non_finite(text: &str) -> bool {
    let word = text.strip_prefix(['-', '+']).unwrap_or(text);
    ["nan", "inf", "infinity"].iter().any(|name| word.eq_ignore_ascii_case(name))
}

/// Whether the number is negative, whether its sign is an unusual one, and the rest.
fn split_sign(text: &str) -> (bool, bool, &str) {
    let in_brackets = || text.strip_prefix('(')?.strip_suffix(')');
    if let Some(rest) = text.strip_prefix(['-', '\u{2212}']) {
        (true, false, rest)
    } else if let Some(rest) = text.strip_suffix('-').or_else(in_brackets) {
        (true, true, rest)
    } else {
        text.strip_prefix('+').map_or((false, false, text), |rest| (false, true, rest))
    }
}

fn is_grouped(whole: &str, separator: char, grouping: char) -> bool {
    let is_separator =
        separator == grouping || matches!(separator, ' ' | '\u{a0}' | '\u{202f}' | '\'' | '’');
    let mut groups = whole.split(separator);
    let first = groups.next().unwrap_or_default();
    is_separator
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
