//! How a column's values are sent, and how they become the text that the value parsers read.

use arrow::datatypes::{DataType, Field};
use indexmap::IndexMap;
use itertools::Itertools;
use rowtide_core::types::{self, BINARY, STRING};

use super::decimal;
use super::time::Temporal;
use crate::text::grid::{Respelled, Unreadable};
use crate::values::json::{self, Value};
use crate::values::{Cell, Form, base64};

pub(super) enum Encoding {
    /// JSON says it as it is.
    Plain(DataType),
    Bytes,
    Decimal {
        scale: i32,
        data_type: DataType,
    },
    VariableDecimal,
    Temporal(Temporal),
    Array(Box<Encoding>),
    Map(Box<Encoding>, Box<Encoding>),
    Struct(IndexMap<String, Encoding>),
    /// Without a schema, a count of unknown units or ISO text.
    SomeTimestamp,
    /// Without a schema, a JSON number, digits, a decimal with its scale, or base64 without one.
    SomeNumber(Strings),
    /// Without a schema, base64 or hexadecimal.
    SomeBytes(Strings),
}

/// What a column's strings rule out. A connector spells all of a column in one way.
#[derive(Clone, Copy, Default)]
pub(super) struct Strings {
    not_base64: bool,
    not_hex: bool,
}

impl Strings {
    pub(super) fn observe(&mut self, text: &str) {
        // A value that is valid in neither spelling proves nothing.
        let is_base64 = || base64::bytes(text).is_some();
        let is_other = || text.parse::<f64>().is_ok() || is_hex(text);
        self.not_base64 = self.not_base64 || (is_other() && !is_base64());
        self.not_hex = self.not_hex || (!is_hex(text) && is_base64());
    }

    fn could_be_base64(self, text: &str) -> bool {
        !self.not_base64 && !text.is_empty() && base64::bytes(text).is_some()
    }

    fn could_be_hex(self, text: &str) -> bool {
        !self.not_hex && is_hex(text)
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.not_base64 |= other.not_base64;
        self.not_hex |= other.not_hex;
    }
}

/// Debezium writes its hexadecimal in lower case.
fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl Encoding {
    /// What values without a schema can be, if their column has this type.
    pub(super) fn implied(data_type: &DataType, strings: Strings) -> Self {
        let inner = |field: &Field| Self::implied(field.data_type(), Strings::default());
        match data_type {
            DataType::Date32 => Self::Temporal(Temporal::DAYS),
            DataType::Timestamp(..) => Self::SomeTimestamp,
            DataType::BinaryView => Self::SomeBytes(strings),
            number if number.is_numeric() => Self::SomeNumber(strings),
            DataType::List(element) => Self::Array(inner(element).into()),
            DataType::Map(entries, _) if let Some((_, value)) = types::map_fields(entries) => {
                Self::Map(Self::Plain(STRING).into(), inner(value).into())
            }
            DataType::Struct(fields) => Self::Struct(
                fields.iter().map(|field| (field.name().clone(), inner(field))).collect(),
            ),
            other => Self::Plain(other.clone()),
        }
    }

    /// The type of a new column, unless only its values can tell.
    pub(super) fn data_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Plain(data_type) | Self::Decimal { data_type, .. } => data_type.clone(),
            Self::Bytes => BINARY,
            Self::Temporal(temporal) => temporal.data_type(),
            Self::Array(element) => types::array(element.data_type()?),
            Self::Map(key, value) => types::map(key.data_type()?, value.data_type()?),
            Self::Struct(members) if !members.is_empty() => {
                let field =
                    |(name, own): (&String, &Self)| Some(Field::new(name, own.data_type()?, true));
                DataType::Struct(members.iter().map(field).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    pub(super) fn is_plain(&self) -> bool {
        match self {
            Self::Plain(_) => true,
            Self::Array(element) => element.is_plain(),
            Self::Struct(members) => members.values().all(Self::is_plain),
            _ => false,
        }
    }

    /// A value of another form than the encoding has is left for the parser to judge.
    pub(super) fn decode(&self, cell: Cell) -> Respelled {
        let spelled = |form, text: String| Some(Value { text: text.into(), form });
        let number = |digits: Result<String, &str>| Ok(spelled(Form::Native, digits?));
        match (self, cell.form) {
            (_, Form::Null | Form::Absent) => Ok(None),
            (Self::Bytes, Form::String) => base64::respelled(cell),
            (Self::Decimal { scale, .. }, Form::String) => {
                number(decimal::digits(cell.text, *scale))
            }
            (Self::VariableDecimal | Self::SomeNumber(_), Form::Nested) => {
                number(decimal::variable_digits(cell.text))
            }
            (Self::Temporal(temporal), _) => {
                Ok(temporal.text(cell)?.and_then(|text| spelled(Form::String, text)))
            }
            (Self::SomeTimestamp, Form::Native) => {
                let doubt = "it could count milliseconds, microseconds or nanoseconds";
                let fault = without_schema(doubt, "time.precision.mode=isostring");
                Err(Unreadable { wider_type: DataType::Int64, ..fault })
            }
            (Self::SomeNumber(strings), Form::String)
                if strings.could_be_base64(cell.text) && cell.text != "Infinity" =>
            {
                let doubt = "it could be a decimal in base64, whose scale is unknown";
                Err(without_schema(doubt, "value.converter.decimal.format=NUMERIC"))
            }
            (Self::SomeBytes(strings), Form::String) if strings.could_be_base64(cell.text) => {
                match strings.could_be_hex(cell.text) {
                    true => {
                        Err(without_schema("it could be base64 or hexadecimal", "a text column"))
                    }
                    false => base64::respelled(cell),
                }
            }
            (Self::Array(_) | Self::Map(..) | Self::Struct(_), Form::Nested)
                if !self.is_plain() =>
            {
                Ok(self.nested(cell.text)?.and_then(|text| spelled(Form::Nested, text)))
            }
            _ => Ok(None),
        }
    }

    fn nested(&self, text: &str) -> Result<Option<String>, Unreadable> {
        let mut parts = Vec::new();
        match (self, text.starts_with('[')) {
            (Self::Array(element), true) => {
                for value in json::elements(text)? {
                    parts.push(element.json(&value)?);
                }
                return Ok(Some(format!("[{}]", parts.join(","))));
            }
            // A map whose keys are not strings is sent as an array of pairs.
            (Self::Map(keys, values), true) => {
                for pair in json::elements(text)? {
                    let pair = json::elements(&pair.text)?.into_iter().collect_tuple();
                    let (key, value) = pair.ok_or("it is not a map's keys and values")?;
                    let key = keys.decode(key.cell())?.unwrap_or(key);
                    parts.push(format!("{}:{}", quoted(&key.text), values.json(&value)?));
                }
            }
            (Self::Map(_, values), false) => {
                for (key, value) in json::members(text)? {
                    parts.push(format!("{}:{}", quoted(&key), values.json(&value)?));
                }
            }
            (Self::Struct(members), false) => {
                let unknown = Self::Plain(STRING);
                for (key, value) in json::members(text)? {
                    let in_any_case = || members.iter().find(|m| m.0.eq_ignore_ascii_case(&key));
                    let member = members.get_key_value(&*key).or_else(in_any_case);
                    let value = member.map_or(&unknown, |(_, own)| own).json(&value)?;
                    parts.push(format!("{}:{value}", quoted(&key)));
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(format!("{{{}}}", parts.join(","))))
    }

    /// The JSON text of a decoded value inside another.
    fn json(&self, value: &Value) -> Result<String, Unreadable> {
        let decoded = self.decode(value.cell());
        // The type that would hold a part is not one that would hold the whole.
        let decoded = decoded.map_err(|fault| Unreadable { wider_type: STRING, ..fault })?;
        let value = decoded.as_ref().unwrap_or(value);
        Ok(match value.form {
            Form::Null => "null".into(),
            Form::String => quoted(&value.text),
            _ => value.text.to_string(),
        })
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn without_schema(doubt: &str, other_fix: &str) -> Unreadable {
    let fix = "value.converter.schemas.enable=true";
    format!("the event has no schema, so {doubt}; use {fix}, or {other_fix}").into()
}
