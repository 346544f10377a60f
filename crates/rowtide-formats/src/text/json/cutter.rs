//! Finds where the records of a JSON file end, whether they are lines or spread over lines.

use std::ops::Range;

use memchr::{memchr, memchr_iter};
use serde::de::IgnoredAny;

use crate::text::blocks::{Cut, Cutter, Room};
use crate::values::json::describe;

pub(super) const CUT_OFF: &str = "the file ends in the middle of its JSON, so it may be cut off";

/// One record a line. A malformed line spoils no other.
pub(super) struct Lines;

impl Cutter for Lines {
    fn cut(&mut self, bytes: &[u8], room: Room, _: bool) -> Cut {
        match memchr(b'\n', &bytes[room.bytes..]) {
            Some(at) => Cut::At(room.bytes + at + 1),
            None => Cut::Unfinished(room.bytes),
        }
    }
}

/// The elements of an array, or indented objects one after another as `jq` prints them.
#[derive(Default, Clone)]
pub(super) struct Values {
    next: Next,
    /// The records of the block that was cut last.
    pub(super) records: Vec<Range<usize>>,
    pub(super) records_before: u64,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Next {
    #[default]
    ArrayOrRecord,
    ElementOrEnd,
    Element,
    CommaOrEnd,
}

impl Cutter for Values {
    fn cut(&mut self, bytes: &[u8], room: Room, is_all: bool) -> Cut {
        self.records_before += self.records.len() as u64;
        self.records.clear();
        let (mut next, mut at) = (self.next, 0);
        loop {
            at = bytes.len() - bytes[at..].trim_ascii_start().len();
            let Some(&byte) = bytes.get(at) else {
                if is_all && next != Next::ArrayOrRecord {
                    return Cut::Malformed(at, CUT_OFF.into());
                }
                break;
            };
            if at > room.bytes || self.records.len() == room.records {
                break;
            }
            (next, at) = match (next, byte) {
                (Next::ArrayOrRecord, b'[') => (Next::ElementOrEnd, at + 1),
                (Next::ElementOrEnd | Next::CommaOrEnd, b']') => (Next::ArrayOrRecord, at + 1),
                (Next::CommaOrEnd, b',') => (Next::Element, at + 1),
                (Next::CommaOrEnd, _) => return malformed(at, "expected `,` or `]`"),
                (Next::Element, b']') => return malformed(at, "trailing comma"),
                _ => match value_end(bytes, at, is_all) {
                    Ok(end) => {
                        self.records.push(at..end);
                        (if next == Next::ArrayOrRecord { next } else { Next::CommaOrEnd }, end)
                    }
                    Err(Cut::Unfinished(_)) if at > 0 => break,
                    Err(cut) => return cut,
                },
            };
        }
        self.next = next;
        Cut::At(at)
    }
}

fn value_end(bytes: &[u8], start: usize, is_all: bool) -> Result<usize, Cut> {
    let rest = &bytes[start..];
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) if is_all || values.byte_offset() < rest.len() => {
            Ok(start + values.byte_offset())
        }
        Some(Err(error)) if !error.is_eof() => {
            let line_end = memchr_iter(b'\n', rest).take(error.line().saturating_sub(1)).last();
            let offset = line_end.map_or(0, |at| at + 1) + error.column();
            // A number that stops at the end of the bytes read so far is not wrong yet.
            match offset >= rest.len() && !is_all {
                true => Err(Cut::Unfinished(start)),
                false => Err(malformed(start + offset.min(rest.len()), &describe(&error))),
            }
        }
        _ if is_all => Err(Cut::Malformed(start, CUT_OFF.into())),
        _ => Err(Cut::Unfinished(start)),
    }
}

fn malformed(at: usize, fault: &str) -> Cut {
    Cut::Malformed(at, format!("the JSON is not valid: {fault}"))
}
