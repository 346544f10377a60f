//! Rows as an input holds them, before they mean anything to a table.

use arrow::array::ArrayRef;
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::DataType;

use crate::Result;

/// A sequence of steps that may run on any thread, in any order. Their results keep this order.
pub type Tasks<'a, T> = Box<dyn Iterator<Item = Task<'a, T>> + Send + 'a>;

/// One step of [`Tasks`].
pub type Task<'a, T> = Box<dyn FnOnce() -> Result<T> + Send + 'a>;

/// The most rows that one chunk should hold.
pub const CHUNK_ROWS: usize = 128 * 1024;

/// The memory that one chunk should stay within.
pub const CHUNK_BYTES: usize = 32 << 20;

/// One input of rows: a file, a stream of batches or a table.
pub trait RowSource: Send + Sync {
    /// The input's name in messages.
    fn name(&self) -> &str;

    /// The columns' names, in the input's order.
    fn column_names(&self) -> &[String];

    /// The types that `columns` would have in a new table made from this input.
    /// A text format reads all of its rows to answer. A column with no value at all is `Null`.
    fn column_types(&self, columns: &[usize]) -> Result<Vec<DataType>>;

    /// Reads the `wanted` columns, each named once. Every call starts again at the first row.
    ///
    /// Text is parsed into the wanted type here, where the file's conventions are known.
    /// Values that have a type of their own keep it, and the caller converts them.
    fn read(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>>;

    /// The place of a row, such as `changes.csv, line 7`. Only called to report a fault.
    fn place(&self, mark: u64) -> String;
}

/// A column to read, and the table's type for it.
#[derive(Debug, Clone)]
pub struct WantedColumn {
    /// The position in [`RowSource::column_names`].
    pub index: usize,
    /// A type as [`crate::types::storable`] gives it.
    pub data_type: DataType,
    /// Whether the type's [`crate::types::compact`] form is as welcome.
    pub may_be_compact: bool,
}

impl WantedColumn {
    /// A column in just this type.
    pub fn new(index: usize, data_type: DataType) -> Self {
        Self { index, data_type, may_be_compact: false }
    }
}

/// Consecutive rows of a [`RowSource`].
#[derive(Debug, Clone)]
pub struct Chunk {
    /// One array for each wanted column, in the order asked for.
    pub columns: Vec<ArrayRef>,
    /// For each row, a number below 2^40 that [`RowSource::place`] understands. Ascending.
    pub marks: ScalarBuffer<u64>,
    /// Columns that some rows leave out, as JSON objects can. The values there are NULL.
    pub absent: Vec<Absent>,
    /// The values and rows that could not be read. The values there are NULL.
    pub misfits: Vec<Misfit>,
    /// This chunk's share of the whole input, from 0 to 1, or 0 if that is unknown.
    pub share: f64,
}

/// The rows of a chunk that do not mention one column.
#[derive(Debug, Clone)]
pub struct Absent {
    /// The position in [`Chunk::columns`].
    pub column: usize,
    /// Set for each row that leaves the column out.
    pub rows: BooleanBuffer,
}

/// A value that does not fit its column, or a row that is malformed.
#[derive(Debug, Clone)]
pub struct Misfit {
    /// The row within the chunk.
    pub row: usize,
    /// The position in [`Chunk::columns`], or `None` if the whole row is at fault.
    pub column: Option<usize>,
    /// The value, or the whole row, as the input has it.
    pub text: String,
    /// Why it does not fit, if there is more to say than that it is not of the column's type.
    pub reason: Option<String>,
    /// A type that would hold both this value and the column's others.
    pub wider_type: Option<DataType>,
}
