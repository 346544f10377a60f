//! The walk that every statement takes. It notes what the statement needs of the catalog, and
//! changes only such words of PostgreSQL's as the planner would refuse.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryOperator, CastKind, DataType, Expr, ObjectName, Query, SetExpr,
    Statement, TableFactor, VisitMut, VisitorMut,
};
use rowtide_core::{Error, Result};

use super::facts::Needs;
use super::syntax::{self, builtin, fill, flow};
use super::tables::CATALOG;
use super::{functions, queries, types};

/// Types whose values are oids that print as names.
const NAMING_TYPES: [&str; 3] = ["regclass", "regtype", "regnamespace"];

/// They go by bytes, as all comparisons here do.
const COLLATIONS: [&str; 4] = ["default", "c", "posix", "ucs_basic"];

const OPERATORS: [(&str, BinaryOperator); 10] = [
    ("=", BinaryOperator::Eq),
    ("<>", BinaryOperator::NotEq),
    ("<", BinaryOperator::Lt),
    ("<=", BinaryOperator::LtEq),
    (">", BinaryOperator::Gt),
    (">=", BinaryOperator::GtEq),
    ("~", BinaryOperator::PGRegexMatch),
    ("~*", BinaryOperator::PGRegexIMatch),
    ("!~", BinaryOperator::PGRegexNotMatch),
    ("!~*", BinaryOperator::PGRegexNotIMatch),
];

#[derive(Default)]
struct Walk {
    needs: Needs,
    reads_catalog: bool,
    reads_vectors: bool,
    /// Whether a name may stand for something else than the catalog's table, as one after WITH can.
    reads_others: bool,
    /// Whether it has what the planner could take for a column, and PostgreSQL takes for a call.
    has_bare_call: bool,
}

pub(super) fn statement(statement: &mut Statement) -> Result<Needs> {
    if let Statement::Query(query) = statement {
        show_names(&mut query.body)?;
    }
    let mut walk = Walk::default();
    statement.visit(&mut walk).break_value().map_or(Ok(()), Err)?;
    if walk.reads_vectors {
        queries::shift_subscripts(statement)?;
    }
    if (walk.reads_catalog || walk.has_bare_call) && !walk.reads_others {
        queries::mend(statement)?;
        walk.needs = walk.needs.max(Needs::Settings);
    }
    Ok(walk.needs)
}

impl VisitorMut for Walk {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.reads_others |= query.with.is_some();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table { name, args: Some(_), .. } = table {
            drop_schema(name);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<Error> {
        if let Some(table) = syntax::table(name) {
            self.reads_vectors |= table.has_vectors();
            (self.reads_catalog, self.needs) = (true, Needs::Tables);
        } else if !matches!(builtin(name), Some("generate_series" | "unnest")) {
            self.reads_others = true;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(match expr {
            Expr::Cast { expr, data_type, .. } => {
                plain_type(data_type);
                let is_text = matches!(data_type, DataType::Text | DataType::Varchar(_));
                if is_text { show_name(expr) } else { Ok(()) }
            }
            Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
                show_name(left).and_then(|()| show_name(right))
            }
            _ => Ok(()),
        })
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let done = reword(expr);
        match expr {
            Expr::Function(call) if let Some(name) = builtin(&call.name) => {
                self.needs = self.needs.max(functions::needs(name).unwrap_or_default());
            }
            other => self.has_bare_call |= queries::is_bare_call(other),
        }
        flow(done)
    }
}

fn reword(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::Function(call) => drop_schema(&mut call.name),
        Expr::Collate { expr: inner, collation }
            if builtin(collation).is_some_and(|own| COLLATIONS.contains(&own)) =>
        {
            *expr = (**inner).clone();
        }
        Expr::BinaryOp { op, .. } | Expr::AnyOp { compare_op: op, .. } => {
            if let BinaryOperator::PGCustomBinaryOperator(parts) = op
                && let [schema, sign] = &parts[..]
                && let Some((_, plain)) =
                    OPERATORS.iter().find(|own| schema == CATALOG && own.0 == sign)
            {
                op.clone_from(plain);
            }
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            if let Some(escape) = escape_char.take_if(|own| own.to_string() != r"'\'") {
                **pattern = fill("like_escape($1, $2)", &[pattern, &escape])?;
            }
        }
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon, expr: inner, data_type, ..
        } => {
            if let Some(name) = naming_type(data_type) {
                *expr = fill(&format!("{name}($1)"), &[inner])?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn drop_schema(name: &mut ObjectName) {
    if name.0.len() == 2 && builtin(name).is_some() {
        name.0.remove(0);
    }
}

fn plain_type(data_type: &mut DataType) {
    match data_type {
        DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) => plain_type(item),
        DataType::Custom(name, modifiers) if modifiers.is_empty() => match builtin(name) {
            Some("oid") => *data_type = DataType::BigInt(None),
            Some("name") => *data_type = DataType::Text,
            Some(own)
                if name.0.len() == 2
                    && let Some(known) = types::named(own) =>
            {
                let plain =
                    crate::sql::own_words(&known.spelled(-1), |parser| parser.parse_data_type());
                plain.into_iter().for_each(|own| *data_type = own);
            }
            _ => {}
        },
        _ => {}
    }
}

fn naming_type(data_type: &DataType) -> Option<&'static str> {
    let name = match data_type {
        DataType::Regclass => "regclass",
        DataType::Custom(name, _) => builtin(name)?,
        _ => return None,
    };
    NAMING_TYPES.into_iter().find(|own| *own == name)
}

/// Turns a value of a naming type into its text, where the planner would print a number.
fn show_name(expr: &mut Expr) -> Result<()> {
    let name = match expr {
        Expr::Nested(inner) => return show_name(inner),
        Expr::Cast { data_type, .. } => naming_type(data_type),
        Expr::Function(call) => builtin(&call.name)
            .and_then(|own| own.strip_prefix("to_"))
            .and_then(|name| NAMING_TYPES.into_iter().find(|own| *own == name)),
        _ => None,
    };
    name.map_or(Ok(()), |name| fill(&format!("{name}out($1)"), &[expr]).map(|own| *expr = own))
}

fn show_names(rows: &mut SetExpr) -> Result<()> {
    match rows {
        SetExpr::Select(own) => {
            own.projection.iter_mut().filter_map(syntax::value_of).try_for_each(show_name)
        }
        SetExpr::Query(own) => show_names(&mut own.body),
        SetExpr::SetOperation { left, right, .. } => {
            show_names(left).and_then(|()| show_names(right))
        }
        _ => Ok(()),
    }
}
