//! Deletion vectors: for one data file, the rows that no longer count.
//!
//! The kernel reads a whole file for each vector and checksums it a byte at a time, which is too
//! slow for a commit that touches all of them. So the framing is read and written here.

use std::ops::Range;

use roaring::RoaringTreemap;
use rowtide_core::{Context, ErrorKind, Result};
use uuid::Uuid;

use crate::log::actions::DeletionVector;
use crate::store::Store;

pub(crate) type Mask = RoaringTreemap;

const FILE_VERSION: u8 = 1;
const PORTABLE_ROARING: u32 = 1_681_511_377;
const NAME_PREFIX: &str = "deletion_vector_";

/// The protocol fixes the file's name but for a UUID. Ours start with this, so vacuum knows them.
const OWN_UUID_START: u32 = 0x7277_7464;

/// Whether Rowtide wrote the file of this name.
pub(crate) fn is_our_file(name: &str) -> bool {
    name.starts_with(&format!("{NAME_PREFIX}{OWN_UUID_START:08x}-"))
}

/// The file that holds a vector, unless it is in the log itself.
pub(crate) fn file_of(vector: &DeletionVector, store: &dyn Store) -> Result<Option<String>> {
    let encoded = &vector.path_or_inline_dv;
    match vector.storage_type.as_str() {
        "i" => Ok(None),
        "p" => crate::view::own_path(&crate::log::snapshot::decode_path(encoded), store).map(Some),
        _ => {
            let decode = |(folder, id): (&str, &str)| {
                let id = Uuid::from_slice(&z85::decode(id).ok()?).ok()?;
                Some(format!(
                    "{folder}{}{NAME_PREFIX}{id}.bin",
                    if folder.is_empty() { "" } else { "/" }
                ))
            };
            let path = encoded.split_at_checked(encoded.len().wrapping_sub(20)).and_then(decode);
            let path = path.ok_or_else(|| {
                ErrorKind::Damaged
                    .error(format!("the log names an invalid deletion vector {encoded}"))
            })?;
            crate::view::own_path(&path, store).map(Some)
        }
    }
}

/// Where a vector is in its file, with its length before it and its checksum after.
pub(crate) fn range_of(vector: &DeletionVector) -> Range<u64> {
    let start = vector.offset.unwrap_or(1);
    start..start + vector.size_in_bytes + 8
}

/// Reads a vector from the bytes at [`range_of`], or from the log if it has no file.
pub(crate) fn decode(
    vector: &DeletionVector,
    framed: Option<&[u8]>,
    data_file: &str,
) -> Result<Mask> {
    let damaged = || format!("the deletion vector of {data_file} is damaged");
    let inline;
    let payload = match framed {
        Some(framed) => framed.get(4..).and_then(|rest| rest.split_last_chunk()).and_then(
            |(payload, checksum)| {
                (crc32fast::hash(payload) == u32::from_be_bytes(*checksum)).then_some(payload)
            },
        ),
        None => {
            inline = z85::decode(&vector.path_or_inline_dv).context(ErrorKind::Damaged, damaged)?;
            Some(inline.as_slice())
        }
    };
    let bitmap = payload.and_then(|payload| payload.strip_prefix(&PORTABLE_ROARING.to_le_bytes()));
    let bitmap = bitmap.ok_or_else(|| ErrorKind::Damaged.error(damaged()))?;
    let mask = match framed {
        // The checksum vouches for it.
        Some(_) => Mask::deserialize_unchecked_from(bitmap),
        None => Mask::deserialize_from(bitmap),
    };
    let mask = mask.context(ErrorKind::Damaged, damaged)?;
    if mask.len() == vector.cardinality {
        Ok(mask)
    } else {
        Err(ErrorKind::Damaged.error(damaged()))
    }
}

/// One file with the vectors of a commit.
pub(crate) struct MaskFile {
    id: Uuid,
    pub(crate) bytes: Vec<u8>,
}

impl MaskFile {
    /// Readers hold offsets in signed 32-bit numbers.
    const FULL: usize = 1 << 30;

    pub(crate) fn new() -> Self {
        let random = Uuid::new_v4();
        let (_, second, third, rest) = random.as_fields();
        Self {
            id: Uuid::from_fields(OWN_UUID_START, second, third, rest),
            bytes: vec![FILE_VERSION],
        }
    }

    pub(crate) fn path(&self) -> String {
        format!("{NAME_PREFIX}{}.bin", self.id)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= Self::FULL
    }

    pub(crate) fn add(&mut self, mask: &Mask) -> Result<DeletionVector> {
        let (offset, size) = (self.bytes.len(), 4 + mask.serialized_size());
        self.bytes.reserve(size + 8);
        self.bytes.extend((size as u32).to_be_bytes());
        self.bytes.extend(PORTABLE_ROARING.to_le_bytes());
        mask.serialize_into(&mut self.bytes)
            .context(ErrorKind::Internal, || "cannot write a deletion vector")?;
        self.bytes.extend(crc32fast::hash(&self.bytes[offset + 4..]).to_be_bytes());
        Ok(DeletionVector {
            storage_type: "u".into(),
            path_or_inline_dv: z85::encode(self.id.as_bytes()),
            offset: Some(offset as u64),
            size_in_bytes: size as u64,
            cardinality: mask.len(),
        })
    }
}

/// The mask of these ascending rows.
pub(crate) fn from_sorted(rows: impl Iterator<Item = u64>) -> Result<Mask> {
    Mask::from_sorted_iter(rows)
        .context(ErrorKind::Internal, || "a row was about to be masked twice")
}

/// The mask of all of a file's rows.
pub(crate) fn all(rows: u64) -> Mask {
    let mut mask = Mask::new();
    mask.insert_range(0..rows);
    mask
}
