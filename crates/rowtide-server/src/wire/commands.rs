//! Runs one command. Those about cursors, prepared statements and COPY are the connection's own.

use bytes::BufMut;
use pgwire::messages::PgWireBackendMessage as Out;
use pgwire::messages::PgWireFrontendMessage as In;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use pgwire::messages::data::{FieldDescription, RowDescription};
use pgwire::messages::response::CommandComplete;
use rowtide_core::{Error, ErrorKind, Result};
use rowtide_db::postgres::values::{Column, NUMERIC};

use super::Connection;
use super::extended::{Portal, Stage};
use super::socket::{Socket, violation};
use crate::copy::{CopyFormat, Kind};
use crate::session::{Outcome, Status};
use crate::sql::{Command, Sql};
use crate::values::{Rows, VECTOR, writer};

const BINARY: i16 = 1;

/// No format stands for text, and a single one for all.
pub(super) fn is_binary(formats: &[i16], at: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { at }) == Some(&BINARY)
}

/// Sends up to so many, and tells how many.
pub(super) fn send_rows(
    socket: &mut Socket,
    rows: &mut Rows,
    formats: &[i16],
    most: usize,
) -> Result<usize> {
    let mut sent = 0;
    if rows.columns.iter().enumerate().any(|(at, own)| own.oid == VECTOR && is_binary(formats, at))
    {
        return Err(ErrorKind::Unsupported.error("an int2vector can only be sent as text"));
    }
    while sent < most
        && let Some((columns, count)) = rows.take(most - sent)?
    {
        let writers: Vec<_> = columns
            .iter()
            .enumerate()
            .map(|(at, own)| writer(own, is_binary(formats, at)))
            .collect::<Result<_>>()?;
        for row in 0..count {
            socket.send_made(b'D', |out| {
                out.put_i16(writers.len() as i16);
                writers.iter().for_each(|write| write(row, out));
            })?;
        }
        sent += count;
    }
    Ok(sent)
}

pub(super) fn no_portal(name: &str) -> Error {
    ErrorKind::Usage.error(format!("there is no cursor or portal `{name}`")).with_code("34000")
}

fn copy_formats(format: &CopyFormat, width: usize) -> (i8, i16, Vec<i16>) {
    let is_binary = format.kind == Kind::Binary;
    (is_binary.into(), width as i16, vec![is_binary.into(); width])
}

impl Connection<'_> {
    pub(super) fn complete(&mut self, tag: String) -> Result<()> {
        self.socket.send(Out::CommandComplete(CommandComplete::new(tag)))
    }

    pub(super) fn send_columns(&mut self, columns: &[Column], formats: &[i16]) -> Result<()> {
        let field = |(at, own): (usize, &Column)| {
            let size = if own.oid == NUMERIC { None } else { own.data_type().primitive_width() }
                .map_or(-1, |own| own as i16);
            FieldDescription::new(
                own.name.replace('\0', " "),
                0,
                0,
                own.oid,
                size,
                own.modifier,
                is_binary(formats, at).into(),
            )
        };
        self.socket.send(Out::RowDescription(RowDescription::new(
            columns.iter().enumerate().map(field).collect(),
        )))
    }

    /// Those of the cursor that a FETCH reads.
    pub(super) fn cursor_columns(&self, command: &Command) -> Result<Option<Vec<Column>>> {
        let Command::Fetch { name, .. } = command else { return Ok(None) };
        match self.portals.get(name).map(|own| &own.stage) {
            Some(Stage::Running(rows)) => Ok(Some(rows.columns.clone())),
            _ => Err(no_portal(name)),
        }
    }

    /// Gives a query's rows. All that another command has to say is sent.
    pub(super) fn run(
        &mut self,
        command: Command,
        formats: &[i16],
        is_last: bool,
    ) -> Result<Option<Rows>> {
        let tag = match command {
            Command::CopyIn { table, columns, format } => {
                format!("COPY {}", self.copy_in(&table, &columns, format, is_last)?)
            }
            Command::CopyOut { query, format } => {
                format!("COPY {}", self.copy_out(query, &format)?)
            }
            Command::Declare { name, .. } if self.portals.contains_key(&name) => {
                return Err(ErrorKind::AlreadyExists
                    .error(format!("there is a cursor `{name}` already"))
                    .with_code("42P03"));
            }
            Command::Declare { outlasts_commit: false, .. }
                if is_last && self.session.status() == Status::Idle =>
            {
                return Err(ErrorKind::Usage
                    .error("a cursor needs a BEGIN before it, or WITH HOLD")
                    .with_code("25P01"));
            }
            Command::Declare { name, outlasts_commit, query } => {
                let stage = Stage::Running(self.session.rows(query)?);
                self.portals.insert(
                    name,
                    Portal {
                        stage,
                        formats: Vec::new(),
                        outlasts_commit,
                        moment: self.session.moment,
                    },
                );
                "DECLARE CURSOR".into()
            }
            Command::Fetch { name, count } => {
                self.session.require_unfailed()?;
                let Some(Portal { stage: Stage::Running(rows), .. }) = self.portals.get_mut(&name)
                else {
                    return Err(no_portal(&name));
                };
                format!("FETCH {}", send_rows(self.socket, rows, formats, count)?)
            }
            Command::Close(Some(name)) if !self.portals.contains_key(&name) => {
                return Err(no_portal(&name));
            }
            Command::Close(name) => {
                self.portals.retain(|own, _| name.as_ref().is_some_and(|name| name != own));
                "CLOSE CURSOR".into()
            }
            Command::Deallocate(name) => {
                self.statements.retain(|own, _| {
                    own.is_empty() || name.as_ref().is_some_and(|name| name != own)
                });
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }.into()
            }
            command => {
                if let Command::Reset(true) = command {
                    self.statements.clear();
                    self.portals.clear();
                }
                match self.session.run(command, is_last)? {
                    Outcome::Rows(rows) => return Ok(Some(rows)),
                    Outcome::Done(tag) => tag,
                }
            }
        };
        self.close_ended_portals();
        self.complete(tag).map(|()| None)
    }

    fn copy_in(
        &mut self,
        table: &str,
        columns: &[String],
        format: CopyFormat,
        is_last: bool,
    ) -> Result<usize> {
        let mut incoming = self.session.incoming(table, columns, format.clone())?;
        let (whole, width, each) = copy_formats(&format, incoming.width());
        self.socket.send(Out::CopyInResponse(CopyInResponse::new(whole, width, each)))?;
        self.socket.flush()?;
        loop {
            match self.socket.receive(Some(self.options.query_time))? {
                In::CopyData(own) => {
                    self.session.interrupt.check().and_then(|()| incoming.take(&own.data))?
                }
                In::CopyDone(_) => return self.session.copy_in(table, incoming, is_last),
                In::CopyFail(own) => {
                    return Err(ErrorKind::Refused
                        .error(format!("the client has given the COPY up: {}", own.message))
                        .with_code("57014"));
                }
                In::Flush(_) | In::Sync(_) => {}
                _ => return Err(violation("a COPY was not ended")),
            }
        }
    }

    fn copy_out(&mut self, query: Sql, format: &CopyFormat) -> Result<usize> {
        let (mut rows, mut sent) = (self.session.rows(query)?, 0);
        let (whole, width, each) = copy_formats(format, rows.columns.len());
        self.socket.send(Out::CopyOutResponse(CopyOutResponse::new(whole, width, each)))?;
        // Clients expect each row in a message of its own, and binary COPY's header in the first row's.
        let mut start = format.start(&rows.columns);
        if format.kind != Kind::Binary && !start.is_empty() {
            self.socket.send_made(b'd', |out| out.append(&mut start))?;
        }
        while let Some((columns, count)) = rows.take(usize::MAX)? {
            let write = format.writer(&columns)?;
            for row in 0..count {
                self.socket.send_made(b'd', |out| {
                    out.append(&mut start);
                    write(row, out);
                })?;
            }
            sent += count;
        }
        if !format.end().is_empty() {
            self.socket.send_made(b'd', |out| out.extend(start.iter().chain(format.end())))?;
        }
        self.socket.send(Out::CopyDone(CopyDone::new())).map(|()| sent)
    }
}
