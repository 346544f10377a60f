//! In an outer join with USING, the bare name stands for the side that has a value. DataFusion
//! takes the left side for the name, and for `*` the side whose name sorts first.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, OrderBy, OrderByKind, ReplaceSelectElement,
    ReplaceSelectItem, Select, SelectItem, TableFactor, TableWithJoins, visit_expressions,
};
use rowtide_core::{Error, Result};

use crate::text::unsupported;

/// Makes `*` take the left side after an inner or LEFT JOIN, and refuses what would be wrong after the others.
pub(super) fn mend(select: &mut Select, order: Option<&OrderBy>) -> Result<()> {
    let (mut of_left, mut of_either) = (Vec::new(), Vec::<Ident>::new());
    for join in select.from.iter().flat_map(joins_of) {
        use JoinOperator::*;
        let (constraint, names) = match &join.join_operator {
            Left(own) | LeftOuter(own) => (own, Some(&mut of_left)),
            Right(own) | RightOuter(own) | FullOuter(own) => (own, None),
            Join(own) | Inner(own) if *own != JoinConstraint::Natural => (own, Some(&mut of_left)),
            _ => continue,
        };
        let shared = match constraint {
            JoinConstraint::Using(shared) => {
                shared.iter().filter_map(|own| own.0.last()?.as_ident().cloned())
            }
            JoinConstraint::Natural => return Err(refusal("NATURAL with an outer join")),
            _ => continue,
        };
        let shared: Vec<Ident> = shared.collect();
        if shared.iter().any(|own| of_either.iter().any(|other| other.value == own.value)) {
            return Err(refusal("USING a column again after a RIGHT or FULL JOIN"));
        }
        names.unwrap_or(&mut of_either).extend(shared);
    }
    let is_bare = |expr: &Expr| match expr {
        Expr::Identifier(name) if of_either.iter().any(|own| own.value == name.value) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    let has_all = select.projection.iter().any(|own| matches!(own, SelectItem::Wildcard(_)));
    let is_output = |expr: &Expr| {
        let is_called_so = |item: &SelectItem| {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => Some(alias),
                SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last(),
                _ => None,
            }
            .is_some_and(|own| matches!(expr, Expr::Identifier(name) if name.value == own.value))
        };
        select.projection.iter().any(is_called_so)
    };
    let sorts_by_bare = matches!(order, Some(OrderBy { kind: OrderByKind::Expressions(all), .. })
        if all.iter().any(|own| !is_output(&own.expr) && visit_expressions(own, is_bare).is_break()));
    let is_wrong =
        |_: &&Ident| has_all || sorts_by_bare || visit_expressions(&*select, is_bare).is_break();
    if let Some(name) = of_either.first().filter(is_wrong) {
        return Err(refusal(&format!(
            "`*` or a bare `{}` after a RIGHT or FULL JOIN with USING",
            name.value
        )));
    }
    for item in &mut select.projection {
        let SelectItem::Wildcard(options) = item else { continue };
        for name in &of_left {
            let replaced = &mut options
                .opt_replace
                .get_or_insert(ReplaceSelectItem { items: Vec::new() })
                .items;
            if replaced.iter().all(|own| own.column_name.value != name.value) {
                let (expr, column_name) = (Expr::Identifier(name.clone()), name.clone());
                replaced.push(Box::new(ReplaceSelectElement {
                    expr,
                    column_name,
                    as_keyword: true,
                }));
            }
        }
    }
    Ok(())
}

/// Also those in brackets, in the order in which they are made.
fn joins_of(from: &TableWithJoins) -> Vec<&Join> {
    fn within(table: &TableFactor) -> Vec<&Join> {
        match table {
            TableFactor::NestedJoin { table_with_joins, .. } => joins_of(table_with_joins),
            _ => Vec::new(),
        }
    }
    let later = from.joins.iter().flat_map(|own| within(&own.relation).into_iter().chain([own]));
    within(&from.relation).into_iter().chain(later).collect()
}

fn refusal(what: &str) -> Error {
    unsupported(what)
        .with_remedy("join with ON, and say whose column is meant, as in coalesce(a.id, b.id)")
}
