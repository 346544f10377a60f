//! Turns each command into one call of the library.

use std::io;
use std::sync::Arc;

use rowtide::{
    Adoption, Alteration, At, ErrorKind, Format, Input, LoadOptions, OpColumn, Result, Summary,
    Table, WriteOptions, split_version,
};

use crate::args::{Alterations, Apply, Cli, Command};
use crate::input_args::{pairs, renames, typed_columns};
use crate::report::{self, Outcome};
use crate::terminal::{self, Bar};

pub(crate) fn run(cli: Cli) -> Result<()> {
    let memory = usize::try_from(cli.memory.0).unwrap_or(usize::MAX);
    let to_read = |location: &str| -> Result<(Table, At)> {
        let (name, at) = split_version(location);
        Ok((Table::at(name)?.with_memory(memory)?.with_progress(Arc::new(Bar)), at))
    };
    let to_write = |location: &str| match to_read(location)? {
        (table, At::Newest) => Ok(table),
        _ => Err(ErrorKind::Usage
            .error(format!("{location} names a version, and only the newest can be changed"))
            .with_remedy("leave out the @")),
    };

    match cli.command {
        Command::Apply(args) => write(&to_write(&args.into)?, args, Table::apply),
        Command::Load(args) => {
            let (key, partition_by) = (args.key, args.partition_by);
            let load = LoadOptions {
                key,
                partition_by,
                overwrite: args.overwrite,
                allow_mass_delete: args.allow_mass_delete,
                retain: args.retain,
            };
            write(&to_write(&args.write.into)?, args.write, |table, inputs, options| {
                table.load(inputs, &load, options)
            })
        }
        Command::Export(args) => {
            let (table, at) = to_read(&args.table)?;
            match args.output.filter(|path| path.as_os_str() != "-") {
                None => table
                    .export(at, args.format.unwrap_or(Format::Csv), &mut io::stdout())
                    .map(drop),
                Some(path) => table.export_file(at, args.format, &path).map(|rows| {
                    terminal::say(&format!(
                        "Wrote {} to {}.",
                        report::count(rows, "row"),
                        path.display()
                    ));
                }),
            }
        }
        Command::Info(args) => to_read(&args.table)
            .and_then(|(table, at)| report::show(&table.info(at)?, args.json, report::info)),
        Command::History(args) => {
            let (table, at) = to_read(&args.read.table)?;
            report::show(
                &table.history(at, args.limit.unwrap_or(usize::MAX))?,
                args.read.json,
                |commits| report::history(commits),
            )
        }
        Command::Check(args) => {
            let (table, at) = to_read(&args.table)?;
            let checked = table.check(at)?;
            report::show(&checked, args.json, report::checked)?;
            match checked.problems.len() {
                0 => Ok(()),
                problems => Err(ErrorKind::Damaged.error(format!(
                    "{} has {}",
                    args.table,
                    report::count(problems as u64, "problem")
                ))),
            }
        }
        Command::Adopt(args) => {
            let adoption = Adoption {
                key: args.key,
                op_column: args.op_column.as_deref().map(OpColumn::from),
                retain: args.retain,
            };
            let confirm = |effects: &[String]| terminal::confirm(effects, args.yes);
            to_write(&args.table)?
                .adopt(&adoption, &confirm, args.effect.dry_run)?
                .report(&args.effect)
        }
        Command::Alter(args) => {
            let (table, alteration) = (to_write(&args.table)?, alteration(args.changes)?);
            report::Altered(table.alter(&alteration, args.effect.dry_run)?).report(&args.effect)
        }
        Command::Optimize(args) => to_write(&args.table)?
            .optimize(args.purge_deleted, args.effect.dry_run)?
            .report(&args.effect),
        Command::Vacuum(args) => {
            to_write(&args.table)?.vacuum(args.retain, args.effect.dry_run)?.report(&args.effect)
        }
    }
}

fn write(
    table: &Table,
    args: Apply,
    operation: impl FnOnce(&Table, Vec<Input>, &WriteOptions) -> Result<Summary>,
) -> Result<()> {
    let input = |location: String| {
        if location == "-" {
            Input::reader("standard input", io::stdin())
        } else {
            Input::at(location)
        }
    };
    let options = WriteOptions { dry_run: args.effect.dry_run, ..args.input.resolve()? };
    operation(table, args.inputs.into_iter().map(input).collect(), &options)?.report(&args.effect)
}

fn alteration(changes: Alterations) -> Result<Alteration> {
    let position = |text: &str| {
        text.parse().map(Some).map_err(|_| {
            ErrorKind::Usage.error(format!("the position `{text}` is not a whole number"))
        })
    };
    let mut streams = pairs(&changes.set_position, "STREAM=N", position)?;
    streams.extend(changes.reset_position.into_iter().map(|stream| (stream, None)));
    Ok(Alteration {
        add: typed_columns(&changes.add)?,
        rename: renames(&changes.rename)?,
        drop: changes.drop,
        retype: typed_columns(&changes.retype)?,
        retain: (changes.retain.is_some() || changes.retain_all).then_some(changes.retain),
        op_column: changes.op_column.as_deref().map(OpColumn::from),
        streams,
        reset_key_positions: changes.reset_key_positions,
        reset_positions: changes.reset_positions,
    })
}
