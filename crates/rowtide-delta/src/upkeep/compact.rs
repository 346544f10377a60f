//! Rewrites files without their masked rows.
//!
//! Writers go on meanwhile. The rows that they mask in the old files are masked in the new ones
//! at commit, so a rewrite never has to start again and never brings a row back.

use std::sync::Arc;

use arrow::array::UInt64Array;
use rowtide_core::driver::workers;
use rowtide_core::fingerprint::fingerprints;
use rowtide_core::{ErrorKind, Result, parallel};

use super::OPTIMIZE;
use crate::Table;
use crate::data::masks::Mask;
use crate::data::scan::{Chunk, scan};
use crate::data::{DataWriter, NewFile, Purpose};
use crate::store::Uncommitted;
use crate::view::View;
use crate::write::draft::Draft;

/// Rewrites each group of files of `view`. Gives the new version and its number of new files, or
/// `None` if there was nothing to do or a rival made the work pointless.
pub(super) fn rewrite(
    table: &Table,
    view: &Arc<View>,
    groups: &[Vec<usize>],
    memory: usize,
) -> Result<Option<(Arc<View>, usize)>> {
    if groups.is_empty() {
        return Ok(None);
    }
    let output = Uncommitted::new(&view.table.store, false);
    let files = match copy_live_rows(view, groups, &output, memory) {
        Err(error) if error.kind() == ErrorKind::Damaged && table.has_moved_on(view) => {
            return Ok(None);
        }
        files => files?,
    };
    let (newest, committed) = table.commit_with(|newest| {
        let draft = draft_on(newest, view, groups, &files)?;
        Ok(draft.map(|draft| Draft { shared_output: Some(output.clone()), ..draft }))
    })?;
    Ok(committed.then_some((newest, files.len())))
}

fn copy_live_rows(
    view: &Arc<View>,
    groups: &[Vec<usize>],
    output: &Arc<Uncommitted>,
    memory: usize,
) -> Result<Vec<NewFile>> {
    let names = &view.definition.layout.stable_names;
    let mut writer = DataWriter::new(&view.definition, output, Purpose::Rewrite, memory);
    let mut partition_of = vec![0; view.files.len()];
    for group in groups {
        let partition = writer.add_partition(view.files[group[0]].add.partition_values.clone());
        group.iter().for_each(|&file| partition_of[file] = partition);
    }
    view.masks(groups.concat().into_iter())?;
    let with_fingerprints = |chunk: Chunk| {
        let partition = partition_of[chunk.file];
        let mut columns = chunk.live(view)?;
        columns.push(Arc::new(UInt64Array::from(fingerprints(names, &columns)?)));
        Ok((partition, columns))
    };
    let chunks = scan(view, groups.concat(), (0..names.len()).collect(), with_fingerprints);
    parallel::in_order(workers(memory), chunks, |(partition, columns)| {
        writer.push_to(partition, columns)
    })?;
    Ok(writer.finish()?.files)
}

/// The commit on top of `newest`, for files that were copied from `read`.
fn draft_on(
    newest: &Arc<View>,
    read: &View,
    groups: &[Vec<usize>],
    files: &[NewFile],
) -> Result<Option<Draft>> {
    if newest.definition != read.definition || newest.snapshot.fence > read.snapshot.next_version {
        return Ok(None);
    }
    let mut draft = Draft::new(newest, OPTIMIZE);
    for (partition, group) in groups.iter().enumerate() {
        // The rows masked since, numbered through the group's new files.
        let (mut late, mut start) = (Mask::new(), 0);
        for &file in group {
            let Some(now) = newest.file_number(&read.files[file].path) else { return Ok(None) };
            let (old_mask, new_mask) = (read.mask(file)?, newest.mask(now)?);
            // Only a restore unmasks rows, and those were not copied.
            if !old_mask.is_subset(new_mask) {
                return Ok(None);
            }
            late.extend((new_mask - old_mask).iter().map(|row| start + row - old_mask.rank(row)));
            start += read.live_rows_in(file)?;
            draft.removed.push(now);
        }
        let mut end = 0;
        for file in files.iter().filter(|file| file.partition == partition) {
            let rows = end..end + file.rows;
            draft.added.push((
                file.clone(),
                late.iter().filter(|row| rows.contains(row)).map(|row| row - end).collect(),
            ));
            end = rows.end;
        }
        if end != start {
            return Err(ErrorKind::Damaged.error(format!(
                "a data file of {} does not have the rows that the log says",
                read.table.name
            )));
        }
    }
    Ok(Some(draft))
}
