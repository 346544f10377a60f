//! The columns of a Hive-partitioned folder, which are in its folders' names and not in its files.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use rowtide_core::hive::{partition_type, partitions_in};
use rowtide_core::names::find_name;
use rowtide_core::source::{Chunk, RowSource, Tasks, WantedColumn};
use rowtide_core::{Result, tasks};

use crate::parsing_text;

/// Adds a column for each `name=value` folder in `path`, unless the file has that column itself.
pub fn with_partitions(file: Arc<dyn RowSource>, path: &str) -> Arc<dyn RowSource> {
    let mut names = file.column_names().to_vec();
    let (added, values): (Vec<String>, Vec<Option<String>>) =
        partitions_in(path).filter(|(name, _)| find_name(&names, name).is_none()).unzip();
    if added.is_empty() || names.is_empty() {
        return file;
    }
    names.extend(added);
    parsing_text(Arc::new(Partitioned { file, names, values }))
}

struct Partitioned {
    file: Arc<dyn RowSource>,
    /// The file's columns, and then one for each of `values`.
    names: Vec<String>,
    values: Vec<Option<String>>,
}

impl Partitioned {
    fn value(&self, column: usize) -> Option<Option<&str>> {
        Some(self.values[column.checked_sub(self.file.column_names().len())?].as_deref())
    }
}

impl RowSource for Partitioned {
    fn name(&self) -> &str {
        self.file.name()
    }

    fn column_names(&self) -> &[String] {
        &self.names
    }

    fn column_types(&self, columns: &[usize]) -> Result<Vec<DataType>> {
        let in_file: Vec<usize> =
            columns.iter().copied().filter(|&column| self.value(column).is_none()).collect();
        let mut own_types = self.file.column_types(&in_file)?.into_iter();
        let data_type = |&column: &usize| match self.value(column) {
            Some(value) => Some(value.map_or(DataType::Null, |text| partition_type(&[text]))),
            None => own_types.next(),
        };
        Ok(columns.iter().filter_map(data_type).collect())
    }

    fn read(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>> {
        let (slots, in_file): (Vec<usize>, Vec<WantedColumn>) = wanted
            .iter()
            .cloned()
            .enumerate()
            .filter(|(_, column)| self.value(column.index).is_none())
            .unzip();
        let wanted = wanted.to_vec();
        Ok(tasks::then(self.file.read(&in_file)?, move |mut chunk| {
            for (slot, column) in wanted.iter().enumerate() {
                if let Some(value) = self.value(column.index) {
                    let repeated: StringViewArray =
                        std::iter::repeat_n(value, chunk.marks.len()).collect();
                    chunk.columns.insert(slot, Arc::new(repeated) as ArrayRef);
                }
            }
            chunk.absent.iter_mut().for_each(|absent| absent.column = slots[absent.column]);
            chunk
                .misfits
                .iter_mut()
                .for_each(|misfit| misfit.column = misfit.column.map(|own| slots[own]));
            Ok(chunk)
        }))
    }

    fn place(&self, mark: u64) -> String {
        self.file.place(mark)
    }
}
