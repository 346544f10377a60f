//! Parses JSON text into arrays, maps and structs, with the same care for each value inside.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use itertools::Itertools;
use rowtide_core::types::{self, STRING};
use rowtide_core::{ErrorKind, Result};

use super::column::{self, Column, Parsed};
use super::json::{self, Value};
use super::scalar::{Fault, Reader};
use super::{Cell, Form, common_type};

pub(super) fn parse(cells: &[Cell], reader: Reader) -> Result<Parsed> {
    // A column's conventions come from its own cells, not from the values inside them.
    let reader = Reader { conventions: reader.rules.stated, ..reader };
    let mut column = Column { reader, faults: Vec::new() };
    let array = match reader.wanted {
        DataType::List(element) => column.lists(cells, element)?,
        DataType::Map(entries, _) => column.maps(cells, entries)?,
        DataType::Struct(fields) => column.structs(cells, fields)?,
        other => return Err(ErrorKind::Internal.error(format!("{other} is not a nested type"))),
    };
    column.faults.sort_by_key(|(row, _)| *row);
    column.faults.dedup_by_key(|(row, _)| *row);
    Ok(Parsed { array, faults: column.faults })
}

impl Column<'_> {
    fn lists(&mut self, cells: &[Cell], element: &FieldRef) -> Result<ArrayRef> {
        let rows = self.split(cells, |text| json::elements(text).map_err(malformed));
        let elements = self.inner(flattened(&rows), element.data_type(), types::array)?;
        let (offsets, nulls) = (offsets(&rows), self.validity(&rows));
        Ok(Arc::new(ListArray::try_new(element.clone(), offsets, elements, nulls)?))
    }

    fn maps(&mut self, cells: &[Cell], entries: &FieldRef) -> Result<ArrayRef> {
        let (key, value) = types::map_fields(entries)
            .ok_or_else(|| ErrorKind::Internal.error("a map has no key and value"))?;
        let (key_type, value_type) = (key.data_type(), value.data_type());
        let reader = self.reader;
        // Keys cannot be NULL, so a map with a faulty key has to be dropped before it is built.
        let rows = self.split(cells, |text| {
            let members = json::members(text).map_err(malformed)?.into_iter();
            let pairs = members.map(|(text, value)| (Value { text, form: Form::Native }, value));
            let pairs = pairs.collect_vec();
            let keys = pairs.iter().map(|(key, _)| key.cell()).collect_vec();
            let keys = column::parse(keys.into_iter(), Reader { wanted: key_type, ..reader });
            if !keys.is_ok_and(|keys| keys.array.null_count() == 0) {
                let wider_type = types::map(STRING, value_type.clone());
                return Err(Fault::misfit("a key is of another type", wider_type));
            }
            match pairs.iter().map(|(key, _)| &key.text).duplicates().next() {
                Some(key) => Err(repeated(key)),
                None => Ok(pairs),
            }
        });
        let keys = flattened(&rows).map(|(row, (key, _))| (row, key));
        let keys = self.inner(keys, key_type, |_| STRING)?;
        let values = flattened(&rows).map(|(row, (_, value))| (row, value));
        let values = self.inner(values, value_type, |wider| types::map(key_type.clone(), wider))?;
        let fields = Fields::from([key.clone(), value.clone()]);
        let pairs = StructArray::try_new(fields, vec![keys, values], None)?;
        let (offsets, nulls) = (offsets(&rows), self.validity(&rows));
        Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?))
    }

    fn structs(&mut self, cells: &[Cell], fields: &Fields) -> Result<ArrayRef> {
        let wanted = self.reader.wanted;
        let rows = self.split(cells, |text| in_field_order(text, fields, wanted));
        let members = fields.iter().enumerate().map(|(index, field)| {
            let values = rows.iter().map(|members| members.as_ref()?[index].as_ref());
            let values = values.map(|value| value.unwrap_or(&Value::NULL));
            let widen = |wider| with_field(wanted, field.name(), wider);
            self.inner(values.enumerate(), field.data_type(), widen)
        });
        let members = members.collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new(fields.clone(), members, self.validity(&rows))?))
    }

    /// Takes each cell apart. A NULL or faulty cell has no parts.
    fn split<'a, T>(
        &mut self,
        cells: &[Cell<'a>],
        split: impl Fn(&'a str) -> Result<Vec<T>, Fault>,
    ) -> Vec<Option<Vec<T>>> {
        let rows = cells.iter().enumerate();
        rows.map(|(row, &cell)| self.value(row, cell, |cell| split(cell.text))).collect()
    }

    /// Parses the values inside the rows, and blames each fault on the row that holds it.
    fn inner<'a>(
        &mut self,
        values: impl Iterator<Item = (usize, &'a Value<'a>)>,
        wanted: &DataType,
        widen: impl Fn(DataType) -> DataType,
    ) -> Result<ArrayRef> {
        let (rows, cells): (Vec<_>, Vec<_>) =
            values.map(|(row, value)| (row, value.cell())).unzip();
        let parsed = column::parse(cells.into_iter(), Reader { wanted, ..self.reader })?;
        self.faults.extend(parsed.faults.into_iter().map(|(index, fault)| match fault {
            Fault::Misfit { reason, wider_type } => {
                let other_type =
                    || format!("a value inside it is not of type {}", types::name(wanted));
                (rows[index], Fault::misfit(reason.unwrap_or_else(other_type), widen(wider_type)))
            }
            ambiguous => (rows[index], ambiguous),
        }));
        Ok(parsed.array)
    }

    fn validity<T>(&self, rows: &[Option<T>]) -> Option<NullBuffer> {
        let mut valid = rows.iter().map(Option::is_some).collect_vec();
        self.faults.iter().for_each(|(row, _)| valid[*row] = false);
        valid.contains(&false).then(|| valid.into())
    }
}

fn in_field_order<'a>(
    object: &'a str,
    fields: &Fields,
    wanted: &DataType,
) -> Result<Vec<Option<Value<'a>>>, Fault> {
    let mut values = vec![None; fields.len()];
    for (key, value) in json::members(object).map_err(malformed)? {
        let in_any_case =
            || fields.iter().position(|field| field.name().eq_ignore_ascii_case(&key));
        match fields.find(&key).map(|(index, _)| index).or_else(in_any_case) {
            Some(index) if values[index].is_some() => return Err(repeated(&key)),
            Some(index) => values[index] = Some(value),
            None => {
                let reason = format!("the column has no field `{key}`");
                return Err(Fault::misfit(reason, with_field(wanted, &key, STRING)));
            }
        }
    }
    Ok(values)
}

fn with_field(wanted: &DataType, name: &str, data_type: DataType) -> DataType {
    let field = Field::new(name, data_type, true);
    common_type(wanted, &DataType::Struct(vec![field].into()))
}

fn flattened<T>(rows: &[Option<Vec<T>>]) -> impl Iterator<Item = (usize, &T)> {
    let rows = rows.iter().enumerate();
    rows.flat_map(|(row, parts)| parts.iter().flatten().map(move |part| (row, part)))
}

fn offsets<T>(rows: &[Option<Vec<T>>]) -> OffsetBuffer<i32> {
    OffsetBuffer::from_lengths(rows.iter().map(|parts| parts.as_ref().map_or(0, Vec::len)))
}

fn malformed(error: serde_json::Error) -> Fault {
    Fault::misfit(format!("as JSON, {}", json::describe(&error)), STRING)
}

fn repeated(key: &str) -> Fault {
    Fault::misfit(format!("it has the key `{key}` twice"), STRING)
}
