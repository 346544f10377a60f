//! Reads a client's text into commands.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;
use rowtide_core::{Context, Error, ErrorKind, Result};
use rowtide_sql::{Spellings, Words, require_shallow};

use super::names::name_columns;
use super::{Command, Modes, Replacing, Sql};

/// With these, a statement's depth stays within a thread's stack.
const MOST_TOKENS: usize = 500_000;
const DEEPEST: usize = 500;

pub(crate) fn script(text: &str) -> Result<Vec<Command>> {
    Words::of_script(text)?.into_iter().map(command).collect()
}

fn command(words: Words) -> Result<Command> {
    let tokens = words.signs().count();
    if tokens > MOST_TOKENS {
        return Err(ErrorKind::Refused
            .error(format!("the statement has more than {MOST_TOKENS} words and signs"))
            .with_code("54001")
            .with_remedy("send many rows with COPY"));
    }
    let mut command =
        words.parse(&mut Spellings::default(), |parser, spellings| {
            match (Reader { parser, spellings }).command() {
                Err(Fault::Syntax(error)) => Err(error),
                Err(Fault::Refused(error)) => {
                    while parser.next_token().token != Token::EOF {}
                    Ok(Err(error))
                }
                Ok(command) => Ok(Ok(command)),
            }
        })??;
    if let Some(sql) = command.sql() {
        if tokens > DEEPEST {
            require_shallow(&sql.syntax, DEEPEST)?;
        }
        if let ast::Statement::Query(query) = &mut *sql.syntax {
            name_columns(query, &sql.spellings);
        }
    }
    Ok(command)
}

/// Only for our own words. A client's never pass through text again.
pub(crate) fn own_words<T>(
    text: &str,
    read: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<T> {
    Parser::new(&GenericDialect)
        .try_with_sql(text)
        .and_then(|mut parser| read(&mut parser))
        .context(ErrorKind::Internal, || format!("cannot read `{text}`"))
}

pub(super) enum Fault {
    Syntax(ParserError),
    Refused(Error),
}

impl From<ParserError> for Fault {
    fn from(error: ParserError) -> Self {
        Self::Syntax(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub(super) type Read<T> = Result<T, Fault>;

pub(super) fn unsupported<T>(what: &str) -> Read<T> {
    Err(rowtide_sql::unsupported(what).into())
}

pub(super) struct Reader<'a, 'p> {
    pub(super) parser: &'a mut Parser<'p>,
    pub(super) spellings: &'a Spellings,
}

impl Reader<'_, '_> {
    /// Passes these words if they come next. Some are no keywords to the parser.
    pub(super) fn has(&mut self, words: &str) -> bool {
        let is_there = |(at, word): (usize, &str)| matches!(&self.parser.peek_nth_token_ref(at).token, Token::Word(own) if own.value == word && own.quote_style.is_none());
        let found = words.split(' ').enumerate().all(is_there);
        words.split(' ').filter(|_| found).for_each(|_| self.parser.advance_token());
        found
    }

    pub(super) fn has_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.has(words))
    }

    pub(super) fn expect(&mut self, words: &str) -> Read<()> {
        if self.has(words) {
            Ok(())
        } else {
            Ok(self.parser.expected(&words.to_uppercase(), self.parser.peek_token())?)
        }
    }

    pub(super) fn word(&mut self) -> Read<String> {
        Ok(self.spellings.word(&self.parser.parse_identifier()?.value))
    }

    pub(super) fn name(&mut self) -> Read<String> {
        let name = self.parser.parse_object_name(false)?;
        Ok(self.spelled(&name))
    }

    pub(super) fn spelled(&self, name: &ast::ObjectName) -> String {
        name.0
            .iter()
            .filter_map(|own| own.as_ident())
            .map(|own| self.spellings.word(&own.value))
            .join(".")
    }

    pub(super) fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        let mut all = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            all.push(item(self)?);
        }
        Ok(all)
    }

    /// None unless a bracket comes next.
    pub(super) fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        if !self.parser.consume_token(&Token::LParen) {
            return Ok(Vec::new());
        }
        let all = self.list(item)?;
        Ok(self.parser.expect_token(&Token::RParen).map(|_| all)?)
    }

    /// The value of a setting or an option.
    pub(super) fn text(&mut self) -> Read<String> {
        match self.parser.next_token() {
            own if own.token == Token::Minus => Ok(format!("-{}", self.text()?)),
            own => match own.token {
                Token::Word(word) => Ok(self.spellings.word(&word.value)),
                Token::Number(text, _)
                | Token::SingleQuotedString(text)
                | Token::EscapedStringLiteral(text) => Ok(text),
                _ => Ok(self.parser.expected("a value", own)?),
            },
        }
    }

    pub(super) fn sql(&self, syntax: ast::Statement) -> Sql {
        Sql { syntax: Box::new(syntax), spellings: self.spellings.clone() }
    }

    pub(super) fn query(&mut self) -> Read<Sql> {
        let query = self.parser.parse_query()?;
        Ok(self.sql(ast::Statement::Query(query)))
    }

    fn unless_all(&mut self) -> Read<Option<String>> {
        (!self.has("all")).then(|| self.word()).transpose()
    }

    fn command(&mut self) -> Read<Command> {
        Ok(if self.has_any(&["begin", "start transaction"]) {
            self.has_any(&["work", "transaction"]);
            Command::Begin(self.modes()?)
        } else if self.has_any(&["commit", "end"]) {
            self.has_any(&["work", "transaction"]);
            Command::Commit
        } else if self.has_any(&["rollback", "abort"]) {
            self.has_any(&["work", "transaction"]);
            if self.has_any(&["to savepoint", "to"]) {
                Command::RollbackTo(self.word()?)
            } else {
                Command::Rollback
            }
        } else if self.has("savepoint") {
            Command::Savepoint(self.word()?)
        } else if self.has_any(&["release savepoint", "release"]) {
            Command::Release(self.word()?)
        } else if self.has("set") {
            self.set()?
        } else if self.has("show") {
            Command::Show(self.setting()?)
        } else if self.has("reset all") {
            Command::Reset(false)
        } else if self.has("reset") {
            Command::Set { name: self.setting()?, value: None, is_local: false }
        } else if self.has("discard all") {
            Command::Reset(true)
        } else if self.has_any(&["deallocate prepare", "deallocate"]) {
            Command::Deallocate(self.unless_all()?)
        } else if self.has("declare") {
            self.declare()?
        } else if self.has("fetch") {
            self.fetch()?
        } else if self.has("close") {
            Command::Close(self.unless_all()?)
        } else if self.has("create") {
            self.create()?
        } else if self.has("drop table") {
            Command::Drop { if_exists: self.has("if exists"), names: self.list(Self::name)? }
        } else if self.has("promote table") {
            let (table, name) = (self.name()?, self.has("as").then(|| self.name()).transpose()?);
            let replacing = [
                ("replace discard commits", Replacing::AlsoCommits),
                ("replace", Replacing::Table),
            ]
            .into_iter()
            .find(|(words, _)| self.has(words));
            Command::Promote {
                table,
                name,
                replacing: replacing.map_or(Replacing::Nothing, |(_, own)| own),
            }
        } else if self.has("copy") {
            self.copy()?
        } else if self.has_any(&["truncate table", "truncate"]) {
            Command::Sql(self.about_table("delete from t")?)
        } else if self.has("table") {
            Command::Sql(self.about_table("select * from t")?)
        } else {
            match self.parser.parse_statement()? {
                own @ (ast::Statement::Query(_)
                | ast::Statement::Explain { .. }
                | ast::Statement::Insert(_)
                | ast::Statement::Update(_)
                | ast::Statement::Delete(_)
                | ast::Statement::Merge(_)) => Command::Sql(self.sql(own)),
                other => return unsupported(&other.to_string().split(' ').take(2).join(" ")),
            }
        })
    }

    /// A statement of ours, with the table that comes next in the place of its own.
    pub(super) fn about_table(&mut self, template: &str) -> Read<Sql> {
        let name = self.parser.parse_object_name(false)?;
        self.about(&name, template)
    }

    pub(super) fn about(&self, name: &ast::ObjectName, template: &str) -> Read<Sql> {
        let mut syntax = Self::template(template)?;
        let _ = ast::visit_relations_mut(&mut syntax, |own| {
            own.clone_from(name);
            ControlFlow::<()>::Continue(())
        });
        Ok(self.sql(syntax))
    }

    pub(super) fn template(text: &str) -> Read<ast::Statement> {
        Ok(own_words(text, |parser| parser.parse_statement())?)
    }

    fn modes(&mut self) -> Read<Modes> {
        let mut modes = Modes::default();
        loop {
            let _ = self.parser.consume_token(&Token::Comma);
            if self.has("isolation level serializable") {
                return unsupported("the isolation level SERIALIZABLE");
            } else if self
                .has_any(&["isolation level read committed", "isolation level read uncommitted"])
            {
                modes.is_repeatable = Some(false);
            } else if self.has("isolation level repeatable read") {
                modes.is_repeatable = Some(true);
            } else if self.has("read only") {
                modes.is_read_only = Some(true);
            } else if self.has("read write") {
                modes.is_read_only = Some(false);
            } else if !self.has_any(&["not deferrable", "deferrable"]) {
                return Ok(modes);
            }
        }
    }

    fn setting(&mut self) -> Read<String> {
        let spelled_out = [
            ("time zone", "timezone"),
            ("transaction isolation level", "transaction_isolation"),
            ("names", "client_encoding"),
            ("schema", "search_path"),
            ("session authorization", "role"),
        ];
        spelled_out
            .into_iter()
            .find(|(words, _)| self.has(words))
            .map_or_else(|| Ok(self.name()?.to_lowercase()), |(_, name)| Ok(name.into()))
    }

    fn set(&mut self) -> Read<Command> {
        if self.has("session characteristics as transaction") {
            return self.modes().map(Command::SetCharacteristics);
        } else if self.has("transaction") {
            return self.modes().map(Command::SetTransaction);
        }
        let is_local = !self.has("session") && self.has("local");
        let name = self.setting()?;
        let _ = self.has("to") || self.parser.consume_token(&Token::Eq);
        let value = (!self.has("default")).then(|| self.list(Self::text)).transpose()?;
        Ok(Command::Set { name, value: value.map(|own| own.join(", ")), is_local })
    }

    fn declare(&mut self) -> Read<Command> {
        let name = self.word()?;
        while self.has_any(&["no scroll", "insensitive", "asensitive"]) {}
        if self.has_any(&["scroll", "binary"]) {
            return unsupported("a cursor that is SCROLL or BINARY");
        }
        self.expect("cursor")?;
        let outlasts_commit = !self.has("without hold") && self.has("with hold");
        self.expect("for")?;
        Ok(Command::Declare { name, outlasts_commit, query: self.query()? })
    }

    fn fetch(&mut self) -> Read<Command> {
        self.has_any(&["forward", "next"]);
        let count = match self.parser.peek_token().token {
            Token::Number(..) => self.parser.parse_literal_uint()? as usize,
            _ if self.has("all") => usize::MAX,
            _ => 1,
        };
        self.has_any(&["from", "in"]);
        Ok(Command::Fetch { name: self.word()?, count })
    }
}
