//! Turns a file, a folder or a glob into the files that it stands for.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rowtide_core::{Context, Error, ErrorKind, Result};
use walkdir::WalkDir;

/// The files that `input` names, in name order.
///
/// Folders are searched recursively. Hidden files, `_SUCCESS` and the like, and Office's `~$` lock
/// files are skipped unless they are named. An existing path is never taken for a glob.
pub fn expand(input: &str) -> Result<Vec<PathBuf>> {
    let exists = Path::new(input).exists();
    let mut files = Vec::new();
    for path in if exists { vec![input.into()] } else { glob_matches(input)? } {
        match path.is_dir() {
            true => add_folder(&path, &mut files)?,
            false => files.push(path),
        }
    }
    if files.is_empty() {
        return Err(ErrorKind::NotFound.error(match exists {
            true => format!("the folder {input} holds no input files"),
            false if input.contains(['*', '?', '[']) => format!("no file matches {input}"),
            false => format!("{input} does not exist"),
        }));
    }
    // `**` matches a folder as well as what is inside it.
    files.sort();
    files.dedup();
    Ok(files)
}

fn glob_matches(pattern: &str) -> Result<Vec<PathBuf>> {
    let matches = glob::glob(pattern)
        .context(ErrorKind::NotFound, || format!("{pattern} is neither a file nor a valid glob"))?;
    let mut paths = matches
        .collect::<Result<Vec<_>, _>>()
        .context(ErrorKind::Storage, || format!("cannot list {pattern}"))?;
    let is_asked_for = |name: &OsStr| {
        let name = name.to_string_lossy();
        Path::new(pattern).iter().filter(|part| is_skipped(part)).any(|part| {
            glob::Pattern::new(&part.to_string_lossy()).is_ok_and(|part| part.matches(&name))
        })
    };
    paths.retain(|path| path.iter().all(|name| !is_skipped(name) || is_asked_for(name)));
    Ok(paths)
}

fn add_folder(folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if folder.join("_delta_log").exists() {
        return Err(holds_table(folder));
    }
    let entries = WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
    for entry in entries.filter_entry(|entry| !is_skipped(entry.file_name())) {
        let entry =
            entry.context(ErrorKind::Storage, || format!("cannot list {}", folder.display()))?;
        if entry.file_type().is_dir() && entry.path().join("_delta_log").exists() {
            return Err(holds_table(entry.path()));
        }
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    Ok(())
}

/// A table's files hold its deleted rows too.
fn holds_table(folder: &Path) -> Error {
    ErrorKind::BadInput
        .error(format!("{} is a Delta table, whose files are not its rows", folder.display()))
        .with_remedy("give it as an input of its own")
}

fn is_skipped(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'.' | b'_', ..] | [b'~', b'$', ..])
}
