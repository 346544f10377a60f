//! All tests of the library and the command, in one binary so that they link once.

#![allow(clippy::unwrap_used, clippy::panic, clippy::drop_non_drop)]

mod cost;
mod crashes;
mod faults;
mod faulty_store;
mod history;
mod index_damage;
mod long_keys;
mod model;
mod order;
mod races;
mod scenarios;
mod server;
mod snapshots;
mod stored;
mod support;
