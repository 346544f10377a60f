//! Where changes come from.

mod rows;

pub use rows::{
    Absent, CHUNK_BYTES, CHUNK_ROWS, Chunk, Misfit, RowSource, Task, Tasks, WantedColumn,
};
