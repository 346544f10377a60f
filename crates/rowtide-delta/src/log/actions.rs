//! The actions of a Delta log, as far as Rowtide reads and writes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowtide_core::{Context, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) type PartitionValues = BTreeMap<String, Option<String>>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Add {
    /// As a URI.
    pub(crate) path: String,
    #[serde(default)]
    pub(crate) partition_values: PartitionValues,
    pub(crate) size: u64,
    #[serde(default)]
    pub(crate) modification_time: i64,
    #[serde(default)]
    pub(crate) data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tags: Option<BTreeMap<String, Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deletion_vector: Option<DeletionVector>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Remove {
    pub(crate) path: String,
    pub(crate) deletion_timestamp: Option<i64>,
    #[serde(default)]
    pub(crate) data_change: bool,
    pub(crate) extended_file_metadata: Option<bool>,
    pub(crate) partition_values: Option<PartitionValues>,
    pub(crate) size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deletion_vector: Option<DeletionVector>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeletionVector {
    pub(crate) storage_type: String,
    pub(crate) path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) offset: Option<u64>,
    pub(crate) size_in_bytes: u64,
    pub(crate) cardinality: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) description: Option<String>,
    pub(crate) format: Format,
    pub(crate) schema_string: String,
    pub(crate) partition_columns: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) created_time: Option<i64>,
    #[serde(default)]
    pub(crate) configuration: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Format {
    pub(crate) provider: String,
    #[serde(default)]
    pub(crate) options: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Protocol {
    pub(crate) min_reader_version: u32,
    pub(crate) min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) writer_features: Option<Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Txn {
    pub(crate) app_id: String,
    pub(crate) version: i64,
}

/// Free-form by the protocol, so nothing in it can be relied on to have a type.
pub(crate) type CommitInfo = serde_json::Map<String, serde_json::Value>;

/// One line of a log entry: exactly one member is set.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    commit_info: Option<CommitInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta_data: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    txn: Option<Txn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remove: Option<Remove>,
    #[serde(skip_serializing_if = "Option::is_none")]
    add: Option<Arc<Add>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cdc: Option<Arc<Add>>,
}

/// The actions of one commit, or of a checkpoint.
#[derive(Debug, Clone, Default)]
pub(crate) struct Entry {
    pub(crate) info: CommitInfo,
    pub(crate) protocol: Option<Protocol>,
    pub(crate) metadata: Option<Metadata>,
    pub(crate) txns: Vec<Txn>,
    pub(crate) removes: Vec<Remove>,
    pub(crate) adds: Vec<Arc<Add>>,
    /// Files of the change data feed. Their actions have a subset of an add's members.
    pub(crate) change_files: Vec<Arc<Add>>,
}

impl Entry {
    pub(crate) fn parse(lines: &[u8]) -> serde_json::Result<Self> {
        let mut entry = Self::default();
        for action in serde_json::Deserializer::from_slice(lines).into_iter() {
            let Action { commit_info, protocol, meta_data, txn, remove, add, cdc } = action?;
            entry.info.extend(commit_info.into_iter().flatten());
            entry.protocol = protocol.or(entry.protocol);
            entry.metadata = meta_data.or(entry.metadata);
            entry.txns.extend(txn);
            entry.removes.extend(remove);
            entry.adds.extend(add);
            entry.change_files.extend(cdc);
        }
        Ok(entry)
    }

    pub(crate) fn to_lines(&self) -> Result<Vec<u8>> {
        let Self { info, protocol, metadata, txns, removes, adds, change_files } = self.clone();
        let none = Action::default;
        let actions = std::iter::once(Action { commit_info: Some(info), ..none() })
            .chain(protocol.map(|own| Action { protocol: Some(own), ..none() }))
            .chain(metadata.map(|own| Action { meta_data: Some(own), ..none() }))
            .chain(txns.into_iter().map(|own| Action { txn: Some(own), ..none() }))
            .chain(removes.into_iter().map(|own| Action { remove: Some(own), ..none() }))
            .chain(adds.into_iter().map(|own| Action { add: Some(own), ..none() }))
            .chain(change_files.into_iter().map(|own| Action { cdc: Some(own), ..none() }));
        let mut lines = Vec::new();
        for action in actions {
            lines.extend(to_json(&action)?.bytes().chain([b'\n']));
        }
        Ok(lines)
    }

    /// The commit's time in milliseconds since 1970, if it gives one.
    pub(crate) fn timestamp(&self) -> Option<i64> {
        ["inCommitTimestamp", "timestamp"].iter().find_map(|name| self.info.get(*name)?.as_i64())
    }

    pub(crate) fn operation(&self) -> &str {
        self.info.get("operation").and_then(|name| name.as_str()).unwrap_or_default()
    }

    pub(crate) fn changes_rows(&self) -> bool {
        self.adds.iter().any(|add| add.data_change)
            || self.removes.iter().any(|remove| remove.data_change)
    }

    pub(crate) fn is_ours(&self) -> bool {
        let engine = self.info.get("engineInfo").and_then(|name| name.as_str());
        engine.is_some_and(|engine| engine.starts_with("rowtide/"))
    }
}

impl Add {
    /// How many rows are masked.
    pub(crate) fn masked_rows(&self) -> u64 {
        self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)
    }

    /// How many rows the file holds, masked ones included, if its statistics say.
    pub(crate) fn recorded_rows(&self) -> Option<u64> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Counted {
            num_records: u64,
        }
        Some(serde_json::from_str::<Counted>(self.stats.as_ref()?).ok()?.num_records)
    }

    pub(crate) fn removal(&self, data_change: bool) -> Remove {
        Remove {
            path: self.path.clone(),
            deletion_timestamp: Some(crate::now_millis()),
            data_change,
            extended_file_metadata: Some(true),
            partition_values: Some(self.partition_values.clone()),
            size: Some(self.size),
            deletion_vector: self.deletion_vector.clone(),
        }
    }

    /// The same file behind a deletion vector. Its bounds may no longer be met by a live row.
    pub(crate) fn masked(
        &self,
        vector: DeletionVector,
        rows: u64,
        data_change: bool,
    ) -> Result<Add> {
        let parsed = self.stats.as_ref().and_then(|stats| serde_json::from_str(stats).ok());
        let mut stats: BTreeMap<String, Box<RawValue>> = parsed.unwrap_or_default();
        for (name, value) in [("numRecords", rows.to_string()), ("tightBounds", "false".into())] {
            stats.insert(name.into(), raw_json(value)?);
        }
        Ok(Add {
            stats: Some(to_json(&stats)?),
            deletion_vector: Some(vector),
            data_change,
            ..self.clone()
        })
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).context(ErrorKind::Internal, || "cannot write JSON")
}

pub(crate) fn raw_json(json: String) -> Result<Box<RawValue>> {
    RawValue::from_string(json).context(ErrorKind::Internal, || "cannot write JSON")
}
