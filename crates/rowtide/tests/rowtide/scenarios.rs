//! Runs the terminal transcripts in tests/scenarios.
//!
//! A line that starts with `$ ` is a shell command, and the lines after it are its output, then
//! its exit code in brackets unless that is 0. `#` starts a comment. Set `ROWTIDE_TEST_RECORD=1`
//! to write the actual output into the files.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{BINARY, files_in, setting};

/// `lines` writes its arguments as lines; `rows` prints a table with its rows sorted.
const HELPERS: &str = r#"
    exec 2>&1
    lines() { printf '%s\n' "$@"; }
    rows() { rowtide export "$@" | { IFS= read -r header && printf '%s\n' "$header" && LC_ALL=C sort; }; }
"#;

fn run(command: &str, folder: &Path) -> String {
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let stored = || {
        let mut files = files_in(folder);
        files.retain(|path, _| !path.to_string_lossy().contains("_rowtide/index"));
        files
    };
    let before = stored();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("{HELPERS}{command}")])
        .current_dir(folder)
        .env("PATH", path)
        .stdin(Stdio::null());
    let output = shell.output().unwrap();
    let mut text =
        String::from_utf8(output.stdout).unwrap().replace(folder.to_str().unwrap(), "/.");
    if !output.status.success() {
        text += &format!("[{}]\n", output.status.code().unwrap());
    }
    if !output.status.success() || command.contains("--dry-run") {
        assert!(stored() == before, "`{command}` has changed files:\n{text}");
    }
    text
}

fn replay(transcript: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().canonicalize().unwrap();
    let mut actual = String::new();
    for line in transcript.lines() {
        if let Some(command) = line.strip_prefix("$ ") {
            actual += &format!("{line}\n{}", run(command, &folder));
        } else if line.starts_with('#') {
            let starts_section = actual.lines().last().is_some_and(|last| !last.starts_with('#'));
            actual += &format!("{}{line}\n", if starts_section { "\n" } else { "" });
        }
    }
    actual
}

#[test]
fn transcripts_match() {
    let transcripts = files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios"));
    assert!(!transcripts.is_empty());
    let mut failures = Vec::new();
    for (path, expected) in transcripts {
        let expected = String::from_utf8(expected).unwrap();
        let actual = replay(&expected);
        if setting("RECORD", 0) == 1 {
            std::fs::write(path, actual).unwrap();
        } else if actual != expected {
            let same = actual.lines().zip(expected.lines()).take_while(|(a, b)| a == b).count();
            let from = |text: &str| {
                text.lines().skip(same.saturating_sub(1)).take(6).collect::<Vec<_>>().join("\n")
            };
            failures.push(format!(
                "{}:{}\n--- expected\n{}\n--- actual\n{}",
                path.display(),
                same + 1,
                from(&expected),
                from(&actual)
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
