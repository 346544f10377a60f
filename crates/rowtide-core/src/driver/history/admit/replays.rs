//! Drops the changes that say nothing new.

use super::{Arrival, Event, Gate};
use crate::Op;

impl Gate<'_> {
    pub(super) fn drop_replays(
        &mut self,
        arrivals: &mut Vec<Arrival>,
        known: &[Event],
        is_unknown: bool,
    ) {
        let before = arrivals.len();
        // Once a column is renamed, retyped or dropped, the values of older changes cannot be told.
        let may_be = |old: &Event, new: &Arrival| {
            old.values == new.event.values
                || (old.number > 0 && !self.column_hashes.contains(&old.columns))
        };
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
                        group.iter().filter(|new| !same.iter().any(|old| may_be(old, new))),
                    ),
                }
            }
            *arrivals = kept;
        } else if let Some(floor) = self.erased_floor().filter(|_| is_unknown && self.is_positioned)
        {
            arrivals.retain(|own| own.event.position > floor.position);
        }
        self.counts.stale += (before - arrivals.len()) as u64;
    }
}

/// Drops each delete that a whole row follows at the same position: together they are an update.
pub(super) fn join_halves(arrivals: &mut Vec<Arrival>) {
    // The last byte ranks a removal first.
    fn moment<'a>(own: &Arrival<'a>) -> Option<&'a [u8]> {
        own.event.position.split_last().map(|(_, moment)| moment)
    }
    // Inputs can overlap.
    arrivals.dedup_by_key(|own| (own.event.position, own.event.values));
    arrivals.dedup_by(|next, first| {
        let is_update = first.op == Op::Delete
            && !next.op.removes()
            && !next.event.is_partial
            && moment(first) == moment(next);
        if is_update {
            *first = *next;
        }
        is_update
    });
}
