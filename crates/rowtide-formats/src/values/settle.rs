//! Settles an ambiguous value by its whole column.
//!
//! Most inputs have none, so the extra pass over the input is made only when one turns up.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};

use super::Habit;
use arrow::array::ArrayRef;
use rowtide_core::names::find_name;
use rowtide_core::source::{Misfit, RowSource, Tasks, WantedColumn};
use rowtide_core::types::STRING;
use rowtide_core::{Result, parallel};

use super::conventions::{Ambiguity, Conventions, Rules};
use super::scalar::{Fault, Reader};
use super::{Cell, Profile, column};

/// A source whose text can be looked over as a whole.
pub(crate) trait Survey: RowSource {
    fn rules(&self) -> &Rules;

    fn settled(&self) -> &Settled;

    /// The profiles of `columns`, from every one of their values.
    fn profiles(&self, columns: &[usize]) -> Result<Vec<Profile>>;
}

/// The conventions of the columns that have been looked over.
#[derive(Default)]
pub(crate) struct Settled(Mutex<HashMap<usize, Conventions>>);

impl Settled {
    pub(crate) fn remember(&self, column: usize, conventions: Conventions) {
        self.lock().insert(column, conventions);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<usize, Conventions>> {
        parallel::lock(&self.0)
    }
}

/// Merges the profiles that `tasks` make of each chunk's `columns`.
pub(crate) fn survey(columns: usize, tasks: Tasks<'_, Vec<Profile>>) -> Result<Vec<Profile>> {
    let mut profiles = vec![Profile::default(); columns];
    parallel::in_order(parallel::cores(), tasks, |chunk| {
        profiles.iter_mut().zip(chunk).for_each(|(profile, later)| profile.merge(later));
        Ok(())
    })?;
    Ok(profiles)
}

/// Parses one chunk's cells of the column at `position` in `wanted`, adding to its `misfits`.
pub(crate) fn parse_settled<'a>(
    source: &dyn Survey,
    wanted: &[WantedColumn],
    position: usize,
    cells: impl ExactSizeIterator<Item = Cell<'a>> + Clone,
    marks: &[u64],
    misfits: &mut Vec<Misfit>,
) -> Result<ArrayRef> {
    let WantedColumn { index, data_type, .. } = &wanted[position];
    let rules = source.rules();
    let parse = |conventions| {
        column::parse(cells.clone(), Reader { wanted: data_type, rules, conventions })
    };
    let known = source.settled().lock().get(index).copied();
    let mut parsed = parse(known.unwrap_or(rules.stated))?;
    if known.is_none() && parsed.has_ambiguous() {
        parsed = parse(settle(source, wanted, *index)?)?;
    }
    // Zeros that pad a number in a file are notation. In a key or a stored text they are part of the value.
    let is_key = || find_name(&rules.key, &source.column_names()[*index]).is_some();
    let is_padded =
        |cell: &Cell| matches!(cell.text.trim_start().as_bytes(), [b'0', b'0'..=b'9', ..]);
    if data_type.is_numeric() && (rules.habit == Habit::AlwaysPoint || is_key()) {
        misfits.extend(cells.clone().enumerate().filter(|(_, cell)| is_padded(cell)).map(
            |(row, cell)| Misfit {
                row,
                column: Some(position),
                text: cell.text.into(),
                reason: Some("it would lose its leading zeros".into()),
                wider_type: Some(STRING),
            },
        ));
    }
    let (mut rest, mut next_row) = (cells, 0);
    for (row, fault) in parsed.faults {
        let text = rest.nth(row - next_row).map_or("", |cell| cell.text).to_owned();
        next_row = row + 1;
        match fault {
            Fault::Misfit { reason, wider_type } => {
                let (column, wider_type) = (Some(position), Some(wider_type));
                misfits.push(Misfit { row, column, text, reason, wider_type });
            }
            Fault::Ambiguous(doubt) => {
                let (place, column) = (source.place(marks[row]), &source.column_names()[*index]);
                return Err(Ambiguity { text, doubt }.error(&place, column));
            }
        }
    }
    Ok(parsed.array)
}

/// Looks over all the columns that might need it in one pass, while the other tasks wait.
fn settle(source: &dyn Survey, wanted: &[WantedColumn], column: usize) -> Result<Conventions> {
    let mut settled = source.settled().lock();
    if !settled.contains_key(&column) {
        let parsed = wanted.iter().filter(|wanted| wanted.data_type != STRING);
        let columns: Vec<_> = parsed.map(|wanted| wanted.index).collect();
        for (&column, profile) in columns.iter().zip(source.profiles(&columns)?) {
            settled.insert(column, profile.conventions(source.rules()));
        }
    }
    Ok(settled.get(&column).copied().unwrap_or_default())
}
