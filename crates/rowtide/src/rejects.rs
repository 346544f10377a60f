//! The file of rows that a write set aside.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use itertools::Itertools;
use rowtide_core::source::{Reject, RejectSink, Task};

use crate::Result;
use crate::output::write_file;

/// `None` in a dry run.
pub(crate) struct RejectFile(pub(crate) Option<PathBuf>);

impl RejectSink for RejectFile {
    /// All values are text, as the input had them, so that the corrected file can be applied.
    fn keep(&self, rejects: &[Reject]) -> Result<()> {
        let Some(file) = &self.0 else { return Ok(()) };
        let column = |value: &dyn Fn(&Reject) -> Option<&str>| -> ArrayRef {
            Arc::new(rejects.iter().map(value).collect::<StringViewArray>())
        };
        let names = rejects
            .iter()
            .flat_map(|reject| &reject.values)
            .map(|(name, _)| name.as_str())
            .unique();
        let values = names.map(|name| {
            (
                name,
                column(&|reject| reject.values.iter().find(|(own, _)| own == name)?.1.as_deref()),
            )
        });
        let own = [
            ("_place", column(&|reject| Some(&reject.place))),
            ("_reason", column(&|reject| Some(&reject.reason))),
        ];
        let rows = RecordBatch::try_from_iter(own.into_iter().chain(values))?;
        let schema = rows.schema();
        write_file(file, None, schema, Box::new([Box::new(|| Ok(rows)) as Task<'_, _>].into_iter()))
            .map(drop)
    }
}
