//! The formats whose columns have types of their own. Each only decodes batches.

mod batches;
pub(crate) mod ipc;
pub(crate) mod parquet;
mod parsing;
pub(crate) mod sas;
mod source;

pub use batches::from_batches;
pub use parsing::parsing_text;
