//! Puts a client's values into a parsed statement, as literals. They never pass through SQL text.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, ExactNumberInfo, Expr, TimezoneInfo, Value, visit_expressions,
    visit_expressions_mut,
};
use rowtide_core::{Error, ErrorKind, Result, types};
use rowtide_db::postgres::values::{
    Cell, Column, NUMERIC, Parts, TYPES, array_items, from_binary, item_of, items, printer,
};

use super::Sql;
use crate::catalog::type_named;

const OID: u32 = 26;
const JSONB: u32 = 3802;

fn number_of(expr: &Expr) -> Option<usize> {
    let Expr::Value(own) = expr else { return None };
    let Value::Placeholder(name) = &own.value else { return None };
    name.strip_prefix('$')?.parse::<u16>().ok()?.checked_sub(1).map(usize::from)
}

/// Rewrites `x = ANY(list)` and `x <> ALL(list)`, if `with` gives another form for `x`, the list and whether it is negated.
fn rewrite_membership(expr: &mut Expr, with: impl FnOnce(&Expr, &Expr, bool) -> Option<Expr>) {
    let rewritten = match &*expr {
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => with(left, right, false),
        Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => with(left, right, true),
        _ => None,
    };
    rewritten.into_iter().for_each(|own| *expr = own);
}

impl Sql {
    pub(crate) fn parameter_count(&self) -> usize {
        let mut count = 0;
        let _ = visit_expressions(&*self.syntax, |own| {
            count = count.max(number_of(own).map_or(0, |own| own + 1));
            ControlFlow::<()>::Continue(())
        });
        count
    }

    /// The types of its parameters, where `given` has 0 or ends. `infer` gives those of a statement's.
    pub(crate) fn parameter_types(
        &self,
        given: &[u32],
        infer: impl FnOnce(Self) -> Result<HashMap<String, DataType>>,
    ) -> Result<Vec<u32>> {
        let (mut sql, mut lists, mut all) = (self.clone(), BTreeSet::new(), given.to_vec());
        all.resize(given.len().max(self.parameter_count()), 0);
        let _ = visit_expressions(&*self.syntax, |own| {
            if let Expr::Cast { expr, data_type, .. } = own
                && let Some(at) = number_of(expr).filter(|&at| all[at] == 0)
            {
                all[at] = type_named(&data_type.to_string()).unwrap_or(0);
            }
            ControlFlow::<()>::Continue(())
        });
        if !all.contains(&0) {
            return Ok(all);
        }
        let _ = visit_expressions_mut(&mut *sql.syntax, |own| {
            rewrite_membership(own, |left, right, _| {
                lists.insert(number_of(right)?);
                Some(Expr::BinaryOp {
                    left: Box::new(left.clone()),
                    op: BinaryOperator::Eq,
                    right: Box::new(right.clone()),
                })
            });
            ControlFlow::<()>::Continue(())
        });
        let inferred = infer(sql)?;
        for (at, oid) in all.iter_mut().enumerate().filter(|(_, oid)| **oid == 0) {
            let own = inferred
                .get(&format!("${}", at + 1))
                .and_then(types::storable)
                .unwrap_or(types::STRING);
            *oid = crate::values::column(
                "",
                &if lists.contains(&at) { types::array(own) } else { own },
            )
            .oid;
        }
        Ok(all)
    }

    pub(crate) fn bind(&mut self, values: &[Expr]) {
        let _ = visit_expressions_mut(&mut *self.syntax, |own| {
            if let Some(value) = number_of(own).and_then(|at| values.get(at)) {
                *own = value.clone();
            }
            // As a list, they can be looked up in an index.
            rewrite_membership(own, |left, right, negated| {
                let list = match right {
                    Expr::Array(own) => own.elem.clone(),
                    Expr::Value(own) if let Value::SingleQuotedString(text) = &own.value => {
                        items(text)?
                            .iter()
                            .map(|own| literal(own.as_deref(), 0).ok())
                            .collect::<Option<_>>()?
                    }
                    _ => return None,
                };
                Some(match list.is_empty() {
                    true => Expr::value(Value::Boolean(negated)),
                    false => Expr::InList { expr: Box::new(left.clone()), list, negated },
                })
            });
            ControlFlow::<()>::Continue(())
        });
    }
}

fn sql_type(oid: u32) -> Option<ast::DataType> {
    use ast::DataType::*;
    Some(match oid {
        16 => Boolean,
        17 => Bytea,
        20 | OID => BigInt(None),
        21 => SmallInt(None),
        23 => Int(None),
        700 => Real,
        701 => DoublePrecision,
        1082 => Date,
        1114 => Timestamp(None, TimezoneInfo::None),
        1184 => Timestamp(None, TimezoneInfo::Tz),
        NUMERIC => Numeric(ExactNumberInfo::None),
        _ => return None,
    })
}

fn cast(value: Value, data_type: ast::DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(Expr::value(value)), data_type, format: None }
}

/// What stands for a value of this type while a statement is only described.
pub(crate) fn example(oid: u32) -> Expr {
    match item_of(oid) {
        Some(item) => list(vec![example(item)]),
        None => cast(Value::Null, sql_type(oid).unwrap_or(ast::DataType::Text)),
    }
}

fn list(elem: Vec<Expr>) -> Expr {
    Expr::Array(ast::Array { elem, named: false })
}

fn invalid(oid: u32) -> Error {
    let name = TYPES
        .iter()
        .find(|(own, array, _)| [*own, *array].contains(&oid))
        .map_or_else(|| oid.to_string(), |(.., name)| (*name).into());
    ErrorKind::BadInput
        .error(format!("a parameter cannot be read as type {name}"))
        .with_code("22P02")
}

/// A text whose type has no match here is read as whatever it meets, like one in quotes.
fn literal(text: Option<&str>, oid: u32) -> Result<Expr> {
    let Some(text) = text else {
        return Ok(if oid == NUMERIC {
            Expr::value(Value::Null)
        } else {
            sql_type(oid).map_or(Expr::value(Value::Null), |own| cast(Value::Null, own))
        });
    };
    Ok(match sql_type(oid) {
        Some(ast::DataType::Bytea) => {
            let digits = text
                .strip_prefix("\\x")
                .filter(|own| hex::decode(own).is_ok())
                .ok_or_else(|| invalid(oid))?;
            Expr::value(Value::HexStringLiteral(digits.into()))
        }
        Some(ast::DataType::Numeric(_)) if let Some(number) = exact_number(text) => number,
        None | Some(ast::DataType::Numeric(_)) => {
            Expr::value(Value::SingleQuotedString(text.into()))
        }
        Some(own) => cast(Value::SingleQuotedString(text.into()), own),
    })
}

/// A decimal with just the digits of this text, so that it neither rounds nor divides as a whole number.
fn exact_number(text: &str) -> Option<Expr> {
    let (sign, text) = text.strip_prefix('-').map_or(("", text), |own| ("-", own));
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (digits, places) = (
        format!("{whole}{fraction}"),
        fraction.len() as i64 - i64::from(exponent.parse::<i8>().ok()?),
    );
    if digits.is_empty() || !digits.bytes().all(|own| own.is_ascii_digit()) {
        return None;
    }
    let width = places.unsigned_abs() as usize;
    if places > 0 {
        let digits = format!("{digits:0>width$}");
        let (whole, fraction) = digits.split_at(digits.len() - width);
        let whole = whole.trim_start_matches('0');
        return Some(Expr::value(Value::Number(format!("{sign}{whole:0>1}.{fraction}"), false)));
    }
    let number = Value::Number(format!("{sign}{digits}{}", "0".repeat(width)), false);
    let precision = ExactNumberInfo::PrecisionAndScale((digits.len() + width) as u64, 0);
    Some(cast(number, ast::DataType::Decimal(precision)))
}

/// One parameter as a client has sent it.
pub(crate) fn value(bytes: Cell, oid: u32, is_binary: bool) -> Result<Expr> {
    let Some(bytes) = bytes else { return literal(None, oid) };
    let text = || {
        std::str::from_utf8(bytes)
            .map_err(|_| ErrorKind::BadInput.error("a parameter is not UTF-8").with_code("22021"))
    };
    match (item_of(oid), is_binary) {
        (None, false) => literal(Some(text()?), oid),
        (Some(item), false) => items(text()?)
            .ok_or_else(|| invalid(oid))?
            .iter()
            .map(|own| literal(own.as_deref(), item))
            .collect::<Result<_>>()
            .map(list),
        (Some(item), true) => array_items(bytes)
            .ok_or_else(|| invalid(oid))?
            .into_iter()
            .map(|own| value(own, item, true))
            .collect::<Result<_>>()
            .map(list),
        (None, true) => {
            literal(Some(&binary_as_text(bytes, oid).ok_or_else(|| invalid(oid))?), oid)
        }
    }
}

fn binary_as_text(bytes: &[u8], oid: u32) -> Option<String> {
    let column = Column { name: String::new(), oid, modifier: -1 };
    let to = match oid {
        OID => return Some(u32::from_be_bytes(bytes.try_into().ok()?).to_string()),
        // After its version.
        JSONB => return String::from_utf8(bytes.get(1..)?.into()).ok(),
        NUMERIC => DataType::Decimal128(
            38,
            i8::try_from(Parts(bytes.get(6..)?).i16()).ok().filter(|own| (0..=38).contains(own))?,
        ),
        // Of `name`.
        _ if oid == 19 || TYPES.iter().any(|(own, ..)| *own == oid) => column.data_type(),
        _ => return None,
    };
    let (values, mut text) =
        (from_binary(&[Some(bytes)], &column, &to).ok().filter(|own| own.is_valid(0))?, Vec::new());
    printer(&values).ok()?(0, &mut text);
    String::from_utf8(text).ok()
}
