//! How long a run may go on: its duration, its lease and revocation. A reload changes none of the clocks.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use outgate_policy::{Reason, Run};

/// Durations run on the monotonic clock, so that setting the time back does not lengthen them.
pub(crate) struct Term {
    started: Instant,
    /// When the lease was last renewed, in milliseconds after the start.
    renewed: AtomicU64,
    revoked: AtomicBool,
}

impl Term {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), renewed: AtomicU64::new(0), revoked: AtomicBool::new(false) }
    }

    pub(crate) fn revoke(&self) {
        self.revoked.store(true, Relaxed);
    }

    pub(crate) fn check(&self, run: &Run, now: Timestamp) -> Result<(), Reason> {
        if self.revoked.load(Relaxed) {
            return Err(Reason::Revoked);
        }
        let over = |from: Duration, seconds: Option<u64>| {
            seconds.is_some_and(|seconds| self.started.elapsed().saturating_sub(from) >= Duration::from_secs(seconds))
        };
        let renewed = Duration::from_millis(self.renewed.load(Relaxed));
        let expired = over(Duration::ZERO, run.max_duration_seconds)
            || over(renewed, run.lease_seconds)
            || run.expires_at.is_some_and(|end| now >= end);
        if expired { Err(Reason::Expired) } else { Ok(()) }
    }
}
