//! A table of the database as the driver's target.
//!
//! A `session` is one transaction of the database, which several tables can share. In it, a
//! table's `definition` comes from the catalog and from its `state` in the schema `rowtide`. The
//! driver's `transaction` finds `rows`, asks each column's `rule` and the keys' `memory`, and puts
//! its edits in `staging`, from where one statement applies them in the order of their `ties`.
//! `design` makes and alters tables.

mod adopt;
mod definition;
mod design;
mod memory;
mod rows;
mod rule;
mod session;
mod spellings;
mod staging;
mod state;
mod ties;
mod transaction;

use std::sync::{Arc, Mutex, Weak};

use rowtide_core::names::shell_word;
use rowtide_core::parallel::lock;
use rowtide_core::source::RowSource;
use rowtide_core::target::{Positions, Target, Transaction};
use rowtide_core::{Error, ErrorKind, Layout, Result, Time};

pub use self::adopt::Settled;
use self::definition::Definition;
use self::session::{Connections, Session};
use self::state::State;
use self::transaction::DatabaseTransaction;
use super::{Database, Settings, catalog};

/// A database whose tables are written. Clones share their connections.
#[derive(Clone)]
pub struct Store {
    connections: Arc<Connections>,
    /// The tables whose writes wait for [`Store::commit`].
    together: Arc<[String]>,
    /// Theirs, from the first of those writes on.
    shared: Arc<Mutex<Option<Arc<Session>>>>,
}

/// A table of a [`Store`], which need not exist yet.
#[derive(Clone)]
pub struct TargetTable {
    store: Store,
    name: String,
    /// Its name in messages, which has no password.
    url: String,
}

/// What a table was after one of its writes. Its rows can be read only until the next is committed.
#[derive(Clone)]
pub struct Version {
    table: TargetTable,
    definition: Arc<Definition>,
    layout: Arc<Layout>,
    /// Whether the shared session has written the table since.
    is_overtaken: bool,
}

/// What a write does to its table besides changing rows.
#[derive(Clone)]
pub enum Intent {
    /// Nothing.
    Change,
    /// Makes it. If it exists, it must have these very rows, as after a retry.
    Create(Layout),
    /// Replaces all rows. The layout can have further columns.
    Overwrite(Layout),
}

/// A table as the driver's [`Target`].
#[derive(Clone)]
pub struct Writer {
    table: TargetTable,
    intent: Intent,
    memory: usize,
    dry_run: bool,
    /// Whether the rows come with their generated values, which must then be checked.
    is_importing: bool,
    /// That of the present attempt.
    session: Arc<Mutex<Weak<Session>>>,
}

impl Store {
    /// Connects to nothing yet. Writes to the tables named in `together` share one transaction.
    pub fn new(settings: Settings, together: Vec<String>) -> Self {
        Self {
            connections: Arc::new(Connections::new(settings)),
            together: together.into(),
            shared: Arc::default(),
        }
    }

    /// One of its tables, by `schema.table`.
    pub fn table(&self, name: &str) -> TargetTable {
        TargetTable {
            store: self.clone(),
            name: name.into(),
            url: format!("{}#{name}", self.connections.settings),
        }
    }

    /// Makes the writes that wait durable, all or none.
    pub fn commit(&self) -> Result<()> {
        lock(&self.shared).take().map_or(Ok(()), |session| session.commit())
    }

    /// Gives up the writes that wait.
    pub fn roll_back(&self) {
        lock(&self.shared).take().inspect(|session| session.end());
    }
}

impl TargetTable {
    /// Its URL, without a password.
    pub fn url(&self) -> &str {
        &self.url
    }

    fn shared(&self) -> Option<Arc<Session>> {
        lock(&self.store.shared).clone()
    }

    fn session_to_write(&self) -> Result<Arc<Session>> {
        let Store { connections, together, shared } = &self.store;
        if !together.contains(&self.name) {
            return Session::write(connections, std::slice::from_ref(&self.name), false);
        }
        let session =
            self.shared().map_or_else(|| Session::write(connections, together, true), Ok)?;
        Ok(lock(shared).insert(session).clone())
    }

    fn session_to_read(&self) -> Result<Arc<Session>> {
        self.shared().map_or_else(|| Session::read(&self.store.connections, &self.name), Ok)
    }

    fn version(&self, definition: Arc<Definition>, is_overtaken: bool) -> Result<Version> {
        Ok(Version {
            layout: definition.layout(&self.url, false)?.0.into(),
            table: self.clone(),
            definition,
            is_overtaken,
        })
    }

    /// The table as it is, whether or not Rowtide writes it. `None` if it is missing, or a view.
    pub fn as_found(&self) -> Result<Option<Version>> {
        let definition = self.session_to_read()?.with(|connection| {
            let table = catalog::named(connection, &self.name)?.filter(catalog::Table::has_rows);
            table.map(|table| Definition::read(connection, table)).transpose()
        })?;
        definition.map(|own| self.version(own, false)).transpose()
    }

    /// The table as it is, or `None` if there is none. It must have been made or adopted by Rowtide.
    pub fn newest(&self) -> Result<Option<Version>> {
        let found = self.as_found()?;
        found.as_ref().map(|own| self.state_of(&own.definition)).transpose()?;
        Ok(found)
    }

    /// Like [`TargetTable::as_found`], for one that must be there.
    pub fn existing_as_found(&self) -> Result<Version> {
        self.as_found()?.ok_or_else(|| self.missing())
    }

    /// Like [`TargetTable::newest`], for one that must be there.
    pub fn existing(&self) -> Result<Version> {
        self.newest()?.ok_or_else(|| self.missing())
    }

    fn state_of<'a>(&self, definition: &'a Definition) -> Result<&'a State> {
        definition.state.as_ref().ok_or_else(|| {
            ErrorKind::Usage
                .error(format!("{} has not been given a key for Rowtide to write it by", self.url))
                .with_remedy(format!("run: rowtide adopt {} --key COLUMNS", shell_word(&self.url)))
        })
    }

    fn missing(&self) -> Error {
        ErrorKind::NotFound.error(format!("there is no table at {}", self.url)).with_remedy(
            format!(
                "check the name, or make one with: rowtide load INPUT --into {} --key COLUMNS",
                shell_word(&self.url)
            ),
        )
    }

    /// Whether a foreign key ties it to another of the tables that are written together.
    pub fn is_tied(&self) -> Result<bool> {
        self.session_to_read()?.with(|connection| {
            let Some(own) = catalog::named(connection, &self.name)? else { return Ok(false) };
            let together = catalog::with_rows(connection, &self.store.together)?;
            Ok(ties::Ties::among(connection, &together)?.has(own.oid))
        })
    }

    /// Its rows as the input of another write.
    pub fn as_input(&self) -> Result<Arc<dyn RowSource>> {
        Database::open(&self.store.connections.settings)?.rows(&self.name)
    }

    /// The target for one write.
    pub fn writer(&self, intent: Intent, memory: usize, dry_run: bool) -> Writer {
        Writer {
            table: self.clone(),
            intent,
            memory,
            dry_run,
            is_importing: false,
            session: Arc::default(),
        }
    }
}

impl Version {
    /// How many writes of Rowtide's came before it.
    pub fn number(&self) -> u64 {
        self.definition.state.as_ref().map_or(0, |own| own.version)
    }

    /// When it was written.
    pub fn time(&self) -> Time {
        self.definition.state.as_ref().map_or(Time(0), |own| own.time)
    }

    /// What tells its table from any other, also one that later takes its place.
    pub fn table_id(&self) -> i64 {
        self.definition.state.as_ref().map_or(0, |own| own.id)
    }

    /// Its key, and the columns that a write can set.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// How far it has got in its sources.
    pub fn positions(&self) -> Positions {
        self.definition.state.as_ref().map(|own| own.progress.positions.clone()).unwrap_or_default()
    }

    /// Its rows, and the bytes of its data and of its indexes.
    pub fn sizes(&self) -> Result<[u64; 3]> {
        self.table.session_to_read()?.with(|connection| self.definition.sizes(connection))
    }

    /// The version before, while the write that made this one waits for its commit.
    pub fn previous(&self) -> Result<Option<Self>> {
        let before = self.table.shared().and_then(|own| own.before(self.definition.table.oid));
        before.filter(|_| !self.is_overtaken).map(|own| self.table.version(own, true)).transpose()
    }

    /// Its rows, with the columns that the database fills.
    pub fn look_into(&self, memory: usize) -> Result<Box<dyn Transaction>> {
        let table = &self.table;
        let session = match self.is_overtaken {
            true => Session::read(&table.store.connections, &table.name)?,
            false => table.session_to_read()?,
        };
        let (reader, number) = DatabaseTransaction::reader(table, session, memory, true)?;
        match number == self.number() || table.store.together.is_empty() {
            true => Ok(reader),
            false => {
                Err(ErrorKind::Contention
                    .error(format!("another writer has changed {}", table.url)))
            }
        }
    }
}

impl Writer {
    /// Makes a load refuse rows that break the invariants of the table's shape.
    #[must_use]
    pub fn importing(self) -> Self {
        Self { is_importing: true, ..self }
    }

    /// The rows that the present attempt builds on, under the same ids.
    pub fn look_into(&self) -> Result<Box<dyn Transaction>> {
        let session = lock(&self.session)
            .upgrade()
            .ok_or_else(|| ErrorKind::Internal.error("no write has begun"))?;
        Ok(DatabaseTransaction::reader(&self.table, session, self.memory, false)?.0)
    }
}

impl Target for Writer {
    fn begin(&self) -> Result<Box<dyn Transaction>> {
        let session = self.table.session_to_write()?;
        *lock(&self.session) = Arc::downgrade(&session);
        Ok(Box::new(DatabaseTransaction::begin(self, session)?))
    }
}
