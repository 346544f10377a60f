//! Reads CREATE TABLE and COPY.

use datafusion::sql::sqlparser::ast::{self, CastKind, Expr, Ident, SelectItem, SetExpr, Value};
use datafusion::sql::sqlparser::tokenizer::Token;
use rowtide_core::names::fold;
use rowtide_core::{ErrorKind, Result};

use super::parse::{Read, Reader, unsupported};
use super::{Command, Content, Create, Sql};
use crate::copy::CopyFormat;
use crate::folder::outside;

fn selecting(mut sql: Sql, items: Vec<SelectItem>) -> Sql {
    if let ast::Statement::Query(query) = &mut *sql.syntax
        && let SetExpr::Select(select) = &mut *query.body
        && !items.is_empty()
    {
        select.projection = items;
    }
    sql
}

fn set_key(key: &mut Vec<String>, columns: Vec<String>) -> Result<()> {
    match std::mem::replace(key, columns).is_empty() {
        true => Ok(()),
        false => Err(ErrorKind::Usage
            .error("a table can have only one PRIMARY KEY")
            .with_remedy("for a key of several columns, write PRIMARY KEY (a, b) after the columns")
            .with_code("42P16")),
    }
}

impl Reader<'_, '_> {
    pub(super) fn create(&mut self) -> Read<Command> {
        self.has_any(&["local", "global"]);
        let is_private = self.has_any(&["temp", "temporary"]);
        if !self.has("table") {
            return unsupported(&format!("CREATE {}", self.text()?.to_uppercase()));
        }
        let (if_not_exists, name) = (self.has("if not exists"), self.name()?);
        let (mut key, mut like, mut columns, mut types) =
            (Vec::new(), None, Vec::new(), Vec::new());
        self.bracketed(|own| {
            if own.has("primary key") {
                set_key(&mut key, own.bracketed(Self::word)?)?;
            } else if own.has("like") {
                like = Some(own.name()?);
                own.has("including all");
            } else {
                let (name, data_type, mut is_nullable) =
                    (own.word()?, own.parser.parse_data_type()?, true);
                while !matches!(own.parser.peek_token().token, Token::Comma | Token::RParen) {
                    if own.has("primary key") {
                        set_key(&mut key, vec![name.clone()])?;
                    } else if own.has("not null") {
                        is_nullable = false;
                    } else if !own.has("null") {
                        return unsupported(
                            "a constraint other than PRIMARY KEY and NOT NULL, or a default,",
                        );
                    }
                }
                let expr = Expr::Cast {
                    kind: CastKind::Cast,
                    expr: Box::new(Expr::value(Value::Null)),
                    data_type,
                    format: None,
                };
                types.push(SelectItem::ExprWithAlias {
                    expr,
                    alias: Ident::with_quote('"', fold(&name)),
                });
                columns.push((name, is_nullable));
            }
            Ok(())
        })?;
        self.has("on commit preserve rows");
        let content = match (like, columns.is_empty()) {
            (None, false) => {
                Content::Columns(selecting(self.sql(Self::template("select 1")?), types), columns)
            }
            (Some(table), true) if key.is_empty() => Content::Like(table),
            (Some(_), _) => return unsupported("LIKE with further columns or a key"),
            (None, true) if key.is_empty() && self.has("clone") => Content::Clone(self.name()?),
            (None, true) if self.has("as table") => {
                Content::Query(self.about_table("select * from t")?)
            }
            (None, true) => Content::Query(self.expect("as").and_then(|()| self.query())?),
        };
        Ok(Command::Create(Box::new(Create { name, is_private, if_not_exists, key, content })))
    }

    pub(super) fn copy(&mut self) -> Read<Command> {
        if let Some(query) = self.bracketed(Self::query)?.pop() {
            self.expect("to")?;
            return Ok(Command::CopyOut { query, format: self.copy_format("stdout")? });
        }
        let (table, columns) = (
            self.parser.parse_object_name(false)?,
            self.bracketed(|own| Ok(own.parser.parse_identifier()?))?,
        );
        if self.has("from") {
            let columns = columns.iter().map(|own| self.spellings.word(&own.value)).collect();
            return Ok(Command::CopyIn {
                table: self.spelled(&table),
                columns,
                format: self.copy_format("stdin")?,
            });
        }
        let query = self.about(&table, "select * from t")?;
        let items =
            columns.into_iter().map(|own| SelectItem::UnnamedExpr(Expr::Identifier(own))).collect();
        self.expect("to")?;
        Ok(Command::CopyOut { query: selecting(query, items), format: self.copy_format("stdout")? })
    }

    fn copy_format(&mut self, stream: &str) -> Read<CopyFormat> {
        if !self.has(stream) {
            self.has("program");
            return Err(outside(&self.text()?)
                .with_remedy(format!("use {}, or psql's \\copy", stream.to_uppercase()))
                .into());
        }
        self.has("with");
        let mut options = self.bracketed(|own| {
            let name = fold(&own.text()?);
            let has_value = !matches!(own.parser.peek_token().token, Token::Comma | Token::RParen);
            Ok((name, if has_value { own.text()? } else { "true".into() }))
        })?;
        // The older form, without brackets.
        while self.parser.peek_token().token != Token::EOF {
            options.push(match fold(&self.text()?).as_str() {
                kind @ ("csv" | "binary") => ("format".into(), kind.into()),
                "header" => ("header".into(), "true".into()),
                name => (name.into(), {
                    self.has("as");
                    self.text()?
                }),
            });
        }
        Ok(CopyFormat::of(&options)?)
    }
}
