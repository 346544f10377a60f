//! PostgreSQL calls a result's columns after their functions, and lets two have one name. The
//! planner does neither, so such columns get a hidden name that ends in the one to show.

use std::collections::{HashMap, HashSet};

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, OrderBy, OrderByKind, Query, SelectItem, SetExpr,
};
use rowtide_sql::{HIDDEN, Spellings};

pub(super) fn name_columns(query: &mut Query, spellings: &Spellings) {
    let hidden = name_rows(&mut query.body, spellings);
    if let Some(OrderBy { kind: OrderByKind::Expressions(all), .. }) = &mut query.order_by {
        for own in all {
            if let Expr::Identifier(name) = &mut own.expr
                && let Some(alias) = hidden.get(&name.value)
            {
                name.clone_from(alias);
            }
        }
    }
}

/// Gives the hidden names that stand for a name which no column has now.
fn name_rows(rows: &mut SetExpr, spellings: &Spellings) -> HashMap<String, Ident> {
    let mut hidden = HashMap::new();
    let select = match rows {
        SetExpr::Select(select) => select,
        SetExpr::Query(query) => {
            name_columns(query, spellings);
            return hidden;
        }
        SetExpr::SetOperation { left, right, .. } => {
            name_rows(right, spellings);
            return name_rows(left, spellings);
        }
        _ => return hidden,
    };
    let (mut taken, mut has_all) = (HashSet::new(), false);
    for (at, item) in select.projection.iter_mut().enumerate() {
        let (expr, name, is_so_called) = match &*item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone(), true),
            SelectItem::UnnamedExpr(expr) => (
                expr,
                name_of(expr),
                matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)),
            ),
            _ => {
                has_all = true;
                continue;
            }
        };
        if !is_so_called || !taken.insert(name.clone()) {
            let shown = if is_so_called { spellings.column(&name) } else { name.clone() };
            let alias = Ident::with_quote('"', format!("{HIDDEN}{at}:{shown}"));
            hidden.entry(name).or_insert(alias.clone());
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
        }
    }
    // `*` may have a column of that name too.
    hidden.retain(|name, _| !has_all && !taken.contains(name));
    hidden
}

fn name_of(expr: &Expr) -> String {
    let last = match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        Expr::Function(call) => call.name.0.last().and_then(|own| own.as_ident()),
        Expr::Cast { expr, .. } | Expr::Nested(expr) => return name_of(expr),
        Expr::Case { .. } => return "case".into(),
        _ => None,
    };
    last.map_or("?column?".into(), |own| own.value.clone())
}

pub(crate) fn shown_name(name: &str) -> &str {
    name.strip_prefix(HIDDEN).and_then(|own| own.split_once(':')).map_or(name, |(_, shown)| shown)
}
