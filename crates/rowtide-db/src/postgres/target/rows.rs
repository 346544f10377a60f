//! Finds and fetches stored rows. A row's id is its place: its partition, page and slot.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::{ArrayRef, BooleanArray, Int32Array, RecordBatch, new_empty_array};
use arrow::compute::{filter, interleave};
use bytes::BufMut;
use itertools::Itertools;
use rowtide_core::changes::ColumnSet;
use rowtide_core::fingerprint::fingerprints;
use rowtide_core::parallel::lock;
use rowtide_core::target::{Found, RowId};
use rowtide_core::{ErrorKind, Keys, Layout, Result, RowSet, Rule, batches, types};

use super::definition::{Attribute, Definition, number};
use super::rule::ColumnRule;
use super::session::Session;
use crate::postgres::client::Parts;
use crate::postgres::values::{Block, Cell, Form, array, as_array, sql_type, with_length};

const TID: u32 = 27;

pub(super) struct Rows {
    session: Arc<Session>,
    pub(super) definition: Arc<Definition>,
    pub(super) layout: Layout,
    pub(super) attributes: Vec<Attribute>,
    rules: Vec<Arc<ColumnRule>>,
    forms: Vec<Form>,
    pub(super) is_empty: bool,
    /// The rows that came last, newest first. Most that are fetched have just been found.
    recent: Mutex<VecDeque<Arc<Received>>>,
    room: usize,
    all: OnceLock<RowSet>,
}

struct Received {
    rows: RecordBatch,
    /// Each row's id and number, ascending.
    ids: Vec<(RowId, u32)>,
    bytes: usize,
}

impl Definition {
    /// What to select for the id of a row of `t`.
    fn place(&self) -> &'static str {
        if self.is_partitioned() { "t.ctid, t.tableoid" } else { "t.ctid" }
    }

    /// The ids in the first of these columns, and the columns after them.
    fn ids<'a, 'b>(&self, cells: &'a [Vec<Cell<'b>>]) -> (Vec<RowId>, &'a [Vec<Cell<'b>>]) {
        let (own, rest) = cells.split_at(1 + usize::from(self.is_partitioned()));
        let id = |(row, tid): (usize, &Cell)| {
            let part = own.get(1).map(|parts| Parts(parts[row].unwrap_or_default()).i32() as u32);
            let mut tid = Parts(tid.unwrap_or_default());
            let offset = u64::from(tid.i32() as u32) * self.page_rows + tid.i16() as u64;
            RowId::new(self.parts.partition_point(|&own| Some(own) < part), offset)
        };
        (own[0].iter().enumerate().map(id).collect(), rest)
    }

    /// Appends a row's page and slot as a value.
    pub(super) fn put_tid(&self, row: RowId, out: &mut Vec<u8>) {
        with_length(out, |out| {
            out.put_u32((row.place().1 / self.page_rows) as u32);
            out.put_u16((row.place().1 % self.page_rows) as u16);
        });
    }
}

impl Rows {
    /// With `is_whole`, they have the columns that only the database fills.
    pub(super) fn new(
        session: &Arc<Session>,
        definition: Arc<Definition>,
        url: &str,
        is_whole: bool,
        memory: usize,
    ) -> Result<Self> {
        let (mut layout, attributes) = definition.layout(url, is_whole)?;
        let rule = |own: &Attribute| {
            Arc::new(ColumnRule { attribute: own.clone(), session: Arc::downgrade(session) })
        };
        let rules = attributes.iter().map(rule).collect_vec();
        layout.rules = rules.iter().map(|own| Some(own.clone() as Arc<dyn Rule>)).collect();
        let has_rows = format!("select exists (select from {})", definition.table.alone());
        Ok(Self {
            is_empty: session.with(|connection| connection.value(&has_rows))? == "f",
            forms: attributes
                .iter()
                .map(|own| Form::new(&own.column, &own.column.data_type()))
                .collect(),
            session: session.clone(),
            definition,
            layout,
            attributes,
            rules,
            recent: Mutex::default(),
            room: memory / 8,
            all: OnceLock::new(),
        })
    }

    pub(super) fn has_loose_key(&self) -> bool {
        self.layout.key.iter().any(|&own| self.attributes[own].is_loose())
    }

    /// What to select for the id and values of a row of `t`.
    fn selection(&self) -> String {
        let values = self
            .forms
            .iter()
            .zip(&self.attributes)
            .map(|(form, own)| form.select(&format!("t.{}", own.quoted)));
        [self.definition.place().into()].into_iter().chain(values).join(", ")
    }

    fn stream(
        &self,
        sql: &str,
        parameters: &[&[u8]],
        mut take: impl FnMut(Block) -> Result<()>,
    ) -> Result<()> {
        // The last block is decoded while the server works for another thread.
        self.session.with(|connection| connection.stream(sql, parameters, &mut take)).and_then(take)
    }

    /// Decodes a [`Rows::selection`], and keeps it for a while. Also gives the ids in their order.
    fn receive(&self, cells: &[Vec<Cell>]) -> Result<(Arc<Received>, Vec<RowId>)> {
        let (ids, values) = self.definition.ids(cells);
        let decode = |(column, (form, cells)): (usize, (&Form, &Vec<Cell>))| match form
            .decode(cells, column)?
        {
            (values, lost) if lost.is_empty() => Ok(values),
            (_, lost) => Err(ErrorKind::Unsupported.error(format!(
                "{} has `{}` in column `{}`, which Rowtide cannot hold as {}",
                self.layout.table,
                lost[0].text,
                self.layout.name(column),
                types::name(self.layout.data_type(column))
            ))),
        };
        let rows = RecordBatch::try_new(
            self.layout.schema.clone(),
            self.forms.iter().zip(values).enumerate().map(decode).try_collect()?,
        )?;
        let sorted = ids.iter().copied().zip(0..).sorted_unstable().collect_vec();
        let received = Arc::new(Received {
            bytes: batches::size_of(&rows) + 16 * ids.len(),
            rows,
            ids: sorted,
        });
        let (mut recent, mut bytes) = (lock(&self.recent), 0);
        recent.push_front(received.clone());
        recent.retain(|own| {
            bytes += own.bytes;
            bytes <= self.room
        });
        Ok((received, ids))
    }

    /// The rows that have these ascending values in `columns`, ascending by value.
    pub(super) fn find(&self, columns: &[usize], keys: &Keys) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        if self.is_empty || keys.is_empty() {
            return Ok(found);
        }
        let given = keys
            .decode(&columns.iter().map(|&own| self.layout.data_type(own).clone()).collect_vec())?;
        // A lookup can ask for what the column cannot hold. As NULL, that equals nothing.
        let values: Vec<ArrayRef> = columns
            .iter()
            .zip(&given)
            .map(|(&own, values)| Ok(self.rules[own].fit(values)?.values))
            .collect::<Result<_>>()?;
        // No index serves IS NOT DISTINCT FROM, so each pattern of NULLs has a query of its own.
        let nulls =
            |row: usize| given.iter().positions(|own| own.is_null(row)).collect::<ColumnSet>();
        let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..keys.len() as i32));
        for pattern in (0..keys.len()).map(nulls).dedup().unique() {
            let has_it: BooleanArray = (0..keys.len()).map(|row| nulls(row) == pattern).collect();
            let arrays: Vec<Vec<u8>> = values
                .iter()
                .chain([&numbers])
                .map(|own| as_array(&filter(own, &has_it)?))
                .try_collect()?;
            self.stream(
                &self.search(columns, &pattern),
                &arrays.iter().map(Vec::as_slice).collect_vec(),
                |block| {
                    let cells = block.columns(
                        2 + usize::from(self.definition.is_partitioned()) + self.forms.len(),
                    );
                    let (received, ids) = self.receive(&cells[1..])?;
                    let own = itertools::izip!(
                        &cells[0],
                        ids,
                        fingerprints(&self.layout.stable_names, received.rows.columns())?
                    );
                    found.extend(own.map(|(key, row, fingerprint)| Found {
                        key: Parts(key.unwrap_or_default()).i32() as u32,
                        row,
                        fingerprint,
                    }));
                    Ok(())
                },
            )?;
        }
        found.sort_unstable();
        Ok(found)
    }

    fn search(&self, columns: &[usize], nulls: &ColumnSet) -> String {
        let array = |(at, &column): (usize, &usize)| {
            format!(
                "${}::{}[]",
                at + 1,
                sql_type(self.layout.data_type(column)).unwrap_or_default()
            )
        };
        let condition = |(at, &column): (usize, &usize)| {
            let Attribute { quoted, declared, exact, loose, .. } = &self.attributes[column];
            if nulls.contains(at) {
                format!("t.{quoted} is null")
            } else if declared != exact {
                // A domain over an enum has no `=` of its own.
                format!("t.{quoted}::{loose} = k.k{at}::{loose}")
            } else {
                format!("t.{quoted} = k.k{at}::{loose}")
            }
        };
        // The planner takes probes for dearer than they are, and would scan the table for each batch.
        let names = columns.iter().map(|&own| self.layout.name(own).to_owned()).collect_vec();
        let fence = if self.definition.is_indexed(&names) { "offset 0" } else { "" };
        format!(
            "select k.number, own.* from unnest({}, ${}::integer[]) k({}, number), lateral (select {} from {} t where {} {fence}) own",
            columns.iter().enumerate().map(array).join(", "),
            columns.len() + 1,
            (0..columns.len()).map(|at| format!("k{at}")).join(", "),
            self.selection(),
            self.definition.table.alone(),
            columns.iter().enumerate().map(condition).join(" and "),
        )
    }

    pub(super) fn fetch(&self, rows: &[RowId], columns: &[usize]) -> Result<Vec<ArrayRef>> {
        if rows.is_empty() || columns.is_empty() {
            return Ok(columns
                .iter()
                .map(|&own| new_empty_array(self.layout.data_type(own)))
                .collect());
        }
        let (mut sources, mut places) = (Vec::new(), vec![None; rows.len()]);
        let mut missing = (0..rows.len()).collect_vec();
        let mut look_in = |received: Arc<Received>, missing: &mut Vec<usize>| {
            let before = missing.len();
            missing.retain(|&at| {
                let own = received.ids.binary_search_by_key(&rows[at], |(id, _)| *id).ok();
                places[at] = own.map(|own| (sources.len(), received.ids[own].1 as usize));
                own.is_none()
            });
            sources.extend((missing.len() < before).then_some(received));
        };
        let recent = lock(&self.recent).clone();
        recent.into_iter().for_each(|own| look_in(own, &mut missing));
        if !missing.is_empty() {
            let mut tids = Vec::new();
            array(&mut tids, TID, 0..missing.len(), &|at, out| {
                self.definition.put_tid(rows[missing[at]], out)
            });
            let sql = format!(
                "select {} from {} t where t.ctid = any($1::tid[])",
                self.selection(),
                self.definition.table.alone()
            );
            self.stream(&sql, &[&tids], |block| {
                let cells = block
                    .columns(1 + usize::from(self.definition.is_partitioned()) + self.forms.len());
                self.receive(&cells).map(|(received, _)| look_in(received, &mut missing))
            })?;
        }
        let places: Vec<_> = places
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| ErrorKind::Internal.error("a row that was found is gone"))?;
        let column = |&column: &usize| {
            Ok(interleave(
                &sources.iter().map(|own| own.rows.column(column).as_ref()).collect_vec(),
                &places,
            )?)
        };
        columns.iter().map(column).collect()
    }

    /// The values that these rows have in the shape's own columns.
    pub(super) fn generated(&self, found: &[Found]) -> Result<Vec<ArrayRef>> {
        self.fetch(
            &found.iter().map(|own| own.row).collect_vec(),
            &self.layout.own.iter().map(|&(_, own)| own).collect_vec(),
        )
    }

    pub(super) fn all(&self) -> Result<&RowSet> {
        if let Some(all) = self.all.get() {
            return Ok(all);
        }
        let (mut all, definition) = (RowSet::default(), &self.definition);
        self.stream(
            &format!("select {} from {} t", definition.place(), definition.table.alone()),
            &[],
            |block| {
                all.extend(
                    definition.ids(&block.columns(1 + usize::from(definition.is_partitioned()))).0,
                );
                Ok(())
            },
        )?;
        Ok(self.all.get_or_init(|| all))
    }

    /// An aggregate of whole numbers over all rows, unless that is NULL.
    pub(super) fn aggregate(&self, what: &str) -> Result<Option<i64>> {
        let sql = format!("select {what}::bigint from {}", self.definition.table.alone());
        Some(self.session.with(|connection| connection.value(&sql))?)
            .filter(|own| !own.is_empty())
            .map(|own| number(&own))
            .transpose()
    }
}
