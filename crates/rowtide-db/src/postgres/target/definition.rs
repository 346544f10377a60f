//! What the catalog says of a table, and the layout that this gives it.

use std::sync::Arc;

use arrow::datatypes::Field;
use itertools::Itertools;
use postgres_protocol::escape::escape_identifier;
use rowtide_core::names::{find_name, shell_word};
use rowtide_core::{ErrorKind, Layout, Result};

use super::rule::{CHAR, TEXT, VARCHAR};
use super::state::{State, TableSettings};
use crate::postgres::Table;
use crate::postgres::catalog::INDEXED;
use crate::postgres::client::{Connection, Row};
use crate::postgres::values::{Column, UUID};

#[derive(Clone)]
pub(super) struct Definition {
    pub(super) table: Table,
    pub(super) attributes: Vec<Attribute>,
    indexes: Vec<Index>,
    /// The constraints on it, or that refer to it, which can wait for a commit. As SQL has them.
    pub(super) deferrable: Vec<String>,
    /// The tables that hold its rows.
    pub(super) parts: Vec<u32>,
    /// How many rows a page can have, rounded up.
    pub(super) page_rows: u64,
    pub(super) state: Option<State>,
}

#[derive(Clone)]
pub(super) struct Attribute {
    /// With a domain's base type.
    pub(super) column: Column,
    pub(super) quoted: String,
    /// Its type as it was declared.
    pub(super) declared: String,
    /// The base type without and with its modifier. A cast to the second would cut or round.
    pub(super) loose: String,
    pub(super) exact: String,
    /// The type of an array's items, or else its own.
    pub(super) item: u32,
    /// Its COLLATE clause, if that takes different texts for equal.
    pub(super) collation: String,
    is_required: bool,
    pub(super) default: Option<String>,
    is_identity: bool,
    is_generated: bool,
}

/// One that covers all rows, as far as its columns are plain ones.
#[derive(Clone)]
struct Index {
    /// Its own, and those of its partitions.
    names: Vec<String>,
    is_unique: bool,
    columns: Vec<String>,
}

/// Joins names within one value.
const SEPARATOR: char = '\x01';

impl Definition {
    pub(super) fn read(connection: &mut Connection, table: Table) -> Result<Arc<Self>> {
        let oid = table.oid;
        let attributes = connection.query(&format!(
            "with recursive base(number, type, modifier, required) as (
                 select attnum, atttypid, atttypmod, attnotnull from pg_attribute where attrelid = {oid} and attnum > 0 and not attisdropped
                 union all select number, typbasetype, typtypmod, required or typnotnull from base join pg_type on oid = type and typtype = 'd')
             select attname, type, modifier, format_type(atttypid, atttypmod), format_type(type, -1), format_type(type, modifier),
                 case t.typcategory when 'A' then t.typelem else type end, required,
                 coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(declared.typdefaultbin, 0)), attidentity <> '', attgenerated <> '',
                 (select 'collate ' || attcollation::regcollation from pg_collation where oid = attcollation and not collisdeterministic)
             from base join pg_type t on t.oid = type and t.typtype <> 'd'
                 join pg_attribute on attrelid = {oid} and attnum = number join pg_type declared on declared.oid = atttypid
                 left join pg_attrdef on adrelid = attrelid and adnum = attnum
             order by number"
        ))?;
        let indexes = connection.query(&format!(
            "select (select string_agg(relname, chr(1)) from pg_class where oid = indexrelid or oid in (select relid from pg_partition_tree(indexrelid))),
                 indisunique, {INDEXED}
             from pg_index join pg_class c on c.oid = indexrelid join pg_am a on a.oid = relam
             where indrelid = {oid} and indisvalid and indpred is null and amname in ('btree', 'hash')"
        ))?;
        let parts = connection.query(&format!(
            "select relid::oid from pg_partition_tree({oid}) where isleaf order by 1"
        ))?;
        let deferrable = connection.query(&format!(
            "select format('%s.%I', connamespace::regnamespace, conname) from pg_constraint where condeferrable and contype <> 't' and {oid} in (conrelid, confrelid)"
        ))?;
        let page_rows = connection.value("select current_setting('block_size')::int / 16")?;
        let split = |names: &str| names.split(SEPARATOR).map(String::from).collect();
        let index = |row: &Row| Index {
            names: split(&row[0]),
            is_unique: row[1] == "t",
            columns: split(&row[2]),
        };
        Ok(Arc::new(Self {
            attributes: attributes.iter().map(Attribute::of).try_collect()?,
            indexes: indexes.iter().map(index).collect(),
            deferrable: deferrable.concat(),
            parts: parts.iter().map(|row| number(&row[0])).try_collect()?,
            page_rows: number(&page_rows)?,
            state: State::read(connection, oid)?,
            table,
        }))
    }

    pub(super) fn is_partitioned(&self) -> bool {
        self.table.kind == "p"
    }

    /// Whether an index finds the rows that have some values in these columns.
    pub(super) fn is_indexed(&self, columns: &[String]) -> bool {
        self.indexes.iter().any(|index| {
            let leading = index.columns.iter().take_while(|own| columns.contains(own)).count();
            leading == columns.len() || (index.is_unique && leading == index.columns.len())
        })
    }

    pub(super) fn is_unique_index(&self, name: &str) -> bool {
        self.indexes.iter().any(|own| own.is_unique && own.names.iter().any(|own| own == name))
    }

    /// Whether the index of this name keeps the key unique.
    pub(super) fn guards_key(&self, name: &str) -> bool {
        let key = self.state.as_ref().map_or(&[][..], |own| &own.settings.key);
        let is_on_key =
            |own: &&Index| own.is_unique && own.columns.iter().sorted().eq(key.iter().sorted());
        self.indexes.iter().filter(is_on_key).any(|own| own.names.iter().any(|own| own == name))
    }

    /// Whether each new row needs a value of its own, which the database gives it.
    pub(super) fn is_numbered(&self, attribute: &Attribute) -> bool {
        let is_unique = || {
            self.indexes
                .iter()
                .any(|own| own.is_unique && own.columns == [attribute.column.name.as_str()])
        };
        attribute.is_identity
            || attribute
                .default
                .as_ref()
                .is_some_and(|own| own.starts_with("nextval(") || is_unique())
    }

    /// The layout, and the attribute of each of its columns. To be written, it lacks those that
    /// only the database fills.
    pub(super) fn layout(&self, url: &str, is_whole: bool) -> Result<(Layout, Vec<Attribute>)> {
        let settings = self.state.as_ref().map(|own| own.settings.clone()).unwrap_or_default();
        self.layout_with(&settings, url, is_whole).map_err(|error| {
            error.within(url).with_remedy(format!(
                "name its columns as they are now: rowtide adopt {} --key COLUMNS",
                shell_word(url)
            ))
        })
    }

    pub(super) fn layout_with(
        &self,
        settings: &TableSettings,
        url: &str,
        is_whole: bool,
    ) -> Result<(Layout, Vec<Attribute>)> {
        let is_shown = |own: &&Attribute| {
            let name = &own.column.name;
            let is_named =
                find_name(&settings.key, name).is_some() || settings.shape.generates(name);
            // In a table with history, another default would be carried over to the key's next row.
            let is_filled =
                own.is_identity || (settings.shape.keeps_history() && self.is_numbered(own));
            is_whole || (!own.is_generated && (is_named || !is_filled))
        };
        let attributes = self.attributes.iter().filter(is_shown).cloned().collect_vec();
        let field = |own: &Attribute| {
            Field::new(&own.column.name, own.column.data_type(), !own.is_required)
        };
        Ok((
            settings.shaping(Layout::new(url, attributes.iter().map(field).collect())?)?,
            attributes,
        ))
    }

    pub(super) fn with_state(&self, state: &State) -> Arc<Self> {
        Arc::new(Self { state: Some(state.clone()), ..self.clone() })
    }

    pub(super) fn sizes(&self, connection: &mut Connection) -> Result<[u64; 3]> {
        let oids = [self.table.oid].iter().chain(&self.parts).join(",");
        let row = connection.query(&format!(
            "select (select count(*) from {}), sum(pg_table_size(oid)), sum(pg_indexes_size(oid)) from unnest('{{{oids}}}'::oid[]) oid",
            self.table.alone()
        ))?.concat();
        Ok([number(&row[0])?, number(&row[1])?, number(&row[2])?])
    }
}

impl Attribute {
    /// Whether values that differ here can be equal in the database.
    pub(super) fn is_loose(&self) -> bool {
        let is_padded = self.item == CHAR && self.column.modifier >= 0;
        let has_one_spelling = is_padded || [TEXT, VARCHAR, UUID].contains(&self.item);
        self.column.data_type().is_string() && !(has_one_spelling && self.collation.is_empty())
    }

    fn of(row: &Row) -> Result<Self> {
        Ok(Self {
            column: Column {
                name: row[0].clone(),
                oid: number(&row[1])?,
                modifier: number(&row[2])?,
            },
            quoted: escape_identifier(&row[0]),
            declared: row[3].clone(),
            loose: row[4].clone(),
            exact: row[5].clone(),
            item: number(&row[6])?,
            is_required: row[7] == "t",
            default: Some(row[8].clone()).filter(|own| !own.is_empty()),
            is_identity: row[9] == "t",
            is_generated: row[10] == "t",
            collation: row[11].clone(),
        })
    }
}

pub(super) fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse()
        .map_err(|_| ErrorKind::Internal.error(format!("the database gave `{text}` for a number")))
}
