//! COPY's three formats: `read` takes them in, and `write` gives them out.

mod read;
mod write;

use rowtide_core::names::fold;
use rowtide_core::{ErrorKind, Result};

pub(crate) use self::read::Incoming;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Text,
    Csv,
    Binary,
}

#[derive(Clone)]
pub(crate) struct CopyFormat {
    pub(crate) kind: Kind,
    delimiter: u8,
    null: String,
    quote: u8,
    escape: u8,
    has_header: bool,
    /// For each byte, whether it can mean more than itself.
    is_special: Box<[bool; 256]>,
}

impl CopyFormat {
    pub(crate) fn of(options: &[(String, String)]) -> Result<Self> {
        let get = |name: &str| {
            options.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
        };
        let refuse = |name: &str| {
            ErrorKind::Unsupported.error(format!(
                "COPY cannot have {} `{}`",
                name.to_uppercase(),
                get(name).unwrap_or_default()
            ))
        };
        let is_taken = |(name, value): &&(String, String)| match name.as_str() {
            "encoding" => ["utf8", "utf-8"].contains(&&*fold(value)),
            name => ["format", "delimiter", "null", "quote", "escape", "header", "freeze"]
                .contains(&name),
        };
        if let Some((name, _)) = options.iter().find(|own| !is_taken(own)) {
            return Err(refuse(name));
        }
        let byte = |name: &str, usual: u8| match get(name).map(str::as_bytes) {
            None => Ok(usual),
            Some(&[own]) if !b"\r\n".contains(&own) => Ok(own),
            Some(_) => Err(refuse(name)),
        };
        let (kind, delimiter, null) = match get("format").map(fold).as_deref() {
            None | Some("text") => (Kind::Text, b'\t', "\\N"),
            Some("csv") => (Kind::Csv, b',', ""),
            Some("binary") => (Kind::Binary, 0, ""),
            Some(_) => return Err(refuse("format")),
        };
        let has_header = match get("header").map(fold).as_deref() {
            None | Some("false" | "off" | "0") => false,
            Some("true" | "on" | "1") if kind != Kind::Binary => true,
            Some(_) => return Err(refuse("header")),
        };
        let (delimiter, quote) = (byte("delimiter", delimiter)?, byte("quote", b'"')?);
        if delimiter == quote || delimiter == b'\\' || delimiter.is_ascii_alphanumeric() {
            return Err(refuse("delimiter"));
        }
        let escape = byte("escape", quote)?;
        let special = [delimiter, quote, escape, b'\\', b'\r', b'\n'];
        Ok(Self {
            is_special: Box::new(std::array::from_fn(|own| special.contains(&(own as u8)))),
            kind,
            delimiter,
            null: get("null").unwrap_or(null).into(),
            quote,
            escape,
            has_header,
        })
    }
}
