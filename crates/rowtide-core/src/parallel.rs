//! Runs tasks on all cores while their results are consumed in order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use crate::source::Tasks;
use crate::{ErrorKind, Result};

/// The number of cores to use.
pub fn cores() -> usize {
    rayon::current_num_threads()
}

/// Locks even after a panic elsewhere, which fails that operation and leaves the data sound.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `tasks` on `workers` threads and hands each result to `consume`, in order, on this thread.
pub fn in_order<T: Send>(
    workers: usize,
    mut tasks: Tasks<'_, T>,
    mut consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    // A small job should not pay for starting threads.
    if tasks.size_hint().1.is_some_and(|count| count <= 1) {
        return tasks.try_for_each(|task| consume(task()?));
    }
    thread::scope(|scope| ahead(scope, workers, tasks).try_for_each(|result| consume(result?)))
}

/// The results of `tasks`, in order. It must be dropped before the scope ends.
///
/// Workers stay at most `workers` results ahead, which bounds memory. They are plain threads, so
/// tasks may use rayon and the caller may block.
pub(crate) fn ahead<'scope, 'tasks: 'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    workers: usize,
    tasks: Tasks<'tasks, T>,
) -> impl Iterator<Item = Result<T>> + use<T> {
    let (announce, pending) = sync_channel::<Receiver<Result<T>>>(workers.max(1));
    let queue = Arc::new(Mutex::new((tasks, Some(announce))));
    let next_task = move || {
        let mut guard = queue.lock().ok()?;
        let (tasks, announce) = &mut *guard;
        // Taken out so that the channel closes when the tasks end, or one of them panics here.
        let sender = announce.take()?;
        let task = tasks.next()?;
        let (deliver, result) = sync_channel(1);
        sender.send(result).ok()?;
        *announce = Some(sender);
        Some((task, deliver))
    };
    for next_task in std::iter::repeat_n(next_task, workers.max(1)) {
        scope.spawn(move || {
            while let Some((task, deliver)) = next_task() {
                // Nobody listens once the consumer has failed.
                let _ = deliver.send(task());
            }
        });
    }
    pending.into_iter().map(|result| result.recv().map_err(|_| worker_stopped())?)
}

/// Work that goes on meanwhile. Dropping it waits for the work, so nothing outlives its caller.
pub struct Background<T> {
    result: Receiver<Result<T>>,
    is_finished: Arc<AtomicBool>,
}

impl<T: Send + 'static> Background<T> {
    /// Starts work that may block, on a thread of its own.
    pub fn start(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self::with(|job| drop(thread::spawn(job)), work)
    }

    /// Starts work that only computes, on the threads that are there.
    pub fn compute(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        match rayon::current_thread_index() {
            None => Self::with(rayon::spawn, work),
            // It could be left for the very thread that waits for it.
            Some(_) => Self::start(work),
        }
    }

    fn with(
        spawn: impl FnOnce(Box<dyn FnOnce() + Send>),
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Self {
        let ((deliver, result), is_finished) = (sync_channel(1), Arc::<AtomicBool>::default());
        let flag = is_finished.clone();
        spawn(Box::new(move || {
            let _ = catch_unwind(AssertUnwindSafe(work)).map(|done| deliver.send(done));
            flag.store(true, Ordering::Release);
        }));
        Self { result, is_finished }
    }

    /// Whether [`Background::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Ordering::Acquire)
    }

    /// Waits for the result.
    pub fn wait(self) -> Result<T> {
        self.result.recv().map_err(|_| worker_stopped())?
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        let _ = self.result.recv();
    }
}

fn worker_stopped() -> crate::Error {
    ErrorKind::Internal.error("a worker stopped")
}
