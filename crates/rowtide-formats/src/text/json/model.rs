//! Cuts a flat record that is laid out just as an earlier one, without parsing its keys again.
//!
//! A program writes all records alike. Whatever differs, or needs unescaping, is left to the parser.

use indexmap::IndexSet;
use itertools::Itertools;
use wide::u8x16;

use crate::values::json::for_each_member;
use crate::values::{Cell, Form};

/// Records of many layouts are not worth learning from again and again.
const LESSONS: u32 = 4;

#[derive(Default)]
pub(super) struct Model<'a> {
    /// Each column in its turn, with all the text between its value and the one before.
    members: Vec<(usize, &'a [u8])>,
    lessons: u32,
}

impl<'a> Model<'a> {
    /// Takes the layout of a valid object, if it has one that can be followed.
    pub(super) fn learn(&mut self, record: &'a str, keys: &IndexSet<String>) {
        self.lessons += 1;
        if self.lessons > LESSONS || record.contains('\\') {
            return;
        }
        let (mut members, mut end) = (Vec::new(), 0);
        let read = for_each_member(record, |key, parsed| {
            let mut member = || {
                // Without escapes, a key is a slice of its record.
                let key_end = key.as_ptr().addr() - record.as_ptr().addr() + key.len() + 1;
                let value =
                    record[key_end..].trim_ascii_start().strip_prefix(':')?.trim_ascii_start();
                let start = record.len() - value.len();
                let (_, length) = scalar(value).filter(|(own, _)| own.text == parsed.text)?;
                let before = &record.as_bytes()[std::mem::replace(&mut end, start + length)..start];
                Some((keys.get_index_of(key.trim())?, before))
            };
            members.push(member());
        });
        let members = read.ok().and(members.into_iter().collect::<Option<Vec<_>>>());
        if let Some(members) =
            members.filter(|all| all.iter().map(|(column, _)| column).all_unique())
        {
            self.members = members;
        }
    }

    /// Gives each column's cell to `take`. False if the record turns out to be of another layout.
    #[inline]
    pub(super) fn cut(&self, mut record: &'a str, mut take: impl FnMut(usize, Cell<'a>)) -> bool {
        for &(column, before) in &self.members {
            let value =
                record.get(before.len()..).filter(|_| starts_with(record.as_bytes(), before));
            let Some((value, (cell, length))) = value.and_then(|own| Some((own, scalar(own)?)))
            else {
                return false;
            };
            take(column, cell);
            record = &value[length..];
        }
        !self.members.is_empty() && record.trim_matches([' ', '\t', '\r', '\n']) == "}"
    }
}

/// A call to `memcmp` takes longer than comparing a key's few bytes.
#[inline(always)]
fn starts_with(bytes: &[u8], start: &[u8]) -> bool {
    let Some(own) = bytes.get(..start.len()) else { return false };
    match (own.last_chunk::<8>(), start.last_chunk::<8>()) {
        (Some(last), Some(wanted)) => {
            let words = own.as_chunks::<8>().0.iter().zip(start.as_chunks::<8>().0);
            words.fold(last == wanted, |same, (own, wanted)| same & (own == wanted))
        }
        _ => own.iter().zip(start).all(|(own, wanted)| own == wanted),
    }
}

/// The value that `text` starts with, and its length, unless it is nested or has an escape.
#[inline(always)]
fn scalar(text: &str) -> Option<(Cell<'_>, usize)> {
    let bytes = text.as_bytes();
    let length = match bytes {
        [b'"', content @ ..] => {
            let length = plain_length(content);
            let cell = Cell { text: text.get(1..=length)?, form: Form::String };
            return (content.get(length) == Some(&b'"')).then_some((cell, length + 2));
        }
        [b'n', b'u', b'l', b'l', ..] => return Some((Cell::NULL, 4)),
        [b't', b'r', b'u', b'e', ..] => 4,
        [b'f', b'a', b'l', b's', b'e', ..] => 5,
        _ => number_length(bytes)?,
    };
    Some((Cell { text: text.get(..length)?, form: Form::Native }, length))
}

/// The bytes before the first quote, backslash or control character.
#[inline(always)]
fn plain_length(bytes: &[u8]) -> usize {
    let (lanes, rest) = bytes.as_chunks::<16>();
    for (number, &lane) in lanes.iter().enumerate() {
        let lane = u8x16::from_array(lane);
        let is = |byte| lane.simd_eq(u8x16::splat(byte));
        let found =
            (is(b'"') | is(b'\\') | lane.min(u8x16::splat(0x1f)).simd_eq(lane)).to_bitmask();
        if found != 0 {
            return 16 * number + found.trailing_zeros() as usize;
        }
    }
    16 * lanes.len() + rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

/// Of a number without its exponent, which then fails to match what follows.
#[inline(always)]
fn number_length(bytes: &[u8]) -> Option<usize> {
    let digits_end = |start: usize| {
        let count = bytes.get(start..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(start + count)
    };
    let start = usize::from(bytes.first() == Some(&b'-'));
    let end = if bytes.get(start) == Some(&b'0') { start + 1 } else { digits_end(start)? };
    if bytes.get(end) == Some(&b'.') { digits_end(end + 1) } else { Some(end) }
}
