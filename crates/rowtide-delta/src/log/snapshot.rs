//! The state of a table at one version: the sum of its log entries.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::actions::{Add, Entry, Metadata, Protocol};

/// The operation of the commit by which vacuum warns writers that their files may be gone.
pub(crate) const VACUUM: &str = "VACUUM";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// The version that the next commit gets; 0 if the table does not exist yet.
    pub(crate) next_version: u64,
    /// The newest commit's time, in milliseconds since 1970.
    pub(crate) timestamp: i64,
    /// A hash of the newest log entry, by which the snapshot is known to belong to this log.
    pub(crate) tip: Option<u64>,
    /// Files written for a commit before this version may have been vacuumed as orphans.
    pub(crate) fence: u64,
    pub(crate) protocol: Option<Protocol>,
    pub(crate) metadata: Option<Metadata>,
    pub(crate) txns: BTreeMap<String, i64>,
    /// The live files, by their decoded paths.
    pub(crate) files: BTreeMap<String, Arc<Add>>,
}

impl Snapshot {
    pub(crate) fn version(&self) -> Option<u64> {
        self.next_version.checked_sub(1)
    }

    /// About what it takes to have this version open, once its masks are read.
    pub(crate) fn bytes_in_memory(&self) -> usize {
        const FOR_A_TABLE: usize = 8 << 10;
        const FOR_A_FILE: usize = 512;
        let of_file = |add: &Arc<Add>| {
            let mask = add.deletion_vector.as_ref().map_or(0, |own| own.size_in_bytes as usize);
            let texts = 4 * add.path.len() + add.stats.as_ref().map_or(0, String::len);
            FOR_A_FILE * (1 + add.partition_values.len()) + texts + mask
        };
        let schema = self.metadata.as_ref().map_or(0, |own| own.schema_string.len());
        FOR_A_TABLE + 8 * schema + self.files.values().map(of_file).sum::<usize>()
    }

    /// Moves on by one entry.
    pub(crate) fn advance(&mut self, entry: &Entry, tip: Option<u64>) {
        // A file is its path and its deletion vector, so a commit can remove and add one path.
        for remove in &entry.removes {
            let path = decode_path(&remove.path);
            let identity = |vector: &Option<super::actions::DeletionVector>| {
                vector.as_ref().map(|own| (own.path_or_inline_dv.clone(), own.offset))
            };
            let live = self.files.get(path.as_ref());
            if live.is_some_and(|add| {
                identity(&add.deletion_vector) == identity(&remove.deletion_vector)
            }) {
                self.files.remove(path.as_ref());
            }
        }
        self.files.extend(
            entry.adds.iter().map(|add| (decode_path(&add.path).into_owned(), add.clone())),
        );
        self.txns.extend(entry.txns.iter().map(|txn| (txn.app_id.clone(), txn.version)));
        self.protocol = entry.protocol.clone().or(self.protocol.take());
        self.metadata = entry.metadata.clone().or(self.metadata.take());
        self.timestamp = entry.timestamp().unwrap_or(self.timestamp);
        self.tip = tip;
        self.next_version += 1;
        if entry.is_ours() && entry.operation() == VACUUM {
            self.fence = self.next_version;
        }
    }
}

pub(crate) fn decode_path(uri: &str) -> Cow<'_, str> {
    percent_decode_str(uri).decode_utf8_lossy()
}
