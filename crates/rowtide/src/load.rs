//! Works out a table's design from the inputs and options of a load.

use rowtide_core::Layout;
use rowtide_core::driver::{self, Loaded, Write};
use rowtide_core::names::{fold, shell_word};
use rowtide_core::source::Feed;
use rowtide_db::postgres::Intent;
use rowtide_delta::Design;

use crate::database::only_for_delta;
use crate::table::Home;
use crate::version::Version;
use crate::write::{RowForm, feed};
use crate::writer::Writer;
use crate::{ErrorKind, Input, LoadOptions, Result, Role, Shape, Summary, Table, WriteOptions};

impl Table {
    /// Makes the table from the inputs, or with `overwrite` replaces its rows, in one commit.
    ///
    /// Inputs that have all of the shape's generated columns are taken as its stored rows.
    pub fn load(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        load: &LoadOptions,
        options: &WriteOptions,
    ) -> Result<Summary> {
        self.load_groups(inputs, load, &[], options)
    }

    /// Makes no table that lacks the columns `by` which later inputs are to replace groups.
    pub(crate) fn load_groups(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        load: &LoadOptions,
        by: &[String],
        options: &WriteOptions,
    ) -> Result<Summary> {
        let existing = if load.overwrite { self.newest()? } else { None };
        let old = existing.as_ref().map(|version| version.layout());
        let shape = load.shape.clone().or(old.map(|old| old.shape.clone())).unwrap_or_default();
        let old_plain = old.map(Layout::plain).transpose()?;
        let mut feed = feed(
            inputs,
            options,
            old_plain.as_ref(),
            &load.key,
            RowForm::MaybePartial,
            self.memory,
        )?;
        let loaded = what_is_loaded(&feed, &shape, options)?;
        if loaded == Loaded::Stored {
            feed.without_opcodes();
        }

        let mut layout = match old.zip(old_plain) {
            None => feed.define_table(self.name(), &shape)?,
            Some((old, _)) if loaded == Loaded::Stored => {
                feed.redefine_table(&old.unshaped(), &shape)?
            }
            Some((old, plain)) if old.shape == shape => {
                old.around(feed.redefine_table(&plain, &shape)?)?
            }
            Some((_, plain)) => feed.redefine_table(&plain.unshaped(), &shape)?,
        };
        if !load.key.is_empty() {
            layout = layout.with_key(&load.key)?;
        }
        let layout = layout.with_own_columns(&shape, &options.column_types)?.with_shape(shape)?;
        layout.flat_columns(by, "group")?;
        let target = self.loader(existing.as_ref(), layout, load, options.dry_run)?;
        let target = if loaded == Loaded::Stored { target.importing() } else { target };
        self.write(options, |write| {
            driver::load(
                &feed,
                loaded,
                &target,
                &Write { allow_mass_delete: load.allow_mass_delete, ..*write },
            )
        })
    }

    fn loader(
        &self,
        existing: Option<&Version>,
        layout: Layout,
        load: &LoadOptions,
        dry_run: bool,
    ) -> Result<Writer> {
        let table = match &self.home {
            Home::Delta(table) => table,
            Home::Postgres(_) if !load.partition_by.is_empty() => {
                return Err(only_for_delta("--partition-by"));
            }
            Home::Postgres(_) if load.retain.is_some() => return Err(only_for_delta("--retain")),
            Home::Postgres(table) => {
                let intent = if existing.is_some() {
                    Intent::Overwrite(layout)
                } else {
                    Intent::Create(layout)
                };
                return Ok(Writer::Postgres(table.writer(intent, self.memory, dry_run).into()));
            }
        };
        let existing = existing.and_then(Version::as_delta);
        let mut design = match existing {
            Some(version) => Design { layout, ..version.design() },
            None => Design { layout, partition_by: Vec::new(), retain: None },
        };
        if !load.partition_by.is_empty() {
            design.partition_by.clone_from(&load.partition_by);
        }
        design.retain = load.retain.or(design.retain);
        let writer = match existing {
            Some(version) => table.overwriter(version, &design, self.effort(dry_run))?,
            None => table.creator(&design, self.effort(dry_run))?,
        };
        Ok(Writer::Delta(writer.sharing(self.share.clone())))
    }
}

/// Tells by the generated columns that the inputs have: none, or all.
fn what_is_loaded(feed: &Feed, shape: &Shape, options: &WriteOptions) -> Result<Loaded> {
    let is_time = |name: &str| options.effective_column.as_deref().map(fold) == Some(fold(name));
    // In an input, a column `op` mostly holds opcodes.
    let own = shape.own_columns().into_iter().filter(|(role, _)| *role != Role::Op);
    let (present, absent): (Vec<_>, Vec<_>) =
        own.partition(|(_, name)| feed.has_column(name) && !is_time(name));
    match (present.first(), absent.first()) {
        _ if options.transform.is_some() => Ok(Loaded::Plain),
        (None, _) => Ok(Loaded::Plain),
        (Some(_), None) if options.effective_at.is_none() && options.effective_column.is_none() => Ok(Loaded::Stored),
        (Some((role, name)), _) => Err(ErrorKind::Usage
            .error(format!("the input has a column `{name}`, which the shape would generate"))
            .with_remedy(format!(
                "leave it out with --exclude {}, or give the generated one another name with {} NAME; \
                 to load existing history, bring all generated columns and no effective time",
                shell_word(name),
                role.option()
            ))),
    }
}
