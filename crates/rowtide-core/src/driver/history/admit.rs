//! Gives each change its time and its place among its key's earlier ones. Replays are dropped, and
//! what cannot be placed is refused.

use arrow::array::{Array, UInt32Array};
use arrow::compute::take_record_batch;
use itertools::Itertools;

use super::memory::{Event, Memory};
use crate::driver::order::Piece;
use crate::driver::plain::older_than_snapshot;
use crate::driver::plan::Planner;
use crate::driver::screen::fingerprints_without;
use crate::shape::versions::Version;
use crate::shape::{ShapeKind, Versions, When};
use crate::source::Timing;
use crate::{Changes, Counts, Error, ErrorKind, Op, Result, Time};

pub(super) struct Admitted {
    /// The changes that count, each key's in the order of time.
    pub(super) piece: Piece,
    pub(super) times: Vec<i64>,
    /// The key and time of each remembered change, ascending.
    pub(super) earlier: Vec<(u32, i64)>,
    pub(super) memory: Memory,
    pub(super) counts: Counts,
}

/// A change of this write.
#[derive(Clone, Copy)]
struct Arrival<'a> {
    event: Event<'a>,
    row: usize,
    /// Whether nothing but the clock gave it its time.
    is_clocked: bool,
}

/// What orders the changes of one key. Equal ones go by their arrival.
type Rank<'a> = (i64, &'a [u8]);

/// Admits the changes of one piece.
struct Gate<'a> {
    planner: &'a Planner<'a>,
    changes: &'a Changes,
    is_positioned: bool,
    /// Whether positions outrank times. A log's clock can go back, but a user's column is meant.
    follows_positions: bool,
    is_append_only: bool,
    time_step: i64,
    rows: Vec<u32>,
    times: Vec<i64>,
    memory: Memory,
    counts: Counts,
}

impl Planner<'_> {
    pub(super) fn admit(&self, mut piece: Piece, versions: &Versions) -> Result<Admitted> {
        let (layout, changes) = (&self.table.layout, &piece.changes);
        let remembered = self.table.transaction.recall(&piece.keys)?;
        let events = remembered.keys.iter().zip(remembered.positions.iter());
        let mut events =
            events.filter_map(|(&key, bytes)| Some((key, Event::decode(bytes)?))).peekable();
        let sent = fingerprints_without(layout, &changes.0, &[])?;
        let mut gate = Gate {
            planner: self,
            changes,
            is_positioned: self.is_positioned,
            follows_positions: self.is_positioned && self.timing != Timing::Column,
            is_append_only: layout.shape.kind != ShapeKind::Scd2,
            time_step: self.table.stored().time_step(),
            rows: Vec::new(),
            times: Vec::new(),
            memory: Memory::default(),
            counts: Counts::default(),
        };

        let (mut earlier, mut known, mut arrivals) = (Vec::new(), Vec::new(), Vec::new());
        for (key, span) in piece.spans.iter_mut().enumerate() {
            known.clear();
            known.extend(
                events.peeking_take_while(|(own, _)| *own as usize == key).map(|(_, event)| event),
            );
            known.sort_by_key(|event| (gate.rank(event), event.number));
            earlier.extend(known.iter().map(|event| (key as u32, event.time)));

            arrivals.clear();
            for row in span.clone() {
                arrivals
                    .push(gate.arrival(row, if piece.ops[row].removes() { 0 } else { sent[row] })?);
            }
            arrivals.sort_by_key(|own| (gate.rank(&own.event), changes.origin(own.row)));
            // A truncate reaches a key twice if both the table and the input have it.
            arrivals.dedup_by_key(|own| changes.origin(own.row));
            // Nor does it concern a key that had no row yet, as when it comes again.
            let is_idle = |own: &Arrival| {
                piece.ops[own.row] == Op::Truncate
                    && versions.state(key, When::At(Time(own.event.time))).is_none()
            };
            arrivals.drain(..arrivals.iter().take_while(|own| is_idle(own)).count());
            let start = gate.rows.len();
            gate.drop_replays(&mut arrivals, &known, &versions.all[versions.of(key)]);
            gate.place(key as u32, &arrivals, &known, &versions.all[versions.of(key)])?;
            *span = start..gate.rows.len();
        }
        earlier.sort_unstable();
        earlier.dedup();

        let Gate { rows, times, memory, counts, .. } = gate;
        if !rows.iter().copied().eq(0..changes.len() as u32) {
            piece.changes = Changes(take_record_batch(&changes.0, &UInt32Array::from(rows))?);
            piece.ops = piece.changes.ops();
        }
        Ok(Admitted { piece, times, earlier, memory, counts })
    }
}

impl<'a> Gate<'a> {
    fn rank<'e>(&self, event: &Event<'e>) -> Rank<'e> {
        (
            if self.follows_positions { 0 } else { event.time },
            if self.is_positioned { event.position } else { &[] },
        )
    }

    fn arrival(&self, row: usize, values: u64) -> Result<Arrival<'a>> {
        let (table, positions) = (self.planner.table, self.changes.positions());
        let own_time = self.changes.time(row);
        let time = match own_time {
            None => table.time,
            Some(time) if self.planner.timing == Timing::Log => {
                time - time.rem_euclid(self.time_step)
            }
            Some(time) if time % self.time_step == 0 => time,
            Some(time) => {
                table.stored().require_holdable(Time(time), &self.place_of(row)).map(|()| time)?
            }
        };
        if let Some(end) = table.layout.shape.open_end.filter(|end| time >= end.0) {
            let message = format!(
                "{}: its time {} is not before the open end, {end}",
                self.place_of(row),
                Time(time)
            );
            return Err(ErrorKind::BadInput.error(message));
        }
        let position = if positions.is_valid(row) { positions.value(row) } else { &[] };
        let event = Event {
            position,
            time,
            number: 0,
            values,
            is_partial: self.changes.unsent().is_valid(row),
        };
        Ok(Arrival { event, row, is_clocked: own_time.is_none() && !self.planner.is_dated })
    }

    fn drop_replays(&mut self, arrivals: &mut Vec<Arrival>, known: &[Event], stored: &[Version]) {
        let before = arrivals.len();
        if let Some(newest) = known.last().map(|newest| self.rank(newest)) {
            let mut kept = Vec::new();
            for group in arrivals.chunk_by(|a, b| self.rank(&a.event) == self.rank(&b.event)) {
                let rank = self.rank(&group[0].event);
                let same = &known[known.partition_point(|own| self.rank(own) < rank)
                    ..known.partition_point(|own| self.rank(own) <= rank)];
                // A tie goes to the later input, so only a repeat of the last ones changes nothing.
                let repeats = |&count: &usize| {
                    same[same.len() - count..]
                        .iter()
                        .zip(group)
                        .all(|(old, new)| old.values == new.event.values)
                };
                match rank == newest || !(self.is_append_only || self.is_positioned) {
                    true => kept.extend(
                        &group[(1..=same.len().min(group.len())).rfind(repeats).unwrap_or(0)..],
                    ),
                    false => kept.extend(
                        group
                            .iter()
                            .filter(|new| same.iter().all(|old| old.values != new.event.values)),
                    ),
                }
            }
            *arrivals = kept;
        } else if let Some(floor) =
            self.planner.positions.erased_floor.as_deref().and_then(Event::decode)
            && stored.is_empty()
        {
            arrivals.retain(|own| self.rank(&own.event) > self.rank(&floor));
        }
        self.counts.stale += (before - arrivals.len()) as u64;
    }

    fn place(
        &mut self,
        key: u32,
        arrivals: &[Arrival],
        known: &[Event],
        stored: &[Version],
    ) -> Result<()> {
        let planner = self.planner;
        let latest =
            known.iter().map(|own| own.time).chain(stored.last().map(Version::last_change)).max();
        let last_partial = known.iter().rposition(|own| own.is_partial);
        let has_partial = arrivals.iter().any(|own| own.event.is_partial);
        let (mut number, mut previous) =
            (known.iter().map(|own| own.number).max().unwrap_or(0), i64::MIN);

        for arrival in arrivals {
            let mut event = arrival.event;
            let next = known.partition_point(|own| self.rank(own) <= self.rank(&event));
            if self.follows_positions && planner.timing == Timing::Log {
                let before = known[..next]
                    .last()
                    .filter(|own| !own.position.is_empty())
                    .map_or(i64::MIN, |own| own.time);
                event.time = event
                    .time
                    .min(known.get(next).map_or(i64::MAX, |own| own.time))
                    .max(before)
                    .max(previous);
                previous = event.time;
            }
            if let Some(newest) =
                planner.positions.history.snapshot_time.filter(|newest| event.time < newest.0)
            {
                let what = format!("{}: this change", self.place_of(arrival.row));
                return Err(older_than_snapshot(&what, event.time, newest, &planner.table.layout));
            }
            let is_below_truncate =
                self.is_positioned && Some(event.position) < planner.positions.floor.as_deref();
            if Some(event.time) < latest || next < known.len() || is_below_truncate {
                let is_out_of_order = self.follows_positions && next < known.len();
                let why = if self.is_append_only {
                    Some(Late::AppendOnly)
                } else if arrival.is_clocked || (is_out_of_order && planner.timing == Timing::Write)
                {
                    Some(if is_out_of_order { Late::Untimed } else { Late::Clocked })
                } else if planner.is_snapshot && planner.timing == Timing::Column {
                    Some(Late::InSnapshot)
                } else if has_partial || last_partial >= Some(next) {
                    Some(Late::Partial)
                } else {
                    is_below_truncate.then_some(Late::Truncated)
                };
                why.map_or(Ok(()), |why| Err(self.refusal(arrival.row, why)))?;
            }

            // A snapshot's time stands for all of its changes.
            let is_by_snapshot = planner.is_snapshot && planner.timing == Timing::Write;
            let is_timed = !(arrival.is_clocked || is_by_snapshot);
            if self.is_positioned
                || is_timed
                || known[..next].last().is_some_and(|own| own.time == event.time)
            {
                number += 1;
                self.memory.add(key, &Event { number, ..event });
            }
            if known.get(next).is_some_and(|own| own.time == event.time) {
                self.counts.superseded += 1;
            } else {
                self.rows.push(arrival.row as u32);
                self.times.push(event.time);
            }
        }
        Ok(())
    }

    fn place_of(&self, row: usize) -> String {
        self.planner.place(self.changes.origin(row))
    }

    fn refusal(&self, row: usize, why: Late) -> Error {
        let layout = &self.planner.table.layout;
        let in_order = "apply each key's changes in their order; if this one must count, send it again as a new change";
        let (because, remedy) = match why {
            Late::AppendOnly => ("it is no replay, and these records are append-only", in_order),
            Late::Untimed => (
                "it has no time of its own to place it by",
                "name the column with its time in --effective-column",
            ),
            Late::Clocked => (
                "the table has a change from after the clock's time",
                "give the time with --effective-at",
            ),
            Late::InSnapshot => (
                "the table would not equal the snapshot",
                "leave out --effective-column, to take the snapshot's time",
            ),
            Late::Partial => ("partial rows after it or beside it may depend on it", in_order),
            Late::Truncated => ("it comes from before a truncate", in_order),
        };
        let (place, key) = (self.place_of(row), layout.describe_key(&self.changes.0, row));
        ErrorKind::Refused
            .error(format!("{place}: this change to {key} is late: {because}"))
            .with_remedy(remedy)
    }
}

/// Why a late change cannot be placed.
#[derive(Clone, Copy)]
enum Late {
    AppendOnly,
    Untimed,
    Clocked,
    InSnapshot,
    Partial,
    Truncated,
}
