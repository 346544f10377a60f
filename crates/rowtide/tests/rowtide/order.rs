//! With positions, the order of arrival does not matter.

use std::collections::BTreeMap;

use rand::prelude::*;
use rowtide::{ErrorKind, Input, Table, WriteOptions};
use serde_json::{Value, json};

use crate::support::*;

/// A change at each position from 0. Absent members of a partial row stay unchanged.
fn random_stream(random: &mut StdRng, partial: bool) -> Vec<Value> {
    let change = |lsn: u64| {
        let op = match random.random_range(0..100) {
            0..3 => "truncate",
            3..25 => "d",
            _ => "u",
        };
        let mut change = json!({"op": op, "lsn": lsn, "id": random.random_range(0..8)});
        for column in ["a", "b"] {
            if !partial || random.random_bool(0.7) {
                change[column] = random.random_range(0..3).into();
            }
        }
        change
    };
    (0..60).map(change).collect()
}

fn in_order(stream: &[Value]) -> Vec<String> {
    let mut model: BTreeMap<String, [String; 2]> = BTreeMap::new();
    model.insert("0".into(), ["9".into(), "9".into()]);
    for change in stream {
        match change["op"].as_str().unwrap() {
            "truncate" => model.clear(),
            "d" => drop(model.remove(&change["id"].to_string())),
            _ => {
                let row = model.entry(change["id"].to_string()).or_default();
                for (value, column) in row.iter_mut().zip(["a", "b"]) {
                    change.get(column).inspect(|sent| *value = sent.to_string());
                }
            }
        }
    }
    sorted(model.into_iter().map(|(id, [a, b])| format!("{id},{a},{b}")))
}

fn send(table: &Table, batch: &[Value]) -> rowtide::Result<rowtide::Summary> {
    let text: String = batch.iter().map(|change| format!("{change}\n")).collect();
    let options = WriteOptions { sequence_by: vec!["lsn".into()], ..WriteOptions::default() };
    table.apply([Input::reader("changes.jsonl", std::io::Cursor::new(text))], &options)
}

fn cut<'a>(mut rest: &'a [Value], random: &mut StdRng) -> Vec<&'a [Value]> {
    let mut batches = Vec::new();
    while !rest.is_empty() {
        let batch;
        (batch, rest) = rest.split_at(random.random_range(1..=rest.len().min(12)));
        batches.push(batch);
    }
    batches
}

fn for_each_seed(test: impl Fn(u64, &mut StdRng, &Table)) {
    for seed in 0..setting("SEEDS", 15) {
        let folder = tempfile::tempdir().unwrap();
        let table = table_in(folder.path());
        load(&table, "id,a,b\n0,9,9\n");
        test(seed, &mut StdRng::seed_from_u64(seed), &table);
        assert_sound(&table);
    }
}

#[test]
fn whole_rows_give_one_table_however_they_are_shuffled_split_and_repeated() {
    for_each_seed(|seed, random, table| {
        let stream = random_stream(random, false);
        let mut arrivals: Vec<Value> =
            stream.iter().chain(stream.choose_multiple(random, 30)).cloned().collect();
        arrivals.shuffle(random);
        for batch in cut(&arrivals, random) {
            send(table, batch).unwrap();
        }
        assert_eq!(rows(table), in_order(&stream), "seed {seed}");
        assert!(!send(table, &stream).unwrap().changed, "seed {seed}");
    });
}

#[test]
fn partial_rows_in_order_can_be_replayed_from_anywhere() {
    for_each_seed(|seed, random, table| {
        let stream = random_stream(random, true);
        let mut sent = 0;
        for batch in cut(&stream, random) {
            send(table, batch).unwrap();
            sent += batch.len();
            let start = random.random_range(0..sent);
            assert!(
                !send(table, &stream[start..random.random_range(start + 1..=sent)])
                    .unwrap()
                    .changed,
                "seed {seed}"
            );
            assert_eq!(rows(table), in_order(&stream[..sent]), "seed {seed}");
        }
    });
}

#[test]
fn late_partial_rows_are_placed_rightly_or_refused() {
    for_each_seed(|seed, random, table| {
        let mut arrivals = random_stream(random, true);
        arrivals.chunks_mut(15).for_each(|near| near.shuffle(random));
        let mut taken = Vec::new();
        for batch in cut(&arrivals, random).into_iter().flat_map(|batch| batch.chunks(3)) {
            match send(table, batch) {
                Ok(_) => taken.extend_from_slice(batch),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Refused, "seed {seed}: {error}"),
            }
            taken.sort_by_key(|change| change["lsn"].as_u64());
            assert_eq!(rows(table), in_order(&taken), "seed {seed}");
        }
        assert!(taken.len() >= 10, "seed {seed}: nearly all was refused");
    });
}
