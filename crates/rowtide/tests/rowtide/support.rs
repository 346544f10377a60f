//! What several tests need.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rowtide::arrow::util::display::{ArrayFormatter, FormatOptions};
use rowtide::{At, Input, LoadOptions, Selection, Summary, Table, WriteOptions};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_rowtide");

/// A number that a longer run can set, such as `ROWTIDE_TEST_SEEDS=1000`.
pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("ROWTIDE_TEST_{name}")).map_or(default, |value| value.parse().unwrap())
}

pub(crate) fn csv(text: impl Into<String>) -> [Input; 1] {
    [Input::reader("input.csv", std::io::Cursor::new(text.into()))]
}

pub(crate) fn table_in(folder: &Path) -> Table {
    Table::at(folder.to_str().unwrap()).unwrap()
}

pub(crate) fn keyed_by(key: &[&str]) -> LoadOptions {
    LoadOptions { key: key.iter().map(|name| name.to_string()).collect(), ..LoadOptions::default() }
}

/// Loads CSV text with the key `id`.
pub(crate) fn load(table: &Table, text: impl Into<String>) {
    table.load(csv(text), &keyed_by(&["id"]), &WriteOptions::default()).unwrap();
}

pub(crate) fn apply(table: &Table, text: impl Into<String>) -> Summary {
    table.apply(csv(text), &WriteOptions::default()).unwrap()
}

/// CSV text of `header` and one line for each item.
pub(crate) fn lines(header: &str, lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().fold(format!("{header}\n"), |text, line| text + &line + "\n")
}

/// The rows, each with commas between its values and nothing for NULL, sorted.
pub(crate) fn rows_at(table: &Table, at: impl Into<Selection>) -> Vec<String> {
    let (mut rows, options) = (Vec::new(), FormatOptions::default());
    for batch in table.batches(at).unwrap().map(Result::unwrap) {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|values| ArrayFormatter::try_new(values, &options).unwrap())
            .collect();
        let row = |row| {
            columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(",")
        };
        rows.extend((0..batch.num_rows()).map(row));
    }
    sorted(rows)
}

pub(crate) fn rows(table: &Table) -> Vec<String> {
    rows_at(table, At::Newest)
}

pub(crate) fn sorted(rows: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut rows: Vec<String> = rows.into_iter().collect();
    rows.sort();
    rows
}

pub(crate) fn assert_sound(table: &Table) {
    assert_eq!(table.check(At::Newest).unwrap().problems, Vec::<String>::new());
}

/// All files below a folder, with their contents.
pub(crate) fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries =
        std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let contents = |path: PathBuf| match path.is_dir() {
        true => files_in(&path),
        false => BTreeMap::from([(path.clone(), std::fs::read(path).unwrap_or_default())]),
    };
    entries.flat_map(contents).collect()
}
