//! What a column's JSON arrays and objects show: the profiles of the values inside them.

use arrow::datatypes::{DataType, Field};
use indexmap::IndexMap;
use itertools::Itertools;
use rowtide_core::types::{self, STRING};

use super::Profile;
use crate::limits::MAX_NESTING;
use crate::values::conventions::Rules;
use crate::values::json;

/// Objects with more keys than this use them as data, so they are kept as JSON text.
const MAX_FIELDS: usize = 1000;

#[derive(Debug, Clone, Default)]
pub(super) struct Shapes {
    elements: Option<Box<Profile>>,
    fields: Option<IndexMap<String, Profile>>,
    /// The mark of the first row that is nested beyond the limit.
    pub(super) too_deep: Option<u64>,
}

impl Shapes {
    /// Takes note of an array or object, unless it can only be kept as text.
    pub(super) fn observe(&mut self, text: &str, mark: u64, rules: &Rules, level: usize) -> bool {
        if level == MAX_NESTING {
            self.too_deep.get_or_insert(mark);
            return false;
        }
        let mut observe = |profile: &mut Profile, value: &json::Value| {
            profile.observe(value.cell(), mark, rules, level + 1);
            self.too_deep = self.too_deep.or(profile.too_deep());
        };
        if text.starts_with('[') {
            let Ok(elements) = json::elements(text) else { return false };
            let profile = self.elements.get_or_insert_default();
            elements.iter().for_each(|element| observe(profile, element));
            return true;
        }
        let Ok(members) = json::members(text) else { return false };
        let fields = self.fields.get_or_insert_default();
        for (key, value) in &members {
            match fields.get_mut(key.as_ref()) {
                Some(profile) => observe(profile, value),
                None => observe(fields.entry(key.to_string()).or_default(), value),
            }
            fields.truncate(MAX_FIELDS + 1);
        }
        true
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.too_deep = self.too_deep.or(later.too_deep);
        if let Some(elements) = later.elements {
            self.elements.get_or_insert_default().merge(*elements);
        }
        if let Some(later_fields) = later.fields {
            let fields = self.fields.get_or_insert_default();
            for (name, profile) in later_fields {
                fields.entry(name).or_default().merge(profile);
            }
            fields.truncate(MAX_FIELDS + 1);
        }
    }

    pub(super) fn are_seen(&self) -> bool {
        self.elements.is_some() || self.fields.is_some()
    }

    pub(super) fn data_type(&self, rules: &Rules) -> DataType {
        match (&self.elements, &self.fields) {
            (Some(elements), None) => types::array(inner_type(elements, rules)),
            (None, Some(fields)) if can_be_struct(fields) => {
                let field = |(name, profile)| Field::new(name, inner_type(profile, rules), true);
                DataType::Struct(fields.iter().map(field).collect())
            }
            _ => STRING,
        }
    }
}

/// A table's field names must differ in more than their case.
fn can_be_struct(fields: &IndexMap<String, Profile>) -> bool {
    (1..=MAX_FIELDS).contains(&fields.len())
        && !fields.contains_key("")
        && fields.keys().map(|name| name.to_lowercase()).all_unique()
}

/// No column settles the values inside a cell, so the ambiguous ones stay text.
fn inner_type(profile: &Profile, rules: &Rules) -> DataType {
    match profile.data_type(rules) {
        Ok(data_type) if !profile.dates.has_ambiguous() => data_type,
        _ => STRING,
    }
}
