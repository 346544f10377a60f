//! An index of one input of a diff, kept in memory as far as it fits.

use rowtide_core::driver::{IndexedRows, ScratchIndex, workers};
use rowtide_core::source::Tasks;
use rowtide_core::target::{Found, RowId};
use rowtide_core::{Keys, Result, RowSet, parallel, tasks};

use crate::runs::{Entries, Leaves, Merge, Pieces, Sorted};

/// The index behind a diff. It is made of the same blocks as a table's.
pub struct DiffIndex {
    memory: usize,
    /// In key order, and with no key in two.
    pieces: Vec<Sorted>,
    repeats: RowSet,
}

/// Sorted entries with each key once.
struct Unique {
    leaves: Leaves,
    repeats: Vec<RowId>,
    clash: Option<Vec<u8>>,
}

impl Unique {
    fn of(sorted: Entries) -> Self {
        let (mut kept, mut repeats, mut clash) = (Vec::new(), Vec::new(), None);
        for at in sorted.repeats() {
            if sorted.values[at][1] != sorted.values[at - 1][1] {
                clash.get_or_insert_with(|| sorted.keys.get(at).to_vec());
            }
            repeats.push(RowId(sorted.values[at][0]));
            kept.resize(sorted.len(), true);
            kept[at] = false;
        }
        let indices: Vec<u32> =
            (0..).zip(kept).filter(|(_, kept)| *kept).map(|(at, _)| at).collect();
        let unique = if repeats.is_empty() { sorted } else { sorted.take(&indices) };
        Self { leaves: Leaves::encode(&unique), repeats, clash }
    }
}

impl DiffIndex {
    /// An empty index that stays within a quarter of `memory`, since sifting needs the rest.
    pub fn new(memory: usize) -> Self {
        Self { memory, pieces: Vec::new(), repeats: RowSet::default() }
    }

    fn add(
        &mut self,
        unique: Unique,
        home: &mut Pieces,
        clash: &mut Option<Vec<u8>>,
    ) -> Result<()> {
        *clash = clash.take().or(unique.clash);
        self.repeats.extend(unique.repeats);
        if !unique.leaves.is_empty() {
            self.pieces.push(home.keep(unique.leaves)?);
        }
        Ok(())
    }
}

impl ScratchIndex for DiffIndex {
    fn build(&mut self, rows: Tasks<'_, IndexedRows>) -> Result<Option<Vec<u8>>> {
        *self = Self::new(self.memory);
        let (mut home, mut clash) = (Pieces::new(self.memory / 8), None);
        let sort = |(keys, values)| Ok(Unique::of(Entries { keys, values }.sorted()));
        parallel::in_order(workers(self.memory), tasks::then(rows, sort), |unique| {
            self.add(unique, &mut home, &mut clash)
        })?;

        // An input in key order, as most snapshots are, needs no merge.
        if clash.is_none() && !self.pieces.is_sorted_by(Sorted::precedes) {
            let (sources, mut home) =
                (std::mem::take(&mut self.pieces), Pieces::new(self.memory / 8));
            let merge = Merge {
                sources: &sources,
                renumber: &|_, row| Some(row),
                workers: workers(self.memory),
            };
            merge.for_each(
                |sorted| Ok(Unique::of(sorted)),
                |unique| self.add(unique, &mut home, &mut clash),
            )?;
        }
        Ok(clash)
    }

    fn find(&self, keys: &Keys) -> Result<Vec<Found>> {
        let parts = super::search_in_parts(keys, |range| -> Result<_> {
            let mut found = Vec::with_capacity(range.len());
            Sorted::search_all(&self.pieces, keys, range, |key, hit| {
                let [row, fingerprint] = hit.values();
                found.push(Found { key: key as u32, row: RowId(row), fingerprint });
            })?;
            Ok(found)
        })?;
        Ok(parts.concat())
    }

    fn is_repeat(&self, row: RowId) -> bool {
        self.repeats.contains(row)
    }
}
