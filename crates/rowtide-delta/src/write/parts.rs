//! One commit of what several processes have prepared, each for keys of its own.
//!
//! A [`Spread`] first prepares a part without rows, which settles the version and the definition
//! that all others build on. Those write their own files, and hand back only their descriptions.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};

use rowtide_core::driver::{Part, Tally};
use rowtide_core::target::RowId;
use rowtide_core::{Context, Counts, Error, ErrorKind, Layout, Result, RowSet, Summary, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::draft::{Draft, metrics_of};
use crate::data::NewFile;
use crate::data::masks::{self, Mask};
use crate::definition::Definition;
use crate::log::actions::{Metadata, Protocol};
use crate::log::queue::Turn;
use crate::state::State;
use crate::store::Uncommitted;
use crate::view::View;
use crate::{Table, lock};

/// Rows, by the path of their file.
type Masks = BTreeMap<String, Mask>;

/// What one process is to prepare.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Task {
    /// The id and version of the table, if it exists.
    base: Option<(String, u64)>,
    definition: Option<(Protocol, Metadata)>,
    now: Time,
    index: u32,
    count: u32,
    last_surrogate: i64,
    absent: Masks,
}

#[derive(Serialize, Deserialize)]
struct Prepared {
    /// The clock of its task, its index, and whether that had absent rows.
    task: (Time, u32, bool),
    retired: Masks,
    seen: Option<Masks>,
    added: Vec<(NewFile, Mask)>,
    change_files: Vec<NewFile>,
    state: State,
    counts: Counts,
    tally: Tally,
}

/// What all parts have in common.
pub(super) struct Frame {
    pub(super) base: Arc<View>,
    pub(super) definition: Arc<Definition>,
    pub(super) operation: &'static str,
    pub(super) clears: bool,
    pub(super) dry_run: bool,
}

/// Makes a write a part, and takes what it prepares in place of a commit.
pub struct Share {
    task: Task,
    /// For the driver.
    pub part: Part,
    pub(super) base: Option<Arc<View>>,
    pub(super) definition: Option<Arc<Definition>>,
    outcome: Mutex<Option<(Frame, Prepared)>>,
}

/// Messages are not stored, so they only have to suit the same release.
const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), "\n");

fn pack(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::from(RELEASE);
    rmp_serde::encode::write_named(&mut bytes, message)
        .context(ErrorKind::Internal, || "cannot write a part's message")?;
    Ok(bytes)
}

fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let own = bytes.strip_prefix(RELEASE.as_bytes());
    let own = own.ok_or_else(|| {
        ErrorKind::Usage.error("the processes of one write have different releases of Rowtide")
    })?;
    rmp_serde::from_slice(own).context(ErrorKind::Usage, || "cannot read a part's message")
}

fn not_shared(table: &str) -> Error {
    ErrorKind::Usage
        .error(format!("{table} is not the same place to all processes of the write"))
        .with_remedy("use the URL of an object store, or a folder that all machines share")
}

fn identity(view: &View) -> Option<(String, u64)> {
    Some((view.definition.metadata.id.clone(), view.snapshot.version()?))
}

fn numbered(view: &View, masks: Masks) -> Result<Vec<(usize, Mask)>> {
    let number = |(path, mask): (String, Mask)| Some((view.file_number(&path)?, mask));
    masks
        .into_iter()
        .map(number)
        .collect::<Option<_>>()
        .ok_or_else(|| ErrorKind::Usage.error("a part names a file that its table lacks"))
}

fn unite(all: &mut Masks, more: Masks) {
    more.into_iter().for_each(|(path, mask)| *all.entry(path).or_default() |= mask);
}

impl Share {
    /// For an [`Attempt::task`]. Fails with [`ErrorKind::Contention`] if the table has moved on.
    pub fn of(table: &Table, task: &[u8]) -> Result<Arc<Self>> {
        let (task, base) = (unpack::<Task>(task)?, table.view_if_any()?);
        let own = base.as_deref().and_then(identity);
        if task.base.as_ref().is_some_and(|(id, version)| {
            own.as_ref().is_none_or(|own| own.0 != *id || own.1 < *version)
        }) {
            return Err(not_shared(table.name()));
        }
        if own != task.base {
            return Err(ErrorKind::Contention
                .error(format!("{} is not as it was when the write was planned", table.name())));
        }
        Self::new(table, base, task)
    }

    fn new(table: &Table, base: Option<Arc<View>>, mut task: Task) -> Result<Arc<Self>> {
        let mut absent = RowSet::default();
        for (file, mask) in base
            .as_ref()
            .map(|own| numbered(own, task.absent.clone()))
            .transpose()?
            .into_iter()
            .flatten()
        {
            absent.extend(mask.iter().map(|row| RowId::new(file, row)));
        }
        let read = |(protocol, metadata)| {
            Definition::read(&*table.home.store, table.name(), protocol, metadata)
        };
        let part = Part {
            index: task.index,
            count: task.count,
            last_surrogate: task.last_surrogate,
            absent,
            ..Part::default()
        };
        Ok(Arc::new(Self {
            definition: task.definition.take().map(read).transpose()?,
            task,
            part,
            base,
            outcome: Mutex::default(),
        }))
    }

    /// The clock of the whole write.
    pub fn now(&self) -> Time {
        self.task.now
    }

    /// Two parts must not both merge the runs of earlier positions.
    pub(super) fn merges_positions(&self) -> bool {
        self.task.index == 0 && self.task.absent.is_empty()
    }

    pub(super) fn take(&self, frame: Frame, draft: Draft, counts: Counts) -> Result<()> {
        let (base, mut retired) = (&frame.base, Masks::new());
        if self.definition.as_ref().is_some_and(|own| own.metadata != frame.definition.metadata) {
            return Err(ErrorKind::Usage
                .error("the parts of the write do not agree on the table's columns")
                .with_remedy("name the op column with --op-column"));
        }
        for (file, mask) in &draft.masked {
            retired.insert(base.files[*file].path.clone(), mask - base.mask(*file)?);
        }
        let by_file = |rows: RowSet| -> Result<Masks> {
            let mut rows = rows.iter().map(RowId::place).peekable();
            std::iter::from_fn(|| {
                let (file, _) = *rows.peek()?;
                let own =
                    std::iter::from_fn(|| rows.next_if(|own| own.0 == file).map(|(_, row)| row));
                Some(masks::from_sorted(own).map(|mut mask| {
                    mask.optimize();
                    (base.files[file].path.clone(), mask)
                }))
            })
            .collect()
        };
        let prepared = Prepared {
            task: (self.task.now, self.task.index, !self.task.absent.is_empty()),
            retired,
            seen: lock(&self.part.seen).take().map(by_file).transpose()?,
            added: draft.added,
            change_files: draft.change_files,
            state: draft.state.map_or_else(|| State::load(base), Ok)?,
            counts,
            tally: *lock(&self.part.tally),
        };
        let outputs = || draft.shared_output.iter().chain([&draft.output]);
        outputs().try_for_each(|files| files.settle())?;
        outputs().for_each(|files| files.keep());
        *lock(&self.outcome) = Some((frame, prepared));
        Ok(())
    }

    /// What its write has prepared, for [`Attempt::add`].
    pub fn finish(&self) -> Result<Vec<u8>> {
        let outcome = lock(&self.outcome).take();
        pack(
            &outcome
                .ok_or_else(|| ErrorKind::Usage.error("the part has not written what was planned"))?
                .1,
        )
    }
}

/// A write whose parts are prepared elsewhere. Its files are deleted unless it is committed.
pub struct Spread {
    table: Table,
    parts: u32,
    turn: Turn,
    has_tried: bool,
}

/// One attempt of a [`Spread`], on one version.
pub struct Attempt {
    frame: Frame,
    task: Task,
    /// The runs of positions that it began with.
    first_runs: Vec<(String, u64)>,
    taken: HashSet<(u32, bool)>,
    sum: Prepared,
    files: Arc<Uncommitted>,
}

impl Spread {
    /// For up to so many parts.
    pub fn new(table: &Table, parts: u32) -> Self {
        Self {
            table: table.clone(),
            parts: parts.max(1),
            turn: Turn::new(table.home.store.clone()),
            has_tried: false,
        }
    }

    /// Starts an attempt, unless its stream position has been reached. `write` must write no rows.
    pub fn plan(
        &mut self,
        write: impl FnOnce(Arc<Share>) -> Result<()>,
    ) -> Result<Option<Attempt>> {
        if std::mem::replace(&mut self.has_tried, true) {
            self.turn.wait()?;
        }
        let base = self.table.view_if_any()?;
        let task = Task {
            base: base.as_deref().and_then(identity),
            now: Time::now(),
            count: self.parts,
            ..Task::default()
        };
        let share = Share::new(&self.table, base, task.clone())?;
        write(share.clone())?;
        Ok(lock(&share.outcome).take().map(|(frame, sum)| Attempt {
            task: Task {
                definition: Some((
                    frame.definition.protocol.clone(),
                    frame.definition.metadata.clone(),
                )),
                ..task
            },
            first_runs: sum.state.runs.clone(),
            taken: HashSet::new(),
            files: Uncommitted::new(&self.table.home.store, frame.dry_run),
            frame,
            sum,
        }))
    }

    /// `None` if another writer came first.
    pub fn commit(
        &mut self,
        Attempt { frame, sum, files, .. }: Attempt,
    ) -> Result<Option<Summary>> {
        let Frame { base, definition, operation, clears, dry_run } = frame;
        if sum.seen.is_some() {
            return Err(ErrorKind::Usage.error("a sync was to be committed without its removals"));
        }
        let (counts, mut version) =
            (sum.tally.conclude(sum.counts, self.table.name())?, base.snapshot.version());
        let removed = if clears { base.all_files() } else { Vec::new() };
        let changed = !(removed.is_empty() && sum.retired.is_empty() && sum.added.is_empty())
            || Some(&definition.metadata) != base.snapshot.metadata.as_ref()
            || sum.state != State::load(&base)?;
        if changed && !dry_run {
            let mut draft = Draft {
                definition,
                metrics: metrics_of(&counts),
                changes_rows: true,
                removed,
                added: sum.added,
                change_files: sum.change_files,
                state: Some(sum.state),
                shared_output: Some(files),
                ..Draft::new(&base, operation)
            };
            draft.mask_rows(numbered(&base, sum.retired)?)?;
            if !self.turn.is_free()? {
                self.turn.wait()?;
            }
            let Some(view) = draft.commit(&self.table)? else { return Ok(None) };
            version = view.snapshot.version();
        }
        self.turn = Turn::new(self.table.home.store.clone());
        Ok(Some(Summary { version, changed, replayed: false, counts }))
    }
}

impl Attempt {
    /// The table's columns and key.
    pub fn layout(&self) -> &Layout {
        &self.frame.definition.layout
    }

    /// The task of the part with this index, from 0.
    pub fn task(&self, index: u32) -> Result<Vec<u8>> {
        pack(&Task { index, ..self.task.clone() })
    }

    /// Takes what one part has prepared.
    pub fn add(&mut self, prepared: &[u8]) -> Result<()> {
        let (own, sum) = (unpack::<Prepared>(prepared)?, &mut self.sum);
        let (now, index, is_removal) = own.task;
        if now != self.task.now || !self.taken.insert((index, is_removal)) {
            return Err(ErrorKind::Usage
                .error(format!("part {index} has come twice, or is of another write")));
        }
        let home = &self.frame.base.table;
        if let Some((file, _)) = own.added.first().filter(|_| !self.frame.dry_run) {
            let found = home.store.open(&file.path).and_then(|reader| reader.read(0..1));
            found.map_err(|own| {
                if own.kind() == ErrorKind::Damaged { not_shared(&home.name) } else { own }
            })?;
        }
        let new_runs = own
            .state
            .runs
            .iter()
            .filter(|run| !self.first_runs.contains(run))
            .map(|(path, _)| path);
        let data =
            own.added.iter().map(|(file, _)| file).chain(&own.change_files).map(|file| &file.path);
        self.files.take_over(data.chain(new_runs).cloned());
        sum.state.merge(own.state, &self.first_runs)?;
        unite(&mut sum.retired, own.retired);
        sum.seen.iter_mut().zip(own.seen).for_each(|(all, more)| unite(all, more));
        sum.added.extend(own.added);
        sum.change_files.extend(own.change_files);
        sum.counts += own.counts;
        sum.tally.add(own.tally);
        Ok(())
    }

    /// Once all parts of a sync have been added: further tasks, for no input, that remove what none had.
    pub fn removals(&mut self) -> Result<Vec<Vec<u8>>> {
        let (Some(seen), base, count) = (self.sum.seen.take(), &self.frame.base, self.task.count)
        else {
            return Ok(Vec::new());
        };
        let mut shares = vec![Masks::new(); count as usize];
        for (file, about) in base.files.iter().enumerate() {
            let own = seen.get(&about.path);
            if own.map_or(0, Mask::len) < base.live_rows_in(file)? {
                let absent = own.into_iter().fold(base.live_mask(file)?, |live, seen| live - seen);
                shares[file % count as usize].insert(about.path.clone(), absent);
            }
        }
        let last_surrogate = self.sum.state.positions.history.last_surrogate;
        let tasks = (0..).zip(shares).filter(|(_, absent)| !absent.is_empty());
        tasks
            .map(|(index, absent)| {
                pack(&Task { index, absent, last_surrogate, ..self.task.clone() })
            })
            .collect()
    }
}
