//! Slowly changing dimensions of type 2.
//!
//! A key's stored periods are taken apart into the moments that made them, the changes are put
//! among those, and the periods are made again. So a late change needs no rule of its own.

use std::ops::Range;

use super::postings::{Posting, Values};
use super::versions::{OPEN, Versions};
use super::{Hashes, Histories, Outcome};

/// From this time on, the key has this row, or none.
#[derive(Clone, Copy)]
struct Moment {
    time: i64,
    row: Option<(Values, Hashes)>,
    edge: Edge,
}

/// What a moment is to the stored periods.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    None,
    /// A period starts here, and still does with the same tracked values.
    Start,
    /// A period ends here, or started here with other values.
    Other,
}

impl Moment {
    fn hashes(&self) -> Option<Hashes> {
        self.row.map(|(_, hashes)| hashes)
    }

    fn tracked(&self) -> Option<u64> {
        self.hashes().map(|hashes| hashes.tracked)
    }
}

/// The versions of a key that changes from `time` on can affect.
pub(crate) fn reached(versions: &Versions, key: usize, time: i64) -> Range<usize> {
    let all = versions.of(key);
    all.clone().find(|&at| versions.all[at].end >= time).unwrap_or(all.end)..all.end
}

pub(crate) fn revise(histories: &Histories) -> Outcome {
    let (mut outcome, mut earlier) = (Outcome::default(), histories.earlier);
    let (mut stored_moments, mut moments, mut periods) = (Vec::new(), Vec::new(), Vec::new());
    for (key, span) in histories.spans.iter().enumerate().filter(|(_, span)| !span.is_empty()) {
        let first = histories.times[span.start];
        earlier = &earlier[earlier.iter().take_while(|&&own| own < (key as u32, first)).count()..];
        let own_earlier = earlier.iter().take_while(|own| own.0 == key as u32).map(|own| own.1);
        let stored = reached(histories.versions, key, first);

        take_apart(histories, stored.clone(), &mut stored_moments);
        let changes = span.clone().map(|change| (histories.times[change], Some(change)));
        let additions = itertools::merge(own_earlier.map(|time| (time, None)), changes);
        interleave(histories, &stored_moments, additions, &mut moments, &mut outcome);
        join(&moments, &mut periods, |time| outcome.silenced.push((key as u32, time)));
        compare(&periods, histories.versions, stored, &mut outcome);
    }
    outcome
}

fn take_apart(histories: &Histories, stored: Range<usize>, moments: &mut Vec<Moment>) {
    moments.clear();
    for at in stored {
        let version = &histories.versions.all[at];
        // Only another engine can have made periods overlap. The later one wins.
        while moments.pop_if(|last| last.time >= version.start).is_some() {}
        let row = Some((Values::Stored(at), histories.stored_hashes[at]));
        moments.push(Moment { time: version.start, row, edge: Edge::Start });
        if (version.start + 1..OPEN).contains(&version.end) {
            moments.push(Moment { time: version.end, row: None, edge: Edge::Other });
        }
    }
}

/// Each addition is a change, or just the time of an earlier one, which confirmed what is stored.
fn interleave(
    histories: &Histories,
    stored: &[Moment],
    additions: impl Iterator<Item = (i64, Option<usize>)>,
    moments: &mut Vec<Moment>,
    outcome: &mut Outcome,
) {
    moments.clear();
    let (mut taken, mut additions) = (0, additions.peekable());
    while let Some((time, change)) = additions.next() {
        while let Some(next) = stored.get(taken).filter(|next| next.time <= time) {
            moments.push(*next);
            taken += 1;
        }
        let same_instant = moments.pop_if(|last| last.time == time);
        let Some(change) = change else {
            let row = stored[..taken].last().and_then(|last| last.row);
            moments.push(same_instant.unwrap_or(Moment { time, row, edge: Edge::None }));
            continue;
        };
        if additions.peek().is_some_and(|(next, _)| *next == time) {
            outcome.counts.superseded += 1;
            moments.extend(same_instant);
            continue;
        }
        let op = histories.ops[change];
        let row = (!op.removes()).then(|| (Values::Sent(change), histories.hashes[change]));
        let new = Moment { time, row, edge: Edge::None };
        outcome.count(
            op,
            same_instant.as_ref().or(moments.last()).and_then(Moment::hashes),
            new.hashes(),
        );
        moments.push(match same_instant {
            Some(old) if old.hashes() == new.hashes() => old,
            Some(old) if old.edge == Edge::Start && old.tracked() != new.tracked() => {
                Moment { edge: Edge::Other, ..new }
            }
            Some(old) => Moment { edge: old.edge, ..new },
            None => new,
        });
    }
    moments.extend(&stored[taken..]);
}

/// Makes periods of the moments. `silence` is told the times that must not be forgotten.
fn join(moments: &[Moment], periods: &mut Vec<Posting>, mut silence: impl FnMut(i64)) {
    periods.clear();
    let mut running = Moment { time: i64::MIN, row: None, edge: Edge::None };
    for moment in moments {
        // Neighbours that were stored apart stay apart, even if they look alike now.
        let stays_apart = running.edge == Edge::Start && moment.edge == Edge::Start;
        let last = periods.last_mut().filter(|_| running.row.is_some());
        if moment.tracked() != running.tracked() || stays_apart {
            last.into_iter().for_each(|last| last.end = moment.time);
            periods.extend(moment.row.map(|(values, _)| Posting::first(values, moment.time)));
            running = *moment;
            continue;
        }
        if let Some((last, (values, _))) =
            last.zip(moment.row).filter(|_| moment.hashes() != running.hashes())
        {
            (last.values, running.row) = (values, moment.row);
            // Nothing else shows that these values are newer than the period.
            if moment.edge == Edge::None && matches!(values, Values::Sent(_)) {
                silence(moment.time);
            }
        }
        if moment.edge != Edge::None {
            running.edge = moment.edge;
            silence(moment.time);
        }
    }
}

/// A period takes the place, and so the surrogate key, of the first version that starts within it.
fn compare(periods: &[Posting], versions: &Versions, stored: Range<usize>, outcome: &mut Outcome) {
    let mut stored = stored.peekable();
    for period in periods {
        while let Some(gone) = stored.next_if(|&at| versions.all[at].start < period.start) {
            outcome.deletes.push(gone);
        }
        let replaces = stored.next_if(|&at| versions.all[at].start < period.end);
        let is_as_stored = |at: usize| {
            (Values::Stored(at), versions.all[at].start, versions.all[at].end)
                == (period.values, period.start, period.end)
        };
        if !replaces.is_some_and(is_as_stored) {
            outcome.postings.push(Posting { replaces, ..*period });
        }
    }
    outcome.deletes.extend(stored);
}
