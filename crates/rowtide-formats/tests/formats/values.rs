//! Text read into a column whose type is given.

use crate::support::*;

#[track_caller]
fn check(cases: &[(&str, &str, &str)]) {
    for (name, text, expected) in cases {
        let source = csv(&format!("v,w\n\"{}\",x\n", text.replace('"', "\"\"")));
        assert_eq!(rows_as(&source, name), [*expected], "{text} as {name}");
    }
}

#[test]
fn usual_spellings_fit() {
    check(&[
        ("long", "5.0", "5"),
        ("long", " +007 ", "7"),
        ("long", "1.2E+3", "1200"),
        ("long", "1,234,567", "1234567"),
        ("long", "-9223372036854775808", "-9223372036854775808"),
        ("decimal(4,2)", "99.9900", "99.99"),
        ("decimal(4,2)", ".5-", "-0.50"),
        ("decimal(4,2)", "1,5", "1.50"),
        ("double", "-Infinity", "-inf"),
        ("double", "1.000000000000000056e-01", "0.1"),
        ("float", "0.1", "0.1"),
        ("boolean", "Y", "true"),
        ("boolean", "0", "false"),
        ("binary", "\\x00FF", "00ff"),
        ("date", "2024/1/31", "2024-01-31"),
        ("date", "January 31, 2024", "2024-01-31"),
        ("date", "31JAN2024", "2024-01-31"),
        ("date", "20240131", "2024-01-31"),
        ("date", "2024-01-31 00:00:00", "2024-01-31"),
        ("date", "4000-12-31", "4000-12-31"),
        ("timestamp_ntz", "1/31/2024 12:05 AM", "2024-01-31T00:05:00"),
        ("timestamp_ntz", "31JAN2024:10:00:00", "2024-01-31T10:00:00"),
        ("timestamp_ntz", "2024-01-31 10:00:00.1234560", "2024-01-31T10:00:00.123456"),
        ("timestamp", "2024-01-31 10:00:00", "2024-01-31T10:00:00Z"),
        ("timestamp", "2024-01-31T10:00:00+0530", "2024-01-31T04:30:00Z"),
        ("timestamp", "2024-01-31 10:00:00-05", "2024-01-31T15:00:00Z"),
        ("array<long>", "[1, null]", "[1, ∅]"),
        ("map<long,date>", r#"{"1": "2024-01-31"}"#, "{1: 2024-01-31}"),
        ("struct<a:long,b:string>", r#"{"A": 1}"#, "{a: 1, b: ∅}"),
    ]);
}

#[test]
fn a_value_that_would_change_is_a_misfit_with_a_wider_type() {
    check(&[
        ("decimal(10,2)", "1.005", "!decimal(18,3)"),
        ("decimal(4,2)", "100", "!decimal(18,2)"),
        ("decimal(4,2)", "1e40", "!string"),
        ("long", "3.5", "!decimal(38,1)"),
        ("long", "9223372036854775808", "!decimal(38,0)"),
        ("long", "NaN", "!double"),
        ("long", "NA", "!string"),
        ("long", "1,2,3", "!string"),
        ("byte", "128", "!long"),
        ("float", "16777217", "!double"),
        ("float", "0.123456789012", "!double"),
        ("double", "9007199254740993", "!string"),
        ("double", "1e-999", "!string"),
        ("boolean", "2", "!string"),
        ("binary", "abc", "!string"),
        ("date", "2024-02-30", "!string"),
        ("date", "2024-01-00", "!string"),
        ("date", "2024-01-31 10:00", "!timestamp_ntz"),
        ("timestamp_ntz", "2024-01-31 10:00:00Z", "!timestamp"),
        ("timestamp", "2024-01-31 10:00:00.1234567", "!string"),
        ("array<long>", "[1, 2.5]", "!array<decimal(38,1)>"),
        ("array<long>", "[1", "!string"),
        ("map<long,long>", r#"{"x": 1}"#, "!map<string,long>"),
        ("struct<a:long>", r#"{"b": 1}"#, "!struct<a:long,b:string>"),
    ]);
}

#[test]
fn a_misfit_has_its_text_and_advice() {
    let chunks = chunks(&csv("a\n1\nx\n2\nNULL\n"), &named("long")).unwrap();
    let misfits: Vec<_> =
        chunks[0].misfits.iter().map(|m| (m.row, &*m.text, m.reason.as_deref())).collect();
    let advice = "if it stands for NULL, pass --null-text 'NULL'";
    assert_eq!(misfits, [(1, "x", None), (3, "NULL", Some(advice))]);
}
