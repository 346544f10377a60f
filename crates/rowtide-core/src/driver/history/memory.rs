//! What a table with history remembers of a change. It reaches disk: see docs/format.md.

use crate::Keys;
use crate::changes::ColumnSet;
use crate::target::Remembered;

/// The bytes that follow the position.
const TAIL_BYTES: usize = 8 + 4 + 8 + 1;

#[derive(Debug, Clone, Copy)]
pub(super) struct Event<'a> {
    /// Empty if the change had none.
    pub(super) position: &'a [u8],
    pub(super) time: i64,
    /// Counts the key's changes as they arrived.
    pub(super) number: u32,
    /// The fingerprint of the values that were sent; 0 for a delete.
    pub(super) values: u64,
    pub(super) is_partial: bool,
}

impl<'a> Event<'a> {
    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (position, tail) = bytes.split_last_chunk::<TAIL_BYTES>()?;
        Some(Self {
            position,
            time: i64::from_be_bytes(*tail.first_chunk()?) ^ i64::MIN,
            number: u32::from_be_bytes(*tail[8..].first_chunk()?),
            values: u64::from_be_bytes(*tail[12..].first_chunk()?),
            is_partial: tail[20] != 0,
        })
    }
}

/// The events that one piece adds.
#[derive(Default)]
pub(super) struct Memory {
    /// Each starts with its key's index, so that they sort as the target wants them.
    entries: Keys,
    buffer: Vec<u8>,
}

impl Memory {
    pub(super) fn add(&mut self, key: u32, event: &Event) {
        self.buffer.clear();
        self.buffer.extend(key.to_be_bytes());
        self.buffer.extend(event.position);
        self.buffer.extend((event.time ^ i64::MIN).to_be_bytes());
        self.buffer.extend(event.number.to_be_bytes());
        self.buffer.extend(event.values.to_be_bytes());
        self.buffer.push(event.is_partial.into());
        self.entries.push(&self.buffer);
    }

    /// Notes that there was a change at this time. It ranks before any other there, and matches none.
    pub(super) fn add_time(&mut self, key: u32, time: i64) {
        self.add(
            key,
            &Event { position: &[], time, number: 0, values: u64::MAX, is_partial: false },
        );
    }

    pub(super) fn finish(self) -> Remembered {
        let mut remembered = Remembered::default();
        for entry in self.entries.sorted_order().into_iter().map(|at| self.entries.get(at as usize))
        {
            if let Some((key, event)) = entry.split_first_chunk() {
                remembered.push(u32::from_be_bytes(*key) as usize, event, ColumnSet::default());
            }
        }
        remembered
    }
}
