//! The slot and the publication, which share one name.
//!
//! The slot also moves on while a reader's table is idle, so a reader's own position cannot tell
//! whether it has missed anything. Its ticket does: the publication's comment lists the tickets of
//! the readers for which the slot has been held back without a break, each with the position that
//! it had written when the slot last moved. A reader that is behind that comes from a backup.
//! The comment also has each table's entry, which tells whether it has been published all along.

use std::collections::BTreeMap;

use itertools::Itertools;
use rowtide_core::{ErrorKind, Result};

use super::{Followed, Lsn};
use crate::postgres::Settings;
use crate::postgres::client::Connection;

/// What a publication's comment starts with.
const HEADING: &str = "Rowtide readers:";

/// By table, a text that changes with any edit of how it is published.
type Entries = BTreeMap<u32, String>;

pub(super) struct Slot {
    pub(super) name: String,
    /// By reader.
    pub(super) tickets: BTreeMap<u64, (u64, Lsn)>,
    entries: Entries,
    /// Whether it was gone, although readers relied on it.
    pub(super) was_lost: bool,
}

/// Its name goes into commands as it is.
fn check_name(name: &str) -> Result<()> {
    let is_plain =
        name.bytes().all(|own| own.is_ascii_lowercase() || own.is_ascii_digit() || own == b'_');
    match is_plain && name.len() < 64 && name.starts_with(|own: char| own.is_ascii_lowercase()) {
        true => Ok(()),
        false => Err(ErrorKind::Usage
            .error("a slot's name is a small letter, and up to 62 more of those, digits or _")),
    }
}

/// Keeps other runners away for as long as the connection lasts.
pub(super) fn claim(connection: &mut Connection, name: &str) -> Result<()> {
    check_name(name)?;
    match connection
        .value(&format!("select pg_try_advisory_lock(hashtextextended('{name}', 0))"))?
        .as_str()
    {
        "t" => Ok(()),
        _ => Err(ErrorKind::Contention.error(format!("another runner is using the slot {name}"))),
    }
}

/// The tables that a publication has with all their rows, columns and kinds of change.
fn published(connection: &mut Connection, name: &str) -> Result<Entries> {
    // Versions before 15 lack the columns for filters.
    let rows = connection.query(&format!(
        "select prrelid, concat(r.oid, '.', p.xmin) from pg_publication_rel r join pg_publication p on p.oid = prpubid
         where pubname = '{name}' and pubinsert and pubupdate and pubdelete and pubtruncate and pubviaroot
             and coalesce(to_json(r)->>'prqual', to_json(r)->>'prattrs') is null"
    ))?;
    Ok(rows.iter().filter_map(|own| Some((own[0].parse().ok()?, own[1].clone()))).collect())
}

/// The publication's comment and the slot's status, if they are there. Another program's are refused.
fn look_up(connection: &mut Connection, name: &str) -> Result<[Option<String>; 2]> {
    let mut first = |sql: String| connection.query(&sql).map(|own| own.concat().pop());
    let comment = first(format!(
        "select obj_description(oid, 'pg_publication') from pg_publication where pubname = '{name}'"
    ))?;
    let status = first(format!(
        "select wal_status from pg_replication_slots where slot_name = '{name}' and database = current_database()"
    ))?;
    let (what, sql) = match &comment {
        Some(own) if !own.starts_with(HEADING) => {
            ("publication", format!("COMMENT ON PUBLICATION \"{name}\" IS '{HEADING}';"))
        }
        None if status.is_some() && !name.starts_with("rowtide_") => {
            ("slot", format!("SELECT pg_drop_replication_slot('{name}');"))
        }
        _ => return Ok([comment, status]),
    };
    Err(ErrorKind::Refused
        .error(format!("the {what} {name} may be another program's"))
        .with_remedy(format!(
            "choose another name for the slot, or if nothing else uses it, run:\n    {sql}"
        )))
}

impl Slot {
    /// Makes the publication have just these tables, each with its reader, and then the slot.
    pub(super) fn prepare(
        connection: &mut Connection,
        name: &str,
        tables: &[(&Followed, u64)],
    ) -> Result<Self> {
        let [comment, status] = look_up(connection, name)?;
        let (mut slot, now) =
            (Self::of(name, comment.as_deref().unwrap_or_default()), published(connection, name)?);
        let is_sound = status.as_ref().is_some_and(|own| own != "lost");
        slot.was_lost = !is_sound && !slot.tickets.is_empty();
        let is_unbroken = |table| {
            now.get(table).is_some_and(|now| slot.entries.get(table).is_none_or(|own| own == now))
        };
        let kept = tables.iter().filter(|(own, _)| is_sound && is_unbroken(&own.table.oid));
        let kept = kept.map(|(_, reader)| reader).collect_vec();
        slot.tickets.retain(|reader, _| kept.contains(&reader));

        let tables =
            tables.iter().map(|(own, _)| &own.table).unique_by(|own| own.oid).collect_vec();
        let listed = tables.iter().map(|own| own.alone()).join(", ");
        let options = "publish = 'insert, update, delete, truncate', publish_via_partition_root";
        let publish = if comment.is_none() {
            format!("create publication \"{name}\" for table {listed} with ({options})")
        } else if !tables.iter().map(|own| &own.oid).sorted().eq(now.keys()) {
            let alter = format!("alter publication \"{name}\" set");
            format!("{alter} table {listed}; {alter} ({options})")
        } else {
            String::new()
        };
        connection.query(&format!("begin; {publish}"))?;
        slot.entries = published(connection, name)?;
        connection.query(&format!("{}; commit", slot.comment()))?;
        // A slot cannot be read from before its publication was made.
        if !is_sound || comment.is_none() {
            if status.is_some() {
                connection.query(&format!("select pg_drop_replication_slot('{name}')"))?;
            }
            connection.query(&format!(
                "select pg_create_logical_replication_slot('{name}', 'pgoutput')"
            ))?;
        }
        Ok(slot)
    }

    /// The log just leaves out what is not published, from version 18 even without a publication.
    pub(super) fn require_published(
        &self,
        connection: &mut Connection,
        tables: &[Followed],
    ) -> Result<()> {
        let name = &self.name;
        let now = published(connection, name)?;
        let is_edited =
            |own: &&Followed| now.get(&own.table.oid) != self.entries.get(&own.table.oid);
        tables.iter().find(is_edited).map_or(Ok(()), |own| {
            Err(ErrorKind::Contention
                .error(format!("the publication {name} was altered for {}", own.table.name)))
        })
    }

    fn of(name: &str, comment: &str) -> Self {
        let number = |own: &str| u64::from_str_radix(own, 16).ok();
        let ticket = |word: &str| {
            let (reader, own, written) = word.split(['=', '@']).collect_tuple()?;
            Some((number(reader)?, (number(own)?, written.parse().ok()?)))
        };
        let entry = |word: &str| {
            word.split_once(':').and_then(|(table, own)| Some((table.parse().ok()?, own.into())))
        };
        Self {
            name: name.into(),
            tickets: comment.split(' ').filter_map(ticket).collect(),
            entries: comment.split(' ').filter_map(entry).collect(),
            was_lost: false,
        }
    }

    fn comment(&self) -> String {
        let tickets = self
            .tickets
            .iter()
            .map(|(reader, (own, written))| format!("{reader:x}={own:x}@{written}"));
        let entries = self.entries.iter().map(|(table, own)| format!("{table}:{own}"));
        let words = tickets.chain(entries).join(" ");
        format!("comment on publication \"{}\" is '{HEADING} {words}'", self.name)
    }

    /// Gives a reader a new ticket, for a copy that it is about to make.
    pub(super) fn admit(&mut self, connection: &mut Connection, reader: u64) -> Result<u64> {
        let ticket = rand::random();
        self.tickets.insert(reader, (ticket, Lsn(0)));
        self.save(connection).map(|()| ticket)
    }

    pub(super) fn save(&self, connection: &mut Connection) -> Result<()> {
        connection.query(&self.comment()).map(drop)
    }
}

/// Removes a slot and its publication. False if there was neither.
pub fn teardown(settings: &Settings, name: &str) -> Result<bool> {
    let mut connection = Connection::open(settings, false)?;
    claim(&mut connection, name)?;
    let [comment, status] = look_up(&mut connection, name)?;
    if status.is_some() {
        connection.query(&format!("select pg_drop_replication_slot('{name}')"))?;
    }
    connection.query(&format!("drop publication if exists \"{name}\""))?;
    Ok(comment.or(status).is_some())
}
