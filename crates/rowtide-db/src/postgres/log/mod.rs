//! A database's log, through `pgoutput`.
//!
//! A reader starts with a [`Snapshot`] of its table, which has a [`Position`] in the log. It then
//! takes what each [`Batch`] has after its position. The `slot` is told once all readers have.

mod batch;
mod changes;
mod followed;
mod slot;
mod snapshot;

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::BufMut;
use itertools::Itertools;
use postgres_protocol::message::frontend::CopyData;
use rowtide_core::{ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::batch::Batch;
use self::batch::Decoder;
pub use self::followed::{Followed, tables_to_follow};
use self::slot::Slot;
pub use self::slot::teardown;
pub use self::snapshot::{Lsn, Moment, Position, Snapshot};
use super::Settings;
use super::client::{Connection, Parts};

/// After so long without a message, the log has no more for now.
const PAUSE: Duration = Duration::from_millis(20);

/// After so long, the server is taken for gone.
const SILENCE: Duration = Duration::from_secs(600);

/// The longest that one batch of a backlog is collected.
const CATCHING_UP: Duration = Duration::from_secs(5);

/// Moving the slot past a reader's writes takes a write to the source's catalog, so it is not done for each.
const SAVING: Duration = Duration::from_secs(5);

/// An open slot.
pub struct Log {
    settings: Settings,
    /// Holds the claim on the slot, and asks the catalog.
    control: Connection,
    stream: Connection,
    slot: Slot,
    /// The table of each reader, by the names that were given.
    names: Vec<String>,
    tables: Vec<Followed>,
    decoder: Decoder,
    /// Where the log ended when it was opened.
    first_end: Lsn,
    confirmed: Lsn,
    saved: Option<Instant>,
}

fn id_of(reader: &str, table: &Followed) -> u64 {
    xxh3_64_with_seed(reader.as_bytes(), table.table.oid.into())
}

fn flushed(connection: &mut Connection) -> Result<Lsn> {
    connection.value("select pg_current_wal_flush_lsn()")?.parse()
}

impl Log {
    /// Checks the set-up, makes what is missing of slot and publication, and starts reading.
    /// `readers` are each one's name and table. A batch holds `memory` bytes, and spills the rest.
    pub fn open(
        settings: &Settings,
        slot: &str,
        readers: &[(String, String)],
        memory: usize,
    ) -> Result<Self> {
        let mut control = Connection::open(settings, false)?;
        // Its tickets must not be lost in a crash, and names must not be a user's own.
        control.query("set synchronous_commit = local; set search_path = pg_catalog")?;
        slot::claim(&mut control, slot)?;
        let names = readers.iter().map(|(_, table)| table.clone()).collect_vec();
        let tables = followed::describe(&mut control, &names)?;
        followed::check(&mut control, &tables, slot)?;
        let with_readers =
            tables.iter().zip(readers).map(|(own, (name, _))| (own, id_of(name, own)));
        let slot = Slot::prepare(&mut control, slot, &with_readers.collect_vec())?;

        let mut stream = Connection::open(settings, true)?;
        // It is not read while a table is copied.
        stream.query("set wal_sender_timeout = 0; set tcp_keepalives_idle = 60")?;
        // A `regclass` must be spelled as in the copy.
        stream.query("set search_path = pg_catalog")?;
        let name = &slot.name;
        stream.start(&format!("START_REPLICATION SLOT \"{name}\" LOGICAL 0/0 (proto_version '1', publication_names '{name}')"))?;
        stream.next()?;
        stream.set_patience(Some(PAUSE))?;
        stream.let_messages_gather();
        let (decoder, first_end) = (Decoder::new(memory), flushed(&mut control)?);
        Ok(Self {
            settings: settings.clone(),
            control,
            stream,
            slot,
            names,
            tables,
            decoder,
            first_end,
            confirmed: Lsn(0),
            saved: None,
        })
    }

    /// Whether the slot was gone, so that all readers must start with a snapshot again.
    pub fn was_lost(&self) -> bool {
        self.slot.was_lost
    }

    /// The table of the reader with this number, as it was last seen.
    pub fn table(&self, reader: usize) -> &Followed {
        &self.tables[reader]
    }

    /// Whether the log still has all that came after this position of a reader's.
    pub fn can_resume(&self, (reader, name): (usize, &str), position: &Position) -> bool {
        // A reader that is ahead of the log has what a server that was set back has lost.
        let is_within = |written| (written..=self.first_end).contains(&position.lsn);
        self.slot
            .tickets
            .get(&id_of(name, &self.tables[reader]))
            .is_some_and(|&(ticket, written)| ticket == position.ticket && is_within(written))
    }

    /// Looks at the tables again, for what the log does not tell.
    pub fn look_again(&mut self) -> Result<()> {
        self.look_at(0..self.tables.len())
    }

    fn look_at(&mut self, readers: Range<usize>) -> Result<()> {
        let tables = followed::describe(&mut self.control, &self.names[readers.clone()])?;
        let pairs = || tables.iter().zip(&self.tables[readers.clone()]);
        for (new, old) in pairs() {
            let name = &new.table.name;
            if new.table.oid != old.table.oid {
                return Err(
                    ErrorKind::Contention.error(format!("another table is now called {name}"))
                );
            } else if old.other_keys.iter().any(|own| !new.other_keys.contains(own)) {
                return Err(ErrorKind::Contention.error(format!("{name} has lost a key")));
            }
        }
        self.slot.require_published(&mut self.control, &tables)?;
        if pairs().any(|(new, old)| new.signature != old.signature) {
            followed::check(&mut self.control, &tables, &self.slot.name)?;
        }
        self.tables.splice(readers, tables);
        Ok(())
    }

    /// The database as it is now.
    pub fn moment(&self) -> Result<Moment> {
        Moment::take(&self.settings)
    }

    /// A reader's table as it was then.
    pub fn snapshot(&mut self, moment: &Moment, reader: usize) -> Result<Snapshot> {
        let snapshot = moment.of(&self.names[reader])?;
        self.look_at(reader..reader + 1)?;
        Ok(snapshot)
    }

    /// The position that a reader has with this snapshot. Its earlier ones no longer hold.
    pub fn admit(&mut self, name: &str, snapshot: &Snapshot) -> Result<Position> {
        let ticket = self.slot.admit(&mut self.control, id_of(name, &snapshot.table))?;
        Ok(Position { ticket, ..snapshot.position })
    }

    /// Where the log ends, with all that has been committed so far.
    pub fn end(&mut self) -> Result<Lsn> {
        // A commit of our own takes along those that did not wait for the disk.
        self.control.query("select pg_logical_emit_message(true, 'rowtide', '')")?;
        flushed(&mut self.control)
    }

    /// The next whole transactions: those of `wait` after the first, or in a backlog about `bytes`.
    pub fn read(&mut self, wait: Duration, bytes: usize, until: Option<Lsn>) -> Result<Batch> {
        let (start, mut heard, mut messages) = (Instant::now(), Instant::now(), 0u32);
        self.report(true)?;
        loop {
            let is_quiet = match self.stream.receive()? {
                Some((b'd', message)) => {
                    let mut parts = Parts(message);
                    match (parts.u8(), Lsn(parts.i64() as u64)) {
                        (b'w', _) => self.decoder.take(parts.0.get(16..).unwrap_or_default())?,
                        (_, end) => self.decoder.pass(end),
                    }
                    false
                }
                Some(_) => {
                    return Err(
                        ErrorKind::Storage.error(format!("{} has ended its log", self.settings))
                    );
                }
                None if messages == 0 && heard.elapsed() > SILENCE => {
                    return Err(ErrorKind::Storage.error(format!("{} is silent", self.settings)));
                }
                None => true,
            };
            messages += u32::from(!is_quiet);
            if is_quiet && std::mem::take(&mut messages) > 0 {
                heard = Instant::now();
            }
            let Some(so_far) = self.decoder.between_transactions() else { continue };
            let is_current = is_quiet || so_far.is_recent;
            let is_due = start.elapsed() >= if is_current { wait } else { CATCHING_UP };
            if is_due
                || so_far.bytes >= bytes
                || (is_quiet && so_far.bytes == 0)
                || until.is_some_and(|own| so_far.end >= own)
            {
                let domains = if so_far.bytes > 0 && self.decoder.has_own_types() {
                    self.domains()?
                } else {
                    HashMap::new()
                };
                return Ok(self.decoder.finish(is_current, domains));
            }
        }
    }

    /// The type and modifier that each domain is based on.
    fn domains(&mut self) -> Result<HashMap<u32, (u32, i32)>> {
        let rows = self
            .control
            .query("select oid, typbasetype, typtypmod from pg_type where typtype = 'd'")?;
        Ok(rows
            .iter()
            .filter_map(|own| {
                Some((own[0].parse().ok()?, (own[1].parse().ok()?, own[2].parse().ok()?)))
            })
            .collect())
    }

    /// Lets the server forget the log up to the end of a batch that all readers have made durable.
    /// `written` has their numbers, names and positions. Unless it `is_last`, a later call may do it.
    pub fn confirm<'a>(
        &mut self,
        batch: &Batch,
        written: impl Iterator<Item = (usize, &'a str, Lsn)>,
        is_last: bool,
    ) -> Result<()> {
        let mut tickets = self.slot.tickets.clone();
        for (reader, name, lsn) in written {
            tickets.entry(id_of(name, &self.tables[reader])).and_modify(|(_, own)| *own = lsn);
        }
        if tickets != self.slot.tickets {
            if !is_last && self.saved.is_some_and(|own| own.elapsed() < SAVING) {
                return Ok(());
            }
            (self.slot.tickets, self.saved) = (tickets, Some(Instant::now()));
            self.slot.save(&mut self.control)?;
        }
        self.confirmed = batch.end;
        self.report(false)
    }

    fn report(&mut self, asks_for_end: bool) -> Result<()> {
        let mut message = vec![b'r'];
        // Written, flushed and applied; then a time, which the server only shows.
        [self.confirmed.0, self.confirmed.0, self.confirmed.0, 0]
            .into_iter()
            .for_each(|own| message.put_u64(own));
        message.put_u8(asks_for_end.into());
        self.stream.send(|out| CopyData::new(&message[..]).map(|own| own.write(out)))
    }
}
