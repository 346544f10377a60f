//! What a name stands for, and the commands that make, drop and promote private tables.

use std::cell::RefCell;
use std::collections::HashMap;

use arrow::datatypes::{Field, Fields};
use itertools::Itertools;
use rowtide_core::names::fold;
use rowtide_core::{Error, ErrorKind, Layout, Result};
use rowtide_delta::{At, Design, Table, Version};
use rowtide_sql::{Edit, Relation, Spool};
use tracing::warn;

use super::Session;
use super::work::{Private, Purpose, Work};
use crate::catalog;
use crate::folder::{Name, PUBLIC, SharedTable, require_no_path};
use crate::sql::{Content, Create, Replacing, shown_name};

/// The schema of private tables.
pub(crate) const PRIVATE: &str = "pg_temp";

/// Where a name leads.
pub(super) enum Place {
    Private(Table),
    /// To the copy in which the transaction writes a shared table.
    Work(Table),
    Shared(SharedTable),
}

/// A table that a client can name.
pub(crate) struct Listed {
    pub(crate) name: Name,
    pub(crate) is_private: bool,
    pub(crate) version: Version,
}

/// What one statement has found under each name.
#[derive(Default)]
pub(super) struct Seen {
    by_name: RefCell<HashMap<String, Relation>>,
    /// By its place, so that two names of one table see one version.
    by_table: RefCell<HashMap<String, Version>>,
}

impl Seen {
    pub(super) fn get(&self, name: &str, session: &Session) -> Result<Relation> {
        if let Some(known) = self.by_name.borrow().get(name) {
            return Ok(known.clone());
        }
        let relation = match session.catalog.relation(session.without_database(name))? {
            Some(rows) => Relation::Held(rows),
            None => {
                let (place, version) = session.find(name)?;
                Relation::Stored(
                    self.by_table
                        .borrow_mut()
                        .entry(place.table().name().into())
                        .or_insert(version)
                        .clone(),
                )
            }
        };
        Ok(self.by_name.borrow_mut().entry(name.into()).or_insert(relation).clone())
    }

    pub(super) fn into_relations(self) -> HashMap<String, Relation> {
        self.by_name.into_inner()
    }
}

impl Place {
    pub(super) fn table(&self) -> &Table {
        match self {
            Self::Private(table) | Self::Work(table) | Self::Shared(SharedTable { table, .. }) => {
                table
            }
        }
    }
}

impl Session<'_> {
    fn without_database<'n>(&self, name: &'n str) -> &'n str {
        name.split_once('.')
            .filter(|(first, rest)| {
                rest.contains('.') && fold(first) == fold(&self.identity.database)
            })
            .map_or(name, |(_, rest)| rest)
    }

    /// The name that a new shared table gets.
    fn full_name(&self, name: &str) -> Name {
        Name::of(self.without_database(name), self.settings.search_path().next().unwrap_or(PUBLIC))
    }

    /// What a private table of this name is kept under, unless the name is in another schema.
    fn private_key(&self, name: &str) -> Option<String> {
        Some(Name::of(self.without_database(name), PRIVATE))
            .filter(|own| fold(&own.schema) == PRIVATE)
            .map(|own| fold(&own.table))
    }

    fn find_shared(&self, name: &str) -> Result<Option<(Place, Version)>> {
        let name = self.without_database(name);
        for name in
            self.settings.search_path().chain([PUBLIC]).dedup().map(|schema| Name::of(name, schema))
        {
            if let Some(Work { copy, .. }) =
                self.holdings.work.as_ref().filter(|own| own.target.name.key() == name.key())
            {
                return Ok(Some((
                    Place::Work(copy.table.clone()),
                    copy.table.version(At::Newest)?,
                )));
            }
            if let Some((shared, newest)) = self.shared.folder.find(&name)? {
                let version = self.as_first_seen(&shared, newest);
                return Ok(Some((Place::Shared(shared), version)));
            }
        }
        Ok(None)
    }

    pub(super) fn find(&self, name: &str) -> Result<(Place, Version)> {
        match (
            self.private_key(name).and_then(|key| self.holdings.private.get(&key)),
            self.find_shared(name)?,
        ) {
            (Some(Private { table, .. }), None) => {
                Ok((Place::Private(table.clone()), table.version(At::Newest)?))
            }
            (None, Some(shared)) => Ok(shared),
            (Some(_), Some(_)) => Err(ErrorKind::Usage
                .error(format!(
                    "`{name}` is a private table, and has become the name of a shared one too"
                ))
                .with_remedy(format!("write {PRIVATE}.{name} or {PUBLIC}.{name}"))
                .with_code("42P09")),
            (None, None) => Err(self.no_table(name)),
        }
    }

    fn no_table(&self, name: &str) -> Error {
        let known = self
            .shared
            .folder
            .all()
            .unwrap_or_default()
            .into_iter()
            .map(|own| own.name.to_string());
        let known =
            known.chain(self.holdings.private.values().map(|own| own.name.clone())).collect_vec();
        let error = require_no_path(name)
            .err()
            .unwrap_or_else(|| ErrorKind::NotFound.error(format!("there is no table `{name}`")));
        error.with_nearest(&known, name)
    }

    /// All that it can name. A table that cannot be read is left out, and says why when it is named.
    pub(crate) fn listed(&self) -> Result<Vec<Listed>> {
        let promoted = self.holdings.work.iter().map(|own| own.target.clone());
        let shared = self
            .shared
            .folder
            .all()?
            .into_iter()
            .chain(promoted)
            .unique_by(|own| own.name.key())
            .filter_map(|own| {
                let found = self.find_shared(&format!("{}.{}", own.name.schema, own.name.table));
                let log = |error: &Error| warn!(table = %own.name, error = error.report(), "it is not listed");
                let (_, version) = found.inspect_err(log).ok()??;
                Some(Ok(Listed { name: own.name, is_private: false, version }))
            });
        let private = |own: &Private| {
            let name = Name { schema: PRIVATE.into(), table: own.name.clone() };
            Ok(Listed { name, is_private: true, version: own.table.version(At::Newest)? })
        };
        shared.chain(self.holdings.private.values().map(private)).collect()
    }

    /// Gives the command's tag. A table that is not private is made as one, and promoted.
    pub(super) fn create(
        &mut self,
        Create { name, is_private, if_not_exists, key, content }: Create,
    ) -> Result<String> {
        require_no_path(&name)?;
        let private_key = self.private_key(&name);
        let bare = name.rsplit('.').next().filter(|_| is_private).unwrap_or(&name).to_owned();
        let has_private =
            private_key.as_ref().is_some_and(|own| self.holdings.private.contains_key(own));
        let has_shared = self.find_shared(&bare)?.is_some() || catalog::has(&bare);
        if if_not_exists && (if is_private { has_private } else { has_shared }) {
            return Ok("CREATE TABLE".into());
        } else if has_private || has_shared {
            let kind = if has_private { "private" } else { "shared" };
            return Err(ErrorKind::AlreadyExists
                .error(format!("there is a {kind} table `{bare}` already"))
                .with_remedy("choose another name"));
        } else if is_private && private_key.is_none() {
            return Err(ErrorKind::Usage
                .error(format!("a private table is in the schema {PRIVATE}, and `{name}` is not"))
                .with_code("42P16"));
        }
        let (mut private, mut tag) = (self.new_private(&bare)?, String::from("CREATE TABLE"));
        private.table = private.table.keeping_in(&self.shared.folder.hot);
        let design = |fields: Fields| -> Result<Design> {
            if let Some(own) = fields.iter().map(|own| fold(own.name())).duplicates().next() {
                return Err(ErrorKind::Usage
                    .error(format!("two columns are called `{own}`"))
                    .with_code("42701"));
            }
            Ok(Design {
                layout: Layout::new(&bare, fields)?.with_key(&key)?,
                partition_by: Vec::new(),
                retain: None,
            })
        };
        match content {
            Content::Clone(other) => {
                private.table.clone_from(&self.find(&other)?.1, self.effort()).map(drop)?
            }
            Content::Like(other) => {
                self.make_empty(&private.table, &self.find(&other)?.1.design())?
            }
            Content::Columns(types, columns) => {
                let types = self.looking(|scope| self.query(types)?.schema(scope))?;
                let field =
                    |((name, is_nullable), own): ((String, bool), &std::sync::Arc<Field>)| {
                        Field::new(name, own.data_type().clone(), is_nullable)
                    };
                self.make_empty(
                    &private.table,
                    &design(columns.into_iter().zip(types.fields()).map(field).collect())?,
                )?;
            }
            Content::Query(sql) => {
                let answer = self.looking(|scope| self.query(sql)?.run(scope))?;
                let design = design(
                    answer
                        .schema()
                        .fields()
                        .iter()
                        .map(|own| Field::clone(own).with_name(shown_name(own.name())))
                        .collect(),
                )?;
                let mut rows =
                    Spool::new(design.layout.names(), self.shared.options.query_memory / 8);
                answer.into_iter().try_for_each(|batch| rows.push(&batch?))?;
                self.make_empty(&private.table, &design)?;
                tag = format!(
                    "SELECT {}",
                    self.edit_own(&private.table, Edit::insert(&bare, rows))?.rows()
                );
            }
        }
        match private_key.filter(|_| is_private) {
            Some(key) => drop(self.holdings.private.insert(key, private)),
            None => self.publish_as(private, &name, Replacing::Nothing)?,
        }
        Ok(tag)
    }

    /// Takes a private table out of the session's.
    fn take_private(&mut self, name: &str, verb: &str) -> Result<Private> {
        self.private_key(name).and_then(|key| self.holdings.private.remove(&key)).ok_or_else(|| {
            self.find(name).err().unwrap_or_else(|| {
                ErrorKind::Refused
                    .error(format!("`{name}` is shared, and only a private table can be {verb}"))
                    .with_code("42809")
            })
        })
    }

    pub(super) fn drop_private(&mut self, name: &str, if_exists: bool) -> Result<()> {
        match self.take_private(name, "dropped here") {
            Err(error) if !(if_exists && error.kind() == ErrorKind::NotFound) => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) fn promote(
        &mut self,
        table: &str,
        name: Option<&str>,
        replacing: Replacing,
    ) -> Result<()> {
        let private = self.take_private(table, "promoted")?;
        let name = name.map_or(private.name.clone(), String::from);
        self.publish_as(private, &name, replacing)
    }

    fn publish_as(&mut self, copy: Private, name: &str, replacing: Replacing) -> Result<()> {
        let target = match self.find_shared(name)? {
            _ if catalog::has(name) || fold(&self.full_name(name).schema).starts_with("pg_") => {
                return Err(ErrorKind::Usage
                    .error(format!("the name `{name}` is the catalog's"))
                    .with_code("42939"));
            }
            Some(_) if replacing == Replacing::Nothing => {
                return Err(ErrorKind::AlreadyExists
                    .error(format!("there is a shared table `{name}` already"))
                    .with_remedy("add REPLACE"));
            }
            Some((Place::Shared(shared), _)) => shared,
            _ => self.shared.folder.place_for(&self.full_name(name))?,
        };
        let turn = self.take_turn(&target)?;
        self.holdings.work =
            Some(Work { target, _turn: turn.into(), copy, purpose: Purpose::Promotion(replacing) });
        Ok(())
    }
}
