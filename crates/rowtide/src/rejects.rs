//! The file of rows that a write set aside.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use itertools::Itertools;
use rowtide_core::source::{Reject, RejectSink, Task};

use crate::output::write_file;
use crate::{Rejects, Result};

impl RejectSink for Rejects {
    /// All values are text, as the input had them, so that the corrected file can be applied.
    fn keep(&self, rejects: &[Reject]) -> Result<()> {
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
        write_file(
            &self.file,
            None,
            schema,
            Box::new([Box::new(|| Ok(rows)) as Task<'_, _>].into_iter()),
        )
        .map(drop)
    }
}
