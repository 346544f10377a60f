//! Files in and out for Rowtide, with type inference.
//!
//! `input` finds files and gives their bytes. The `text` formats cut those into cells, which
//! `values` types and parses. The `typed` formats decode straight into Arrow. `write` exports.

mod input;
mod limits;
mod open;
mod options;
mod tasks;
mod text;
mod typed;
mod values;
mod write;

pub use input::expand;
pub use open::{open, open_reader};
pub use options::{DateOrder, DecimalMark, Format, ReadOptions};
pub use typed::{from_batches, parsing_text};
pub use values::common_type;
pub use write::write;
