//! One connection to a slot, and what it gives each reader: a snapshot to sync with, or a batch.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rowtide_core::names::{find_name, fold, renamed, shell_word};
use rowtide_db::postgres::{self, Followed, Log, Lsn, Moment, Position, Snapshot};
use tracing::info;

use crate::pipeline::file::Mode;
use crate::pipeline::target::{Batch, Sink, Turn};
use crate::{
    Alteration, At, Bookmark, Error, ErrorKind, Input, OpColumn, Result, Tables, Time, WriteOptions,
};

/// What is lost with the connection.
pub(super) struct Session {
    pub(super) log: Log,
    pub(super) batch: Option<postgres::Batch>,
    /// The readers that have yet to take it.
    pub(super) pending: BTreeSet<usize>,
    pub(super) is_confirmed: bool,
    /// When the catalog was last asked, and whether that was after this batch.
    pub(super) looked: Option<Instant>,
    pub(super) has_looked: bool,
    /// For each reader that is known to be able to go on, its bookmark.
    pub(super) bookmarks: HashMap<usize, Bookmark>,
    /// For each reader that is to be synced, with what, and its position then.
    pub(super) syncs: HashMap<usize, (Rc<Snapshot>, Position)>,
    /// The last of this batch, and its table. Readers of that share it, and so stand at one position.
    pub(super) moment: Option<(Moment, String)>,
    /// One for any reader. It cannot be taken during a database's turn, since it would wait for that to commit.
    pub(super) reserved: Option<Moment>,
    /// The readers that foreign keys tie to others. No commit may leave them at different positions.
    pub(super) tied: BTreeSet<usize>,
}

pub(super) fn position_of(bookmark: &Bookmark) -> Option<Position> {
    Position::of(&bookmark.position, &bookmark.marks)
}

fn bookmark_at(position: &Position) -> Bookmark {
    Bookmark { marks: position.marks(), ..Bookmark::now(position.lsn.to_string()) }
}

impl Session {
    pub(super) fn has_started(&self, reader: usize) -> bool {
        self.bookmarks.contains_key(&reader) || self.syncs.contains_key(&reader)
    }

    /// Whether the log alone brings a reader to the end of the batch.
    pub(super) fn can_go_on(&self, reader: usize) -> bool {
        let Some(position) = self.bookmarks.get(&reader).and_then(position_of) else {
            return false;
        };
        let table = self.log.table(reader);
        let is_cut = self.batch.as_ref().is_some_and(|own| own.changes(table, &position).2);
        !is_cut && (!self.has_looked || table.signature == position.signature)
    }

    pub(super) fn start_afresh(&mut self, reader: usize, sink: &Sink) -> Result<()> {
        if self.tied.contains(&reader) {
            return Err(ErrorKind::Contention
                .error("it needs a snapshot, and so do the targets that it is tied to"));
        }
        if let Some(moment) = self.reserved.take() {
            return self.start_at(&moment, reader, sink).map(|()| self.reserved = Some(moment));
        } else if sink.is_in_database() {
            return Err(
                ErrorKind::Contention.error("it has come to need a snapshot during its turn")
            );
        }
        let Followed { table, signature, .. } = self.log.table(reader);
        let name = format!("{signature} {}", table.name);
        let shared = self.moment.take().filter(|(_, own)| *own == name);
        let moment = shared.map_or_else(|| self.log.moment(), |(own, _)| Ok(own))?;
        self.start_at(&moment, reader, sink)?;
        self.moment = Some((moment, name));
        Ok(())
    }

    pub(super) fn start_at(&mut self, moment: &Moment, reader: usize, sink: &Sink) -> Result<()> {
        let snapshot = self.log.snapshot(moment, reader)?;
        check_key(&snapshot.table, sink)?;
        let position = self.log.admit(&sink.target.name, &snapshot)?;
        self.bookmarks.remove(&reader);
        self.syncs.insert(reader, (Rc::new(snapshot), position));
        Ok(())
    }

    /// Writes a reader's snapshot, if it has one, once its `leaders` have got as far.
    pub(super) fn sync(
        &mut self,
        reader: usize,
        leaders: &[usize],
        sink: &mut Sink,
        turn: &Turn,
    ) -> Result<()> {
        let end = self.batch.as_ref().map(|own| own.end);
        let reached = |leader| {
            self.bookmarks
                .get(leader)
                .and_then(position_of)
                .map(|own| own.lsn.max(end.unwrap_or(own.lsn)))
        };
        let is_due = |(_, own): &&(_, Position)| {
            leaders.iter().all(|leader| reached(leader) >= Some(own.lsn))
        };
        let Some((snapshot, position)) = self.syncs.get(&reader).filter(is_due).cloned() else {
            return Ok(());
        };
        let standing = &sink.standing()?;
        info!(table = sink.target.name, position = %position.lsn, "{}", if standing.exists { "syncing" } else { "copying" });

        let (rows, options) = (&snapshot.rows, sink.source.options.clone());
        let key = snapshot
            .table
            .key
            .iter()
            .map(|name| renamed(&options.rename, name).to_owned())
            .collect_vec();
        let effective_at = options.effective_column.is_none().then_some(position.time);
        let lookups = joined(turn, None, &sink.source.name)?;
        let mut options = WriteOptions {
            op_column: Some(OpColumn::None),
            add_columns: true,
            effective_at,
            lookups,
            ..options
        };
        let mut overwrites = false;
        if let Some(version) = sink.newest()?.filter(|_| sink.target.is_mirror) {
            let types = rows.column_types(&(0..rows.column_names().len()).collect_vec())?;
            let mut own = rows.column_names().iter().cloned().zip(types).collect_vec();
            let layout = version.layout();
            own.retain(|(name, own)| {
                layout.column(name).is_ok_and(|column| layout.data_type(column) != own)
            });
            // A column that the user has made text stays so, since that holds all values.
            own.retain(|(name, _)| {
                layout.column(name).is_ok_and(|column| !layout.data_type(column).is_string())
            });
            overwrites = !own.is_empty() || layout.key_names() != key;
            options.column_types = own;
        }
        let (inputs, reaches) = (vec![Input::rows(rows.clone())], bookmark_at(&position));
        sink.write(
            standing,
            Batch { inputs, mode: Mode::Sync, options, key, overwrites, reaches: reaches.clone() },
        )?;
        if sink.target.is_mirror {
            drop_other_columns(sink, rows.column_names())?;
        }
        self.bookmarks.insert(reader, reaches);
        self.syncs.remove(&reader);
        Ok(())
    }

    /// Gives a reader its part of the batch.
    pub(super) fn take(&mut self, reader: usize, sink: &mut Sink, turn: &Turn) -> Result<()> {
        let (Some(batch), Some(position)) =
            (&self.batch, self.bookmarks.get(&reader).and_then(position_of))
        else {
            return Ok(());
        };
        let (changes, reaches, _) = batch.changes(self.log.table(reader), &position);
        let waited =
            batch.since.filter(|_| changes.is_some()).map_or(0, |since| Time::now().0 - since.0);
        sink.metrics
            .note_lag(changes.iter().count() as u64, Duration::from_micros(waited.max(0) as u64));
        let is_stale = !self.can_go_on(reader);
        if changes.is_none() && !is_stale {
            return Ok(());
        }
        let standing = sink.standing()?;
        if standing.bookmark.as_ref() != self.bookmarks.get(&reader) {
            return self.start_afresh(reader, sink);
        }
        if let Some(changes) = changes {
            let lookups = joined(turn, Some(position.lsn), &sink.source.name)?;
            let options = WriteOptions {
                op_column: Some(rowtide_core::source::DEBEZIUM_OP.into()),
                lookups,
                ..sink.source.options.clone()
            };
            let (inputs, reaches) = (vec![Input::rows(changes)], bookmark_at(&reaches));
            sink.write(
                &standing,
                Batch {
                    inputs,
                    mode: Mode::Apply,
                    options,
                    key: Vec::new(),
                    overwrites: false,
                    reaches: reaches.clone(),
                },
            )
            .map_err(|error| stuck(error, sink))?;
            self.bookmarks.insert(reader, reaches);
        }
        if is_stale { self.start_afresh(reader, sink) } else { Ok(()) }
    }
}

/// A change that does not fit stays in the log, also once its row has been corrected.
fn stuck(error: Error, sink: &Sink) -> Error {
    if error.kind() != ErrorKind::BadInput {
        return error;
    }
    let (first, table) = (
        error.remedy().map(|own| format!("{own}\n      ")).unwrap_or_default(),
        shell_word(sink.table.name()),
    );
    error.with_remedy(format!("{first}once the source is corrected, sync past this change with: rowtide alter {table} --reset-positions"))
}

/// What a transform joins. Its partial rows are completed from a version that stood at `lsn` too.
fn joined(turn: &Turn, lsn: Option<Lsn>, source: &str) -> Result<Tables> {
    let mut tables = turn.tables.clone();
    for leader in &turn.leaders {
        let newest = leader.table.version(At::Newest)?;
        tables = leader.joined(tables, &newest, true);
        let mut version = Some(newest).filter(|_| leader.is_original && lsn.is_some());
        while let Some(own) = version.take() {
            match own
                .positions()?
                .sources
                .get(source)
                .and_then(position_of)
                .map(|own| own.lsn)
                .cmp(&lsn)
            {
                Ordering::Greater => version = own.previous()?,
                Ordering::Equal => tables.original = Some(own),
                Ordering::Less => {}
            }
        }
    }
    Ok(tables)
}

/// The log names a deleted row only by the source's own key.
pub(super) fn check_key(table: &Followed, sink: &Sink) -> Result<()> {
    let given: BTreeSet<_> = sink.key_in_source()?.iter().map(|name| fold(name)).collect();
    let as_given = |key: &Vec<String>| -> BTreeSet<_> {
        key.iter().map(|name| fold(renamed(&sink.source.options.rename, name))).collect()
    };
    let is_unique = table.other_keys.iter().any(|own| as_given(own).is_subset(&given));
    if given.is_empty() || given == as_given(&table.key) || is_unique || sink.target.is_mirror {
        return Ok(());
    }
    Err(ErrorKind::Usage
        .error(format!(
            "the log names the rows of {} by {}, which is not the target's key",
            table.table.name,
            table.key.join(", ")
        ))
        .with_remedy("use that key, or give the source table REPLICA IDENTITY FULL and a unique index, not DEFERRABLE, on the target's key"))
}

fn drop_other_columns(sink: &Sink, names: &[String]) -> Result<()> {
    let mut drop = sink.newest()?.map(|own| own.layout().names()).unwrap_or_default();
    drop.retain(|own| find_name(names, own).is_none());
    if drop.is_empty() {
        Ok(())
    } else {
        sink.table.alter(&Alteration { drop, ..Alteration::default() }, false).map(|_| ())
    }
}
