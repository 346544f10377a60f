//! One chunk's cells, as places in the text that they were cut from.

use arrow::datatypes::DataType;
use rowtide_core::source::Misfit;
use rowtide_core::types::STRING;

use crate::values::json::{Value, describe};
use crate::values::{Cell, Form};

/// Rows of equal width.
#[derive(Default, Clone)]
pub(crate) struct Grid {
    pub(crate) text: String,
    /// Row after row.
    pub(crate) spans: Vec<Span>,
    pub(crate) width: usize,
    pub(crate) marks: Vec<u64>,
    /// The malformed rows and the values that could not be respelled. Their cells are NULL.
    pub(crate) misfits: Vec<Misfit>,
    pub(crate) share: f64,
}

/// A cell in eight bytes, so that a chunk's cells stay in the processor's cache.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: u32,
    len_and_form: u32,
}

impl Span {
    pub(crate) const NULL: Self = Self::new(0, 0, Form::Null);
    pub(crate) const ABSENT: Self = Self::new(0, 0, Form::Absent);

    /// The limit on a row's length keeps both numbers in range.
    #[inline(always)]
    pub(crate) const fn new(start: usize, len: usize, form: Form) -> Self {
        Self { start: start as u32, len_and_form: (len as u32) << 3 | form as u32 }
    }

    /// Appends `cell` to `tail`, which will follow `base` bytes of other text.
    pub(crate) fn appended(base: usize, tail: &mut String, cell: Cell) -> Self {
        let span = Self::new(base + tail.len(), cell.text.len(), cell.form);
        tail.push_str(cell.text);
        span
    }

    /// The place of `cell` in `text`, or in `tail` if its text is a copy.
    pub(crate) fn within(text: &str, tail: &mut String, cell: Cell) -> Self {
        match cell.text.as_ptr().addr().checked_sub(text.as_ptr().addr()) {
            Some(start) if start < text.len() => Self::new(start, cell.text.len(), cell.form),
            _ => Self::appended(text.len(), tail, cell),
        }
    }

    #[inline(always)]
    pub(crate) fn form(self) -> Form {
        use Form::*;
        match (self.len_and_form & 7) as u8 {
            code if code == Null as u8 => Null,
            code if code == Absent as u8 => Absent,
            code if code == Bare as u8 => Bare,
            code if code == Quoted as u8 => Quoted,
            code if code == String as u8 => String,
            code if code == Native as u8 => Native,
            _ => Nested,
        }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        (self.len_and_form >> 3) as usize
    }

    #[inline(always)]
    pub(crate) fn cell(self, text: &str) -> Cell<'_> {
        let start = self.start as usize;
        Cell { text: text.get(start..start + self.len()).unwrap_or_default(), form: self.form() }
    }
}

/// A cell in the usual spelling, or `None` if it has that already.
pub(crate) type Respelled = Result<Option<Value<'static>>, Unreadable>;

/// Why a cell cannot be given the usual spelling.
pub(crate) struct Unreadable {
    pub(crate) reason: String,
    /// A type that would hold the cell as it is.
    pub(crate) wider_type: DataType,
}

impl From<String> for Unreadable {
    fn from(reason: String) -> Self {
        Self { reason, wider_type: STRING }
    }
}

impl From<&str> for Unreadable {
    fn from(reason: &str) -> Self {
        reason.to_owned().into()
    }
}

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        describe(&error).into()
    }
}

impl Grid {
    pub(crate) fn new(width: usize, rows: usize, share: f64) -> Self {
        let (spans, marks) = (Vec::with_capacity(rows * width), Vec::with_capacity(rows));
        Self { spans, marks, width, share, ..Self::default() }
    }

    pub(crate) fn column(&self, index: usize) -> impl ExactSizeIterator<Item = Cell<'_>> + Clone {
        let spans = self.spans.get(index..).unwrap_or_default();
        spans.iter().step_by(self.width).map(|span| span.cell(&self.text))
    }

    /// Rewrites the cells of column `index`, which is at `position` among the wanted ones.
    pub(crate) fn respell(
        &mut self,
        index: usize,
        position: usize,
        respell: impl Fn(Cell) -> Respelled,
    ) {
        for (row, span) in self.spans.iter_mut().skip(index).step_by(self.width).enumerate() {
            let cell = span.cell(&self.text);
            match respell(cell) {
                Ok(None) => {}
                Ok(Some(value)) => *span = Span::appended(0, &mut self.text, value.cell()),
                Err(Unreadable { reason, wider_type }) => {
                    let (text, reason, wider_type) =
                        (cell.text.into(), Some(reason), Some(wider_type));
                    self.misfits.push(Misfit {
                        row,
                        column: Some(position),
                        text,
                        reason,
                        wider_type,
                    });
                    *span = Span::NULL;
                }
            }
        }
    }

    /// Where the spans of the row that is being built begin.
    #[inline]
    pub(crate) fn row_start(&self) -> usize {
        self.marks.len() * self.width
    }

    /// Ends the row that is being built as a malformed one.
    pub(crate) fn reject_row(&mut self, mark: u64, text: &str, reason: String) {
        let (row, text, reason) = (self.marks.len(), text.into(), Some(reason));
        self.misfits.push(Misfit { row, column: None, text, reason, wider_type: None });
        self.spans.truncate(self.row_start());
        self.marks.push(mark);
        self.spans.resize(self.row_start(), Span::NULL);
    }
}
