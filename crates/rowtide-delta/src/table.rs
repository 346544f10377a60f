//! A handle on a table, which remembers what it has read.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use object_store::ObjectStore;
use object_store::path::Path;
use rowtide_core::names::shell_word;
use rowtide_core::{Context, Error, ErrorKind, Result};

use crate::data::masks::Mask;
use crate::definition::Definition;
use crate::index::OpenRuns;
use crate::log::Log;
use crate::log::actions::DeletionVector;
use crate::log::snapshot::Snapshot;
use crate::memory::Slot;
use crate::store::{self, Remote, Store};
use crate::upkeep::vacuum::{has_our_name, own_files};
use crate::view::View;
use crate::{HotMemory, Version, lock};

/// A snapshot is cached after this many commits, so a cold start reads no more entries than that.
const CACHE_INTERVAL: u64 = 4;

/// A Delta table, which need not exist yet. Clones share what they have read.
#[derive(Clone)]
pub struct Table {
    pub(crate) home: Arc<Home>,
    newest: Arc<Slot<Arc<View>>>,
}

/// What all versions of a table share.
pub(crate) struct Home {
    /// As the user wrote it.
    pub(crate) name: String,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) log: Log,
    runs: Mutex<Weak<OpenRuns>>,
    /// Files that this handle's commits have removed, and whose index runs upkeep can delete.
    pub(crate) gone: Mutex<HashSet<String>>,
    pub(crate) hot: OnceLock<Arc<HotMemory>>,
}

impl Home {
    /// The runs stay open as long as any version does.
    pub(crate) fn runs(&self) -> Arc<OpenRuns> {
        let mut known = lock(&self.runs);
        let runs = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&runs);
        runs
    }
}

/// Chooses a version of a table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum At {
    /// The newest.
    #[default]
    Newest,
    /// The one with this number.
    Version(u64),
    /// The newest that was committed by this time, in milliseconds since 1970.
    Time(i64),
}

impl Table {
    /// The table at a path, or at an `s3://`, `gs://`, `az://` or `abfss://` URL. Reads nothing yet.
    pub fn at(location: &str) -> Result<Self> {
        Ok(Self::new(location, store::at(location)?))
    }

    /// The table under `prefix` in a store that the caller has set up. It must support put-if-absent.
    pub fn in_store(store: Arc<dyn ObjectStore>, prefix: &str) -> Result<Self> {
        let invalid = || format!("`{prefix}` is not a valid path");
        let root = Path::parse(prefix).context(ErrorKind::Usage, invalid)?;
        let url =
            format!("store:///{root}").parse::<url::Url>().context(ErrorKind::Usage, invalid)?;
        Ok(Self::new(prefix, Arc::new(Remote::new(store, url, root))))
    }

    fn new(name: &str, store: Arc<dyn Store>) -> Self {
        let (log, runs, gone) = (Log::new(store.clone()), Mutex::default(), Mutex::default());
        Self {
            home: Arc::new(Home {
                name: name.into(),
                store,
                log,
                runs,
                gone,
                hot: OnceLock::new(),
            }),
            newest: Arc::default(),
        }
    }

    /// Lets its newest version, and the index blocks and columns that are often read, stay in this memory.
    #[must_use]
    pub fn keeping_in(self, memory: &Arc<HotMemory>) -> Self {
        self.home.hot.get_or_init(|| memory.clone());
        self
    }

    /// The table's path or URL, as it was given.
    pub fn name(&self) -> &str {
        &self.home.name
    }

    /// The newest version, or `None` if there is no table.
    pub fn newest(&self) -> Result<Option<Version>> {
        Ok(self.view_if_any()?.map(Version))
    }

    /// One version, to read.
    pub fn version(&self, at: At) -> Result<Version> {
        let newest = self.view()?;
        let number = match at {
            At::Newest => return Ok(Version(newest)),
            At::Version(number) => number,
            At::Time(time) => self.version_at(time)?,
        };
        if newest.snapshot.version() == Some(number) {
            return Ok(Version(newest));
        }
        match self.home.log.at(number)? {
            Some(snapshot) => Ok(Version(self.view_of(snapshot, Some(&newest))?)),
            None => Err(self.no_such_version(&format!("version {number}"))),
        }
    }

    pub(crate) fn no_such_version(&self, which: &str) -> Error {
        ErrorKind::NotFound.error(format!("{} has no {which}", self.name())).with_remedy(format!(
            "see which there are with: rowtide history {}",
            shell_word(self.name())
        ))
    }

    pub(crate) fn view(&self) -> Result<Arc<View>> {
        self.view_if_any()?.ok_or_else(|| {
            let remedy = match self.home.store.table_nearby() {
                Some(other) => format!("did you mean {}?", other.display()),
                None => format!(
                    "check the path, or make one with: rowtide load INPUT --into {} --key COLUMNS",
                    shell_word(self.name())
                ),
            };
            ErrorKind::NotFound
                .error(format!("there is no table at {}", self.name()))
                .with_remedy(remedy)
        })
    }

    pub(crate) fn view_if_any(&self) -> Result<Option<Arc<View>>> {
        let known = self.newest.get();
        let snapshot = self.home.log.newest(known.as_ref().map(|view| &view.snapshot))?;
        let view = match known {
            _ if snapshot.version().is_none() => None,
            Some(known) if Arc::ptr_eq(&known.snapshot, &snapshot) => Some(known),
            known => Some(self.view_of(snapshot, known.as_ref())?),
        };
        self.remember(view.clone());
        Ok(view)
    }

    fn remember(&self, view: Option<Arc<View>>) {
        if let Some((new, old)) = view.as_ref().zip(self.newest.get()) {
            if Arc::ptr_eq(new, &old) {
                return;
            }
            new.inherit(&old);
        }
        match (view, self.home.hot.get()) {
            // A version counts itself, since it can outlast its place here.
            (Some(view), Some(memory)) => memory.keep(&self.newest, view, 0),
            (view, _) => self.newest.set(view),
        }
    }

    /// A new table would hide the rows of the Parquet files that are in its folder.
    pub(crate) fn require_no_data(&self, is_expected: &dyn Fn(&str) -> bool) -> Result<()> {
        let listed = own_files(self.home.store.list("")?);
        let Some(file) = listed.iter().find(|file| {
            file.path.ends_with(".parquet") && !has_our_name(file) && !is_expected(&file.path)
        }) else {
            return Ok(());
        };
        Err(ErrorKind::AlreadyExists.error(format!("{} holds data already, such as {}", self.name(), file.path)).with_remedy(format!(
            "choose an empty folder, or take this one over with: rowtide adopt {} --key COLUMNS",
            shell_word(self.name())
        )))
    }

    /// The empty version before the first.
    pub(crate) fn view_before_creation(&self, definition: &Arc<Definition>) -> Result<Arc<View>> {
        View::new(&self.home, Arc::default(), definition.clone(), &HashMap::new())
    }

    pub(crate) fn view_of(
        &self,
        snapshot: Arc<Snapshot>,
        similar: Option<&Arc<View>>,
    ) -> Result<Arc<View>> {
        let (Some(protocol), Some(metadata)) = (&snapshot.protocol, &snapshot.metadata) else {
            return Err(ErrorKind::Damaged
                .error(format!("the log of {} has no protocol or no metadata", self.name())));
        };
        let known = similar
            .map(|view| &view.definition)
            .filter(|own| own.protocol == *protocol && own.metadata == *metadata);
        let definition = match known {
            Some(definition) => definition.clone(),
            None => Definition::read(
                &*self.home.store,
                self.name(),
                protocol.clone(),
                metadata.clone(),
            )?,
        };
        View::new(
            &self.home,
            snapshot,
            definition,
            &similar.map(|view| view.known_masks()).unwrap_or_default(),
        )
    }

    /// Takes note of a commit of our own.
    pub(crate) fn committed(
        &self,
        snapshot: Arc<Snapshot>,
        definition: Arc<Definition>,
        masks: &HashMap<DeletionVector, Arc<Mask>>,
    ) -> Result<Arc<View>> {
        let view = View::new(&self.home, snapshot, definition, masks)?;
        self.remember(Some(view.clone()));
        if view.snapshot.next_version % CACHE_INTERVAL == 1 || self.home.log.was_slow() {
            // The commit stands without it.
            let _ = self.home.log.cache(&view.snapshot);
        }
        Ok(view)
    }

    /// The version that was last seen, if it is still in memory, or else the newest.
    pub(crate) fn known_view(&self) -> Result<Option<Arc<View>>> {
        self.newest.get().map_or_else(|| self.view_if_any(), |known| Ok(Some(known)))
    }

    pub(crate) fn has_moved_on(&self, base: &View) -> bool {
        self.view().is_ok_and(|newest| newest.snapshot.tip != base.snapshot.tip)
    }
}
