//! Parses a typed source's string columns where another type is wanted.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use rowtide_core::source::{Chunk, RowSource, Tasks, WantedColumn};
use rowtide_core::types::STRING;
use rowtide_core::{Result, tasks};

use crate::ReadOptions;
use crate::values::{
    Cell, Depth, Form, Habit, Profile, Rules, Settled, Survey, parse_settled, survey,
};

/// Gives a source whose strings are parsed, as a CSV file's are, when another type is wanted.
///
/// A value such as `01/02/2024` makes it read `source` a second time, to let the column settle it.
pub fn parsing_text(source: Arc<dyn RowSource>) -> Arc<dyn RowSource> {
    Arc::new(ParsingText::new(source, &ReadOptions::default()))
}

pub(super) struct ParsingText {
    source: Arc<dyn RowSource>,
    rules: Rules,
    settled: Settled,
}

impl ParsingText {
    pub(super) fn new(source: Arc<dyn RowSource>, options: &ReadOptions) -> Self {
        Self { source, rules: Rules::new(options, Habit::AlwaysPoint), settled: Settled::default() }
    }

    fn parse(&self, mut chunk: Chunk, wanted: &[WantedColumn]) -> Result<Chunk> {
        for (position, array) in chunk.columns.iter_mut().enumerate() {
            if wanted[position].data_type != STRING
                && let Some(strings) = strings(array)?
            {
                let (marks, misfits) = (&chunk.marks, &mut chunk.misfits);
                *array = parse_settled(self, wanted, position, cells(&strings), marks, misfits)?;
            }
        }
        chunk.misfits.sort_by_key(|misfit| misfit.row);
        Ok(chunk)
    }

    fn profile(&self, array: &ArrayRef, marks: &[u64]) -> Result<Profile> {
        let profile =
            |strings| Profile::of(cells(&strings), marks, &self.rules, Depth::Conventions);
        Ok(strings(array)?.map(profile).unwrap_or_default())
    }
}

impl RowSource for ParsingText {
    fn name(&self) -> &str {
        self.source.name()
    }

    fn column_names(&self) -> &[String] {
        self.source.column_names()
    }

    fn column_types(&self, columns: &[usize]) -> Result<Vec<DataType>> {
        self.source.column_types(columns)
    }

    fn read(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>> {
        let wanted = wanted.to_vec();
        Ok(tasks::then(self.source.read(&wanted)?, move |chunk| self.parse(chunk, &wanted)))
    }

    fn place(&self, mark: u64) -> String {
        self.source.place(mark)
    }
}

impl Survey for ParsingText {
    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn settled(&self) -> &Settled {
        &self.settled
    }

    fn profiles(&self, columns: &[usize]) -> Result<Vec<Profile>> {
        let as_text = columns.iter().map(|&index| WantedColumn::new(index, STRING));
        let profiles = tasks::then(self.source.read(&as_text.collect::<Vec<_>>())?, |chunk| {
            chunk.columns.iter().map(|array| self.profile(array, &chunk.marks)).collect()
        });
        survey(columns.len(), profiles)
    }
}

/// The array's strings, if that is what it holds.
fn strings(array: &ArrayRef) -> Result<Option<StringViewArray>> {
    let holds_strings = match array.data_type() {
        DataType::Dictionary(_, values) => values.is_string(),
        DataType::RunEndEncoded(_, values) => values.data_type().is_string(),
        other => other.is_string(),
    };
    Ok(if holds_strings { Some(cast(array, &STRING)?.as_string_view().clone()) } else { None })
}

fn cells(strings: &StringViewArray) -> impl ExactSizeIterator<Item = Cell<'_>> + Clone {
    (0..strings.len()).map(|row| match strings.is_valid(row) {
        true => Cell { text: strings.value(row), form: Form::String },
        false => Cell::NULL,
    })
}
