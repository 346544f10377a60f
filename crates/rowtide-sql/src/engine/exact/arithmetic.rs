//! DataFusion lets whole numbers and sums wrap around, cuts a quotient off after four places, and
//! drops the hours that are added to a date.

use std::sync::Arc;

use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, Volatility, cast, create_udf, lit,
};
use datafusion::physical_expr_common::datum::apply;
use rowtide_core::types;

/// The places of a quotient of decimals. With more, a sum may not have room for its whole part.
const PLACES: i8 = 12;

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Expr {
    use DataType::*;
    use Operator::*;
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(Null);
    if let Some(own) = summed(&mut expr) {
        match type_of(own) {
            Int64 | UInt64 => *own = cast(own.clone(), Decimal128(20, 0)),
            Decimal128(digits @ 29.., places) if places > PLACES => {
                *own = cast(own.clone(), Decimal256(digits, places))
            }
            _ => {}
        }
    }
    match (type_of(&expr), expr) {
        (Timestamp(TimeUnit::Nanosecond, zone), call @ Expr::ScalarFunction(_)) => {
            cast(call, Timestamp(TimeUnit::Microsecond, zone))
        }
        (Float64, Expr::ScalarFunction(mut call))
            if ["floor", "ceil"].contains(&call.name()) && type_of(&call.args[0]).is_integer() =>
        {
            cast(call.args.swap_remove(0), Decimal128(20, 0))
        }
        (own, Expr::Negative(value)) if own.is_integer() => checked(lit(0), Minus, *value, own),
        (own, Expr::BinaryExpr(BinaryExpr { left, op, right })) => {
            match (op, type_of(&left), type_of(&right)) {
                (Plus | Minus | Multiply, a, b) if a.is_integer() && b.is_integer() => {
                    checked(*left, op, *right, own)
                }
                (Divide, dividend, _) if matches!(own, Decimal128(..)) => {
                    let places =
                        if let Decimal128(_, own) = dividend { own.max(PLACES) } else { PLACES };
                    cast(cast(*left, Decimal256(60, places)) / *right, Decimal128(38, places))
                }
                (Plus | Minus, Date32, Interval(_)) if !is_whole_days(&right) => Expr::BinaryExpr(
                    BinaryExpr::new(Box::new(cast(*left, types::TIMESTAMP_NTZ)), op, right),
                ),
                _ => Expr::BinaryExpr(BinaryExpr { left, op, right }),
            }
        }
        (_, expr) => expr,
    }
}

fn is_whole_days(interval: &Expr) -> bool {
    matches!(interval, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(own)), _) if own.nanoseconds == 0)
}

fn summed(expr: &mut Expr) -> Option<&mut Expr> {
    match expr {
        Expr::AggregateFunction(call) if call.func.name() == "sum" => call.params.args.first_mut(),
        Expr::WindowFunction(call) => {
            let is_sum = matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(own) if own.name() == "sum");
            call.params.args.first_mut().filter(|_| is_sum)
        }
        _ => None,
    }
}

fn checked(left: Expr, op: Operator, right: Expr, own: DataType) -> Expr {
    let kernel = match op {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        _ => numeric::mul,
    };
    let run = Arc::new(move |values: &[ColumnarValue]| apply(&values[0], &values[1], kernel));
    let function =
        create_udf(&op.to_string(), vec![own.clone(); 2], own.clone(), Volatility::Immutable, run);
    function.call(vec![cast(left, own.clone()), cast(right, own)])
}
