//! Damage to a cache changes no result. Damage to state is reported.

use std::path::{Path, PathBuf};

use rand::prelude::*;
use rowtide::{At, ErrorKind, WriteOptions};

use crate::support::*;

const ROWS: u64 = 6_000;

fn files_below(table: &Path, folder: &str) -> Vec<PathBuf> {
    files_in(&table.join(folder)).into_keys().collect()
}

fn damage(file: &Path, random: &mut StdRng) {
    let mut bytes = std::fs::read(file).unwrap();
    // The end of a file holds its footer and the top of its tree.
    let from = if random.random() { bytes.len().saturating_sub(400) } else { 0 };
    let at = random.random_range(from..bytes.len());
    match random.random_range(0..5) {
        0 => return std::fs::remove_file(file).unwrap(),
        1 => bytes.truncate(at),
        2 => bytes[at..].fill(0),
        _ => bytes[at] ^= 1 << random.random_range(0..8),
    }
    std::fs::write(file, bytes).unwrap();
}

#[test]
fn a_damaged_index_or_snapshot_changes_no_result() {
    let folder = tempfile::tempdir().unwrap();
    let mut values = vec![0; ROWS as usize];
    let as_rows = |values: &[u64]| {
        values.iter().enumerate().map(|(id, value)| format!("{id},{value}")).collect::<Vec<_>>()
    };
    load(&table_in(folder.path()), lines("id,v", as_rows(&values)));

    let mut random = StdRng::seed_from_u64(1);
    for round in 1..=setting("SEEDS", 30) {
        let caches = files_below(folder.path(), "_rowtide");
        let largest = caches.iter().max_by_key(|file| file.metadata().unwrap().len());
        damage(
            if random.random() { largest } else { caches.choose(&mut random) }.unwrap(),
            &mut random,
        );

        // All keys are looked up, so every block is read.
        let changed: Vec<usize> =
            rand::seq::index::sample(&mut random, ROWS as usize, 10).into_vec();
        changed.iter().for_each(|&id| values[id] = round);
        let counts = apply(&table_in(folder.path()), lines("id,v", as_rows(&values))).counts;
        assert_eq!(
            (counts.inserted, counts.updated, counts.unchanged),
            (0, 10, ROWS - 10),
            "round {round}"
        );
    }
    assert_eq!(rows(&table_in(folder.path())), sorted(as_rows(&values)));
    assert_sound(&table_in(folder.path()));
}

#[test]
fn damaged_state_is_reported() {
    let by_lsn = WriteOptions { sequence_by: vec!["lsn".into()], ..WriteOptions::default() };
    for seed in 0..setting("SEEDS", 20) {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        load(&table_in(folder.path()), "id,v\n1,a\n2,a\n");
        table_in(folder.path()).apply(csv("op,lsn,id\nd,101,1\n"), &by_lsn).unwrap();
        damage(
            files_below(folder.path(), "_rowtide/state").choose(&mut random).unwrap(),
            &mut random,
        );

        let table = table_in(folder.path());
        let error = table.apply(csv("op,lsn,id,v\nu,97,1,late\n"), &by_lsn).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged, "seed {seed}: {}", error.report());
        assert!(error.report().contains("--reset-positions"), "seed {seed}: {}", error.report());
        assert_eq!(table.check(At::Newest).unwrap().problems.len(), 1, "seed {seed}");
        assert_eq!(rows(&table), ["2,a"]);
    }
}

#[test]
fn a_damaged_deletion_vector_is_reported() {
    for seed in 0..10 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        load(&table_in(folder.path()), "id,v\n1,a\n2,a\n");
        apply(&table_in(folder.path()), "op,id\nd,1\n");
        let vector = files_below(folder.path(), "")
            .into_iter()
            .find(|file| file.extension().is_some_and(|own| own == "bin"))
            .unwrap();
        let mut bytes = std::fs::read(&vector).unwrap();
        let at = random.random_range(5..bytes.len());
        bytes[at] ^= 1 << random.random_range(0..8);
        std::fs::write(vector, bytes).unwrap();

        let error =
            table_in(folder.path()).batches(At::Newest).unwrap().find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::Damaged, "seed {seed}");
    }
}
