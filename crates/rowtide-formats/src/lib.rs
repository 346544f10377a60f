//! Files in and out for Rowtide, with type inference.
//!
//! `input` finds files and gives their bytes. The `text` formats cut those into cells, which
//! `values` types and parses. The `typed` formats decode straight into Arrow. `write` exports.
//! `debezium` and `dms` turn what those systems write into plain rows.

mod debezium;
mod dms;
mod hive;
mod input;
mod limits;
mod open;
mod options;

mod text;
mod typed;
mod values;
mod write;

pub use dms::put_full_load_first;
pub use hive::with_partitions;
pub use input::expand;
pub use open::{open, open_reader};
pub use options::{DateOrder, DecimalMark, Destination, Format, ReadOptions};
pub use typed::{from_batches, parsing_text};
pub use values::common_type;
pub use write::write;
