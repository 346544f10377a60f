//! Bad rows: they fail the write, or are set aside if the user asked for that.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::{Error, ErrorKind, Result, parallel};

/// A bad row that was set aside.
#[derive(Debug, Clone)]
pub struct Reject {
    /// Where it came from, such as `changes.csv, line 7`.
    pub place: String,
    /// What is wrong with it.
    pub reason: String,
    /// Its values as text, by column name. Empty if the row could not be split into values.
    pub values: Vec<(String, Option<String>)>,
}

/// Keeps the rows that were set aside.
pub trait RejectSink: Send + Sync {
    /// Stores all of a write's bad rows durably, in input order. Called before the commit.
    fn keep(&self, rejects: &[Reject]) -> Result<()>;
}

/// The bad rows of one reading.
pub(super) struct Rejects {
    sink: Option<(Arc<dyn RejectSink>, u64)>,
    rows: Mutex<Vec<(u64, Reject)>>,
}

impl Rejects {
    pub(super) fn new(sink: Option<(Arc<dyn RejectSink>, u64)>) -> Self {
        Self { sink, rows: Mutex::default() }
    }

    fn rows(&self) -> MutexGuard<'_, Vec<(u64, Reject)>> {
        parallel::lock(&self.rows)
    }

    pub(super) fn restart(&self) {
        self.rows().clear();
    }

    /// Sets a row aside, or returns the error that must fail the write.
    pub(super) fn add(&self, origin: u64, reject: Reject, remedy: String) -> Result<()> {
        let fail = |prefix: &str| -> Error {
            ErrorKind::BadInput.error(format!("{prefix}{}: {}", reject.place, reject.reason))
        };
        let Some((_, limit)) = self.sink else { return Err(fail("").with_remedy(remedy)) };
        let mut rows = self.rows();
        if rows.len() as u64 >= limit {
            return Err(fail(&format!("more than {limit} rows are bad, among them "))
                .with_remedy(format!("{remedy}; or raise --max-rejects")));
        }
        rows.push((origin, reject));
        Ok(())
    }

    /// Hands the rows to the sink, and tells how many they are.
    pub(super) fn deliver(&self) -> Result<u64> {
        let Some((sink, _)) = &self.sink else { return Ok(0) };
        let mut rows = std::mem::take(&mut *self.rows());
        rows.sort_by_key(|(origin, _)| *origin);
        let rejects: Vec<Reject> = rows.into_iter().map(|(_, reject)| reject).collect();
        sink.keep(&rejects)?;
        Ok(rejects.len() as u64)
    }
}
