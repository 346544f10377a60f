//! The commands that a client can give. Queries and edits are `rowtide-sql`'s; `parse` reads the
//! others, `parameters` puts a client's values in, and `names` calls columns as PostgreSQL does.

mod names;
pub(crate) mod parameters;
mod parse;
mod parse_tables;

use datafusion::sql::sqlparser::ast;
use rowtide_core::Result;
use rowtide_sql::{Spellings, Statement};

pub(crate) use self::names::shown_name;
pub(crate) use self::parse::{own_words, script};
use crate::copy::CopyFormat;

#[derive(Clone)]
pub(crate) enum Command {
    Sql(Sql),
    Begin(Modes),
    SetTransaction(Modes),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// Without a value, the setting goes back to its default.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    /// The modes of all later transactions.
    SetCharacteristics(Modes),
    Show(String),
    /// Forgets settings, and with true also private tables, cursors and prepared statements.
    Reset(bool),
    Deallocate(Option<String>),
    Declare {
        name: String,
        outlasts_commit: bool,
        query: Sql,
    },
    Fetch {
        name: String,
        count: usize,
    },
    Close(Option<String>),
    Create(Box<Create>),
    Drop {
        names: Vec<String>,
        if_exists: bool,
    },
    Promote {
        table: String,
        name: Option<String>,
        replacing: Replacing,
    },
    CopyIn {
        table: String,
        columns: Vec<String>,
        format: CopyFormat,
    },
    CopyOut {
        query: Sql,
        format: CopyFormat,
    },
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Modes {
    pub(crate) is_read_only: Option<bool>,
    pub(crate) is_repeatable: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Replacing {
    Nothing,
    /// A table, unless that has had commits since the promoted one was cloned from it.
    Table,
    AlsoCommits,
}

#[derive(Clone)]
pub(crate) struct Create {
    pub(crate) name: String,
    pub(crate) is_private: bool,
    pub(crate) if_not_exists: bool,
    pub(crate) key: Vec<String>,
    pub(crate) content: Content,
}

#[derive(Clone)]
pub(crate) enum Content {
    /// A query that gives their types, and each one's name and whether it can be NULL.
    Columns(Sql, Vec<(String, bool)>),
    Query(Sql),
    Like(String),
    Clone(String),
}

/// A query or an edit, which may still have parameters.
#[derive(Clone)]
pub(crate) struct Sql {
    pub(crate) syntax: Box<ast::Statement>,
    spellings: Spellings,
}

impl Sql {
    pub(crate) fn statement(self) -> Result<Statement> {
        Statement::of(*self.syntax, self.spellings)
    }
}

impl Command {
    pub(crate) fn sql(&mut self) -> Option<&mut Sql> {
        match self {
            Self::Sql(sql)
            | Self::Declare { query: sql, .. }
            | Self::CopyOut { query: sql, .. } => Some(sql),
            Self::Create(own) => match &mut own.content {
                Content::Query(sql) => Some(sql),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether it gives rows and changes nothing.
    pub(crate) fn is_question(&self) -> bool {
        use ast::SetExpr::{Delete, Insert, Merge, Update};
        match self {
            Self::Sql(own) => match &*own.syntax {
                ast::Statement::Query(query) => {
                    !matches!(*query.body, Insert(_) | Update(_) | Delete(_) | Merge(_))
                }
                other => matches!(other, ast::Statement::Explain { .. }),
            },
            other => matches!(other, Self::Show(_)),
        }
    }
}
