//! Makes a source of rows from any format that can cut itself into grids.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use rowtide_core::source::{Absent, Chunk, RowSource, Tasks, WantedColumn};
use rowtide_core::{Result, tasks};

use super::grid::Grid;
use crate::limits::{check_columns, nested_too_deeply};
use crate::values::{Depth, Form, Profile, Rules, Settled, Survey, parse_settled, survey};

/// What a text format has to provide.
pub(crate) trait Table: Send + Sync + 'static {
    /// Whether a row can leave a column out.
    const IS_SPARSE: bool = false;

    fn name(&self) -> &str;

    /// Every row, from the first, with a cell for each column.
    fn grids(&self) -> Result<Tasks<'_, Grid>>;

    /// The grids to parse the `wanted` columns from, where their types bear on how a cell reads.
    fn grids_for(&self, _wanted: &[WantedColumn]) -> Result<Tasks<'_, Grid>> {
        self.grids()
    }

    /// The type that the input itself gives a column, so that none has to be inferred.
    fn declared_type(&self, _column: usize) -> Option<DataType> {
        None
    }

    /// Those of all columns, to [`Depth::Type`], if opening the input has given them.
    fn profiles(&self) -> Option<&[Profile]> {
        None
    }

    fn place(&self, mark: u64) -> String;
}

pub(crate) fn source(
    table: impl Table,
    names: Vec<String>,
    rules: Rules,
) -> Result<Arc<dyn RowSource>> {
    check_columns(table.name(), &names)?;
    Ok(Arc::new(TextSource { table, names, rules, settled: Settled::default() }))
}

struct TextSource<T> {
    table: T,
    names: Vec<String>,
    rules: Rules,
    settled: Settled,
}

impl<T: Table> TextSource<T> {
    fn profiles_to(&self, depth: Depth, columns: &[usize]) -> Result<Vec<Profile>> {
        let profiles = tasks::then(self.table.grids()?, |grid| {
            let profile = |&at| Profile::of(grid.column(at), &grid.marks, &self.rules, depth);
            Ok(columns.iter().map(profile).collect())
        });
        survey(columns.len(), profiles)
    }

    fn inferred_types(&self, columns: &[usize]) -> Result<Vec<DataType>> {
        if columns.is_empty() {
            return Ok(Vec::new());
        }
        let profiles = match self.table.profiles() {
            Some(all) => columns.iter().map(|&at| all[at].clone()).collect(),
            None => self.profiles_to(Depth::Type, columns)?,
        };
        let types = columns.iter().zip(&profiles).map(|(&column, profile)| {
            let name = &self.names[column];
            if let Some(mark) = profile.too_deep() {
                return Err(nested_too_deeply(&self.place(mark), name));
            }
            if !profile.has_text() {
                self.settled.remember(column, profile.conventions(&self.rules));
            }
            let data_type = profile.data_type(&self.rules);
            data_type.map_err(|(mark, ambiguity)| ambiguity.error(&self.place(*mark), name))
        });
        types.collect()
    }

    fn chunk(&self, mut grid: Grid, wanted: &[WantedColumn]) -> Result<Chunk> {
        let mut misfits = std::mem::take(&mut grid.misfits);
        let (mut columns, mut absent) = (Vec::new(), Vec::new());
        for (position, column) in wanted.iter().enumerate() {
            let cells = grid.column(column.index);
            if T::IS_SPARSE && cells.clone().any(|cell| cell.form == Form::Absent) {
                let rows = cells.clone().map(|cell| cell.form == Form::Absent);
                absent.push(Absent { column: position, rows: BooleanBuffer::from_iter(rows) });
            }
            columns.push(parse_settled(self, wanted, position, cells, &grid.marks, &mut misfits)?);
        }
        misfits.sort_by_key(|misfit| misfit.row);
        Ok(Chunk { columns, marks: grid.marks.into(), absent, misfits, share: grid.share })
    }
}

impl<T: Table> RowSource for TextSource<T> {
    fn name(&self) -> &str {
        self.table.name()
    }

    fn column_names(&self) -> &[String] {
        &self.names
    }

    fn column_types(&self, columns: &[usize]) -> Result<Vec<DataType>> {
        let declared = |&column: &usize| self.table.declared_type(column);
        let open: Vec<usize> =
            columns.iter().copied().filter(|at| declared(at).is_none()).collect();
        let mut inferred = self.inferred_types(&open)?.into_iter();
        Ok(columns.iter().filter_map(|at| declared(at).or_else(|| inferred.next())).collect())
    }

    fn read(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>> {
        let wanted = wanted.to_vec();
        Ok(tasks::then(self.table.grids_for(&wanted)?, move |grid| self.chunk(grid, &wanted)))
    }

    fn place(&self, mark: u64) -> String {
        self.table.place(mark)
    }
}

impl<T: Table> Survey for TextSource<T> {
    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn settled(&self) -> &Settled {
        &self.settled
    }

    fn profiles(&self, columns: &[usize]) -> Result<Vec<Profile>> {
        self.profiles_to(Depth::Conventions, columns)
    }
}
