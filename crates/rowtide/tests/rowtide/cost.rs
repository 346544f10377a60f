//! A write costs what its change costs, measured in bytes and not in time.

use std::sync::Arc;

use rowtide::arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
use rowtide::object_store::memory::InMemory;
use rowtide::{At, Input, WriteOptions};

use crate::faulty_store::{FaultyStore, Verdict, sound_table};
use crate::support::*;

fn loaded(rows: i64) -> Arc<InMemory> {
    let column = |value: fn(i64) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values((0..rows).map(value)))
    };
    let noise = column(|id| id.wrapping_mul(id).wrapping_mul(0x1e37_79b9_7f4a_7c15));
    let batch =
        RecordBatch::try_from_iter([("id", column(|id| id)), ("a", column(|_| 0)), ("b", noise)])
            .unwrap();
    let objects = Arc::new(InMemory::new());
    let input = Input::batches(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()));
    sound_table(&objects).load([input], &keyed_by(&["id"]), &WriteOptions::default()).unwrap();
    objects
}

/// The bytes that one apply reads from data files, and from all others.
fn bytes_read(objects: &Arc<InMemory>, changes: &str) -> (u64, u64) {
    let store = FaultyStore::new(objects, |_, _| Verdict::Pass);
    assert_eq!(apply(&store.table(), changes).counts.updated, 1);
    let reads = store.reads.lock().unwrap();
    let total = |of_data| {
        reads
            .iter()
            .filter(|(path, _)| path.ends_with(".parquet") == of_data)
            .map(|(_, bytes)| bytes)
            .sum()
    };
    (total(true), total(false))
}

/// Trap 25. What is not read cannot fill memory; the benchmark shows the peak at 360M rows.
#[test]
fn one_row_costs_a_few_blocks_of_a_large_table() {
    let objects = loaded(300_000);
    let info = sound_table(&objects).info(At::Newest).unwrap();
    assert!(info.bytes > 2_000_000 && info.index_bytes <= 16 * info.rows, "{info:?}");

    let (data, other) = bytes_read(&objects, "id,a,b\n123456,1,1\n");
    assert!(data == 0 && other < 20_000, "a whole row read {data} and {other} bytes");
    let (data, other) = bytes_read(&objects, "id,a\n234567,1\n");
    assert!(data < 100_000 && other < 20_000, "a partial row read {data} and {other} bytes");
}

#[test]
fn many_commits_leave_few_files_and_a_short_way_through_the_log() {
    let objects = loaded(1_000);
    let table = sound_table(&objects);
    (1..=120).for_each(|id| drop(apply(&table, format!("id,a,b\n{id},1,1\n"))));
    assert!(table.info(At::Newest).unwrap().files <= 12);

    let store = FaultyStore::new(&objects, |_, _| Verdict::Pass);
    apply(&store.table(), "id,a,b\n500,1,1\n");
    let entries_read =
        store.reads.lock().unwrap().iter().filter(|(path, _)| path.contains("_delta_log")).count();
    assert!(entries_read <= 16, "{entries_read} log entries were read");
}
