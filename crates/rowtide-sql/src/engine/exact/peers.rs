//! Values that are compared, or share a column, must have one type. DataFusion would round a float or
//! a text to a decimal beside it, and make times nanoseconds, which end in 2262, before many an open end.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Projection,
    Union, Volatility, cast, create_udf, lit,
};
use itertools::Itertools;

/// The places that DataFusion gives a float when it makes a decimal of it unasked.
const FLOAT_PLACES: i8 = 15;

const CHOOSING: [&str; 6] = ["coalesce", "greatest", "least", "make_array", "nvl", "nvl2"];

#[derive(Clone, Copy, PartialEq)]
enum Meeting {
    Compared,
    Combined,
}

fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    expr.get_type(schema).unwrap_or(DataType::Null)
}

/// A value of type `own` as it meets values of `all` these types.
fn among(value: Expr, own: &DataType, all: &[DataType], meeting: Meeting) -> Expr {
    use DataType::*;
    let float = all.iter().filter(|own| own.is_floating()).max_by_key(|own| own.primitive_width());
    let time = all.iter().find(|own| matches!(own, Timestamp(TimeUnit::Microsecond, _)));
    let value = match (own, float, time) {
        // Through its digits, a decimal becomes the nearest float.
        (Decimal128(..) | Decimal256(..), Some(float), _) => cast(cast(value, Utf8), float.clone()),
        (Date32 | Utf8 | Utf8View, _, Some(time)) => cast(value, time.clone()),
        (Utf8 | Utf8View, None, _)
            if meeting == Meeting::Compared && all.iter().any(DataType::is_decimal) =>
        {
            cast(value, Decimal256(76, 38))
        }
        _ if all.iter().any(DataType::is_binary) => bytes_in_hex(&value).map_or(value, lit),
        _ => value,
    };
    if own.is_floating() && meeting == Meeting::Compared { comparable(value, own) } else { value }
}

/// Those of a text such as `\x00ff`.
fn bytes_in_hex(value: &Expr) -> Option<Vec<u8>> {
    hex::decode(value.as_literal()?.try_as_str()??.strip_prefix("\\x")?).ok()
}

/// Arrow tells NaNs and zeros apart by their bits, and puts some NaNs below all numbers.
fn comparable(value: Expr, own: &DataType) -> Expr {
    let run = Arc::new(|values: &[ColumnarValue]| {
        let values = ColumnarValue::values_to_arrays(values)?;
        let canonical = |own: f64| if own.is_nan() { f64::NAN } else { own + 0.0 };
        Ok(ColumnarValue::Array(Arc::new(
            values[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical),
        )))
    });
    let function = create_udf(
        "comparable",
        vec![DataType::Float64],
        DataType::Float64,
        Volatility::Immutable,
        run,
    );
    cast(function.call(vec![value]), own.clone())
}

fn align(peers: Vec<&mut Expr>, schema: &DFSchema, meeting: Meeting) {
    let types = peers.iter().map(|own| type_of(own, schema)).collect_vec();
    for (peer, own) in peers.into_iter().zip(&types) {
        *peer = among(std::mem::take(peer), own, &types, meeting);
    }
}

/// `plan` with each of its columns as it meets values of the types that `all` gives for it.
fn projected(
    plan: &Arc<LogicalPlan>,
    all: &[Vec<DataType>],
    meeting: Meeting,
) -> Result<Arc<LogicalPlan>> {
    let columns = plan.schema().iter().zip(all).map(|((table, field), all)| {
        match among(Expr::from((table, field)), field.data_type(), all, meeting) {
            same @ Expr::Column(_) => same,
            other => other.alias_qualified(table.cloned(), field.name()),
        }
    });
    let columns = columns.collect_vec();
    Ok(match columns.iter().all(|own| own.try_as_col().is_some()) {
        true => plan.clone(),
        false => Arc::new(LogicalPlan::Projection(Projection::try_new(columns, plan.clone())?)),
    })
}

pub(super) fn in_expr(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    use Meeting::*;
    match &mut expr {
        Expr::BinaryExpr(own) if own.op != Operator::StringConcat => {
            let meeting = if own.op.is_numerical_operators() { Combined } else { Compared };
            align(vec![&mut own.left, &mut own.right], schema, meeting);
        }
        Expr::Between(own) => {
            align(vec![&mut own.expr, &mut own.low, &mut own.high], schema, Compared)
        }
        Expr::InList(own) => {
            align(own.list.iter_mut().chain([&mut *own.expr]).collect(), schema, Compared)
        }
        Expr::Case(own) => {
            let (mut tested, mut results): (Vec<_>, Vec<_>) = own
                .when_then_expr
                .iter_mut()
                .map(|(when, then)| (&mut **when, &mut **then))
                .unzip();
            tested.extend(own.expr.as_deref_mut());
            results.extend(own.else_expr.as_deref_mut());
            align(tested, schema, Compared);
            align(results, schema, Combined);
        }
        Expr::ScalarFunction(call) if call.name() == "nullif" => {
            align(call.args.iter_mut().collect(), schema, Compared)
        }
        Expr::ScalarFunction(call) if CHOOSING.contains(&call.name()) => {
            align(call.args.iter_mut().collect(), schema, Combined)
        }
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. })
            if let [column] = &subquery.subquery.schema().fields()[..] =>
        {
            let all = vec![type_of(expr, schema), column.data_type().clone()];
            **expr = among(std::mem::take(expr), &all[0], &all, Compared);
            subquery.subquery = projected(&subquery.subquery, &[all], Compared)?;
        }
        _ => {}
    }
    Ok(expr)
}

/// `schema` is that of its inputs.
pub(super) fn in_plan(plan: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Join(mut own) => {
            for (left, right) in &mut own.on {
                let all = [type_of(left, own.left.schema()), type_of(right, own.right.schema())];
                *left = among(std::mem::take(left), &all[0], &all, Meeting::Compared);
                *right = among(std::mem::take(right), &all[1], &all, Meeting::Compared);
            }
            Ok(LogicalPlan::Join(own))
        }
        LogicalPlan::Union(own) => {
            let types = |column| {
                own.inputs
                    .iter()
                    .map(|input| input.schema().field(column).data_type().clone())
                    .collect()
            };
            let all = (0..own.schema.fields().len()).map(types).collect_vec();
            let inputs = own
                .inputs
                .iter()
                .map(|input| projected(input, &all, Meeting::Combined))
                .try_collect()?;
            Ok(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?))
        }
        // The planner has cast each value to its column's type already.
        LogicalPlan::Values(mut own) => {
            let written = |value: &Expr| match value {
                Expr::Cast(own) if own.field.data_type().is_decimal() => (*own.expr).clone(),
                other => other.clone(),
            };
            let is_mixed = |&column: &usize| {
                matches!(
                    own.schema.field(column).data_type(),
                    DataType::Decimal128(_, FLOAT_PLACES..)
                ) && own
                    .values
                    .iter()
                    .any(|row| type_of(&written(&row[column]), schema).is_floating())
            };
            let mixed = (0..own.schema.fields().len()).filter(is_mixed).collect_vec();
            if mixed.is_empty() {
                return Ok(LogicalPlan::Values(own));
            }
            for column in mixed {
                own.values.iter_mut().for_each(|row| row[column] = written(&row[column]));
                align(
                    own.values.iter_mut().map(|row| &mut row[column]).collect(),
                    schema,
                    Meeting::Combined,
                );
            }
            LogicalPlanBuilder::values(own.values)?.build()
        }
        other => Ok(other),
    }
}
