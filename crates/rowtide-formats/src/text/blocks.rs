//! Reads text in blocks of whole records, so that each block can be parsed on any thread.

use memchr::memchr_iter;
use rowtide_core::source::{Task, Tasks};
use rowtide_core::tasks::counted;
use rowtide_core::{Error, ErrorKind, Result};

use crate::input::{TextInput, TextStream};
use crate::limits::{MAX_ROW_BYTES, VALUE_BYTES, rows_per_chunk};

/// Small enough to stay in the processor's cache from reading to parsing.
const BLOCK_BYTES: usize = 1 << 20;

/// Read beyond a block's length, to find the end of its last record.
const SLACK_BYTES: usize = 8 << 10;

/// Finds where a format's records end.
pub(super) trait Cutter: Send {
    /// `bytes` starts with a record. The cut falls at the first record end beyond `room`.
    fn cut(&mut self, bytes: &[u8], room: Room, is_all: bool) -> Cut;
}

/// What a block should hold.
#[derive(Clone, Copy)]
pub(super) struct Room {
    /// No more lines than `records` end before this offset.
    pub(super) bytes: usize,
    pub(super) records: usize,
}

pub(super) enum Cut {
    At(usize),
    /// The record that is under way at this offset has no end yet.
    Unfinished(usize),
    Malformed(usize, String),
}

/// Whole records.
pub(crate) struct Block {
    pub(crate) text: String,
    pub(super) first_line: u64,
    pub(super) line_ends: usize,
    pub(crate) share: f64,
}

/// Where the records of an input begin, and how they are laid out.
#[derive(Clone, Copy)]
pub(super) struct Body {
    pub(super) offset: usize,
    pub(super) first_line: u64,
    /// The byte that counts lines.
    pub(super) line_end: u8,
    pub(super) columns: usize,
}

/// One task for each block of `input`. `parse_next` is called in order, and its result in a task.
pub(super) fn tasks<'a, C: Cutter + 'a, T, P>(
    input: &'a TextInput,
    body: Body,
    cutter: C,
    mut parse_next: impl FnMut(&C) -> P + Send + 'a,
) -> Result<Tasks<'a, T>>
where
    P: FnOnce(Block) -> Result<T> + Send + 'a,
    T: 'a,
{
    let mut stream = input.stream()?;
    stream.fill(&mut Vec::new(), body.offset).map_err(|cause| input.cannot_read(1, cause))?;
    let mut reader =
        Reader { input, stream, body, cutter, pending: Vec::new(), is_all: false, is_done: false };
    Ok(counted(Box::new(std::iter::from_fn(move || -> Option<Task<'a, T>> {
        let block = (!reader.is_done).then(|| reader.next_block())?;
        reader.is_done |= block.is_err();
        let parse = parse_next(&reader.cutter);
        Some(Box::new(move || parse(block?.validated(input, body.line_end)?)))
    }))))
}

struct Reader<'a, C> {
    input: &'a TextInput,
    stream: TextStream,
    body: Body,
    cutter: C,
    pending: Vec<u8>,
    is_all: bool,
    is_done: bool,
}

struct RawBlock {
    bytes: Vec<u8>,
    first_line: u64,
    line_ends: usize,
    share: f64,
}

impl<C: Cutter> Reader<'_, C> {
    fn next_block(&mut self) -> Result<RawBlock> {
        let mut len = BLOCK_BYTES + SLACK_BYTES;
        let (end, room, line_ends) = loop {
            if !self.is_all {
                let filled = self.stream.fill(&mut self.pending, len);
                self.is_all = filled.map_err(|cause| {
                    self.input.cannot_read(self.line_at(self.pending.len()), cause)
                })?;
            }
            let (room, line_ends) = self.room();
            match self.cutter.cut(&self.pending, room, self.is_all) {
                Cut::At(end) => break (end, room, line_ends),
                Cut::Unfinished(_) if self.is_all => break (self.pending.len(), room, line_ends),
                Cut::Unfinished(at) if len > MAX_ROW_BYTES => {
                    let fault = format!("a row is longer than {} MiB", MAX_ROW_BYTES >> 20);
                    return Err(self.error(at, &fault).with_remedy("look for a quote left open"));
                }
                Cut::Unfinished(_) => len *= 2,
                Cut::Malformed(at, fault) => return Err(self.error(at, &fault)),
            }
        };
        let line_ends = match self.pending.get(room.bytes..end) {
            Some(beyond) => line_ends + count(self.body.line_end, beyond),
            None => count(self.body.line_end, &self.pending[..end]),
        };
        let rest = self.pending.split_off(end);
        let bytes = std::mem::replace(&mut self.pending, rest);
        let first_line = self.body.first_line;
        self.body.first_line += line_ends as u64;
        self.is_done = self.is_all && self.pending.is_empty();
        Ok(RawBlock { bytes, first_line, line_ends, share: self.stream.take_share() })
    }

    /// The room in the next block, and the number of lines that end within it.
    fn room(&self) -> (Room, usize) {
        let records = rows_per_chunk(self.body.columns * VALUE_BYTES);
        let window = &self.pending[..self.pending.len().min(BLOCK_BYTES)];
        match count(self.body.line_end, window) {
            line_ends if line_ends < records => (Room { bytes: window.len(), records }, line_ends),
            _ => {
                let last = memchr_iter(self.body.line_end, window).nth(records - 1);
                (Room { bytes: last.unwrap_or(0), records }, records - 1)
            }
        }
    }

    fn line_at(&self, offset: usize) -> u64 {
        self.body.first_line + count(self.body.line_end, &self.pending[..offset]) as u64
    }

    fn error(&self, offset: usize, fault: &str) -> Error {
        fault_in_line(self.input.name(), self.line_at(offset), fault)
    }
}

impl RawBlock {
    fn validated(self, input: &TextInput, line_end: u8) -> Result<Block> {
        let Self { bytes, first_line, line_ends, share } = self;
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            input.malformed(first_line + count(line_end, valid) as u64)
        })?;
        Ok(Block { text, first_line, line_ends, share })
    }
}

pub(super) fn count(byte: u8, bytes: &[u8]) -> usize {
    memchr_iter(byte, bytes).count()
}

/// The byte that ends the lines of a text which begins with `head`.
pub(super) fn line_end_of(head: &[u8]) -> u8 {
    match memchr::memchr2(b'\r', b'\n', head).map(|at| &head[at..]) {
        Some([b'\r', b'\n', ..] | [b'\r', b'\r', b'\n', ..] | [b'\n', ..]) | None => b'\n',
        Some(_) => b'\r',
    }
}

pub(super) fn fault_in_line(name: &str, line: u64, fault: &str) -> Error {
    ErrorKind::BadInput.error(format!("{name}, line {line}: {fault}"))
}
