//! Writes Parquet and Arrow IPC.

use std::collections::VecDeque;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use rowtide_core::encode::{Encoder, FileWriter, RowGroup, Style};
use rowtide_core::parallel::{Background, cores};
use rowtide_core::source::{CHUNK_BYTES, CHUNK_ROWS, Tasks};
use rowtide_core::types::map_leaves;
use rowtide_core::{Result, batches};

use super::{Output, cannot_write, pump};

pub(super) fn ipc(
    schema: &Schema,
    batches: Tasks<'_, RecordBatch>,
    out: &mut Output,
) -> Result<u64> {
    let schema =
        Arc::new(Schema::new(schema.fields().iter().map(without_views).collect::<Fields>()));
    let mut writer = arrow::ipc::writer::FileWriter::try_new(BufWriter::new(out), &schema)
        .map_err(cannot_write)?;
    let convert = move |batch| batches::cast_all(&batch, &schema);
    let rows = pump(batches, convert, |batch| writer.write(&batch).map_err(cannot_write))?;
    writer.finish().map_err(cannot_write)?;
    Ok(rows)
}

/// Older readers do not know views, and a view's buffers still hold the rows filtered out of it.
fn without_views(field: &FieldRef) -> FieldRef {
    Arc::new(map_leaves(field, &|leaf| match leaf {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        other => other.clone(),
    }))
}

pub(super) fn parquet(
    schema: SchemaRef,
    batches: Tasks<'_, RecordBatch>,
    out: &mut Output,
) -> Result<u64> {
    let mut groups = RowGroups {
        schema,
        out,
        file: None,
        held: Vec::new(),
        size: (0, 0),
        encoding: VecDeque::new(),
    };
    let rows =
        pump(batches, |batch| Ok((batches::size_of(&batch), batch)), |own| groups.push(own))?;
    groups.encode(0)?;
    let end = groups.file.as_mut().map(|(_, file)| file.finish()).transpose()?;
    end.map(|(bytes, _)| groups.out.write_all(&bytes)).transpose().map_err(cannot_write)?;
    Ok(rows)
}

const FOR_ANY_ENGINE: Style = Style {
    page_rows: 20_000,
    columns_with_stats: usize::MAX,
    packs_integers: false,
    leaves_short_text: false,
};

/// Encodes row groups on all cores, and writes them in order.
struct RowGroups<'a, 'b> {
    schema: SchemaRef,
    out: &'a mut Output<'b>,
    file: Option<(Arc<Encoder>, FileWriter)>,
    held: Vec<Vec<ArrayRef>>,
    /// The rows and bytes that are held.
    size: (usize, usize),
    encoding: VecDeque<Background<RowGroup>>,
}

impl RowGroups<'_, '_> {
    fn push(&mut self, (bytes, batch): (usize, RecordBatch)) -> Result<()> {
        // A group that fits a chunk is the quickest kind to read back.
        if !self.held.is_empty()
            && (self.size.0 + batch.num_rows() > CHUNK_ROWS || self.size.1 > CHUNK_BYTES)
        {
            self.encode(cores())?;
        }
        self.size = (self.size.0 + batch.num_rows(), self.size.1 + bytes);
        self.held.extend((batch.num_rows() > 0).then(|| batch.columns().to_vec()));
        Ok(())
    }

    /// Starts on what is held, and writes until at most `pending` groups are left.
    fn encode(&mut self, pending: usize) -> Result<()> {
        let (encoder, file) = match &mut self.file {
            Some(own) => own,
            none => {
                let empty = RecordBatch::new_empty(self.schema.clone());
                let sample = self.held.first().map_or(empty.columns(), Vec::as_slice);
                let encoder = Encoder::new(self.schema.clone(), sample, FOR_ANY_ENGINE)?;
                let file = FileWriter::new(&encoder)?;
                none.insert((Arc::new(encoder), file))
            }
        };
        let (encoder, held) = (encoder.clone(), std::mem::take(&mut self.held));
        self.size = (0, 0);
        self.encoding
            .extend((!held.is_empty()).then(|| Background::compute(move || encoder.encode(&held))));
        let ready = self.encoding.len().saturating_sub(pending);
        self.encoding.drain(..ready).try_for_each(|group| {
            self.out.write_all(&file.append(group.wait()?)?).map_err(cannot_write)
        })
    }
}
