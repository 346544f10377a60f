//! The generic dialect as far as it cuts text into tokens, but with comments that are only comments.
//!
//! It would run what follows `/*!`, as MySQL does.

use std::any::TypeId;

use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};

#[derive(Debug)]
pub(super) struct WithoutHints;

macro_rules! as_generic {
    ($($method:ident($($letter:ident)?)),*) => {
        $(fn $method(&self $(, $letter: char)?) -> bool {
            GenericDialect.$method($($letter)?)
        })*
    };
}

impl Dialect for WithoutHints {
    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    as_generic!(
        is_delimited_identifier_start(letter),
        is_identifier_start(letter),
        is_identifier_part(letter),
        supports_nested_comments(),
        supports_pipe_operator(),
        supports_quote_delimited_string(),
        supports_string_escape_constant(),
        supports_unicode_string_literal()
    );
}
