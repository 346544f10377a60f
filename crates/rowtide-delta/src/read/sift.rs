//! Reads a row group in two steps: the filter's columns, and then only the rows that matched.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;
use parquet::arrow::arrow_reader::RowSelection;
use rowtide_core::source::{Task, Tasks};
use rowtide_core::target::RowId;
use rowtide_core::{Result, RowSet};

use super::{Batches, Filter, bounds};
use crate::data::DataFile;
use crate::data::hot::{self, HotFile, Parts};
use crate::data::scan::live_rows;
use crate::view::View;

/// Where fewer than one row in so many is wanted, skipping the others beats decoding them.
const SPARSE: usize = 64;

pub(super) struct Sifter {
    pub(super) view: Arc<View>,
    pub(super) columns: Vec<usize>,
    pub(super) filter: Option<Arc<dyn Filter>>,
    /// If given, no other row is read.
    pub(super) only: Option<RowSet>,
    pub(super) batch_rows: usize,
}

struct Group {
    file: Arc<DataFile>,
    hot: Option<Arc<HotFile>>,
    file_number: usize,
    number: usize,
    rows: Range<u64>,
}

impl Sifter {
    pub(super) fn groups(
        self: &Arc<Self>,
        file_number: usize,
        file: Arc<DataFile>,
    ) -> Result<Tasks<'static, Batches>> {
        let may_match =
            self.filter.as_ref().map(|own| bounds::of_groups(&self.view, &file, &**own));
        let may_match = may_match.transpose()?;
        let mut groups = file.row_groups().into_iter().enumerate().collect_vec();
        groups.retain(|(number, _)| may_match.as_ref().is_none_or(|own| own[*number]));
        let (sifter, hot) = (self.clone(), HotFile::of(&self.view, file_number)?);
        Ok(Box::new(groups.into_iter().map(move |(number, rows)| -> Task<'static, Batches> {
            let (sifter, file, hot) = (sifter.clone(), file.clone(), hot.clone());
            Box::new(move || sifter.sift(&Group { file, hot, file_number, number, rows }))
        })))
    }

    fn sift(&self, group: &Group) -> Result<Batches> {
        let (file, rows) = (group.file_number, group.rows.clone());
        let count = (rows.end - rows.start) as usize;
        let mut wanted = match &self.only {
            Some(only) => rows.map(|row| only.contains(RowId::new(file, row))).collect(),
            None => {
                live_rows(&self.view, file, rows)?.unwrap_or_else(|| BooleanBuffer::new_set(count))
            }
        };
        // The filter never sees a masked row, on which it could fail.
        if let Some(filter) = &self.filter {
            let mut matches = BooleanBufferBuilder::new(count);
            for rows in self.read(group, filter.columns(), wanted.clone())? {
                let own = filter.matches(&rows?)?;
                let own = if own.null_count() > 0 { prep_null_mask_filter(&own) } else { own };
                matches.append_buffer(own.values());
            }
            wanted = spread(matches.finish(), &wanted);
        }
        self.read(group, &self.columns, wanted)
    }

    fn read(&self, group: &Group, columns: &[usize], wanted: BooleanBuffer) -> Result<Batches> {
        let (view, count) = (self.view.clone(), wanted.count_set_bits());
        if count == 0 {
            return Ok(Box::new(std::iter::empty()));
        }
        let row_id = view.definition.layout.declared.len();
        let stored = columns.iter().copied().filter(|&own| own != row_id).collect_vec();
        let is_sparse = count < wanted.len() / SPARSE;
        let misses = if is_sparse { 1 } else { hot::WHOLE_READ };
        let place = (group.file_number, group.number);
        let kept = group.hot.as_ref().filter(|_| !stored.is_empty());
        let kept =
            kept.map(|own| own.columns(&view, place, &stored, misses)).transpose()?.flatten();
        let is_selected = is_sparse && kept.is_none();
        let wanted = BooleanArray::new(wanted, None);
        let (total, batch_rows) = (if is_selected { count } else { wanted.len() }, self.batch_rows);
        let decoded: Box<dyn Iterator<Item = _> + Send> = match kept {
            Some(kept) => Box::new(in_batches(kept, batch_rows)),
            None => {
                let partition = &view.files[group.file_number].add.partition_values;
                let projection = Arc::new(group.file.project(&view.definition, partition, &stored));
                let selection =
                    is_selected.then(|| RowSelection::from_filters(std::slice::from_ref(&wanted)));
                Box::new(group.file.read(projection, group.number, selection, batch_rows)?)
            }
        };

        let (first, columns) = (RowId::new(group.file_number, group.rows.start), columns.to_vec());
        let decoded_rows: Vec<usize> =
            if is_selected { wanted.values().set_indices().collect() } else { Vec::new() };
        let mut end = 0;
        Ok(Box::new(decoded.map(move |values| {
            let (values, start) = (values?, end);
            let rows = values.first().map_or(batch_rows.min(total - start), |own| own.len());
            end += rows;
            let id = |at: usize| RowId(first.0 + *decoded_rows.get(at).unwrap_or(&at) as u64);
            let batch = assemble(&view, &columns, values, (start..end).map(id), rows)?;
            Ok(match count == total {
                true => batch,
                false => filter_record_batch(&batch, &wanted.slice(start, rows))?,
            })
        })))
    }
}

/// Kept columns, of which there is one at least, in batches of up to so many rows.
fn in_batches(kept: Vec<Parts>, most: usize) -> impl Iterator<Item = Result<Vec<ArrayRef>>> + Send {
    (0..kept[0].len()).flat_map(move |part| {
        let columns = kept.iter().map(|own| own[part].clone()).collect_vec();
        let rows = columns[0].len();
        (0..rows).step_by(most).map(move |start| {
            Ok(columns.iter().map(|own| own.slice(start, most.min(rows - start))).collect())
        })
    })
}

/// Puts one of `bits` in the place of each set bit of `places`.
fn spread(bits: BooleanBuffer, places: &BooleanBuffer) -> BooleanBuffer {
    if bits.len() == places.len() {
        return bits;
    }
    let (mut spread, mut taken) = (BooleanBufferBuilder::new(places.len()), 0);
    for (start, end) in places.set_slices() {
        spread.append_n(start - spread.len(), false);
        spread.append_buffer(&bits.slice(taken, end - start));
        taken += end - start;
    }
    spread.resize(places.len());
    spread.finish()
}

/// A batch of `columns`, given the values of the stored ones among them.
pub(super) fn assemble(
    view: &View,
    columns: &[usize],
    mut values: Vec<ArrayRef>,
    ids: impl Iterator<Item = RowId>,
    rows: usize,
) -> Result<RecordBatch> {
    let fields = view.definition.layout.schema.fields();
    if let Some(at) = columns.iter().position(|&own| own == fields.len()) {
        values.insert(at, Arc::new(UInt64Array::from_iter_values(ids.map(|id| id.0))));
    }
    let field = |&column: &usize| {
        let row_id = || Arc::new(Field::new("", DataType::UInt64, true));
        fields.get(column).cloned().unwrap_or_else(row_id)
    };
    let schema = Arc::new(Schema::new(columns.iter().map(field).collect_vec()));
    rowtide_core::batches::with_rows(&schema, values, rows)
}
