//! One block of a run: sorted entries that are searched without being unpacked.
//!
//! The keys are stored by byte offset. An offset at which all keys agree costs one byte in all,
//! and one that holds only hex digits half a byte a key. docs/format.md has the layout.

use std::ops::Range;

use rowtide_core::Keys;

use super::Entries;
use super::band::{self, Band};

/// Small blocks make a random probe read little; each costs about 70 bytes.
pub(super) const MAX_ENTRIES: usize = 64;

/// How the bytes at one offset are stored.
const SAME: u8 = 0;
const BYTES: u8 = 1;
const LOWER_HEX: u8 = 2;
const UPPER_HEX: u8 = 3;

/// Keys longer than this keep the rest in their tails.
const MAX_HEAD: usize = u8::MAX as usize;

const DIGITS: [&[u8; 16]; 2] = [b"0123456789abcdef", b"0123456789ABCDEF"];

/// Appends the entries in `range`, of which there are 1 to [`MAX_ENTRIES`], as a block.
pub(super) fn encode(entries: &Entries, range: Range<usize>, out: &mut Vec<u8>) {
    let count = range.len();
    let keys = || range.clone().map(|entry| entries.keys.get(entry));
    let starts = starts_of(keys().map(<[u8]>::len));
    let head = keys().map(<[u8]>::len).fold(MAX_HEAD, usize::min);
    let bytes = entries.keys.bytes(range.start..entries.len());

    out.extend([count as u8, head as u8]);
    let kinds = out.len();
    out.resize(kinds + head, SAME);
    let mut band = Band::default();
    for first in (0..head).step_by(band::WIDTH) {
        band.read(&bytes[first..], &starts[..count]);
        for (offset, column) in (first..head).zip(&band.0) {
            out[kinds + offset] = encode_column(column, count, out);
        }
    }

    for value in 0..2 {
        Numbers::encode(entries.values[range.clone()].iter().map(|values| values[value]), out);
    }
    Numbers::encode((1..count + 1).map(|entry| (starts[entry] - entry * head) as u64), out);
    keys().filter(|key| key.len() > head).for_each(|key| out.extend(&key[head..]));
    // Lets any number be read as eight bytes.
    out.extend([0; 8]);
}

/// Where each of some keys starts when they lie back to back, and then where the last ends.
fn starts_of(lengths: impl Iterator<Item = usize>) -> [usize; MAX_ENTRIES + 1] {
    let mut starts = [0; MAX_ENTRIES + 1];
    lengths.enumerate().for_each(|(entry, length)| starts[entry + 1] = starts[entry] + length);
    starts
}

/// Appends the first `count` bytes, which are followed by copies of the last, and tells their kind.
#[inline]
fn encode_column(column: &[u8; MAX_ENTRIES], count: usize, out: &mut Vec<u8>) -> u8 {
    let is_digit =
        |byte: u8, ten: u8| (byte.wrapping_sub(b'0') < 10) | (byte.wrapping_sub(ten) < 6);
    let is_hex = |ten: u8| column.iter().fold(true, |all, &byte| all & is_digit(byte, ten));
    if column.iter().fold(0, |differences, byte| differences | (byte ^ column[0])) == 0 {
        out.push(column[0]);
        return SAME;
    }
    let Some(kind) =
        is_hex(b'a').then_some(LOWER_HEX).or_else(|| is_hex(b'A').then_some(UPPER_HEX))
    else {
        out.extend(&column[..count]);
        return BYTES;
    };
    let (value, mut pairs) = (|digit: u8| (digit & 15) + 9 * (digit >> 6), [0; MAX_ENTRIES / 2]);
    for (pair, [low, high]) in pairs.iter_mut().zip(column.as_chunks().0) {
        *pair = value(*low) | value(*high) << 4;
    }
    if count % 2 == 1 {
        pairs[count / 2] &= 15;
    }
    out.extend(&pairs[..count.div_ceil(2)]);
    kind
}

/// Fills the start of `column` with what [`encode_column`] has stored.
#[inline]
fn decode_column(kind: u8, stored: &[u8], column: &mut [u8; MAX_ENTRIES]) {
    match kind {
        SAME => column.fill(stored[0]),
        BYTES => column[..stored.len()].copy_from_slice(stored),
        _ => {
            let letters = if kind == UPPER_HEX { b'A' } else { b'a' } - b'0' - 10;
            let digit = |value: u8| b'0' + value + if value > 9 { letters } else { 0 };
            for (digits, pair) in column.as_chunks_mut().0.iter_mut().zip(stored) {
                *digits = [digit(pair & 15), digit(pair >> 4)];
            }
        }
    }
}

/// Numbers stored as their distances from the least, in as few bytes as the greatest needs.
struct Numbers<'a> {
    least: u64,
    width: usize,
    /// To the end of the block.
    bytes: &'a [u8],
}

impl<'a> Numbers<'a> {
    fn encode(numbers: impl Iterator<Item = u64> + Clone, out: &mut Vec<u8>) {
        let (least, greatest, count) = numbers
            .clone()
            .fold((u64::MAX, 0, 0), |(low, high, count), n| (low.min(n), high.max(n), count + 1));
        let width = (u64::BITS - (greatest - least).leading_zeros()).div_ceil(8) as usize;
        out.push(width as u8);
        out.extend(least.to_le_bytes());
        let start = out.len();
        out.resize(start + count * width + 8, 0);
        for (index, number) in numbers.enumerate() {
            out[start + index * width..][..8].copy_from_slice(&(number - least).to_le_bytes());
        }
        out.truncate(start + count * width);
    }

    /// Reads the numbers that `rest` starts with, and moves it past them.
    fn take(rest: &mut &'a [u8], count: usize) -> Self {
        let (width, bytes) = (rest[0] as usize, &rest[9..]);
        let least = word(&rest[1..]);
        *rest = &bytes[count * width..];
        Self { least, width, bytes }
    }

    #[inline]
    fn get(&self, index: usize) -> u64 {
        let mask = u64::MAX.checked_shr(64 - 8 * self.width as u32).unwrap_or(0);
        self.least + (word(&self.bytes[index * self.width..]) & mask)
    }
}

#[inline]
fn word(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |word| u64::from_le_bytes(*word))
}

/// A block whose checksum has been verified.
pub(super) struct Block<'a> {
    bytes: &'a [u8],
    count: usize,
    kinds: &'a [u8],
    columns: &'a [u8],
    values: [Numbers<'a>; 2],
    tail_ends: Numbers<'a>,
    tails: &'a [u8],
}

#[inline]
fn column_length(kind: u8, count: usize) -> usize {
    match kind {
        SAME => 1,
        BYTES => count,
        _ => count.div_ceil(2),
    }
}

#[inline]
fn byte_at(kind: u8, column: &[u8], entry: usize) -> u8 {
    match kind {
        SAME => column[0],
        BYTES => column[entry],
        _ => {
            DIGITS[usize::from(kind == UPPER_HEX)]
                [usize::from(column[entry / 2] >> (entry % 2 * 4) & 15)]
        }
    }
}

/// The first index in `range` for which `before` fails. No branch depends on the data.
#[inline]
fn partition_point(range: Range<usize>, before: impl Fn(usize) -> bool) -> usize {
    let (mut base, mut size) = (range.start, range.len());
    while size > 1 {
        let half = size / 2;
        base = std::hint::select_unpredictable(before(base + half), base + half, base);
        size -= half;
    }
    base + usize::from(size == 1 && before(base))
}

impl<'a> Block<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        let (count, head) = (bytes[0] as usize, bytes[1] as usize);
        let (kinds, rest) = bytes[2..].split_at(head);
        let (columns, mut rest) =
            rest.split_at(kinds.iter().map(|&kind| column_length(kind, count)).sum());
        let values = [Numbers::take(&mut rest, count), Numbers::take(&mut rest, count)];
        Self {
            bytes,
            count,
            kinds,
            columns,
            values,
            tail_ends: Numbers::take(&mut rest, count),
            tails: rest,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    #[inline]
    pub(super) fn values(&self, entry: usize) -> [u64; 2] {
        [self.values[0].get(entry), self.values[1].get(entry)]
    }

    /// Appends the block with so much added to each first value.
    pub(super) fn copy_raised(&self, added: u64, out: &mut Vec<u8>) {
        let Numbers { least, bytes: after, .. } = self.values[0];
        out.extend(&self.bytes[..self.bytes.len() - after.len() - size_of::<u64>()]);
        out.extend((least + added).to_le_bytes());
        out.extend(after);
    }

    /// For each byte offset, how it is stored and its bytes.
    #[inline]
    fn columns(&self) -> impl Iterator<Item = (u8, &'a [u8])> {
        let mut rest = self.columns;
        self.kinds.iter().map(move |&kind| {
            let column;
            (column, rest) = rest.split_at(column_length(kind, self.count));
            (kind, column)
        })
    }

    #[inline]
    fn tail(&self, entry: usize) -> &'a [u8] {
        let start = entry.checked_sub(1).map_or(0, |before| self.tail_ends.get(before));
        &self.tails[start as usize..self.tail_ends.get(entry) as usize]
    }

    /// The entries whose keys start with `prefix`. If there are none, the range is where they would be.
    #[inline]
    pub(super) fn search(&self, prefix: &[u8]) -> Range<usize> {
        let mut range = 0..self.count;
        // Among entries that agree so far, the next byte is in ascending order.
        for ((kind, column), &wanted) in self.columns().zip(prefix) {
            if kind == SAME || range.len() == 1 {
                let own = byte_at(kind, column, range.start);
                if own != wanted {
                    return if own < wanted {
                        range.end..range.end
                    } else {
                        range.start..range.start
                    };
                }
                continue;
            }
            range = if kind == BYTES {
                // Counting a few bytes is vectorised, and beats a binary search.
                let count = |(below, up_to): (u8, u8), &own: &u8| {
                    (below + u8::from(own < wanted), up_to + u8::from(own <= wanted))
                };
                let (below, up_to) = column[range.clone()].iter().fold((0, 0), count);
                range.start + usize::from(below)..range.start + usize::from(up_to)
            } else {
                let byte = |entry| byte_at(kind, column, entry);
                partition_point(range.clone(), |e| byte(e) < wanted)..partition_point(range, |e| {
                    byte(e) <= wanted
                })
            };
            if range.is_empty() {
                return range;
            }
        }
        match prefix.get(self.kinds.len()..) {
            None | Some([]) => range,
            Some(rest) => {
                let start = partition_point(range.clone(), |entry| self.tail(entry) < rest);
                start..partition_point(start..range.end, |entry| self.tail(entry).starts_with(rest))
            }
        }
    }

    /// Puts one entry's key in `key`.
    #[inline]
    pub(super) fn key(&self, entry: usize, key: &mut Vec<u8>) {
        key.clear();
        key.extend(self.columns().map(|(kind, column)| byte_at(kind, column, entry)));
        key.extend_from_slice(self.tail(entry));
    }

    /// Appends the keys of all entries.
    pub(super) fn unpack_keys(&self, keys: &mut Keys) {
        let head = self.kinds.len();
        let mut starts = [0; MAX_ENTRIES + 1];
        (0..self.count).for_each(|entry| {
            starts[entry + 1] = (entry + 1) * head + self.tail_ends.get(entry) as usize
        });
        let bytes = keys.push_blank(starts[..=self.count].windows(2).map(|ends| ends[1] - ends[0]));
        let (starts, mut band, mut columns) =
            (&starts[..self.count], Band::default(), self.columns());
        // The first band is the narrow one, so that the bytes beyond each are written afterwards.
        let mut first = 0;
        while first < head {
            let width = (head - first - 1) % band::WIDTH + 1;
            for (column, (kind, stored)) in band.0.iter_mut().take(width).zip(&mut columns) {
                decode_column(kind, stored, column);
            }
            band.write(&mut bytes[first..], starts);
            first += width;
        }
        if self.tail_ends.get(self.count - 1) > 0 {
            for (entry, start) in starts.iter().enumerate() {
                let tail = self.tail(entry);
                bytes[start + head..][..tail.len()].copy_from_slice(tail);
            }
        }
    }
}
