//! A table in the first stored formats, which every later build must open whole.
//!
//! It is SCD2 with the rows `k0,a` to `k299,a` from 2024-01-01. On 2024-02-01, `k7` became `b` at `lsn`
//! 20, as position 5 of the stream `s`.

use std::path::Path;

use rowtide::{At, WriteOptions};

use crate::support::*;

#[test]
fn format_1_keeps_its_rows_index_and_positions() {
    let (folder, stored) = (tempfile::tempdir().unwrap(), Path::new("tests/stored/1"));
    for (path, bytes) in files_in(stored) {
        let to = folder.path().join(path.strip_prefix(stored).unwrap());
        std::fs::create_dir_all(to.parent().unwrap()).unwrap();
        std::fs::write(to, bytes).unwrap();
    }
    let (table, before) = (table_in(folder.path()), files_in(folder.path()));
    let info = table.info(At::Newest).unwrap();
    assert_eq!((info.rows, info.streams["s"]), (301, 5));

    let options = WriteOptions {
        sequence_by: vec!["lsn".into()],
        effective_at: Some("2024-02-01".parse().unwrap()),
        ..WriteOptions::default()
    };
    let again = table.apply(csv("id,v,lsn\nk7,b,20\n"), &options).unwrap();
    assert_eq!((again.changed, again.counts.stale), (false, 1));
    let same = apply(&table, lines("id,v", (8..300).map(|id| format!("k{id},a"))));
    assert_eq!((same.changed, same.counts.unchanged), (false, 292));
    assert_sound(&table);
    assert!(files_in(folder.path()) == before, "its index has been made anew");
}
