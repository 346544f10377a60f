//! Keeps in memory the footers of files that are often read, and their columns, decoded.
//!
//! A data file never changes, so what is kept of it passes from version to version, and goes with it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use itertools::Itertools;
use rowtide_core::Result;
use rowtide_core::target::RowId;

use super::fetch::{in_pages, lacks_rows};
use super::file::Footer;
use crate::memory::{HotMemory, MISSES_WORTH_KEEPING, Slot};
use crate::view::View;

/// A column is kept in arrays of so many rows, since a query's operators count a slice as its whole array.
const PART_ROWS: usize = 8192;

/// What is read twice as a whole is worth keeping.
pub(crate) const WHOLE_READ: u32 = MISSES_WORTH_KEEPING / 2;

/// One column of a row group.
pub(crate) type Parts = Arc<[ArrayRef]>;

pub(crate) struct HotFile {
    memory: Arc<HotMemory>,
    /// With the locations of all pages.
    footer: Footer,
    groups: Vec<Range<u64>>,
    /// For each group, the table's columns.
    columns: Vec<Vec<Arc<Slot<Parts>>>>,
}

impl HotFile {
    /// `None` while the file is not worth keeping, or there is no room for it.
    pub(crate) fn of(view: &View, number: usize) -> Result<Option<Arc<Self>>> {
        let Some(memory) = view.table.hot.get() else { return Ok(None) };
        let about = &view.files[number];
        let slot = about.hot.get_or_init(Arc::default);
        if let Some(kept) = slot.get() {
            return Ok(Some(kept));
        } else if !slot.is_worth_filling(WHOLE_READ) {
            return Ok(None);
        }
        let (file, width) = (view.open_file(number)?, view.definition.layout.declared.len());
        let groups = file.row_groups();
        if !memory.has_reserve(file.located_bytes()) {
            return Ok(None);
        }
        let all =
            file.project(&view.definition, &about.add.partition_values, &(0..width).collect_vec());
        let file = file.with_page_locations(&(0..groups.len()).collect_vec(), &all)?;
        let bytes = file.metadata().memory_size() + groups.len() * width * size_of::<Slot<Parts>>();
        let slots = |_| (0..width).map(|_| Arc::default()).collect();
        let (columns, footer) = (groups.iter().map(slots).collect(), file.into_footer());
        let hot = Arc::new(Self { memory: memory.clone(), footer, groups, columns });
        memory.keep(slot, hot.clone(), bytes);
        Ok(Some(hot))
    }

    pub(crate) fn footer(&self) -> Footer {
        self.footer.clone()
    }

    /// These columns of a group, if they are kept or are now worth keeping, after so many more `misses`.
    pub(crate) fn columns(
        &self,
        view: &View,
        (file, group): (usize, usize),
        columns: &[usize],
        misses: u32,
    ) -> Result<Option<Vec<Parts>>> {
        let slots = &self.columns[group];
        let mut values = columns.iter().map(|&own| slots[own].get()).collect_vec();
        let lacking = values.iter().positions(Option::is_none).collect_vec();
        if lacking.first().is_some_and(|&at| slots[columns[at]].is_worth_filling(misses)) {
            let (opened, about) = (view.open_file(file)?, &view.files[file].add);
            let wanted = lacking.iter().map(|&at| columns[at]).collect_vec();
            let project =
                |columns| opened.project(&view.definition, &about.partition_values, columns);
            if self.memory.has_room(project(&wanted).decoded_bytes(&opened, group)) {
                // One by one: text that is not compressed keeps alive all that was read with it.
                for at in lacking {
                    let batches =
                        opened.read(project(&columns[at..=at]).into(), group, None, PART_ROWS)?;
                    let parts: Parts = batches.map_ok(|own| own[0].clone()).try_collect()?;
                    self.memory.keep(&slots[columns[at]], parts.clone(), bytes_of(&parts));
                    values[at] = Some(parts);
                }
            }
        }
        Ok(values.into_iter().collect())
    }

    /// These columns of some ascending rows of the file.
    fn fetch(
        &self,
        view: &View,
        file: usize,
        rows: &[u64],
        columns: &[usize],
        into: &mut Fetched,
    ) -> Result<()> {
        let group_of = |row: &u64| self.groups.partition_point(|own| own.end <= *row);
        for rows in rows.chunk_by(|a, b| group_of(a) == group_of(b)) {
            let group = group_of(&rows[0]);
            let Range { start, end } = *self.groups.get(group).ok_or_else(lacks_rows)?;
            let within = rows.iter().map(|row| (row - start) as usize).collect_vec();
            if let Some(kept) = self.columns(view, (file, group), columns, 1)? {
                for rows in within.chunk_by(|a, b| a / PART_ROWS == b / PART_ROWS) {
                    let part = kept.iter().map(|own| own.get(rows[0] / PART_ROWS).cloned());
                    into.add(
                        part.collect::<Option<_>>().ok_or_else(lacks_rows)?,
                        rows.iter().map(|row| row % PART_ROWS),
                    );
                }
                continue;
            }
            let (opened, about) = (view.open_file(file)?, &view.files[file].add);
            let projection = opened.project(&view.definition, &about.partition_values, columns);
            for part in
                in_pages(&opened, projection.into(), (group, (end - start) as usize), &within)?
            {
                let rows = part[0].len();
                into.add(part, 0..rows);
            }
        }
        Ok(())
    }
}

/// Arrays of text share the buffers of their pages and dictionary.
fn bytes_of(parts: &[ArrayRef]) -> usize {
    fn buffers(data: &arrow::array::ArrayData, into: &mut Vec<(usize, usize)>) {
        let own = data.buffers().iter().chain(data.nulls().map(|own| own.buffer()));
        into.extend(own.map(|own| (own.data_ptr().addr().get(), own.capacity())));
        data.child_data().iter().for_each(|child| buffers(child, into));
    }
    let mut all = Vec::new();
    parts.iter().for_each(|part| buffers(&part.to_data(), &mut all));
    all.into_iter().unique().map(|(_, bytes)| bytes).sum()
}

/// Arrays of some columns, and the rows of them that are wanted.
#[derive(Default)]
struct Fetched {
    parts: Vec<Vec<ArrayRef>>,
    places: Vec<(usize, usize)>,
}

impl Fetched {
    fn add(&mut self, part: Vec<ArrayRef>, rows: impl Iterator<Item = usize>) {
        self.places.extend(rows.map(|row| (self.parts.len(), row)));
        self.parts.push(part);
    }
}

/// Like [`super::fetch::fetch`], for a few ascending rows. `None` if one of their files is not kept.
pub(crate) fn fetch(
    view: &View,
    rows: &[RowId],
    columns: &[usize],
) -> Result<Option<Vec<ArrayRef>>> {
    let by_file = rows.chunk_by(|a, b| a.place().0 == b.place().0);
    let files: Vec<_> =
        by_file.clone().map(|own| HotFile::of(view, own[0].place().0)).try_collect()?;
    let Some(files) = files.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
    let mut fetched = Fetched::default();
    for (file, rows) in files.iter().zip(by_file) {
        let numbers = rows.iter().map(|own| own.place().1).collect_vec();
        file.fetch(view, rows[0].place().0, &numbers, columns, &mut fetched)?;
    }
    let Fetched { parts, places } = fetched;
    let column = |at: usize| match places[..] {
        _ if places.len() != rows.len() => Err(lacks_rows()),
        [(_, row)] => Ok(parts[0][at].slice(row, 1)),
        _ => Ok(interleave(&parts.iter().map(|own| own[at].as_ref()).collect_vec(), &places)?),
    };
    (0..columns.len()).map(column).collect::<Result<_>>().map(Some)
}
