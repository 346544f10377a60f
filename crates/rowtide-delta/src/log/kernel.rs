//! Everything that is asked of the Delta kernel: checkpoints, schemas and protocol checks.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Fields, Schema};
use arrow::json::writer::{LineDelimited, WriterBuilder};
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::Operation;
use delta_kernel::{Engine, KernelError, KernelResult, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use rowtide_core::{Error, ErrorKind, Result};
use serde_json::{Value, from_value, to_value};

use super::actions::{Entry, Metadata, Protocol};
use crate::store::{Store, runtime};

fn open(store: &dyn Store, version: Option<u64>) -> Result<(impl Engine + use<>, SnapshotRef)> {
    let (objects, url) = store.for_kernel()?;
    // On the default single thread, writing a checkpoint waits for its own reads for ever.
    let executor = Arc::new(TokioMultiThreadExecutor::new(runtime()?.handle().clone()));
    let engine = DefaultEngineBuilder::new(objects).with_task_executor(executor).build();
    let mut builder = delta_kernel::Snapshot::builder_for(url);
    if let Some(version) = version {
        builder = builder.at_version(version);
    }
    let snapshot = builder.build(&engine).map_err(failed(store, "read the log of"))?;
    Ok((engine, snapshot))
}

fn failed(store: &dyn Store, action: &'static str) -> impl FnOnce(KernelError) -> Error {
    move |mut cause| {
        while let KernelError::Backtraced { source, .. } = cause {
            cause = *source;
        }
        let kind = match cause {
            KernelError::Unsupported(_) | KernelError::MaxCatalogVersion(_) => {
                ErrorKind::Unsupported
            }
            KernelError::ObjectStore(_) | KernelError::IOError(_) | KernelError::Reqwest(_) => {
                ErrorKind::Storage
            }
            _ => ErrorKind::Damaged,
        };
        ErrorKind::error(kind, format!("cannot {action} {}", store.url()))
            .with_cause(cause.to_string())
    }
}

/// The newest checkpoint of any form at or before `version`, with its own version.
pub(super) fn read_checkpoint(
    store: &dyn Store,
    version: Option<u64>,
) -> Result<Option<(u64, Entry)>> {
    let (engine, snapshot) = open(store, version)?;
    let segment = snapshot.log_segment();
    let Some(version) = segment.checkpoint_version else { return Ok(None) };
    let read = || -> KernelResult<Entry> {
        let schema = delta_kernel::actions::get_commit_schema()
            .project(&["add", "remove", "metaData", "protocol", "txn"])?;
        // As JSON, the rows are log lines like any others. Explicit NULLs keep NULL partition values.
        let mut lines =
            WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        for batch in segment.read_actions(&engine, schema)? {
            let batch = batch?;
            if !batch.is_log_batch {
                lines
                    .write(ArrowEngineData::try_from_engine_data(batch.actions)?.record_batch())?;
            }
        }
        Ok(Entry::parse(&lines.into_inner())?)
    };
    Ok(Some((version, read().map_err(failed(store, "read the checkpoint of"))?)))
}

pub(super) fn write_checkpoint(
    store: &dyn Store,
    version: u64,
    retain: Option<Duration>,
) -> Result<()> {
    let (engine, mut snapshot) = open(store, Some(version))?;
    let mut write = || -> KernelResult<()> {
        if let Some(retain) = retain {
            // The kernel takes the retention from its own copy of the metadata, not from the one that it writes.
            let table = snapshot.table_configuration();
            let mut metadata = to_value(table.metadata())?;
            metadata["configuration"]["delta.deletedFileRetentionDuration"] =
                format!("interval {} seconds", retain.as_secs()).into();
            let table = TableConfiguration::try_new(
                from_value(metadata)?,
                table.protocol().clone(),
                table.table_root().clone(),
                version,
            )?;
            snapshot =
                Arc::new(delta_kernel::Snapshot::new(snapshot.log_segment().clone(), table)?);
        }
        snapshot.checkpoint(&engine, None).map(drop)
    };
    write().map_err(failed(store, "write a checkpoint of"))
}

/// Checks that protocol and metadata are valid and readable, and gives the columns.
pub(crate) fn columns(
    store: &dyn Store,
    protocol: &Protocol,
    metadata: &Metadata,
) -> Result<Fields> {
    let read = || -> KernelResult<Fields> {
        let (metadata, protocol): (Value, Value) = (to_value(metadata)?, to_value(protocol)?);
        let table = TableConfiguration::try_new(
            from_value(metadata)?,
            from_value(protocol)?,
            store.url().clone(),
            0,
        )?;
        table.ensure_operation_supported(Operation::Scan)?;
        let schema: Schema = Arc::as_ref(&table.logical_schema()).try_into_arrow()?;
        Ok(schema.fields)
    };
    read().map_err(failed(store, "use the schema of"))
}
