//! Keys as bytes that sort like their values.
//!
//! The encoding reaches disk in the index, so it is ours and fixed; docs/format.md gives it.

mod decode;
mod encode;
mod sort;

use std::cmp::Ordering;
use std::ops::Range;

/// A list of encoded keys. No key is a prefix of another key over the same columns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Keys {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
}

impl Default for Keys {
    fn default() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }
}

impl<K: AsRef<[u8]>> FromIterator<K> for Keys {
    fn from_iter<I: IntoIterator<Item = K>>(all: I) -> Self {
        let mut keys = Self::default();
        all.into_iter().for_each(|key| keys.push(key.as_ref()));
        keys
    }
}

impl Keys {
    /// The number of keys.
    #[inline]
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One key.
    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index]..self.offsets[index + 1]]
    }

    /// The keys in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.offsets.windows(2).map(|ends| &self.bytes[ends[0]..ends[1]])
    }

    /// The bytes of consecutive keys, back to back.
    #[inline]
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[self.offsets[range.start]..self.offsets[range.end]]
    }

    /// Compares as byte strings. Most keys are 8 to 16 bytes, for which a call to `memcmp` is slow.
    #[inline]
    pub fn compare(a: &[u8], b: &[u8]) -> Ordering {
        let ends = |key: &[u8]| {
            Some(
                u128::from(u64::from_be_bytes(*key.first_chunk()?)) << 64
                    | u128::from(u64::from_be_bytes(*key.last_chunk()?)),
            )
        };
        match (ends(a), ends(b)) {
            (Some(own), Some(other)) if a.len() == b.len() && a.len() <= 16 => own.cmp(&other),
            _ => a.cmp(b),
        }
    }

    /// Removes all keys.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.offsets.truncate(1);
    }

    /// Adds one key.
    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.offsets.push(self.bytes.len());
    }

    /// Adds zeroed keys of these lengths, and returns their bytes to be filled in.
    pub fn push_blank(&mut self, lengths: impl Iterator<Item = usize>) -> &mut [u8] {
        let start = self.bytes.len();
        let mut end = start;
        self.offsets.extend(lengths.map(|length| {
            end += length;
            end
        }));
        self.bytes.resize(end, 0);
        &mut self.bytes[start..]
    }

    /// Adds consecutive keys of `other`.
    pub fn extend_from(&mut self, other: &Keys, range: Range<usize>) {
        let (base, first) = (self.bytes.len(), other.offsets[range.start]);
        let ends = &other.offsets[range.start + 1..=range.end];
        self.offsets.extend(ends.iter().map(|end| end - first + base));
        self.bytes.extend_from_slice(other.bytes(range));
    }

    /// All the keys of `lists`, in order.
    pub fn concat(lists: Vec<Keys>) -> Keys {
        let (keys, bytes) = lists
            .iter()
            .skip(1)
            .fold((0, 0), |(keys, bytes), list| (keys + list.len(), bytes + list.bytes.len()));
        let mut lists = lists.into_iter();
        let mut all = lists.next().unwrap_or_default();
        all.offsets.reserve(keys);
        all.bytes.reserve(bytes);
        lists.for_each(|list| all.extend_from(&list, 0..list.len()));
        all
    }

    /// Of ascending keys: each distinct one, and the range that it had.
    pub fn distinct(self) -> (Keys, Vec<Range<usize>>) {
        let mut spans: Vec<Range<usize>> = Vec::with_capacity(self.len());
        for index in 0..self.len() {
            match spans.last_mut() {
                Some(span) if Keys::compare(self.get(index), self.get(span.start)).is_eq() => {
                    span.end += 1
                }
                _ => spans.push(index..index + 1),
            }
        }
        if spans.len() == self.len() {
            return (self, spans);
        }
        (self.take(&spans.iter().map(|span| span.start as u32).collect::<Vec<_>>()), spans)
    }

    /// The distinct keys, ascending, and for each of these keys its number among them.
    pub fn numbered(&self) -> (Keys, Vec<u32>) {
        let (order, mut numbers) = (self.sorted_order(), vec![0; self.len()]);
        let (distinct, spans) = self.take(&order).distinct();
        for (number, span) in (0..).zip(spans) {
            order[span].iter().for_each(|&key| numbers[key as usize] = number);
        }
        (distinct, numbers)
    }

    /// The keys at `indices`, in that order.
    pub fn take(&self, indices: &[u32]) -> Keys {
        let mut taken = Keys::default();
        taken.offsets.reserve(indices.len());
        taken.bytes.reserve(self.bytes.len().div_ceil(self.len().max(1)) * indices.len());
        indices.iter().for_each(|&index| taken.push(self.get(index as usize)));
        taken
    }

    /// The first index in `range` whose key fails `before`, which must hold for a prefix of it.
    /// Gallops, because callers walk sorted keys in small steps.
    #[inline]
    pub fn partition_point(&self, range: Range<usize>, before: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut step) = (range.start, 1);
        while low + step <= range.end && before(self.get(low + step - 1)) {
            low += step;
            step *= 2;
        }
        let mut high = (low + step - 1).min(range.end);
        while low < high {
            let middle = low.midpoint(high);
            if before(self.get(middle)) { low = middle + 1 } else { high = middle }
        }
        low
    }
}
