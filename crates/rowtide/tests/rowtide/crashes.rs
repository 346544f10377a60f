//! Writer processes on overlapping keys, and readers, while writers are killed at random.
//!
//! `ROWTIDE_TEST_KILLS=200` is the long form.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rand::prelude::*;
use rowtide::At;

use crate::support::*;

const WRITERS: u64 = 8;
const READERS: usize = 2;

/// Each batch gives all rows of one group one stamp, which all writers compete for. It also
/// inserts a row with a key of its own, its receipt.
const GROUPS: u64 = 4;
const GROUP_ROWS: u64 = 25;

fn stamp(writer: u64, position: u64) -> u64 {
    (writer + 1) * 1_000_000 + position
}

fn batch(stamp: u64) -> String {
    let group = stamp % GROUPS;
    let ids = (group * GROUP_ROWS..(group + 1) * GROUP_ROWS).chain([stamp]);
    lines("id,stamp", ids.map(|id| format!("{id},{stamp}")))
}

/// Checks that the rows are those of whole commits, and gives the receipts.
fn whole_commits(rows: &[String]) -> Vec<u64> {
    let parse = |row: &String| {
        row.split_once(',')
            .map(|(id, stamp)| (id.parse().unwrap(), stamp.parse().unwrap()))
            .unwrap()
    };
    let stamps: BTreeMap<u64, u64> = rows.iter().map(parse).collect();
    assert_eq!(stamps.len(), rows.len(), "a key is there twice");
    for id in 0..GROUPS * GROUP_ROWS {
        let stamp = stamps[&id];
        assert_eq!(stamp, stamps[&(id - id % GROUP_ROWS)], "a group is mixed");
        assert!(stamp == 0 || stamps.contains_key(&stamp), "a commit is there in part");
    }
    stamps.into_keys().filter(|&id| id >= GROUPS * GROUP_ROWS).collect()
}

/// Sends batches until the kills are used up, each again until it is acknowledged. Gives their number.
fn write(table: &Path, writer: u64, kills_left: &AtomicU64) -> u64 {
    let mut random = StdRng::seed_from_u64(writer);
    let (mut position, mut usual_time, mut is_pending) = (0, Duration::from_millis(50), false);
    while is_pending || kills_left.load(Ordering::SeqCst) > 0 {
        let (stream, next) = (format!("writer-{writer}"), (position + 1).to_string());
        let mut command = Command::new(BINARY);
        command.args(["apply", "-", "--stream", &stream, "--position", &next, "--into"]).arg(table);
        let started = Instant::now();
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(batch(stamp(writer, position + 1)).as_bytes())
            .unwrap();
        if kills_left.load(Ordering::SeqCst) > 0 && random.random_bool(0.35) {
            std::thread::sleep(usual_time.mul_f64(random.random()));
            child.kill().unwrap();
        }
        let output = child.wait_with_output().unwrap();
        is_pending = output.status.signal() == Some(9);
        if is_pending {
            let _ = kills_left
                .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1));
            continue;
        }
        let message = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() || message.contains("warning") {
            kills_left.store(0, Ordering::SeqCst);
            panic!("writer {writer} failed: {message}");
        }
        (position, usual_time) = (position + 1, (3 * usual_time + started.elapsed()) / 4);
    }
    position
}

#[test]
fn killed_writers_lose_and_double_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path();
    load(&table_in(path), lines("id,stamp", (0..GROUPS * GROUP_ROWS).map(|id| format!("{id},0"))));
    let kills_left = &AtomicU64::new(setting("KILLS", 20));

    let acknowledged: Vec<u64> = std::thread::scope(|scope| {
        for _ in 0..READERS {
            scope.spawn(|| {
                let mut receipts = 0;
                while kills_left.load(Ordering::SeqCst) > 0 {
                    let now = whole_commits(&rows(&table_in(path))).len();
                    assert!(now >= receipts, "a commit that was seen is gone");
                    receipts = now;
                    std::thread::sleep(Duration::from_millis(20));
                }
            });
        }
        let writers: Vec<_> = (0..WRITERS)
            .map(|writer| scope.spawn(move || write(path, writer, kills_left)))
            .collect();
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    });

    let table = table_in(path);
    let expected = (0..WRITERS).flat_map(|writer| {
        (1..=acknowledged[writer as usize]).map(move |position| stamp(writer, position))
    });
    assert_eq!(whole_commits(&rows(&table)), expected.collect::<Vec<_>>());
    let history = table.history(At::Newest, usize::MAX).unwrap();
    assert_eq!(
        history.iter().filter(|commit| commit.operation == "APPLY").count() as u64,
        acknowledged.iter().sum::<u64>()
    );
    assert_sound(&table);
    println!("{} commits by {WRITERS} writers: {acknowledged:?}", history.len());
}
