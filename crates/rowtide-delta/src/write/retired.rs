//! The rows that one write replaces or deletes, as a mask for each file.

use rayon::prelude::*;
use rowtide_core::Result;
use rowtide_core::target::RowId;

use crate::data::masks::{self, Mask};

/// Rows are listed until there are this many, since a mask takes sorted rows far faster.
const LISTED_ROWS: usize = 2 << 20;

/// Below this many rows, handing files to other cores costs more than it saves.
const PARALLEL_ROWS: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Retired {
    /// By file number: the rows masked so far, and those only listed.
    files: Vec<(Mask, Vec<u64>)>,
    listed: usize,
}

impl Retired {
    pub(super) fn extend(&mut self, rows: impl Iterator<Item = RowId>) -> Result<()> {
        for (file, row) in rows.map(RowId::place) {
            if file >= self.files.len() {
                self.files.resize_with(file + 1, Default::default);
            }
            self.files[file].1.push(row);
            self.listed += 1;
        }
        if self.listed >= LISTED_ROWS { self.mask_listed() } else { Ok(()) }
    }

    fn mask_listed(&mut self) -> Result<()> {
        let mask = |(mask, rows): &mut (Mask, Vec<u64>)| {
            rows.sort_unstable();
            *mask |= masks::from_sorted(std::mem::take(rows).into_iter())?;
            Ok(())
        };
        match std::mem::take(&mut self.listed) < PARALLEL_ROWS {
            true => self.files.iter_mut().try_for_each(mask),
            false => self.files.par_iter_mut().with_max_len(1).try_for_each(mask),
        }
    }

    /// The files that have a retired row, each with those rows.
    pub(super) fn finish(mut self) -> Result<Vec<(usize, Mask)>> {
        self.mask_listed()?;
        Ok(self
            .files
            .into_iter()
            .map(|(mask, _)| mask)
            .enumerate()
            .filter(|(_, mask)| !mask.is_empty())
            .collect())
    }
}
