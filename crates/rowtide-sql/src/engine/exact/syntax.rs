//! What has to be mended before a statement is planned.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Query, Select,
    SetExpr, SetOperator, SetQuantifier, Statement, TableFactor, Value, VisitMut, VisitorMut,
    visit_expressions,
};
use rowtide_core::{Error, ErrorKind, Result};

use super::using;
use crate::text::{self, without};

pub(in crate::engine) fn mend(statement: &mut Statement) -> Result<()> {
    statement.visit(&mut Mender).break_value().map_or(Ok(()), Err)
}

/// The parts of a value that is written twice. Nested calls would otherwise double it at each level.
const MOST_REPEATED: usize = 200;

struct Mender;

fn flow(done: Result<()>) -> ControlFlow<Error> {
    done.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

/// The clauses that it refuses are those that the planner would pass over.
impl VisitorMut for Mender {
    type Break = Error;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(without(&[
            ("PREWHERE", select.prewhere.is_some()),
            ("CONNECT BY", !select.connect_by.is_empty()),
            ("EXCLUDE after the last column", select.exclude.is_some()),
        ]))?;
        flow(using::mend(select, None))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        if let SetExpr::Select(select) = &mut *query.body {
            flow(using::mend(select, query.order_by.as_ref()))?;
        }
        flow(without(&[
            ("ALL after EXCEPT or INTERSECT", counts_rows(&query.body)),
            ("FOR JSON, XML or BROWSE", query.for_clause.is_some()),
            ("SETTINGS", query.settings.is_some()),
        ]))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        use TableFactor::{Derived, Table};
        flow(without(&[
            (
                "TABLESAMPLE",
                matches!(table, Table { sample: Some(_), .. } | Derived { sample: Some(_), .. }),
            ),
            (
                "PARTITION after a table",
                matches!(table, Table { partitions, .. } if !partitions.is_empty()),
            ),
            ("WITH ORDINALITY", matches!(table, Table { with_ordinality: true, .. })),
        ]))
    }

    /// These would give other values than in PostgreSQL, and no error.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let refuse = |what: &str, remedy: &str| {
            ControlFlow::Break(ErrorKind::Unsupported.error(what).with_remedy(remedy))
        };
        match expr {
            Expr::BinaryOp { op: BinaryOperator::BitwiseXor | BinaryOperator::PGExp, .. } => {
                refuse(
                    "`^` is a power in some databases, and an exclusive or in others",
                    "write power(a, b) or (a | b) - (a & b)",
                )
            }
            Expr::Function(call)
                if call.name.to_string().eq_ignore_ascii_case("to_char")
                    && matches!(&call.args, FunctionArguments::List(own) if own.args.get(1).map(ToString::to_string).is_some_and(|own| own.starts_with('\'') && !own.contains('%'))) =>
            {
                refuse("to_char takes the formats of strftime", "write '%Y-%m-%d' for 'YYYY-MM-DD'")
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if let Some(mended) = coalesce_with_day(expr).or_else(|| cast_of_hex(expr)) {
            *expr = mended;
        }
        ControlFlow::Continue(())
    }
}

/// The planner finds no type for `coalesce(valid_to, '9999-12-31')`, but does for the same as a CASE.
fn coalesce_with_day(expr: &Expr) -> Option<Expr> {
    use {FunctionArg::Unnamed, FunctionArgExpr::Expr as Argument};
    let Expr::Function(call) = expr else { return None };
    let FunctionArguments::List(arguments) = &call.args else { return None };
    let [Unnamed(Argument(value)), Unnamed(Argument(other))] = &arguments.args[..] else {
        return None;
    };
    let is_day = matches!(quoted(other)?.as_bytes(), [b'0'..=b'9', _, _, _, b'-', b'0'..=b'9', ..]);
    let mut left = MOST_REPEATED;
    let mut count = |_: &Expr| {
        left -= 1;
        if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    (is_day
        && call.name.to_string() == "coalesce"
        && visit_expressions(value, &mut count).is_continue())
    .then(|| {
        let is_there = Expr::IsNotNull(Box::new(value.clone()));
        text::case([(is_there, value.clone()), (Expr::value(Value::Boolean(true)), other.clone())])
    })
}

/// The planner would take the letters of `'\x00ff'::bytea` for its bytes.
fn cast_of_hex(expr: &Expr) -> Option<Expr> {
    let Expr::Cast { expr, data_type: DataType::Bytea, .. } = expr else { return None };
    Some(Expr::value(Value::HexStringLiteral(quoted(expr)?.strip_prefix("\\x")?.into())))
}

fn quoted(expr: &Expr) -> Option<&str> {
    let Expr::Value(own) = expr else { return None };
    match &own.value {
        Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => Some(text),
        _ => None,
    }
}

fn counts_rows(rows: &SetExpr) -> bool {
    let SetExpr::SetOperation { op, set_quantifier, left, right } = rows else { return false };
    (*op != SetOperator::Union && *set_quantifier == SetQuantifier::All)
        || counts_rows(left)
        || counts_rows(right)
}
