//! Compares two inputs, and gives the changes as files or as a summary.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use itertools::Itertools;
use rowtide_core::driver::{Diff, Write};
use rowtide_core::fingerprint::fingerprints;
use rowtide_core::names::find_name;
use rowtide_core::source::{Feed, FeedOptions};
use rowtide_core::{Layout, Op, batches, describe_value, types};
use rowtide_delta::DiffIndex;
use rowtide_formats::common_type;
use serde::Serialize;

use crate::input::read_options;
use crate::{
    Counts, DEFAULT_MEMORY, ErrorKind, Input, OpColumn, Progress, Result, Rows, WriteOptions,
};

/// The rows of each kind that a summary shows.
const SAMPLES: usize = 5;

/// The opcode of an update's old image, which only a summary uses.
const BEFORE: &str = "b";

/// How [`diff`] compares.
#[derive(Clone)]
pub struct DiffOptions {
    /// The key's columns. If empty, that of an input that is a table.
    pub key: Vec<String>,
    /// If not empty, the only columns besides the key that are compared and written.
    pub columns: Vec<String>,
    /// How both inputs are read: `read`, `exclude`, `rename`, `column_types` and `ignore` count.
    pub inputs: WriteOptions,
    /// Whether to keep the old values of updated and deleted rows, which a summary shows.
    pub old_values: bool,
    /// The bytes of memory to stay within.
    pub memory: usize,
    /// Who is told how it goes.
    pub progress: Arc<dyn Progress>,
}

impl Default for DiffOptions {
    fn default() -> Self {
        let (key, columns, inputs) = Default::default();
        Self {
            key,
            columns,
            inputs,
            old_values: false,
            memory: DEFAULT_MEMORY,
            progress: Arc::new(()),
        }
    }
}

/// The changes that turn one input into another. Each key has one at most.
pub struct Difference {
    layout: Layout,
    counts: Counts,
    /// An opcode, and then the layout's columns.
    rows: Rows,
    memory: usize,
}

/// A [`Difference`] for people.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct DifferenceSummary {
    /// Each column that updates change, with their number.
    pub updates_by_column: Vec<(String, u64)>,
    /// A line for each of the first few inserts, updates and deletes.
    pub samples: Vec<String>,
}

/// Compares two inputs or table versions, in any row order and of any size.
pub fn diff(old: Input, new: Input, options: &DiffOptions) -> Result<Difference> {
    let (old_table, new_table) = (old.table()?, new.table()?);
    let table = new_table.as_ref().or(old_table.as_ref()).map(|version| version.layout());
    let own_key = table.map(|table| {
        table.row_key().into_iter().map(|column| table.name(column).to_owned()).collect()
    });
    let key: Vec<String> =
        Some(options.key.clone()).filter(|key| !key.is_empty()).or(own_key).unwrap_or_default();
    if key.is_empty() {
        return Err(ErrorKind::Usage
            .error("rows cannot be compared without a key")
            .with_remedy("name its columns with --key"));
    }
    let as_rows = WriteOptions { op_column: Some(OpColumn::None), ..options.inputs.clone() };
    let versions = old_table.as_ref().zip(new_table.as_ref());
    let turnover =
        versions.map(|(old, new)| old.turnover(new, options.memory)).transpose()?.flatten();
    let read = read_options(&as_rows, table, &key);
    let [mut inputs, mut new_inputs] = match &turnover {
        Some(turnover) => [vec![turnover.left.clone()], vec![turnover.entered.clone()]],
        None => [old.open(&read, None)?, new.open(&read, None)?],
    };
    // A feed would drop these, and so shift the two parts.
    [&mut inputs, &mut new_inputs]
        .into_iter()
        .for_each(|own| own.retain(|input| !input.column_names().is_empty()));
    let split = inputs.len();
    inputs.extend(new_inputs);

    // A file is read in a table's types, as a write to that table would read it.
    let mut column_types = as_rows.column_types.clone();
    let only =
        if options.columns.is_empty() { Vec::new() } else { [&key[..], &options.columns].concat() };
    let compared = |name: &String| {
        find_name(&as_rows.exclude, name).is_none()
            && (only.is_empty() || find_name(&only, name).is_some())
    };
    let typed =
        table.filter(|_| versions.is_none()).into_iter().flat_map(|table| table.schema.fields());
    let kept = typed.filter(|field| {
        compared(field.name()) && as_rows.rename.iter().all(|(old, _)| old != field.name())
    });
    column_types.extend(kept.map(|field| (field.name().clone(), field.data_type().clone())));
    let (all, WriteOptions { op_column, exclude, rename, ignore, .. }) = (inputs.len(), as_rows);
    let mut both = Feed::new(
        inputs,
        FeedOptions {
            only,
            whole_rows: true,
            op_column,
            exclude,
            rename,
            column_types,
            ..FeedOptions::default()
        },
        common_type,
    )?;
    let layout = both.define_table("the input", &Default::default())?.with_key(&key)?;
    options.columns.iter().try_for_each(|name| layout.column(name).map(drop))?;
    both.require_all_columns(&layout)?;

    let (old, new, old_keys) = (
        both.part(0..split, Vec::new()),
        both.part(split..all, Vec::new()),
        both.part(0..split, key),
    );
    let comparison = Diff {
        old: &old,
        new: &new,
        layout: &layout,
        old_keys: (!options.old_values).then_some(&old_keys as _),
    };
    let write = Write { ignore: &ignore, ..Write::new(options.memory, &*options.progress) };
    let mut rows = Rows::new(with_opcode("", layout.schema.fields()), options.memory);
    let mut counts =
        comparison.run(Box::new(DiffIndex::new(options.memory)), &write, &mut |changed, ops| {
            let code = |op: &Op| match op {
                Op::Insert => "i",
                Op::Delete => "d",
                Op::Before => BEFORE,
                _ => "u",
            };
            let codes: ArrayRef = Arc::new(StringViewArray::from_iter_values(ops.iter().map(code)));
            rows.push([codes].into_iter().chain(changed.columns().iter().cloned()).collect())
        })?;
    if let (Some(_), Some(new)) = (turnover, new_table) {
        counts.unchanged = new.rows()? - counts.inserted - counts.updated;
    }
    Ok(Difference { layout, counts, rows, memory: options.memory })
}

fn with_opcode(name: &str, columns: &[FieldRef]) -> SchemaRef {
    let op = Arc::new(Field::new(name, types::STRING, true));
    Arc::new(Schema::new([op].into_iter().chain(columns.iter().cloned()).collect_vec()))
}

fn opcodes(batch: &RecordBatch) -> impl Iterator<Item = &str> {
    batch.column(0).as_string_view().iter().flatten()
}

impl Difference {
    /// How many rows are inserted, updated, deleted and unchanged.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The changes in the form that `apply` takes: i, u or d in a first column of this name.
    pub fn changes(&self, op_column: &str) -> Result<Rows> {
        if self.layout.column(op_column).is_ok() {
            return Err(ErrorKind::Usage
                .error(format!("the rows have a column `{op_column}` of their own"))
                .with_remedy(
                    "name the column for the opcodes with --op-column NAME, here and on apply",
                ));
        }
        let all: Vec<usize> = (0..=self.layout.declared.len()).collect();
        self.select(with_opcode(op_column, self.layout.schema.fields()), &all, |code| {
            code != BEFORE
        })
    }

    /// Writes the inserts, the updates and the deleted keys to three files. For `a.csv` they are
    /// `a.inserts.csv`, `a.updates.csv` and `a.deletes.csv`.
    pub fn write_split(&self, path: &Path) -> Result<()> {
        let all: Vec<usize> = (0..self.layout.declared.len()).collect();
        for (kind, columns) in [("inserts", &all), ("updates", &all), ("deletes", &self.layout.key)]
        {
            let extension = path.extension().map_or("csv".into(), |own| own.to_string_lossy());
            let after_opcode = columns.iter().map(|column| column + 1).collect_vec();
            let rows = self.select(
                Arc::new(self.layout.schema.project(columns)?),
                &after_opcode,
                |code| kind.starts_with(code),
            )?;
            rows.write_file(None, &path.with_extension(format!("{kind}.{extension}")))?;
        }
        Ok(())
    }

    fn select(
        &self,
        schema: SchemaRef,
        columns: &[usize],
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Rows> {
        let mut selected = Rows::new(schema, self.memory);
        for batch in self.rows.batches() {
            let batch = batch?;
            let wanted: BooleanArray = opcodes(&batch).map(&is_wanted).collect();
            selected
                .push(batches::filter(&batch.project(columns)?, &wanted)?.columns().to_vec())?;
        }
        Ok(selected)
    }

    /// Which columns the updates change, and some sample rows. It needs [`DiffOptions::old_values`].
    pub fn summary(&self) -> Result<DifferenceSummary> {
        let layout = &self.layout;
        let values =
            (0..layout.declared.len()).filter(|column| !layout.key.contains(column)).collect_vec();
        let (mut updates, mut samples) =
            (vec![0; layout.declared.len()], [Vec::new(), Vec::new(), Vec::new()]);
        for batch in self.rows.batches() {
            let batch = batch?;
            let rows = RecordBatch::try_new(layout.schema.clone(), batch.columns()[1..].to_vec())?;
            let hash = |column| fingerprints(&[String::new()], std::slice::from_ref(column));
            let hashes: Vec<Vec<u64>> = rows.columns().iter().map(hash).try_collect()?;
            let value = |column: usize, row| describe_value(rows.column(column), row);
            for (row, code) in opcodes(&batch).enumerate().filter(|(_, code)| *code != "u") {
                // An update's new row comes just after its old one.
                let changed = || {
                    values
                        .iter()
                        .copied()
                        .filter(|&column| hashes[column][row] != hashes[column][row + 1])
                };
                let (kind, sign) = match code {
                    "i" => (0, '+'),
                    BEFORE => (1, '~'),
                    _ => (2, '-'),
                };
                if code == BEFORE {
                    changed().for_each(|column| updates[column] += 1);
                }
                if samples[kind].len() < SAMPLES {
                    let details = match code {
                        BEFORE => changed()
                            .map(|c| {
                                format!(
                                    "{}: {} -> {}",
                                    layout.name(c),
                                    value(c, row),
                                    value(c, row + 1)
                                )
                            })
                            .join(", "),
                        _ => values
                            .iter()
                            .map(|&c| format!("{}: {}", layout.name(c), value(c, row)))
                            .join(", "),
                    };
                    let line = format!("{sign} {}  {details}", layout.describe_key(&rows, row));
                    // A value must not be able to steer the terminal.
                    samples[kind].push(line.trim_end().replace(char::is_control, " "));
                }
            }
        }
        let updates_by_column =
            layout.names().into_iter().zip(updates).filter(|(_, rows)| *rows > 0).collect();
        Ok(DifferenceSummary { updates_by_column, samples: samples.concat() })
    }
}
