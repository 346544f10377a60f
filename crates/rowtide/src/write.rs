//! The operations that write rows: each joins a source and a target, and starts the driver.

use std::sync::Arc;

use arrow::datatypes::Field;
use rowtide_core::Layout;
use rowtide_core::driver::{self, Inputs, Loaded, Write};
use rowtide_core::source::{Feed, FeedOptions, RejectSink};
use rowtide_delta::Altered;
use rowtide_formats::{common_type, parsing_text, put_full_load_first};
use rowtide_sql::Condition;

use crate::input::read_options;
use crate::rejects::RejectFile;
use crate::table::Home;
use crate::{
    Alteration, At, Counts, ErrorKind, Input, OpColumn, Result, Summary, Table, Time, WriteOptions,
    database,
};

#[derive(PartialEq)]
pub(crate) enum RowForm {
    Whole,
    MaybePartial,
}

impl Table {
    /// Applies changes as one commit. Rows of an input without an op column are upserts.
    pub fn apply(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        options: &WriteOptions,
    ) -> Result<Summary> {
        let feed = self.feed(inputs, options, RowForm::MaybePartial)?;
        let target = self.writer("APPLY", options.dry_run);
        self.write(options, |write| driver::apply(&feed, &target, write))
    }

    /// Makes the table equal to a full snapshot, in one commit that writes only the difference.
    /// Deleting more than half of the rows needs `allow_mass_delete`.
    pub fn sync(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        allow_mass_delete: bool,
        options: &WriteOptions,
    ) -> Result<Summary> {
        let (feed, target) =
            (self.snapshot_feed(inputs, options)?, self.writer("SYNC", options.dry_run));
        self.write(options, |write| {
            driver::sync(&feed, &target, &Write { allow_mass_delete, ..*write })
        })
    }

    /// Replaces, in one commit, the rows of every value of the `by` columns that the inputs have.
    pub fn replace(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        by: &[String],
        options: &WriteOptions,
    ) -> Result<Summary> {
        self.replace_groups(inputs, by, Inputs::Parts, options)
    }

    /// Makes the inputs' rows the only ones for which a SQL condition is true, in one commit.
    /// A row for which it is not is refused. With no rows, it deletes those that there are.
    pub fn replace_where(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        condition: &str,
        options: &WriteOptions,
    ) -> Result<Summary> {
        self.replace_slice("REPLACE", inputs, condition, true, options)
    }

    /// Like [`Table::replace_where`], but deleting more than half of those rows needs `allow_mass_delete`.
    pub fn sync_where(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        condition: &str,
        allow_mass_delete: bool,
        options: &WriteOptions,
    ) -> Result<Summary> {
        self.replace_slice("SYNC", inputs, condition, allow_mass_delete, options)
    }

    fn replace_slice(
        &self,
        operation: &'static str,
        inputs: impl IntoIterator<Item = Input>,
        condition: &str,
        allow_mass_delete: bool,
        options: &WriteOptions,
    ) -> Result<Summary> {
        let target = self.writer(operation, options.dry_run);
        let condition = Condition::parse(condition)?;
        let slice = condition.slice(|| target.reader(self.memory), self.memory)?;
        let feed = self.snapshot_feed(inputs, options)?;
        self.write(options, |write| {
            driver::replace_slice(&feed, &target, &slice, &Write { allow_mass_delete, ..*write })
        })
    }

    pub(crate) fn replace_groups(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        by: &[String],
        relation: Inputs,
        options: &WriteOptions,
    ) -> Result<Summary> {
        if by.is_empty() {
            return Err(ErrorKind::Usage.error("a replace needs the columns that make a group"));
        }
        let (feed, target) =
            (self.snapshot_feed(inputs, options)?, self.writer("REPLACE", options.dry_run));
        self.write(options, |write| driver::replace(&feed, &target, by, relation, write))
    }

    fn snapshot_feed(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        options: &WriteOptions,
    ) -> Result<Feed> {
        if options.rejects.is_some() {
            return Err(ErrorKind::Usage
                .error("bad rows cannot be set aside here, since a row that is absent is deleted")
                .with_remedy("leave out --rejects, and correct the input"));
        }
        self.feed(inputs, options, RowForm::Whole)
    }

    fn feed(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        options: &WriteOptions,
        rows: RowForm,
    ) -> Result<Feed> {
        let version = self.newest()?.map_or_else(|| self.version(At::Newest), Ok)?;
        feed(inputs, options, Some(&version.layout().plain()?), &[], rows, self.memory)
    }

    /// Changes the table's columns, settings or positions in one commit.
    pub fn alter(&self, alteration: &Alteration, dry_run: bool) -> Result<Summary> {
        let options = WriteOptions { dry_run, ..WriteOptions::default() };
        let table = match &self.home {
            Home::Delta(table) => table,
            Home::Postgres(table) => return database::alter(table, alteration, dry_run),
        };
        let (target, rows) = match table.alter(alteration, self.effort(dry_run))? {
            Altered::Rewrite { target, rows } => (target, rows),
            Altered::Done { version, changed } => {
                return self.write(&options, |_| {
                    Ok(Summary { version: Some(version), changed, ..Summary::default() })
                });
            }
        };
        let own_rows = FeedOptions {
            exclude: alteration.drop.clone(),
            rename: alteration.rename.clone(),
            op_column: Some(OpColumn::None),
            ..FeedOptions::default()
        };
        let feed = Feed::new(vec![parsing_text(rows)], own_rows, common_type)?;
        let summary =
            self.write(&options, |write| driver::load(&feed, Loaded::Stored, &target, write))?;
        let unchanged = summary.counts.inserted + summary.counts.unchanged;
        Ok(Summary { counts: Counts { unchanged, ..Counts::default() }, ..summary })
    }

    pub(crate) fn write(
        &self,
        options: &WriteOptions,
        run: impl Fn(&Write) -> Result<Summary>,
    ) -> Result<Summary> {
        let stream = options.stream.as_ref().map(|(name, position)| (name.as_str(), *position));
        if self.share.is_some() && (options.transform.is_some() || options.rejects.is_some()) {
            return Err(ErrorKind::Unsupported
                .error("a write that is spread takes no --transform or --rejects"));
        }
        let write = Write {
            part: self.share.as_ref().map(|own| &own.part),
            now: self.share.as_ref().map_or_else(Time::now, |own| own.now()),
            stream,
            advance: options.advance.as_ref(),
            ignore: &options.ignore,
            effective_at: options.effective_at,
            ..Write::new(self.memory, &*self.progress)
        };
        let summary = driver::persist(|| run(&write))?;
        self.keep_up(summary.changed && !options.dry_run);
        Ok(summary)
    }
}

pub(crate) fn feed(
    inputs: impl IntoIterator<Item = Input>,
    options: &WriteOptions,
    table: Option<&Layout>,
    new_key: &[String],
    rows: RowForm,
    memory: usize,
) -> Result<Feed> {
    let transform = options
        .transform
        .as_ref()
        .map(|sql| options.lookups.transform(sql, memory, options.dry_run));
    let transform = transform.transpose()?;
    let read = match &transform {
        None => read_options(options, table, new_key),
        // The inputs have the columns of `changes`, not the table's.
        Some(transform) => {
            let known = table.map_or(&[][..], |table| &table.transform_inputs);
            let key =
                table.filter(|_| new_key.is_empty()).map_or(new_key.to_vec(), Layout::key_names);
            let fields = known.iter().map(|(name, own)| Field::new(name, own.clone(), true));
            let changes = (!known.is_empty()).then(|| Layout::new("changes", fields.collect()));
            read_options(
                options,
                changes.transpose()?.as_ref(),
                &transform.key_in_changes(&key, known)?,
            )
        }
    };
    let mut sources = Vec::new();
    for input in inputs {
        sources.extend(
            input.open(&read, options.rejects.as_ref().map(|rejects| rejects.file.as_path()))?,
        );
    }
    put_full_load_first(&mut sources, options.dialect);
    let feed_options = FeedOptions {
        op_column: options.op_column.clone(),
        dialect: options.dialect,
        sequence_by: options.sequence_by.clone(),
        effective_column: options.effective_column.clone(),
        is_dated: options.effective_at.is_some(),
        only: Vec::new(),
        whole_rows: rows == RowForm::Whole,
        exclude: options.exclude.clone(),
        rename: options.rename.clone(),
        column_types: options.column_types.clone(),
        add_columns: options.add_columns,
        transform: transform.map(|own| Arc::new(own) as _),
        rejects: options.rejects.as_ref().map(|rejects| {
            let file = (!options.dry_run).then(|| rejects.file.clone());
            (Arc::new(RejectFile(file)) as Arc<dyn RejectSink>, rejects.max)
        }),
    };
    Feed::new(sources, feed_options, common_type)
}
