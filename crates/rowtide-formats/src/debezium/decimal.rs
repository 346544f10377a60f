//! Spells out Kafka Connect's decimals: a big-endian two's complement integer, and a scale.

use arrow::datatypes::i256;

use super::event::Object;
use crate::values::base64::bytes;

/// PostgreSQL's limit on the digits after the point.
const MAX_SCALE: u32 = 16_383;

/// The digits of a decimal whose unscaled value is `base64`.
pub(super) fn digits(base64: &str, scale: i32) -> Result<String, &'static str> {
    let bytes = bytes(base64).unwrap_or_default();
    let is_negative = *bytes.first().ok_or("it is not a decimal in base64")? >= 0x80;
    let mut wide = [if is_negative { 0xff } else { 0 }; 32];
    let places = scale.unsigned_abs();
    let start = wide.len().checked_sub(bytes.len()).filter(|_| places <= MAX_SCALE);
    wide[start.ok_or("it has too many digits; set decimal.handling.mode=string")?..]
        .copy_from_slice(&bytes);

    let (unscaled, places) = (i256::from_be_bytes(wide).to_string(), places as usize);
    if scale <= 0 {
        let zeros = if unscaled == "0" { 0 } else { places };
        return Ok(unscaled + &"0".repeat(zeros));
    }
    let padded = format!("{:0>1$}", unscaled.trim_start_matches('-'), places + 1);
    let (whole, fraction) = padded.split_at(padded.len() - places);
    Ok(format!("{}{whole}.{fraction}", if is_negative { "-" } else { "" }))
}

/// The digits of a `VariableScaleDecimal`, which carries its own scale.
pub(super) fn variable_digits(object: &str) -> Result<String, &'static str> {
    let object = Object::of(object).ok().filter(|object| object.len() == 2).unwrap_or_default();
    let parts = object.text("value").zip(object.number("scale"));
    let (value, scale) = parts.ok_or("it is not a decimal's scale and value")?;
    digits(value, scale)
}
