//! One version of a table, ready to be read: its definition, its files and their masks.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock, OnceLock};

use rayon::prelude::*;
use rowtide_core::{ErrorKind, Result};

use crate::data::DataFile;
use crate::data::hot::HotFile;
use crate::data::masks::{self, Mask};
use crate::definition::Definition;
use crate::index::{OpenIndex, OpenRuns};
use crate::log::actions::{Add, DeletionVector};
use crate::log::snapshot::{Snapshot, decode_path};
use crate::memory::{Charge, Slot};
use crate::store::Store;
use crate::table::Home;

pub(crate) struct LiveFile {
    /// Relative to the table's root.
    pub(crate) path: String,
    pub(crate) add: Arc<Add>,
    mask: OnceLock<Arc<Mask>>,
    pub(crate) hot: OnceLock<Arc<Slot<Arc<HotFile>>>>,
}

pub(crate) struct View {
    pub(crate) table: Arc<Home>,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) definition: Arc<Definition>,
    /// The oldest first. A file's position here is its number.
    pub(crate) files: Vec<LiveFile>,
    numbers: HashMap<String, usize>,
    /// The key index, once a query has opened it.
    pub(crate) key_index: OpenIndex,
    pub(crate) runs: Arc<OpenRuns>,
    _charge: Option<Charge>,
}

/// A decoded path from the log, relative to the table's root. A table's files must lie within it.
pub(crate) fn own_path(path: &str, store: &dyn Store) -> Result<String> {
    let is_absolute = path.starts_with('/') || path.starts_with("file:/") || path.contains("://");
    let relative = match is_absolute {
        false => Some(path),
        true => {
            // Hadoop writes `file:/a` where URLs have `file:///a`.
            let plain = |url: &'_ str| {
                url.strip_prefix("file:").unwrap_or(url).trim_start_matches('/').len()
            };
            let root = decode_path(store.url().as_str());
            path[path.len() - plain(path)..].strip_prefix(&root[root.len() - plain(&root)..])
        }
    };
    relative.filter(|path| path.split('/').all(|part| part != "..")).map(String::from).ok_or_else(
        || {
            ErrorKind::Unsupported
                .error(format!(
                    "{} names a file outside its folder, as a shallow clone does: {path}",
                    store.url()
                ))
                .with_remedy("make a full copy with the engine that wrote it")
        },
    )
}

impl View {
    /// `known` are masks that need not be read again.
    pub(crate) fn new(
        table: &Arc<Home>,
        snapshot: Arc<Snapshot>,
        definition: Arc<Definition>,
        known: &HashMap<DeletionVector, Arc<Mask>>,
    ) -> Result<Arc<Self>> {
        let live = |(path, add): (&String, &Arc<Add>)| {
            let mask = add.deletion_vector.as_ref().and_then(|vector| known.get(vector)).cloned();
            Ok(LiveFile {
                path: own_path(path, &*table.store)?,
                add: add.clone(),
                mask: mask.map(OnceLock::from).unwrap_or_default(),
                hot: OnceLock::new(),
            })
        };
        let mut files: Vec<LiveFile> = snapshot.files.iter().map(live).collect::<Result<_>>()?;
        files.sort_by_key(|file| file.add.modification_time);
        let numbers =
            files.iter().enumerate().map(|(number, file)| (file.path.clone(), number)).collect();
        Ok(Arc::new(Self {
            _charge: table.hot.get().map(|memory| memory.charge(snapshot.bytes_in_memory())),
            runs: table.runs(),
            table: table.clone(),
            snapshot,
            definition,
            files,
            numbers,
            key_index: OpenIndex::default(),
        }))
    }

    /// Takes over what another version with the same columns keeps in memory of the same files.
    pub(crate) fn inherit(&self, other: &Self) {
        for old in other
            .files
            .iter()
            .filter(|_| self.table.hot.get().is_some() && self.definition == other.definition)
        {
            let is_same = |own: &&LiveFile| {
                (own.add.size, own.add.modification_time)
                    == (old.add.size, old.add.modification_time)
            };
            if let Some((own, hot)) = self
                .file_number(&old.path)
                .map(|own| &self.files[own])
                .filter(is_same)
                .zip(old.hot.get())
            {
                own.hot.get_or_init(|| hot.clone());
            }
        }
    }

    pub(crate) fn file_number(&self, path: &str) -> Option<usize> {
        self.numbers.get(path).copied()
    }

    pub(crate) fn all_files(&self) -> Vec<usize> {
        (0..self.files.len()).collect()
    }

    pub(crate) fn open_file(&self, file: usize) -> Result<DataFile> {
        let (store, LiveFile { path, add, hot, .. }) = (&*self.table.store, &self.files[file]);
        match hot.get().and_then(|slot| slot.get()) {
            Some(hot) => DataFile::with_footer(store, path, add.size, hot.footer()),
            None => DataFile::open(store, path, add.size),
        }
    }

    /// A file's rows, masked ones included.
    pub(crate) fn rows_in(&self, file: usize) -> Result<u64> {
        self.files[file].add.recorded_rows().map_or_else(|| Ok(self.open_file(file)?.rows()), Ok)
    }

    pub(crate) fn live_rows_in(&self, file: usize) -> Result<u64> {
        Ok(self.rows_in(file)?.saturating_sub(self.files[file].add.masked_rows()))
    }

    pub(crate) fn live_rows(&self) -> Result<u64> {
        (0..self.files.len()).map(|file| self.live_rows_in(file)).sum()
    }

    /// The rows of a file that are not masked.
    pub(crate) fn live_mask(&self, file: usize) -> Result<Mask> {
        Ok(masks::all(self.rows_in(file)?) - self.mask(file)?)
    }

    /// Gives a file a mask that is not stored yet.
    pub(crate) fn assume_mask(&self, path: &str, mask: &Mask) {
        if let Some(file) = self.file_number(path) {
            self.files[file].mask.get_or_init(|| Arc::new(mask.clone()));
        }
    }

    /// The masks that have been read so far.
    pub(crate) fn known_masks(&self) -> HashMap<DeletionVector, Arc<Mask>> {
        let known =
            |file: &LiveFile| Some((file.add.deletion_vector.clone()?, file.mask.get()?.clone()));
        self.files.iter().filter_map(known).collect()
    }

    pub(crate) fn mask(&self, file: usize) -> Result<&Mask> {
        static NONE: LazyLock<Mask> = LazyLock::new(Mask::new);
        self.read_masks(vec![file])?;
        Ok(self.files[file].mask.get().map_or(&NONE, |mask| mask))
    }

    /// By file number, the masks of those of `files` that have one.
    pub(crate) fn masks(&self, files: impl Iterator<Item = usize>) -> Result<Vec<Option<&Mask>>> {
        let mut wanted = vec![false; self.files.len()];
        files.for_each(|file| wanted[file] = true);
        self.read_masks((0..wanted.len()).filter(|&file| wanted[file]).collect())?;
        Ok(self.files.iter().map(|file| file.mask.get().map(Arc::as_ref)).collect())
    }

    /// Reads the masks that are in one file with one call.
    fn read_masks(&self, files: Vec<usize>) -> Result<()> {
        let store = &*self.table.store;
        let mut by_home: BTreeMap<Option<String>, Vec<(&LiveFile, &DeletionVector)>> =
            BTreeMap::new();
        for file in
            files.into_iter().map(|file| &self.files[file]).filter(|file| file.mask.get().is_none())
        {
            if let Some(vector) = &file.add.deletion_vector {
                by_home.entry(masks::file_of(vector, store)?).or_default().push((file, vector));
            }
        }
        let read = |(home, mut vectors): (Option<String>, Vec<(&LiveFile, &DeletionVector)>)| -> Result<()> {
            vectors.sort_by_key(|(_, vector)| vector.offset);
            let ranges: Vec<_> = vectors.iter().map(|(_, vector)| masks::range_of(vector)).collect();
            let framed = home.map(|path| store.open(&path)?.read_ranges(&ranges)).transpose()?;
            for (at, (file, vector)) in vectors.into_iter().enumerate() {
                let mask = masks::decode(vector, framed.as_ref().map(|framed| framed[at].as_ref()), &file.path)?;
                file.mask.get_or_init(|| Arc::new(mask));
            }
            Ok(())
        };
        match store.is_remote() {
            true => by_home.into_par_iter().try_for_each(read),
            false => by_home.into_iter().try_for_each(read),
        }
    }
}
