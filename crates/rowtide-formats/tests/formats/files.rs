//! Paths, folders, globs, pipes and compression.

use std::fs;
use std::io::Write;
use std::path::Path;

use rowtide_core::ErrorKind;
use rowtide_formats::{Format, ReadOptions, expand, open};

use crate::support::*;

#[test]
fn extensions_name_formats_through_compression() {
    let format = |path| Format::of_path(Path::new(path));
    assert_eq!(format("a.b/C.CSV.gz"), Some(Format::Csv));
    assert_eq!(format("c.ndjson.zst"), Some(Format::Json));
    assert_eq!([format("csv"), format("c.gz"), format("c.txt")], [None; 3]);
    assert_mentions(&message("xls".parse::<Format>()), &["`xls`", "xlsx"]);
}

#[test]
fn folders_and_globs_give_files_in_name_order() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["b.csv", "a/z.csv", "[b].csv", "_SUCCESS", ".x.csv", "~$b.csv", "_temp/c.csv"] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
    }
    let found = |pattern| expand(&format!("{}/{pattern}", folder.path().display()));
    for (pattern, names) in [
        ("", &["[b].csv", "a/z.csv", "b.csv"][..]),
        ("**/*.csv", &["[b].csv", "a/z.csv", "b.csv"]),
        ("[b].csv", &["[b].csv"]),
        ("[a]", &["a/z.csv"]),
        ("_temp/*", &["_temp/c.csv"]),
    ] {
        let paths: Vec<_> = names.iter().map(|name| folder.path().join(name)).collect();
        assert_eq!(found(pattern).unwrap(), paths, "{pattern}");
    }
    for pattern in ["*.json", "missing.csv"] {
        assert_eq!(found(pattern).unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn compressed_input_is_read_whole_or_refused() {
    let text: String = (0..3000).map(|id| format!("{id},x\n")).collect();
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    for bytes in [[gzip("a,b\n"), gzip(&text)].concat(), [zstd("a,b\n"), zstd(&text)].concat()] {
        let rows = rows(&input("standard input", &bytes).unwrap());
        assert_eq!((rows.len(), &*rows[2999]), (3000, "2999|x"));
        let cut = input("in.csv", &bytes[..bytes.len() - 5]);
        assert_mentions(&refusal(cut), &["in.csv", "cut off"]);
    }
}

#[test]
fn a_file_that_changes_after_opening_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "a,b\n1,2\n").unwrap();
    let source = open(file.path(), &ReadOptions::default());
    fs::write(&file, "b,a\n1,2\n3,4\n").unwrap();
    assert_mentions(&refusal(source), &["changed"]);
}

#[cfg(unix)]
#[test]
fn a_pipe_can_be_read_twice() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let path = format!("/dev/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&reader));
    writer.write_all(b"a,b\n1,x\n").unwrap();
    drop(writer);
    assert_eq!(rows(&open(Path::new(&path), &ReadOptions::default()).unwrap()), ["1|x"]);
}
