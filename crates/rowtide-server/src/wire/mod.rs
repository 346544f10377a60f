//! The conversation with one client, on `pgwire`'s messages.
//!
//! After its `login` on the `socket`, it sends scripts, or `extended` queries in steps. Either
//! way, `commands` runs each and sends what it gives.

mod commands;
mod extended;
mod login;
mod socket;

use std::collections::HashMap;
use std::net::TcpStream;
use std::rc::Rc;

use pgwire::messages::PgWireBackendMessage as Out;
use pgwire::messages::PgWireFrontendMessage as In;
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use rowtide_core::Result;

use self::extended::{Portal, Prepared};
pub(crate) use self::socket::tls_config;
use self::socket::{Socket, violation};
use crate::session::{Ending, Session, Status};
use crate::{ServeOptions, Shared, sql};

struct Connection<'a> {
    socket: &'a mut Socket,
    session: Session<'a>,
    options: &'a ServeOptions,
    statements: HashMap<String, Rc<Prepared>>,
    /// Cursors among them.
    portals: HashMap<String, Portal>,
}

pub(crate) fn converse(stream: TcpStream, number: i32, shared: &Shared) {
    let options = &shared.options;
    let Ok(mut socket) = Socket::new(stream, options.max_message, options.query_time) else {
        return;
    };
    let ended = login::log_in(&mut socket, number, shared).and_then(|session| {
        let (statements, portals) = Default::default();
        session.map_or(Ok(()), |session| {
            Connection { socket: &mut socket, session, options, statements, portals }.answer()
        })
    });
    if let Err(error) = ended {
        socket.end_with(&error);
    }
}

impl Connection<'_> {
    /// An error that comes out of here ends the connection.
    fn answer(mut self) -> Result<()> {
        self.ready()?;
        // After an error in an extended query, all up to the next Sync is passed over.
        let mut is_skipping = false;
        loop {
            let message =
                self.socket.receive(self.session.has_turn().then_some(self.options.query_time))?;
            let client_waits =
                matches!(message, In::Sync(_)) || (matches!(message, In::Query(_)) && !is_skipping);
            let done = match message {
                In::Terminate(_) => return Ok(()),
                In::Sync(_) => self.session.finish(true),
                // The rest of a COPY that has failed.
                In::CopyData(_) | In::CopyDone(_) | In::CopyFail(_) => Ok(()),
                _ if is_skipping => Ok(()),
                In::Query(own) => self.script(&own.query),
                In::Parse(own) => self.parse(own),
                In::Bind(own) => self.bind(own),
                In::Describe(own) => self.describe(own),
                In::Execute(own) => self.execute(own),
                In::Close(own) => self.close(own),
                In::Flush(_) => self.socket.flush(),
                _ => return Err(violation("this message has no place here")),
            };
            match done {
                Err(error) if self.socket.is_broken => return Err(error),
                Err(error) => {
                    self.session.fail()?;
                    self.socket.send_error(&error)?;
                    is_skipping = true;
                }
                Ok(()) => {}
            }
            if client_waits {
                is_skipping = false;
                self.ready()?;
            }
        }
    }

    fn ready(&mut self) -> Result<()> {
        let status = match self.session.status() {
            Status::Idle => TransactionStatus::Idle,
            Status::Open => TransactionStatus::Transaction,
            Status::Failed => TransactionStatus::Error,
        };
        self.close_ended_portals();
        self.portals.retain(|_, own| own.outlasts_commit || status != TransactionStatus::Idle);
        self.socket.send(Out::ReadyForQuery(ReadyForQuery::new(status)))?;
        self.socket.flush()
    }

    fn close_ended_portals(&mut self) {
        match self.session.ending.take() {
            Some(Ending::Committed) => self.portals.retain(|_, own| own.outlasts_commit),
            Some(Ending::Undone(since)) => self.portals.retain(|_, own| own.moment < since),
            None => {}
        }
    }

    fn script(&mut self, text: &str) -> Result<()> {
        let commands = sql::script(text)?;
        let count = commands.len();
        if count == 0 {
            self.socket.send(Out::EmptyQueryResponse(EmptyQueryResponse::new()))?;
        }
        for (at, command) in commands.into_iter().enumerate() {
            self.session.arm();
            if let Some(columns) = self.cursor_columns(&command)? {
                self.send_columns(&columns, &[])?;
            }
            if let Some(mut rows) = self.run(command, &[], at + 1 == count)? {
                self.send_columns(&rows.columns, &[])?;
                let sent = commands::send_rows(self.socket, &mut rows, &[], usize::MAX)?;
                self.complete(format!("SELECT {sent}"))?;
            }
        }
        self.session.finish(true)
    }
}
