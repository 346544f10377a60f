//! The formats whose values are text, or whose columns have no declared type.
//!
//! Each only cuts its input into grids of cells. One source infers and parses for all of them.

mod blocks;
pub(crate) mod csv;
pub(crate) mod grid;
pub(crate) mod header;
pub(crate) mod json;
pub(crate) mod source;
pub(crate) mod xlsx;
