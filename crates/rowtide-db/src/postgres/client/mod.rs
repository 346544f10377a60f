//! A blocking connection. The usual clients cannot stream a log, and hand COPY's rows over one by one.

mod bulk;
mod settings;
mod tls;
mod wire;

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use rowtide_core::{Error, ErrorKind, Result};

pub use self::settings::Settings;
pub(super) use self::settings::without_scheme;
pub use self::wire::Parts;
use self::wire::Wire;
use super::values::Column;

/// Values must read the same whatever the server's defaults, and a copy may take long.
const SESSION: &str = "set datestyle = iso; set intervalstyle = postgres; set timezone = utc; \
    set extra_float_digits = 3; set bytea_output = hex; set standard_conforming_strings = on; \
    select pg_catalog.set_config(name, '0', false) from pg_catalog.unnest(array['jit', 'statement_timeout', \
    'transaction_timeout', 'idle_session_timeout', 'idle_in_transaction_session_timeout']) name \
    where pg_catalog.current_setting(name, true) is not null";

/// One row of a query, with an empty text for NULL.
pub(super) type Row = Vec<String>;

pub(super) struct Connection {
    wire: Wire,
    name: String,
    /// Whether the server has yet to finish its last answer.
    is_busy: bool,
    /// The constraint that the last refusal named, if any.
    broken: String,
}

impl Connection {
    /// With `replicates`, it also takes the commands of logical replication.
    pub(super) fn open(settings: &Settings, replicates: bool) -> Result<Self> {
        let mut first_refusal = None;
        for &encrypts in settings.tls.attempts() {
            match Wire::open(settings, encrypts)
                .and_then(|wire| Self::log_in(wire, settings, replicates))
            {
                // That there is no TLS is no news if none is needed.
                Err(error) if error.kind() == ErrorKind::Usage => {
                    first_refusal = first_refusal
                        .filter(|own: &Error| !own.to_string().contains("offer TLS"))
                        .or(Some(error));
                }
                outcome => return outcome,
            }
        }
        Err(first_refusal.unwrap_or_else(|| ErrorKind::Internal.error("no connection was tried")))
    }

    fn log_in(wire: Wire, settings: &Settings, replicates: bool) -> Result<Self> {
        let mut own =
            Self { wire, name: settings.to_string(), is_busy: true, broken: String::new() };
        let mut parameters = vec![
            ("user", settings.user.as_str()),
            ("database", &settings.database),
            ("client_encoding", "UTF8"),
            ("application_name", settings.get("application_name").unwrap_or("rowtide")),
        ];
        parameters.extend(settings.get("options").map(|options| ("options", options)));
        parameters.extend(replicates.then_some(("replication", "database")));
        own.send(|out| frontend::startup_message(parameters, out))?;
        own.authenticate(settings)?;
        own.set_patience(None)?;
        own.query(SESSION)?;
        Ok(own)
    }

    fn authenticate(&mut self, settings: &Settings) -> Result<()> {
        let refused = |why: io::Error| {
            ErrorKind::Usage.error(format!("cannot log in to {settings}")).with_cause(why)
        };
        let mut exchange: Option<ScramSha256> = None;
        loop {
            let body = self.next()?.1.to_vec();
            let mut parts = Parts(&body);
            match (parts.i32(), &mut exchange) {
                (0, None) => return Ok(()),
                (3, None) => {
                    let password = settings.password()?;
                    self.send(|out| frontend::password_message(password.as_bytes(), out))?;
                }
                (5, None) => {
                    let hash = md5_hash(
                        settings.user.as_bytes(),
                        settings.password()?.as_bytes(),
                        parts.i32().to_be_bytes(),
                    );
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (10, None) => {
                    let scram = exchange.insert(ScramSha256::new(
                        settings.password()?.as_bytes(),
                        ChannelBinding::unsupported(),
                    ));
                    self.send(|out| {
                        frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out)
                    })?;
                }
                (11, Some(scram)) => {
                    scram.update(parts.0).map_err(refused)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                (12, Some(scram)) => {
                    scram.finish(parts.0).map_err(refused)?;
                    exchange = None;
                }
                _ => {
                    return Err(ErrorKind::Unsupported.error(format!(
                        "{settings} asks for a login other than by password or certificate"
                    )));
                }
            }
        }
    }

    pub(super) fn broken_constraint(&self) -> &str {
        &self.broken
    }

    fn lost(&self, why: io::Error) -> Error {
        ErrorKind::Storage.error(format!("the connection to {} is lost", self.name)).with_cause(why)
    }

    pub(super) fn set_patience(&mut self, patience: Option<Duration>) -> Result<()> {
        self.wire.set_patience(patience).map_err(|why| self.lost(why))
    }

    /// For an answer of many small messages.
    pub(super) fn let_messages_gather(&mut self) {
        self.wire.gathers = true;
    }

    pub(super) fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<()> {
        self.wire.send(write).map_err(|why| self.lost(why))
    }

    /// The next message's kind and body, unless patience runs out. Notices are passed over.
    #[inline]
    pub(super) fn receive(&mut self) -> Result<Option<(u8, &[u8])>> {
        loop {
            match self.wire.peek().map_err(|why| self.lost(why))? {
                None => return Ok(None),
                Some(b'N' | b'S' | b'A') => drop(self.wire.take().len()),
                Some(b'E') => {
                    let error;
                    (error, self.broken) = refusal(self.wire.take());
                    return Err(error.within(&self.name));
                }
                Some(kind) => {
                    self.is_busy &= kind != b'Z';
                    return Ok(Some((kind, self.wire.take())));
                }
            }
        }
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<(u8, &[u8])> {
        self.receive()?.ok_or_else(|| ErrorKind::Storage.error("the database does not answer"))
    }

    /// Sends a request, after the rest of the last answer.
    fn request(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        while self.is_busy {
            self.next()?;
        }
        (self.is_busy, self.wire.gathers) = (true, false);
        self.send(write)
    }

    /// Sends statements whose answer the caller reads.
    pub(super) fn start(&mut self, sql: &str) -> Result<()> {
        self.request(|out| frontend::query(sql, out))
    }

    pub(super) fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.start(sql)?;
        Ok(self.answer()?.1)
    }

    /// The one value of a query.
    pub(super) fn value(&mut self, sql: &str) -> Result<String> {
        Ok(self.query(sql)?.into_iter().flatten().next().unwrap_or_default())
    }

    /// The columns of a query that this crate has written.
    pub(super) fn columns(&mut self, sql: &str) -> Result<Vec<Column>> {
        self.start(&format!("{sql} limit 0"))?;
        Ok(self.answer()?.0)
    }

    /// The columns of a user's query. The server takes only one whole statement this way.
    pub(super) fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        self.request(|out| {
            frontend::parse("", sql, [], out)?;
            frontend::describe(b'S', "", out).map(|()| frontend::sync(out))
        })?;
        Ok(self.answer()?.0)
    }

    fn answer(&mut self) -> Result<(Vec<Column>, Vec<Row>)> {
        let (mut columns, mut rows) = (Vec::new(), Vec::new());
        while self.is_busy {
            let (kind, body) = self.next()?;
            let mut parts = Parts(body);
            let count = 0..parts.i16();
            match kind {
                b'T' => columns = count.map(|_| described(&mut parts)).collect(),
                b'D' => rows.push(
                    count
                        .map(|_| String::from_utf8_lossy(parts.value().unwrap_or_default()).into())
                        .collect(),
                ),
                _ => {}
            }
        }
        Ok((columns, rows))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
    }
}

fn described(parts: &mut Parts) -> Column {
    let (name, _table, _number, oid, _size) =
        (parts.text(), parts.i32(), parts.i16(), parts.i32(), parts.i16());
    let (modifier, _format) = (parts.i32(), parts.i16());
    Column { name, oid: oid as u32, modifier }
}

/// Also gives the constraint that it names.
fn refusal(body: &[u8]) -> (Error, String) {
    let mut parts = Parts(body);
    let fields: HashMap<u8, String> = std::iter::from_fn(|| {
        Some(parts.u8()).filter(|&own| own != 0).map(|own| (own, parts.text()))
    })
    .collect();
    let field = |kind: u8| fields.get(&kind).map_or("", String::as_str);
    let kind = match field(b'C') {
        // A slot in use, or a lock that was not to be had.
        "55006" | "55P03" => ErrorKind::Storage,
        code if code.starts_with("40") => ErrorKind::Contention,
        code if ["08", "53", "57", "58"].iter().any(|class| code.starts_with(class)) => {
            ErrorKind::Storage
        }
        // A value, a constraint, or a trigger that raises an exception.
        code if ["22", "23", "P0"].iter().any(|class| code.starts_with(class)) => {
            ErrorKind::BadInput
        }
        _ => ErrorKind::Usage,
    };
    let error = kind.error(
        [field(b'M'), field(b'D')]
            .into_iter()
            .filter(|own| !own.is_empty())
            .collect::<Vec<_>>()
            .join(": "),
    );
    (
        if field(b'H').is_empty() { error } else { error.with_remedy(field(b'H')) },
        field(b'n').into(),
    )
}
