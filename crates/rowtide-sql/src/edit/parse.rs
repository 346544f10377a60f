//! Reads each kind of statement into the one form in which they are run.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Assignment, AssignmentTarget, BinaryOperator, Expr, FromTable, Ident, Join,
    JoinConstraint, JoinOperator, MergeAction, MergeClause, MergeClauseKind, MergeInsertKind,
    MergeUpdateKind, ObjectName, SelectItem, SetExpr, TableFactor, TableObject, TableWithJoins,
    UpdateTableFromKind, Value, VisitMut, VisitorMut,
};
use itertools::Itertools;
use rowtide_core::{ErrorKind, Result};

use super::{Action, Change, Edit, ROW_ID, TARGET, Values, Work, insert};
use crate::Condition;
use crate::text::{self, Spellings, unsupported, without};

/// True in each row that the source of a MERGE has.
const IN_SOURCE: &str = "__rowtide_source";

impl Edit {
    /// Deletes the rows that match.
    pub fn delete(condition: &Condition) -> Self {
        Self::of_own_rows("DELETE", Action::Delete, condition)
    }

    /// Gives the rows that match new values, each written as `column = expression`.
    pub fn update(assignments: &[String], condition: &Condition) -> Result<Self> {
        let read = |sql: &String| {
            text::parse(sql, &mut Spellings::default(), |parser| {
                parser.parse_comma_separated(|own| own.parse_assignment())
            })
        };
        let values = listed(assignments.iter().map(read).flatten_ok().try_collect()?, None)?;
        Ok(Self::of_own_rows("UPDATE", Action::Update(values), condition))
    }

    fn of_own_rows(operation: &'static str, action: Action, condition: &Condition) -> Self {
        let from = vec![text::alone(text::table(TARGET, None))];
        let work = each_row(from, Some(condition.expr.clone()), text::name(TARGET), action);
        Self { operation, table: TARGET.into(), with: None, work, spellings: Spellings::default() }
    }

    /// The statement that follows a WITH, unless that is a query.
    pub(crate) fn within(query: &ast::Query) -> Option<&ast::Statement> {
        match &*query.body {
            SetExpr::Insert(own)
            | SetExpr::Update(own)
            | SetExpr::Delete(own)
            | SetExpr::Merge(own) => Some(own),
            _ => None,
        }
    }

    pub(crate) fn of(statement: ast::Statement, spellings: Spellings) -> Result<Self> {
        let (operation, (table, work)) = match statement {
            ast::Statement::Query(ref own) if let Some(inner) = Self::within(own) => {
                return Ok(Self { with: own.with.clone(), ..Self::of(inner.clone(), spellings)? });
            }
            ast::Statement::Explain { .. } => {
                return Err(unsupported("EXPLAIN of a change").with_remedy("try it with --dry-run"));
            }
            ast::Statement::Insert(own) => ("INSERT", insert(own)?),
            ast::Statement::Update(own) => ("UPDATE", update(own)?),
            ast::Statement::Delete(own) => ("DELETE", delete(own)?),
            ast::Statement::Merge(own) => ("MERGE", merge(own)?),
            _ => {
                return Err(ErrorKind::Usage
                    .error("the statement is not a SELECT, INSERT, UPDATE, DELETE or MERGE")
                    .with_remedy("make, alter and drop tables with the commands of those names; load makes one"));
            }
        };
        let table = parts(&table).map(|part| spellings.word(&part.value)).join(".");
        Ok(Self { operation, table, with: None, work, spellings })
    }
}

fn parts(name: &ObjectName) -> impl DoubleEndedIterator<Item = &Ident> {
    name.0.iter().filter_map(|part| part.as_ident())
}

fn last_part(name: &ObjectName) -> String {
    parts(name).next_back().map(|part| part.value.clone()).unwrap_or_default()
}

fn always() -> Expr {
    Expr::value(Value::Boolean(true))
}

fn each_row(
    from: Vec<TableWithJoins>,
    condition: Option<Expr>,
    target: Ident,
    action: Action,
) -> Work {
    Work::Change(Box::new(Change {
        from,
        condition,
        target,
        source: None,
        clauses: vec![(always(), action)],
    }))
}

/// What the rest of a statement calls a relation.
fn called(relation: &TableFactor) -> Result<Ident> {
    match relation {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } => Ok(alias.name.clone()),
        TableFactor::Table { name, .. } => Ok(text::name(&last_part(name))),
        _ => Err(ErrorKind::Usage
            .error("the source needs a name")
            .with_remedy("give it one with AS")),
    }
}

/// Makes `relation` the target. Gives its table's name, and what it is called.
fn retarget(relation: &mut TableFactor) -> Result<(ObjectName, Ident)> {
    let TableFactor::Table { name, args: None, version: None, sample: None, .. } = &*relation
    else {
        return Err(unsupported("changing anything but a table"));
    };
    let (name, called) = (name.clone(), called(relation)?);
    *relation = text::table(TARGET, Some(text::alias(called.clone())));
    Ok((name, called))
}

/// The column that is given a value.
fn column_of(name: &ObjectName, target: Option<&Ident>) -> Result<String> {
    match parts(name).collect_vec()[..] {
        [column] => Ok(column.value.clone()),
        [table, column] if target.is_some_and(|own| own.value == table.value) => {
            Ok(column.value.clone())
        }
        _ => Err(ErrorKind::Usage
            .error(format!("`{name}` is not a column of the table"))
            .with_remedy("to change a member of a struct, set all of it, as with named_struct")),
    }
}

fn listed(assignments: Vec<Assignment>, target: Option<&Ident>) -> Result<Values> {
    let pair = |own: Assignment| match own.target {
        AssignmentTarget::ColumnName(name) => Ok((column_of(&name, target)?, own.value)),
        AssignmentTarget::Tuple(_) => Err(unsupported("SET with a list of columns")),
    };
    let (names, values) = assignments.into_iter().map(pair).collect::<Result<_>>()?;
    Ok(Values::Listed(names, values))
}

fn insert(own: ast::Insert) -> Result<(ObjectName, Work)> {
    without(&[
        (
            "ON CONFLICT (an INSERT replaces the row of its key; use MERGE)",
            own.on.is_some() || own.or.is_some() || own.ignore,
        ),
        ("INSERT OVERWRITE", own.overwrite),
        ("PARTITION", own.partitioned.is_some()),
        ("RETURNING", own.returning.is_some() || own.output.is_some()),
    ])?;
    match (own.table, own.source) {
        (TableObject::TableName(table), Some(rows)) => {
            let columns = own.columns.iter().map(|own| column_of(own, None)).try_collect()?;
            Ok((table, Work::Insert { columns, rows: insert::queries(*rows) }))
        }
        _ => Err(unsupported("an INSERT without VALUES or a query")),
    }
}

fn update(mut own: ast::Update) -> Result<(ObjectName, Work)> {
    without(&[
        ("UPDATE OR", own.or.is_some()),
        ("a JOIN before SET", !own.table.joins.is_empty()),
        ("LIMIT", own.limit.is_some()),
        ("RETURNING", own.returning.is_some() || own.output.is_some()),
    ])?;
    let (table, target) = retarget(&mut own.table.relation)?;
    let others = own
        .from
        .map(|(UpdateTableFromKind::BeforeSet(own) | UpdateTableFromKind::AfterSet(own))| own);
    let from = [vec![own.table], others.unwrap_or_default()].concat();
    let action = Action::Update(listed(own.assignments, Some(&target))?);
    Ok((table, each_row(from, own.selection, target, action)))
}

fn delete(own: ast::Delete) -> Result<(ObjectName, Work)> {
    let (FromTable::WithFromKeyword(mut from) | FromTable::WithoutKeyword(mut from)) = own.from;
    without(&[
        (
            "a DELETE from several tables",
            !own.tables.is_empty() || from.len() != 1 || !from[0].joins.is_empty(),
        ),
        ("LIMIT", own.limit.is_some()),
        ("RETURNING", own.returning.is_some() || own.output.is_some()),
    ])?;
    let (table, target) = retarget(&mut from[0].relation)?;
    from.extend(own.using.unwrap_or_default());
    Ok((table, each_row(from, own.selection, target, Action::Delete)))
}

fn merge(mut own: ast::Merge) -> Result<(ObjectName, Work)> {
    use MergeClauseKind::*;
    without(&[
        ("RETURNING", own.output.is_some()),
        ("a MERGE without WHEN", own.clauses.is_empty()),
    ])?;
    let ((table, target), source) = (retarget(&mut own.table)?, called(&own.source)?);
    let marked = vec![
        SelectItem::Wildcard(Default::default()),
        SelectItem::ExprWithAlias { expr: always(), alias: text::name(IN_SOURCE) },
    ];
    let subquery = Box::new(text::select(marked, vec![text::alone(own.source)], None)?);
    let relation = TableFactor::Derived {
        lateral: false,
        subquery,
        alias: Some(text::alias(source.clone())),
        sample: None,
    };

    let has =
        |kinds: &[MergeClauseKind]| own.clauses.iter().any(|own| kinds.contains(&own.clause_kind));
    let join = match (has(&[NotMatched, NotMatchedByTarget]), has(&[NotMatchedBySource])) {
        (false, false) => JoinOperator::Inner,
        (true, false) => JoinOperator::Left,
        (false, true) => JoinOperator::Right,
        (true, true) => JoinOperator::FullOuter,
    };
    let join = Join {
        relation: own.table,
        global: false,
        join_operator: join(JoinConstraint::On(*own.on)),
    };
    let clauses =
        own.clauses.into_iter().map(|own| merge_clause(own, &target, &source)).try_collect()?;
    let from = vec![TableWithJoins { relation, joins: vec![join] }];
    let change = Change { from, condition: None, target, source: Some(source), clauses };
    Ok((table, Work::Change(Box::new(change))))
}

fn merge_clause(mut own: MergeClause, target: &Ident, source: &Ident) -> Result<(Expr, Action)> {
    let [in_target, in_source] =
        [text::column(target, ROW_ID), text::column(source, IN_SOURCE)].map(Box::new);
    let and = |left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::And,
        right: Box::new(right),
    };
    let applies = match own.clause_kind {
        MergeClauseKind::Matched => and(Expr::IsNotNull(in_target), Expr::IsNotNull(in_source)),
        MergeClauseKind::NotMatchedBySource => {
            let _ = own.visit(&mut Qualifier { side: target, depth: 0 });
            Expr::IsNull(in_source)
        }
        MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => {
            let _ = own.visit(&mut Qualifier { side: source, depth: 0 });
            Expr::IsNull(in_target)
        }
    };
    let action = match own.action {
        MergeAction::Delete { .. } => Action::Delete,
        MergeAction::DoNothing { .. } => Action::Nothing,
        MergeAction::Update(own)
            if own.update_predicate.is_none() && own.delete_predicate.is_none() =>
        {
            Action::Update(match own.kind {
                MergeUpdateKind::Set(assignments) => listed(assignments, Some(target))?,
                MergeUpdateKind::Wildcard => Values::OfSource,
            })
        }
        MergeAction::Insert(own) if own.insert_predicate.is_none() => {
            Action::Insert(match own.kind {
                MergeInsertKind::Values(values) => {
                    let row = values
                        .rows
                        .into_iter()
                        .exactly_one()
                        .map_err(|_| unsupported("inserting several rows for one"))?;
                    Values::Listed(
                        own.columns.iter().map(|own| column_of(own, Some(target))).try_collect()?,
                        row.to_vec(),
                    )
                }
                MergeInsertKind::Row | MergeInsertKind::Wildcard => Values::OfSource,
            })
        }
        _ => return Err(unsupported("WHERE in a clause of MERGE (use WHEN ... AND)")),
    };
    // A condition is only for its own kind of row, and could fail on another.
    Ok((
        own.predicate.map_or(applies.clone(), |condition| text::case([(applies, condition)])),
        action,
    ))
}

/// A clause for unmatched rows sees one side only, so a bare name is that side's.
struct Qualifier<'a> {
    side: &'a Ident,
    /// In a subquery, a bare name is that query's own.
    depth: usize,
}

impl VisitorMut for Qualifier<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.depth) {
            *expr = text::column(self.side, &name.value);
        }
        ControlFlow::Continue(())
    }
}
