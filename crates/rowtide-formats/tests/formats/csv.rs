//! CSV as it is saved and typed.

use std::fmt::Write;

use rowtide_core::source::{CHUNK_ROWS, WantedColumn};
use rowtide_core::types::STRING;
use rowtide_formats::open_reader;

use crate::support::*;

#[test]
fn every_layout_gives_the_clean_result() {
    for text in [
        "id,name,amount\n1,Ann,1234.5\n2,Bob,-7",
        "\u{feff}id,name,amount\r\n1,Ann,1234.5\r\n2,Bob,-7\r\n\x1a",
        "id,name,amount\r1,Ann,1234.5\r2,Bob,-7\r",
        "id;name;amount\n1;Ann;1.234,5\n2;Bob;-7\n",
        "id\tname\tamount\n1\tAnn\t1\u{a0}234,5\n2\tBob\t\u{2212}7\n",
        "id|name|amount\n1|Ann|1234.5|\n2|Bob|-7|\n",
        "sep=;\nid;name;amount\n1;Ann;1234,5\n2;Bob;-7\n",
        "\"id\",\"name\",\"amount\"\n\"1\",\"Ann\",\"1,234.5\"\n\"2\",\"Bob\",\"-7\"\n",
        "id, name, amount\n1, \"Ann\", 1234.5\n2, Bob, (7)\n",
        " id ,name ,amount\n\n1,Ann,1234.5\n  \n,,\n2,Bob,-7\n,,\n\n",
        "id,name,amount,\n1,Ann,1234.5,\n2,Bob,-7,\n",
        "Sales report,,\n,,\nid,name,amount\n1,Ann,1234.5\n2,Bob,-7\n",
        "Sales, by name\n\nid,name,amount\n1,Ann,1234.5\n2,Bob,-7\n",
        "# Exported: today\n# From: a, b, c, d\nid,name,amount\n1,Ann,1234.5\n2,Bob,-7\n",
    ] {
        for source in [csv(text), csv_with(text, |o| o.expected_columns = vec!["ID".into()])] {
            assert_eq!(source.column_names(), ["id", "name", "amount"], "{text:?}");
            assert_eq!(rows(&source), ["1|Ann|1234.50", "2|Bob|-7.00"], "{text:?}");
        }
    }
}

#[test]
fn no_row_of_data_is_taken_for_a_title() {
    assert_eq!(rows(&csv("name\nAl\nBo\nSmith, John\n")), ["Al", "Bo", "Smith, John"]);
    assert_eq!(rows(&csv("name\nSmith, John\nAl\nBo\n")), ["Smith, John", "Al", "Bo"]);
    assert_eq!(csv(",a\n0,x\n1,y\n").column_names(), ["column1", "a"]);
    assert_eq!(csv("#,a\nx,y\nz,w\n").column_names(), ["#", "a"]);
    let source = csv_with("key,b\nx,y\nid,z\n", |o| o.expected_columns = vec!["id".into()]);
    assert_eq!(rows(&source), ["x|y", "id|z"]);
}

#[test]
fn options_override_what_is_recognised() {
    assert_eq!(rows(&csv_with("a,b\nc,d\n1,2\n", |o| o.header_line = Some(2))), ["1|2"]);
    assert_eq!(rows(&csv_with("a:b,c\n1:2,x\n", |o| o.delimiter = Some(b':'))), ["1|2,x"]);
    let source = csv_with("a,b\nNA,NA\n1,\"NA\"\n", |o| o.null_text = Some("NA".into()));
    assert_eq!(rows(&source), ["∅|∅", "1|NA"]);
    assert_eq!(rows(&csv_with("a,b\n,\n", |o| o.null_text = Some(String::new()))), ["∅|∅"]);
}

#[test]
fn quotes_hold_delimiters_line_breaks_and_empty_strings() {
    let source = csv("a,b\n\"x,\r\n\"\"y\"\"\",\"\"\n5\" pipe,\n 1 ,\"\"\n");
    assert_eq!(rows_as(&source, "string string"), ["x,\r\n\"y\"|", "5\" pipe|∅", " 1 |"]);
    assert_eq!(rows_as(&source, "string long")[2], " 1 |∅");
    assert_eq!(chunks(&source, &[]).unwrap()[0].marks[..], [2, 4, 5]);
}

#[test]
fn a_blank_line_is_null_in_a_lone_column_but_not_in_a_list_of_keys() {
    assert_eq!(rows(&csv("a\n\n1\n\n")), ["∅", "1", "∅"]);
    let keys = csv_with("a\n\n1\n\n", |o| o.expected_columns = vec!["a".into(), "b".into()]);
    assert_eq!(rows(&keys), ["1"]);
}

#[test]
fn malformed_rows_are_misfits() {
    assert_eq!(
        rows(&csv("a,b\n1\n2,x\n3,y,z\n4,\"y\"z\n5,y,\n")),
        [
            "!in.csv, line 2: it has 1 field where the header has 2",
            "2|x",
            "!in.csv, line 4: it has 3 fields where the header has 2",
            "!in.csv, line 5: text follows a closing quote",
            "!in.csv, line 6: it has 3 fields where the header has 2",
        ]
    );
}

#[test]
fn broken_files_are_refused_with_the_place() {
    for (bytes, parts) in [
        (&b"a,b\n1,x\n2,\"y\n3,z\n"[..], ["in.csv, line 3", "never closed"]),
        (b"a,b,c\n1,x,y\n2,x", ["in.csv, line 3", "cut off"]),
        (b"a,b\n1,x\n2,caf\xe9\n", ["in.csv, line 3", "--encoding"]),
        (b"a\0,\0b\0\n\0", ["in.csv, line 1", "--encoding"]),
        (b"a,,c\n1,2,3\n", ["column 2", "--header-line"]),
        (b"a, a\n1,2\n", ["two columns", "`a`"]),
        (b"", ["in.csv", "empty"]),
    ] {
        assert_mentions(&refusal(input("in.csv", bytes)), &parts);
    }
    let late = ["a\n".repeat(600_000).as_bytes(), b"\xff\n"].concat();
    assert_mentions(&refusal(input("in.csv", late)), &["line 600001", "--encoding"]);
}

#[test]
fn other_encodings_are_read_by_name_or_by_their_mark() {
    let options = options(|o| o.encoding = Some("latin1".into()));
    assert_eq!(rows(&open_reader("in.csv", &b"a\ncaf\xe9\n"[..], &options).unwrap()), ["café"]);
    let utf16: Vec<u8> = "\u{feff}a\ncafé\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(rows(&input("in.csv", utf16).unwrap()), ["café"]);
}

#[test]
fn rows_and_lines_survive_chunk_boundaries() {
    let note = |id: usize| format!("\"\r\n{},\n", "é".repeat(id % 90));
    let mut text = String::from("id,note,size\r\n");
    (0..25_000).for_each(|id| write!(text, "{id},\"\"{}\",5\"\r\n", note(id)).unwrap());
    let source = csv(&text);
    assert!(rows(&source).into_iter().eq((0..25_000).map(|id| format!("{id}|{}|5\"", note(id)))));
    let chunks = chunks(&source, &[]).unwrap();
    assert!(chunks.len() > 2);
    assert!(chunks.iter().flat_map(|chunk| chunk.marks.to_vec()).eq((2..).step_by(3).take(25_000)));
    assert!((chunks.iter().map(|chunk| chunk.share).sum::<f64>() - 1.0).abs() < 1e-9);
}

#[test]
fn chunks_are_bounded_and_a_lone_one_is_announced() {
    let chunks = chunks(&csv(&"a\n".repeat(300_001)), &[]).unwrap();
    let sizes: Vec<_> = chunks.iter().map(|chunk| chunk.marks.len()).collect();
    assert_eq!(sizes, [CHUNK_ROWS, CHUNK_ROWS, 300_000 - 2 * CHUNK_ROWS]);
    let wanted = [WantedColumn::new(0, STRING)];
    assert_eq!(csv("a\n1\n").read(&wanted).unwrap().size_hint(), (1, Some(1)));
}

#[test]
fn a_field_may_be_long_but_not_endless() {
    let page = "word\n".repeat(500_000);
    assert!(
        rows(&csv(&format!("a,b\n1,\"{page}\"\n2,x\n"))) == [format!("1|{page}"), "2|x".into()]
    );
    let endless = format!("a,b\n{}2,\"{}", "1,x\n".repeat(3000), "x".repeat(66 << 20));
    assert_mentions(&refusal(input("in.csv", endless)), &["line 3002", "64 MiB"]);
    let wide: Vec<_> = (0..40_000).map(|column| format!("c{column}")).collect();
    assert_mentions(&refusal(input("in.csv", wide.join(","))), &["32768 columns"]);
}

#[test]
fn bare_delimiters_are_nulls_only_where_an_export_needs_them() {
    assert_eq!(rows(&csv("a,b\n,\n\nx,y\n")), ["∅|∅", "x|y"]);
    assert_eq!(rows(&csv("a,b\r\n,\r\nx,y\r\n")), ["x|y"]);
    assert_eq!(rows(&csv_with("a,b\n,\nx,y\n", |o| o.destination.key = vec!["a".into()])), ["x|y"]);
}

#[test]
fn malformed_text_of_any_encoding_is_refused_with_its_line() {
    let read = |encoding: &str, bytes: &[u8]| {
        let options = options(|o| o.encoding = Some(encoding.into()));
        rowtide_formats::open_reader("in.csv", bytes, &options)
    };
    let mut long = [&b"a\n"[..], &b"\x93\xfa\n".repeat(20_000)].concat();
    assert_eq!(rows(&read("shift_jis", &long).unwrap()), vec!["日"; 20_000]);
    long.extend(b"\x93\n");
    assert_mentions(&refusal(read("shift_jis", &long)), &["line 20002", "not Shift_JIS"]);
    for end in [&b"\x00\xd8\n\0"[..], b"x"] {
        let bytes = [b"\xff\xfea\0\n\0", end].concat();
        assert_mentions(&refusal(input("in.csv", bytes)), &["line 2", "not UTF-16LE"]);
    }
}
