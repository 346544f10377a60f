//! Reads the schema that Kafka Connect's JSON converter sends with each event.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use indexmap::IndexMap;
use rowtide_core::types::{self, STRING};
use serde::Deserialize;

use super::encoding::Encoding;
use super::time::Temporal;
use crate::limits::MAX_NESTING;
use crate::values::json::describe;

/// The encoding of each of a row's columns.
pub(super) type RowSchema = IndexMap<String, Encoding>;

/// The schemas of a block's events, by their text. Most blocks repeat one.
#[derive(Default)]
pub(super) struct Schemas<'a>(Vec<(&'a str, RowSchema)>);

impl<'a> Schemas<'a> {
    pub(super) fn get(&mut self, text: &'a str) -> Result<&RowSchema, String> {
        let at = self.0.iter().rposition(|(own, _)| *own == text).unwrap_or(self.0.len());
        if at == self.0.len() {
            let schema = row_schema(text).map_err(|why| format!("its schema is not valid: {why}"));
            self.0.push((text, schema?));
        }
        Ok(&self.0[at].1)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &RowSchema> {
        self.0.iter().map(|(_, schema)| schema)
    }
}

fn row_schema(text: &str) -> Result<RowSchema, String> {
    let envelope: Node = serde_json::from_str(text).map_err(|error| describe(&error))?;
    let image = envelope.fields.iter().find(|node| node.field == "after" || node.field == "before");
    image.ok_or("it describes neither `before` nor `after`")?.members(0)
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Node {
    #[serde(rename = "type")]
    kind: String,
    /// The logical type.
    name: Option<String>,
    /// The name that this has within a struct.
    field: String,
    parameters: HashMap<String, serde_json::Value>,
    fields: Vec<Node>,
    items: Option<Box<Node>>,
    keys: Option<Box<Node>>,
    values: Option<Box<Node>>,
}

impl Node {
    fn members(&self, depth: usize) -> Result<RowSchema, String> {
        let member = |node: &Node| Ok((node.field.trim().to_owned(), node.encoding(depth)?));
        self.fields.iter().map(member).collect()
    }

    fn encoding(&self, depth: usize) -> Result<Encoding, String> {
        if depth > MAX_NESTING {
            return Err(format!("it is nested more than {MAX_NESTING} levels deep"));
        }
        let name = self.name.as_deref().unwrap_or_default();
        if let Some(temporal) = Temporal::named(name) {
            return Ok(Encoding::Temporal(temporal));
        }
        let inner = |node: &Option<Box<Node>>| match node {
            Some(node) => node.encoding(depth + 1).map(Box::new),
            None => Err(format!("`{}` does not say what it holds", self.field)),
        };
        Ok(match self.kind.as_str() {
            _ if name == "org.apache.kafka.connect.data.Decimal" => self.decimal()?,
            _ if name == "io.debezium.data.VariableScaleDecimal" => Encoding::VariableDecimal,
            "boolean" => Encoding::Plain(DataType::Boolean),
            "int8" => Encoding::Plain(DataType::Int8),
            "int16" => Encoding::Plain(DataType::Int16),
            "int32" => Encoding::Plain(DataType::Int32),
            "int64" => Encoding::Plain(DataType::Int64),
            "float" | "float32" => Encoding::Plain(DataType::Float32),
            "double" | "float64" => Encoding::Plain(DataType::Float64),
            "string" => Encoding::Plain(STRING),
            "bytes" => Encoding::Bytes,
            "array" => Encoding::Array(inner(&self.items)?),
            "map" => Encoding::Map(inner(&self.keys)?, inner(&self.values)?),
            "struct" => Encoding::Struct(self.members(depth + 1)?),
            other => return Err(format!("`{other}` is not a type of Kafka Connect")),
        })
    }

    fn decimal(&self) -> Result<Encoding, String> {
        let parameter =
            |name| self.parameters.get(name)?.to_string().trim_matches('"').parse().ok();
        let scale: i32 =
            parameter("scale").ok_or_else(|| format!("decimal `{}` has no scale", self.field))?;
        let precision = parameter("connect.decimal.precision").unwrap_or(38).max(scale).max(1);
        let digits = u8::try_from(precision).ok().zip(i8::try_from(scale).ok());
        let data_type = digits.and_then(|(p, s)| types::storable(&DataType::Decimal256(p, s)));
        Ok(Encoding::Decimal { scale, data_type: data_type.unwrap_or(STRING) })
    }
}
