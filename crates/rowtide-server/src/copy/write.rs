//! Rows in one of COPY's formats.

use arrow::array::{Array, ArrayRef};
use bytes::BufMut;
use rowtide_core::Result;
use rowtide_db::postgres::values::{COPY_HEADER, Column, Encoder, encoder, printer};

use super::{CopyFormat, Kind};

impl CopyFormat {
    /// What comes before the rows.
    pub(crate) fn start(&self, columns: &[Column]) -> Vec<u8> {
        let mut out = Vec::new();
        if self.kind == Kind::Binary {
            out.extend(COPY_HEADER);
        }
        for (at, column) in columns.iter().enumerate().filter(|_| self.has_header) {
            self.field(&mut out, |out| out.extend(column.name.as_bytes()));
            out.push(if at + 1 < columns.len() { self.delimiter } else { b'\n' });
        }
        out
    }

    /// What comes after them.
    pub(crate) fn end(&self) -> &'static [u8] {
        if self.kind == Kind::Binary { &[0xFF; 2] } else { &[] }
    }

    /// Appends one row of these columns.
    pub(crate) fn writer<'a>(&'a self, columns: &'a [ArrayRef]) -> Result<Encoder<'a>> {
        let is_binary = self.kind == Kind::Binary;
        let values: Vec<_> = columns
            .iter()
            .map(|own| if is_binary { encoder(own) } else { printer(own) })
            .collect::<Result<_>>()?;
        Ok(Box::new(move |row, out| {
            if is_binary {
                out.put_i16(values.len() as i16);
                return values.iter().for_each(|put| put(row, out));
            }
            for (at, (column, print)) in columns.iter().zip(&values).enumerate() {
                out.extend((at > 0).then_some(self.delimiter));
                if column.is_null(row) {
                    out.extend(self.null.as_bytes())
                } else {
                    self.field(out, |out| print(row, out))
                }
            }
            out.push(b'\n');
        }))
    }

    fn field(&self, out: &mut Vec<u8>, print: impl FnOnce(&mut Vec<u8>)) {
        let (start, is_csv) = (out.len(), self.kind == Kind::Csv);
        print(out);
        let (text, marks) = (
            &out[start..],
            [self.delimiter, b'\n', b'\r', if is_csv { self.quote } else { b'\\' }],
        );
        if !text.iter().any(|own| marks.contains(own))
            && !(is_csv && (text == self.null.as_bytes() || text == b"\\."))
        {
            return;
        }
        let text = out.split_off(start);
        out.extend(is_csv.then_some(self.quote));
        for byte in text {
            match byte {
                _ if is_csv => out.extend(
                    [self.quote, self.escape]
                        .contains(&byte)
                        .then_some(self.escape)
                        .into_iter()
                        .chain([byte]),
                ),
                b'\n' => out.extend(b"\\n"),
                b'\r' => out.extend(b"\\r"),
                b'\t' if self.delimiter == byte => out.extend(b"\\t"),
                _ => out.extend(marks.contains(&byte).then_some(b'\\').into_iter().chain([byte])),
            }
        }
        out.extend(is_csv.then_some(self.quote));
    }
}
