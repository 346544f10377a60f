//! JSON with a format version and a checksum: the envelope of all of Rowtide's own files.
//!
//! The trailer comes last, so that the same envelope can close a larger file.

use rowtide_core::{Context, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::log::actions::to_json;

const MAGIC: &[u8; 4] = b"RWTD";

/// The JSON's length, the format version, a CRC-32 of all before it, and the magic.
const TRAILER_BYTES: usize = 16;

pub(crate) fn seal(value: &impl Serialize, format: u32) -> Result<Vec<u8>> {
    let mut bytes = to_json(value)?.into_bytes();
    bytes.extend((bytes.len() as u32).to_le_bytes());
    bytes.extend(format.to_le_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.extend(MAGIC);
    Ok(bytes)
}

fn trailer(bytes: &[u8]) -> Option<[u32; 3]> {
    let ([length, format, checksum, magic], _) =
        bytes.last_chunk::<TRAILER_BYTES>()?.as_chunks::<4>()
    else {
        return None;
    };
    (magic == MAGIC).then(|| [length, format, checksum].map(|word| u32::from_le_bytes(*word)))
}

/// The length of the envelope that `tail` ends with.
pub(crate) fn length(tail: &[u8]) -> Option<usize> {
    trailer(tail).map(|[length, ..]| length as usize + TRAILER_BYTES)
}

/// Reads the envelope that `bytes` end with.
pub(crate) fn open<T: DeserializeOwned>(bytes: &[u8], known_format: u32) -> Result<T> {
    let damaged = || ErrorKind::Damaged.error("its checksum does not match");
    let [length, format, checksum] = trailer(bytes).ok_or_else(damaged)?;
    let start = bytes.len().checked_sub(length as usize + TRAILER_BYTES).ok_or_else(damaged)?;
    if crc32fast::hash(&bytes[start..bytes.len() - 8]) != checksum {
        return Err(damaged());
    }
    if format != known_format {
        return Err(
            ErrorKind::Unsupported.error(format!("it has format {format}, from a newer Rowtide"))
        );
    }
    serde_json::from_slice(&bytes[start..start + length as usize])
        .context(ErrorKind::Damaged, || "its content is invalid")
}
