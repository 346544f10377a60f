//! Parses SQL. As everywhere in Rowtide, the case of a name does not matter, also in quotes.

mod depth;
mod dialect;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::common::TableReference;
use datafusion::functions_table::all_default_table_functions;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    CaseWhen, Expr, Ident, ObjectName, Query, SelectItem, SetExpr, Statement, TableAlias,
    TableFactor, TableWithJoins, Visit, Visitor,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use itertools::Itertools;
use rowtide_core::names::fold;
use rowtide_core::{Error, ErrorKind, Layout, Result};

pub use self::depth::require_shallow;
use crate::engine::explain;

/// What a thread's usual stack has room for.
const DEEPEST: usize = 2000;

/// The planner sees all names folded. This gives them back as people wrote them.
#[derive(Debug, Clone, Default)]
pub struct Spellings {
    aliases: HashMap<String, String>,
    columns: HashMap<String, String>,
    words: HashMap<String, String>,
}

impl Spellings {
    pub(crate) fn add_columns(&mut self, names: impl IntoIterator<Item = String>) {
        for name in names {
            self.columns.entry(fold(&name)).or_insert(name);
        }
    }

    pub(crate) fn add_table(&mut self, layout: &Layout) {
        self.add_columns(layout.names());
    }

    /// A column's name as its alias or its table has it.
    pub fn column(&self, folded: &str) -> String {
        let known = self.aliases.get(folded).or(self.columns.get(folded));
        known.cloned().unwrap_or_else(|| self.word(folded))
    }

    /// A word as the statement has it.
    pub fn word(&self, folded: &str) -> String {
        self.words.get(folded).map_or(folded, String::as_str).into()
    }
}

/// The text of one statement, cut into tokens.
pub struct Words(Vec<TokenWithSpan>);

fn unreadable(error: ParserError) -> Error {
    let why = error.to_string();
    let own = ErrorKind::Usage
        .error(format!("cannot read the SQL: {}", why.trim_start_matches("sql parser error: ")))
        .with_code(if error == ParserError::RecursionLimitExceeded { "54001" } else { "42601" });
    match why.contains("Expected: the end") {
        true => own.with_remedy("a path, or a name with spaces, goes in double quotes"),
        false => own,
    }
}

impl Words {
    fn of(sql: &str) -> Result<Self> {
        Tokenizer::new(&dialect::WithoutHints, sql)
            .tokenize_with_location()
            .map(Self)
            .map_err(|error| unreadable(error.into()))
    }

    /// Those of each statement that is not empty.
    pub fn of_script(sql: &str) -> Result<Vec<Self>> {
        let mut all = vec![Self(Vec::new())];
        for own in Self::of(sql)?.0 {
            match all.last_mut().filter(|_| own.token != Token::SemiColon) {
                Some(statement) => statement.0.push(own),
                None => all.push(Self(Vec::new())),
            }
        }
        all.retain(|own| own.signs().next().is_some());
        Ok(all)
    }

    /// The tokens other than spaces and comments.
    pub fn signs(&self) -> impl Iterator<Item = &Token> {
        self.0.iter().map(|own| &own.token).filter(|own| !matches!(own, Token::Whitespace(_)))
    }

    /// Parses all of them with `parse`, so that no text can end one part and start another.
    pub fn parse<T>(
        mut self,
        spellings: &mut Spellings,
        parse: impl FnOnce(&mut Parser, &Spellings) -> Result<T, ParserError>,
    ) -> Result<T> {
        depth::require_few_brackets(self.signs())?;
        for (before, own, after) in self.signs().chain([&Token::EOF]).tuple_windows() {
            // Before a bracket, it is a type.
            if let (Token::Word(before), Token::Word(alias)) = (before, own)
                && before.keyword == Keyword::AS
                && !matches!(after, Token::LParen | Token::RParen)
            {
                spellings.aliases.insert(fold(&alias.value), alias.value.clone());
            }
        }
        for token in &mut self.0 {
            if let Token::Word(word) = &mut token.token {
                let folded = fold(&word.value);
                let written = std::mem::replace(&mut word.value, folded.clone());
                // `ORDERS` could be a table, and `FROM` cannot.
                if word.keyword == Keyword::NoKeyword || !spellings.words.contains_key(&folded) {
                    spellings.words.insert(folded, written);
                }
            }
        }
        let mut parser = Parser::new(&GenericDialect)
            .with_tokens_with_locations(self.0.into_iter().flat_map(with_floats).collect());
        let parsed = parse(&mut parser, spellings).map_err(unreadable)?;
        while parser.consume_token(&Token::SemiColon) {}
        match parser.peek_token() {
            end if end.token == Token::EOF => Ok(parsed),
            more => parser.expected("the end", more).map_err(unreadable),
        }
    }
}

pub(crate) fn parse<T: Visit>(
    sql: &str,
    spellings: &mut Spellings,
    parse: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T> {
    let parsed = Words::of(sql)?.parse(spellings, |parser, _| parse(parser))?;
    require_shallow(&parsed, DEEPEST).map(|()| parsed)
}

/// A number with an exponent is a float, as in standard SQL. Other numbers are exact.
fn with_floats(TokenWithSpan { token, span }: TokenWithSpan) -> Vec<TokenWithSpan> {
    let tokens = match token {
        Token::Number(digits, _) if digits.contains(['e', 'E']) => {
            vec![
                Token::SingleQuotedString(digits),
                Token::DoubleColon,
                Token::make_keyword("DOUBLE"),
            ]
        }
        other => vec![other],
    };
    tokens.into_iter().map(|token| TokenWithSpan { token, span }).collect()
}

/// The tables that a statement names, each also as it is written.
pub(crate) fn tables(
    statement: &Statement,
    spellings: &Spellings,
) -> Result<Vec<(TableReference, String)>> {
    let mut uses = Uses::default();
    let _ = statement.visit(&mut uses);
    let statement = datafusion::sql::parser::Statement::Statement(Box::new(statement.clone()));
    let (mut tables, _) = resolve_table_references(&statement, true).map_err(explain)?;
    let functions = all_default_table_functions();
    let is_function = |name: &str| functions.iter().any(|own| own.name() == name);
    tables.retain(|own| !is_function(own.table()) || uses.0.get(own.table()) != Some(&0));
    let written =
        |own: &TableReference| own.to_vec().iter().map(|part| spellings.word(part)).join(".");
    Ok(tables.into_iter().map(|own| (own.clone(), written(&own))).collect())
}

/// For the last part of each relation's name, how often it stands without arguments.
#[derive(Default)]
struct Uses(HashMap<String, isize>);

impl Uses {
    fn count(&mut self, name: &ObjectName, times: isize) -> ControlFlow<()> {
        if let Some(last) = name.0.last().and_then(|own| own.as_ident()) {
            *self.0.entry(last.value.clone()).or_default() += times;
        }
        ControlFlow::Continue(())
    }
}

impl Visitor for Uses {
    type Break = ();

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<()> {
        self.count(name, 1)
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<()> {
        match table {
            TableFactor::Table { name, args: Some(_), .. } => self.count(name, -1),
            _ => ControlFlow::Continue(()),
        }
    }
}

/// The refusal of a clause or a statement.
pub fn unsupported(what: &str) -> Error {
    ErrorKind::Unsupported.error(format!("{what} is not supported"))
}

/// Refuses the first of these clauses that a statement has.
pub(crate) fn without(clauses: &[(&str, bool)]) -> Result<()> {
    let first = clauses.iter().find(|(_, is_there)| *is_there);
    first.map_or(Ok(()), |(name, _)| Err(unsupported(name)))
}

pub(crate) fn name(text: &str) -> Ident {
    Ident::with_quote('"', text)
}

pub(crate) fn column(table: &Ident, column: &str) -> Expr {
    Expr::CompoundIdentifier(vec![table.clone(), name(&fold(column))])
}

pub(crate) fn alias(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

pub(crate) fn table(own: &str, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Table {
        name: ObjectName::from(vec![name(own)]),
        alias,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

pub(crate) fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

/// Puts a query together from parsed parts. Printing and parsing them again could change their text.
pub(crate) fn select(
    columns: Vec<SelectItem>,
    from: Vec<TableWithJoins>,
    condition: Option<Expr>,
) -> Result<Query> {
    static BARE: LazyLock<Result<Box<Query>>> = LazyLock::new(|| {
        parse("select 1", &mut Spellings::default(), |parser| parser.parse_query())
    });
    let mut query = BARE.as_ref().map_err(Error::copied)?.clone();
    if let SetExpr::Select(select) = &mut *query.body {
        (select.projection, select.from, select.selection) = (columns, from, condition);
    }
    Ok(*query)
}

pub(crate) fn case(choices: impl IntoIterator<Item = (Expr, Expr)>) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: choices
            .into_iter()
            .map(|(condition, result)| CaseWhen { condition, result })
            .collect(),
        else_result: None,
    }
}
