//! One block of a run: sorted entries that are searched without being unpacked.
//!
//! The keys are stored by byte offset. An offset at which all keys agree costs one byte in all,
//! and one that holds only hex digits half a byte a key. docs/format.md has the layout.

use std::ops::Range;

use rowtide_core::Keys;

use super::Entries;

/// How the bytes at one offset are stored.
const SAME: u8 = 0;
const BYTES: u8 = 1;
const LOWER_HEX: u8 = 2;
const UPPER_HEX: u8 = 3;

/// Keys longer than this keep the rest in their tails.
const MAX_HEAD: usize = u8::MAX as usize;

const DIGITS: [&[u8; 16]; 2] = [b"0123456789abcdef", b"0123456789ABCDEF"];

/// Appends the entries in `range`, of which there are 1 to 255, as a block.
pub(super) fn encode(entries: &Entries, range: Range<usize>, out: &mut Vec<u8>) {
    let count = range.len();
    let keys: Vec<&[u8]> = range.clone().map(|entry| entries.keys.get(entry)).collect();
    let head = keys.iter().map(|key| key.len()).fold(MAX_HEAD, usize::min);
    let mut differences = [0u8; MAX_HEAD];
    for key in &keys {
        Keys::mark_differences(&mut differences[..head], key, keys[0]);
    }

    out.extend([count as u8, head as u8]);
    let kinds = out.len();
    out.resize(kinds + head, SAME);
    let mut column = [0u8; 256];
    for offset in 0..head {
        if differences[offset] == 0 {
            out.push(keys[0][offset]);
            continue;
        }
        column.iter_mut().zip(&keys).for_each(|(byte, key)| *byte = key[offset]);
        let is_hex = |ten: u8| {
            column[..count].iter().fold(true, |all, b| {
                all & ((b.wrapping_sub(b'0') < 10) | (b.wrapping_sub(ten) < 6))
            })
        };
        let kind = if is_hex(b'a') {
            LOWER_HEX
        } else if is_hex(b'A') {
            UPPER_HEX
        } else {
            BYTES
        };
        out[kinds + offset] = kind;
        if kind == BYTES {
            out.extend(&column[..count]);
        } else {
            column[count] = 0;
            let value = |digit: u8| (digit & 15) + 9 * (digit >> 6);
            out.extend(
                column[..count.next_multiple_of(2)]
                    .chunks_exact(2)
                    .map(|pair| value(pair[0]) | value(pair[1]) << 4),
            );
        }
    }

    for value in 0..2 {
        Numbers::encode(entries.values[range.clone()].iter().map(|values| values[value]), out);
    }
    let tail_ends = keys.iter().scan(0, |end, key| {
        *end += (key.len() - head) as u64;
        Some(*end)
    });
    Numbers::encode(tail_ends, out);
    keys.iter().filter(|key| key.len() > head).for_each(|key| out.extend(&key[head..]));
    // Lets any number be read as eight bytes.
    out.extend([0; 8]);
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
        let mut starts = [0; 256];
        (0..self.count).for_each(|entry| {
            starts[entry + 1] = (entry + 1) * head + self.tail_ends.get(entry) as usize
        });
        let bytes = keys.push_blank(starts[..=self.count].windows(2).map(|ends| ends[1] - ends[0]));
        let starts = &starts[..self.count];
        for (offset, (kind, column)) in self.columns().enumerate() {
            match kind {
                SAME if column[0] == 0 => {}
                SAME => starts.iter().for_each(|start| bytes[start + offset] = column[0]),
                BYTES => starts
                    .iter()
                    .zip(column)
                    .for_each(|(start, &byte)| bytes[start + offset] = byte),
                _ => starts.iter().enumerate().for_each(|(entry, start)| {
                    bytes[start + offset] = byte_at(kind, column, entry)
                }),
            }
        }
        if self.tail_ends.get(self.count - 1) > 0 {
            for (entry, start) in starts.iter().enumerate() {
                let tail = self.tail(entry);
                bytes[start + head..][..tail.len()].copy_from_slice(tail);
            }
        }
    }
}
