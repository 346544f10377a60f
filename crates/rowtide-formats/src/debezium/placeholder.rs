//! Knows the value that a connector sends in place of a large one that did not change.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;

use crate::values::{Cell, Form};

const TEXT: &str = "__debezium_unavailable_value";

/// The version 3 UUID of that text, for arrays of UUIDs.
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// As text, as bytes in either spelling, and as an hstore in a JSON string.
static STRINGS: LazyLock<[String; 4]> =
    LazyLock::new(|| [TEXT.into(), BASE64_STANDARD.encode(TEXT), hex::encode(TEXT), hstore()]);

/// As a map, and as arrays of integers, UUIDs, text and bytes.
static NESTED: LazyLock<Vec<String>> = LazyLock::new(|| {
    let elements = [UUID].into_iter().chain(STRINGS[..3].iter().map(String::as_str));
    let arrays = elements.map(|element| format!("[\"{element}\"]"));
    [hstore(), format!("[{}]", TEXT.bytes().join(","))].into_iter().chain(arrays).collect()
});

fn hstore() -> String {
    format!("{{\"{TEXT}\":\"{TEXT}\"}}")
}

pub(super) fn is_placeholder(cell: Cell) -> bool {
    let signs = || cell.text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    match cell.form {
        _ if cell.text.len() < TEXT.len() => false,
        Form::String => STRINGS.iter().any(|form| form == cell.text),
        Form::Nested => NESTED.iter().any(|form| signs().eq(form.bytes())),
        _ => false,
    }
}
