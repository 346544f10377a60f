//! The memory in which open tables keep what is often read: versions, index blocks and columns.
//!
//! What a version needs to be open is always counted, and pushes out what was used longest ago.
//! Blocks and columns are kept only once they have been missed often, and take the place only of
//! what is idle. So a table that does not fit is read in part from memory, without churn.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::lock;

const IDLE: Duration = Duration::from_secs(30);

/// Reading all that a slot is for costs about as much as so many reads of one entry or row of it.
pub(crate) const MISSES_WORTH_KEEPING: u32 = 64;

/// Blocks and columns leave one part in so many to the versions and files of later commits.
const RESERVE: usize = 16;

/// The memory that some tables share.
pub struct HotMemory {
    room: usize,
    used: AtomicUsize,
    /// The full slots, by when each was last known to be used and its address. A use does not touch this.
    kept: Mutex<BTreeMap<(u64, usize), Weak<dyn Evictable>>>,
}

/// Bytes that count as used while this lives.
pub(crate) struct Charge {
    memory: Arc<HotMemory>,
    bytes: usize,
}

/// A place for something that can be read again.
pub(crate) struct Slot<T> {
    value: Mutex<Option<(T, Option<Charge>)>>,
    misses: AtomicU32,
    last_used: AtomicU64,
}

trait Evictable: Send + Sync {
    fn last_used(&self) -> u64;
    fn evict(&self);
}

/// In microseconds.
fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as u64
}

impl HotMemory {
    /// Keeps up to so many bytes.
    pub fn new(room: usize) -> Arc<Self> {
        Arc::new(Self { room, used: 0.into(), kept: Mutex::default() })
    }

    /// The bytes that it holds. While a statement uses more than fits, so does this.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Counts bytes that are needed whether or not they fit.
    pub(crate) fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Relaxed);
        self.shrink_to(self.room, u64::MAX);
        Charge { memory: self.clone(), bytes }
    }

    /// Whether the bytes of blocks or columns fit, once what is idle has given way.
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        self.has_reserve(bytes + self.room / RESERVE)
    }

    /// Like [`HotMemory::has_room`], for what it takes to read from a file at all.
    pub(crate) fn has_reserve(&self, bytes: usize) -> bool {
        let idle_since = now().saturating_sub(IDLE.as_micros() as u64);
        self.room.checked_sub(bytes).is_some_and(|most| self.shrink_to(most, idle_since))
    }

    /// Empties the slots that were last used before `idle_since`, the oldest first, as far as needed.
    fn shrink_to(&self, most: usize, idle_since: u64) -> bool {
        while self.used() > most {
            let mut kept = lock(&self.kept);
            let Some(oldest) = kept.first_entry().filter(|own| own.key().0 < idle_since) else {
                return false;
            };
            let ((seen, address), slot) = oldest.remove_entry();
            match slot.upgrade() {
                Some(own) if own.last_used() > seen => {
                    drop(kept.insert((own.last_used(), address), slot))
                }
                Some(own) => own.evict(),
                None => {}
            }
        }
        true
    }

    /// Puts a value of so many bytes into a slot, until they are needed for something else.
    pub(crate) fn keep<T: Send + 'static>(
        self: &Arc<Self>,
        slot: &Arc<Slot<T>>,
        value: T,
        bytes: usize,
    ) {
        let entry = Some((value, Some(self.charge(bytes))));
        slot.last_used.store(now(), Relaxed);
        let old = std::mem::replace(&mut *lock(&slot.value), entry);
        if old.is_none() {
            let mut kept = lock(&self.kept);
            // Slots go with their files. On average this looks at one entry a call.
            if rand::random_range(0..=kept.len()) == 0 {
                kept.retain(|_, own| own.strong_count() > 0);
            }
            kept.insert(
                (slot.last_used(), Arc::as_ptr(slot).addr()),
                Arc::<Slot<T>>::downgrade(slot),
            );
        }
        drop(old);
        self.shrink_to(self.room, u64::MAX);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.memory.used.fetch_sub(self.bytes, Relaxed);
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { value: Mutex::new(None), misses: 0.into(), last_used: 0.into() }
    }
}

impl<T: Clone> Slot<T> {
    pub(crate) fn get(&self) -> Option<T> {
        let value = lock(&self.value).as_ref().map(|(value, _)| value.clone())?;
        self.last_used.store(now(), Relaxed);
        Some(value)
    }

    /// Sets a value that no [`HotMemory`] counts.
    pub(crate) fn set(&self, value: Option<T>) {
        *lock(&self.value) = value.map(|value| (value, None));
    }

    /// Counts misses, and tells each time that they add up to the cost of filling the slot.
    pub(crate) fn is_worth_filling(&self, misses: u32) -> bool {
        self.misses.fetch_add(misses, Relaxed) % MISSES_WORTH_KEEPING + misses
            >= MISSES_WORTH_KEEPING
    }
}

impl<T: Send> Evictable for Slot<T> {
    fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }

    fn evict(&self) {
        *lock(&self.value) = None;
    }
}
