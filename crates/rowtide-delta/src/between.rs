//! The rows that left and entered a table between two versions, found from its log alone.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use itertools::Itertools;
use rowtide_core::fingerprint::fingerprints;
use rowtide_core::source::{Chunk, RowSource, Task, Tasks, WantedColumn};
use rowtide_core::target::RowId;
use rowtide_core::{ErrorKind, Result};

use crate::data::fetch::fetch;
use crate::data::masks::Mask;
use crate::definition::Definition;
use crate::log::actions::Entry;
use crate::view::View;
use crate::{Table, Version};

/// The rows that are fetched at a time.
const FETCHED_ROWS: usize = 16 << 10;

/// Telling apart the rows that came and went again takes about 50 bytes each.
const NETTED_ROW_BYTES: u64 = 64;

/// The rows that left, and those that entered, as inputs. A row that stayed can be in both.
pub struct Turnover {
    /// The rows that left.
    pub left: Arc<dyn RowSource>,
    /// The rows that entered.
    pub entered: Arc<dyn RowSource>,
}

/// Some rows of one file of one version.
type Pick = (Arc<View>, usize, Mask);

#[derive(Default)]
struct Picks {
    left: Vec<Pick>,
    entered: Vec<Pick>,
}

impl Picks {
    fn add(&mut self, old: &Arc<View>, new: &Arc<View>) -> Result<()> {
        for (own, other, picks) in [(old, new, &mut self.left), (new, old, &mut self.entered)] {
            for (file, about) in own.files.iter().enumerate() {
                let rows = match other.file_number(&about.path) {
                    Some(there)
                        if other.files[there].add.deletion_vector == about.add.deletion_vector =>
                    {
                        continue;
                    }
                    Some(there) => other.mask(there)? - own.mask(file)?,
                    None => own.live_mask(file)?,
                };
                picks.push((own.clone(), file, rows));
            }
        }
        Ok(())
    }

    fn rows(&self) -> u64 {
        self.left.iter().chain(&self.entered).map(|(_, _, rows)| rows.len()).sum()
    }

    /// Drops each pair of equal rows of which one entered and one left.
    fn net(&mut self) -> Result<()> {
        let mut entered: HashMap<u64, Vec<(usize, u64)>> = HashMap::new();
        for (at, pick) in self.entered.iter().enumerate() {
            fingerprints_of(pick)?
                .into_iter()
                .for_each(|(row, own)| entered.entry(own).or_default().push((at, row)));
        }
        for pick in &mut self.left {
            for (row, own) in fingerprints_of(pick)? {
                if let Some((at, twin)) = entered.get_mut(&own).and_then(Vec::pop) {
                    pick.2.remove(row);
                    self.entered[at].2.remove(twin);
                }
            }
        }
        Ok(())
    }

    fn into_turnover(self, old: &View, new: &View) -> Turnover {
        let input = |view: &View, picks| -> Arc<dyn RowSource> {
            let name =
                format!("{}@{}", view.table.name, view.snapshot.version().unwrap_or_default());
            Arc::new(PickedRows {
                name,
                names: new.definition.layout.names(),
                definition: new.definition.clone(),
                picks,
            })
        };
        Turnover { left: input(old, self.left), entered: input(new, self.entered) }
    }
}

fn in_portions((_, file, rows): &Pick) -> impl Iterator<Item = Vec<RowId>> + Send {
    let mut rows = rows.iter().map(|row| RowId::new(*file, row));
    std::iter::from_fn(move || {
        Some(rows.by_ref().take(FETCHED_ROWS).collect_vec()).filter(|portion| !portion.is_empty())
    })
}

fn fingerprints_of(pick: &Pick) -> Result<Vec<(u64, u64)>> {
    let names = &pick.0.definition.layout.stable_names;
    let hash = |rows: Vec<RowId>| {
        fingerprints(names, &fetch(&pick.0, &rows, &(0..names.len()).collect_vec())?)
    };
    let hashes: Vec<u64> = in_portions(pick).map(hash).flatten_ok().try_collect()?;
    Ok(pick.2.iter().zip(hashes).collect())
}

impl Version {
    /// This version seen through the columns of a later one, if those only add to its own.
    fn seen_as(&self, later: &View) -> Result<Option<Arc<View>>> {
        let (own, wider) = (&self.0.definition, &later.definition);
        let columns = |of: &Definition| {
            of.physical
                .iter()
                .map(|field| (field.name().clone(), field.data_type().clone()))
                .collect_vec()
        };
        let suits = own.metadata.id == wider.metadata.id
            && own.partition == wider.partition
            && columns(wider).starts_with(&columns(own));
        suits
            .then(|| {
                View::new(
                    &later.table,
                    self.0.snapshot.clone(),
                    wider.clone(),
                    &self.0.known_masks(),
                )
            })
            .transpose()
    }

    /// What changed from this version to `other`, earlier or later, at the cost of the change.
    /// `None` if they are not versions of one table with the same columns.
    pub fn turnover(&self, other: &Version, memory: usize) -> Result<Option<Turnover>> {
        if self.0.table.store.url() != other.0.table.store.url() {
            return Ok(None);
        }
        if self.number() > other.number() {
            let turnover = other
                .turnover(self, memory)?
                .filter(|_| self.layout().schema == other.layout().schema);
            return Ok(turnover
                .map(|Turnover { left, entered }| Turnover { left: entered, entered: left }));
        }
        let (Some(old), new) = (self.seen_as(&other.0)?, &other.0) else { return Ok(None) };
        let mut picks = Picks::default();
        picks.add(&old, new)?;

        // Upkeep moves rows that did not change. Adding up the stretches between its commits skips
        // those, but meets the rows that came and went.
        let (mut stretches, mut start, mut before) = (Picks::default(), old.clone(), old.clone());
        for step in steps(&old, new) {
            let Some((entry, after)) = step? else {
                return Ok(Some(picks.into_turnover(&old, new)));
            };
            if !entry.changes_rows() && !entry.removes.is_empty() {
                stretches.add(&start, &before)?;
                start = after.clone();
            }
            before = after;
        }
        stretches.add(&start, &before)?;
        if stretches.rows() < picks.rows().min(memory as u64 / NETTED_ROW_BYTES) {
            stretches.net()?;
            picks = stretches;
        }
        Ok(Some(picks.into_turnover(&old, new)))
    }
}

/// Each entry after `old` up to `new`, with the version that it makes, in the columns of `new`.
/// `None` stands for one that has expired, or that had other columns.
fn steps(
    old: &Arc<View>,
    new: &Arc<View>,
) -> impl Iterator<Item = Result<Option<(Entry, Arc<View>)>>> + use<> {
    let (mut view, new) = (old.clone(), new.clone());
    (old.snapshot.next_version..new.snapshot.next_version).map(move |version| {
        let Some((entry, tip)) = new.table.log.entry(version)? else { return Ok(None) };
        if let Some(metadata) = &entry.metadata {
            let protocol = entry.protocol.as_ref().unwrap_or(&new.definition.protocol);
            let then = Definition::read(
                &*new.table.store,
                &new.table.name,
                protocol.clone(),
                metadata.clone(),
            )?;
            if Version(View::new(&new.table, Arc::default(), then, &HashMap::new())?)
                .seen_as(&new)?
                .is_none()
            {
                return Ok(None);
            }
        }
        let mut snapshot = (*view.snapshot).clone();
        snapshot.advance(&entry, Some(tip));
        view =
            View::new(&new.table, Arc::new(snapshot), new.definition.clone(), &view.known_masks())?;
        Ok(Some((entry, view.clone())))
    })
}

impl Table {
    /// Each commit after `after`, up to `last`, that changed rows: its version, its time in
    /// milliseconds since 1970, and its rows.
    pub fn turnovers(
        &self,
        after: &Version,
        last: &Version,
    ) -> Result<impl Iterator<Item = Result<(u64, i64, Turnover)>> + use<>> {
        let name = self.name().to_owned();
        let other_columns = move || {
            ErrorKind::Refused
                .error(format!(
                    "the columns or partitions of {name} were redefined between these versions"
                ))
                .with_remedy(
                    "ask for the versions on each side of that commit; rowtide history shows it",
                )
        };
        let mut before = after.seen_as(&last.0)?.ok_or_else(&other_columns)?;
        let steps = steps(&before, &last.0).map(move |step| {
            let (entry, after) = step?.ok_or_else(&other_columns)?;
            let (before, mut picks) =
                (std::mem::replace(&mut before, after.clone()), Picks::default());
            if !entry.changes_rows() {
                return Ok(None);
            }
            picks.add(&before, &after)?;
            Ok(Some((
                before.snapshot.next_version,
                after.snapshot.timestamp,
                picks.into_turnover(&before, &after),
            )))
        });
        Ok(steps.filter_map(Result::transpose))
    }
}

struct PickedRows {
    name: String,
    names: Vec<String>,
    definition: Arc<Definition>,
    picks: Vec<Pick>,
}

impl RowSource for PickedRows {
    fn name(&self) -> &str {
        &self.name
    }

    fn column_names(&self) -> &[String] {
        &self.names
    }

    fn column_types(&self, columns: &[usize]) -> Result<Vec<DataType>> {
        Ok(columns.iter().map(|&column| self.definition.layout.data_type(column).clone()).collect())
    }

    fn read(&self, wanted: &[WantedColumn]) -> Result<Tasks<'_, Chunk>> {
        let (columns, mut end) =
            (Arc::new(wanted.iter().map(|column| column.index).collect_vec()), 0);
        let portions =
            self.picks.iter().flat_map(|pick| in_portions(pick).map(|rows| (&pick.0, rows)));
        Ok(Box::new(portions.map(move |(view, rows)| -> Task<'_, Chunk> {
            let (columns, marks) = (columns.clone(), end..end + rows.len() as u64);
            end = marks.end;
            Box::new(move || {
                let columns = fetch(view, &rows, &columns)?;
                Ok(Chunk {
                    columns,
                    marks: marks.collect(),
                    absent: Vec::new(),
                    misfits: Vec::new(),
                    share: 0.0,
                })
            })
        })))
    }

    fn place(&self, mark: u64) -> String {
        format!("{}, changed row {}", self.name, mark + 1)
    }
}
