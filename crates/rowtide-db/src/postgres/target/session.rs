//! One transaction of the database.
//!
//! It sees one snapshot, so the place of a row that was found stays its place, and the server
//! refuses a change to a row that someone else has changed since. Rowtide's own writers take turns
//! by an advisory lock. No lock keeps other writers or autovacuum out.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use rowtide_core::names::fold;
use rowtide_core::parallel::lock;
use rowtide_core::{Error, ErrorKind, Result, RowSet};
use xxhash_rust::xxh3::xxh3_64;

use super::definition::Definition;
use super::staging::{Deletes, Staged, apply};
use super::ties::Ties;
use crate::postgres::client::Connection;
use crate::postgres::{Settings, catalog};

/// Exit 0 means durable. Compiling would cost these short statements more than it saves. A row
/// that a policy hides would count as absent. Defaults and triggers go by the database's own zone.
const WRITING: &str = "set jit = off; set row_security = off; reset timezone; set temp_buffers = '64MB'; \
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";

const READS: &str = "access share";

pub(super) struct Connections {
    pub(super) settings: Settings,
    idle: Mutex<Vec<Connection>>,
}

impl Connections {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, idle: Mutex::default() }
    }

    fn take(&self) -> Result<Connection> {
        while let Some(mut idle) = lock(&self.idle).pop() {
            // The server may have been restarted.
            if idle.query("").is_ok() {
                return Ok(idle);
            }
        }
        let mut new = Connection::open(&self.settings, false)?;
        new.query(WRITING).map(|_| new)
    }
}

pub(super) struct Session {
    connections: Arc<Connections>,
    /// Once it has ended, why.
    connection: Mutex<Result<Connection>>,
    /// Whether it outlasts a write.
    is_shared: bool,
    ties: Ties,
    /// The edits that wait for those of the tables that they are tied to.
    waiting: Mutex<Vec<Staged>>,
    /// For each table that it has written, what another session still sees, if that can read it.
    written: Mutex<HashMap<u32, Option<Arc<Definition>>>>,
}

impl Session {
    pub(super) fn read(connections: &Arc<Connections>, name: &str) -> Result<Arc<Self>> {
        Self::begin(connections, connections.take()?, &[name.into()], READS, false)
    }

    pub(super) fn write(
        connections: &Arc<Connections>,
        names: &[String],
        is_shared: bool,
    ) -> Result<Arc<Self>> {
        let mut connection = connections.take()?;
        let turns = names
            .iter()
            .map(|name| xxh3_64(fold(&catalog::split(name).join(".")).as_bytes()) as i64);
        connection.query(
            &turns.sorted().map(|own| format!("select pg_advisory_lock({own})")).join(";"),
        )?;
        Self::begin(connections, connection, names, "row exclusive", is_shared)
    }

    fn begin(
        connections: &Arc<Connections>,
        mut connection: Connection,
        names: &[String],
        mode: &str,
        is_shared: bool,
    ) -> Result<Arc<Self>> {
        // Before the snapshot, in which a table that is rewritten later would look empty.
        let tables = catalog::with_rows(&mut connection, names)?;
        let locks =
            tables.iter().map(|own| format!("lock {} in {mode} mode;", own.alone())).join("");
        connection.query(&format!(
            "begin isolation level repeatable read; {locks} set constraints all deferred"
        ))?;
        let ties =
            if mode == READS { Ties::default() } else { Ties::among(&mut connection, &tables)? };
        let (connection, (waiting, written)) = (Mutex::new(Ok(connection)), Default::default());
        Ok(Arc::new(Self {
            connections: connections.clone(),
            connection,
            is_shared,
            ties,
            waiting,
            written,
        }))
    }

    /// A conflict ends the session, since it would come again in the same snapshot.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let mut connection = lock(&self.connection);
        let outcome = work(connection.as_mut().map_err(|why| why.copied())?);
        if let Err(conflict) = &outcome
            && conflict.kind() == ErrorKind::Contention
        {
            *connection = Err(conflict.copied());
        }
        outcome
    }

    pub(super) fn run(&self, sql: &str) -> Result<()> {
        self.with(|connection| connection.query(sql).map(drop))
    }

    /// Starts a write to one table, which sees all earlier ones.
    pub(super) fn start_write(self: &Arc<Self>, name: &str) -> Result<Write> {
        let table = self.with(|connection| catalog::named(connection, name))?;
        if lock(&self.waiting)
            .iter()
            .any(|own| Some(own.oid()) == table.as_ref().map(|own| own.oid))
        {
            self.apply_waiting(|_| true, Deletes::Now)?;
            lock(&self.waiting).clear();
        }
        self.run("savepoint write")?;
        Ok(Write { session: self.clone(), is_kept: false })
    }

    /// Lets a table's rows be read as they will be. Gives those that are there only until the commit.
    pub(super) fn catch_up(&self, table: u32) -> Result<RowSet> {
        let deleted = lock(&self.waiting)
            .iter()
            .find(|own| own.oid() == table)
            .map(|own| own.deleted.clone());
        if deleted.is_some() {
            let needed = self.ties.with_parents(table);
            self.apply_waiting(|own| needed.contains(&own), Deletes::Later)?;
        }
        Ok(deleted.unwrap_or_default())
    }

    fn apply_waiting(&self, is_wanted: impl Fn(u32) -> bool, deletes: Deletes) -> Result<()> {
        let mut waiting = lock(&self.waiting);
        let wanted = waiting.iter_mut().filter(|own| is_wanted(own.oid())).collect();
        self.with(|connection| {
            apply(connection, wanted, &self.ties, deletes).map_err(not_of_one_input)
        })
    }

    pub(super) fn before(&self, table: u32) -> Option<Arc<Definition>> {
        lock(&self.written).get(&table).cloned().flatten()
    }

    pub(super) fn commit(&self) -> Result<()> {
        self.apply_waiting(|_| true, Deletes::Now)?;
        // After a fault, COMMIT alone would roll back without a word.
        let committed = self.run("set constraints all immediate; commit and chain");
        self.end();
        if self.is_shared { committed.map_err(not_of_one_input) } else { committed }
    }

    /// Gives up what has not been committed.
    pub(super) fn end(&self) {
        let ended = Err(ErrorKind::Contention.error("the database's transaction has ended"));
        if let Ok(mut connection) = std::mem::replace(&mut *lock(&self.connection), ended)
            && connection.query("rollback; select pg_advisory_unlock_all()").is_ok()
        {
            lock(&self.connections.idle).push(connection);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.end();
    }
}

/// Rows that break a constraint among several tables may be mended by what comes next.
fn not_of_one_input(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Storage | ErrorKind::Contention => error,
        _ => {
            let own = ErrorKind::Contention
                .error("the database refuses its targets' changes as they stand");
            error.remedy().into_iter().fold(own, Error::with_remedy).with_cause(error)
        }
    }
}

/// One write within a session. It leaves no trace unless it is kept.
pub(super) struct Write {
    pub(super) session: Arc<Session>,
    is_kept: bool,
}

impl Write {
    /// Applies its edits, unless they must wait for those of other tables.
    pub(super) fn apply(&self, mut staged: Staged) -> Result<Option<Staged>> {
        let ties = &self.session.ties;
        if ties.has(staged.oid()) {
            return Ok(Some(staged));
        }
        // At the commit, its input could no longer be blamed.
        self.session.run(&staged.checking_at_once())?;
        self.session
            .with(|connection| apply(connection, vec![&mut staged], ties, Deletes::Now))
            .map(|()| None)
    }

    /// Commits it, or leaves that to a shared session. `before` is what it has changed, unless by DDL.
    pub(super) fn keep(
        mut self,
        table: u32,
        before: Option<Arc<Definition>>,
        waiting: Option<Staged>,
    ) -> Result<()> {
        self.session.run("release write")?;
        self.is_kept = true;
        lock(&self.session.waiting).extend(waiting);
        lock(&self.session.written).entry(table).and_modify(|own| *own = None).or_insert(before);
        if self.session.is_shared { Ok(()) } else { self.session.commit() }
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        let session = &self.session;
        // The first try may only collect the fault of a COPY.
        let undo = || session.run("rollback to write; release write").is_ok();
        if !self.is_kept && (!session.is_shared || !(undo() || undo())) {
            session.end();
        }
    }
}
