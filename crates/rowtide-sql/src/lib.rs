//! SQL on Rowtide's tables, by DataFusion.
//!
//! The `engine` plans and runs SQL `text` over each `table`. On top of it are a [`Query`], a
//! [`Condition`] that chooses rows, an [`Edit`] that gives the driver a statement's effect, and a
//! [`Transform`] of changes. Nothing here writes a row.

mod condition;
mod edit;
mod engine;
mod query;
mod scope;
mod table;
mod text;
mod transform;

pub use condition::Condition;
pub use edit::{Edit, Spool};
pub use engine::Threads;
pub use query::{Answer, Query, Statement};
pub use scope::{Interrupt, Relation, Scope};
pub use table::Reader;
pub use text::{Spellings, Words, require_shallow, unsupported};
pub use transform::{Leader, Lookup, Transform};

/// Starts the names of the columns and tables that users do not see.
pub const HIDDEN: &str = "__rowtide_";
