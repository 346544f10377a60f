//! Reads and builds parts of statements.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName, SelectItem, Value,
    visit_expressions, visit_expressions_mut,
};
use rowtide_core::{ErrorKind, Result};

use super::tables::{self, CATALOG, Table};
use crate::sql::own_words;

/// Of a part that a template repeats. Nested calls would otherwise double a statement at each level.
const MOST_REPEATED: usize = 200;

/// An expression of ours, with `parts` in the places of `$1`, `$2` and so on.
pub(super) fn fill(template: &str, parts: &[&Expr]) -> Result<Expr> {
    let is_repeated = |(at, _): &(u8, _)| template.matches(&format!("${at}")).count() > 1;
    for (_, part) in (1..).zip(parts).filter(is_repeated) {
        let mut size = 0;
        let _ = visit_expressions(*part, |_| {
            size += 1;
            ControlFlow::<()>::Continue(())
        });
        if size > MOST_REPEATED {
            let why = "an array or a subscript of the catalog's is too complex";
            return Err(ErrorKind::Refused.error(why).with_code("54001"));
        }
    }
    let mut whole = own_words(template, |parser| parser.parse_expr())?;
    let _ = visit_expressions_mut(&mut whole, |own| {
        if let Expr::Value(value) = own
            && let Value::Placeholder(name) = &value.value
            && let Some((_, part)) = (1..).zip(parts).find(|(at, _)| *name == format!("${at}"))
        {
            own.clone_from(part);
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(whole)
}

/// The last two parts of a name.
pub(super) fn split(name: &ObjectName) -> (Option<&str>, &str) {
    let mut parts = name.0.iter().rev().map(|own| own.as_ident().map_or("", |own| &own.value));
    let last = parts.next().unwrap_or_default();
    (parts.next(), last)
}

/// The name without its schema, unless that is another than the catalog's.
pub(super) fn builtin(name: &ObjectName) -> Option<&str> {
    Some(split(name)).filter(|(schema, _)| schema.is_none_or(|own| own == CATALOG)).map(|own| own.1)
}

pub(super) fn table(name: &ObjectName) -> Option<&'static Table> {
    let (schema, name) = split(name);
    tables::find(schema, name)
}

pub(super) fn argument(given: &FunctionArg) -> Option<&Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(own)) = given { Some(own) } else { None }
}

/// `None` unless all are plain values.
pub(super) fn arguments(call: &Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    list.args.iter().map(argument).collect()
}

pub(super) fn value_of(item: &mut SelectItem) -> Option<&mut Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// What a visitor goes on with.
pub(super) fn flow(done: Result<()>) -> ControlFlow<rowtide_core::Error> {
    done.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}
