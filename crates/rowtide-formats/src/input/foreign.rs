//! Fits other libraries' decoders to our readers: their failures, and their callback style.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::sync_channel;
use std::thread;

use rowtide_core::{Context, ErrorKind, Result};

/// Runs a step of a binary format's decoder. Some of them panic on a damaged file.
pub(crate) fn decoding<T, E>(
    place: &str,
    format: &str,
    step: impl FnOnce() -> Result<T, E>,
) -> Result<T>
where
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let message = || format!("{place}: the file is cut off, damaged or not {format}");
    match catch_unwind(AssertUnwindSafe(step)) {
        Ok(result) => result.context(ErrorKind::BadInput, message),
        Err(_) => Err(ErrorKind::BadInput.error(message())),
    }
}

/// The items that `produce` emits on a thread of its own, which stays one item ahead.
///
/// Emitting returns `false` once nobody listens.
pub(crate) fn pulled<T: Send + 'static>(
    produce: impl FnOnce(&mut dyn FnMut(T) -> bool) -> Result<()> + Send + 'static,
) -> impl Iterator<Item = Result<T>> + Send {
    let (sender, items) = sync_channel(0);
    let producer = thread::spawn(move || produce(&mut |item| sender.send(item).is_ok()));
    let failure = std::iter::once_with(|| match producer.join() {
        Ok(result) => result.err(),
        Err(_) => Some(ErrorKind::Internal.error("a reader stopped")),
    });
    items.into_iter().map(Ok).chain(failure.flatten().map(Err))
}
