//! Sorts keys by the few bytes in which they differ.

use rayon::prelude::*;

use super::Keys;
use crate::parallel::cores;

/// The key bytes that fit in one `u128` beside the row number.
const TAG_BYTES: usize = 12;

/// How far into the keys to look for bytes that differ.
const SURVEYED_BYTES: usize = 128;

/// Up to this many, short tags stay in the cache, where a radix sort is the fastest.
const RADIX_ROWS: usize = 256 << 10;

/// Below this, handing work to another core costs more than it saves.
const PARALLEL_ROWS: usize = 16 * 1024;

impl Keys {
    /// Whether no key is above the next.
    pub fn is_sorted(&self) -> bool {
        self.iter().is_sorted_by(|a, b| Keys::compare(a, b).is_le())
    }

    /// The indices of the keys in ascending order. Equal keys keep their order.
    pub fn sorted_order(&self) -> Vec<u32> {
        if self.is_sorted() {
            return (0..self.len() as u32).collect();
        }
        let varying = self.varying_bytes();
        let settled = varying.last() != Some(&SURVEYED_BYTES);
        let tag = |index: usize, bytes: &[usize]| {
            let key = self.get(index);
            bytes
                .iter()
                .fold(0, |tag, &at| tag << 8 | u128::from(key.get(at).copied().unwrap_or(0)))
        };
        let index_bits = usize::BITS - self.len().leading_zeros();
        if settled && self.len() <= RADIX_ROWS && 8 * varying.len() as u32 + index_bits <= u64::BITS
        {
            let tagged = |index| (tag(index, &varying) as u64) << index_bits | index as u64;
            let mut tags: Vec<u64> = (0..self.len()).map(tagged).collect();
            radsort::sort_by_key(&mut tags, |tag| tag >> index_bits);
            return tags.iter().map(|tag| (tag & ((1 << index_bits) - 1)) as u32).collect();
        }
        let tagged =
            |index| tag(index, &varying[..varying.len().min(TAG_BYTES)]) << 32 | index as u128;
        let indices = (0..self.len()).into_par_iter().with_min_len(PARALLEL_ROWS);
        let mut tags: Vec<u128> = indices.map(tagged).collect();
        sort_in_parts(&mut tags, cores());
        if !settled || varying.len() > TAG_BYTES {
            let key = |tag: &u128| self.get(*tag as u32 as usize);
            tags.par_chunk_by_mut(|a, b| a >> 32 == b >> 32)
                .filter(|tied| tied.len() > 1)
                .for_each(|tied| tied.sort_by(|a, b| key(a).cmp(key(b))));
        }
        tags.iter().map(|&tag| tag as u32).collect()
    }

    /// The byte offsets at which the keys may differ. Ends with `SURVEYED_BYTES` if some are longer.
    fn varying_bytes(&self) -> Vec<usize> {
        let first = self.get(0);
        let mut differences = [0u8; SURVEYED_BYTES];
        let (mut shortest, mut longest) = (SURVEYED_BYTES, 0);
        for key in self.iter() {
            (shortest, longest) = (shortest.min(key.len()), longest.max(key.len()));
            Keys::mark_differences(&mut differences, key, first);
        }
        let surveyed = 0..longest.min(SURVEYED_BYTES + 1);
        surveyed.filter(|&at| at >= shortest || differences[at] != 0).collect()
    }
}

/// The standard library's sort is about twice as fast as rayon's, so each core runs that on a part.
fn sort_in_parts(tags: &mut [u128], parts: usize) {
    if parts < 2 || tags.len() < PARALLEL_ROWS {
        return tags.sort_unstable();
    }
    let (low, _, high) = tags.select_nth_unstable(tags.len() / 2);
    rayon::join(|| sort_in_parts(low, parts / 2), || sort_in_parts(high, parts.div_ceil(2)));
}
