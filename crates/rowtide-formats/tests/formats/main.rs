//! Tests of the public API.

#![allow(clippy::unwrap_used, clippy::panic)]

mod csv;
mod debezium;
mod files;
mod inference;
mod json;
mod round_trip;
mod support;
mod typed;
mod values;
