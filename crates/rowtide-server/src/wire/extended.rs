//! Extended queries: a statement is parsed, bound to values in a portal, described and executed.

use std::cell::OnceCell;
use std::rc::Rc;

use itertools::Itertools;
use pgwire::messages::PgWireBackendMessage as Out;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    PortalSuspended, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::EmptyQueryResponse;
use rowtide_core::{ErrorKind, Result};
use rowtide_db::postgres::values::Column;

use super::Connection;
use super::commands::{is_binary, no_portal, send_rows};
use super::socket::violation;
use crate::sql::{self, Command, parameters};
use crate::values::Rows;

/// The type that some drivers give a parameter in place of none.
const UNKNOWN: u32 = 705;

/// Of each kind, for one connection.
const MOST_KEPT: usize = 10_000;

pub(super) struct Prepared {
    /// `None` if its text is empty.
    command: Option<Command>,
    /// For each parameter, its type or 0.
    given: Vec<u32>,
    /// All their types, and the columns of its rows. Once a client has these, they must hold.
    description: OnceCell<(Vec<u32>, Option<Vec<Column>>)>,
}

pub(super) struct Portal {
    pub(super) stage: Stage,
    pub(super) formats: Vec<i16>,
    pub(super) outlasts_commit: bool,
    /// The session's, when it was opened.
    pub(super) moment: u64,
}

pub(super) enum Stage {
    Bound(Option<Command>, Rc<Prepared>),
    Running(Rows),
}

fn require_room(name: &str, is_taken: bool, kept: usize, code: &'static str) -> Result<()> {
    match name {
        "" => Ok(()),
        _ if is_taken => Err(ErrorKind::AlreadyExists
            .error(format!("the name `{name}` is taken"))
            .with_code(code)),
        _ if kept >= MOST_KEPT => Err(ErrorKind::Refused
            .error(format!("a connection can keep {MOST_KEPT} statements and as many portals"))
            .with_code("54000")),
        _ => Ok(()),
    }
}

impl Connection<'_> {
    pub(super) fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Result<()> {
        let name = name.unwrap_or_default();
        require_room(&name, self.statements.contains_key(&name), self.statements.len(), "42P05")?;
        let command = sql::script(&query)?.into_iter().at_most_one();
        let mut command = command.map_err(|_| {
            ErrorKind::Usage
                .error("a prepared statement can have only one command")
                .with_code("42601")
        })?;
        let mut given =
            type_oids.into_iter().map(|own| if own == UNKNOWN { 0 } else { own }).collect_vec();
        given.resize(
            given.len().max(
                command.as_mut().and_then(Command::sql).map_or(0, |own| own.parameter_count()),
            ),
            0,
        );
        self.statements
            .insert(name, Rc::new(Prepared { command, given, description: OnceCell::new() }));
        self.socket.send(Out::ParseComplete(ParseComplete::new()))
    }

    fn prepared(&self, name: Option<String>) -> Result<Rc<Prepared>> {
        let name = name.unwrap_or_default();
        self.statements.get(&name).cloned().ok_or_else(|| {
            ErrorKind::Usage
                .error(format!("there is no prepared statement `{name}`"))
                .with_code("26000")
        })
    }

    fn description<'p>(
        &self,
        prepared: &'p Prepared,
    ) -> Result<&'p (Vec<u32>, Option<Vec<Column>>)> {
        if let Some(known) = prepared.description.get() {
            return Ok(known);
        }
        self.session.arm();
        let own = match &prepared.command {
            Some(command) if let Some(columns) = self.cursor_columns(command)? => {
                (prepared.given.clone(), Some(columns))
            }
            Some(command) => self.session.describe(command.clone(), &prepared.given)?,
            None => (prepared.given.clone(), None),
        };
        Ok(prepared.description.get_or_init(|| own))
    }

    pub(super) fn bind(&mut self, bind: Bind) -> Result<()> {
        let Bind {
            portal_name,
            statement_name,
            parameter_format_codes: formats,
            parameters: sent,
            result_column_format_codes,
            ..
        } = bind;
        let (name, prepared) = (portal_name.unwrap_or_default(), self.prepared(statement_name)?);
        require_room(&name, self.portals.contains_key(&name), self.portals.len(), "42P03")?;
        if sent.len() != prepared.given.len() {
            return Err(violation(format!(
                "{} values are given for {} parameters",
                sent.len(),
                prepared.given.len()
            )));
        }
        let value = |(at, bytes): (usize, &Option<bytes::Bytes>)| {
            // A text needs no type, since it is read as what it meets, unless that is an array.
            let needs_type =
                is_binary(&formats, at) || bytes.as_ref().is_some_and(|own| own.starts_with(b"{"));
            let oid = match (prepared.given[at], needs_type) {
                (0, true) => self.description(&prepared)?.0[at],
                (0, false) => prepared.description.get().map_or(0, |(types, _)| types[at]),
                (given, _) => given,
            };
            parameters::value(bytes.as_deref(), oid, is_binary(&formats, at))
        };
        let (values, mut command): (Vec<_>, _) =
            (sent.iter().enumerate().map(value).try_collect()?, prepared.command.clone());
        command.as_mut().and_then(Command::sql).into_iter().for_each(|sql| sql.bind(&values));
        self.portals.insert(
            name,
            Portal {
                stage: Stage::Bound(command, prepared),
                formats: result_column_format_codes,
                outlasts_commit: false,
                moment: self.session.moment,
            },
        );
        self.socket.send(Out::BindComplete(BindComplete::new()))
    }

    /// Takes a portal out. A query in it is started, which shows its columns.
    fn take_portal(&mut self, name: &str) -> Result<Portal> {
        let mut portal = self.portals.remove(name).ok_or_else(|| no_portal(name))?;
        self.session.arm();
        if let Stage::Bound(command, prepared) = &mut portal.stage
            && let Some(question) = command.take_if(|own| own.is_question())
            && let Some(rows) = self.run(question, &[], false)?
        {
            portal.stage = Stage::Running(match prepared.description.get() {
                Some((_, Some(columns))) => rows.described_as(columns)?,
                _ => rows,
            });
        }
        Ok(portal)
    }

    pub(super) fn describe(&mut self, Describe { target_type, name, .. }: Describe) -> Result<()> {
        let (columns, formats) = if target_type == TARGET_TYPE_BYTE_STATEMENT {
            let (types, columns) = self.description(&*self.prepared(name)?)?.clone();
            self.socket.send(Out::ParameterDescription(ParameterDescription::new(types)))?;
            (columns, Vec::new())
        } else {
            let name = name.unwrap_or_default();
            let portal = self.take_portal(&name)?;
            let columns = match &portal.stage {
                Stage::Running(rows) => Some(rows.columns.clone()),
                Stage::Bound(command, _) => {
                    command.as_ref().map(|own| self.cursor_columns(own)).transpose()?.flatten()
                }
            };
            (columns, self.portals.entry(name).or_insert(portal).formats.clone())
        };
        match columns {
            Some(columns) => self.send_columns(&columns, &formats),
            None => self.socket.send(Out::NoData(NoData::new())),
        }
    }

    pub(super) fn execute(&mut self, Execute { name, max_rows, .. }: Execute) -> Result<()> {
        let name = name.unwrap_or_default();
        let mut portal = self.take_portal(&name)?;
        let rows = match &mut portal.stage {
            Stage::Running(rows) => self.session.require_unfailed().map(|()| rows)?,
            Stage::Bound(command, _) => {
                return match command.take() {
                    Some(command) => {
                        self.run(command, &portal.formats, self.socket.is_sync_next()).map(drop)
                    }
                    None => self.socket.send(Out::EmptyQueryResponse(EmptyQueryResponse::new())),
                };
            }
        };
        let most = usize::try_from(max_rows).ok().filter(|&own| own > 0).unwrap_or(usize::MAX);
        let sent = send_rows(self.socket, rows, &portal.formats, most)?;
        self.portals.insert(name, portal);
        if sent == most {
            self.socket.send(Out::PortalSuspended(PortalSuspended::new()))
        } else {
            self.complete(format!("SELECT {sent}"))
        }
    }

    pub(super) fn close(&mut self, Close { target_type, name, .. }: Close) -> Result<()> {
        match (target_type, name.unwrap_or_default()) {
            (TARGET_TYPE_BYTE_STATEMENT, name) => drop(self.statements.remove(&name)),
            (_, name) => drop(self.portals.remove(&name)),
        }
        self.socket.send(Out::CloseComplete(CloseComplete::new()))
    }
}
