//! The row changes of a table's commits, in the form of Delta Lake's change feed.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field};
use rowtide_core::batches::detach_all;
use rowtide_core::driver::{Diff, Write};
use rowtide_core::source::{Feed, FeedOptions, RowSource, Source};
use rowtide_core::{Layout, Op, types};
use rowtide_delta::{DiffIndex, Turnover};
use rowtide_formats::common_type;

use crate::{At, ErrorKind, OpColumn, Result, Rows, Table};

impl Table {
    /// What each commit after version `after`, up to `last`, did to the rows.
    ///
    /// The table's columns are followed by `_change_type`, `_commit_version` and
    /// `_commit_timestamp`, so `apply` takes the result. Upkeep changes no row, and does not show.
    pub fn changes(&self, after: u64, last: At) -> Result<Rows> {
        let table = self.delta(crate::table::OLD_VERSIONS)?;
        let (first, last) = (table.version(At::Version(after))?, table.version(last)?);
        if after > last.number() {
            return Err(
                ErrorKind::Usage.error(format!("version {} is not after {after}", last.number()))
            );
        }
        let own = [
            ("_change_type", types::STRING),
            ("_commit_version", DataType::Int64),
            ("_commit_timestamp", types::timestamp()),
        ];
        if let Some((name, _)) = own.iter().find(|(name, _)| last.layout().column(name).is_ok()) {
            return Err(ErrorKind::Refused
                .error(format!("the table has a column `{name}` of its own"))
                .with_remedy("compare two of its versions with rowtide diff"));
        }
        let layout = Layout {
            never_empty: Vec::new(),
            key: last.layout().row_key(),
            ..last.layout().unshaped()
        };
        let wider = layout.clone().with_columns(
            own.into_iter().map(|(name, own)| Field::new(name, own, true)).collect(),
        )?;
        let mut rows = Rows::new(wider.schema, self.memory);

        for commit in table.turnovers(&first, &last)? {
            let (version, time, turnover) = commit?;
            self.pair(turnover, &layout, &mut |changed, ops| {
                let kind = |op: &Op| match op {
                    Op::Insert => "insert",
                    Op::Delete => "delete",
                    Op::Before => "update_preimage",
                    _ => "update_postimage",
                };
                let own: [ArrayRef; 3] = [
                    Arc::new(StringViewArray::from_iter_values(ops.iter().map(kind))),
                    Arc::new(Int64Array::from_value(version as i64, ops.len())),
                    Arc::new(
                        TimestampMicrosecondArray::from_value(time * 1000, ops.len())
                            .with_data_type(types::timestamp()),
                    ),
                ];
                rows.push(changed.columns().iter().cloned().chain(own).collect())
            })?;
        }
        Ok(rows)
    }

    /// Pairs the rows that left with those that entered, if the table has a key to do it by.
    fn pair(
        &self,
        turnover: Turnover,
        layout: &Layout,
        emit: &mut dyn FnMut(RecordBatch, Vec<Op>) -> Result<()>,
    ) -> Result<()> {
        let feed = |rows: Arc<dyn RowSource>| {
            Feed::new(
                vec![rows],
                FeedOptions { op_column: Some(OpColumn::None), ..FeedOptions::default() },
                common_type,
            )
        };
        let (old, new) = (feed(turnover.left)?, feed(turnover.entered)?);
        if !layout.key.is_empty() {
            let write = Write::new(self.memory, &());
            return Diff { old: &old, new: &new, layout, old_keys: None }
                .run(Box::new(DiffIndex::new(self.memory)), &write, emit)
                .map(drop);
        }
        for (source, op) in [(old, Op::Delete), (new, Op::Insert)] {
            for read in source.read(layout)?.batches {
                let (changes, _) = read()?;
                emit(detach_all(&changes.rows(layout)?)?, vec![op; changes.len()])?;
            }
        }
        Ok(())
    }
}
