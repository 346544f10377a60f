//! Options as words. The command line and pipeline files share them, so they have one name,
//! one syntax and one meaning. This is no part of the library's interface.

mod input;
mod shape;

pub use input::{InputArgs, ReadArgs, pairs, parsed, renames, typed_columns};
pub use shape::ShapeArgs;
