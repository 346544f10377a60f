//! Opens one record: the converter's wrapper, then Debezium's envelope.

use std::borrow::Cow;
use std::str::FromStr;

use itertools::Itertools;
use rowtide_core::Time;

use crate::text::json::not_an_object;
use crate::values::Form;
use crate::values::json::{Value, members};

/// What a change event does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Create,
    /// A row of a snapshot.
    Read,
    Update,
    Delete,
    Truncate,
}

impl Action {
    const ALL: [Self; 5] = [Self::Create, Self::Read, Self::Update, Self::Delete, Self::Truncate];

    pub(super) fn code(self) -> &'static str {
        ["c", "r", "u", "d", "t"][self as usize]
    }
}

/// A record of a topic.
pub(super) enum Record<'a> {
    Change(Event<'a>),
    /// A heartbeat, transaction marker, schema change or message.
    Notice,
    Tombstone,
}

/// A change to a table. The schema and the images are JSON objects, still as text.
pub(super) struct Event<'a> {
    pub(super) action: Action,
    pub(super) schema: Option<&'a str>,
    pub(super) before: Option<&'a str>,
    pub(super) after: Option<&'a str>,
    pub(super) source: Object<'a>,
}

impl<'a> Record<'a> {
    /// Fails with the reason why the text is no such record.
    pub(super) fn of(text: &'a str) -> Result<Self, String> {
        let (mut envelope, mut schema) = (Object::of(text)?, None);
        if envelope.has("payload") && !envelope.has("op") {
            schema = envelope.object("schema")?;
            let Some(payload) = envelope.object("payload")? else { return Ok(Self::Tombstone) };
            envelope = Object::of(payload)?;
        }
        let action = match envelope.text("op").map(str::trim) {
            Some("m") => return Ok(Self::Notice),
            Some(code) => Action::ALL
                .into_iter()
                .find(|action| action.code().eq_ignore_ascii_case(code))
                .ok_or_else(|| format!("its op `{code}` is none of c, r, u, d, t and m"))?,
            None if envelope.is_notice() => return Ok(Self::Notice),
            None => return Err("it is not a Debezium event, as it has no `op`".into()),
        };
        let source = envelope.object("source")?.map(Object::of).transpose()?.unwrap_or_default();
        let (before, after) = (envelope.object("before")?, envelope.object("after")?);
        Ok(Self::Change(Event { action, schema, before, after, source }))
    }
}

/// The table that events come from.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Origin {
    pub(super) connector: String,
    pub(super) table: String,
}

impl Event<'_> {
    /// When the source made the change. The envelope's own time is only when it was passed on.
    pub(super) fn time(&self) -> Option<Time> {
        let millis = || self.source.number::<i64>("ts_ms")?.checked_mul(1000);
        self.source.number("ts_us").or_else(millis).filter(|&time| time > 0).map(Time)
    }

    pub(super) fn origin(&self) -> Option<Origin> {
        let parts = ["db", "keyspace", "schema", "table"].map(|part| self.source.text(part));
        let table = parts.into_iter().flatten().filter(|part| !part.is_empty()).join(".");
        let connector = self.source.text("connector").unwrap_or_default().to_owned();
        (!table.is_empty() || !connector.is_empty()).then_some(Origin { connector, table })
    }
}

/// A whole number, also after a tool has rewritten it as `5.0`.
pub(super) fn whole<N: FromStr>(text: &str) -> Option<N> {
    let (digits, fraction) = text.split_once('.').unwrap_or((text, ""));
    digits.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

/// The members of a small JSON object.
#[derive(Default)]
pub(super) struct Object<'a>(Vec<(Cow<'a, str>, Value<'a>)>);

impl<'a> Object<'a> {
    pub(super) fn of(text: &'a str) -> Result<Self, String> {
        let members = members(text).map_err(|error| not_an_object(&error))?;
        match members.iter().map(|(key, _)| key).duplicates().next() {
            Some(key) => Err(format!("it has the key `{key}` twice")),
            None => Ok(Self(members)),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(own, _)| own == key)
    }

    fn value(&self, key: &str) -> Option<&Value<'a>> {
        let (_, value) = self.0.iter().find(|(own, _)| own == key)?;
        (value.form != Form::Null).then_some(value)
    }

    /// A member's text, unless it is missing or null.
    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.value(key).map(|value| &*value.text)
    }

    /// A whole number, which some connectors send as a string.
    pub(super) fn number<N: FromStr>(&self, key: &str) -> Option<N> {
        whole(self.text(key)?)
    }

    fn object(&self, key: &str) -> Result<Option<&'a str>, String> {
        match self.value(key) {
            None => Ok(None),
            Some(Value { text: Cow::Borrowed(text), form: Form::Nested })
                if text.starts_with('{') =>
            {
                Ok(Some(text))
            }
            Some(_) => Err(format!("its `{key}` is not an object")),
        }
    }

    fn is_notice(&self) -> bool {
        let is_heartbeat =
            self.has("ts_ms") && self.0.iter().all(|(key, _)| key.starts_with("ts_"));
        let is_marker =
            matches!(self.text("status"), Some("BEGIN" | "END")) && self.has("event_count");
        is_heartbeat || is_marker || (self.has("source") && self.has("ddl"))
    }
}
