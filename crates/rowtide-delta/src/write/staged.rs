//! The rows of one attempt on their way into files.
//!
//! After a lost race, the new rows are mostly the same again. So a later attempt writes nothing:
//! it only sums its rows up, and takes over the earlier files if the sums agree.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray, UInt64Array};
use rowtide_core::Result;
use rowtide_core::fingerprint::{Digest, fingerprints};
use rowtide_core::target::{Edits, RowId};

use super::retired::Retired;
use crate::data::fetch::fetch;
use crate::data::{DataWriter, NewFile, Purpose, Written};
use crate::definition::Definition;
use crate::store::Uncommitted;
use crate::view::View;

/// Files that are ready for a commit, once their `output` has settled.
pub(super) struct Files {
    pub(super) definition: Arc<Definition>,
    pub(super) rows: Written,
    pub(super) change_feed: Vec<NewFile>,
    pub(super) output: Arc<Uncommitted>,
    digests: [Digest; 2],
}

impl Files {
    /// The rows that the files add to the table.
    pub(super) fn digest(&self) -> Digest {
        self.digests[0] - self.rows.repeated.digest
    }
}

enum Destination {
    New { rows: Box<DataWriter>, change_feed: Option<Box<DataWriter>>, output: Arc<Uncommitted> },
    Earlier(Box<Files>),
}

pub(super) struct Staged {
    definition: Arc<Definition>,
    feeds_changes: bool,
    destination: Destination,
    /// Of the new rows, and of the change feed.
    digests: [Digest; 2],
    pub(super) retired: Retired,
}

impl Staged {
    pub(super) fn new(
        definition: &Arc<Definition>,
        earlier: Option<Files>,
        feeds_changes: bool,
        output: Arc<Uncommitted>,
        memory: usize,
    ) -> Self {
        let writer = |purpose| Box::new(DataWriter::new(definition, &output, purpose, memory));
        let destination = match earlier.filter(|files| files.definition == *definition) {
            Some(files) => Destination::Earlier(Box::new(files)),
            None => {
                let (rows, change_feed) =
                    (writer(Purpose::NewRows), feeds_changes.then(|| writer(Purpose::ChangeFeed)));
                Destination::New { rows, change_feed, output }
            }
        };
        Self {
            definition: definition.clone(),
            feeds_changes,
            destination,
            digests: Default::default(),
            retired: Retired::default(),
        }
    }

    pub(super) fn write(&mut self, edits: Edits, base: &View) -> Result<()> {
        if self.feeds_changes {
            self.feed_changes(&edits, base)?;
        }
        self.retired.extend(edits.retired())?;
        self.digests[0].add(&edits.fingerprints);
        if let Destination::New { rows, .. } = &mut self.destination {
            let mut columns = edits.rows.columns().to_vec();
            columns.push(Arc::new(UInt64Array::from(edits.fingerprints)));
            rows.push(columns)?;
        }
        Ok(())
    }

    fn feed_changes(&mut self, edits: &Edits, base: &View) -> Result<()> {
        let layout = &self.definition.layout;
        let old_ids: Vec<RowId> = edits.retired().collect();
        let old_rows = fetch(base, &old_ids, &(0..layout.declared.len()).collect::<Vec<_>>())?;
        let old_kinds = (0..old_ids.len())
            .map(|at| if at < edits.updates.len() { "update_preimage" } else { "delete" });
        let mut new_kinds = vec!["insert"; edits.rows.num_rows()];
        edits.updates.iter().for_each(|(row, _)| new_kinds[*row as usize] = "update_postimage");

        let names: Vec<String> =
            layout.stable_names.iter().cloned().chain([String::new()]).collect();
        for (mut columns, kinds) in
            [(old_rows, old_kinds.collect()), (edits.rows.columns().to_vec(), new_kinds)]
        {
            columns.push(Arc::new(StringViewArray::from(kinds)) as ArrayRef);
            self.digests[1].add(&fingerprints(&names, &columns)?);
            if let Destination::New { change_feed: Some(writer), .. } = &mut self.destination {
                writer.push(columns)?;
            }
        }
        Ok(())
    }

    /// `None` if the earlier files turned out not to hold these rows.
    pub(super) fn finish(self) -> Result<Option<Files>> {
        match self.destination {
            Destination::Earlier(files) if files.digests == self.digests => Ok(Some(*files)),
            // No rows need no further attempt.
            Destination::Earlier(files) => {
                Ok((self.digests == [Digest::default(); 2]).then(|| {
                    let (rows, change_feed) = Default::default();
                    Files {
                        rows,
                        change_feed,
                        output: Uncommitted::none(),
                        digests: self.digests,
                        ..*files
                    }
                }))
            }
            Destination::New { rows, change_feed, output } => {
                let change_feed = change_feed
                    .map(|writer| writer.finish())
                    .transpose()?
                    .unwrap_or_default()
                    .files;
                Ok(Some(Files {
                    definition: self.definition,
                    rows: rows.finish()?,
                    change_feed,
                    output,
                    digests: self.digests,
                }))
            }
        }
    }
}
