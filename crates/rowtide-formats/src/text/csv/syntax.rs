//! CSV's syntax: where records and fields end.
//!
//! This is not `csv-core`, which cannot tell an empty field from `""` and takes a byte at a time.

use memchr::{memchr, memchr2};
use wide::u8x16;

use crate::text::blocks::{Cut, Cutter, Room, count};
use crate::text::grid::Span;
use crate::values::{Cell, Form};

/// A quote is special only at the start of a field. A line ends in LF, CRLF or CR.
#[derive(Debug, Clone, Copy)]
pub(super) struct Syntax {
    pub(super) delimiter: u8,
    /// The byte that counts lines.
    pub(super) line_end: u8,
    /// Whether the spaces around fields are only layout.
    pub(super) is_padded: bool,
}

impl Syntax {
    fn opens_field(&self, before: &[u8]) -> bool {
        let last = before.iter().rev().find(|&&byte| !(self.is_padded && byte == b' '));
        last.is_none_or(|&byte| byte == self.delimiter || byte == b'\n' || byte == b'\r')
    }
}

/// The closing quote of the field whose content begins at `from`, and whether it holds quotes.
#[inline]
fn closing_quote(bytes: &[u8], mut from: usize) -> Option<(usize, bool)> {
    let mut has_quotes = false;
    loop {
        let quote = from + memchr(b'"', &bytes[from..])?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some((quote, has_quotes));
        }
        (from, has_quotes) = (quote + 2, true);
    }
}

/// The offset after the line end at `at`.
#[inline]
fn after_line_end(bytes: &[u8], at: usize) -> usize {
    (at + 1 + usize::from(bytes[at..].starts_with(b"\r\n"))).min(bytes.len())
}

/// Looks only at quotes, so it is many times faster than the parsing that it feeds.
impl Cutter for Syntax {
    fn cut(&mut self, bytes: &[u8], room: Room, _: bool) -> Cut {
        let mut position = 0;
        loop {
            let from = position.max(room.bytes);
            // The last byte could be the first half of a CRLF.
            let searched = bytes.get(from..bytes.len().saturating_sub(1)).unwrap_or_default();
            let Some(line_end) = memchr2(b'\n', b'\r', searched).map(|at| from + at) else {
                return Cut::Unfinished(from);
            };
            while position <= line_end {
                let Some(quote) = memchr(b'"', &bytes[position..line_end]).map(|at| position + at)
                else {
                    return Cut::At(after_line_end(bytes, line_end));
                };
                position = quote + 1;
                if self.opens_field(&bytes[..quote]) {
                    let Some((closing, _)) = closing_quote(bytes, position) else {
                        return Cut::Unfinished(quote);
                    };
                    position = closing + 1;
                }
            }
        }
    }
}

/// Reads a text's records one by one.
pub(super) struct Records<'a> {
    text: &'a str,
    syntax: Syntax,
    stops: Stops<'a>,
    pub(super) position: usize,
    pub(super) line: u64,
    /// The content of the fields with doubled quotes. Spans take it to follow the text.
    pub(super) tail: String,
}

pub(super) struct Record<'a> {
    /// Without its line end.
    pub(super) text: &'a str,
    pub(super) line: u64,
    pub(super) has_line_end: bool,
    pub(super) flaw: Option<Flaw>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    OpenQuote,
    TextAfterQuote,
}

impl<'a> Records<'a> {
    pub(super) fn new(text: &'a str, syntax: Syntax, line: u64) -> Self {
        let stops = Stops::new(text.as_bytes(), syntax.delimiter);
        Self { text, syntax, stops, position: 0, line, tail: String::new() }
    }

    /// Appends the next record's fields to `spans`.
    #[inline]
    pub(super) fn next(&mut self, spans: &mut Vec<Span>) -> Option<Record<'a>> {
        let (bytes, first, line) = (self.text.as_bytes(), self.position, self.line);
        if first >= bytes.len() {
            return None;
        }
        let Syntax { delimiter, is_padded, line_end } = self.syntax;
        let (mut stops, mut start, mut flaw) = (self.stops, first, None);
        let end = loop {
            let mut end = stops.next();
            if is_padded || bytes.get(start) == Some(&b'"') {
                let span;
                (span, end) = self.dressed_field(start, end, &mut flaw);
                spans.push(span);
                stops.skip_past(end);
            } else {
                spans.push(bare(start, end));
            }
            if bytes.get(end) != Some(&delimiter) {
                break end;
            }
            start = end + 1;
        };
        self.position = after_line_end(bytes, end);
        if self.position > end + 1 {
            stops.next();
        }
        self.stops = stops;
        self.line += u64::from(bytes[end..self.position].contains(&line_end));
        Some(Record { text: &self.text[first..end], line, has_line_end: end < bytes.len(), flaw })
    }

    /// A field with quotes or padding, and its end. `stop` is where it would end without quotes.
    #[inline(never)]
    fn dressed_field(
        &mut self,
        start: usize,
        stop: usize,
        flaw: &mut Option<Flaw>,
    ) -> (Span, usize) {
        let bytes = self.text.as_bytes();
        let start = start + bytes[start..stop].iter().take_while(|&&byte| byte == b' ').count();
        if bytes.get(start) != Some(&b'"') {
            return (bare(start, start + self.text[start..stop].trim_end_matches(' ').len()), stop);
        }
        let Some((closing, has_quotes)) = closing_quote(bytes, start + 1) else {
            *flaw = Some(Flaw::OpenQuote);
            return (Span::NULL, bytes.len());
        };
        let content = &self.text[start + 1..closing];
        if closing > stop {
            self.line += count(self.syntax.line_end, content.as_bytes()) as u64;
        }
        let mut end = closing + 1;
        while bytes
            .get(end)
            .is_some_and(|byte| ![self.syntax.delimiter, b'\n', b'\r'].contains(byte))
        {
            if bytes[end] != b' ' {
                *flaw = Some(Flaw::TextAfterQuote);
            }
            end += 1;
        }
        if !has_quotes {
            return (Span::new(start + 1, content.len(), Form::Quoted), end);
        }
        let cell = Cell { text: &content.replace("\"\"", "\""), form: Form::Quoted };
        (Span::appended(bytes.len(), &mut self.tail, cell), end)
    }
}

#[inline(always)]
fn bare(start: usize, end: usize) -> Span {
    Span::new(start, end - start, if start == end { Form::Null } else { Form::Bare })
}

/// The offsets of delimiters and line ends, found 64 bytes at a time.
#[derive(Clone, Copy)]
struct Stops<'a> {
    bytes: &'a [u8],
    delimiter: u8,
    base: usize,
    /// One bit for each stop from `base` on that has not been returned.
    bits: u64,
}

impl<'a> Stops<'a> {
    fn new(bytes: &'a [u8], delimiter: u8) -> Self {
        Self { bytes, delimiter, base: 0, bits: stops_in(bytes, delimiter) }
    }

    /// The end of the text once there are no more.
    #[inline(always)]
    fn next(&mut self) -> usize {
        while self.bits == 0 {
            if self.base + 64 >= self.bytes.len() {
                return self.bytes.len();
            }
            self.base += 64;
            self.bits = stops_in(&self.bytes[self.base..], self.delimiter);
        }
        let stop = self.base + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        stop
    }

    #[inline(always)]
    fn skip_past(&mut self, offset: usize) {
        if offset >= self.base + 64 {
            self.base = offset;
            self.bits = stops_in(&self.bytes[offset..], self.delimiter);
        }
        self.bits &= !1 << (offset - self.base);
    }
}

#[inline]
fn stops_in(bytes: &[u8], delimiter: u8) -> u64 {
    let Some(window) = bytes.first_chunk::<64>() else {
        let is_stop = |byte: &u8| [delimiter, b'\n', b'\r'].contains(byte);
        return bytes.iter().rev().fold(0, |bits, byte| bits << 1 | u64::from(is_stop(byte)));
    };
    window.as_chunks::<16>().0.iter().rev().fold(0, |bits, &lane| {
        let is = |byte| u8x16::from_array(lane).simd_eq(u8x16::splat(byte));
        bits << 16 | u64::from((is(delimiter) | is(b'\n') | is(b'\r')).to_bitmask())
    })
}
