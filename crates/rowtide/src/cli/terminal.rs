//! Standard error: messages, questions and the progress bar.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use rowtide::{Error, ErrorKind, Progress, Result};

/// A command that is over sooner shows no bar.
const QUIET_START: Duration = Duration::from_millis(200);
const STEPS: f64 = 1e9;

pub(crate) fn say(message: &str) {
    clear_bar();
    // With standard error closed there is nobody to tell, and the exit code must not change.
    let _ = writeln!(io::stderr(), "{message}");
}

/// Shows `effects`, and fails unless the user agrees to them.
pub(crate) fn confirm(effects: &[String], has_agreed: bool) -> Result<()> {
    effects.iter().for_each(|effect| say(effect));
    if has_agreed {
        return Ok(());
    }
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        let _ = write!(io::stderr(), "Go on? [y/N] ");
        let _ = io::stdin().read_line(&mut answer);
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(ErrorKind::Refused
            .error("this was not confirmed, so nothing has changed")
            .with_remedy("pass --yes to go on")),
    }
}

/// Shows progress on a terminal, until anything else is printed.
pub(crate) struct Bar;

struct Shown {
    bar: ProgressBar,
    from: Instant,
    rows: AtomicU64,
}

static SHOWN: LazyLock<Option<Shown>> = LazyLock::new(|| {
    io::stderr().is_terminal().then_some(())?;
    let style = ProgressStyle::with_template("{prefix:>10} [{bar:30}] {msg} {elapsed}")
        .ok()?
        .progress_chars("=> ");
    let bar = ProgressBar::with_draw_target(Some(STEPS as u64), ProgressDrawTarget::hidden())
        .with_style(style);
    Some(Shown { bar, from: Instant::now() + QUIET_START, rows: AtomicU64::new(0) })
});

pub(crate) fn clear_bar() {
    SHOWN.iter().for_each(|shown| shown.bar.finish_and_clear());
}

impl Progress for Bar {
    fn stage(&self, name: &'static str) {
        if let Some(Shown { bar, rows, .. }) = &*SHOWN {
            bar.set_prefix(name);
            rows.store(0, Ordering::Relaxed);
        }
    }

    fn advance(&self, more_rows: u64, share: f64) {
        if let Some(Shown { bar, from, rows }) = &*SHOWN {
            let before = rows.fetch_add(more_rows, Ordering::Relaxed);
            bar.set_position(if before == 0 { 0 } else { bar.position() } + (share * STEPS) as u64);
            bar.set_message(format!("{} rows", HumanCount(before + more_rows)));
            if bar.is_hidden() && *from <= Instant::now() {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(QUIET_START);
            }
        }
    }

    fn warn(&self, what: &str, error: &Error) {
        say(&format!("warning: {what}: {}", error.report()));
    }
}
