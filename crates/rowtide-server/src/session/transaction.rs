//! Transactions and savepoints. Only private tables and clones are written before a commit, so a
//! rollback gives those their earlier versions back.

use std::cell::RefCell;
use std::collections::HashMap;

use rowtide_core::{ErrorKind, Result};
use rowtide_delta::{At, Table, Version};

use super::settings::{ISOLATION, LEVELS, READ_ONLY};
use super::tables::Place;
use super::{Holdings, Session};
use crate::folder::SharedTable;
use crate::sql::{Command, Modes};
use crate::users::Access;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    /// Outside BEGIN and COMMIT.
    Idle,
    Open,
    /// Nothing but a rollback is taken.
    Failed,
}

/// What has become of a transaction's work.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Committed,
    /// All since this [`Session::moment`].
    Undone(u64),
}

pub(super) struct Transaction {
    status: Status,
    is_read_only: bool,
    is_repeatable: bool,
    /// If it is, the version in which it first saw each shared table.
    first_seen: RefCell<HashMap<String, Version>>,
    /// The first is its start, and has no name.
    savepoints: Vec<Savepoint>,
}

struct Savepoint {
    name: Option<String>,
    moment: u64,
    holdings: Holdings,
    versions: Vec<(Table, Version)>,
}

impl Session<'_> {
    pub(crate) fn status(&self) -> Status {
        self.transaction.as_ref().map_or(Status::Idle, |own| own.status)
    }

    /// Whether other writers may be waiting for it.
    pub(crate) fn has_turn(&self) -> bool {
        self.holdings.work.is_some()
    }

    pub(crate) fn setting(&self, name: &str) -> Option<&str> {
        match (name, &self.transaction) {
            ("transaction_isolation", Some(own)) => Some(LEVELS[usize::from(own.is_repeatable)]),
            ("transaction_isolation", None) => self.settings.get(ISOLATION),
            ("transaction_read_only", _) => Some(if self.is_read_only() { "on" } else { "off" }),
            _ => self.settings.get(name),
        }
    }

    fn is_read_only(&self) -> bool {
        self.identity.access == Access::ReadOnly
            || self.transaction.as_ref().is_some_and(|own| own.is_read_only)
    }

    pub(super) fn require_writable(&self, place: &Place) -> Result<()> {
        match place {
            Place::Private(_) => Ok(()),
            _ if self.identity.access == Access::ReadOnly => Err(ErrorKind::Refused
                .error(format!("`{}` may only read the shared tables", self.identity.user))
                .with_code("42501")),
            _ if self.is_read_only() => {
                Err(ErrorKind::Refused.error("the transaction is read-only").with_code("25006"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_repeatable(&self) -> bool {
        self.transaction.as_ref().is_some_and(|own| own.is_repeatable)
    }

    pub(super) fn as_first_seen(&self, shared: &SharedTable, newest: Version) -> Version {
        match self.transaction.as_ref().filter(|own| own.is_repeatable) {
            Some(own) => {
                own.first_seen.borrow_mut().entry(shared.name.key()).or_insert(newest).clone()
            }
            None => newest,
        }
    }

    pub(crate) fn require_unfailed(&self) -> Result<()> {
        match self.status() {
            Status::Failed => Err(ErrorKind::Refused
                .error("the transaction has failed, and takes nothing but ROLLBACK")
                .with_code("25P02")),
            _ => Ok(()),
        }
    }

    fn savepoint(&mut self, name: Option<String>) -> Result<Savepoint> {
        self.moment += 1;
        let tables =
            self.holdings.private.values().chain(self.holdings.work.iter().map(|own| &own.copy));
        let versions = tables
            .map(|own| Ok((own.table.clone(), own.table.version(At::Newest)?)))
            .collect::<Result<_>>()?;
        Ok(Savepoint { name, moment: self.moment, holdings: self.holdings.clone(), versions })
    }

    fn go_back_to(
        &mut self,
        Savepoint { moment, holdings, versions, .. }: &Savepoint,
    ) -> Result<()> {
        self.ending = Some(Ending::Undone(*moment));
        self.holdings = holdings.clone();
        versions
            .iter()
            .try_for_each(|(table, version)| table.restore(version, self.effort()).map(drop))
    }

    /// Makes sure of a transaction that takes commands.
    pub(super) fn enter(&mut self) -> Result<()> {
        if self.transaction.is_none() {
            self.transaction = Some(Transaction {
                status: Status::Idle,
                is_read_only: self.settings.get(READ_ONLY) == Some("on"),
                is_repeatable: self.settings.get(ISOLATION) == Some(LEVELS[1]),
                first_seen: RefCell::default(),
                savepoints: vec![self.savepoint(None)?],
            });
        }
        self.require_unfailed()
    }

    /// Commits a transaction that had no BEGIN, if its last command is done.
    pub(crate) fn finish(&mut self, is_last: bool) -> Result<()> {
        if is_last && self.status() == Status::Idle { self.commit() } else { Ok(()) }
    }

    /// After an error. A transaction that had no BEGIN is rolled back.
    pub(crate) fn fail(&mut self) -> Result<()> {
        match self.transaction.as_mut().filter(|own| own.status != Status::Idle) {
            Some(own) => own.status = Status::Failed,
            None => self.roll_back()?,
        }
        Ok(())
    }

    fn roll_back(&mut self) -> Result<()> {
        self.settings.reset(true);
        self.transaction.take().map_or(Ok(()), |own| self.go_back_to(&own.savepoints[0]))
    }

    fn commit(&mut self) -> Result<()> {
        if let Err(error) = self.holdings.work.take().map_or(Ok(()), |work| self.publish(work)) {
            return self.roll_back().and(Err(error));
        }
        self.settings.reset(true);
        if self.transaction.take().is_some() {
            self.ending = Some(Ending::Committed);
        }
        Ok(())
    }

    fn begun(&mut self, command: &str) -> Result<&mut Transaction> {
        let own = self.transaction.as_mut().filter(|own| own.status != Status::Idle);
        own.ok_or_else(|| {
            ErrorKind::Usage.error(format!("{command} needs a BEGIN before it")).with_code("25P01")
        })
    }

    /// Forgets the savepoints after the last of this name, and gives that.
    fn back_to(&mut self, name: String, command: &str) -> Result<Savepoint> {
        let savepoints = &mut self.begun(command)?.savepoints;
        let at = savepoints
            .iter()
            .rposition(|own| own.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(&name)));
        at.and_then(|at| savepoints.drain(at..).next()).ok_or_else(|| {
            ErrorKind::Usage.error(format!("there is no savepoint `{name}`")).with_code("3B001")
        })
    }

    fn set_modes(&mut self, Modes { is_read_only, is_repeatable }: Modes, status: Option<Status>) {
        if let Some(own) = &mut self.transaction {
            own.status = status.unwrap_or(own.status);
            own.is_read_only = is_read_only.unwrap_or(own.is_read_only);
            own.is_repeatable = is_repeatable.unwrap_or(own.is_repeatable);
        }
    }

    /// Runs a command that is about the transaction itself, and gives its tag.
    pub(super) fn control(&mut self, command: Command) -> Result<&'static str> {
        match command {
            Command::Begin(modes) => {
                self.set_modes(modes, Some(Status::Open));
                Ok("BEGIN")
            }
            Command::SetTransaction(modes) => {
                self.set_modes(modes, None);
                Ok("SET")
            }
            Command::SetCharacteristics(Modes { is_read_only, is_repeatable }) => {
                let values = [
                    (READ_ONLY, is_read_only.map(|own| if own { "on" } else { "off" })),
                    (ISOLATION, is_repeatable.map(|own| LEVELS[usize::from(own)])),
                ];
                values
                    .into_iter()
                    .filter(|(_, value)| value.is_some())
                    .try_for_each(|(name, value)| self.settings.set(name, value, false))
                    .map(|()| "SET")
            }
            Command::Commit if self.status() != Status::Failed => self.commit().map(|()| "COMMIT"),
            Command::Commit | Command::Rollback => self.roll_back().map(|()| "ROLLBACK"),
            Command::Savepoint(name) => {
                let savepoint = self.savepoint(Some(name))?;
                self.begun("SAVEPOINT")?.savepoints.push(savepoint);
                Ok("SAVEPOINT")
            }
            Command::Release(name) => self.back_to(name, "RELEASE").map(|_| "RELEASE"),
            Command::RollbackTo(name) => {
                let savepoint = self.back_to(name, "ROLLBACK TO")?;
                self.go_back_to(&savepoint)?;
                let own = self.begun("ROLLBACK TO")?;
                own.status = Status::Open;
                own.savepoints.push(savepoint);
                Ok("ROLLBACK")
            }
            _ => {
                Err(ErrorKind::Internal
                    .error("a command of the connection has reached its session"))
            }
        }
    }
}
