//! The changes that turn one input into another.
//!
//! The old input is indexed, and the new one sifted against that index. The old one is then read
//! again for the rows that were not ticked off. Only those rows are ever sorted or held.

use arrow::array::{BooleanArray, RecordBatch, new_null_array};
use arrow::datatypes::Schema;

use super::load::name_clash;
use super::plan::two_rows_for_one_key;
use super::screen::{Screen, fingerprints_without, require_snapshot};
use super::{Write, workers};
use crate::source::{Order, Source, Task, Tasks};
use crate::target::{Found, RowId};
use crate::{Changes, Counts, Keys, Layout, Op, Result, batches, parallel};

/// Rows to index: their keys, and for each its id and fingerprint.
pub type IndexedRows = (Keys, Vec<[u64; 2]>);

/// An index that lasts for one diff.
pub trait ScratchIndex: Sync {
    /// Takes all the rows. Equal rows of one key count once. Gives a key that has different ones.
    fn build(&mut self, rows: Tasks<'_, IndexedRows>) -> Result<Option<Vec<u8>>>;

    /// The row of each of these ascending keys that has one.
    fn find(&self, keys: &Keys) -> Result<Vec<Found>>;

    /// The rows that were dropped for being equal to another.
    fn is_repeat(&self, row: RowId) -> bool;
}

/// Two inputs to compare. Both must send all the columns of one layout.
pub struct Diff<'a> {
    /// The rows before.
    pub old: &'a dyn Source,
    /// The rows after.
    pub new: &'a dyn Source,
    /// Their columns and key.
    pub layout: &'a Layout,
    /// The old rows with their key's columns alone. If given, deletes hold only keys and updates
    /// have no old image, which spares decoding the rest a second time.
    pub old_keys: Option<&'a dyn Source>,
}

impl Diff<'_> {
    /// Gives the changes to `emit` as rows with their ops: `Insert`, `Delete`, and `Update` with
    /// its `Before` just ahead. Each key comes once.
    pub fn run(
        &self,
        index: &mut dyn ScratchIndex,
        write: &Write,
        emit: &mut dyn FnMut(RecordBatch, Vec<Op>) -> Result<()>,
    ) -> Result<Counts> {
        let (layout, ignored) = (self.layout, write.ignored_columns(self.layout)?);
        self.index_old(index, &ignored, write)?;
        let find = |keys: &Keys, _: &[usize]| index.find(keys);
        let new = self.new.read(layout)?;
        let mut screened =
            Screen { layout, find: &find, ignored: &ignored, write }.run(new, &|_| Ok(()))?;

        let mut clash = None;
        let read_as = match self.old_keys {
            Some(_) => layout.key_alone()?,
            None => layout.clone(),
        };
        let (same, different) = (&screened.same, &screened.different);
        let is_wanted =
            |row| Some(row) == screened.clash || !(same.contains(row) || index.is_repeat(row));
        let pick = |(changes, share): (Changes, f64)| {
            let wanted: BooleanArray =
                (0..changes.len()).map(|row| is_wanted(RowId(changes.origin(row)))).collect();
            let picked = Changes(batches::detach_all(&batches::filter(&changes.0, &wanted)?)?);
            let op = |row| {
                if different.contains(RowId(picked.origin(row))) { Op::Before } else { Op::Delete }
            };
            let ops = (0..picked.len()).map(op).collect();
            Ok((
                picked.recast(layout, widen(&picked.rows(&read_as)?, layout)?, ops)?,
                changes.len(),
                share,
            ))
        };
        let old = self.old_keys.unwrap_or(self.old).read(&read_as)?;
        write.progress.stage("collecting");
        let tasks = old.batches.map(|read| -> Task<'_, _> { Box::new(move || pick(read()?)) });
        parallel::in_order(workers(write.memory), Box::new(tasks), |(picked, rows, share)| {
            write.progress.advance(rows as u64, share);
            if let Some(row) =
                (0..picked.len()).find(|&row| Some(RowId(picked.origin(row))) == screened.clash)
            {
                clash = Some(Keys::encode(&layout.key_columns(&picked.0))?.get(row).to_vec());
            }
            screened.changes.push(picked)
        })?;
        if let Some(key) = clash {
            return Err(name_clash(self.new, layout, &key, write));
        }

        let mut counts = Counts { unchanged: screened.same.len(), ..Counts::default() };
        screened.changes.finish(Order::Input)?.for_each_group(|group| {
            group.pieces().into_iter().try_for_each(|piece| {
                let piece = group.gather(piece)?;
                let fingerprints = fingerprints_without(layout, &piece.changes, &ignored)?;
                let (mut rows, mut ops) = (Vec::new(), Vec::new());
                for span in piece.spans {
                    // The new rows were collected first.
                    let old = Some(span.end - 1).filter(|&row| piece.ops[row].removes());
                    let new = span.start..old.unwrap_or(span.end);
                    if let Some(other) =
                        new.clone().find(|&row| fingerprints[row] != fingerprints[new.start])
                    {
                        let origins = [new.start, other].map(|row| piece.changes.origin(row));
                        return Err(two_rows_for_one_key(
                            self.new,
                            &layout.describe_key(&piece.changes.0, other),
                            origins,
                        ));
                    }
                    let (count, own) = match (old, new.is_empty()) {
                        (None, _) => (&mut counts.inserted, [None, Some((new.start, Op::Insert))]),
                        (Some(old), true) => (&mut counts.deleted, [Some((old, Op::Delete)), None]),
                        (Some(old), false) => (
                            &mut counts.updated,
                            [
                                self.old_keys.is_none().then_some((old, Op::Before)),
                                Some((new.start, Op::Update)),
                            ],
                        ),
                    };
                    *count += 1;
                    for (row, op) in own.into_iter().flatten() {
                        rows.push((0, row));
                        ops.push(op);
                    }
                }
                emit(batches::gather(&[piece.changes.rows(layout)?], &rows)?, ops)
            })
        })?;
        Ok(counts)
    }

    fn index_old(
        &self,
        index: &mut dyn ScratchIndex,
        ignored: &[usize],
        write: &Write,
    ) -> Result<()> {
        let (layout, old) = (self.layout, self.old.read(self.layout)?);
        require_snapshot(&old)?;
        let entries = |(changes, share): (Changes, f64)| {
            write.progress.advance(changes.len() as u64, share);
            let fingerprints = fingerprints_without(layout, &changes, ignored)?;
            let values = changes
                .origins()
                .iter()
                .zip(fingerprints)
                .map(|(&origin, fingerprint)| [origin, fingerprint]);
            Ok((Keys::encode(&layout.key_columns(&changes.0))?, values.collect()))
        };
        write.progress.stage("indexing");
        let tasks = old.batches.map(|read| -> Task<'_, _> { Box::new(move || entries(read()?)) });
        index
            .build(Box::new(tasks))?
            .map_or(Ok(()), |key| Err(name_clash(self.old, layout, &key, write)))
    }
}

/// The rows with NULL for each of the layout's columns that they lack.
fn widen(rows: &RecordBatch, layout: &Layout) -> Result<RecordBatch> {
    let own: &Schema = rows.schema_ref();
    let columns = layout.schema.fields().iter().map(|field| match own.index_of(field.name()) {
        Ok(column) => rows.column(column).clone(),
        Err(_) => new_null_array(field.data_type(), rows.num_rows()),
    });
    Ok(RecordBatch::try_new(layout.schema.clone(), columns.collect())?)
}
