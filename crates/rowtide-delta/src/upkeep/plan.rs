//! Chooses the files to rewrite.

use std::collections::BTreeMap;

use rowtide_core::Result;

use crate::runs::smallest_worth_merging;
use crate::view::View;

/// A partition's small files are merged once it has this many.
const SMALL_FILES: usize = 12;

/// A file is rewritten once a quarter of it is masked, if that frees at least this much.
const WORTH_FREEING: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    /// What keeps the cost of writes and scans level, in portions of about one file.
    Due,
    /// All that is worthwhile.
    Thorough,
    /// Also every file with a masked row.
    Purge,
}

/// Groups of files to rewrite together, one for each partition that has any.
pub(super) fn choose(view: &View, effort: Effort) -> Result<Vec<Vec<usize>>> {
    let file_bytes = view.definition.settings.file_bytes;
    let mut partitions: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (number, file) in view.files.iter().enumerate() {
        partitions.entry(&file.add.partition_values).or_default().push(number);
    }
    let size = |file: usize| view.files[file].add.size;
    let (mut groups, mut room) =
        (Vec::new(), if effort == Effort::Due { file_bytes } else { u64::MAX });

    for files in partitions.into_values() {
        let small_below = if effort == Effort::Due { file_bytes / 4 } else { file_bytes / 2 };
        let (mut small, large): (Vec<usize>, Vec<usize>) =
            files.into_iter().partition(|&file| size(file) < small_below);
        small.sort_by_key(|&file| size(file));
        let merged = match effort {
            Effort::Due if small.len() < SMALL_FILES => 0,
            Effort::Due => smallest_worth_merging(small.iter().map(|&file| size(file))),
            _ if small.len() < 2 => 0,
            _ => small.len(),
        };
        let others = small.split_off(merged).into_iter().chain(large);
        let mut group = if room > 0 { small } else { Vec::new() };
        room = room.saturating_sub(group.iter().map(|&file| size(file)).sum());
        for file in others.filter(|&file| view.files[file].add.deletion_vector.is_some()) {
            let is_heavy = || -> Result<bool> {
                let least = if effort == Effort::Due { WORTH_FREEING } else { 0 };
                Ok(size(file) >= 4 * least
                    && 4 * view.files[file].add.masked_rows() >= view.rows_in(file)?)
            };
            if room > 0 && (effort == Effort::Purge || is_heavy()?) {
                room = room.saturating_sub(size(file));
                group.push(file);
            }
        }
        group.sort_unstable();
        groups.extend((!group.is_empty()).then_some(group));
    }
    Ok(groups)
}
