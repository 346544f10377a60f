//! JSON from SQL Server's change tables and Delta's change feed, whose rows are always whole.
//!
//! `FOR JSON` and Spark leave NULLs out, so a missing key there does not mean "unchanged".

use std::sync::Arc;

use rowtide_core::names::{find_name, shell_word};
use rowtide_core::source::{DialectName, RowSource, Tasks, WantedColumn};
use rowtide_core::types::BINARY;
use rowtide_core::{ErrorKind, Result, tasks};

use super::Json;
use crate::text::grid::Grid;
use crate::text::source::{Table, source};
use crate::values::{Rules, base64};
use crate::{Destination, ReadOptions};

/// The dialect of `json`, if it is one of the two.
pub(super) fn dialect(json: &Json, options: &ReadOptions) -> Option<DialectName> {
    let names: Vec<String> = json.keys.iter().cloned().collect();
    let dialect = options.dialect.or_else(|| DialectName::of_columns(&names));
    dialect.filter(|own| {
        !names.is_empty() && matches!(own, DialectName::SqlServer | DialectName::Delta)
    })
}

pub(super) fn open(
    mut json: Json,
    dialect: DialectName,
    rules: Rules,
    table: &Destination,
) -> Result<Arc<dyn RowSource>> {
    let sent: Vec<String> = json.keys.iter().chain(&table.renamed).cloned().collect();
    for column in table.columns.iter().filter(|column| find_name(&sent, column).is_none()) {
        if find_name(&table.unstored, column).is_none() {
            return Err(ErrorKind::BadInput
                .error(format!("{}: no row has `{column}`, which may be NULL in all of them, or not a column of the source", json.name()))
                .with_remedy(format!(
                    "write the NULLs out (INCLUDE_NULL_VALUES in SQL Server, ignoreNullFields=false in \
                     Spark), or leave the column unchanged with --exclude {}",
                    shell_word(column)
                )));
        }
        json.keys.insert(column.clone());
    }
    let names = json.keys.iter().cloned().collect();
    let is_base64 = dialect == DialectName::SqlServer && has_base64_lsn(&json)?;
    source(WholeRows { json, is_base64 }, names, rules)
}

/// Ten bytes in base64 end in `==`, which no hexadecimal does. The other bytes are spelled alike.
fn has_base64_lsn(json: &Json) -> Result<bool> {
    let is_lsn = |key: &String| key.eq_ignore_ascii_case("__$start_lsn");
    let Some(column) = json.keys.iter().position(is_lsn) else { return Ok(true) };
    let first = json.grids()?.next().map(|task| task()).transpose()?;
    Ok(first.is_some_and(|grid| grid.column(column).any(|cell| cell.text.ends_with("=="))))
}

struct WholeRows {
    json: Json,
    is_base64: bool,
}

impl Table for WholeRows {
    fn name(&self) -> &str {
        self.json.name()
    }

    fn grids(&self) -> Result<Tasks<'_, Grid>> {
        self.json.grids()
    }

    fn grids_for(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Grid>> {
        let wanted = wanted.to_vec();
        Ok(tasks::then(self.grids()?, move |mut grid| {
            for (position, column) in wanted.iter().enumerate() {
                if self.is_base64 && column.data_type == BINARY {
                    grid.respell(column.index, position, base64::respelled);
                }
            }
            Ok(grid)
        }))
    }

    fn place(&self, mark: u64) -> String {
        self.json.place(mark)
    }
}
