//! The commands and their options.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{ArgGroup, Args, Parser, Subcommand};
use humantime::parse_duration;
use rowtide::Format;

use crate::input_args::{InputArgs, parsed};

/// Keeps huge tables up to date at the cost of the change, not the cost of the table.
#[derive(Parser)]
#[command(name = "rowtide", version, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,

    /// The memory to stay within; the rest goes to temporary files
    #[arg(long, global = true, value_name = "SIZE", default_value = "1GiB", display_order = 100)]
    pub(crate) memory: ByteSize,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a table from files, or replace all of its rows
    #[command(after_help = "Example:\n  rowtide load customers.csv --into lake/customers --key id")]
    Load(Load),
    /// Apply inserts, updates and deletes as one commit
    #[command(after_help = "Example:\n  rowtide apply changes.csv --into lake/customers")]
    Apply(Apply),
    /// Write a table's rows out
    #[command(after_help = "Example:\n  rowtide export lake/customers@3 -o customers.parquet")]
    Export(Export),
    /// Show a table's columns, settings and size
    #[command(after_help = "Example:\n  rowtide info lake/customers")]
    Info(Read),
    /// List a table's commits, the newest first
    #[command(after_help = "Example:\n  rowtide history lake/customers --limit 10")]
    History(History),
    /// Take over a Delta table or a folder of Parquet files in place
    #[command(after_help = "Example:\n  rowtide adopt lake/orders --key order_id")]
    Adopt(Adopt),
    /// Change a table's columns, settings or positions
    #[command(
        after_help = "Example:\n  rowtide alter lake/customers --add vip=boolean --retype zip=string"
    )]
    Alter(Alter),
    /// Merge small files, and rewrite those with many deleted rows
    #[command(after_help = "Example:\n  rowtide optimize lake/customers --purge-deleted")]
    Optimize(Optimize),
    /// Delete the files that only old versions need
    #[command(after_help = "Example:\n  rowtide vacuum lake/customers --retain 30days")]
    Vacuum(Vacuum),
    /// Read all of a table and verify it
    #[command(after_help = "Example:\n  rowtide check lake/customers")]
    Check(Read),
}

/// The options of every command that changes a table.
#[derive(Args)]
pub(crate) struct Effect {
    /// Show what would happen, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Print the result as one JSON object on standard output
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct Apply {
    /// Files, folders, globs or tables, taken in order; - is standard input
    #[arg(value_name = "INPUT", required = true)]
    pub(crate) inputs: Vec<String>,
    /// The table's path or URL
    #[arg(long, value_name = "TABLE")]
    pub(crate) into: String,
    #[command(flatten)]
    pub(crate) effect: Effect,
    #[command(flatten)]
    pub(crate) input: InputArgs,
}

#[derive(Args)]
pub(crate) struct Load {
    /// The columns that identify a row; changes need them
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub(crate) key: Vec<String>,
    /// The columns to partition the files by
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub(crate) partition_by: Vec<String>,
    /// How the table keeps its rows
    #[arg(long, default_value = "current", value_parser = ["current"])]
    shape: String,
    /// Replace the rows of a table that exists
    #[arg(long)]
    pub(crate) overwrite: bool,
    /// Let an empty input replace the rows
    #[arg(long, requires = "overwrite")]
    pub(crate) allow_mass_delete: bool,
    /// From now on, remove versions older than this automatically, such as 7days
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) retain: Option<Duration>,
    #[command(flatten)]
    pub(crate) write: Apply,
}

#[derive(Args)]
pub(crate) struct Export {
    /// The table's path or URL, with @VERSION or @TIME for an older version
    pub(crate) table: String,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// csv, tsv, parquet, jsonl or arrow [default: by the file's extension, or csv]
    #[arg(long, value_parser = parsed::<Format>)]
    pub(crate) format: Option<Format>,
}

#[derive(Args)]
pub(crate) struct Read {
    /// The table's path or URL, with @VERSION or @TIME for an older version
    pub(crate) table: String,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct History {
    #[command(flatten)]
    pub(crate) read: Read,
    /// Show no more than this many commits
    #[arg(long, value_name = "N")]
    pub(crate) limit: Option<usize>,
}

#[derive(Args)]
pub(crate) struct Adopt {
    /// The path or URL of the table or folder
    pub(crate) table: String,
    /// The columns that identify a row
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', required = true)]
    pub(crate) key: Vec<String>,
    /// The input column that will hold opcodes, or none
    #[arg(long, value_name = "NAME")]
    pub(crate) op_column: Option<String>,
    /// From now on, remove versions older than this automatically, such as 7days
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) retain: Option<Duration>,
    /// Go on without asking
    #[arg(long, short)]
    pub(crate) yes: bool,
    #[command(flatten)]
    pub(crate) effect: Effect,
}

#[derive(Args)]
pub(crate) struct Alter {
    /// The table's path or URL
    pub(crate) table: String,
    #[command(flatten)]
    pub(crate) changes: Alterations,
    #[command(flatten)]
    pub(crate) effect: Effect,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
#[command(group = ArgGroup::new("retention").args(["retain", "retain_all"]))]
pub(crate) struct Alterations {
    /// Add a column, which is NULL in all rows
    #[arg(long, value_name = "COLUMN=TYPE")]
    pub(crate) add: Vec<String>,
    /// Rename a column
    #[arg(long, value_name = "OLD=NEW")]
    pub(crate) rename: Vec<String>,
    /// Remove columns
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub(crate) drop: Vec<String>,
    /// Give a column a type that holds all of its values
    #[arg(long, value_name = "COLUMN=TYPE")]
    pub(crate) retype: Vec<String>,
    /// From now on, remove versions older than this automatically, such as 7days
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) retain: Option<Duration>,
    /// From now on, keep old versions until vacuum is run
    #[arg(long)]
    pub(crate) retain_all: bool,
    /// The input column that holds opcodes, or none
    #[arg(long, value_name = "NAME")]
    pub(crate) op_column: Option<String>,
    /// Set the position that a stream has reached
    #[arg(long, value_name = "STREAM=N")]
    pub(crate) set_position: Vec<String>,
    /// Forget a stream's position
    #[arg(long, value_name = "STREAM")]
    pub(crate) reset_position: Vec<String>,
    /// Forget the position of each key
    #[arg(long)]
    pub(crate) reset_key_positions: bool,
    /// Forget all positions, even damaged ones
    #[arg(long)]
    pub(crate) reset_positions: bool,
}

#[derive(Args)]
pub(crate) struct Optimize {
    /// The table's path or URL
    pub(crate) table: String,
    /// Rewrite every file that holds a deleted row, and forget the deleted keys
    #[arg(long)]
    pub(crate) purge_deleted: bool,
    #[command(flatten)]
    pub(crate) effect: Effect,
}

#[derive(Args)]
pub(crate) struct Vacuum {
    /// The table's path or URL
    pub(crate) table: String,
    /// Keep the versions of this long; 0 keeps only the newest [default: the table's own, or 7days]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) retain: Option<Duration>,
    #[command(flatten)]
    pub(crate) effect: Effect,
}
