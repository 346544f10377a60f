//! The served folder: its tables, their writers' turns, and the place of private tables.
//!
//! A name is only ever looked up among the folders that are there, so SQL reaches no other path.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use itertools::Itertools;
use percent_encoding::percent_decode_str;
use rowtide_core::names::fold;
use rowtide_core::parallel::lock;
use rowtide_core::{Context, Error, ErrorKind, Result};
use rowtide_delta::{HotMemory, Table, Version};
use rowtide_sql::Interrupt;
use tempfile::TempDir;

const OWN_FILES: &str = "_rowtide";
const PRIVATE: &str = "private-";

pub(crate) const PUBLIC: &str = "public";

/// How often a writer that waits is checked for an interrupt.
const WAITING_POLL: Duration = Duration::from_millis(20);

/// A table's schema and name. A folder `a.b` is the table `b` in `a`; one without a dot is in `public`.
#[derive(Clone)]
pub(crate) struct Name {
    pub(crate) schema: String,
    pub(crate) table: String,
}

impl Name {
    pub(crate) fn of(text: &str, usual_schema: &str) -> Self {
        let (schema, table) = text.split_once('.').unwrap_or((usual_schema, text));
        Self { schema: schema.into(), table: table.into() }
    }

    /// The same for all spellings.
    pub(crate) fn key(&self) -> String {
        fold(&format!("{}.{}", self.schema, self.table))
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if fold(&self.schema) == PUBLIC {
            f.write_str(&self.table)
        } else {
            write!(f, "{}.{}", self.schema, self.table)
        }
    }
}

#[derive(Clone)]
pub(crate) struct SharedTable {
    pub(crate) name: Name,
    pub(crate) table: Table,
}

pub(crate) struct Folder {
    path: PathBuf,
    pub(crate) hot: Arc<HotMemory>,
    /// The folders that were there at the last look, by their names' keys.
    known: Mutex<HashMap<String, Vec<SharedTable>>>,
    /// The keys of the tables that a connection is writing.
    written: Mutex<HashSet<String>>,
    released: Condvar,
    /// This server's own, which it keeps locked while it lives.
    private: (TempDir, File),
}

impl Folder {
    pub(crate) fn open(path: &Path, memory: usize) -> Result<Arc<Self>> {
        let cannot = || format!("cannot serve the folder {}", path.display());
        if path.join("_delta_log").exists() {
            return Err(ErrorKind::Usage
                .error(format!("{} is a table", path.display()))
                .with_remedy("serve the folder that it is in"));
        }
        fs::read_dir(path).context(ErrorKind::NotFound, cannot)?;
        let private = claim_private(&path.join(OWN_FILES)).context(ErrorKind::Storage, cannot)?;
        let (known, written, released) = Default::default();
        Ok(Arc::new(Self {
            path: path.into(),
            hot: HotMemory::new(memory),
            known,
            written,
            released,
            private,
        }))
    }

    pub(crate) fn own_files(&self) -> PathBuf {
        self.path.join(OWN_FILES)
    }

    /// The tables that are there now, as far as their keys are wanted.
    fn look_again(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<HashMap<String, Vec<SharedTable>>> {
        let cannot = || format!("cannot list {}", self.path.display());
        let mut new = HashMap::<_, Vec<_>>::new();
        for entry in fs::read_dir(&self.path).context(ErrorKind::Storage, cannot)?.flatten() {
            let (path, folder) = (entry.path(), entry.file_name());
            let Some((path, folder)) = path.to_str().zip(folder.to_str()) else { continue };
            // As `mirror` writes it.
            let name = Name::of(&percent_decode_str(folder).decode_utf8_lossy(), PUBLIC);
            // A link may lead out of the folder, so it is no table.
            if is_wanted(&name.key())
                && entry.file_type().is_ok_and(|own| own.is_dir())
                && entry.path().join("_delta_log").exists()
            {
                let known = lock(&self.known).get(&name.key()).cloned();
                let known = known.into_iter().flatten().find(|own| own.table.name() == path);
                let open = || Table::at(path).map(|own| own.keeping_in(&self.hot));
                let table = known.map_or_else(open, |own| Ok(own.table))?;
                new.entry(name.key()).or_default().push(SharedTable { name, table });
            }
        }
        let mut known = lock(&self.known);
        known.retain(|key, _| !is_wanted(key));
        known.extend(new.clone());
        Ok(new)
    }

    pub(crate) fn all(&self) -> Result<Vec<SharedTable>> {
        Ok(self
            .look_again(|_| true)?
            .into_iter()
            .sorted_by(|a, b| a.0.cmp(&b.0))
            .flat_map(|(_, own)| own)
            .collect())
    }

    /// The table of this name, with its newest version.
    pub(crate) fn find(&self, name: &Name) -> Result<Option<(SharedTable, Version)>> {
        let key = name.key();
        let known =
            lock(&self.known).get(&key).and_then(|own| own.iter().exactly_one().ok().cloned());
        let newest =
            |own: SharedTable| Ok::<_, Error>(own.table.newest()?.map(|version| (own, version)));
        if let Some(found) = known.map(newest).transpose()?.flatten() {
            return Ok(Some(found));
        }
        let found: Vec<_> = self
            .look_again(|own| own == key)?
            .remove(&key)
            .into_iter()
            .flatten()
            .map(newest)
            .flatten_ok()
            .try_collect()?;
        found.into_iter().at_most_one().map_err(|all| {
            let folders = all.map(|(own, _)| own.table.name().to_owned()).join(" and ");
            ErrorKind::Usage
                .error(format!("`{name}` could be either of {folders}"))
                .with_remedy("rename one of them")
                .with_code("42P09")
        })
    }

    /// The place for a table that is yet to be made.
    pub(crate) fn place_for(&self, name: &Name) -> Result<SharedTable> {
        let folder = if name.table.contains('.') {
            format!("{}.{}", name.schema, name.table)
        } else {
            name.to_string()
        };
        require_no_path(&folder)?;
        let path = self.path.join(&folder);
        if folder.is_empty()
            || folder.starts_with(['.', '_'])
            || folder.contains(|own: char| own == '%' || own.is_control())
            || path.is_symlink()
            || path.is_file()
        {
            return Err(ErrorKind::Usage
                .error(format!("`{folder}` cannot be the name of a table's folder"))
                .with_code("42602"));
        }
        Ok(SharedTable { name: name.clone(), table: Table::at(&path.to_string_lossy())? })
    }

    /// A place for a private table, which goes with the last clone of what is returned.
    pub(crate) fn private(&self) -> Result<(Table, Arc<TempDir>)> {
        let folder = tempfile::tempdir_in(&self.private.0)
            .context(ErrorKind::Storage, || "cannot make a folder for a private table")?;
        Ok((Table::at(&folder.path().to_string_lossy())?, Arc::new(folder)))
    }

    /// Waits until no other connection is writing the table.
    pub(crate) fn turn(self: &Arc<Self>, name: &Name, interrupt: &Interrupt) -> Result<Turn> {
        let mut written = lock(&self.written);
        while !written.insert(name.key()) {
            interrupt.check().map_err(|error| {
                error.within(&format!("another transaction is writing `{name}`"))
            })?;
            written = self
                .released
                .wait_timeout(written, WAITING_POLL)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        Ok(Turn { folder: self.clone(), key: name.key() })
    }
}

pub(crate) struct Turn {
    folder: Arc<Folder>,
    key: String,
}

impl Drop for Turn {
    fn drop(&mut self) {
        lock(&self.folder.written).remove(&self.key);
        self.folder.released.notify_all();
    }
}

pub(crate) fn require_no_path(name: &str) -> Result<()> {
    if name.contains(['/', '\\']) { Err(outside(name)) } else { Ok(()) }
}

pub(crate) fn outside(path: &str) -> Error {
    ErrorKind::Refused
        .error(format!("`{path}` is a path, and only the served tables can be read or written"))
        .with_code("42501")
}

/// Also removes the private tables of servers that have died.
fn claim_private(own_files: &Path) -> std::io::Result<(TempDir, File)> {
    fs::create_dir_all(own_files)?;
    // So that no other server sees the new folder before it is locked.
    let starting = File::open(own_files)?;
    starting.lock()?;
    for entry in fs::read_dir(own_files)?
        .flatten()
        .filter(|own| own.file_name().to_string_lossy().starts_with(PRIVATE))
    {
        if File::open(entry.path()).is_ok_and(|own| own.try_lock().is_ok()) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    let folder = tempfile::Builder::new()
        .prefix(PRIVATE)
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(own_files)?;
    let claim = File::open(folder.path())?;
    claim.lock().map(|()| (folder, claim))
}
