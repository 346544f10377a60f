//! Sorts keys by the few bytes in which they differ, which make a number: the key's tag.

use rayon::prelude::*;
use wide::u8x32;

use super::Keys;
use crate::parallel::cores;

/// The key bytes that fit in one `u128` beside the row number.
const TAG_BYTES: usize = 12;

/// So many bytes of each key are compared at once.
const WINDOW: usize = 32;

/// So many keys with one tag are tagged again by their next bytes, up to this offset. Others are compared.
const TAGGED_AGAIN: usize = 64;
const DEEPEST_TAG: usize = 1024;

/// Up to this many, short tags stay in the cache, where a radix sort is the fastest.
const RADIX_ROWS: usize = 256 << 10;

/// Below this, handing work to another core costs more than it saves.
const PARALLEL_ROWS: usize = 16 * 1024;

/// The first bytes in which some keys may differ.
#[derive(Default)]
struct Varying {
    /// Each an offset, and a length of up to eight.
    stretches: Vec<(usize, usize)>,
    bytes: usize,
    /// The offset from which they may differ again.
    rest: Option<usize>,
}

impl Keys {
    /// Whether no key is above the next.
    pub fn is_sorted(&self) -> bool {
        self.iter().is_sorted_by(|a, b| Keys::compare(a, b).is_le())
    }

    /// Whether each key is below the next.
    pub fn is_ascending(&self) -> bool {
        self.iter().is_sorted_by(|a, b| Keys::compare(a, b).is_lt())
    }

    /// The indices of the keys in ascending order. Equal keys keep their order.
    pub fn sorted_order(&self) -> Vec<u32> {
        if self.is_sorted() {
            return (0..self.len() as u32).collect();
        }
        let varying = self.varying(0..self.len(), 0);
        let index_bits = usize::BITS - self.len().leading_zeros();
        let is_short = varying.rest.is_none() && 8 * varying.bytes as u32 + index_bits <= u64::BITS;
        if is_short && self.len() <= RADIX_ROWS {
            let tagged = |index| (self.tag(index, &varying) as u64) << index_bits | index as u64;
            let mut tags: Vec<u64> = (0..self.len()).map(tagged).collect();
            radsort::sort_by_key(&mut tags, |tag| tag >> index_bits);
            return tags.iter().map(|tag| (tag & ((1 << index_bits) - 1)) as u32).collect();
        }
        let mut tags: Vec<u128> = (0..self.len() as u128).collect();
        self.sort_tags(&mut tags, &varying);
        tags.iter().map(|&tag| tag as u32).collect()
    }

    /// Sorts keys that agree before `varying`. Each is the index in the low bits of a tag.
    fn sort_tags(&self, tags: &mut [u128], varying: &Varying) {
        let index = |tag: &u128| *tag as u32 as usize;
        let retag =
            |tag: &mut u128| *tag = self.tag(index(tag), varying) << 32 | index(tag) as u128;
        tags.par_iter_mut().with_min_len(PARALLEL_ROWS).for_each(retag);
        sort_in_parts(tags, cores());
        let Some(from) = varying.rest else { return };
        let sort_tied = |tied: &mut [u128]| match tied.len() {
            TAGGED_AGAIN.. if from < DEEPEST_TAG => {
                self.sort_tags(tied, &self.varying(tied.iter().map(index), from))
            }
            _ => tied.sort_by_key(|tag| self.get(index(tag))),
        };
        let ties = tags.par_chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|tied| tied.len() > 1);
        ties.for_each(sort_tied);
    }

    /// So many bytes from an offset of a key on, which can be those of the keys that follow it.
    #[inline(always)]
    fn window<const N: usize>(&self, index: usize, offset: usize) -> [u8; N] {
        let rest = self.bytes.get(self.offsets[index] + offset..).unwrap_or_default();
        let padded = || std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
        rest.first_chunk().copied().unwrap_or_else(padded)
    }

    #[inline(always)]
    fn length(&self, index: usize) -> usize {
        self.offsets[index + 1] - self.offsets[index]
    }

    #[inline(always)]
    fn tag(&self, index: usize, varying: &Varying) -> u128 {
        let mut tag = 0;
        for &(offset, length) in &varying.stretches {
            let own = self.length(index).saturating_sub(offset).min(8) as u32;
            let word =
                u64::from_be_bytes(self.window(index, offset)) & !u64::MAX.unbounded_shr(8 * own);
            tag = tag << (8 * length) | u128::from(word >> (64 - 8 * length));
        }
        tag
    }

    /// Looks the keys over from this offset on, until their tags are full.
    fn varying(&self, indices: impl Iterator<Item = usize> + Clone, from: usize) -> Varying {
        let (first, mut varying) = (indices.clone().next().unwrap_or(0), Varying::default());
        for start in (from..).step_by(WINDOW) {
            let window = |index| u8x32::from_array(self.window(index, start));
            let (model, mut differences) = (window(first), u8x32::splat(0));
            let (mut shortest, mut longest) = (usize::MAX, 0);
            for index in indices.clone() {
                differences |= window(index) ^ model;
                (shortest, longest) =
                    (shortest.min(self.length(index)), longest.max(self.length(index)));
            }
            let offsets = (start..longest).zip(differences.to_array());
            for (offset, _) in offsets.filter(|&(offset, bits)| offset >= shortest || bits != 0) {
                if varying.bytes == TAG_BYTES {
                    return Varying { rest: Some(offset), ..varying };
                }
                varying.bytes += 1;
                match varying.stretches.last_mut() {
                    Some((at, length @ ..8)) if *at + *length == offset => *length += 1,
                    _ => varying.stretches.push((offset, 1)),
                }
            }
            if longest <= start + WINDOW {
                break;
            }
        }
        varying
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
