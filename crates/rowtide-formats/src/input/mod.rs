//! Finds input files and gives their bytes: as stored, decompressed, or decoded as text.

mod decoded;
mod expand;
mod foreign;
mod stored;
mod transcode;

pub(crate) use decoded::{TextInput, TextStream};
pub use expand::expand;
pub(crate) use foreign::{decoding, pulled};
pub(crate) use stored::{Cursor, Input};
