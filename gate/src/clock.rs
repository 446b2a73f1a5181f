//! The time by which rules, runs and capabilities expire. It follows the system's clock forward and never back, so
//! setting that clock back neither revives nor lengthens a grant. Events carry the system's time as it is.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::bounds::CLOCK_SLIP;

/// The time at the last tick, in milliseconds.
static FLOOR: AtomicI64 = AtomicI64::new(i64::MIN);
/// The last reading of the system's clock that was not behind, when it was taken, and whether it has been far behind since.
static ANCHOR: Mutex<Option<(Timestamp, Instant, bool)>> = Mutex::new(None);

pub(crate) fn now() -> Timestamp {
    let (system, floor) = (Timestamp::now(), FLOOR.load(Relaxed));
    if system.as_millisecond() >= floor { system } else { Timestamp::from_millisecond(floor).unwrap_or(Timestamp::MAX) }
}

/// Moves the time on by the monotonic clock, while the system's is behind.
pub(crate) fn tick() -> Timestamp {
    let mut anchor = ANCHOR.lock();
    // In this order, a pause between the two readings cannot move the time ahead for good.
    let (system, instant) = (Timestamp::now(), Instant::now());
    let (time, taken, warned) = anchor.get_or_insert((system, instant, false));
    let carried = time.saturating_add(instant - *taken).unwrap_or(Timestamp::MAX);
    let behind = system.duration_until(carried);
    if behind <= SignedDuration::ZERO {
        *anchor = Some((system, instant, false));
    } else if behind.unsigned_abs() > CLOCK_SLIP && !std::mem::replace(warned, true) {
        let seconds = behind.as_secs();
        // stderr may block, and this is a worker's thread.
        drop(std::thread::Builder::new().spawn(move || {
            tracing::warn!("the clock was set back by {seconds} s; expiries go by the later time until a restart");
        }));
    }
    FLOOR.store(system.max(carried).as_millisecond(), Relaxed);
    now()
}
