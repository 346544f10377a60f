//! Standard error: messages, questions and the progress bar.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use rowtide::{Error, ErrorKind, Progress, Result};

/// A command that is over sooner shows no bar.
const QUIET_START: Duration = Duration::from_millis(200);
const STEPS: f64 = 1e9;

pub(crate) fn say(message: &str) {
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

pub(crate) struct Bar {
    bar: ProgressBar,
    /// `None` if there is no terminal to draw on.
    shown_from: Option<Instant>,
    rows: AtomicU64,
}

impl Bar {
    pub(crate) fn start() -> Arc<dyn Progress> {
        let shown_from = io::stderr().is_terminal().then(|| Instant::now() + QUIET_START);
        let bar = ProgressBar::with_draw_target(Some(STEPS as u64), ProgressDrawTarget::hidden());
        Arc::new(Self { bar, shown_from, rows: AtomicU64::new(0) })
    }

    fn show_if_due(&self) {
        if self.bar.is_hidden()
            && self.shown_from.is_some_and(|from| from <= Instant::now())
            && let Ok(style) =
                ProgressStyle::with_template("{prefix:>10} [{bar:30}] {msg} {elapsed}")
        {
            self.bar.set_style(style.progress_chars("=> "));
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.enable_steady_tick(QUIET_START);
        }
    }
}

impl Progress for Bar {
    fn stage(&self, name: &'static str) {
        self.bar.set_prefix(name);
        self.rows.store(0, Ordering::Relaxed);
        self.show_if_due();
    }

    fn advance(&self, rows: u64, share: f64) {
        let before = self.rows.fetch_add(rows, Ordering::Relaxed);
        self.bar.set_position(
            if before == 0 { 0 } else { self.bar.position() } + (share * STEPS) as u64,
        );
        self.bar.set_message(format!("{} rows", HumanCount(before + rows)));
        self.show_if_due();
    }

    fn warn(&self, what: &str, error: &Error) {
        self.bar.suspend(|| say(&format!("warning: {what}: {}", error.report())));
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
