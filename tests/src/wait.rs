//! Waiting. A test waits on a condition, never for a length of time, and no wait is endless.

use std::cell::Cell;
use std::fmt::Debug;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// How long any one wait may take. Only a failing test gets here, so it is sized for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(45);

thread_local!(static THIS_THREADS_PATIENCE: Cell<Duration> = const { Cell::new(PATIENCE) });

/// Makes this thread, which runs a mock's handler, outwait the test. A mock that gave up first would close its
/// connection, and a test that is waiting for outgate to close it would pass.
pub(crate) fn outwait_the_test() {
    THIS_THREADS_PATIENCE.set(5 * PATIENCE);
}

pub(crate) static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().enable_all().on_thread_start(outwait_the_test).build().unwrap());

#[track_caller]
pub(crate) fn block_on<T>(what: &str, work: impl Future<Output = T>) -> T {
    match RUNTIME.block_on(async { tokio::time::timeout(THIS_THREADS_PATIENCE.get(), work).await }) {
        Ok(value) => value,
        Err(_) => panic!("timed out waiting for {what}"),
    }
}

/// One failed test must not fail the clean-up of the rest.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Polls until `holds` is true, for state that sends no notice.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < THIS_THREADS_PATIENCE.get(), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A shared, growing list that can be waited on. Clones share their entries.
#[derive(Clone)]
pub struct Journal<T>(Arc<(Mutex<Vec<T>>, Condvar)>);

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Clone + Debug> Journal<T> {
    pub fn push(&self, entry: T) {
        lock(&self.0.0).push(entry);
        self.0.1.notify_all();
    }

    pub fn all(&self) -> Vec<T> {
        lock(&self.0.0).clone()
    }

    /// The first entry that matches, once there is one.
    #[track_caller]
    pub fn find(&self, what: &str, matches: impl Fn(&T) -> bool) -> T {
        self.until(what, |entries| entries.iter().find(|entry| matches(entry)).cloned())
    }

    /// Waits until `look` makes something of the entries so far.
    #[track_caller]
    pub fn until<R>(&self, what: &str, look: impl Fn(&[T]) -> Option<R>) -> R {
        let deadline = Instant::now() + THIS_THREADS_PATIENCE.get();
        let mut entries = lock(&self.0.0);
        loop {
            if let Some(found) = look(&entries) {
                return found;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            assert!(!left.is_zero(), "timed out waiting for {what}, after {} other entries", entries.len());
            entries = self.0.1.wait_timeout(entries, left).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
