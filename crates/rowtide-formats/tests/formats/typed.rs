//! Parquet, Arrow, workbooks, SAS data sets and batches in memory.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, DictionaryArray, Int64Array, RecordBatch, RecordBatchIterator, StringArray,
    UInt64Array,
};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use parquet::arrow::ArrowWriter;
use rowtide_core::source::{CHUNK_ROWS, WantedColumn};
use rowtide_formats::{Format, ReadOptions, from_batches, open};

use crate::support::*;

fn batch<const N: usize>(columns: [ArrayRef; N]) -> RecordBatch {
    RecordBatch::try_from_iter(["a", "b", "c"].into_iter().zip(columns)).unwrap()
}

fn in_memory(batch: &RecordBatch, times: usize) -> Source {
    let batches = std::iter::repeat_n(batch.clone(), times).map(Ok);
    from_batches("the data", Box::new(RecordBatchIterator::new(batches, batch.schema())), false)
}

fn parquet(batch: &RecordBatch) -> Source {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(batch).unwrap();
    input("download", writer.into_inner().unwrap()).unwrap()
}

#[test]
fn values_keep_their_type_but_strings_are_parsed() {
    let batch = batch([
        Arc::new(UInt64Array::from(vec![u64::MAX, 0])),
        Arc::new(StringArray::from(vec!["01/02/2024", "13/02/2024"])),
        Arc::new(DictionaryArray::<Int32Type>::from_iter(["1.234", "x"])),
    ]);
    for source in [in_memory(&batch, 1), parquet(&batch)] {
        assert_eq!(type_names(&source), "decimal(20,0) string string");
        let expected = ["18446744073709551615|2024-02-01|1.234", "0|2024-02-13|!string"];
        assert_eq!(rows_as(&source, "decimal(20,0) date double"), expected);
        assert_eq!(source.read(&[]).unwrap().size_hint(), (1, Some(1)));
    }
}

#[test]
fn a_large_row_group_comes_in_chunks_with_the_columns_as_asked() {
    let numbers = |from| Arc::new(Int64Array::from_iter_values(from..from + 140_000)) as ArrayRef;
    let source = parquet(&batch([numbers(0), numbers(1), numbers(2)]));
    let wanted = [2, 0].map(|index| WantedColumn::new(index, DataType::Int64));
    let chunks: Vec<_> = source.read(&wanted).unwrap().map(|task| task().unwrap()).collect();
    let firsts =
        chunks[1].columns.iter().map(|array| array.as_primitive::<Int64Type>().value(0) as usize);
    assert!(firsts.eq([CHUNK_ROWS + 2, CHUNK_ROWS]));
    assert_eq!(source.place(*chunks[1].marks.last().unwrap()), "download, row 140000");
}

#[test]
fn a_stream_too_large_to_keep_is_read_once() {
    let batch = batch([Arc::new(Int64Array::from(vec![0; 1 << 20]))]);
    let source = in_memory(&batch, 9);
    let first_pass = source.read(&[]).unwrap().count();
    assert_eq!(first_pass, 9 * (1 << 20) / CHUNK_ROWS);
    assert_mentions(&message(chunks(&source, &[])), &["the data", "twice", "64 MiB"]);
}

#[test]
fn int96_keeps_its_years_and_uuids_become_text() {
    let source = open(&fixture("legacy.parquet"), &ReadOptions::default()).unwrap();
    assert_eq!(type_names(&source), "timestamp timestamp string");
    assert_eq!(
        rows(&source),
        [
            "9999-12-31T23:59:59.999999Z|1970-01-01T00:00:00.000001Z|0a1b2c3d-0000-4000-8000-00000000ffff",
            "0001-01-01T00:00:00Z|!1970-01-01 00:00:00.000001001|∅",
        ]
    );
}

#[test]
fn a_workbook_is_read_from_the_sheet_with_the_table() {
    let path = fixture("orders.xlsx");
    let by_name = options(|o| o.sheet = Some("orders".into()));
    // Of two that are open, only one can be held in memory.
    let both = [by_name, options(|o| o.expected_columns = vec!["id".into()])];
    for source in both.map(|options| open(&path, &options).unwrap()) {
        assert_eq!(source.column_names(), ["id", "code", "amount", "day", "at", "time", "paid"]);
        assert_eq!(
            rows(&source),
            [
                "1|007|1.234|2024-03-01|2024-03-01T09:30:00|09:30:00|true",
                "2|12|20.500|2024-03-02|2024-03-02T00:00:00|∅|false",
            ]
        );
        let marks = &chunks(&source, &[]).unwrap()[0].marks;
        assert!(source.place(marks[1]).ends_with("orders.xlsx, sheet `Orders`, row 6"));
    }
    assert_mentions(&refusal(open(&path, &ReadOptions::default())), &["--sheet", "`Orders`"]);
    assert_mentions(&refusal(open(&path, &options(|o| o.sheet = Some("x".into())))), &["no sheet"]);
}

#[test]
fn sas_formats_make_dates() {
    let source = open(&fixture("visits.sas7bdat.gz"), &ReadOptions::default()).unwrap();
    assert_eq!(type_names(&source), "string double date timestamp_ntz string");
    assert_eq!(rows(&source), ["Zoë|1.5|2024-03-01|2024-03-01T09:30:00.250|09:30:00", "∅|∅|∅|∅|∅"]);
}

#[test]
fn cut_off_files_are_refused() {
    let batch = batch([Arc::new(Int64Array::from_iter_values(0..100))]);
    let mut sas = Vec::new();
    let packed = std::fs::File::open(fixture("visits.sas7bdat.gz")).unwrap();
    std::io::copy(&mut flate2::read::GzDecoder::new(packed), &mut sas).unwrap();
    for (name, bytes) in [
        ("in.parquet", std::fs::read(fixture("legacy.parquet")).unwrap()),
        ("in.xlsx", std::fs::read(fixture("orders.xlsx")).unwrap()),
        ("in.arrow", written(Format::Arrow, batch.schema(), &[batch])),
        ("in.sas7bdat", sas),
    ] {
        for tenths in 0..10 {
            let cut = &bytes[..bytes.len() * tenths / 10];
            assert_mentions(&refusal(input(name, cut)), &[name, "cut off"]);
        }
    }
}
