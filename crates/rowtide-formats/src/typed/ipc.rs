//! Reads Arrow IPC, as a file (also called Feather) or as a stream.

use std::io::BufReader;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::ipc::reader::{FileReader, StreamReader};
use itertools::Itertools;
use rowtide_core::Result;
use rowtide_core::source::{Chunk, RowSource, Tasks, WantedColumn};

use super::source::{Decoder, TypedSource, indices, sliced};
use crate::ReadOptions;
use crate::input::{Input, decoding};

const FORMAT: &str = "Arrow IPC";

pub(crate) fn open(input: Input, options: &ReadOptions) -> Result<Arc<dyn RowSource>> {
    let ipc = Ipc { is_file: input.head(6)? == b"ARROW1", input };
    let (name, fields) =
        (ipc.input.name().to_owned(), ipc.reader(None)?.0.schema().fields().clone());
    TypedSource::new(&name, fields, ipc).opened(options)
}

struct Ipc {
    input: Input,
    is_file: bool,
}

type Reader = Box<dyn RecordBatchReader + Send>;

impl Ipc {
    /// A reader of `columns`, and each batch's share of the input if that is known.
    fn reader(&self, columns: Option<Vec<usize>>) -> Result<(Reader, f64)> {
        let bytes = BufReader::new(self.input.cursor()?);
        decoding(self.input.name(), FORMAT, || match self.is_file {
            true => FileReader::try_new(bytes, columns).map(|reader| {
                let share = 1.0 / reader.num_batches().max(1) as f64;
                (Box::new(reader) as Reader, share)
            }),
            false => {
                StreamReader::try_new(bytes, columns).map(|reader| (Box::new(reader) as _, 0.0))
            }
        })
    }
}

impl Decoder for Ipc {
    fn decode(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>> {
        let columns = indices(wanted);
        let (mut reader, share) = self.reader(Some(columns))?;
        let batches = std::iter::from_fn(move || {
            decoding(self.input.name(), FORMAT, || reader.next().transpose()).transpose()
        });
        Ok(sliced(batches.map_ok(move |batch| (batch, share))))
    }
}
