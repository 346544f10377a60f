//! Statements are cloned, planned and dropped by recursion, so their depth must stay within a stack.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr, Visit, Visitor};
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;
use rowtide_core::{Error, ErrorKind, Result};

/// Of brackets that follow each other, as in `int[][]`. The parser does not count these.
const MOST_BRACKETS: usize = 64;

fn too_deep(levels: usize) -> Error {
    ErrorKind::Refused
        .error(format!("the statement is more than {levels} levels deep"))
        .with_code("54001")
}

pub(super) fn require_few_brackets<'a>(signs: impl Iterator<Item = &'a Token>) -> Result<()> {
    let mut run = 0;
    for (_, next) in signs.tuple_windows().filter(|(own, _)| **own == Token::RBracket) {
        run = if *next == Token::LBracket { run + 1 } else { 0 };
        if run == MOST_BRACKETS {
            return Err(too_deep(MOST_BRACKETS));
        }
    }
    Ok(())
}

/// Refuses expressions, or a chain of set operations, of more levels than these.
pub fn require_shallow(syntax: &impl Visit, levels: usize) -> Result<()> {
    syntax.visit(&mut Levels { left: levels }).continue_value().ok_or_else(|| too_deep(levels))
}

struct Levels {
    left: usize,
}

impl Visitor for Levels {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        let sets = std::iter::successors(Some(&*query.body), |own| {
            if let SetExpr::SetOperation { left, .. } = own { Some(left) } else { None }
        });
        if sets.count() > self.left { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        let Some(left) = self.left.checked_sub(1) else { return ControlFlow::Break(()) };
        self.left = left;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.left += 1;
        ControlFlow::Continue(())
    }
}
