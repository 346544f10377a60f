//! One client's state, and what its commands do to it.
//!
//! `tables` finds what a name stands for, and makes and promotes private tables. A `transaction`
//! does its `work` in a clone of the shared table, which its commit publishes.

mod settings;
mod tables;
mod transaction;
mod work;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use rowtide_core::{ErrorKind, Result};
use rowtide_db::postgres::values::Column;
use rowtide_sql::{Edit, Interrupt, Query, Relation, Scope, Statement, Threads};

pub(crate) use self::settings::{REPORTED, Settings};
pub(crate) use self::tables::{Listed, PRIVATE};
use self::transaction::Transaction;
pub(crate) use self::transaction::{Ending, Status};
use self::work::{Private, Work};
use crate::Shared;
use crate::catalog::Catalog;
use crate::copy::{CopyFormat, Incoming};
use crate::sql::{Command, Sql, parameters};
use crate::users::Access;
use crate::values::{self, Rows};

/// Who a client is.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) user: String,
    pub(crate) database: String,
    pub(crate) access: Access,
    /// The number that stands for its process.
    pub(crate) number: i32,
}

pub(crate) struct Session<'a> {
    shared: &'a Shared,
    pub(crate) identity: Identity,
    pub(crate) settings: Settings,
    pub(crate) interrupt: Interrupt,
    threads: Threads,
    catalog: Catalog,
    holdings: Holdings,
    transaction: Option<Transaction>,
    /// Counts the starts of transactions, and savepoints.
    pub(crate) moment: u64,
    /// Until the connection has closed the cursors that go with it.
    pub(crate) ending: Option<Ending>,
}

/// The tables that only this client sees.
#[derive(Clone, Default)]
struct Holdings {
    /// By their folded names.
    private: BTreeMap<String, Private>,
    work: Option<Work>,
}

pub(crate) enum Outcome {
    /// With the command's tag.
    Done(String),
    Rows(Rows),
}

impl<'a> Session<'a> {
    pub(crate) fn new(shared: &'a Shared, identity: Identity, settings: Settings) -> Self {
        let (interrupt, holdings, catalog) =
            (Interrupt::default(), Holdings::default(), Catalog::new(&identity));
        Self {
            shared,
            identity,
            settings,
            interrupt,
            threads: Threads::default(),
            catalog,
            holdings,
            transaction: None,
            moment: 0,
            ending: None,
        }
    }

    /// Starts the clock for what the client has just asked.
    pub(crate) fn arm(&self) {
        self.interrupt.arm(self.settings.time_limit(self.shared.options.query_time));
    }

    fn scope<'s>(&'s self, tables: &'s dyn Fn(&str) -> Result<Relation>) -> Scope<'s> {
        Scope {
            tables,
            functions: &self.catalog.functions,
            memory: self.shared.options.query_memory,
            interrupt: self.interrupt.clone(),
            threads: self.threads.clone(),
        }
    }

    /// Does `work` in a scope that sees one version of each table.
    fn looking<T>(&self, work: impl FnOnce(&Scope) -> Result<T>) -> Result<T> {
        let seen = tables::Seen::default();
        work(&self.scope(&|name| seen.get(name, self)))
    }

    fn statement(&self, mut sql: Sql) -> Result<Statement> {
        self.catalog.prepare(&mut sql.syntax, self)?;
        sql.statement()
    }

    fn query(&self, sql: Sql) -> Result<Query> {
        match self.statement(sql)? {
            Statement::Query(query) => Ok(query),
            Statement::Edit(_) => Err(ErrorKind::Unsupported.error("only a query can stand here")),
        }
    }

    pub(crate) fn rows(&mut self, sql: Sql) -> Result<Rows> {
        self.enter()?;
        let answer = self.looking(|scope| self.query(sql)?.run(scope))?;
        Ok(Rows::new(&answer.schema(), answer))
    }

    fn show(&self, name: &str) -> Result<Rows> {
        let used = (name == "memory_used").then(|| self.shared.folder.hot.used().to_string());
        let value = used.as_deref().or_else(|| self.setting(name)).ok_or_else(|| {
            ErrorKind::Usage.error(format!("there is no setting `{name}`")).with_code("42704")
        })?;
        let row = RecordBatch::try_from_iter([(
            name,
            Arc::new(StringViewArray::from_iter_values([value])) as ArrayRef,
        )])?;
        Ok(Rows::new(&row.schema(), std::iter::once(Ok(row))))
    }

    /// The types of a command's parameters, and the columns of its rows if it has any.
    pub(crate) fn describe(
        &self,
        mut command: Command,
        given: &[u32],
    ) -> Result<(Vec<u32>, Option<Vec<Column>>)> {
        if let Command::Show(name) = &command {
            return Ok((given.into(), Some(self.show(name)?.columns)));
        }
        let gives_rows = command.is_question();
        let Some(sql) = command.sql() else { return Ok((given.into(), None)) };
        self.require_unfailed()?;
        let infer = |sql: Sql| -> Result<HashMap<_, _>> {
            self.looking(|scope| match self.statement(sql)? {
                Statement::Query(query) => query.parameter_types(scope),
                Statement::Edit(edit) => edit.parameter_types(&self.find(edit.table())?.1, scope),
            })
        };
        let types = sql.parameter_types(given, infer)?;
        sql.bind(&types.iter().copied().map(parameters::example).collect::<Vec<_>>());
        let schema = gives_rows
            .then(|| self.looking(|scope| self.query(sql.clone())?.schema(scope)))
            .transpose()?;
        Ok((types, schema.map(|own| values::columns(&own))))
    }

    /// `is_last` tells that nothing more will come before the client waits. Outside BEGIN and
    /// COMMIT, all that it has sent until then is one transaction.
    pub(crate) fn run(&mut self, command: Command, is_last: bool) -> Result<Outcome> {
        if !matches!(command, Command::Commit | Command::Rollback | Command::RollbackTo(_)) {
            self.enter()?;
        }
        let is_question = command.is_question();
        let tag = match command {
            Command::Sql(sql) if is_question => return self.rows(sql).map(Outcome::Rows),
            Command::Show(name) => return self.show(&name).map(Outcome::Rows),
            Command::Sql(sql) => match self.statement(sql)? {
                Statement::Edit(edit) => {
                    let operation = edit.operation();
                    format!(
                        "{operation} {}{}",
                        if operation == "INSERT" { "0 " } else { "" },
                        self.edit(edit, is_last)?
                    )
                }
                Statement::Query(_) => {
                    return Err(ErrorKind::Internal.error("a query was taken for an edit"));
                }
            },
            Command::Create(create) => self.create(*create)?,
            Command::Drop { names, if_exists } => names
                .iter()
                .try_for_each(|name| self.drop_private(name, if_exists))
                .map(|()| "DROP TABLE".into())?,
            Command::Promote { table, name, replacing } => {
                self.promote(&table, name.as_deref(), replacing).map(|()| "PROMOTE TABLE".into())?
            }
            Command::Set { name, value, is_local } => {
                self.settings.set(&name, value.as_deref(), is_local).map(|()| "SET".into())?
            }
            Command::Reset(is_whole) => {
                self.settings.reset(false);
                self.holdings.private.retain(|_, _| !is_whole);
                if is_whole { "DISCARD ALL" } else { "RESET" }.into()
            }
            other => self.control(other)?.into(),
        };
        self.finish(is_last).map(|()| Outcome::Done(tag))
    }

    /// What takes the rows of a COPY into these columns of a table.
    pub(crate) fn incoming(
        &mut self,
        table: &str,
        columns: &[String],
        format: CopyFormat,
    ) -> Result<Incoming> {
        self.enter()?;
        let (place, version) = self.find(table)?;
        self.require_writable(&place)?;
        let layout = version.layout();
        let columns = Edit::inserted_columns(layout, columns)?
            .into_iter()
            .map(|own| values::column(layout.name(own), layout.data_type(own)));
        Ok(Incoming::new(format, columns.collect(), self.shared.options.query_memory))
    }

    pub(crate) fn copy_in(
        &mut self,
        table: &str,
        incoming: Incoming,
        is_last: bool,
    ) -> Result<usize> {
        let (rows, count) = incoming.finish()?;
        self.edit(Edit::insert(table, rows), is_last)?;
        self.finish(is_last).map(|()| count)
    }
}
