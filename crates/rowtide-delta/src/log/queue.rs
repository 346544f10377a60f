//! Lets writers that lost a race commit in turn, so that a slow one is not beaten for ever.
//!
//! A loser leaves a ticket, and every writer waits while there is an older ticket than its own.
//! Tickets only order the attempts; put-if-absent alone keeps the log right. So a ticket whose
//! holder seems dead can be thrown away without harm.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rowtide_core::{ErrorKind, Result};

use crate::store::{Durability, Store};

pub(crate) const FOLDER: &str = "_rowtide/queue";

/// Engines that do not queue can still win every time.
const MAX_LOSSES: u32 = 100;

/// The least time that a holder gets at the head of the queue.
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_secs(600);

/// One writer's place, from its first attempt to its last.
pub(crate) struct Turn {
    store: Arc<dyn Store>,
    /// Sorts by the time of joining. Kept when the ticket is renewed.
    rank: Option<String>,
    ticket: Option<String>,
    losses: u32,
    attempt_started: Instant,
}

impl Turn {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, rank: None, ticket: None, losses: 0, attempt_started: Instant::now() }
    }

    /// Whether this writer may try to commit now without jumping the queue.
    pub(crate) fn is_free(&self) -> Result<bool> {
        Ok(self.ticket.is_some() || self.head()?.is_none())
    }

    /// After a lost or deferred attempt, waits until all who have waited longer have had their turn.
    pub(crate) fn wait(&mut self) -> Result<()> {
        self.losses += 1;
        if self.losses > MAX_LOSSES {
            return Err(ErrorKind::Contention
                .error(format!(
                    "other writers of {} came first {MAX_LOSSES} times",
                    self.store.url()
                ))
                .with_remedy("run the same command again"));
        }
        let lease = (SHORTEST_LEASE + 2 * self.attempt_started.elapsed()) * self.losses;
        let rank = self.rank.get_or_insert_with(|| {
            format!("{:016}-{:016x}", crate::now_millis(), rand::random::<u64>())
        });
        let ticket = format!("{FOLDER}/{rank}-{}", lease.min(LONGEST_LEASE).as_millis());
        self.store.put(&ticket, Bytes::new(), Durability::Cache)?;
        if let Some(old) = self.ticket.replace(ticket.clone()).filter(|old| *old != ticket) {
            self.store.delete(&old)?;
        }

        // Each waiter times the head by its own clock, so clocks need not agree.
        let mut watched = (String::new(), Instant::now());
        while let Some(head) = self.head()?.filter(|head| *head < ticket) {
            let lease = head.rsplit('-').next().and_then(|millis| millis.parse().ok());
            if head != watched.0 {
                watched = (head, Instant::now());
            } else if watched.1.elapsed()
                > Duration::from_millis(lease.unwrap_or(0)).min(LONGEST_LEASE)
            {
                self.store.delete(&head)?;
            }
            let shortest = Duration::from_millis(if self.store.is_remote() { 20 } else { 1 });
            std::thread::sleep((watched.1.elapsed() / 16).max(shortest));
        }
        self.attempt_started = Instant::now();
        Ok(())
    }

    fn head(&self) -> Result<Option<String>> {
        let tickets =
            self.store.list(FOLDER)?.into_iter().filter(|file| !file.name().starts_with('.'));
        Ok(tickets.map(|file| file.path).min())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // If this fails, the next writer waits out the lease.
        let _ = self.ticket.as_ref().map(|ticket| self.store.delete(ticket));
    }
}
