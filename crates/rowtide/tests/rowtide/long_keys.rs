//! Text keys of many lengths, with long parts in common, against a plain map.

use std::collections::BTreeMap;
use std::path::Path;

use rand::prelude::*;

use crate::support::*;

fn random_key(random: &mut StdRng) -> String {
    let shared = "p".repeat(*[0, 5, 15, 31, 140, 300, 1100].choose(random).unwrap());
    let number: u64 = random.random_range(0..300) * 0x0123_4567_89ab_cdef_u64.div_ceil(300);
    let own = match random.random_range(0..3) {
        0 => format!("{number:016x}"),
        1 => format!("{number:X}"),
        _ => format!("{}", number % 1000),
    };
    format!("k{}/{shared}/{own}", random.random_range(0..12))
}

#[test]
fn each_key_has_its_last_row() {
    for seed in 0..setting("SEEDS", 4) {
        let (folder, random) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(seed));
        let (table, mut model) = (table_in(folder.path()), BTreeMap::new());
        let mut first: Vec<String> = (0..6000).map(|_| random_key(random)).collect();
        if seed % 2 == 0 {
            first.sort();
            first.dedup();
        }
        model.extend(first.iter().map(|key| (key.clone(), 0)));
        load(&table, lines("id,v", first.iter().map(|key| format!("{key},0"))));
        for size in [1, 70, 6000] {
            let mut change = |value: i32| {
                let (key, is_delete) = (random_key(random), random.random_ratio(1, 4));
                match is_delete {
                    true => model.remove(&key),
                    false => model.insert(key.clone(), value),
                };
                format!("{},{key},{value}", if is_delete { "d" } else { "u" })
            };
            apply(&table, lines("op,id,v", (1..=size).map(&mut change)));
            let expected = model.iter().map(|(key, value)| format!("{key},{value}"));
            assert!(rows(&table) == sorted(expected), "seed {seed}, {size} changes");
        }
        assert_sound(&table);
    }
}

#[test]
fn a_sync_in_no_order_rebuilds_a_lost_index() {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(0));
    let table = table_in(folder.path());
    let snapshot = lines("id,v", (0..200_000).map(|_| format!("k{:x},0", random.random::<u128>())));
    load(&table, snapshot.clone());
    std::fs::remove_dir_all(Path::new(table.name()).join("_rowtide/index")).unwrap();

    let options = rowtide::WriteOptions::default();
    let summary = table_in(folder.path()).sync(csv(snapshot), false, &options).unwrap();
    assert_eq!(summary.counts.unchanged, 200_000);
}
