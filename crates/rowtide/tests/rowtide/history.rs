//! The shapes with history against a list of timed changes.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rand::prelude::*;
use rowtide::{
    At, ErrorKind, LoadOptions, Role, Shape, ShapeKind, Table, Time, When, WriteOptions, types,
};

use crate::support::*;

const KEYS: u32 = 6;

#[derive(Debug, Clone, Copy)]
struct Change {
    day: i64,
    position: usize,
    key: u32,
    /// A group and an amount, or `None` for a delete.
    row: Option<(u32, i32)>,
}

/// In the order in which they happened. Without `ties`, no key has two on one day.
fn stream(random: &mut StdRng, ties: bool) -> Vec<Change> {
    let mut day = 1;
    let mut change = |position| {
        day += if ties { random.random_range(0..3) / 2 } else { 1 };
        let row = (random.random_range(0..2), random.random_range(-1..2));
        Change {
            day,
            position,
            key: random.random_range(0..KEYS),
            row: random.random_ratio(4, 5).then_some(row),
        }
    };
    (0..60).map(&mut change).collect()
}

fn time(day: i64) -> Time {
    Time((19_000 + day) * Time::DAY)
}

fn state(stream: &[Change], day: i64) -> Vec<String> {
    let rows: BTreeMap<_, _> =
        stream.iter().filter(|own| own.day <= day).map(|own| (own.key, own.row)).collect();
    sorted(
        rows.into_iter().filter_map(|(key, row)| row.map(|(team, n)| format!("{key},{team},{n}"))),
    )
}

fn cut<'a>(changes: &'a [Change], random: &mut StdRng) -> Vec<&'a [Change]> {
    let (mut batches, mut rest) = (Vec::new(), changes);
    while !rest.is_empty() {
        batches.push(rest.split_off(..random.random_range(1..=rest.len().min(14))).unwrap());
    }
    batches
}

fn empty_table(folder: &std::path::Path, shape: Shape) -> Table {
    let column_types =
        ["id", "team", "n"].map(|name| (name.into(), types::parse("long").unwrap())).into();
    let (table, options) =
        (table_in(folder), WriteOptions { column_types, ..WriteOptions::default() });
    table
        .load(
            csv("id,team,n\n"),
            &LoadOptions { shape: Some(shape), ..keyed_by(&["id"]) },
            &options,
        )
        .unwrap();
    table
}

fn shape(kind: ShapeKind) -> Shape {
    let measures = if kind == ShapeKind::Ledger { vec!["n".into()] } else { Vec::new() };
    Shape {
        kind,
        measures,
        columns: [(Role::SurrogateKey, "sk".into())].into(),
        ..Shape::default()
    }
}

/// How changes tell their order.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Told {
    Times,
    TimesAndPositions,
    Positions,
}

fn send(table: &Table, batch: &[Change], told: Told) -> rowtide::Result<rowtide::Summary> {
    let line = |own: &Change| {
        let (op, row) = own.row.map_or(("d", ",".into()), |(team, n)| ("u", format!("{team},{n}")));
        format!("{op},{},{row},{},{}", own.key, time(own.day), own.position)
    };
    let (timed, positioned) = (told != Told::Positions, told != Told::Times);
    let options = WriteOptions {
        effective_column: timed.then(|| "at".into()),
        sequence_by: positioned.then(|| "position".into()).into_iter().collect(),
        exclude: [("at", timed), ("position", positioned)]
            .iter()
            .filter(|own| !own.1)
            .map(|own| own.0.into())
            .collect(),
        ..WriteOptions::default()
    };
    table.apply(csv(lines("op,id,team,n,at,position", batch.iter().map(line))), &options)
}

/// Sends the batches, with replays of earlier ones and upkeep in between.
fn send_with_replays(table: &Table, batches: &[&[Change]], told: Told, random: &mut StdRng) {
    for (sent, batch) in batches.iter().enumerate() {
        send(table, batch, told).unwrap();
        if random.random_ratio(1, 2) {
            let (before, again) = (rows(table), batches[..=sent].choose(random).unwrap());
            assert!(!send(table, again, told).unwrap().changed, "{told:?}: {again:?}");
            assert_eq!(rows(table), before);
        }
        if random.random_ratio(1, 8) {
            table.optimize(false, false).unwrap();
        }
    }
    assert_sound(table);
}

fn assert_history(table: &Table, stream: &[Change], case: &str) {
    for day in 0..=stream[stream.len() - 1].day {
        assert_eq!(rows_at(table, When::At(time(day))), state(stream, day), "{case}, day {day}");
    }
    assert_eq!(rows_at(table, When::Current), state(stream, i64::MAX), "{case}");
}

/// The stored rows without their surrogate keys.
fn periods(table: &Table) -> Vec<String> {
    sorted(rows(table).iter().map(|row| row.rsplit_once(',').unwrap().0.into()))
}

#[test]
fn scd2_periods_do_not_depend_on_the_order_of_arrival() {
    for seed in 0..setting("SEEDS", 6) {
        let (folder, random) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(seed));
        let told = [Told::Times, Told::TimesAndPositions][seed as usize % 2];
        let stream = stream(random, told != Told::Times);
        let [in_order, shuffled] =
            ["a", "b"].map(|name| empty_table(&folder.path().join(name), shape(ShapeKind::Scd2)));
        send(&in_order, &stream, told).unwrap();
        let mut arrivals = stream.clone();
        arrivals.shuffle(random);
        send_with_replays(&shuffled, &cut(&arrivals, random), told, random);

        assert_eq!(periods(&shuffled), periods(&in_order), "seed {seed}");
        assert_history(&shuffled, &stream, &format!("seed {seed}"));
    }
}

#[test]
fn tracked_periods_do_not_either_and_the_open_row_is_the_newest() {
    for seed in 0..setting("SEEDS", 4) {
        let (folder, random) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(seed));
        let (stream, tracked) = (
            stream(random, false),
            Shape { track: Some(vec!["team".into()]), ..shape(ShapeKind::Scd2) },
        );
        let [in_order, shuffled] =
            ["a", "b"].map(|name| empty_table(&folder.path().join(name), tracked.clone()));
        send(&in_order, &stream, Told::Times).unwrap();
        let mut arrivals = stream.clone();
        arrivals.shuffle(random);
        send_with_replays(&shuffled, &cut(&arrivals, random), Told::Times, random);

        let without_n = |table| {
            sorted(periods(table).iter().map(|row| {
                row.split(',').enumerate().filter(|own| own.0 != 2).map(|own| own.1).join(",")
            }))
        };
        assert_eq!(without_n(&shuffled), without_n(&in_order), "seed {seed}");
        assert_eq!(rows_at(&shuffled, When::Current), state(&stream, i64::MAX), "seed {seed}");
    }
}

#[test]
fn records_hold_the_state_at_every_instant_and_ledger_sums_are_the_current_tables() {
    for seed in 0..setting("SEEDS", 6) {
        let (folder, random) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(seed));
        let told = [Told::Times, Told::TimesAndPositions, Told::Positions][seed as usize % 3];
        let stream = stream(random, told != Told::Times);
        let [current, ledger, revisions] =
            [ShapeKind::Current, ShapeKind::Ledger, ShapeKind::Revisions]
                .map(|kind| empty_table(&folder.path().join(kind.as_str()), shape(kind)));
        send(&current, &stream, Told::Positions).unwrap();
        for table in [&ledger, &revisions] {
            send_with_replays(table, &cut(&stream, random), told, random);
            if told != Told::Positions {
                assert_history(table, &stream, &format!("seed {seed}"));
            }
        }

        let sums = |table, count: &dyn Fn(&[&str]) -> i64| {
            let mut sums = BTreeMap::<String, (i64, i64)>::new();
            for row in rows(table) {
                let values = row.split(',').collect_vec();
                let sum = sums.entry(values[1].into()).or_default();
                *sum = (sum.0 + count(&values), sum.1 + values[2].parse::<i64>().unwrap());
            }
            sums.into_iter().filter(|(_, sum)| *sum != (0, 0)).collect_vec()
        };
        assert_eq!(
            sums(&ledger, &|values| values[4].parse().unwrap()),
            sums(&current, &|_| 1),
            "seed {seed}"
        );
        let mut model = BTreeMap::new();
        let real_changes =
            stream.iter().filter(|own| model.insert(own.key, own.row).flatten() != own.row).count();
        assert_eq!(rows(&revisions).len(), real_changes, "seed {seed}");

        let late = Change { row: Some((7, 7)), ..stream[0] };
        assert_eq!(
            send(&ledger, &[late], told).unwrap_err().kind(),
            ErrorKind::Refused,
            "seed {seed}"
        );
    }
}

#[test]
fn snapshots_groups_and_changes_can_take_turns() {
    for seed in 0..setting("SEEDS", 6) {
        let (folder, random) = (tempfile::tempdir().unwrap(), &mut StdRng::seed_from_u64(seed));
        let kind = [ShapeKind::Scd2, ShapeKind::Ledger, ShapeKind::Revisions][seed as usize % 3];
        let (table, mut model) = (empty_table(folder.path(), shape(kind)), Vec::new());
        for batch in cut(&stream(random, false), random) {
            let day = batch[batch.len() - 1].day;
            let dated = WriteOptions { effective_at: Some(time(day)), ..WriteOptions::default() };
            let at_once = batch.iter().map(|own| Change { day, ..*own });
            match random.random_range(0..3) {
                0 => {
                    send(&table, batch, Told::Times).unwrap();
                    model.extend(batch);
                }
                1 => {
                    model.extend(at_once);
                    table.sync(csv(lines("id,team,n", state(&model, day))), true, &dated).unwrap();
                }
                _ => {
                    let is_in_group = |own: &Change| own.row.is_some_and(|(team, _)| team == 0);
                    let group = at_once.filter(is_in_group).collect_vec();
                    let newest: BTreeMap<_, _> = model.iter().map(|own| (own.key, *own)).collect();
                    let gone =
                        newest.into_values().filter(|own| is_in_group(own) && !group.is_empty());
                    model.extend(
                        gone.map(|own| Change { day, row: None, ..own }).chain(group.clone()),
                    );
                    table
                        .replace(
                            csv(lines("id,team,n", state(&group, day))),
                            &["team".into()],
                            &dated,
                        )
                        .unwrap();
                }
            }
        }
        assert_history(&table, &model, &format!("seed {seed}"));
        assert_sound(&table);
    }
}

#[test]
fn a_truncate_ends_every_period_and_can_come_again() {
    for kind in [ShapeKind::Scd2, ShapeKind::Ledger] {
        let folder = tempfile::tempdir().unwrap();
        let table = empty_table(folder.path(), shape(kind));
        let timed = WriteOptions { effective_column: Some("at".into()), ..WriteOptions::default() };
        let send = |text: &str| table.apply(csv(format!("op,id,team,n,at\n{text}")), &timed);
        let truncate = "i,2,0,2,2024-01-02\ntruncate,,,,2024-01-03\ni,3,0,3,2024-01-04\n";
        for batch in ["i,1,0,1,2024-01-01\n", truncate, "i,4,0,4,2024-01-05\n"] {
            send(batch).unwrap();
        }
        assert!(!send(truncate).unwrap().changed);
        assert_eq!(send("i,5,0,5,2024-01-02\n").unwrap_err().kind(), ErrorKind::Refused);
        let at = |day: &str| rows_at(&table, When::At(day.parse().unwrap())).join(" ");
        assert_eq!(
            [at("2024-01-02"), at("2024-01-03"), at("2024-01-05")],
            ["1,0,1 2,0,2", "", "3,0,3 4,0,4"]
        );
    }
}

#[test]
fn racing_writers_give_each_row_its_own_lasting_surrogate_key() {
    for kind in [ShapeKind::Current, ShapeKind::Scd2, ShapeKind::Ledger] {
        let folder = tempfile::tempdir().unwrap();
        let table = empty_table(folder.path(), shape(kind));
        std::thread::scope(|scope| {
            for writer in 0..3 {
                let own = table_in(folder.path());
                scope.spawn(move || {
                    for round in 0..5 {
                        apply(
                            &own,
                            format!(
                                "id,team,n\n0,{writer},{round}\n{},0,0\n",
                                1 + 10 * writer + round
                            ),
                        );
                    }
                });
            }
        });
        assert_sound(&table);
        assert_eq!(rows(&table).len(), 15 + [1, 15, 29][kind as usize]);

        // Whatever has a number in one version has it in all.
        let identity = |row: &String| {
            let values = row.split(',').collect_vec();
            let length = [1, 4, 5][kind as usize];
            (values[values.len() - 1].to_owned(), values[..length].join(","))
        };
        let versions = 0..=table.info(At::Newest).unwrap().version;
        let ever: BTreeSet<_> = versions
            .flat_map(|version| rows_at(&table, At::Version(version)))
            .map(|row| identity(&row))
            .collect();
        assert_eq!(ever, rows(&table).iter().map(identity).collect());
    }
}

#[test]
fn history_larger_than_memory_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let table = empty_table(folder.path(), shape(ShapeKind::Scd2)).with_memory(1 << 20).unwrap();
    // Key 0 has more versions than one range of the index's merge holds.
    let change = |n: u32| Change {
        day: n.into(),
        position: 0,
        key: if n.is_multiple_of(2) { 0 } else { n % 9001 },
        row: Some((0, n as i32)),
    };
    let stream = (1..80_000).map(change).collect_vec();
    send(&table, &stream, Told::Times).unwrap();
    assert_sound(&table);
    assert_eq!(rows(&table).len(), stream.len());
    assert_eq!(rows_at(&table, When::At(time(50_000))), state(&stream, 50_000));
}
