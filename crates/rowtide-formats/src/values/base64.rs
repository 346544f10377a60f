//! Bytes as JSON from Kafka Connect and SQL Server has them.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::json::Value;
use super::{Cell, Form};
use crate::text::grid::Respelled;

pub(crate) fn bytes(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

/// A string of base64 in the hexadecimal that binary columns read.
pub(crate) fn respelled(cell: Cell) -> Respelled {
    if cell.form != Form::String || cell.text.starts_with("\\x") {
        return Ok(None);
    }
    let bytes = bytes(cell.text).ok_or("it is not base64")?;
    Ok(Some(Value { text: format!("\\x{}", hex::encode(bytes)).into(), form: Form::String }))
}
