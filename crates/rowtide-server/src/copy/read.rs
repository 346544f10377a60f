//! Takes COPY's bytes as they come. Rows of all formats are put in binary COPY's frame, and from there into columns.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::DataType;
use bytes::BufMut;
use itertools::Itertools;
use rowtide_core::parallel::Background;
use rowtide_core::{Error, ErrorKind, Result, types};
use rowtide_db::postgres::values::{
    Block, COPY_HEADER, Cell, Column, Parts, from_binary, from_text, with_length,
};
use rowtide_sql::Spool;

use super::{CopyFormat, Kind};

const BLOCK_BYTES: usize = 4 << 20;

/// The header without its flags and the length of its extension.
const SIGNATURE: &[u8] = COPY_HEADER.split_at(COPY_HEADER.len() - 8).0;

pub(crate) struct Incoming {
    format: CopyFormat,
    columns: Vec<Column>,
    /// The start of a row that is not whole yet, and how long that was when it was last tried.
    unread: Vec<u8>,
    tried: usize,
    longest_row: usize,
    is_at_start: bool,
    has_ended: bool,
    block: Block,
    /// The rows before those of the block.
    spooled: usize,
    /// The block before, while the next is cut.
    decoding: Option<Background<RecordBatch>>,
    spool: Spool,
}

fn malformed(row: usize, why: &str) -> Error {
    ErrorKind::BadInput.error(format!("row {row} of the COPY {why}")).with_code("22P04")
}

impl Incoming {
    pub(crate) fn new(format: CopyFormat, columns: Vec<Column>, memory: usize) -> Self {
        let spool = Spool::new(columns.iter().map(|own| own.name.clone()).collect(), memory / 3);
        let (unread, block, longest_row) = (Vec::new(), Block::default(), memory / 8);
        Self {
            format,
            columns,
            unread,
            tried: 0,
            longest_row,
            is_at_start: true,
            has_ended: false,
            block,
            spooled: 0,
            decoding: None,
            spool,
        }
    }

    pub(crate) fn width(&self) -> usize {
        self.columns.len()
    }

    pub(crate) fn take(&mut self, bytes: &[u8]) -> Result<()> {
        self.unread.extend(if self.has_ended { &[] } else { bytes });
        // A long row that comes in many parts is not read again for each.
        if self.unread.len() >= 2 * self.tried {
            self.read_rows()?;
        }
        match self.tried > self.longest_row {
            true => Err(self.malformed(&format!("does not end within {} bytes", self.longest_row))),
            false => Ok(()),
        }
    }

    /// The rows, and their number.
    pub(crate) fn finish(mut self) -> Result<(Spool, usize)> {
        self.read_rows()?;
        if !self.unread.is_empty() && self.format.kind != Kind::Binary {
            self.unread.push(b'\n');
            self.read_rows()?;
        }
        if !self.unread.is_empty() {
            return Err(self.malformed("is cut short"));
        }
        self.spool_block()?;
        self.spool_decoded().map(|()| (self.spool, self.spooled))
    }

    fn malformed(&self, why: &str) -> Error {
        malformed(self.spooled + self.block.rows + 1, why)
    }

    fn read_rows(&mut self) -> Result<()> {
        let (mut unread, mut done) = (std::mem::take(&mut self.unread), 0);
        while !self.has_ended && done < unread.len() {
            let (rest, start) = (&unread[done..], self.block.bytes.len());
            let read = if self.format.kind == Kind::Binary {
                self.binary_row(rest)?
            } else {
                self.text_row(rest)
            };
            let is_header =
                self.is_at_start && (self.format.has_header || self.format.kind == Kind::Binary);
            match read {
                Some((_, values)) if values == self.width() && !is_header && !self.has_ended => {
                    self.block.rows += 1
                }
                Some((_, values)) if !is_header && !self.has_ended => {
                    return Err(self
                        .malformed(&format!("has {values} values for {} columns", self.width())));
                }
                _ => self.block.bytes.truncate(start),
            }
            let Some((length, _)) = read else { break };
            (done, self.is_at_start) = (done + length, false);
            if self.block.bytes.len() >= BLOCK_BYTES {
                self.spool_block()?;
            }
        }
        unread.drain(..if self.has_ended { unread.len() } else { done });
        (self.tried, self.unread) = (unread.len(), unread);
        Ok(())
    }

    /// Adds the row that `bytes` start with to the block. If it is whole, gives its length and its number of values.
    fn binary_row(&mut self, bytes: &[u8]) -> Result<Option<(usize, usize)>> {
        let mut parts = Parts(bytes);
        let (mut length, values) = match self.is_at_start {
            true if bytes.len() >= SIGNATURE.len() && !bytes.starts_with(SIGNATURE) => {
                return Err(self.malformed("does not start as binary COPY does"));
            }
            true => (
                SIGNATURE.len()
                    + 8
                    + Parts(bytes.get(SIGNATURE.len() + 4..).unwrap_or_default()).i32() as u32
                        as usize,
                0,
            ),
            false => (2, parts.i16()),
        };
        for _ in 0..values {
            length += 4 + usize::try_from(Parts(bytes.get(length..).unwrap_or_default()).i32())
                .unwrap_or(0);
        }
        self.has_ended = values < 0;
        self.block.bytes.extend(bytes.get(..length).unwrap_or_default());
        Ok((length <= bytes.len()).then_some((length, values as usize)))
    }

    /// Like [`Incoming::binary_row`], for text and CSV.
    fn text_row(&mut self, bytes: &[u8]) -> Option<(usize, usize)> {
        self.has_ended = bytes.starts_with(b"\\.\n") || bytes.starts_with(b"\\.\r\n");
        let (format, out, mut at, mut values) = (&self.format, &mut self.block.bytes, 0, 0);
        out.put_i16(0);
        loop {
            let (start, mut length) = (out.len(), None);
            with_length(out, |out| length = format.read_field(&bytes[at..], out));
            if length? == format.null.len() && bytes[at..].starts_with(format.null.as_bytes()) {
                out.truncate(start);
                out.put_i32(-1);
            }
            (at, values) = (at + length? + 1, values + 1);
            match bytes[at - 1] {
                b'\r' => return Some((at + 1, values)),
                b'\n' => return Some((at, values)),
                _ => {}
            }
        }
    }

    fn spool_block(&mut self) -> Result<()> {
        self.spool_decoded()?;
        let (block, before) = (std::mem::take(&mut self.block), self.spooled);
        let (kind, columns) = (self.format.kind, self.columns.clone());
        self.spooled += block.rows;
        self.decoding = Some(Background::compute(move || decode(&block, kind, &columns, before)));
        Ok(())
    }

    fn spool_decoded(&mut self) -> Result<()> {
        self.decoding.take().map_or(Ok(()), |rows| self.spool.push(&rows.wait()?))
    }
}

/// The rows of a block that follows so many others.
fn decode(block: &Block, kind: Kind, columns: &[Column], before: usize) -> Result<RecordBatch> {
    let decode = |(cells, column): (Vec<Cell>, &Column)| {
        let values = match (kind, column.data_type()) {
            (Kind::Binary, own) => from_binary(&cells, column, &own)?,
            (_, own @ (DataType::List(_) | DataType::BinaryView)) => from_text(&cells, &own)?,
            // The table reads other texts itself, and refuses what it would have to round.
            _ => from_text(&cells, &types::STRING)?,
        };
        let mut nulls =
            values.nulls().into_iter().flat_map(|own| own.iter().positions(|valid| !valid));
        match nulls.find(|&row| cells[row].is_some()) {
            Some(row) => {
                let why = format!("has a value that column `{}` cannot take", column.name);
                Err(malformed(before + row + 1, &why).with_code("22P02"))
            }
            None => Ok(("", values, true)),
        }
    };
    let columns: Vec<_> =
        block.columns(columns.len()).into_iter().zip(columns).map(decode).try_collect()?;
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

impl CopyFormat {
    /// Appends the value that `bytes` start with. If what ends it is there, gives its length.
    fn read_field(&self, bytes: &[u8], out: &mut Vec<u8>) -> Option<usize> {
        let (is_csv, mut is_quoted, mut at) = (self.kind == Kind::Csv, false, 0);
        loop {
            let plain =
                bytes.get(at..)?.iter().position(|&own| self.is_special[usize::from(own)])?;
            out.extend_from_slice(&bytes[at..at + plain]);
            at += plain;
            let byte = bytes[at];
            at += 1;
            match byte {
                _ if is_quoted
                    && byte == self.escape
                    && [self.quote, self.escape].contains(bytes.get(at)?) =>
                {
                    out.push(bytes[at]);
                    at += 1;
                }
                _ if is_csv && byte == self.quote => is_quoted = !is_quoted,
                _ if is_quoted => out.push(byte),
                b'\\' if !is_csv => at += unescape(&bytes[at..], out)?,
                b'\r' if *bytes.get(at)? == b'\n' => return Some(at - 1),
                _ if byte == b'\n' || byte == self.delimiter => return Some(at - 1),
                _ => out.push(byte),
            }
        }
    }
}

/// Appends what a backslash and the start of `bytes` stand for, and tells how many of those that took.
fn unescape(bytes: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let number = |digits: &[u8], base: u32, most: usize| {
        let digits = digits.iter().take(most).map_while(|&own| char::from(own).to_digit(base));
        digits.fold((0u32, 0), |(value, count), digit| (value * base + digit, count + 1))
    };
    let (value, length) = match *bytes.first()? {
        b'0'..=b'7' => number(bytes, 8, 3),
        b'x' if let (value, count @ 1..) = number(&bytes[1..], 16, 2) => (value, count + 1),
        letter => (
            b"btnvfr"
                .iter()
                .position(|&own| own == letter)
                .map_or(letter.into(), |at| 8 + at as u32),
            1,
        ),
    };
    out.push(value as u8);
    Some(length)
}
