//! Small steps on sequences of tasks.

use std::sync::Arc;

use crate::Result;
use crate::source::{Task, Tasks};

/// Adds `step` to each task.
pub fn then<'a, 'longer: 'a, T: 'longer, U: 'a>(
    tasks: Tasks<'longer, T>,
    step: impl Fn(T) -> Result<U> + Send + Sync + 'a,
) -> Tasks<'a, U> {
    let step = Arc::new(step);
    Box::new(tasks.map(move |task| -> Task<_> {
        let step = step.clone();
        Box::new(move || step(task()?))
    }))
}

/// Tasks for results that can only be made one after another. The first failure ends them.
pub fn in_sequence<'a, T: Send + 'a>(
    results: impl Iterator<Item = Result<T>> + Send + 'a,
) -> Tasks<'a, T> {
    let results = itertools::Itertools::take_while_inclusive(results, Result::is_ok);
    Box::new(results.map(|result| -> Task<_> { Box::new(|| result) }))
}

/// Looks ahead to give a lone task an exact `size_hint`, so that no threads are started for it.
pub fn counted<'a, T: 'a>(mut tasks: Tasks<'a, T>) -> Tasks<'a, T> {
    let first: Vec<_> = tasks.by_ref().take(2).collect();
    match first.len() {
        2 => Box::new(first.into_iter().chain(tasks)),
        _ => Box::new(first.into_iter()),
    }
}
