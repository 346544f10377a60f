//! Builds index runs: for rows as they are written, or for files that are there already.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Int64Array};
use rowtide_core::driver::workers;
use rowtide_core::fingerprint::{Digest, fingerprints};
use rowtide_core::source::Task;
use rowtide_core::target::RowId;
use rowtide_core::{Keys, Layout, Result, parallel};

use super::{By, Coverage, FOLDER};
use crate::data::masks::Mask;
use crate::data::scan::{Chunk, scan};
use crate::lock;
use crate::runs::{Entries, Leaves, Merge, Pieces, RunWriter, Sorted};
use crate::store::{Durability, Store, Uncommitted};
use crate::view::View;

/// The keys that came more than once in one write.
#[derive(Debug, Default, Clone)]
pub(crate) struct Repeated {
    /// For each new file, the rows that equal an earlier one.
    pub(crate) masks: Vec<Mask>,
    pub(crate) digest: Digest,
    /// A key that came with different rows.
    pub(crate) clash: Option<Vec<u8>>,
    /// The path and size of the run.
    pub(crate) run: Option<(String, u64)>,
}

pub(crate) struct RunBuilder {
    memory: usize,
    pieces: Pieces,
    sorted: Vec<Sorted>,
    /// For each sorted piece, its file and its first row there.
    origins: Vec<(usize, u64)>,
    /// Whether a key comes twice within any piece.
    has_repeats: bool,
}

/// The entries of consecutive rows.
pub(crate) struct Piece {
    leaves: Leaves,
    has_repeats: bool,
}

pub(super) fn new_run_path() -> String {
    format!("{FOLDER}/{}.run", uuid::Uuid::new_v4().simple())
}

impl RunBuilder {
    pub(crate) fn new(memory: usize) -> Self {
        let (sorted, origins, has_repeats) = Default::default();
        Self { memory, pieces: Pieces::new(memory / 8), sorted, origins, has_repeats }
    }

    /// Sorts consecutive rows, given in parts of key columns and fingerprints.
    pub(crate) fn sort<'a>(
        parts: impl Iterator<Item = (Vec<ArrayRef>, &'a [u64])>,
    ) -> Result<Piece> {
        let (mut keys, mut values) = (Vec::new(), Vec::new());
        for (key_columns, fingerprints) in parts {
            keys.push(Keys::encode(&key_columns)?);
            values.extend(
                (values.len() as u64..)
                    .zip(fingerprints)
                    .map(|(row, &fingerprint)| [row, fingerprint]),
            );
        }
        let entries = Entries { keys: Keys::concat(keys), values };
        if entries.keys.is_ascending() {
            return Ok(Piece { leaves: Leaves::encode(&entries), has_repeats: false });
        }
        let entries = entries.sorted();
        Ok(Piece { leaves: Leaves::encode(&entries), has_repeats: !entries.keys.is_ascending() })
    }

    /// Adds what [`RunBuilder::sort`] made of the rows from `first_row` on in one file.
    pub(crate) fn add(&mut self, file: usize, first_row: u64, piece: Piece) -> Result<()> {
        self.has_repeats |= piece.has_repeats;
        self.sorted.push(self.pieces.keep(piece.leaves)?);
        self.origins.push((file, first_row));
        Ok(())
    }

    /// Writes the run for `files`, each a path, size and number of rows.
    pub(crate) fn finish(
        self,
        layout: &Layout,
        by: &By,
        files: Vec<(String, u64, u64)>,
        output: &Uncommitted,
        must_be_unique: bool,
    ) -> Result<Repeated> {
        let mut repeated =
            Repeated { masks: vec![Mask::new(); files.len()], ..Repeated::default() };
        if self.sorted.is_empty() {
            return Ok(repeated);
        }
        let starts: Vec<u64> = files
            .iter()
            .scan(0, |end, (_, _, rows)| Some(std::mem::replace(end, *end + rows)))
            .collect();
        let bases: Vec<u64> =
            self.origins.iter().map(|&(file, first_row)| starts[file] + first_row).collect();
        let merge = Merge {
            sources: &self.sorted,
            renumber: &|piece, row| Some(bases[piece] + row),
            workers: workers(self.memory),
        };

        let found = Mutex::new(&mut repeated);
        let note_repeats = |entries: Entries| {
            let again = must_be_unique.then(|| entries.repeats()).into_iter().flatten();
            for at in again {
                let (mut found, [number, fingerprint]) = (lock(&found), entries.values[at]);
                if fingerprint != entries.values[at - 1][1] {
                    // The least, so that the message does not depend on which core was faster.
                    let key = entries.keys.get(at).to_vec();
                    found.clash = found.clash.take().into_iter().chain([key]).min();
                    break;
                }
                let file = starts.partition_point(|&start| start <= number) - 1;
                found.masks[file].insert(number - starts[file]);
                found.digest.add(&[fingerprint]);
            }
            Ok(entries)
        };
        let path = new_run_path();
        let mut writer = RunWriter::new(output.create(&path, Durability::Cache)?);
        if self.has_repeats || !self.sorted.is_sorted_by(Sorted::precedes) {
            merge.write(&mut writer, note_repeats)?;
        } else {
            // Rows in key order, as those of an apply and of most loads are, need no merge.
            let pieces = self.sorted.iter().zip(&bases);
            let raised = pieces
                .map(|(piece, &base)| -> Task<'_, _> { Box::new(move || piece.raised(base)) });
            parallel::in_order(merge.workers, Box::new(raised), |leaves| writer.append(leaves))?;
        }
        repeated.run = Some((path, writer.finish(Coverage::new(layout, by, files))?));
        Ok(repeated)
    }
}

/// Reads `files` and writes one run for them to `home`. Gives its path and size, if they have rows.
pub(super) fn index_files(
    view: &Arc<View>,
    by: &By,
    files: &[usize],
    home: &Arc<dyn Store>,
    memory: usize,
) -> Result<Option<(String, u64)>> {
    let layout = &view.definition.layout;
    let sort = |chunk: Chunk| {
        let fingerprints = fingerprints(&layout.stable_names, &chunk.columns)?;
        let mut key_columns: Vec<ArrayRef> =
            by.columns.iter().map(|&column| chunk.columns[column].clone()).collect();
        if by.is_group {
            let own_numbers = (chunk.first_row..).map(|row| RowId::new(chunk.file, row).0 as i64);
            key_columns
                .push(Arc::new(Int64Array::from_iter_values(own_numbers.take(chunk.rows()))));
        }
        let piece = RunBuilder::sort([(key_columns, fingerprints.as_slice())].into_iter())?;
        Ok((chunk.file, chunk.first_row, chunk.rows() as u64, piece))
    };
    let mut builder = RunBuilder::new(memory);
    let mut covered: Vec<_> = files
        .iter()
        .map(|&file| (view.files[file].path.clone(), view.files[file].add.size, 0))
        .collect();
    let chunks = scan(view, files.to_vec(), (0..layout.declared.len()).collect(), sort);
    parallel::in_order(workers(memory), chunks, |(file, first_row, rows, piece)| {
        let slot = files.partition_point(|&earlier| earlier < file);
        covered[slot].2 += rows;
        builder.add(slot, first_row, piece)
    })?;
    let output = Uncommitted::new(home, false);
    let built = builder.finish(layout, by, covered, &output, false)?;
    output.keep();
    Ok(built.run)
}
