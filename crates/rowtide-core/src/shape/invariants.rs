//! What must hold among the stored rows of each key.

use arrow::array::ArrayRef;
use itertools::Itertools;

use super::columns::OPS;
use super::postings::negate;
use super::versions::OPEN;
use super::{Role, ShapeKind, Versions};
use crate::fingerprint::share_of;
use crate::target::RowId;
use crate::{Layout, Op, Result, Time};

/// Gives these columns of stored rows.
pub type Fetch<'a> = &'a dyn Fn(&[RowId], &[usize]) -> Result<Vec<ArrayRef>>;

/// What a look at some keys' rows finds.
#[derive(Default)]
pub struct Audit {
    /// For each key that breaks an invariant, one of its rows and what is wrong.
    pub faults: Vec<(RowId, String)>,
    /// The surrogate keys, each with its row. None may come twice in the whole table.
    pub surrogate_keys: Vec<(i64, RowId)>,
    /// The latest end of a period, if there are rows. `Some(None)` stands for an open one.
    pub latest_end: Option<Option<Time>>,
}

impl Versions {
    /// Checks the invariants of the layout's shape.
    pub fn audit(&self, layout: &Layout, fetch: Fetch) -> Result<Audit> {
        let (mut audit, mut reversals) = (Audit::default(), Vec::new());
        for key in 0..self.keys() {
            let own = self.of(key);
            let fault = |at: usize| {
                let before = (at > own.start).then(|| at - 1);
                let fault = self.lacking_value(at, layout).or_else(|| match layout.shape.kind {
                    ShapeKind::Current => before.map(|_| format!("has {} rows", own.len())),
                    ShapeKind::Scd2 => self.period_fault(at, before),
                    kind => self.record_fault(at, before, kind),
                });
                Some((self.all[at].found.row, fault?))
            };
            match own.clone().find_map(fault) {
                Some(fault) => audit.faults.push(fault),
                None => reversals.extend(own.filter(|&at| self.all[at].is_removal)),
            }
        }
        if layout.shape.kind == ShapeKind::Ledger {
            audit.faults.extend(self.reversal_faults(&reversals, layout, fetch)?);
        }
        let surrogate = |at| Some((self.value(at, Role::SurrogateKey)?, self.all[at].found.row));
        audit.surrogate_keys = (0..self.all.len()).filter_map(surrogate).collect();
        let latest = self.all.iter().map(|own| own.end).max();
        audit.latest_end = latest.map(|end| (end != OPEN).then_some(Time(end)));
        Ok(audit)
    }

    fn lacking_value(&self, at: usize, layout: &Layout) -> Option<String> {
        let may_be_null = |role| {
            role == Role::UpdatedAt || (role == Role::ValidTo && layout.shape.open_end.is_none())
        };
        let &(_, column) = layout
            .own
            .iter()
            .find(|&&(role, _)| !may_be_null(role) && self.value(at, role).is_none())?;
        Some(format!("has a row without a valid `{}`", layout.name(column)))
    }

    fn period_fault(&self, at: usize, before: Option<usize>) -> Option<String> {
        let own = &self.all[at];
        let what = if own.end <= own.start {
            "an empty period"
        } else if before.is_some_and(|before| self.all[before].end > own.start) {
            "an overlap with its period"
        } else if self
            .value(at, Role::CurrentFlag)
            .is_some_and(|flag| flag != i64::from(own.end == OPEN))
        {
            "the wrong current flag in its period"
        } else {
            return None;
        };
        Some(format!("has {what} from {}", Time(own.start)))
    }

    fn record_fault(&self, at: usize, before: Option<usize>, kind: ShapeKind) -> Option<String> {
        let (own, before) = (&self.all[at], before.map(|before| &self.all[before]));
        let (is_ledger, was_live) =
            (kind == ShapeKind::Ledger, before.is_some_and(|before| !before.is_removal));
        let is_second_half = is_ledger
            && !own.is_removal
            && before.is_some_and(|before| before.is_removal && before.rev == own.rev);
        let op = self.value(at, Role::Op).map(|op| OPS[op as usize].0);
        let what =
            if self.value(at, Role::RecordCount).is_some_and(|count| !matches!(count, -1 | 1)) {
                "a record count other than 1 and -1"
            } else if !is_second_half
                && before.is_some_and(|before| own.rev.checked_sub(before.rev) != Some(1))
            {
                "a gap or a repeat in its numbers"
            } else if before.is_some_and(|before| {
                own.start < before.start || (is_second_half && own.start != before.start)
            }) {
                "times that do not follow its numbers"
            } else if own.is_removal && !was_live && (is_ledger || before.is_some()) {
                "nothing to reverse or delete"
            } else if was_live && !own.is_removal && (is_ledger || op == Some(Op::Insert)) {
                "a new row while its last one stands"
            } else {
                return None;
            };
        Some(format!("has {what} at rev {}", own.rev))
    }

    /// Each reversal must be the posting before it, with the measures negated.
    fn reversal_faults(
        &self,
        reversals: &[usize],
        layout: &Layout,
        fetch: Fetch,
    ) -> Result<Vec<(RowId, String)>> {
        let measures = layout.flat_columns(&layout.shape.measures, "measure")?;
        let mut differences = vec![0; reversals.len()];
        if !measures.is_empty() {
            let posted = fetch(
                &reversals.iter().map(|at| self.all[at - 1].found.row).collect_vec(),
                &measures,
            )?;
            let negated = posted
                .iter()
                .zip(&layout.shape.measures)
                .map(|(values, name)| negate(values, name, layout));
            let negated = share_of(layout, &measures, &negated.collect::<Result<Vec<_>>>()?)?;
            let shares = negated.into_iter().zip(share_of(layout, &measures, &posted)?);
            differences = shares.map(|(negated, posted)| negated.wrapping_sub(posted)).collect();
        }
        let fault = |(&at, difference): (&usize, u64)| {
            let own = &self.all[at];
            (own.found.fingerprint != self.all[at - 1].found.fingerprint.wrapping_add(difference))
                .then(|| {
                    (
                        own.found.row,
                        format!(
                            "has a reversal at rev {} that does not match its posting",
                            own.rev
                        ),
                    )
                })
        };
        Ok(reversals.iter().zip(differences).filter_map(fault).collect())
    }
}
