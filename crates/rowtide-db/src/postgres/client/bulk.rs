//! Statements with parameters, and many rows in either direction.

use std::io;

use postgres_protocol::IsNull;
use postgres_protocol::message::frontend::{self, CopyData};
use rowtide_core::Result;
use rowtide_core::source::CHUNK_ROWS;

use super::{Connection, Parts, Row};
use crate::postgres::values::{Block, COPY_HEADER};

const BLOCK_BYTES: usize = 4 << 20;

const TEXT: i16 = 0;
const BINARY: i16 = 1;

impl Connection {
    fn start_with(&mut self, sql: &str, parameters: &[&[u8]], results: i16) -> Result<()> {
        self.request(|out| {
            frontend::parse("", sql, [], out)?;
            let put = |own: &&[u8], out: &mut bytes::BytesMut| {
                out.extend_from_slice(own);
                Ok(IsNull::No)
            };
            frontend::bind("", "", [BINARY], parameters, put, [results], out)
                .map_err(|_| io::Error::other("a value is too large"))?;
            frontend::execute("", 0, out).map(|()| frontend::sync(out))
        })
    }

    /// The rows of one statement whose parameters are in binary form, which for text is the text.
    pub(in crate::postgres) fn ask(&mut self, sql: &str, parameters: &[&[u8]]) -> Result<Vec<Row>> {
        self.start_with(sql, parameters, TEXT)?;
        Ok(self.answer()?.1)
    }

    /// Like [`Connection::ask`], for rows in binary form. Gives each block to `take`, but for the last.
    pub(in crate::postgres) fn stream(
        &mut self,
        sql: &str,
        parameters: &[&[u8]],
        mut take: impl FnMut(Block) -> Result<()>,
    ) -> Result<Block> {
        self.start_with(sql, parameters, BINARY)?;
        loop {
            match self.block()? {
                (block, true) => return Ok(block),
                (block, false) => take(block)?,
            }
        }
    }

    /// The next rows of a binary query or COPY, and whether they are the last.
    pub(in crate::postgres) fn block(&mut self) -> Result<(Block, bool)> {
        let mut block = Block::default();
        while block.bytes.len() < BLOCK_BYTES - (64 << 10) && block.rows < CHUNK_ROWS {
            match self.next()? {
                (b'd' | b'D', row) => {
                    let row = row.strip_prefix(COPY_HEADER).unwrap_or(row);
                    // COPY's last is no row.
                    if Parts(row).i16() >= 0 {
                        block.bytes.extend_from_slice(row);
                        block.rows += 1;
                    }
                }
                (b'Z', _) => return Ok((block, true)),
                _ => {}
            }
        }
        self.let_messages_gather();
        Ok((block, false))
    }

    /// Adds rows in binary form to a table. A fault in them shows with the next request.
    pub(in crate::postgres) fn copy_in(&mut self, table: &str, rows: &[u8]) -> Result<()> {
        self.start(&format!("copy {table} from stdin (format binary)"))?;
        self.next()?;
        for part in [COPY_HEADER].into_iter().chain(rows.chunks(BLOCK_BYTES)) {
            self.send(|out| CopyData::new(part).map(|own| own.write(out)))?;
        }
        self.send(|out| {
            frontend::copy_done(out);
            Ok(())
        })
    }
}
