//! What a column makes of a value. A cast would cut, round or respell it without a word, and a row
//! that came back respelled would count as changed for ever.

use std::borrow::Cow;
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, nullif};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use itertools::Itertools;
use rowtide_core::convert::Converted;
use rowtide_core::{ErrorKind, Result, Rule, types};
use uuid::Uuid;

use super::definition::Attribute;
use super::session::Session;
use crate::postgres::values::{Block, Column, Form, UUID, as_array, as_text};

pub(super) const TEXT: u32 = 25;
pub(super) const CHAR: u32 = 1042;
pub(super) const VARCHAR: u32 = 1043;

/// Unlike a cast, it gives NULL for a text that is no value of the type.
const PARSER: &str = "create or replace function pg_temp.rowtide_parse(text, inout anyelement) language plpgsql as $$
    begin $2 := $1;
    exception when data_exception or syntax_error or integrity_constraint_violation then $2 := null;
    end $$";

pub(super) struct ColumnRule {
    pub(super) attribute: Attribute,
    pub(super) session: Weak<Session>,
}

impl ColumnRule {
    /// The values of a query of one column.
    fn select(
        &self,
        before: &str,
        sql: &str,
        parameters: &[&[u8]],
        form: &Form,
    ) -> Result<ArrayRef> {
        let session = self
            .session
            .upgrade()
            .ok_or_else(|| ErrorKind::Internal.error("the write has ended"))?;
        let mut all = Vec::new();
        let mut take =
            |block: Block| form.decode(&block.columns(1)[0], 0).map(|(own, _)| all.push(own));
        let last = session.with(|connection| {
            connection.query(before).and_then(|_| connection.stream(sql, parameters, &mut take))
        })?;
        take(last)?;
        Ok(concat(&all.iter().map(AsRef::as_ref).collect_vec())?)
    }

    /// The values as they would come back, with NULL for those that do not fit.
    fn respelled(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let Attribute { column: Column { modifier, .. }, item, .. } = self.attribute;
        let most = usize::try_from(modifier - 4).ok();
        match (values.data_type(), item) {
            (DataType::List(field), _) => {
                let lists = values.as_list::<i32>();
                let (old, new) = (lists.values(), self.respelled(lists.values())?);
                let is_lost = |(&start, &end): (&i32, &i32)| {
                    (start as usize..end as usize).any(|at| old.is_valid(at) && new.is_null(at))
                };
                let lost: BooleanArray =
                    lists.offsets().iter().tuple_windows().map(is_lost).collect();
                Ok(nullif(
                    &ListArray::try_new(
                        field.clone(),
                        lists.offsets().clone(),
                        new,
                        lists.nulls().cloned(),
                    )?,
                    &lost,
                )?)
            }
            (DataType::Timestamp(..), _) if self.time_step() > 1 => {
                let times = values.as_primitive::<TimestampMicrosecondType>();
                let is_finer =
                    |own: i64| own % self.time_step() != 0 && own.unsigned_abs() < i64::MAX as u64;
                Ok(nullif(values, &BooleanArray::from_unary(times, is_finer))?)
            }
            (DataType::Utf8View, TEXT | VARCHAR) => Ok(each_text(values, |text| {
                (!text.contains('\0')
                    && most.is_none_or(|most| text.len() <= most || text.chars().count() <= most))
                .then_some(text.into())
            })),
            (DataType::Utf8View, CHAR) if most.is_some() => Ok(each_text(values, |text| {
                let text = text.trim_end_matches(' ');
                let padding = most?.checked_sub(text.chars().count())?;
                (!text.contains('\0')).then(|| (text.to_owned() + &" ".repeat(padding)).into())
            })),
            (DataType::Utf8View, UUID) => Ok(each_text(values, |text| {
                let mut buffer = Uuid::encode_buffer();
                let usual = &*Uuid::try_parse(text).ok()?.hyphenated().encode_lower(&mut buffer);
                Some(if usual == text { text.into() } else { usual.to_owned().into() })
            })),
            (DataType::Utf8View, _) if values.null_count() < values.len() => {
                self.ask_server(values)
            }
            _ => Ok(values.clone()),
        }
    }

    fn ask_server(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        let Attribute { column, loose, exact, .. } = &self.attribute;
        let [loose, exact] = [loose, exact].map(|own| {
            if column.data_type().is_nested() { own.trim_end_matches("[]") } else { own }
        });
        let value = match column.modifier {
            -1 => as_text("own"),
            _ => format!("case when own::{exact} = own then concat(own::{exact}) end"),
        };
        let sql = format!(
            "select case when {} then {value} end from (select text, pg_temp.rowtide_parse(text, null::{loose}) own from unnest($1::text[]) text offset 0) parsed",
            is_read_whole(loose)
        );
        let sendable = each_text(texts, |text| (!text.contains('\0')).then_some(text.into()));
        self.select(
            PARSER,
            &sql,
            &[&as_array(&sendable)?],
            &Form::new(&Column { name: String::new(), oid: TEXT, modifier: -1 }, &types::STRING),
        )
    }
}

/// The condition that `own` has all of `text`. Some types drop part of it even as they read it.
fn is_read_whole(type_name: &str) -> &'static str {
    match type_name {
        "name" | "\"char\"" => "concat(own) = text",
        "money" => r"text !~ ('\.\d{' || scale(own::numeric) || '}\d*[1-9]\d*\D*$')",
        "time without time zone" => r"text !~* '\.\d{6}\d*[1-9]|[+-]\d|z'",
        "time with time zone" | "interval" => r"text !~ '\.\d{6}\d*[1-9]'",
        _ => "true",
    }
}

fn each_text(values: &ArrayRef, respell: impl Fn(&str) -> Option<Cow<'_, str>>) -> ArrayRef {
    let texts = values.as_string_view();
    match texts.iter().flatten().all(|text| respell(text).is_some_and(|own| own == text)) {
        true => values.clone(),
        false => Arc::new(texts.iter().map(|text| respell(text?)).collect::<StringViewArray>()),
    }
}

impl Rule for ColumnRule {
    fn type_name(&self) -> &str {
        &self.attribute.declared
    }

    fn time_step(&self) -> i64 {
        u32::try_from(self.attribute.column.modifier)
            .map_or(1, |digits| 10i64.pow(6u32.saturating_sub(digits)))
    }

    fn fit(&self, values: &ArrayRef) -> Result<Converted> {
        let new = self.respelled(values)?;
        let lost = || {
            BooleanBuffer::collect_bool(new.len(), |row| values.is_valid(row) && new.is_null(row))
        };
        Ok(Converted { misfits: (new.null_count() > values.null_count()).then(lost), values: new })
    }

    fn defaults(&self, rows: usize) -> Result<Option<ArrayRef>> {
        let Attribute { column, default: Some(default), exact, .. } = &self.attribute else {
            return Ok(None);
        };
        let form = Form::new(column, &column.data_type());
        let sql = format!(
            "select {} from (select ({default})::{exact} own from generate_series(1, {rows}) offset 0) made",
            form.select("own")
        );
        self.select("", &sql, &[], &form).map(Some)
    }
}
