//! Turns the bytes of keys into columns, one for each offset, and back, sixteen by sixteen.

use wide::u8x16;

use super::block::MAX_ENTRIES;

pub(super) const WIDTH: usize = 16;

/// For some consecutive offsets, each key's byte.
pub(super) struct Band(pub(super) [[u8; MAX_ENTRIES]; WIDTH]);

impl Default for Band {
    fn default() -> Self {
        Self([[0; MAX_ENTRIES]; WIDTH])
    }
}

impl Band {
    /// Takes the bytes from each of `starts` on. The last key stands in for those that are missing.
    #[inline]
    pub(super) fn read(&mut self, bytes: &[u8], starts: &[usize]) {
        let mut rows = [u8x16::splat(0); WIDTH];
        for tile in 0..MAX_ENTRIES / WIDTH {
            for (at, row) in rows.iter_mut().enumerate() {
                let rest = &bytes[starts[(tile * WIDTH + at).min(starts.len() - 1)]..];
                *row = rest
                    .first_chunk()
                    .map_or_else(|| u8x16::from(rest), |own| u8x16::from_array(*own));
            }
            for (column, part) in self.0.iter_mut().zip(transposed(rows)) {
                column.as_chunks_mut().0[tile] = part.to_array();
            }
        }
    }

    /// Puts each key's bytes at its place among the ascending `starts`, as far as `bytes` reach.
    #[inline]
    pub(super) fn write(&self, bytes: &mut [u8], starts: &[usize]) {
        let mut parts = [u8x16::splat(0); WIDTH];
        for (tile, starts) in starts.chunks(WIDTH).enumerate() {
            for (part, column) in parts.iter_mut().zip(&self.0) {
                *part = u8x16::from_array(column.as_chunks().0[tile]);
            }
            for (&start, row) in starts.iter().zip(transposed(parts)) {
                match bytes[start..].first_chunk_mut() {
                    Some(place) => *place = row.to_array(),
                    None => bytes[start..]
                        .iter_mut()
                        .zip(row.to_array())
                        .for_each(|(to, own)| *to = own),
                }
            }
        }
    }
}

/// The library's own moves one byte at a time.
#[inline(always)]
fn transposed(mut rows: [u8x16; WIDTH]) -> [u8x16; WIDTH] {
    for _ in 0..WIDTH.ilog2() {
        let before = rows;
        for at in 0..WIDTH / 2 {
            rows[2 * at] = before[at].interleave_low(before[at + WIDTH / 2]);
            rows[2 * at + 1] = before[at].interleave_high(before[at + WIDTH / 2]);
        }
    }
    rows
}
