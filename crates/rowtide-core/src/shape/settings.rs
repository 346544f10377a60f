//! What a user chooses for a table's shape.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::names::fold;
use crate::{Error, ErrorKind, Result, Time};

/// How a table keeps its rows. Targets store it under these member names.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shape {
    /// Which shape it is.
    pub kind: ShapeKind,
    /// Names for the generated columns. One that the kind does not need exists only if it is named.
    pub columns: BTreeMap<Role, String>,
    /// For `scd2`, the end of a period that has not ended, if that is not NULL.
    pub open_end: Option<Time>,
    /// For `scd2`, the columns whose change starts a version, if not all do.
    pub track: Option<Vec<String>>,
    /// For `ledger`, the columns that a reversal negates.
    pub measures: Vec<String>,
    /// For `ledger` and `revisions`, what a delete does.
    pub on_delete: OnDelete,
}

/// The kinds of [`Shape`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShapeKind {
    /// One row for each key: the newest.
    #[default]
    Current,
    /// One row for each period in which a key had the same values.
    Scd2,
    /// Each update reverses the previous row and posts the new one, so that sums are states.
    Ledger,
    /// One numbered row for each change.
    Revisions,
}

/// What a delete does to a key's records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDelete {
    /// It adds one more.
    #[default]
    Record,
    /// It removes them all.
    Purge,
}

/// What a generated column holds. A key's rows sort by these columns, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The first instant of a period.
    ValidFrom,
    /// The first instant after it.
    ValidTo,
    /// Whether the period is open.
    CurrentFlag,
    /// The number of a change among its key's, from 1.
    Rev,
    /// 1 for a posting and -1 for a reversal.
    RecordCount,
    /// `i`, `u` or `d`.
    Op,
    /// The time of the change.
    ChangedAt,
    /// A number that no other row has.
    SurrogateKey,
    /// When the row was last written, by the clock.
    UpdatedAt,
}

impl Role {
    /// The option that names its column, and the name that it has otherwise.
    fn option_and_default(self) -> (&'static str, &'static str) {
        match self {
            Self::ValidFrom => ("--valid-from", "valid_from"),
            Self::ValidTo => ("--valid-to", "valid_to"),
            Self::CurrentFlag => ("--current-flag", ""),
            Self::Rev => ("--rev", "rev"),
            Self::RecordCount => ("--record-count", "record_count"),
            Self::Op => ("--op-name", "op"),
            Self::ChangedAt => ("--changed-at", "changed_at"),
            Self::SurrogateKey => ("--surrogate-key", ""),
            Self::UpdatedAt => ("--updated-at", ""),
        }
    }

    /// The option that names its column.
    pub fn option(self) -> &'static str {
        self.option_and_default().0
    }

    pub(crate) fn is_time(self) -> bool {
        matches!(self, Self::ValidFrom | Self::ValidTo | Self::ChangedAt | Self::UpdatedAt)
    }
}

impl ShapeKind {
    /// The word that `--shape` takes.
    pub fn as_str(self) -> &'static str {
        ["current", "scd2", "ledger", "revisions"][self as usize]
    }

    /// The columns that it cannot do without.
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Current => &[],
            Self::Scd2 => &[Role::ValidFrom, Role::ValidTo],
            Self::Ledger => &[Role::Rev, Role::RecordCount, Role::ChangedAt],
            Self::Revisions => &[Role::Rev, Role::Op, Role::ChangedAt],
        }
    }
}

impl Shape {
    /// Whether rows outlive their changes, which therefore have times.
    pub fn keeps_history(&self) -> bool {
        self.kind != ShapeKind::Current
    }

    /// Each generated column's role and name.
    pub fn own_columns(&self) -> BTreeMap<Role, String> {
        let needed =
            self.kind.roles().iter().map(|&role| (role, role.option_and_default().1.into()));
        needed.chain(self.columns.clone()).collect()
    }

    /// The same shape with its default names given too.
    #[must_use]
    pub fn spelled_out(&self) -> Self {
        Self { columns: self.own_columns(), ..self.clone() }
    }

    /// Whether a generated column has this name.
    pub fn generates(&self, name: &str) -> bool {
        self.own_columns().values().any(|own| fold(own) == fold(name))
    }

    /// Refuses the options that belong to another kind.
    pub fn check_options(&self) -> Result<()> {
        let is = |kind| self.kind == kind;
        let suits = |role: &Role| match role {
            Role::SurrogateKey | Role::UpdatedAt => true,
            Role::CurrentFlag => is(ShapeKind::Scd2),
            needed => self.kind.roles().contains(needed),
        };
        let is_record = is(ShapeKind::Ledger) || is(ShapeKind::Revisions);
        let others = [
            ("--open-end", self.open_end.is_some() && !is(ShapeKind::Scd2)),
            ("--track", self.track.is_some() && !is(ShapeKind::Scd2)),
            ("--measures", !self.measures.is_empty() && !is(ShapeKind::Ledger)),
            ("--on-delete", self.on_delete != OnDelete::Record && !is_record),
        ];
        let mut options =
            self.columns.keys().map(|role| (role.option(), !suits(role))).chain(others);
        options.find(|(_, is_stray)| *is_stray).map_or(Ok(()), |(option, _)| {
            Err(ErrorKind::Usage
                .error(format!("{option} does not go with --shape {}", self.kind.as_str())))
        })
    }
}

fn parse_word<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    T::deserialize(text.into_deserializer()).map_err(|error: serde::de::value::Error| {
        ErrorKind::Usage.error(error.to_string().replace("variant", "value"))
    })
}

impl FromStr for ShapeKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_word(text)
    }
}

impl FromStr for OnDelete {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_word(text)
    }
}
