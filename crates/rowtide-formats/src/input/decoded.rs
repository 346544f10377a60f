//! Takes the compression and the text encoding off an input's bytes.

use std::io::{self, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Encoding, UTF_8};
use rowtide_core::{Error, ErrorKind, Result};

use super::stored::{Cursor, Input, cannot_read};
use super::transcode::Transcoder;
use crate::ReadOptions;

type Stream = Box<dyn Read + Send>;

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    /// Goes by the first bytes, since standard input has no extension.
    fn of(cursor: &Cursor) -> Option<Self> {
        let mut magic = [0; 4];
        cursor.clone().read_exact(&mut magic).ok()?;
        match magic {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Some(Self::Zstd),
            _ => None,
        }
    }
}

impl Input {
    /// The first bytes, decompressed.
    pub(crate) fn head(&self, len: usize) -> Result<Vec<u8>> {
        let mut head = Vec::with_capacity(len);
        let read = self.stream(Arc::default())?.take(len as u64).read_to_end(&mut head);
        read.map(|_| head).map_err(|cause| cannot_read(self.name(), cause))
    }

    /// This input without compression, for the formats that seek.
    pub(crate) fn decompressed(self) -> Result<Self> {
        match Compression::of(&self.cursor()?) {
            Some(_) => Self::spool(self.name(), self.stream(Arc::default())?),
            None => Ok(self),
        }
    }

    fn stream(&self, consumed: Arc<AtomicU64>) -> Result<Stream> {
        let cursor = self.cursor()?;
        let compression = Compression::of(&cursor);
        let stored = Counted { cursor, consumed };
        Ok(match compression {
            None => Box::new(stored),
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            Some(Compression::Zstd) => Box::new(
                zstd::Decoder::with_buffer(BufReader::with_capacity(128 << 10, stored))
                    .map_err(|cause| cannot_read(self.name(), cause))?,
            ),
        })
    }
}

/// Counts the stored bytes, which alone tell how far a compressed file has been read.
struct Counted {
    cursor: Cursor,
    consumed: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.cursor.read(buffer)?;
        self.consumed.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// An input that is read as text.
pub(crate) struct TextInput {
    input: Input,
    encoding: &'static Encoding,
    /// The length of the byte-order mark.
    mark_len: usize,
}

impl TextInput {
    pub(crate) fn new(input: Input, options: &ReadOptions) -> Result<Self> {
        let encoding = options.encoding.as_ref().map(|label| {
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                ErrorKind::Usage.error(format!("`{label}` is not an encoding")).with_remedy(
                    "give --encoding a name such as utf-8, windows-1252, utf-16le or shift_jis",
                )
            })
        });
        let named = encoding.transpose()?.unwrap_or(UTF_8);
        let (encoding, mark_len) = Encoding::for_bom(&input.head(3)?).unwrap_or((named, 0));
        Ok(Self { input, encoding, mark_len })
    }

    pub(crate) fn name(&self) -> &str {
        self.input.name()
    }

    /// The first bytes of the text.
    pub(crate) fn head(&self, len: usize) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.stream()?.fill(&mut head, len).map_err(|cause| cannot_read(self.name(), cause))?;
        Ok(head)
    }

    pub(crate) fn stream(&self) -> Result<TextStream> {
        let consumed = Arc::<AtomicU64>::default();
        let mut text = self.input.stream(consumed.clone())?;
        let mark = text.read_exact(&mut [0; 3][..self.mark_len]);
        mark.map_err(|cause| cannot_read(self.name(), cause))?;
        if self.encoding != UTF_8 {
            text = Box::new(Transcoder::new(BufReader::new(text), self.encoding));
        }
        Ok(TextStream { text, consumed, stored_len: self.input.len() })
    }

    /// The error for a line whose bytes are no text in this input's encoding.
    pub(crate) fn malformed(&self, line: u64) -> Error {
        let (name, encoding) = (self.name(), self.encoding.name());
        ErrorKind::BadInput
            .error(format!("{name}, line {line}: the text is not {encoding}"))
            .with_remedy("name its encoding, as in --encoding windows-1252 or --encoding utf-16le")
    }

    /// The error for a failure of [`TextStream::fill`] in this line.
    pub(crate) fn cannot_read(&self, line: u64, cause: io::Error) -> Error {
        cannot_read(&format!("{}, line {line}", self.name()), cause)
    }
}

/// One pass over a [`TextInput`], as bytes that should be UTF-8.
pub(crate) struct TextStream {
    text: Stream,
    consumed: Arc<AtomicU64>,
    stored_len: u64,
}

impl TextStream {
    /// Extends `buffer` to `len` bytes, and tells whether the text ended first.
    pub(crate) fn fill(&mut self, buffer: &mut Vec<u8>, len: usize) -> io::Result<bool> {
        let missing = len.saturating_sub(buffer.len());
        buffer.reserve_exact(missing.min(self.stored_len as usize + 1));
        Ok(self.text.by_ref().take(missing as u64).read_to_end(buffer)? < missing)
    }

    /// The share of the input that has been read since the last call.
    pub(crate) fn take_share(&mut self) -> f64 {
        self.consumed.swap(0, Ordering::Relaxed) as f64 / self.stored_len.max(1) as f64
    }
}
