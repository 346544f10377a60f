//! The one driver: it takes any source's changes through a shape to any target.
//!
//! [`apply`] collects the changes (`backlog`), orders them by key (`order`), and for each range
//! of keys finds the stored rows, drops what is stale (`late`), completes partial rows
//! (`complete`) and asks the shape for edits (`plan`). [`load`] skips all that for plain rows.
//! [`sync`], [`replace`] and [`Diff`] first sift out the rows that have not changed (`screen`).

mod apply;
mod backlog;
mod complete;
mod diff;
mod late;
mod load;
mod moves;
mod order;
mod plan;
mod screen;
mod snapshot;

pub use apply::apply;
pub use diff::{Diff, IndexedRows, ScratchIndex};
pub use load::load;
pub use snapshot::{replace, sync};

use std::collections::BTreeSet;

use crate::source::CHUNK_BYTES;
use crate::{ErrorKind, Layout, Progress, Result, parallel};

/// The memory that an operation stays within unless told otherwise.
pub const DEFAULT_MEMORY: usize = 1 << 30;

/// The settings of one write that do not depend on its source or target.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    /// The bytes of memory to stay within.
    pub memory: usize,
    /// A stream's name, and the position that this write brings it to.
    pub stream: Option<(&'a str, i64)>,
    /// The columns whose differences do not count as a change.
    pub ignore: &'a [String],
    /// Whether a load may empty a table, and a snapshot delete most of it.
    pub allow_mass_delete: bool,
    /// Who is told how it goes.
    pub progress: &'a dyn Progress,
}

impl Write<'_> {
    fn ignored_columns(&self, layout: &Layout) -> Result<Vec<usize>> {
        let columns: BTreeSet<usize> =
            self.ignore.iter().map(|name| layout.column(name)).collect::<Result<_>>()?;
        match columns.iter().find(|column| layout.key.contains(column)) {
            Some(&column) => Err(ErrorKind::Usage.error(format!(
                "cannot ignore `{}`, which is part of the key",
                layout.name(column)
            ))),
            None => Ok(columns.into_iter().collect()),
        }
    }
}

/// How many chunks may be worked on at once within `memory`.
pub fn workers(memory: usize) -> usize {
    (memory / (4 * CHUNK_BYTES)).clamp(1, parallel::cores())
}
