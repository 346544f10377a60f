//! What is written reads back as the same values.

use std::error::Error;
use std::io;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use itertools::Itertools;
use rand::prelude::*;
use rowtide_core::source::Task;
use rowtide_formats::{Format, open_reader, write};

use crate::support::*;

const FORMATS: [Format; 5] =
    [Format::Csv, Format::Tsv, Format::Json, Format::Parquet, Format::Arrow];

const TYPES: &str = "string string binary boolean byte long float double decimal(38,10) \
    decimal(5,3) date timestamp timestamp_ntz array<double> map<string,binary> map<long,string> \
    struct<a:date,b:array<string>>";

const PIECES: [&str; 22] = [
    "",
    " ",
    ",",
    ";",
    "\t",
    "|",
    "\"",
    "\n",
    "\r",
    "\\",
    "#",
    "é",
    "\u{feff}",
    "a",
    "007",
    "12",
    "1.234",
    "NaN",
    "null",
    "true",
    "2024-01-31",
    "{}",
];

fn text(rng: &mut StdRng) -> String {
    (0..rng.random_range(1..4)).map(|_| *PIECES.choose(rng).unwrap()).collect()
}

fn double(rng: &mut StdRng) -> f64 {
    let special = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 1.234, 1e23, 5e-324];
    let any = f64::from_bits(rng.random_range(0..f64::INFINITY.to_bits()));
    *[*special.choose(rng).unwrap(), any, rng.random::<f32>().into()].choose(rng).unwrap()
}

fn values<A: FromIterator<Option<T>> + Array + 'static, T>(
    rows: usize,
    rng: &mut StdRng,
    value: impl Fn(&mut StdRng) -> T,
) -> ArrayRef {
    Arc::new((0..rows).map(|_| rng.random_bool(0.8).then(|| value(rng))).collect::<A>())
}

fn array(data_type: &DataType, rows: usize, rng: &mut StdRng) -> ArrayRef {
    let nulls = Some((0..rows).map(|_| rng.random_bool(0.8)).collect::<NullBuffer>());
    let offsets = OffsetBuffer::<i32>::from_lengths((0..rows).map(|_| rng.random_range(0..3)));
    let items = offsets[rows] as usize;
    let array = match data_type {
        DataType::Utf8View | DataType::BinaryView => values::<StringViewArray, _>(rows, rng, text),
        DataType::Boolean => values::<BooleanArray, bool>(rows, rng, |rng| rng.random()),
        DataType::Int8 => values::<Int8Array, i8>(rows, rng, |rng| rng.random()),
        DataType::Int64 => values::<Int64Array, i64>(rows, rng, |rng| rng.random()),
        DataType::Float32 | DataType::Float64 => values::<Float64Array, _>(rows, rng, double),
        DataType::Date32 => {
            values::<Int32Array, i32>(rows, rng, |rng| rng.random_range(-900_000..4_000_000))
        }
        DataType::Timestamp(..) => {
            values::<Int64Array, _>(rows, rng, |rng| rng.random::<i64>() >> 5)
        }
        DataType::Decimal128(precision, _) => {
            let most = 10i128.pow((*precision).into()) - 1;
            let array =
                values::<Decimal128Array, i128>(rows, rng, |rng| rng.random_range(-most..=most));
            make_array(array.to_data().into_builder().data_type(data_type.clone()).build().unwrap())
        }
        DataType::List(element) => {
            let elements = array(element.data_type(), items, rng);
            Arc::new(ListArray::new(element.clone(), offsets, elements, nulls))
        }
        DataType::Map(entries, _) => {
            let (key, value) = rowtide_core::types::map_fields(entries).unwrap();
            let keys =
                cast(&Int64Array::from_iter_values(0..items as i64), key.data_type()).unwrap();
            let columns = vec![keys, array(value.data_type(), items, rng)];
            let pairs = StructArray::new([key.clone(), value.clone()].into(), columns, None);
            Arc::new(MapArray::new(entries.clone(), offsets, pairs, nulls, false))
        }
        DataType::Struct(fields) => {
            let members = fields.iter().map(|field| array(field.data_type(), rows, rng)).collect();
            Arc::new(StructArray::new(fields.clone(), members, nulls))
        }
        other => panic!("no values of {other}"),
    };
    cast(&array, data_type).unwrap()
}

fn table(columns: Vec<ArrayRef>) -> RecordBatch {
    let names = (0..).map(|number| format!("c {number}"));
    RecordBatch::try_from_iter_with_nullable(
        names.zip(columns).map(|(name, array)| (name, array, true)),
    )
    .unwrap()
}

#[test]
fn random_tables_read_back_into_their_types() {
    for seed in 0..150 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (width, rows) = (rng.random_range(1..5), rng.random_range(1..40));
        let types = named(TYPES).choose_multiple(rng, width).cloned().collect_vec();
        let batch = table(types.iter().map(|data_type| array(data_type, rows, rng)).collect());
        let parts = [batch.slice(0, rows / 2), batch.slice(rows / 2, rows - rows / 2)];
        for format in FORMATS {
            let options = options(|o| o.format = Some(format));
            let bytes = written(format, batch.schema(), &parts);
            let chunks = chunks(&open_reader("out", &*bytes, &options).unwrap(), &types).unwrap();
            for (position, expected) in batch.columns().iter().enumerate() {
                let parts =
                    chunks.iter().map(|chunk| chunk.columns[position].as_ref()).collect_vec();
                let found =
                    cast(&arrow::compute::concat(&parts).unwrap(), &types[position]).unwrap();
                assert_eq!(&found, expected, "seed {seed}, {format:?}");
            }
        }
    }
}

#[test]
fn text_that_looks_like_something_else_loads_as_text() {
    let texts = ["12", "1e5", "true", "NaN", "2024-01-31", "01/02/2024", "1,5", " 1", ""];
    let batch = table(texts.map(|text| Arc::new(StringViewArray::from(vec![text])) as _).into());
    for format in [Format::Csv, Format::Tsv] {
        let source =
            input("out", written(format, batch.schema(), std::slice::from_ref(&batch))).unwrap();
        assert_eq!(type_names(&source), ["string"; 9].join(" "));
        assert_eq!(rows(&source), [texts.join("|")]);
    }
}

#[test]
fn text_output_is_plain() {
    let batch = table(vec![
        Arc::new(Float64Array::from(vec![Some(1.5), Some(f64::NAN), None])),
        Arc::new(StringViewArray::from(vec![Some("a \"b\""), None, Some("")])),
    ]);
    let text = |format| {
        String::from_utf8(written(format, batch.schema(), std::slice::from_ref(&batch))).unwrap()
    };
    assert_eq!(text(Format::Csv), "c 0,c 1\n1.5,\"a \"\"b\"\"\"\nNaN,\n,\"\"\n");
    let lines = [
        r#"{"c 0":1.5,"c 1":"a \"b\""}"#,
        r#"{"c 0":"NaN","c 1":null}"#,
        r#"{"c 0":null,"c 1":""}"#,
    ];
    assert_eq!(text(Format::Json), lines.join("\n") + "\n");
}

#[test]
fn an_empty_table_keeps_its_columns() {
    let schema = table(vec![Arc::new(Int64Array::from(vec![1]))]).schema();
    for format in [Format::Csv, Format::Parquet, Format::Arrow] {
        let source = input("out", written(format, schema.clone(), &[])).unwrap();
        assert_eq!((source.column_names(), rows(&source).len()), (&["c 0".to_owned()][..], 0));
    }
    assert!(
        write(
            Format::Xlsx,
            Arc::new(Schema::empty()),
            Box::new(std::iter::empty()),
            &mut Vec::new()
        )
        .is_err()
    );
}

#[test]
fn a_broken_pipe_is_the_direct_cause() {
    let batch = table(vec![Arc::new(Int64Array::from(vec![1]))]);
    for format in FORMATS {
        let (_, mut pipe) = io::pipe().unwrap();
        let task: Task<_> = Box::new(|| Ok(batch.clone()));
        let error =
            write(format, batch.schema(), Box::new([task].into_iter()), &mut pipe).unwrap_err();
        let cause = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!(cause.kind(), io::ErrorKind::BrokenPipe);
    }
}
