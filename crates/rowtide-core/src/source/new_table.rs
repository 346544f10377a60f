//! Works out the layout of a table that is made from a feed.

use arrow::array::AsArray;
use arrow::datatypes::{Field, Fields};

use super::dialect::OPCODE;
use super::{Feed, FeedOptions, Source, WantedColumn};
use crate::convert::convert;
use crate::names::{find_name, fold, renamed, suggest_name};
use crate::{ErrorKind, Layout, OpColumn, Result, types};

impl Feed {
    /// Whether an input has a column that is read under this name.
    pub fn has_column(&self, name: &str) -> bool {
        let FeedOptions { rename, exclude, .. } = &self.options;
        let is_read_so = |own: &String| {
            find_name(exclude, own).is_none() && fold(renamed(rename, own)) == fold(name)
        };
        self.inputs.iter().flat_map(|input| input.column_names()).any(is_read_so)
    }

    /// Takes a column `op` as data, as the stored rows of a table of revisions have it.
    pub fn without_opcodes(&mut self) {
        self.options.op_column = Some(OpColumn::None);
    }

    /// The layout of a new table that holds the inputs' columns. `generated` tells further ones.
    pub fn define_table(
        &mut self,
        table: &str,
        generated: &dyn Fn(&str) -> bool,
    ) -> Result<Layout> {
        self.defines_table = true;
        let mut layout = Layout::new(table, Fields::empty())?;
        // The table does not remember this choice, since the user did not make it.
        let plain_data = self.options.op_column.is_none() && self.op_column_holds_data()?;
        if plain_data {
            self.options.op_column = Some(OpColumn::None);
        }
        layout = layout.clone().with_columns(self.new_columns(&layout, true)?)?;
        if layout.declared.is_empty() {
            return Err(ErrorKind::BadInput.error("the input has no columns to store"));
        }
        let names = layout.names();
        let is_known = |name: &String| {
            find_name(&names, name).or(find_name(&self.options.sequence_by, name)).is_some()
                || generated(name)
        };
        if let Some((name, _)) = self.options.column_types.iter().find(|(name, _)| !is_known(name))
        {
            return Err(ErrorKind::Usage
                .error(format!("--column-type names `{name}`, which is not a column"))
                .with_remedy(suggest_name(&names, name)));
        }
        layout.op_column = self.op_column_to_remember(&layout).filter(|_| !plain_data);
        Ok(layout)
    }

    /// The layout of a table whose rows are all replaced. Its columns can take other types.
    pub fn redefine_table(
        &mut self,
        table: &Layout,
        generated: &dyn Fn(&str) -> bool,
    ) -> Result<Layout> {
        self.defines_table = true;
        let grown = self.layout_for(table)?;
        let mut columns: Vec<Field> =
            grown.declared.iter().map(|field| (**field).clone()).collect();
        for (name, data_type) in &self.options.column_types {
            let is_unstored =
                find_name(&self.options.sequence_by, name).is_some() || generated(name);
            if !is_unstored || grown.column(name).is_ok() {
                columns[grown.column(name)?].set_data_type(data_type.clone());
            }
        }
        Ok(Layout {
            key: grown.key,
            op_column: grown.op_column,
            ..Layout::new(&table.table, columns.into())?
        })
    }

    /// Whether the first input has a column `op` that starts with values of which none is an opcode.
    fn op_column_holds_data(&self) -> Result<bool> {
        let Some(input) = self.inputs.first().filter(|_| self.options.dialect.is_none()) else {
            return Ok(false);
        };
        let Some(index) = OPCODE.op_column(input.column_names()) else { return Ok(false) };
        let first = input.read(&[WantedColumn::new(index, types::STRING)])?.next();
        let Some(chunk) = first.map(|task| task()).transpose()? else { return Ok(false) };
        let values = convert(&chunk.columns[0], &types::STRING)?.values;
        let mut texts = values.as_string_view().iter().flatten();
        Ok(!values.is_empty() && texts.all(|text| OPCODE.op(text).is_none()))
    }
}
