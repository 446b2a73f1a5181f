//! Idle upstream connections. One is reused only under the same tenant and policy, for the same name, and only by a
//! permit that has vetted its address itself.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;
use hyper::client::conn::{http1, http2};
use outgate_gate::Permit;
use outgate_policy::{Policy, Target, Wire};
use parking_lot::Mutex;

use super::body::Upload;
use super::throttle::{Blocked, InStep};
use crate::bounds::{POOL_IDLE, POOL_PER_TARGET, POOL_TOTAL};

#[derive(Default)]
pub(crate) struct Pool(Mutex<Shelves>);

#[derive(Default)]
struct Shelves {
    /// Oldest first.
    by_key: HashMap<Key, VecDeque<(Connection, Instant)>>,
    total: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    generation: u64,
    target: Target,
    tls: bool,
}

pub(super) struct Connection {
    pub(super) key: Key,
    /// Once a reload has done away with this, nobody can use the connection again.
    pub(super) policy: Weak<Policy>,
    pub(super) address: Option<IpAddr>,
    pub(super) sender: Sender,
    /// The origin chose this version from both. Otherwise it is HTTP/1.1, unless the origin has only HTTP/2.
    pub(super) negotiated: bool,
    /// The streams that an HTTP/2 origin takes at once. Every handle on the connection holds a count on this.
    pub(super) streams: Option<Arc<AtomicUsize>>,
}

pub(super) enum Sender {
    Http1(http1::SendRequest<InStep<Upload>>, Blocked),
    Http2(http2::SendRequest<InStep<Upload>>),
}

impl Key {
    pub(super) fn new(permit: &Permit, wire: Wire) -> Self {
        Self { generation: permit.generation(), target: permit.target().clone(), tls: wire == Wire::Tls }
    }
}

impl Pool {
    /// The most recently used connection that fits. An HTTP/2 client gets HTTP/1 only if the origin has nothing better.
    pub(super) fn take(&self, key: &Key, permit: &Permit, h2_client: bool) -> Option<Connection> {
        let shelves = &mut *self.0.lock();
        let shelf = shelves.by_key.get_mut(key)?;
        let place = shelf.iter().rposition(|(connection, _)| {
            let fits = match &connection.sender {
                Sender::Http1(sender, _) => sender.is_ready() && (connection.negotiated || !h2_client),
                Sender::Http2(sender) => !sender.is_closed() && (h2_client || !connection.negotiated),
            };
            fits && permit.adopt(connection.address)
        })?;
        shelves.total -= 1;
        shelf.remove(place).map(|(connection, _)| connection)
    }

    pub(super) fn put(&self, connection: Connection) {
        let shelves = &mut *self.0.lock();
        if connection.is_closed() || connection.handles() > 1 || shelves.total >= POOL_TOTAL {
            return;
        }
        let shelf = shelves.by_key.entry(connection.key.clone()).or_default();
        if shelf.len() < POOL_PER_TARGET {
            shelves.total += 1;
        } else {
            shelf.pop_front();
        }
        shelf.push_back((connection, Instant::now()));
    }

    pub(crate) fn sweep(&self) {
        let (shelves, now) = (&mut *self.0.lock(), Instant::now());
        shelves.by_key.retain(|_, shelf| {
            shelf.retain(|(connection, since)| {
                now - *since < POOL_IDLE && !connection.is_closed() && connection.policy.strong_count() > 0
            });
            !shelf.is_empty()
        });
        shelves.total = shelves.by_key.values().map(VecDeque::len).sum();
    }
}

impl Connection {
    pub(super) fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender, _) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }

    /// Another handle on it, if it is HTTP/2.
    pub(super) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        Some(Self {
            key: self.key.clone(),
            policy: self.policy.clone(),
            sender: Sender::Http2(sender.clone()),
            streams: self.streams.clone(),
            ..*self
        })
    }

    /// Whether the origin takes one more stream, when this handle carries none and each other carries one.
    pub(super) fn has_room(&self) -> bool {
        self.streams.as_ref().is_some_and(|most| self.handles() <= most.load(Relaxed))
    }

    fn handles(&self) -> usize {
        self.streams.as_ref().map_or(1, Arc::strong_count)
    }
}
