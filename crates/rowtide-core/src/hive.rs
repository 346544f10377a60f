//! Hive's way of holding a column's value in a folder's name, as in `year=2024/`.

use arrow::array::StringArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use percent_encoding::percent_decode_str;

use crate::types;

/// What Hive calls the folder of NULL.
pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// The names and values in the folders of a file's path.
pub fn partitions_in(path: &str) -> impl Iterator<Item = (String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    folders.filter_map(|folder| folder.split_once('=')).map(move |(name, value)| {
        (decode(name), Some(value).filter(|value| !["", NULL_FOLDER].contains(value)).map(decode))
    })
}

/// The first type in which every value is written exactly as it is in its folder's name.
pub fn partition_type(values: &[&str]) -> DataType {
    let texts = StringArray::from(values.to_vec());
    let holds = |data_type: &DataType| {
        let again = cast(&texts, data_type).and_then(|typed| cast(&typed, &DataType::Utf8));
        !values.is_empty() && again.is_ok_and(|again| *again == texts)
    };
    [DataType::Int64, DataType::Date32].into_iter().find(holds).unwrap_or(types::STRING)
}
