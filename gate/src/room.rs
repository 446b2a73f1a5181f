//! Memory that a client makes outgate hold. It is shared out like seats: a tenant holds no more than it leaves free.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::bounds::{BUFFERED_BYTES_PER_TENANT, BUFFERED_BYTES_TOTAL};
use crate::client::Client;
use crate::permit::Permit;
use crate::tenant::Tenant;

static BUFFERED: AtomicUsize = AtomicUsize::new(0);

/// One buffer's share. It is given back on drop.
pub struct Room {
    tenant: Arc<Tenant>,
    bytes: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the memory for bodies that are being judged or searched is full")]
pub struct NoRoom;

impl Client {
    /// A share that is empty so far.
    pub fn room(&self) -> Room {
        Room { tenant: Arc::clone(&self.tenant), bytes: 0 }
    }
}

impl Permit {
    /// A permit keeps the body that it was judged on, and so must keep that body's share.
    pub fn keep(&self, room: Room) {
        self.0.state.lock().room = Some(room);
    }
}

impl Room {
    /// Records the buffer's size. After an error, the buffer must be dropped.
    pub fn resize(&mut self, bytes: usize) -> Result<(), NoRoom> {
        let before = std::mem::replace(&mut self.bytes, bytes);
        let totals = [&self.tenant.buffered, &BUFFERED];
        if bytes < before {
            totals.iter().for_each(|total| _ = total.fetch_sub(before - bytes, Relaxed));
        } else if bytes > before {
            let [ours, all] = totals.map(|total| total.fetch_add(bytes - before, Relaxed) + bytes - before);
            if ours > BUFFERED_BYTES_PER_TENANT.min(BUFFERED_BYTES_TOTAL.saturating_sub(all)) {
                return Err(NoRoom);
            }
        }
        Ok(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let _shrinking_cannot_fail = self.resize(0);
    }
}
