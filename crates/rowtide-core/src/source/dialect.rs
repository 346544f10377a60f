//! The ways in which change files say what each row does, and when.

use std::str::FromStr;

use arrow::datatypes::DataType;

use crate::names::find_name;
use crate::{Error, ErrorKind, Op, Result, types};

/// The op column of Debezium events, once their envelopes are flattened.
pub const DEBEZIUM_OP: &str = "__debezium_op";

/// The binary position column of such events. The connector's name follows, as each has its own kind.
pub const DEBEZIUM_POSITION: &str = "__debezium_position_";

/// The time at which the source made the change, if the events say.
pub const DEBEZIUM_TIME: &str = "__debezium_time";

/// A dialect that `--dialect` can name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DialectName {
    /// A column `op` or `opcode` with i, u and d, or the usual words.
    Opcode,
    /// SQL Server change tables.
    SqlServer,
    /// Debezium change events.
    Debezium,
    /// AWS Database Migration Service.
    Dms,
    /// Delta Lake's change data feed.
    Delta,
}

impl DialectName {
    /// The dialect that an input with these columns is recognised as.
    pub fn of_columns(names: &[String]) -> Option<Self> {
        let has_op = |dialect: &&Dialect| {
            dialect.op_columns.iter().any(|name| find_name(names, name).is_some())
        };
        DIALECTS.iter().find(has_op).map(|dialect| dialect.name)
    }
}

impl FromStr for DialectName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = DIALECTS.iter().find(|dialect| dialect.word.eq_ignore_ascii_case(text));
        named.map(|dialect| dialect.name).ok_or_else(|| {
            let words: Vec<&str> = DIALECTS.iter().map(|dialect| dialect.word).collect();
            ErrorKind::Usage.error(format!("`{text}` is not one of {}", words.join(", ")))
        })
    }
}

pub(super) struct Dialect {
    pub(super) name: DialectName,
    pub(super) word: &'static str,
    /// The names by which the op column, and so the dialect, is found.
    pub(super) op_columns: &'static [&'static str],
    pub(super) opcodes: &'static [(&'static str, Op)],
    /// The columns that order changes, most significant first. Without the first there is no position.
    position_columns: &'static [(&'static str, DataType)],
    /// Whether a removal comes before an upsert that has the same position.
    pub(super) removals_first: bool,
    /// The column with the time of the change.
    pub(super) time_column: Option<&'static str>,
    /// Further columns that describe the change and not the row.
    pub(super) other_columns: &'static [&'static str],
}

pub(super) const OPCODE: Dialect = Dialect {
    name: DialectName::Opcode,
    word: "opcode",
    op_columns: &["op", "opcode"],
    opcodes: &[
        ("i", Op::Insert),
        ("u", Op::Update),
        ("d", Op::Delete),
        ("insert", Op::Insert),
        ("update", Op::Update),
        ("delete", Op::Delete),
        ("inserted", Op::Insert),
        ("updated", Op::Update),
        ("deleted", Op::Delete),
        ("upsert", Op::Update),
        ("create", Op::Insert),
        ("c", Op::Insert),
        ("truncate", Op::Truncate),
    ],
    position_columns: &[],
    removals_first: false,
    time_column: None,
    other_columns: &[],
};

/// In the order of recognition: a dialect's own op column outranks a plain `op`.
pub(super) static DIALECTS: [Dialect; 5] = [
    Dialect {
        name: DialectName::SqlServer,
        word: "sqlserver",
        op_columns: &["__$operation"],
        // 5 is what the net-changes function gives for "insert or update".
        opcodes: &[
            ("1", Op::Delete),
            ("2", Op::Insert),
            ("3", Op::Before),
            ("4", Op::Update),
            ("5", Op::Update),
        ],
        position_columns: &[
            ("__$start_lsn", types::BINARY),
            ("__$command_id", DataType::Int64),
            ("__$seqval", types::BINARY),
        ],
        removals_first: true,
        time_column: Some("tran_end_time"),
        other_columns: &["__$end_lsn", "__$update_mask"],
    },
    Dialect {
        name: DialectName::Debezium,
        word: "debezium",
        op_columns: &[DEBEZIUM_OP],
        opcodes: &[
            ("c", Op::Insert),
            ("r", Op::Insert),
            ("u", Op::Update),
            ("d", Op::Delete),
            ("t", Op::Truncate),
            ("before", Op::Before),
            ("amend", Op::Amend),
        ],
        position_columns: &[],
        removals_first: false,
        time_column: Some(DEBEZIUM_TIME),
        other_columns: &[],
    },
    Dialect {
        name: DialectName::Delta,
        word: "delta",
        op_columns: &["_change_type"],
        opcodes: &[
            ("insert", Op::Insert),
            ("update_preimage", Op::Before),
            ("update_postimage", Op::Update),
            ("delete", Op::Delete),
        ],
        position_columns: &[("_commit_version", DataType::Int64)],
        removals_first: true,
        time_column: Some("_commit_timestamp"),
        other_columns: &[],
    },
    OPCODE,
    Dialect { name: DialectName::Dms, word: "dms", op_columns: &["Op"], ..OPCODE },
];

impl Dialect {
    /// The op column among an input's `names`, unless another dialect's outranks it.
    pub(super) fn op_column(&self, names: &[String]) -> Option<usize> {
        let column = self.op_columns.iter().find_map(|name| find_name(names, name));
        column.filter(|_| DialectName::of_columns(names) == Some(self.name))
    }

    /// Whether every input has the op column. The full-load files of DMS do not.
    pub(super) fn needs_op_column(&self) -> bool {
        self.name != DialectName::Dms
    }

    /// The position columns among an input's `names`, with the types to read them as.
    pub(super) fn position_columns(&self, names: &[String]) -> Vec<(usize, DataType)> {
        if self.name == DialectName::Debezium {
            let column = names.iter().position(|name| name.starts_with(DEBEZIUM_POSITION));
            return column.into_iter().map(|column| (column, types::BINARY)).collect();
        }
        let found = |(name, data_type): &(&str, DataType)| {
            Some((find_name(names, name)?, data_type.clone()))
        };
        self.position_columns.iter().filter_map(found).collect()
    }

    /// Whether the input has enough of the position columns to order its changes.
    pub(super) fn has_position(&self, names: &[String]) -> bool {
        match self.position_columns.first() {
            Some((leading, _)) => find_name(names, leading).is_some(),
            None => !self.position_columns(names).is_empty(),
        }
    }

    pub(super) fn op(&self, text: &str) -> Option<Op> {
        let text = text.trim();
        self.opcodes.iter().find(|(code, _)| code.eq_ignore_ascii_case(text)).map(|(_, op)| *op)
    }
}

/// Whether positions of this kind end in a part that ranks a removal before an upsert.
pub(crate) fn ranks_removals_first(kind: &str) -> bool {
    DIALECTS.iter().any(|dialect| dialect.removals_first && kind.starts_with(dialect.word))
}

/// What a plain opcode such as `u` or `delete` stands for.
pub(crate) fn opcode(text: &str) -> Option<Op> {
    OPCODE.op(text)
}

/// Whether a column of this name would be taken for an op column.
pub(super) fn is_op_column_name(name: &str) -> bool {
    DIALECTS.iter().any(|dialect| find_name(dialect.op_columns, name).is_some())
}
