//! The foreign keys among the tables that are written together.

use std::collections::BTreeSet;

use itertools::Itertools;
use rowtide_core::{ErrorKind, Result};

use super::definition::number;
use crate::postgres::Table;
use crate::postgres::client::Connection;

#[derive(Default)]
pub(super) struct Ties {
    /// Each child with a parent other than itself.
    pairs: Vec<(u32, u32)>,
    /// The children whose rows a foreign key can delete or change.
    acted_on: BTreeSet<u32>,
}

impl Ties {
    pub(super) fn among(connection: &mut Connection, tables: &[Table]) -> Result<Self> {
        let (oids, mut ties) = (tables.iter().map(|own| own.oid).collect_vec(), Self::default());
        // A cascade can also come by way of a table that is not among them.
        for row in connection.query(&format!(
            "select conrelid, confrelid, concat(confdeltype, confupdtype) ~ '[cnd]' from pg_constraint
             where contype = 'f' and conrelid = any('{{{}}}')",
            oids.iter().join(",")
        ))? {
            let (child, parent) = (number(&row[0])?, number(&row[1])?);
            ties.pairs.extend((child != parent && oids.contains(&parent)).then_some((child, parent)));
            ties.acted_on.extend((row[2] == "t").then_some(child));
        }
        Ok(ties)
    }

    pub(super) fn has(&self, table: u32) -> bool {
        self.pairs.iter().any(|&(child, parent)| child == table || parent == table)
    }

    /// A table, and all that it refers to through any others. A child has more than its parent.
    pub(super) fn with_parents(&self, table: u32) -> BTreeSet<u32> {
        let mut all = BTreeSet::from([table]);
        while let Some((_, parent)) =
            self.pairs.iter().find(|(child, parent)| all.contains(child) && !all.contains(parent))
        {
            all.insert(*parent);
        }
        all
    }

    /// Runs a statement that updates or deletes `own(table)` rows. A cascade comes when it ends,
    /// and so reaches only rows that were to stay as they are.
    pub(super) fn without_cascades<T>(
        &self,
        connection: &mut Connection,
        own: impl Fn(u32) -> u64,
        statement: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let touched = |connection: &mut Connection, table: u32| {
            number::<u64>(&connection.value(&format!(
                "select sum(pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid))
                 from (select {table}::oid union select relid from pg_partition_tree({table})) parts(oid)"
            ))?)
        };
        let before: Vec<u64> =
            self.acted_on.iter().map(|&table| touched(connection, table)).try_collect()?;
        let outcome = statement(connection)?;
        for (&table, before) in self.acted_on.iter().zip(before) {
            if touched(connection, table)? > before + own(table) {
                let name = connection.value(&format!("select {table}::regclass"))?;
                return Err(ErrorKind::BadInput
                    .error(format!("a foreign key would cascade to rows of {name} that the input leaves as they are"))
                    .with_remedy("give those rows their changes too, or make the foreign key NO ACTION"));
            }
        }
        Ok(outcome)
    }
}
