//! Some functions make values of any size, which the memory pool does not see. They are asked first.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

pub(super) const GROWING: [&str; 7] =
    ["repeat", "lpad", "rpad", "array_repeat", "array_resize", "range", "generate_series"];

const DAY_MICROS: f64 = rowtide_core::Time::DAY as f64;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Bounded {
    pub(super) function: Arc<ScalarUDF>,
    pub(super) bytes: usize,
}

/// With times in microseconds, and 0 for NULL.
fn numbers(values: &ArrayRef) -> Result<Vec<f64>> {
    let values = match values.data_type() {
        DataType::Interval(_)
            if let Some(own) = values.as_primitive_opt::<IntervalMonthDayNanoType>() =>
        {
            let micros = own.iter().map(|own| {
                own.map_or(0.0, |own| {
                    (28.0 * f64::from(own.months) + f64::from(own.days)) * DAY_MICROS
                        + own.nanoseconds as f64 / 1e3
                })
            });
            return Ok(micros.collect());
        }
        own if own.is_temporal() => cast(
            &cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?,
            &DataType::Int64,
        )?,
        _ => values.clone(),
    };
    Ok(cast(&values, &DataType::Float64)?
        .as_primitive::<Float64Type>()
        .iter()
        .map(Option::unwrap_or_default)
        .collect())
}

/// The bytes of each value. Those of a nested type are their average.
fn widths(values: &ArrayRef) -> Result<Vec<f64>> {
    if values.data_type().is_string() {
        return Ok(cast(values, &DataType::Utf8View)?
            .as_string_view()
            .lengths()
            .map(f64::from)
            .collect());
    }
    let bytes = values.to_data().get_slice_memory_size()? as f64;
    Ok(vec![bytes / values.len() as f64; values.len()])
}

impl Bounded {
    fn estimate(&self, arguments: &[ArrayRef]) -> Result<f64> {
        let sum = |counts: Vec<f64>| {
            counts.into_iter().filter(|own| own.is_finite() && *own > 0.0).sum::<f64>()
        };
        Ok(match (self.function.name(), arguments) {
            ("repeat" | "array_repeat", [value, count]) => sum(widths(value)?
                .into_iter()
                .zip(numbers(count)?)
                .map(|(bytes, times)| bytes * times)
                .collect()),
            ("range" | "generate_series", [start, end, step @ ..]) => {
                let spans =
                    numbers(end)?.into_iter().zip(numbers(start)?).map(|(end, start)| end - start);
                let steps = step.first().map(numbers).transpose()?.into_iter().flatten();
                8.0 * sum(spans
                    .zip(steps.chain(std::iter::repeat(1.0)))
                    .map(|(span, step)| span / step)
                    .collect())
            }
            ("lpad" | "rpad", [_, count, ..]) => sum(numbers(count)?),
            (_, [_, count, ..] | [count]) => 8.0 * sum(numbers(count)?),
            (_, []) => 0.0,
        })
    }
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match self.estimate(&ColumnarValue::values_to_arrays(&call.args)?)? > self.bytes as f64 {
            true => Err(DataFusionError::ResourcesExhausted(self.name().into())),
            false => self.function.invoke_with_args(call),
        }
    }
}
