//! What a write can read: files, folders, globs, streams, Arrow data and other tables.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use rowtide_core::source::RowSource;
use rowtide_delta::downloads;
use rowtide_formats::{expand, from_batches, open, open_reader, parsing_text};

use crate::{At, ErrorKind, ReadOptions, Result};

/// One input of a write.
pub struct Input(Kind);

enum Kind {
    Location(String),
    Reader(String, Box<dyn Read + Send>),
    Batches(Box<dyn RecordBatchReader + Send>),
}

impl Input {
    /// A file, folder, glob or table, by its path or URL. A table may end in `@VERSION` or `@TIME`.
    pub fn at(location: impl Into<String>) -> Self {
        Self(Kind::Location(location.into()))
    }

    /// The bytes of a file. `name` stands for it in messages, and its extension names the format.
    pub fn reader(name: impl Into<String>, reader: impl Read + Send + 'static) -> Self {
        Self(Kind::Reader(name.into(), Box::new(reader)))
    }

    /// Arrow data.
    pub fn batches(reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self(Kind::Batches(Box::new(reader)))
    }

    /// Opens each of the input's files. `protected` is a file that the write will replace.
    pub(crate) fn open(
        self,
        options: &ReadOptions,
        protected: Option<&Path>,
    ) -> Result<Vec<Arc<dyn RowSource>>> {
        let location = match self.0 {
            Kind::Reader(name, reader) => return Ok(vec![open_reader(&name, reader, options)?]),
            Kind::Batches(reader) => return Ok(vec![from_batches("the Arrow input", reader)]),
            Kind::Location(location) => location,
        };
        let (name, at) = split_version(&location);
        let is_url = location.contains("://");
        // Read as a folder of Parquet files, a table would bring its deleted rows back.
        let could_be_table =
            if is_url { !name.contains(['*', '?', '[']) } else { Path::new(name).is_dir() };
        if could_be_table {
            let table = rowtide_delta::Table::at(name)?;
            if table.newest()?.is_some() {
                return Ok(vec![parsing_text(table.version(at)?.as_input())]);
            }
        }
        if is_url && !location.starts_with("file://") {
            return downloads(&location)?
                .into_iter()
                .map(|file| open_reader(&file.url.clone(), file, options))
                .collect();
        }
        let files = expand(location.strip_prefix("file://").unwrap_or(&location))?;
        files.iter().try_for_each(|file| check_file(file, protected))?;
        files.iter().map(|file| open(file, options)).collect()
    }
}

fn check_file(file: &Path, protected: Option<&Path>) -> Result<()> {
    let real = |path: &Path| -> Option<PathBuf> { path.canonicalize().ok() };
    if protected.and_then(real).is_some_and(|protected| Some(protected) == real(file)) {
        return Err(ErrorKind::Usage
            .error(format!(
                "{} is an input, and the rejected rows would overwrite it",
                file.display()
            ))
            .with_remedy("give --rejects a file outside the input"));
    }
    Ok(())
}

/// Splits `TABLE@VERSION` and `TABLE@TIME`. A path that exists as it is has no such suffix.
/// A time without a zone is in UTC.
pub fn split_version(location: &str) -> (&str, At) {
    let at = |suffix: &str| match suffix.parse() {
        Ok(version) => Some(At::Version(version)),
        Err(_) => Some(At::Time(
            string_to_datetime(&"UTC".parse::<Tz>().ok()?, suffix).ok()?.timestamp_millis(),
        )),
    };
    let split = location.rsplit_once('@').and_then(|(table, suffix)| Some((table, at(suffix)?)));
    split.filter(|_| !Path::new(location).exists()).unwrap_or((location, At::Newest))
}
