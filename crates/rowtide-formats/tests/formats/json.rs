//! JSON Lines and JSON arrays.

use itertools::Itertools;

use crate::support::*;

fn json(text: &str) -> Source {
    input("in.json", text).unwrap()
}

#[test]
fn lines_arrays_and_indented_objects_agree() {
    for text in [
        "{\"a\":1,\"b\":null}\r\n\r\nnull\n{\"c\":\"\\u00e9\\n\",\"a\":2}",
        "\u{feff}[{\"a\":1,\"b\":null},null,{\"c\":\"é\\n\",\"a\":2}]\n",
        "{\n  \"a\": 1,\n  \"b\": null\n}\n{\n  \"c\": \"é\\n\",\n  \"a\": 2\n}\n",
        "{\"a\":1,\"b\":null} {\"c\":\"é\\n\",\"a\":2}",
    ] {
        let source = input("standard input", text).unwrap();
        assert_eq!(source.column_names(), ["a", "b", "c"]);
        assert_eq!(rows(&source), ["1|∅|absent", "2|absent|é\n"], "{text}");
    }
    assert!(rows(&json("")).is_empty() && rows(&json("[]")).is_empty());
}

#[test]
fn numbers_keep_their_digits_and_strings_stay_strings() {
    let source = json(
        r#"{"a":18446744073709551615,"b":0.10000000000000000001,"c":"12","d":"2024-01-31","e":1.234}"#,
    );
    assert_eq!(type_names(&source), "decimal(38,0) decimal(38,20) string date decimal(18,3)");
    assert_eq!(rows(&source), ["18446744073709551615|0.10000000000000000001|12|2024-01-31|1.234"]);
    assert_eq!(
        rows_as(&source, "string string long"),
        ["18446744073709551615|0.10000000000000000001|12"]
    );
}

#[test]
fn nested_values_are_typed_or_given_as_their_text() {
    let source = json("{\"v\": {\"a\": [1.50], \"b\": \"\\n\"}}\n{\"v\": {\"c\": true}}\n");
    assert_eq!(type_names(&source), "struct<a:array<decimal(18,2)>,b:string,c:boolean>");
    assert_eq!(rows_as(&source, "string"), [r#"{"a": [1.50], "b": "\n"}"#, r#"{"c": true}"#]);
    assert_eq!(type_names(&json("{\"v\":[1]}\n{\"v\":{\"a\":1}}\n")), "string");
}

#[test]
fn a_malformed_line_spoils_only_its_row() {
    let rows = rows(&json("{\"a\":1}\n{\"x\":1,}\n[1]\n{\"a\":1,\"a\":2}\n{\"a\":5}\n"));
    assert_mentions(&rows[1], &["!in.json, line 2", "trailing comma"]);
    assert_mentions(&rows[2], &["!in.json, line 3", "expected an object"]);
    assert_mentions(&rows[3], &["!in.json, line 4", "`a` twice"]);
    assert_eq!([&rows[0], &rows[4]], ["1", "5"]);
}

#[test]
fn broken_files_are_refused_with_the_place() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(5000), "]".repeat(5000));
    for (text, parts) in [
        ("{\"a\":1}\n{\"a\":", ["line 2", "cut off"]),
        ("[{\"a\":1},\n{\"a\":2}", ["line 2", "cut off"]),
        ("[{\"a\":1},\n{\n\"a\":x}]", ["line 3", "not valid"]),
        ("[{\"a\":1}\n{\"a\":2}]", ["line 2", "expected `,`"]),
        ("a,b\n1,2\n", ["line 1", "JSON object"]),
        (&deep, ["line 1", "32 levels"]),
    ] {
        assert_mentions(&refusal(input("in.json", text)), &parts);
    }
}

#[test]
fn records_survive_chunk_boundaries() {
    let records =
        (0..20_000).map(|id| format!(r#"{{"id":{id}.5,"s":"}},\"{}"}}"#, "é".repeat(id % 70)));
    let records = records.chain([r#"{"late":1}"#.into()]).collect_vec();
    for (text, last) in
        [(records.join("\n"), "line"), (format!("[{}]", records.join(",")), "record")]
    {
        let source = json(&text);
        let expected = (0..20_000).map(|id| format!("{id}.50|}},\"{}|absent", "é".repeat(id % 70)));
        assert!(rows(&source).into_iter().eq(expected.chain(["absent|absent|1".into()])));
        let marks = chunks(&source, &[])
            .unwrap()
            .iter()
            .flat_map(|chunk| chunk.marks.to_vec())
            .collect_vec();
        assert_eq!(source.place(marks[20_000]), format!("in.json, {last} 20001"));
    }
}

#[test]
fn a_record_reads_the_same_whatever_the_layout_of_the_one_before() {
    use rand::prelude::*;
    let models = [
        r#"{"a": 10, "b": "some text of thirty-two letters!", "c": null}"#,
        r#"{"a":1e5,"b":true,"c":-0.5}"#,
    ];
    let mut draw = StdRng::seed_from_u64(1);
    for model in models.into_iter().cycle().take(2_000) {
        let mut record = model.chars().collect_vec();
        let (at, sign) =
            (draw.random_range(1..record.len()), "01.e-\"\\,:{}a \té".chars().choose(&mut draw));
        record.splice(at..at + draw.random_range(0..2), sign.filter(|_| draw.random_bool(0.8)));
        let after = |first: &str| {
            let source = json(&format!("{first}\n{}\n", String::from_iter(&record)));
            (source.column_names().to_vec(), rows_as(&source, "string string string").pop())
        };
        assert_eq!(after(model), after(r#"{"a":"\n","b":0,"c":0}"#), "{record:?}");
    }
}

#[test]
fn late_keys_and_values_count_towards_the_types() {
    let alike = |text: &str| text.repeat(90_000);
    for (late, names, types) in [
        (alike("{\"b\":1.5,\"a\":\"x\"}\n"), "a b", "string decimal(18,2)"),
        (alike("{\"c\":true}\n"), "a b c", "long long boolean"),
        ("{\"a\":0.25,\"c\":\"x\"}\n".into(), "a b c", "decimal(18,2) long string"),
    ] {
        let source = json(&(alike("{\"a\":1,\"b\":2}\n") + &late));
        assert_eq!(
            (source.column_names().join(" "), type_names(&source)),
            (names.into(), types.into())
        );
    }
}
