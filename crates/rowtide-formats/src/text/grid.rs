//! One chunk's cells, as places in the text that they were cut from.

use rowtide_core::source::Misfit;

use crate::values::{Cell, Form};

/// Rows of equal width.
#[derive(Default)]
pub(super) struct Grid {
    pub(super) text: String,
    /// Row after row.
    pub(super) spans: Vec<Span>,
    pub(super) width: usize,
    pub(super) marks: Vec<u64>,
    /// The malformed rows, whose cells are NULL.
    pub(super) misfits: Vec<Misfit>,
    pub(super) share: f64,
}

/// A cell in eight bytes, so that a chunk's cells stay in the processor's cache.
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: u32,
    len_and_form: u32,
}

impl Span {
    pub(super) const NULL: Self = Self::new(0, 0, Form::Null);
    pub(super) const ABSENT: Self = Self::new(0, 0, Form::Absent);

    /// The limit on a row's length keeps both numbers in range.
    #[inline(always)]
    pub(super) const fn new(start: usize, len: usize, form: Form) -> Self {
        Self { start: start as u32, len_and_form: (len as u32) << 3 | form as u32 }
    }

    /// Appends `cell` to `tail`, which will follow `base` bytes of other text.
    pub(super) fn appended(base: usize, tail: &mut String, cell: Cell) -> Self {
        let span = Self::new(base + tail.len(), cell.text.len(), cell.form);
        tail.push_str(cell.text);
        span
    }

    /// The place of `cell` in `text`, or in `tail` if its text is a copy.
    pub(super) fn within(text: &str, tail: &mut String, cell: Cell) -> Self {
        match cell.text.as_ptr().addr().checked_sub(text.as_ptr().addr()) {
            Some(start) if start < text.len() => Self::new(start, cell.text.len(), cell.form),
            _ => Self::appended(text.len(), tail, cell),
        }
    }

    #[inline(always)]
    pub(super) fn form(self) -> Form {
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
    pub(super) fn len(self) -> usize {
        (self.len_and_form >> 3) as usize
    }

    #[inline(always)]
    pub(super) fn cell(self, text: &str) -> Cell<'_> {
        let start = self.start as usize;
        Cell { text: text.get(start..start + self.len()).unwrap_or_default(), form: self.form() }
    }
}

impl Grid {
    pub(super) fn new(width: usize, rows: usize, share: f64) -> Self {
        let (spans, marks) = (Vec::with_capacity(rows * width), Vec::with_capacity(rows));
        Self { spans, marks, width, share, ..Self::default() }
    }

    pub(super) fn column(&self, index: usize) -> impl ExactSizeIterator<Item = Cell<'_>> + Clone {
        let spans = self.spans.get(index..).unwrap_or_default();
        spans.iter().step_by(self.width).map(|span| span.cell(&self.text))
    }

    /// Where the spans of the row that is being built begin.
    #[inline]
    pub(super) fn row_start(&self) -> usize {
        self.marks.len() * self.width
    }

    /// Ends the row that is being built as a malformed one.
    pub(super) fn reject_row(&mut self, mark: u64, text: &str, reason: String) {
        let (row, text, reason) = (self.marks.len(), text.into(), Some(reason));
        self.misfits.push(Misfit { row, column: None, text, reason, wider_type: None });
        self.spans.truncate(self.row_start());
        self.marks.push(mark);
        self.spans.resize(self.row_start(), Span::NULL);
    }
}
