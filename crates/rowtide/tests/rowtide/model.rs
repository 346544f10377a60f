//! Random batches against a plain map, for each kind of key.

use std::collections::BTreeMap;

use rand::prelude::*;
use rowtide::{At, LoadOptions, WriteOptions, types};

use crate::support::*;

/// The key's columns with their types, and the key of a number as text.
type KeyKind = (&'static [(&'static str, &'static str)], fn(u64) -> String);

fn scramble(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

const KEYS: [KeyKind; 9] = [
    (&[("k", "long")], |n| (n as i64 - 50).to_string()),
    (&[("k", "long")], |n| (scramble(n) as i64).to_string()),
    (&[("k", "string")], |n| {
        format!("{:08x}-{:04x}-4000-8000-{:012X}", scramble(n) >> 32, n % 7, scramble(n + 1) >> 16)
    }),
    // Keys that are prefixes of each other, with the bytes that the encoding escapes.
    (&[("k", "string")], |n| format!("k{:b}", n + 1).replace('0', "\u{1}").replace('1', "é")),
    (&[("k", "string")], |n| format!("{}{n}", "long/".repeat(60 + n as usize % 3))),
    (&[("k", "decimal(30,2)")], |n| {
        format!(
            "{}{}.{:02}",
            if n % 2 == 1 { "-" } else { "" },
            1 + n / 100 * 100_000_000_000_000,
            n % 100
        )
    }),
    (&[("k", "date")], |n| format!("{}-{:02}-{:02}", 1950 + n / 336, 1 + n / 28 % 12, 1 + n % 28)),
    (&[("k", "double")], |n| {
        if n == 0 { "NaN".into() } else { format!("{:?}", (n as f64 - 20.0) / 4.0) }
    }),
    (&[("k", "short"), ("j", "string")], |n| {
        format!("{},{}", n / 4, ["", "a", "ab", "b"][n as usize % 4])
    }),
];

const VALUES: [(&str, &str); 3] = [("part", "string"), ("a", "integer"), ("b", "string")];

type Model = BTreeMap<u64, [String; 3]>;

fn random_values(random: &mut StdRng) -> [String; 3] {
    let mut pick = |choices: &[&str]| choices.choose(random).unwrap().to_string();
    [
        pick(&["EU", "US", "a/b %2F=..", ""]),
        pick(&["1", "-7", ""]),
        pick(&["x", "a text too long to be inline", ""]),
    ]
}

struct Case {
    random: StdRng,
    key: KeyKind,
    keys: u64,
    model: Model,
}

impl Case {
    fn header(&self, values: &[usize]) -> String {
        let names = self.key.0.iter().chain(values.iter().map(|&value| &VALUES[value]));
        names.map(|(name, _)| *name).collect::<Vec<_>>().join(",")
    }

    fn expected(&self) -> Vec<String> {
        sorted(
            self.model
                .iter()
                .map(|(&key, values)| format!("{},{}", self.key.1(key), values.join(","))),
        )
    }

    /// Makes a batch with some of the columns, and applies it to the model.
    fn next_batch(&mut self) -> String {
        let mut sent: Vec<usize> = (0..3).filter(|_| self.random.random_bool(0.85)).collect();
        sent.shuffle(&mut self.random);
        let size = self.random.random_range(0..=self.keys);
        let changes: Vec<String> = (0..size)
            .map(|_| {
                let (key, values) =
                    (self.random.random_range(0..self.keys), random_values(&mut self.random));
                let op = *["i", "u", "U", "d"].choose(&mut self.random).unwrap();
                if op == "d" {
                    self.model.remove(&key);
                } else {
                    let row = self.model.entry(key).or_default();
                    sent.iter().for_each(|&value| row[value].clone_from(&values[value]));
                }
                sent.iter().fold(format!("{op},{}", self.key.1(key)), |line, &value| {
                    format!("{line},{}", values[value])
                })
            })
            .collect();
        lines(&format!("op,{}", self.header(&sent)), changes)
    }
}

fn run_case(seed: u64, keys: u64, steps: usize, memory: usize) {
    let folder = tempfile::tempdir().unwrap();
    let open = || table_in(folder.path()).with_memory(memory).unwrap();
    let mut case = Case {
        random: StdRng::seed_from_u64(seed),
        key: KEYS[seed as usize % KEYS.len()],
        keys,
        model: Model::new(),
    };
    case.model = (0..keys).step_by(2).map(|key| (key, random_values(&mut case.random))).collect();

    let column_types = case
        .key
        .0
        .iter()
        .chain(&VALUES)
        .map(|(name, own)| (name.to_string(), types::parse(own).unwrap()))
        .collect();
    let key: Vec<&str> = case.key.0.iter().map(|(name, _)| *name).collect();
    let partition_by = if case.random.random() { vec!["part".into()] } else { Vec::new() };
    let (mut table, mut first) = (open(), case.expected());
    first.shuffle(&mut case.random);
    let (load, options) = (
        LoadOptions { partition_by, ..keyed_by(&key) },
        WriteOptions { column_types, ..WriteOptions::default() },
    );
    table.load(csv(lines(&case.header(&[0, 1, 2]), first)), &load, &options).unwrap();

    let mut versions = vec![(0, case.expected())];
    for step in 0..steps {
        let before = case.model.clone();
        let summary = apply(&table, case.next_batch());
        let after = &case.model;
        let inserted = after.keys().filter(|key| !before.contains_key(key)).count() as u64;
        let deleted = before.keys().filter(|key| !after.contains_key(key)).count() as u64;
        let updated = after
            .iter()
            .filter(|(key, row)| before.get(key).is_some_and(|old| old != *row))
            .count() as u64;
        let counts = summary.counts;
        assert_eq!(
            (counts.inserted, counts.updated, counts.deleted),
            (inserted, updated, deleted),
            "seed {seed}, step {step}"
        );
        assert_eq!(summary.changed, before != *after, "seed {seed}, step {step}");
        versions.push((summary.version.unwrap(), case.expected()));

        match case.random.random_range(0..16) {
            0 => drop(std::fs::remove_dir_all(folder.path().join("_rowtide"))),
            1 => drop(table.optimize(case.random.random(), false).unwrap()),
            2..8 => table = open(),
            _ => {}
        }
        assert_eq!(rows(&table), case.expected(), "seed {seed}, step {step}");
    }
    for (version, expected) in versions.choose_multiple(&mut case.random, 3) {
        assert_eq!(
            rows_at(&table, At::Version(*version)),
            *expected,
            "seed {seed}, version {version}"
        );
    }
    table.vacuum(Some(std::time::Duration::ZERO), false).unwrap();
    assert_eq!(rows(&open()), case.expected(), "seed {seed}, after vacuum");
    assert_sound(&open());
}

#[test]
fn small_batches_match_the_model() {
    for seed in 0..setting("SEEDS", 18) {
        run_case(seed, [12, 400][seed as usize / KEYS.len() % 2], 20, rowtide::DEFAULT_MEMORY);
    }
}

/// With so little memory, changes and index entries go through temporary files, and runs have three levels.
#[test]
fn batches_larger_than_memory_match_the_model() {
    for seed in [2, 8] {
        run_case(seed, 40_000, 2, 1 << 20);
    }
}
