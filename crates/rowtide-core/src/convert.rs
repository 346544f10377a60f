//! Converts values to a column's type only where nothing is lost.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, make_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, Fields, Float64Type};

use crate::names::find_name;
use crate::{Result, types};

/// The outcome of [`convert`].
pub struct Converted {
    /// The values in the new type. Those of the misfits mean nothing.
    pub values: ArrayRef,
    /// Set for each row whose value would have changed. `None` if all fit.
    pub misfits: Option<BooleanBuffer>,
}

impl Converted {
    fn new(values: ArrayRef, misfits: Option<BooleanBuffer>) -> Self {
        Self { values, misfits: misfits.filter(|rows| rows.count_set_bits() > 0) }
    }
}

/// Converts `values` to the [`types::storable`] type `to`. Text is not parsed here.
pub fn convert(values: &ArrayRef, to: &DataType) -> Result<Converted> {
    use DataType::*;
    let from = values.data_type();
    match (from, to) {
        _ if from == to => Ok(Converted::new(values.clone(), None)),
        (Dictionary(_, plain), _) => convert(&cast(values, plain)?, to),
        (RunEndEncoded(_, plain), _) => convert(&cast(values, plain.data_type())?, to),
        (LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _), _) => {
            convert(&cast(values, &List(item.clone()))?, to)
        }
        (Struct(_), Struct(members)) => convert_struct(values.as_struct(), members),
        (List(_), List(element)) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = convert(&items, element.data_type())?;
            let misfits = items.misfits.map(|bad| holding_any(&offsets, nulls.as_ref(), &bad));
            let lists = ListArray::try_new(element.clone(), offsets, items.values, nulls)?;
            Ok(Converted::new(Arc::new(lists), misfits))
        }
        (Map(..), Map(..)) => convert_map(values.as_map(), to),
        _ if related(from, to) => convert_scalars(values, to),
        _ => Ok(none_fits(values, to)),
    }
}

fn none_fits(values: &dyn Array, to: &DataType) -> Converted {
    Converted::new(new_null_array(to, values.len()), Some(present(values)))
}

fn present(values: &dyn Array) -> BooleanBuffer {
    let nulls = values.logical_nulls();
    nulls.map_or_else(|| BooleanBuffer::new_set(values.len()), NullBuffer::into_inner)
}

fn either(a: Option<BooleanBuffer>, b: Option<BooleanBuffer>) -> Option<BooleanBuffer> {
    a.into_iter().chain(b).reduce(|a, b| &a | &b)
}

/// The collections that hold any of the `bad` items.
fn holding_any(
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
    bad: &BooleanBuffer,
) -> BooleanBuffer {
    BooleanBuffer::collect_bool(offsets.len() - 1, |row| {
        nulls.is_none_or(|nulls| nulls.is_valid(row))
            && (offsets[row]..offsets[row + 1]).any(|item| bad.value(item as usize))
    })
}

fn convert_struct(values: &StructArray, members: &Fields) -> Result<Converted> {
    let names = values.column_names();
    let mut unplaced: Vec<Option<&ArrayRef>> = values.columns().iter().map(Some).collect();
    let (mut columns, mut misfits) = (Vec::new(), None);
    for member in members {
        let column = find_name(&names, member.name()).and_then(|at| unplaced[at].take());
        let Some(column) = column else {
            columns.push(new_null_array(member.data_type(), values.len()));
            continue;
        };
        let converted = convert(column, member.data_type())?;
        columns.push(converted.values);
        misfits = either(misfits, converted.misfits);
    }
    for lost in unplaced.into_iter().flatten() {
        misfits = either(misfits, Some(present(lost)));
    }
    let converted = StructArray::try_new(members.clone(), columns, values.nulls().cloned())?;
    Ok(Converted::new(Arc::new(converted), misfits.map(|rows| &rows & &present(values))))
}

fn convert_map(maps: &MapArray, to: &DataType) -> Result<Converted> {
    let DataType::Map(entries, _) = to else { return Ok(none_fits(maps, to)) };
    let Some((key, value)) = types::map_fields(entries) else { return Ok(none_fits(maps, to)) };
    let keys = convert(maps.keys(), key.data_type())?;
    let values = convert(maps.values(), value.data_type())?;
    let misfits = either(keys.misfits, values.misfits);
    let misfits = misfits.map(|bad| holding_any(maps.offsets(), maps.nulls(), &bad));
    if keys.values.null_count() > 0 {
        return Ok(none_fits(maps, to));
    }
    let pair = Fields::from(vec![key.clone(), value.clone()]);
    let pairs = StructArray::try_new(pair, vec![keys.values, values.values], None)?;
    let (offsets, nulls) = (maps.offsets().clone(), maps.nulls().cloned());
    let converted = MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?;
    Ok(Converted::new(Arc::new(converted), misfits))
}

/// Whether a value of one type can mean the same in the other. Arrow would also read a number as
/// a date, which is a guess at its unit.
fn related(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let number = |t: &DataType| t.is_numeric() || *t == Boolean;
    let moment = |t: &DataType| matches!(t, Date32 | Date64 | Timestamp(..));
    match to {
        Utf8View => !from.is_nested() && *from != Null,
        BinaryView => from.is_string() || types::storable(from) == Some(types::BINARY),
        _ => (number(from) && number(to)) || (moment(from) && moment(to)),
    }
}

fn convert_scalars(values: &ArrayRef, to: &DataType) -> Result<Converted> {
    let Ok(converted) = cast_scalars(values, to) else { return Ok(none_fits(values, to)) };
    let from = values.data_type();
    let misfits = if matches!(to, DataType::Utf8View | DataType::BinaryView) {
        &present(values) & &!&present(&converted)
    } else {
        let back = cast_scalars(&converted, from)?;
        distinct(&comparable(values)?, &comparable(&back)?)?.into_parts().0
    };
    Ok(Converted::new(converted, Some(misfits)))
}

/// Casts, giving NULL for what is out of range.
fn cast_scalars(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let from = values.data_type();
    let relabel = |values: &ArrayRef, data_type: DataType| -> Result<ArrayRef> {
        Ok(make_array(values.to_data().into_builder().data_type(data_type).build()?))
    };
    match (from, to) {
        // A time without a zone counts as UTC, so zones are only labels here.
        (Timestamp(unit, Some(_)), _) if !to.is_string() => {
            cast_scalars(&relabel(values, Timestamp(*unit, None))?, to)
        }
        (_, Timestamp(unit, Some(_))) => {
            relabel(&cast(values, &Timestamp(*unit, None))?, to.clone())
        }
        // Through their digits: scaling in binary would turn 1.1 into 1.100000000000000128.
        _ if (from.is_floating() && to.is_decimal()) || (from.is_decimal() && to.is_floating()) => {
            Ok(cast(&cast(values, &Utf8)?, to)?)
        }
        (Boolean, _) | (_, Boolean) if from.is_decimal() || to.is_decimal() => {
            Ok(cast(&cast(values, &Int64)?, to)?)
        }
        _ => Ok(cast(values, to)?),
    }
}

/// Arrow tells NaNs and zeros apart by their bits; here they are equal.
fn comparable(values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_floating() {
        return Ok(values.clone());
    }
    let doubles = cast(values, &DataType::Float64)?;
    let canonical = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
    Ok(Arc::new(doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)))
}
