//! Finds the keys of all objects. For a new table, the same pass also looks their values over.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexSet;
use rowtide_core::{Error, ErrorKind, Result, parallel};

use super::cutter::CUT_OFF;
use super::model::Model;
use super::{Json, Records, column_of, not_an_object};
use crate::limits::check_width;
use crate::text::blocks::fault_in_line;
use crate::text::source::Table;
use crate::values::json::for_each_member;
use crate::values::{Depth, Form, Profile, Rules};

/// What some records hold.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) keys: IndexSet<String>,
    /// One for each key, unless that takes another pass.
    pub(super) profiles: Option<Vec<Profile>>,
    first_fault: Option<Error>,
}

impl Json {
    /// With `rules`, it makes profiles too, if each block's first record is flat and has all its keys.
    pub(super) fn survey(&self, rules: Option<&Rules>) -> Result<Survey> {
        let mut all = Survey { profiles: rules.map(|_| Vec::new()), ..Survey::default() };
        let is_alike = AtomicBool::new(true);
        let blocks = self.tasks(0, |records| match rules.filter(|_| is_alike.load(Relaxed)) {
            Some(rules) => self.profile(records, rules),
            None => self.keys_in(records.iter()),
        })?;
        parallel::in_order(parallel::cores(), blocks, |Survey { keys, profiles, first_fault }| {
            let columns: Vec<usize> =
                keys.into_iter().map(|key| all.keys.insert_full(key).0).collect();
            all.profiles = all.profiles.take().zip(profiles).map(|(mut merged, later)| {
                merged.resize_with(all.keys.len(), Profile::default);
                columns.iter().zip(later).for_each(|(&column, own)| merged[column].merge(own));
                merged
            });
            is_alike.store(all.profiles.is_some(), Relaxed);
            all.first_fault = all.first_fault.take().or(first_fault);
            check_width(self.name(), all.keys.len())
        })?;
        // A malformed record is reported with its row, unless there is no table to be a row of.
        all.first_fault.take().filter(|_| all.keys.is_empty()).map_or(Ok(all), Err)
    }

    fn profile(&self, records: Records, rules: &Rules) -> Result<Survey> {
        let first = self.keys_in(records.iter().take(1))?;
        let mut is_flat = true;
        for (_, record) in records.iter().take(1) {
            let _ = for_each_member(record, |_, value| is_flat &= value.form != Form::Nested);
        }
        // Later records with few of its keys would make a grid far larger than their text.
        let fits = || first.keys.len() * records.most() <= records.block.text.len();
        let cells = (is_flat && fits()).then(|| self.cells(&first.keys, &records));
        let Some(cells) = cells.filter(|own| !own.has_strangers && own.grid.misfits.is_empty())
        else {
            return self.keys_in(records.iter());
        };
        let grid = cells.into_grid(records);
        let profile = |at| Profile::of(grid.column(at), &grid.marks, rules, Depth::Type);
        Ok(Survey { profiles: Some((0..first.keys.len()).map(profile).collect()), ..first })
    }

    fn keys_in<'a>(&self, records: impl Iterator<Item = (u64, &'a str)>) -> Result<Survey> {
        let (mut keys, mut first_fault) = (IndexSet::new(), None);
        let mut model = Model::default();
        for (mark, record) in records {
            if model.cut(record, |_, _| ()) {
                continue;
            }
            let (known, mut guess) = (keys.len(), 0);
            let read = for_each_member(record, |key, _| {
                let found = column_of(&keys, &key, guess);
                guess = 1 + found.unwrap_or_else(|| keys.insert_full(key.trim().to_owned()).0);
            });
            if let Err(error) = read {
                if error.is_eof() && !record.ends_with('\n') {
                    return Err(fault_in_line(self.name(), mark, CUT_OFF));
                }
                keys.truncate(known);
                first_fault.get_or_insert_with(|| {
                    let message = format!("{}: {}", self.place(mark), not_an_object(&error));
                    ErrorKind::BadInput.error(message)
                });
            } else {
                model.learn(record, &keys);
            }
        }
        Ok(Survey { keys, profiles: None, first_fault })
    }
}
