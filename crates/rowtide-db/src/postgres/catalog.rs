//! A database's tables. They are matched here, so no name of a user's goes into a query's text.

use itertools::Itertools;
use postgres_protocol::escape::escape_identifier;
use rowtide_core::names::find_name;
use rowtide_core::{ErrorKind, Result};

use super::client::{Connection, Row};

/// A table, or something that reads as one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    /// `schema.table`, unquoted.
    pub name: String,
    pub(super) oid: u32,
    /// As SQL has it.
    pub(super) quoted: String,
    /// `pg_class.relkind`.
    pub(super) kind: String,
    /// Whether its changes reach the log, under its own name.
    pub(super) is_logged: bool,
}

impl Table {
    /// Whether it stores rows, itself or in partitions.
    pub(super) fn has_rows(&self) -> bool {
        ["r", "p"].contains(&self.kind.as_str())
    }

    pub(super) fn has_heirs(&self, connection: &mut Connection) -> Result<bool> {
        let any = format!("select exists (select from pg_inherits where inhparent = {})", self.oid);
        Ok(self.kind == "r" && connection.value(&any)? == "t")
    }

    /// Without the tables that inherit from it, which have logs of their own.
    pub(super) fn alone(&self) -> String {
        format!("{}{}", if self.kind == "p" { "" } else { "only " }, self.quoted)
    }
}

const TABLES: &str = "select c.oid, n.nspname, c.relname, c.relkind,
        c.relkind in ('r', 'p') and c.relpersistence = 'p' and not c.relispartition
    from pg_catalog.pg_class c join pg_catalog.pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p', 'v', 'm', 'f') and n.nspname !~ '^pg_' and n.nspname <> 'information_schema'";

/// For a row of `pg_index`, the names of its key columns, with an empty one for an expression.
pub(super) const INDEXED: &str = "(select string_agg(coalesce(attname, ''), chr(1) order by at)
    from unnest(indkey::int2[]) with ordinality k(number, at)
    left join pg_attribute on attrelid = indrelid and attnum = number where at <= indnkeyatts)";

pub(super) fn tables(connection: &mut Connection) -> Result<Vec<Table>> {
    connection.query(&format!("{TABLES} order by 2, 3")).map(listed)
}

/// The table that [`find`] would give, if there is one. A connection that replicates cannot ask this.
pub(super) fn named(connection: &mut Connection, name: &str) -> Result<Option<Table>> {
    let sql = format!(
        "{TABLES} and lower(n.nspname || '.' || c.relname collate \"default\") in (lower($1::text), lower('public.' || $1)) order by 2, 3"
    );
    Ok(find(&listed(connection.ask(&sql, &[name.as_bytes()])?), name).ok().cloned())
}

/// Those of the named tables that are there, and store rows.
pub(super) fn with_rows(connection: &mut Connection, names: &[String]) -> Result<Vec<Table>> {
    names
        .iter()
        .map(|name| named(connection, name))
        .flatten_ok()
        .filter_ok(Table::has_rows)
        .collect()
}

/// The schema and the name of a table that is yet to be made.
pub(super) fn split(name: &str) -> [&str; 2] {
    name.split_once('.').unwrap_or(("public", name)).into()
}

/// Like [`split`], with the schema as the database spells it.
pub(super) fn place_for(connection: &mut Connection, name: &str) -> Result<[String; 2]> {
    let ([schema, table], schemas) =
        (split(name), connection.query("select nspname from pg_catalog.pg_namespace")?.concat());
    if [schema, table].iter().any(|own| own.starts_with('"') && own.ends_with('"')) {
        return Err(ErrorKind::Usage
            .error(format!("the name {name} has quotes"))
            .with_remedy("write it without, in the case that it is to have"));
    }
    Ok([find_name(&schemas, schema).map_or(schema, |at| &schemas[at]).into(), table.into()])
}

fn listed(rows: Vec<Row>) -> Vec<Table> {
    let table = |(oid, schema, name, kind, is_logged): (String, String, String, String, String)| {
        let quoted = format!("{}.{}", escape_identifier(&schema), escape_identifier(&name));
        Some(Table {
            name: format!("{schema}.{name}"),
            oid: oid.parse().ok()?,
            quoted,
            kind,
            is_logged: is_logged == "t",
        })
    };
    rows.into_iter().filter_map(|row| table(row.into_iter().collect_tuple()?)).collect()
}

/// The table with this name, which is in `public` unless it says.
pub(super) fn find<'a>(tables: &'a [Table], name: &str) -> Result<&'a Table> {
    let names = tables.iter().map(|own| &own.name).collect_vec();
    let found = find_name(&names, name).or(find_name(&names, &format!("public.{name}")));
    found.map(|at| &tables[at]).ok_or_else(|| {
        let error = ErrorKind::NotFound.error(format!("the database has no table `{name}`"));
        error.with_nearest(&names, name)
    })
}
