//! A Delta Lake table that is changed at the cost of the change.
//!
//! A commit masks old rows in deletion vectors and appends the new ones; a key index says where
//! the old ones are. From the bottom up: `store` holds files, `log` versions, `definition` what a
//! table is, `data` its rows, `runs` the sorted files behind `index` and `state`, `read` serves
//! queries, `write` makes commits, and `upkeep` keeps all of it small. A table that stays open can
//! keep what is often read in `memory`.

mod adopt;
mod alter;
mod between;
mod copies;
mod data;
mod definition;
mod history;
mod index;
mod log;
mod memory;
mod read;
mod runs;
mod sealed;
mod shaped;
mod state;
mod store;
mod table;
mod upkeep;
mod version;
mod view;
mod write;

use rowtide_core::parallel::lock;

pub use adopt::{Adopted, Adoption, Confirm};
pub use alter::{Alteration, Altered};
pub use between::Turnover;
pub use copies::{Copied, Dropped};
pub use definition::Design;
pub use history::CommitRecord;
pub use index::DiffIndex;
pub use memory::HotMemory;
pub use read::{Batches, Bounds, Filter, Reader};
pub use store::{Download, downloads};
pub use table::{At, Table};
pub use upkeep::{Checked, DEFAULT_RETENTION, Optimized, Vacuumed};
pub use version::{ColumnInfo, Info, SourceInfo, Version};
pub use write::{Attempt, Share, Spread, WriteOptions, Writer};

fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}
