//! The tables and functions that describe the others.
//!
//! Before a statement is planned, `rewrite` puts what is particular to PostgreSQL into words that
//! the planner knows, and takes down the `facts` that it asks about. The `tables` and `functions`
//! answer from those, and from what `types` knows. `queries` mends what clients ask of the tables.

mod facts;
mod functions;
mod queries;
mod rewrite;
mod syntax;
mod tables;
mod types;

use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use datafusion::logical_expr::ScalarUDF;
use datafusion::sql::sqlparser::ast::Statement;
use rowtide_core::Result;
use rowtide_core::parallel::lock;

use self::facts::Facts;
use crate::session::{Identity, Session};

/// One session's.
pub(crate) struct Catalog {
    facts: Arc<Mutex<Facts>>,
    /// Those that it can call besides the planner's own.
    pub(crate) functions: Vec<Arc<ScalarUDF>>,
}

/// Whether a name is the catalog's.
pub(crate) fn has(name: &str) -> bool {
    tables::named(name).is_some()
}

/// The oid of the type that SQL's text stands for.
pub(crate) fn type_named(text: &str) -> Option<u32> {
    types::named(text).map(|own| own.oid)
}

impl Catalog {
    pub(crate) fn new(identity: &Identity) -> Self {
        let facts = Arc::new(Mutex::new(Facts::new(identity)));
        Self { functions: functions::all(&facts), facts }
    }

    /// Makes a statement ready to be planned. The tables are listed only if it asks about them.
    pub(crate) fn prepare(&self, statement: &mut Statement, session: &Session) -> Result<()> {
        let needs = rewrite::statement(statement)?;
        lock(&self.facts).take_down(needs, session)
    }

    /// The rows of one of its tables, if that is what a name in a prepared statement stands for.
    pub(crate) fn relation(&self, name: &str) -> Result<Option<RecordBatch>> {
        tables::named(name).map(|own| own.batch(&lock(&self.facts))).transpose()
    }
}
