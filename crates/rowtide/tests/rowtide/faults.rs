//! The store fails at each of an operation's requests in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rowtide::object_store::memory::InMemory;
use rowtide::{Alteration, At, ErrorKind, LoadOptions, Result, Table, WriteOptions};

use crate::faulty_store::{FaultyStore, Kind, Verdict, sound_table};
use crate::support::*;

#[derive(Debug, Clone, Copy)]
enum Fault {
    /// One request fails.
    Once(Verdict),
    /// That request fails, and all after it: the process has died.
    Crash(Verdict),
    /// All writes from that request on fail.
    FullDisk,
}

const FAULTS: [Fault; 5] = [
    Fault::Once(Verdict::FailBefore),
    Fault::Once(Verdict::FailAfter),
    Fault::Crash(Verdict::FailBefore),
    Fault::Crash(Verdict::FailAfter),
    Fault::FullDisk,
];

/// The rows and the streams' positions, or `None` if there is no table.
fn contents(objects: &Arc<InMemory>) -> Option<(Vec<String>, Vec<i64>)> {
    let table = sound_table(objects);
    match table.info(At::Newest) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        info => Some((rows(&table), info.unwrap().streams.into_values().collect())),
    }
}

fn survives_faults(
    set_up: impl Fn(&Table),
    operation: impl Fn(&Table) -> Result<()>,
    expected: &[&str],
    positions: &[i64],
) {
    let start = Arc::new(InMemory::new());
    set_up(&sound_table(&start));
    let (before, after) = (
        contents(&start),
        Some((sorted(expected.iter().map(|row| row.to_string())), positions.to_vec())),
    );

    for fault in FAULTS {
        for at in 0.. {
            let (objects, requests) = (Arc::new(start.fork()), Arc::new(AtomicUsize::new(0)));
            let counted = requests.clone();
            let store = FaultyStore::new(&objects, move |kind, _| {
                match (fault, counted.fetch_add(1, Ordering::SeqCst)) {
                    (Fault::Once(verdict) | Fault::Crash(verdict), number) if number == at => {
                        verdict
                    }
                    (Fault::Crash(_), number) if number > at => Verdict::FailBefore,
                    (Fault::FullDisk, number) if number >= at && kind == Kind::Write => {
                        Verdict::FailBefore
                    }
                    _ => Verdict::Pass,
                }
            });
            let case = format!("{fault:?} at request {at}");
            let (outcome, left) = (operation(&store.table()), contents(&objects));
            match outcome {
                Ok(()) => assert_eq!(left, after, "{case}: acknowledged"),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Storage, "{case}: {}", error.report());
                    assert!(left == before || left == after, "{case}: half done: {left:?}");
                }
            }
            operation(&sound_table(&objects))
                .unwrap_or_else(|error| panic!("{case}: replay: {}", error.report()));
            assert_eq!(contents(&objects), after, "{case}: replayed");
            assert_sound(&sound_table(&objects));
            if requests.load(Ordering::SeqCst) <= at {
                assert!(at > 5, "the store was hardly used");
                break;
            }
        }
    }
}

fn positioned(position: i64) -> WriteOptions {
    WriteOptions {
        stream: Some(("s".into(), position)),
        sequence_by: vec!["lsn".into()],
        ..WriteOptions::default()
    }
}

fn with_history(table: &Table) {
    load(table, "id,a,b\n1,x,x\n2,x,x\n3,x,x\n4,x,x\n");
    table.apply(csv("op,lsn,id,a,b\nd,10,4,,\nu,11,3,y,y\n"), &positioned(1)).unwrap();
}

#[test]
fn load_survives() {
    let load = LoadOptions { partition_by: vec!["a".into()], ..keyed_by(&["id"]) };
    let operation = |table: &Table| {
        table.load(csv("id,a\n1,x\n2,y\n1,x\n"), &load, &WriteOptions::default()).map(drop)
    };
    survives_faults(|_| {}, operation, &["1,x", "2,y"], &[]);
}

#[test]
fn overwrite_survives() {
    let load = LoadOptions { overwrite: true, ..LoadOptions::default() };
    let operation = |table: &Table| {
        table.load(csv("id,a,b\n7,z,z\n"), &load, &WriteOptions::default()).map(drop)
    };
    survives_faults(with_history, operation, &["7,z,z"], &[1]);
}

#[test]
fn apply_survives() {
    let changes = "op,lsn,id,a\nd,20,1,\nu,21,2,z\nu,5,4,late\ni,22,5,z\n";
    let operation = |table: &Table| table.apply(csv(changes), &positioned(2)).map(drop);
    survives_faults(with_history, operation, &["2,z,x", "3,y,y", "5,z,"], &[2]);
}

#[test]
fn automatic_compaction_survives() {
    let set_up = |table: &Table| {
        load(table, "id,a\n0,x\n");
        (1..11).for_each(|id| drop(apply(table, format!("id,a\n{id},x\n"))));
        assert_eq!(table.info(At::Newest).unwrap().files, 11);
    };
    let expected: Vec<String> = (0..12).map(|id| format!("{id},x")).collect();
    let operation =
        |table: &Table| table.apply(csv("id,a\n11,x\n"), &WriteOptions::default()).map(drop);
    survives_faults(
        set_up,
        operation,
        &expected.iter().map(String::as_str).collect::<Vec<_>>(),
        &[],
    );
}

#[test]
fn purge_survives() {
    survives_faults(
        with_history,
        |table| table.optimize(true, false).map(drop),
        &["1,x,x", "2,x,x", "3,y,y"],
        &[1],
    );
}

#[test]
fn vacuum_survives() {
    let set_up = |table: &Table| {
        with_history(table);
        table.optimize(true, false).unwrap();
        apply(table, "op,id\nd,1\n");
    };
    survives_faults(
        set_up,
        |table| table.vacuum(Some(Duration::ZERO), false).map(drop),
        &["2,x,x", "3,y,y"],
        &[1],
    );
}

#[test]
fn rewrite_survives() {
    let retype =
        Alteration { retype: vec![("a".into(), rowtide::types::STRING)], ..Alteration::default() };
    let set_up = |table: &Table| load(table, "id,a\n1,5\n2,6\n");
    survives_faults(set_up, |table| table.alter(&retype, false).map(drop), &["1,5", "2,6"], &[]);
}

#[test]
fn sync_survives() {
    let operation = |table: &Table| {
        table.sync(csv("id,a,b\n2,x,x\n3,z,z\n5,z,z\n"), false, &WriteOptions::default()).map(drop)
    };
    survives_faults(with_history, operation, &["2,x,x", "3,z,z", "5,z,z"], &[1]);
}

#[test]
fn restore_survives() {
    let set_up = |table: &Table| {
        with_history(table);
        table.apply(csv("op,lsn,id\nd,20,3\n"), &positioned(2)).unwrap();
    };
    survives_faults(
        set_up,
        |table| table.restore(At::Version(1), false).map(drop),
        &["1,x,x", "2,x,x", "3,y,y"],
        &[1],
    );
}
