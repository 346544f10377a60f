//! The source `postgres`: a table's rows once, and then its changes from the database's log.
//!
//! All targets that read one database share one slot. They take each batch of it in turn, and the
//! slot is confirmed when the last has. Whenever a target cannot go on from the log alone, it is
//! synced with a new snapshot.

mod session;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rowtide_db::postgres::{Log, Lsn, Settings};
use tracing::{info, warn};

use self::session::{Session, check_key, position_of};
use super::file::{Intake, Kind, Source};
use super::target::{Sink, Target, Turn};
use super::{Pipeline, Progress, RunOptions, Tap};
use crate::{Bookmark, Result};

/// How often the catalog is asked for changes that the log does not have.
const CATALOG_POLL: Duration = Duration::from_secs(1);

/// Larger batches would only spill.
const BATCH_SHARE: usize = 8;

/// Where a source's table is.
pub(super) struct Origin {
    pub(super) settings: Settings,
    pub(super) slot: String,
    pub(super) table: String,
}

/// What tells a source's log from others, if it reads one.
pub(super) fn log_of(source: &Source) -> Option<(&Settings, &str)> {
    source
        .origin
        .as_ref()
        .filter(|_| source.kind == Kind::Postgres)
        .map(|own| (&own.settings, own.slot.as_str()))
}

/// One slot, with the targets that read it.
pub(super) struct Database<'a> {
    origin: &'a Origin,
    readers: Vec<Reader<'a>>,
    options: &'a RunOptions,
    /// With `--once`, where the log ended when the run began.
    goal: Option<Lsn>,
    /// The last in which a batch could be read. All readers take it in the same one.
    round: Option<Instant>,
    session: Option<Session>,
}

struct Reader<'a> {
    /// Its number among the pipeline's.
    sink: usize,
    target: &'a Target,
    table: &'a str,
    intake: &'a Intake,
}

impl Reader<'_> {
    fn joins(&self, other: &Self) -> bool {
        self.target.joins.iter().any(|own| own.target == Some(other.sink))
    }
}

impl<'a> Database<'a> {
    pub(super) fn new(
        pipeline: &'a Pipeline,
        source: &'a Source,
        origin: &'a Origin,
        options: &'a RunOptions,
    ) -> Self {
        let reader = |(sink, target): (usize, &'a Target)| {
            let own = &pipeline.sources[target.source];
            let table = &own.origin.as_ref().filter(|_| log_of(own) == log_of(source))?.table;
            Some(Reader { sink, target, table, intake: &own.intake })
        };
        let readers = pipeline.targets.iter().enumerate().filter_map(reader).collect();
        Self { origin, readers, options, goal: None, round: None, session: None }
    }

    pub(super) fn serves(&self, origin: &Origin) -> bool {
        (&self.origin.settings, &self.origin.slot) == (&origin.settings, &origin.slot)
    }

    /// Each reader goes on from its bookmark, if the log still has all that came after it.
    fn connect(&mut self, sinks: &[Sink]) -> Result<Session> {
        let Origin { settings, slot, .. } = self.origin;
        let names = self
            .readers
            .iter()
            .map(|own| (own.target.name.clone(), own.table.into()))
            .collect_vec();
        let mut log = Log::open(settings, slot, &names, self.options.memory / BATCH_SHARE)?;
        info!(database = %settings, slot, "connected");
        if log.was_lost() {
            warn!(slot, "the slot was lost, so each table will be synced with its source");
        }
        if self.options.once && self.goal.is_none() {
            self.goal = Some(log.end()?);
        }
        let (mut bookmarks, mut tied) = (HashMap::new(), BTreeSet::new());
        for (reader, sink) in self.readers.iter().map(|own| &sinks[own.sink]).enumerate() {
            check_key(log.table(reader), sink)?;
            let can_resume = |own: &Bookmark| {
                position_of(own)
                    .is_some_and(|own| log.can_resume((reader, &sink.target.name), &own))
            };
            if let Some(bookmark) = sink.standing()?.bookmark.filter(can_resume)
                && !sink.was_replaced_since(bookmark.time)?
            {
                bookmarks.insert(reader, bookmark);
            }
            tied.extend(sink.is_tied()?.then_some(reader));
        }
        let (batch, pending, looked, syncs, moment, reserved) = Default::default();
        let mut session = Session {
            log,
            batch,
            pending,
            is_confirmed: true,
            looked,
            has_looked: false,
            bookmarks,
            syncs,
            moment,
            reserved,
            tied,
        };
        self.keep_tied_together(&mut session, sinks)?;
        Ok(session)
    }

    /// If one of the tied readers needs a snapshot, all get one of the same moment, with those that they wait for.
    fn keep_tied_together(&self, session: &mut Session, sinks: &[Sink]) -> Result<()> {
        if session
            .tied
            .iter()
            .all(|&own| session.syncs.contains_key(&own) || session.can_go_on(own))
        {
            return Ok(());
        }
        let (mut kin, readers) = (session.tied.clone(), &self.readers);
        let awaits = |own: &Reader, other: &Reader| {
            own.target.source == other.target.source || own.joins(other)
        };
        while let Some(other) = (0..readers.len()).find(|other| {
            !kin.contains(other) && kin.iter().any(|&own| awaits(&readers[own], &readers[*other]))
        }) {
            kin.insert(other);
        }
        let moment = session.log.moment()?;
        kin.into_iter()
            .try_for_each(|own| session.start_at(&moment, own, &sinks[readers[own].sink]))
    }

    fn is_done(&self, session: &Session) -> bool {
        let end = session.batch.as_ref().map(|own| own.end);
        self.goal.is_some()
            && end >= self.goal
            && session.syncs.values().all(|(_, own)| end >= Some(own.lsn))
    }

    fn prepare(&mut self, session: &mut Session, sinks: &[Sink], round: Instant) -> Result<()> {
        if self.round.replace(round) == Some(round) {
            return Ok(());
        }
        // A second write to a tied reader in one turn would apply its first before the others have theirs.
        let is_ready = |own| {
            session.has_started(own)
                && !(session.tied.contains(&own) && session.syncs.contains_key(&own))
        };
        if session.pending.is_empty()
            && !self.is_done(session)
            && (0..self.readers.len()).all(is_ready)
        {
            self.read(session)?;
            self.keep_tied_together(session, sinks)?;
        }
        let may_start = |(at, own): (usize, &Reader)| {
            let is_stale = session.pending.contains(&at)
                && !session.syncs.contains_key(&at)
                && !session.can_go_on(at);
            sinks[own.sink].is_in_database() && (is_stale || !session.has_started(at))
        };
        if session.reserved.is_none() && self.readers.iter().enumerate().any(may_start) {
            session.reserved = Some(session.log.moment()?);
        }
        Ok(())
    }

    fn feed(&self, session: &mut Session, sink: &mut Sink, turn: Turn) -> Result<Progress> {
        let reader = self
            .readers
            .iter()
            .position(|own| own.target.name == sink.target.name)
            .unwrap_or_default();
        let leads = |other: &Reader| {
            self.readers[reader].joins(other)
                || turn.leaders.iter().any(|own| own.target == other.target.name)
        };
        let leaders = self.readers.iter().positions(leads).collect_vec();
        if leaders.iter().any(|own| session.pending.contains(own) || !session.has_started(*own)) {
            return Ok(Progress::Busy);
        }
        if !session.has_started(reader) {
            session.start_afresh(reader, sink)?;
        }
        session.sync(reader, &leaders, sink, &turn)?;
        if session.pending.contains(&reader) {
            session.take(reader, sink, &turn)?;
            session.sync(reader, &leaders, sink, &turn)?;
            session.pending.remove(&reader);
        }
        Ok(match &session.batch {
            _ if session.syncs.contains_key(&reader) => Progress::Waiting,
            _ if self.is_done(session) => Progress::CaughtUp,
            Some(batch) if batch.is_current && self.goal.is_none() => Progress::CaughtUp,
            _ => Progress::Busy,
        })
    }

    fn read(&self, session: &mut Session) -> Result<()> {
        // A batch is shared, so it keeps to the lowest limits.
        let intakes = || self.readers.iter().map(|own| own.intake);
        let wait = intakes().map(|own| own.batch_wait).min().unwrap_or_default();
        let sizes = intakes().map(|own| own.batch_size.0 as usize);
        let bytes = sizes.fold(self.options.memory / BATCH_SHARE, usize::min);
        (session.batch, session.moment, session.reserved) = (None, None, None);
        let until = self
            .goal
            .map(|goal| session.syncs.values().fold(goal, |goal, (_, own)| goal.max(own.lsn)));
        let batch = session.log.read(wait, bytes, until)?;
        // During a backlog, the changes from before an ALTER are still to come.
        let is_due =
            batch.is_current && session.looked.is_none_or(|last| last.elapsed() >= CATALOG_POLL);
        session.has_looked = is_due || self.goal.is_some_and(|goal| batch.end >= goal);
        if session.has_looked {
            session.log.look_again()?;
            session.looked = Some(Instant::now());
        }
        (session.batch, session.pending, session.is_confirmed) =
            (Some(batch), (0..self.readers.len()).collect(), false);
        Ok(())
    }
}

impl Tap for Rc<RefCell<Database<'_>>> {
    fn prepare(&mut self, sinks: &[Sink], round: Instant) -> Result<()> {
        let database = &mut *self.borrow_mut();
        let mut session = database.session.take().map_or_else(|| database.connect(sinks), Ok)?;
        database.prepare(&mut session, sinks, round).map(|()| database.session = Some(session))
    }

    fn feed(&mut self, sink: &mut Sink, turn: Turn) -> Result<Progress> {
        let database = &mut *self.borrow_mut();
        let Some(mut session) = database.session.take() else { return Ok(Progress::Waiting) };
        let progress = database.feed(&mut session, sink, turn)?;
        database.session = Some(session);
        Ok(progress)
    }

    fn confirm(&mut self) -> Result<()> {
        let database = &mut *self.borrow_mut();
        let is_last = database.session.as_ref().is_some_and(|own| database.is_done(own));
        let Some(Session { log, batch: Some(batch), pending, bookmarks, is_confirmed, .. }) =
            &mut database.session
        else {
            return Ok(());
        };
        if !pending.is_empty() || std::mem::replace(is_confirmed, true) {
            return Ok(());
        }
        let written = |(&reader, own): (&usize, &Bookmark)| {
            Some((reader, database.readers[reader].target.name.as_str(), position_of(own)?.lsn))
        };
        log.confirm(batch, bookmarks.iter().filter_map(written), is_last)
    }

    /// From what is confirmed. Each reader passes over what it has.
    fn start_over(&mut self) {
        self.borrow_mut().session = None;
    }
}
