//! What a pipeline file can say, and the mistakes that can be found before anything runs.

mod source;

use std::collections::BTreeMap;
use std::iter::successors;
use std::path::Path;
use std::time::Duration;

use clap::Args;
use humantime::parse_duration;
use itertools::Itertools;
use rowtide_core::Context;
use rowtide_core::names::find_name;
use rowtide_sql::Transform;
use serde::Deserialize;
use toml::{Spanned, Value};

use self::source::source;
pub(super) use self::source::{Intake, Kind, Mode, Remote, Source};
use super::Pipeline;
use super::keys::{Keys, Section, place};
use super::target::{Join, Target};
use crate::flags::ShapeArgs;
use crate::{DEFAULT_MEMORY, Error, ErrorKind, LoadOptions, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    source: BTreeMap<Spanned<String>, Keys>,
    #[serde(default)]
    lookup: Keys,
    #[serde(default)]
    target: BTreeMap<Spanned<String>, Keys>,
}

#[derive(Args)]
struct TargetKeys {
    #[arg(long)]
    from: Option<String>,
    #[arg(long, default_value = "")]
    into: String,
    #[arg(long)]
    key: Vec<String>,
    #[arg(long)]
    partition_by: Vec<String>,
    #[arg(long, value_parser = parse_duration)]
    retain: Option<Duration>,
    #[arg(long)]
    transform: Option<String>,
    #[command(flatten)]
    shape: ShapeArgs,
}

pub(super) fn read(path: &Path) -> Result<Pipeline> {
    let text = std::fs::read_to_string(path)
        .context(ErrorKind::Usage, || format!("cannot read {}", path.display()))?;
    let file: File = toml::from_str(&text).map_err(|error| {
        ErrorKind::Usage.error(error.message()).within(&place(
            path,
            &text,
            error.span().map_or(0, |span| span.start),
        ))
    })?;
    let [sources, targets] = [&file.source, &file.target].map(|sections| {
        let sections =
            sections.iter().map(|(name, keys)| Section { file: path, text: &text, name, keys });
        sections.sorted_by_key(|section| section.name.span().start).collect_vec()
    });
    if sources.is_empty() || targets.is_empty() {
        return Err(ErrorKind::Usage
            .error(format!("{} needs a [source.NAME] and a [target.NAME]", path.display())));
    }
    let mut pipeline =
        Pipeline { sources: sources.iter().map(source).try_collect()?, targets: Vec::new() };
    for section in &targets {
        let target = target(section, &pipeline)?;
        pipeline.targets.push(target);
    }
    let name = Spanned::new(0..0, "lookup".into());
    let lookups = Section { file: path, text: &text, name: &name, keys: &file.lookup };
    for (at, section) in targets.iter().enumerate() {
        pipeline.targets[at].joins = joins(section, at, &lookups, &pipeline)?;
    }
    Ok(pipeline)
}

/// What the transform of a target joins: lookups, or earlier targets by their names.
fn joins(
    section: &Section,
    own: usize,
    lookups: &Section,
    pipeline: &Pipeline,
) -> Result<Vec<Join>> {
    let (targets, at_line) =
        (&pipeline.targets, |error: Error| error.within(&section.place("transform")));
    let Some(sql) = &targets[own].transform else { return Ok(Vec::new()) };
    let transform = Transform::parse(sql, DEFAULT_MEMORY).map_err(at_line)?;
    transform.key_in_changes(&targets[own].load.key, &[]).map_err(at_line)?;
    let declared = lookups.keys.iter().collect_vec();
    let known = declared
        .iter()
        .map(|(name, _)| name.get_ref())
        .chain(targets.iter().map(|own| &own.name))
        .collect_vec();
    let join = |name: &String| {
        let Some(at) = find_name(&known, name) else {
            let earlier = known[..declared.len() + own].iter().join(", ");
            return Err(section
                .mistake(
                    "transform",
                    format!("`{name}` is neither a [lookup] nor an earlier target"),
                )
                .with_remedy(format!(
                    "add {name} = \"PATH\" under [lookup]; so far there are: {earlier}"
                )));
        };
        let path = match declared.get(at) {
            Some((key, Value::String(path))) => {
                location(lookups, &lookups.expand(key.get_ref(), path)?)
            }
            Some((key, _)) => {
                return Err(
                    lookups.mistake(key.get_ref(), "a lookup is the path of a table, in quotes")
                );
            }
            None => targets[at - declared.len()].into.clone(),
        };
        let target = targets.iter().position(|own| is_same_table(&own.into, &path));
        if target >= Some(own) {
            return Err(section.mistake(
                "transform",
                format!("`{name}` can be joined only by the targets after its own"),
            ));
        }
        Ok(Join { name: name.clone(), place: lookups.place(known[at]), path, target })
    };
    transform.lookup_names().iter().map(join).collect()
}

fn is_same_table(a: &str, b: &str) -> bool {
    Path::new(a) == Path::new(b) || rowtide_db::postgres::is_same_table(a, b)
}

/// A path or URL, as seen from the file.
fn location(section: &Section, written: &str) -> String {
    match section.file.parent().filter(|_| !written.contains("://")) {
        Some(folder) => folder.join(written).components().as_path().to_string_lossy().into_owned(),
        None => written.into(),
    }
}

fn target(section: &Section, so_far: &Pipeline) -> Result<Target> {
    let TargetKeys { from, into, key, partition_by, retain, transform, shape } =
        section.parse(&["into"], |_| Ok(()))?;
    let names = so_far.sources.iter().map(|source| &source.name).collect_vec();
    let source = match &from {
        Some(from) => names.iter().position(|name| *name == from),
        None => (names.len() == 1).then_some(0),
    };
    let source = source.ok_or_else(|| {
        section.mistake(
            "from",
            format!("`from` must name one of the sources: {}", names.iter().join(", ")),
        )
    })?;
    let (into, shape) = (location(section, &into), shape.resolve());
    let writer_of =
        |path: &str| so_far.targets.iter().find(|other| is_same_table(&other.into, path));
    // A circle would commit bookmarks for ever. Earlier targets have none, so this walk ends.
    let mut upstream = successors(Some(&so_far.sources[source].path), |path| {
        writer_of(path).map(|writer| &so_far.sources[writer.source].path)
    });
    if let Some(other) = writer_of(&into) {
        return Err(section.mistake("into", format!("`{}` writes this table already", other.name)));
    }
    if upstream.any(|path| Path::new(path) == Path::new(&into)) {
        return Err(section.mistake("into", format!("{into} would be fed by its own changes")));
    }
    shape
        .iter()
        .try_for_each(|shape| shape.check_options())
        .map_err(|error| error.within(&section.place("shape")))?;
    let load = LoadOptions { key, partition_by, shape, retain, ..LoadOptions::default() };
    Ok(Target {
        name: section.name.get_ref().clone(),
        source,
        into,
        place: section.place(""),
        load,
        transform,
        joins: Vec::new(),
        is_mirror: false,
    })
}
