//! Diff, sync, replace, changes and restore against plain maps.

use std::collections::BTreeMap;

use rand::prelude::*;
use rowtide::{At, DiffOptions, Format, Input, LoadOptions, Rows, Table, WriteOptions};

use crate::support::*;

type Model = BTreeMap<u64, String>;

fn evolve(model: &Model, keys: u64, random: &mut StdRng) -> Model {
    let mut next = model.clone();
    for _ in 0..random.random_range(0..=keys / 2) {
        let key = random.random_range(0..keys);
        match random.random_range(0..4) {
            0 => next.remove(&key),
            _ => next.insert(
                key,
                format!(
                    "{},{}",
                    ["x", "y", "z"].choose(random).unwrap(),
                    ["", "a", "b"].choose(random).unwrap()
                ),
            ),
        };
    }
    next
}

fn as_rows(model: &Model) -> Vec<String> {
    model.iter().map(|(key, values)| format!("{key},{values}")).collect()
}

/// In key order, with a few rows out of it, or shuffled; and now and then with a row twice.
fn as_csv(model: &Model, random: &mut StdRng) -> [Input; 1] {
    let mut rows = as_rows(model);
    if random.random_ratio(1, 3) {
        rows.extend(rows.choose(random).cloned());
    }
    match random.random_range(0..3) {
        0 => rows.shuffle(random),
        1 if !rows.is_empty() => (0..rows.len() / 40 + 1).for_each(|_| {
            let moved = rows.remove(random.random_range(0..rows.len()));
            rows.push(moved);
        }),
        _ => {}
    }
    csv(lines("id,team,v", rows))
}

fn counts_between(old: &Model, new: &Model) -> [u64; 4] {
    let of_new = |test: &dyn Fn(Option<&String>, &String) -> bool| {
        new.iter().filter(|(key, row)| test(old.get(key), row)).count()
    };
    let deleted = old.keys().filter(|key| !new.contains_key(key)).count();
    [
        of_new(&|old, _| old.is_none()),
        of_new(&|old, new| old.is_some_and(|old| old != new)),
        deleted,
        of_new(&|old, new| old == Some(new)),
    ]
    .map(|count| count as u64)
}

fn four(counts: rowtide::Counts) -> [u64; 4] {
    [counts.inserted, counts.updated, counts.deleted, counts.unchanged]
}

fn apply_rows(table: &Table, rows: &Rows) {
    let mut bytes = Vec::new();
    rows.write(Format::Parquet, &mut bytes).unwrap();
    table
        .apply(
            [Input::reader("changes.parquet", std::io::Cursor::new(bytes))],
            &WriteOptions::default(),
        )
        .unwrap();
}

fn typed() -> WriteOptions {
    let column_types = [("id", "long"), ("team", "string"), ("v", "string")]
        .map(|(name, own)| (name.into(), rowtide::types::parse(own).unwrap()));
    WriteOptions { column_types: column_types.into(), ..WriteOptions::default() }
}

fn diff_of_files_turns_one_into_the_other(seed: u64, keys: u64, memory: usize) {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(seed));
    let old = evolve(&evolve(&Model::new(), keys, random), keys, random);
    let new = evolve(&old, keys, random);
    let options = DiffOptions {
        key: vec!["id".into()],
        inputs: typed(),
        memory,
        old_values: random.random(),
        ..DiffOptions::default()
    };
    let ([old_file], [new_file]) = (as_csv(&old, random), as_csv(&new, random));
    let difference = rowtide::diff(old_file, new_file, &options).unwrap();
    assert_eq!(four(difference.counts()), counts_between(&old, &new), "seed {seed}");

    let table = table_in(folder.path()).with_memory(memory).unwrap();
    table.load(as_csv(&old, random), &keyed_by(&["id"]), &typed()).unwrap();
    apply_rows(&table, &difference.changes("op").unwrap());
    assert_eq!(rows(&table), sorted(as_rows(&new)), "seed {seed}");
    assert_eq!(
        four(table.sync(as_csv(&old, random), true, &WriteOptions::default()).unwrap().counts),
        counts_between(&new, &old),
        "seed {seed}"
    );
    assert_eq!(rows(&table), sorted(as_rows(&old)), "seed {seed}");
}

#[test]
fn a_diff_of_files_turns_one_into_the_other() {
    (0..setting("SEEDS", 20)).for_each(|seed| {
        diff_of_files_turns_one_into_the_other(seed, 300, rowtide::DEFAULT_MEMORY)
    });
}

#[test]
fn a_diff_larger_than_memory_does_too() {
    (1..3).for_each(|seed| diff_of_files_turns_one_into_the_other(seed, 100_000, 1 << 20));
}

#[test]
fn a_diff_refuses_two_rows_for_a_key_wherever_the_second_stands() {
    let options = DiffOptions { key: vec!["id".into()], ..DiffOptions::default() };
    for (at, in_old) in [0, 7, 8, 50, 100].into_iter().flat_map(|at| [(at, true), (at, false)]) {
        let sound: Vec<String> = (0..100).map(|id| format!("{id},a")).collect();
        let mut doubled = sound.clone();
        doubled.insert(at, "7,b".into());
        let ([sound], [doubled]) = (csv(lines("id,v", sound)), csv(lines("id,v", doubled)));
        let (old, new) = if in_old { (doubled, sound) } else { (sound, doubled) };
        let error = rowtide::diff(old, new, &options).err().unwrap().to_string();
        assert!(error.starts_with("two different rows have the key id=7"), "{at}: {error}");
    }
}

#[test]
fn a_diff_checks_more_rows_out_of_order_than_it_can_hold() {
    let options = DiffOptions { key: vec!["id".into()], memory: 1 << 20, ..DiffOptions::default() };
    let row = |id: u32| format!("{id},a");
    let diff = |last: &str| {
        let moved = (0..100_000).filter(|id| id % 10 > 0).chain((0..100_000).step_by(10).rev());
        let ([old], [new]) = (
            csv(lines("id,v", (0..100_000).map(row))),
            csv(lines("id,v", moved.map(row).chain([last.into()]))),
        );
        rowtide::diff(old, new, &options)
    };
    assert_eq!(four(diff("-1,b").unwrap().counts()), [1, 0, 0, 100_000]);
    assert_eq!(four(diff("77,a").unwrap().counts()), [0, 0, 0, 100_000]);
    let error = diff("77,b").err().unwrap().to_string();
    assert!(error.starts_with("two different rows have the key id=77"), "{error}");
}

#[test]
fn a_diff_of_versions_turns_one_into_the_other_whatever_came_between() {
    for seed in 0..setting("SEEDS", 8) {
        let (folder, random) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(seed));
        let path = folder.path().join("t");
        let (table, mut model) = (table_in(&path), evolve(&Model::new(), 200, random));
        let partition_by = if random.random() { vec!["team".into()] } else { Vec::new() };
        table
            .load(
                as_csv(&model, random),
                &LoadOptions { partition_by, ..keyed_by(&["id"]) },
                &typed(),
            )
            .unwrap();
        let mut versions = vec![(0, model.clone())];
        for _ in 0..14 {
            let (next, plain) = (evolve(&model, 200, random), WriteOptions::default());
            match random.random_range(0..6) {
                0 => drop(table.optimize(random.random(), false).unwrap()),
                1 => {
                    let (version, then) = versions.choose(random).unwrap();
                    table.restore(At::Version(*version), false).unwrap();
                    model = then.clone();
                }
                2 => {
                    let is_red = |row: &String| row.starts_with("x,");
                    let group: Model = next.into_iter().filter(|(_, row)| is_red(row)).collect();
                    table.replace(as_csv(&group, random), &["team".into()], &plain).unwrap();
                    model.retain(|_, row| group.is_empty() || !is_red(row));
                    model.extend(group);
                }
                _ => {
                    table.sync(as_csv(&next, random), true, &plain).unwrap();
                    model = next;
                }
            }
            assert_eq!(rows(&table), sorted(as_rows(&model)), "seed {seed}");
            versions.push((table.info(At::Newest).unwrap().version, model.clone()));
        }
        assert_sound(&table);

        for pair in 0..6 {
            let [(from, old), (to, new)] = [(); 2].map(|()| versions.choose(random).unwrap());
            let at = |version| Input::at(format!("{}@{version}", path.display()));
            let difference = rowtide::diff(at(from), at(to), &DiffOptions::default()).unwrap();
            assert_eq!(
                four(difference.counts()),
                counts_between(old, new),
                "seed {seed}, {from} to {to}"
            );

            let copy = table_in(&folder.path().join(format!("copy-{pair}")));
            table.clone_into(At::Version(*from), &copy, false).unwrap();
            match from <= to && random.random() {
                true => apply_rows(&copy, &table.changes(*from, At::Version(*to)).unwrap()),
                false => apply_rows(&copy, &difference.changes("op").unwrap()),
            }
            assert_eq!(rows(&copy), sorted(as_rows(new)), "seed {seed}, {from} to {to}");
        }
    }
}

/// A rewritten file is not read, so it can even be gone.
#[test]
fn a_diff_of_versions_does_not_read_what_upkeep_moved() {
    let folder = tempfile::tempdir().unwrap();
    let table = table_in(folder.path());
    load(&table, lines("id,v", (0..100).map(|id| format!("{id},a"))));
    apply(&table, "id,v\n1,b\n");
    let before = files_in(folder.path());
    table.optimize(true, false).unwrap();
    let is_new_data = |path: &std::path::Path| {
        !before.contains_key(path) && path.to_string_lossy().contains("part-rowtide")
    };
    assert_eq!(
        files_in(folder.path())
            .into_keys()
            .filter(|path| is_new_data(path))
            .map(|path| std::fs::remove_file(path).unwrap())
            .count(),
        1
    );

    let at = |version| Input::at(format!("{}@{version}", folder.path().display()));
    assert_eq!(
        four(rowtide::diff(at(0), at(2), &DiffOptions::default()).unwrap().counts()),
        [0, 1, 0, 99]
    );
}
