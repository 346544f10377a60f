//! Takes over an existing Delta table or a folder of Parquet files, without rewriting any data.

mod parquet_folder;

use std::sync::Arc;
use std::time::Duration;

use rowtide_core::{ErrorKind, OpColumn, Result};
use serde::Serialize;

use crate::data::masks::Mask;
use crate::definition::{Definition, Design, added_features};
use crate::index::{self, Lookup};
use crate::upkeep::doubled_keys;
use crate::view::View;
use crate::write::draft::Draft;
use crate::{Table, WriteOptions};

const ADOPT: &str = "ADOPT";

/// The settings that an adopted table gets.
#[derive(Debug, Clone, Default)]
pub struct Adoption {
    /// The key's columns.
    pub key: Vec<String>,
    /// Settles which input column holds opcodes.
    pub op_column: Option<OpColumn>,
    /// How long old versions are kept, if they are to be removed automatically.
    pub retain: Option<Duration>,
}

/// What [`Table::adopt`] did.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Adopted {
    /// The table's version afterwards; `None` after a dry run on a Parquet folder.
    pub version: Option<u64>,
    /// Whether anything changed, or in a dry run would have.
    pub changed: bool,
    /// The table's rows.
    pub rows: u64,
    /// What changes for those who read or write the table today.
    pub effects: Vec<String>,
}

/// Is shown the effects of an adoption, and fails unless it may go on.
pub type Confirm<'a> = &'a dyn Fn(&[String]) -> Result<()>;

impl Table {
    /// Gives the table a key and deletion vectors, once `confirm` agrees to the effects.
    pub fn adopt(
        &self,
        adoption: &Adoption,
        confirm: Confirm,
        options: WriteOptions,
    ) -> Result<Adopted> {
        let design_for = |mut design: Design| -> Result<Design> {
            design.layout = design.layout.with_key(&adoption.key)?;
            design.layout.op_column = adoption.op_column.clone().or(design.layout.op_column);
            Ok(Design { retain: adoption.retain.or(design.retain), ..design })
        };
        let store = &*self.home.store;
        let redefine = |view: &Arc<View>| -> Result<Draft> {
            view.definition.check_features()?;
            let definition = Definition::with_design(
                store,
                Some(&view.definition),
                &design_for(view.definition.design())?,
            )?;
            let mut draft = Draft { definition, ..Draft::new(view, ADOPT) };
            if draft.definition.layout.key != view.definition.layout.key {
                draft.state.insert(crate::state::State::load(view)?).forget_keys();
            }
            Ok(draft)
        };
        let first = match self.view_if_any()? {
            Some(view) => redefine(&view)?,
            None => {
                let (design, files) = parquet_folder::survey(store, self.name())?;
                let definition = Definition::with_design(store, None, &design_for(design)?)?;
                let added = files.into_iter().map(|file| (file, Mask::new())).collect();
                Draft {
                    added,
                    changes_rows: true,
                    ..Draft::new(&self.view_before_creation(&definition)?, ADOPT)
                }
            }
        };
        let (base, effects) = (first.base.clone(), effects(&first));
        if !effects.is_empty() && !options.dry_run {
            confirm(&effects)?;
        }
        let rows = self.refuse_doubled_keys(&first, options)?;
        let changed = base.snapshot.metadata.as_ref() != Some(&first.definition.metadata)
            || base.definition != first.definition;
        let adopted = |version| Adopted { version, changed, rows, effects };
        if options.dry_run || !changed {
            return Ok(adopted(base.snapshot.version()));
        }
        if let Some(view) = first.commit(self)? {
            return Ok(adopted(view.snapshot.version()));
        }
        let (view, _) = self.commit_with(|view| {
            let draft = redefine(view)?;
            self.refuse_doubled_keys(&draft, options)?;
            Ok(Some(draft).filter(|draft| draft.definition != view.definition))
        })?;
        Ok(adopted(view.snapshot.version()))
    }

    /// Indexes the table as the draft would leave it. Gives its number of rows.
    fn refuse_doubled_keys(&self, draft: &Draft, options: WriteOptions) -> Result<u64> {
        let mut snapshot = (*draft.base.snapshot).clone();
        snapshot.files.extend(
            draft.added.iter().map(|(file, _)| (file.path.clone(), Arc::new(file.add.clone()))),
        );
        let view = View::new(
            &self.home,
            Arc::new(snapshot),
            draft.definition.clone(),
            &draft.base.known_masks(),
        )?;
        let store = &self.home.store;
        let had: Vec<String> =
            store.list(index::FOLDER)?.into_iter().map(|file| file.path).collect();
        let Some(doubled) =
            doubled_keys(&view, &Lookup::new(&view, options.memory, options.dry_run))?
        else {
            return view.live_rows();
        };
        for run in store
            .list(index::FOLDER)?
            .iter()
            .filter(|run| !options.dry_run && !had.contains(&run.path))
        {
            store.delete(&run.path)?;
            store.prune_folders(&run.path);
        }
        Err(ErrorKind::Refused
            .error(format!("cannot adopt {}: {doubled}", self.name()))
            .with_remedy("choose a key that tells the rows apart, or remove the extra rows first"))
    }
}

fn effects(draft: &Draft) -> Vec<String> {
    let mut effects = Vec::new();
    let (old, new) = (&draft.base.definition, &draft.definition);
    if draft.base.snapshot.version().is_none() {
        effects.push(
            "The folder becomes a Delta table. A plain Parquet reader would still see deleted rows, and both versions \
             of updated ones. Files that others drop into the folder later are not part of the table."
                .into(),
        );
    } else if !old.settings.key.is_empty() && old.layout.key != new.layout.key {
        effects.push(format!(
            "The key is no longer {}, and the positions of its values are forgotten.",
            old.settings.key.join(", ")
        ));
    }
    let added = added_features(draft.base.snapshot.protocol.as_ref(), &new.protocol);
    if !added.is_empty() {
        effects.push(format!(
            "The protocol becomes reader 3, writer 7, with {}. Engines that lack this can no longer read or write the table.",
            added.join(" and ")
        ));
    }
    effects
}
