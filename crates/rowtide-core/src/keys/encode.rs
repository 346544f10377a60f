//! Turns key columns into bytes, a column at a time.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::datatypes::*;

use super::Keys;
use crate::{ErrorKind, Result};

/// Opens every part that is not NULL. A NULL part is all zeros, so it sorts first.
pub(super) const PRESENT: u8 = 1;

/// Stands before the bytes 0 and 1 in text, which are then stored one higher. That frees 0 to end
/// the text, so `(a, bc)` and `(ab, c)` differ.
pub(super) const ESCAPE: u8 = 1;

impl Keys {
    /// Encodes one key for each row of `columns`.
    pub fn encode(columns: &[ArrayRef]) -> Result<Keys> {
        let rows = columns.first().map_or(0, |column| column.len());
        let mut lengths = vec![0; rows];
        for column in columns {
            match as_bytes(column) {
                Some(texts) => lengths.iter_mut().zip(&texts).for_each(|(length, text)| {
                    *length += text.map_or(1, |text| text.len() + escapes(text) + 2);
                }),
                None => {
                    let width = 1 + column.data_type().primitive_width().unwrap_or(1);
                    lengths.iter_mut().for_each(|length| *length += width);
                }
            }
        }
        let mut keys = Keys::default();
        keys.push_blank(lengths.iter().copied());
        let mut cursors = lengths;
        cursors.copy_from_slice(&keys.offsets[..rows]);
        let mut writer = PartWriter { bytes: &mut keys.bytes, cursors };
        columns.iter().try_for_each(|column| writer.write(column))?;
        Ok(keys)
    }
}

fn as_bytes(column: &dyn Array) -> Option<BinaryViewArray> {
    let text = column.as_string_view_opt().map(|text| text.clone().to_binary_view());
    text.or_else(|| column.as_binary_view_opt().cloned())
}

fn escapes(text: &[u8]) -> usize {
    // The minimum vectorises well, and nearly all text needs no counting.
    match text.iter().fold(u8::MAX, |least, &byte| least.min(byte)) {
        0..=ESCAPE => text.iter().filter(|&&byte| byte <= ESCAPE).count(),
        _ => 0,
    }
}

struct PartWriter<'a> {
    bytes: &'a mut [u8],
    cursors: Vec<usize>,
}

impl PartWriter<'_> {
    fn write(&mut self, column: &dyn Array) -> Result<()> {
        // Flipping the sign bit makes big-endian two's complement sort as unsigned bytes.
        macro_rules! integers {
            ($arrow:ty, $native:ty) => {{
                let values = column.as_primitive::<$arrow>().values();
                self.fixed(column, values.iter().map(|v| (v ^ <$native>::MIN).to_be_bytes()))
            }};
        }
        // All NaNs are one key, and so are the two zeros, as in SQL.
        macro_rules! floats {
            ($arrow:ty, $float:ty, $signed:ty) => {{
                let ordered = |&value: &$float| {
                    let bits = match value.is_nan() {
                        true => <$signed>::MAX,
                        false => (value + 0.0).to_bits() as $signed,
                    };
                    (if bits < 0 { !bits } else { bits ^ <$signed>::MIN }).to_be_bytes()
                };
                self.fixed(column, column.as_primitive::<$arrow>().values().iter().map(ordered))
            }};
        }
        match column.data_type() {
            DataType::Boolean => {
                self.fixed(column, column.as_boolean().values().iter().map(|v| [u8::from(v)]));
            }
            DataType::Int8 => integers!(Int8Type, i8),
            DataType::Int16 => integers!(Int16Type, i16),
            DataType::Int32 => integers!(Int32Type, i32),
            DataType::Int64 => integers!(Int64Type, i64),
            DataType::Date32 => integers!(Date32Type, i32),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                integers!(TimestampMicrosecondType, i64)
            }
            DataType::Decimal128(..) => integers!(Decimal128Type, i128),
            DataType::Float32 => floats!(Float32Type, f32, i32),
            DataType::Float64 => floats!(Float64Type, f64, i64),
            other => self.text(&as_bytes(column).ok_or_else(|| {
                ErrorKind::Usage.error(format!("a column of type {other} cannot be part of a key"))
            })?),
        }
        Ok(())
    }

    fn fixed<const N: usize>(&mut self, column: &dyn Array, values: impl Iterator<Item = [u8; N]>) {
        let nulls = column.nulls();
        for (row, (cursor, value)) in self.cursors.iter_mut().zip(values).enumerate() {
            if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
                let part = &mut self.bytes[*cursor..*cursor + 1 + N];
                part[0] = PRESENT;
                part[1..].copy_from_slice(&value);
            }
            *cursor += 1 + N;
        }
    }

    fn text(&mut self, texts: &BinaryViewArray) {
        for (cursor, text) in self.cursors.iter_mut().zip(texts) {
            if let Some(text) = text {
                let mut put = |bytes: &[u8]| {
                    self.bytes[*cursor..*cursor + bytes.len()].copy_from_slice(bytes);
                    *cursor += bytes.len();
                };
                put(&[PRESENT]);
                match escapes(text) {
                    0 => put(text),
                    _ => text.iter().for_each(|&byte| match byte {
                        0..=ESCAPE => put(&[ESCAPE, byte + 1]),
                        _ => put(&[byte]),
                    }),
                }
            }
            // The zero that is there already ends the text, or stands for NULL.
            *cursor += 1;
        }
    }
}
