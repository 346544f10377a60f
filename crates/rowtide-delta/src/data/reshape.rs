//! Moves values between a table's own names and those in its Parquet files, at any depth.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use rowtide_core::convert::convert;
use rowtide_core::names::find_name;
use rowtide_core::{ErrorKind, Result, describe_value, types};

/// The position among `fields` of the one that `sought` names, by its id if `by_id`.
pub(super) fn position(fields: &Fields, sought: &Field, by_id: bool) -> Option<usize> {
    let id = |field: &Field| field.metadata().get(PARQUET_FIELD_ID_META_KEY).cloned();
    match id(sought).filter(|_| by_id) {
        Some(own) => fields.iter().position(|field| id(field).as_ref() == Some(&own)),
        None => {
            find_name(&fields.iter().map(|field| field.name()).collect::<Vec<_>>(), sought.name())
        }
    }
}

/// Gives `values` the type `to`. Their members are found under the names in `sought`, which has
/// the same structure as `to`. A member that is not there is NULL.
pub(super) fn reshape(
    values: &ArrayRef,
    sought: &DataType,
    to: &DataType,
    by_id: bool,
) -> Result<ArrayRef> {
    if values.data_type() == to && sought == to {
        return Ok(values.clone());
    }
    let inner = |values: &ArrayRef, sought: &FieldRef, to: &FieldRef| {
        reshape(values, sought.data_type(), to.data_type(), by_id)
    };
    match (values.data_type(), sought, to) {
        (DataType::Struct(own), DataType::Struct(sought), DataType::Struct(to)) => {
            let member = |(sought, to): (&FieldRef, &FieldRef)| match position(own, sought, by_id) {
                Some(at) => inner(values.as_struct().column(at), sought, to),
                None => Ok(new_null_array(to.data_type(), values.len())),
            };
            let members = sought.iter().zip(to).map(member).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(to.clone(), members, values.nulls().cloned())?))
        }
        (DataType::List(_), DataType::List(sought), DataType::List(to)) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(ListArray::try_new(
                to.clone(),
                offsets,
                inner(&items, sought, to)?,
                nulls,
            )?))
        }
        (DataType::Map(..), DataType::Map(sought, _), DataType::Map(entries, _))
            if let Some((sought, to)) =
                types::map_fields(sought).zip(types::map_fields(entries)) =>
        {
            let maps = values.as_map();
            let pair =
                vec![inner(maps.keys(), sought.0, to.0)?, inner(maps.values(), sought.1, to.1)?];
            let pairs = StructArray::try_new(vec![to.0.clone(), to.1.clone()].into(), pair, None)?;
            Ok(Arc::new(MapArray::try_new(
                entries.clone(),
                maps.offsets().clone(),
                pairs,
                maps.nulls().cloned(),
                false,
            )?))
        }
        _ => {
            let converted = convert(values, to)?;
            match converted.misfits.and_then(|rows| rows.set_indices().next()) {
                None => Ok(converted.values),
                Some(row) => Err(ErrorKind::Damaged.error(format!(
                    "the value `{}` is not of type {}",
                    describe_value(values, row),
                    types::name(to)
                ))),
            }
        }
    }
}
