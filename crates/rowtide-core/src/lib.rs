//! The flow that every Rowtide write takes.

mod error;
pub mod parallel;
pub mod source;
pub mod types;

pub use error::{Context, Error, ErrorKind, Result};
