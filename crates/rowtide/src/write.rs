//! The operations that write rows: each joins a source and a target, and starts the driver.

use std::sync::Arc;

use rowtide_core::Layout;
use rowtide_core::driver::{self, Inputs, Loaded, Write};
use rowtide_core::source::{Feed, FeedOptions, RejectSink};
use rowtide_delta::Altered;
use rowtide_formats::{common_type, parsing_text, put_full_load_first};

use crate::input::read_options;
use crate::rejects::RejectFile;
use crate::{
    Alteration, At, Counts, ErrorKind, Input, OpColumn, Result, Summary, Table, WriteOptions,
};

/// How often a write starts afresh because a vacuum took the version that it was reading.
const FRESH_STARTS: usize = 8;

#[derive(PartialEq)]
pub(crate) enum Rows {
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
        let feed = self.feed(inputs, options, Rows::MaybePartial)?;
        let target = self.delta.writer("APPLY", self.effort(options.dry_run));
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
        let (feed, target) = (
            self.snapshot_feed(inputs, options)?,
            self.delta.writer("SYNC", self.effort(options.dry_run)),
        );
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
        let (feed, target) = (
            self.snapshot_feed(inputs, options)?,
            self.delta.writer("REPLACE", self.effort(options.dry_run)),
        );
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
        self.feed(inputs, options, Rows::Whole)
    }

    fn feed(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        options: &WriteOptions,
        rows: Rows,
    ) -> Result<Feed> {
        feed(inputs, options, Some(&self.delta.version(At::Newest)?.layout().plain()?), &[], rows)
    }

    /// Changes the table's columns, settings or positions in one commit.
    pub fn alter(&self, alteration: &Alteration, dry_run: bool) -> Result<Summary> {
        let options = WriteOptions { dry_run, ..WriteOptions::default() };
        let (target, rows) = match self.delta.alter(alteration, self.effort(dry_run))? {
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
        let write = Write {
            stream,
            advance: options.advance.as_ref(),
            ignore: &options.ignore,
            effective_at: options.effective_at,
            ..Write::new(self.memory, &*self.progress)
        };
        let mut outcome = run(&write);
        for _ in 0..FRESH_STARTS {
            if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Contention) {
                outcome = run(&write);
            }
        }
        let summary = outcome?;
        self.keep_up(summary.changed && !options.dry_run);
        Ok(summary)
    }
}

pub(crate) fn feed(
    inputs: impl IntoIterator<Item = Input>,
    options: &WriteOptions,
    table: Option<&Layout>,
    new_key: &[String],
    rows: Rows,
) -> Result<Feed> {
    let read = read_options(options, table, new_key);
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
        whole_rows: rows == Rows::Whole,
        exclude: options.exclude.clone(),
        rename: options.rename.clone(),
        column_types: options.column_types.clone(),
        add_columns: options.add_columns,
        rejects: options.rejects.as_ref().map(|rejects| {
            let file = (!options.dry_run).then(|| rejects.file.clone());
            (Arc::new(RejectFile(file)) as Arc<dyn RejectSink>, rejects.max)
        }),
    };
    Feed::new(sources, feed_options, common_type)
}
