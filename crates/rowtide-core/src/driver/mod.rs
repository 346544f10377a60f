//! The one driver: it takes any source's changes through a shape to any target.
//!
//! [`apply`] collects the changes (`backlog`), orders them by key (`order`), and for each range
//! of keys finds the stored rows, drops what is stale (`late`), completes partial rows
//! (`complete`) and asks the shape for edits (`plan`). [`load`] skips all that for plain rows.

mod apply;
mod backlog;
mod complete;
mod late;
mod load;
mod moves;
mod order;
mod plan;

pub use apply::apply;
pub use load::load;

use crate::source::CHUNK_BYTES;
use crate::{Progress, parallel};

/// The memory that an operation stays within unless told otherwise.
pub const DEFAULT_MEMORY: usize = 1 << 30;

/// The settings of one write that do not depend on its source or target.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    /// The bytes of memory to stay within.
    pub memory: usize,
    /// A stream's name, and the position that this write brings it to.
    pub stream: Option<(&'a str, i64)>,
    /// Whether a load may leave a table with no rows.
    pub allow_mass_delete: bool,
    /// Who is told how it goes.
    pub progress: &'a dyn Progress,
}

/// How many chunks may be worked on at once within `memory`.
pub fn workers(memory: usize) -> usize {
    (memory / (4 * CHUNK_BYTES)).clamp(1, parallel::cores())
}
