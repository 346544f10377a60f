//! What must be known of a table to follow it, and what keeps it from being followed.

use std::collections::HashMap;

use itertools::Itertools;
use rowtide_core::{ErrorKind, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::postgres::catalog::INDEXED;
use crate::postgres::client::{Connection, Row};
use crate::postgres::values::Column;
use crate::postgres::{Settings, Table, catalog};

/// Types that users have made have this id or a higher one.
pub(super) const FIRST_OWN_TYPE: u32 = 10_000;

/// A table whose changes are taken from the log.
#[derive(Debug, Clone)]
pub struct Followed {
    /// Which it is.
    pub table: Table,
    /// The columns by which the log names a row.
    pub key: Vec<String>,
    /// If the log has all of each old row, the columns of each index that keeps them unique after
    /// every change. Under any other key, one row's change could undo another's.
    pub other_keys: Vec<Vec<String>>,
    /// A hash that changes whenever its rows may have changed without a trace in the log.
    pub signature: u64,
    pub(super) relation: Relation,
    /// It and its partitions.
    pub(super) parts: Vec<u32>,
    /// The SQL that would let it be followed, if it cannot be.
    mend: Option<String>,
}

/// A table as the log describes it.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Relation {
    /// Generated ones are not among them.
    pub(super) columns: Vec<Column>,
    /// For each, whether a deleted row has its value.
    pub(super) identity: Vec<bool>,
}

impl Relation {
    pub(super) fn shape(&self) -> u64 {
        let column = |(own, names_row): (&Column, &bool)| {
            format!("{}:{}:{}:{names_row}", own.name, own.oid, own.modifier)
        };
        xxh3_64(self.columns.iter().zip(&self.identity).map(column).join("\0").as_bytes())
    }
}

/// The names of all the tables whose changes reach the log, but for Rowtide's own state.
pub fn tables_to_follow(settings: &Settings, named: &[String]) -> Result<Vec<String>> {
    let all = catalog::tables(&mut Connection::open(settings, false)?)?;
    match named.is_empty() {
        true => Ok(all
            .into_iter()
            .filter(|own| own.is_logged && !own.name.starts_with("rowtide."))
            .map(|own| own.name)
            .collect()),
        false => named
            .iter()
            .map(|name| Ok(catalog::find(&all, name)?.name.clone()))
            .process_results(|own| own.unique().collect()),
    }
}

pub(super) fn describe(connection: &mut Connection, names: &[String]) -> Result<Vec<Followed>> {
    let all = catalog::tables(connection)?;
    let tables: Vec<&Table> = names.iter().map(|name| catalog::find(&all, name)).try_collect()?;
    let oids = format!(
        "unnest('{{{}}}'::oid[]) t(oid)",
        tables.iter().map(|own| own.oid).unique().join(",")
    );
    let mut by_table = |sql: String| -> Result<HashMap<String, Vec<Row>>> {
        Ok(connection.query(&sql)?.into_iter().into_group_map_by(|row| row[0].clone()))
    };
    // A row's xmin changes with any ALTER of its column, also one that keeps the type. The labels
    // and members of users' types, at any depth, are part of how its values are spelled.
    let columns = by_table(format!(
        "select t.oid, attname, atttypid, atttypmod, a.xmin,
             case when atttypid >= {FIRST_OWN_TYPE} then (
                 with recursive used(oid) as (select a.atttypid union select within from used join pg_type using (oid), lateral (
                     values (typelem), (typbasetype) union select atttypid from pg_attribute where attrelid = typrelid
                     union select rngsubtype from pg_range where rngtypid = oid) inside(within))
                 select array_agg(concat(oid, array(select enumlabel from pg_enum where enumtypid = pg_type.oid order by oid),
                     (select array_agg(attnum order by attnum) from pg_attribute where attrelid = typrelid and not attisdropped)) order by oid)
                 from used join pg_type using (oid)) end
         from {oids} join pg_attribute a on attrelid = t.oid
         where attnum > 0 and not attisdropped and attgenerated = '' order by attnum"
    ))?;
    // The table and its partitions. Emptying, adding or removing one of those is not in the log.
    let parts = by_table(format!(
        "select t.oid, c.oid::regclass, c.relreplident, case when c.oid <> t.oid then concat(c.relfilenode,
                 array(select xmin from pg_inherits where inhrelid in (select relid from pg_partition_ancestors(c.oid) where relid <> t.oid) order by inhrelid)) end,
             has_table_privilege(t.oid, 'select'), c.relpersistence,
             (select {INDEXED} from pg_index where indrelid = c.oid
                  and indisvalid and indimmediate and case c.relreplident when 'i' then indisreplident else indisprimary end),
             c.oid, current_setting('server_version_num')::int >= 180000
                 and exists (select from pg_attribute where attrelid = c.oid and attgenerated <> '' and not attisdropped)
         from {oids}, lateral (select t.oid union select relid from pg_partition_tree(t.oid) where isleaf) part(oid)
             join pg_class c on c.oid = part.oid
         order by c.oid <> t.oid, c.oid"
    ))?;
    let unique = by_table(format!(
        "select t.oid, {INDEXED} from {oids} join pg_index on indrelid = t.oid
         where indisunique and indisvalid and indimmediate and indpred is null"
    ))?;
    let followed = |table: &Table| {
        let [columns, parts, unique] = [&columns, &parts, &unique]
            .map(|own| own.get(&table.oid.to_string()).map_or(&[][..], Vec::as_slice));
        let column = |row: &Row| {
            Some(Column {
                name: row[1].clone(),
                oid: row[2].parse().ok()?,
                modifier: row[3].parse().ok()?,
            })
        };
        let key = parts.first().map_or("", |own| &own[6]);
        let signature = xxh3_64(
            format!("{columns:?}{:?}{key}", parts.iter().map(|own| &own[2..4]).collect_vec())
                .as_bytes(),
        );
        let columns = columns.iter().filter_map(column).collect_vec();
        let names = || key.split('\x01');
        let is_whole = parts.first().is_some_and(|own| own[2] == "f");
        let identity =
            columns.iter().map(|own| is_whole || names().contains(own.name.as_str())).collect();
        let mend = |part: &Row| match (part[1].as_str(), part[2].as_str()) {
            (name, _) if part[5] == "u" => Some(format!("ALTER TABLE {name} SET LOGGED;")),
            (name, _) if !table.is_logged => Some(format!(
                "-- {name} is a view or a partition: follow the table that it comes from"
            )),
            (name, "n") => Some(format!("ALTER TABLE {name} REPLICA IDENTITY DEFAULT;")),
            (name, _) if part[6].is_empty() => Some(format!(
                "ALTER TABLE {name} ADD PRIMARY KEY (...);  -- one that is not DEFERRABLE"
            )),
            (name, _) if names().any(|key| columns.iter().all(|own| own.name != key)) => Some(
                format!("-- the key of {name} has a generated column, which is not in the log"),
            ),
            // With whole old rows, this server would refuse the table's own UPDATEs.
            (name, "f") if part[8] == "t" => Some(format!(
                "ALTER TABLE {name} REPLICA IDENTITY DEFAULT;  -- it has a generated column"
            )),
            (name, _) if part[6] != key && part[8] == "t" => {
                Some(format!("-- {name} has a generated column, so it needs the key of its table"))
            }
            (name, own) if part[6] != key && own != "f" => {
                Some(format!("ALTER TABLE {name} REPLICA IDENTITY FULL;"))
            }
            (name, _) if part[4] != "t" => Some(format!("GRANT SELECT ON {name} TO CURRENT_USER;")),
            _ => None,
        };
        let has_old_rows = parts.iter().all(|own| own[2] == "f");
        Followed {
            table: table.clone(),
            key: names().map(String::from).collect(),
            other_keys: unique
                .iter()
                .filter(|_| has_old_rows)
                .map(|own| own[1].split('\x01').map(String::from).collect())
                .collect(),
            signature,
            mend: parts.iter().find_map(mend),
            parts: parts.iter().filter_map(|own| own[7].parse().ok()).collect(),
            relation: Relation { columns, identity },
        }
    };
    Ok(tables.into_iter().map(followed).collect())
}

/// Refuses all that is wrong at once. Publishing a table without a key would make its own UPDATEs fail.
pub(super) fn check(
    connection: &mut Connection,
    tables: &[Followed],
    publication: &str,
) -> Result<()> {
    let oids = tables.iter().map(|own| own.table.oid).join(",");
    let rows = connection.query(&format!(
        "with me as (select * from pg_roles where rolname = current_user),
             p as (select * from pg_publication where pubname = '{publication}')
         select 'ALTER SYSTEM SET wal_level = logical;  -- then restart the server' where current_setting('wal_level') <> 'logical'
         union all select format('ALTER ROLE %I REPLICATION;', rolname) from me
             where not (rolsuper or rolreplication or exists (select from pg_roles where rolname = 'rds_replication' and pg_has_role(oid, 'member')))
         union all select format('GRANT CREATE ON DATABASE %I TO %I;', current_database(), current_user)
             where not has_database_privilege(current_database(), 'create') and not exists (select from p)
         union all select format('ALTER PUBLICATION {publication} OWNER TO %I;', current_user) from p where not pg_has_role(pubowner, 'usage')
         union all select distinct format('GRANT %s TO %I;  -- only an owner can publish its tables', relowner::regrole, current_user)
             from pg_class c where oid = any('{{{oids}}}') and not pg_has_role(relowner, 'usage')
                 and not exists (select from p join pg_publication_rel on prpubid = p.oid and prrelid = c.oid)"
    ))?;
    let user = connection.value("select quote_ident(current_user)")?;
    let of_tables = tables.iter().filter_map(|own| {
        Some(own.mend.as_ref()?.replace("TO CURRENT_USER;", &format!("TO {user};")))
    });
    let mends = rows
        .into_iter()
        .flatten()
        .chain(of_tables)
        .unique()
        .map(|sql| format!("\n    {sql}"))
        .join("");
    match mends.is_empty() {
        true => Ok(()),
        false => Err(ErrorKind::Refused
            .error("the database is not set up for its log to be followed")
            .with_remedy(format!("leave out the tables that you do not need, or run:{mends}"))),
    }
}
