//! Parses a column of cells into an array of the wanted type.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewBuilder, BooleanBuilder, NullBufferBuilder, PrimitiveArray,
    StringViewBuilder, new_null_array,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use rowtide_core::Result;

use super::moment::iso_date;
use super::number::Float;
use super::scalar::{self, Fault, Reader};
use super::{Cell, nested};
use crate::DecimalMark;

/// A column's values, and the rows that are NULL because they have a fault.
pub(super) struct Parsed {
    pub(super) array: ArrayRef,
    pub(super) faults: Vec<(usize, Fault)>,
}

impl Parsed {
    pub(super) fn has_ambiguous(&self) -> bool {
        self.faults.iter().any(|(_, fault)| matches!(fault, Fault::Ambiguous(_)))
    }
}

pub(super) fn parse<'a>(
    cells: impl ExactSizeIterator<Item = Cell<'a>>,
    reader: Reader,
) -> Result<Parsed> {
    let mut column = Column { reader, faults: Vec::new() };
    let array = match *reader.wanted {
        DataType::Utf8View => strings(cells),
        DataType::BinaryView => column.binaries(cells),
        DataType::Boolean => column.booleans(cells),
        DataType::Int8 => column.integers::<Int8Type>(cells),
        DataType::Int16 => column.integers::<Int16Type>(cells),
        DataType::Int32 => column.integers::<Int32Type>(cells),
        DataType::Int64 => column.integers::<Int64Type>(cells),
        DataType::Float32 => column.floats::<Float32Type>(cells),
        DataType::Float64 => column.floats::<Float64Type>(cells),
        DataType::Decimal128(precision, scale) => column.decimals(cells, precision, scale),
        DataType::Date32 => column.primitives::<Date32Type>(
            cells,
            |cell| iso_date(cell.text.as_bytes()),
            |cell| reader.date(cell),
        ),
        DataType::Timestamp(TimeUnit::Microsecond, _) => column
            .primitives::<TimestampMicrosecondType>(
                cells,
                |cell| reader.timestamp(cell).ok(),
                |cell| reader.timestamp(cell),
            ),
        DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => {
            return nested::parse(&cells.collect::<Vec<_>>(), reader);
        }
        _ => column.nulls(cells),
    };
    Ok(Parsed { array, faults: column.faults })
}

fn strings<'a>(cells: impl ExactSizeIterator<Item = Cell<'a>>) -> ArrayRef {
    let mut builder = StringViewBuilder::with_capacity(cells.len());
    for cell in cells {
        match cell.is_null() {
            true => builder.append_null(),
            false => builder.append_value(cell.text),
        }
    }
    Arc::new(builder.finish())
}

/// Collects a column's faults while its values are read.
pub(super) struct Column<'r> {
    pub(super) reader: Reader<'r>,
    pub(super) faults: Vec<(usize, Fault)>,
}

impl Column<'_> {
    /// Reads a cell without its surrounding spaces. A blank or faulty one has no value.
    #[inline(never)]
    pub(super) fn value<'a, T>(
        &mut self,
        row: usize,
        cell: Cell<'a>,
        read: impl FnOnce(Cell<'a>) -> Result<T, Fault>,
    ) -> Option<T> {
        let text = cell.text.trim();
        if self.reader.rules.is_blank(text) {
            return None;
        }
        read(Cell { text, ..cell }).map_err(|fault| self.faults.push((row, fault))).ok()
    }

    /// `quickly` takes the commonest spelling, and `fully` all that it leaves.
    fn primitives<'a, T: ArrowPrimitiveType>(
        &mut self,
        cells: impl ExactSizeIterator<Item = Cell<'a>>,
        quickly: impl Fn(Cell) -> Option<T::Native>,
        fully: impl Fn(Cell) -> Result<T::Native, Fault>,
    ) -> ArrayRef {
        let mut nulls = NullBufferBuilder::new(cells.len());
        let null_text = self.reader.rules.null_text.as_deref();
        let values = cells.enumerate().map(|(row, cell)| {
            // The text for NULL may itself be a value, such as -999.
            let value = quickly(cell).filter(|_| null_text != Some(cell.text));
            let value = value.or_else(|| self.value(row, cell, &fully));
            nulls.append(value.is_some());
            value.unwrap_or_default()
        });
        let values: Vec<_> = values.collect();
        let array = PrimitiveArray::<T>::new(values.into(), nulls.finish());
        Arc::new(array.with_data_type(self.reader.wanted.clone()))
    }

    fn integers<'a, T>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'a>>) -> ArrayRef
    where
        T: ArrowPrimitiveType<Native: TryFrom<i64> + TryFrom<i128>>,
    {
        let reader = self.reader;
        self.primitives::<T>(
            cells,
            |cell| reader.plain(cell).filter(|plain| plain.scale == 0)?.unscaled.try_into().ok(),
            |cell| reader.exact(cell, |value| value.try_into().ok()),
        )
    }

    fn decimals<'a>(
        &mut self,
        cells: impl ExactSizeIterator<Item = Cell<'a>>,
        precision: u8,
        scale: i8,
    ) -> ArrayRef {
        let reader = self.reader;
        let limit = 10u128.saturating_pow(precision.into());
        let within_precision = |value: i128| (value.unsigned_abs() < limit).then_some(value);
        let powers: [i64; 19] = std::array::from_fn(|zeros| 10i64.pow(zeros as u32));
        self.primitives::<Decimal128Type>(
            cells,
            |cell| {
                let plain = reader.plain(cell)?;
                let factor = *powers.get((scale as u32).checked_sub(plain.scale)? as usize)?;
                within_precision(i128::from(plain.unscaled) * i128::from(factor))
            },
            |cell| reader.exact(cell, within_precision),
        )
    }

    fn floats<'a, T>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'a>>) -> ArrayRef
    where
        T: ArrowPrimitiveType<Native: Float>,
    {
        let reader = self.reader;
        self.primitives::<T>(
            cells,
            |cell| {
                let plain = reader.plain(cell)?;
                let digits = match plain.mark {
                    None => T::Native::WHOLE_DIGITS,
                    Some(DecimalMark::Point) if plain.whole_digits < 16 => {
                        T::Native::FRACTION_DIGITS
                    }
                    Some(_) => return None,
                };
                let is_short = plain.unscaled.abs() < 10i64.pow(digits as u32);
                is_short.then(|| cell.text.parse().ok())?
            },
            |cell| reader.float(cell),
        )
    }

    fn booleans<'a>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'a>>) -> ArrayRef {
        let mut builder = BooleanBuilder::with_capacity(cells.len());
        for (row, cell) in cells.enumerate() {
            builder.append_option(self.value(row, cell, |cell| scalar::boolean(cell.text)));
        }
        Arc::new(builder.finish())
    }

    fn binaries<'a>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'a>>) -> ArrayRef {
        let mut builder = BinaryViewBuilder::with_capacity(cells.len());
        for (row, cell) in cells.enumerate() {
            builder.append_option(match cell.text {
                "" if !cell.is_null() => Some(Vec::new()),
                _ => self.value(row, cell, |cell| scalar::binary(cell.text)),
            });
        }
        Arc::new(builder.finish())
    }

    /// For a type that no text fits, such as `Null`.
    fn nulls<'a>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'a>>) -> ArrayRef {
        let array = new_null_array(self.reader.wanted, cells.len());
        for (row, cell) in cells.enumerate() {
            self.value::<()>(row, cell, |cell| Err(Fault::other_type(cell.text)));
        }
        array
    }
}
