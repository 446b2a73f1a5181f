//! How a gateway shares out its connections, so that nobody can take them all.
//!
//! A tenant holds no more seats than it leaves free. A connection whose tenant is not known yet waits in the lobby,
//! which is whatever is free; when that is full, the one that has waited longest is shown out to make room.

use std::collections::BTreeMap;
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use outgate_audit::Via;
use parking_lot::Mutex;
use socket2::Socket;

use crate::tenant::Tenant;

#[derive(Default)]
pub(crate) struct Seats {
    pub(crate) taken: AtomicUsize,
    pub(crate) shares: Mutex<Shares>,
}

#[derive(Default)]
pub(crate) struct Shares {
    seated: usize,
    /// Second handles on sockets that have just been accepted, through which a stranger can be cut off.
    pub(crate) arrived: HashMap<(SocketAddr, Via), Socket>,
    /// By order of arrival.
    lobby: BTreeMap<u64, (SocketAddr, Via, Socket)>,
    arrivals: u64,
}

/// What one connection holds.
#[derive(Default)]
pub(crate) enum Place {
    #[default]
    None,
    Lobby(u64),
    Seat(Arc<Tenant>),
}

impl Seats {
    pub(crate) fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }
}

impl Shares {
    /// Gives a new connection a place, and says who had to leave for it. `None` if tenants hold all of `capacity`.
    pub(crate) fn enter(
        &mut self,
        address: SocketAddr,
        via: Via,
        capacity: usize,
    ) -> Option<(Place, Option<(SocketAddr, Via)>)> {
        let socket = self.arrived.remove(&(address, via))?;
        let mut shown_out = None;
        if self.seated + self.lobby.len() >= capacity {
            let (_, (address, via, socket)) = self.lobby.pop_first()?;
            // It fails only if the peer has gone already.
            let _ = socket.shutdown(Shutdown::Both);
            shown_out = Some((address, via));
        }
        self.arrivals += 1;
        self.lobby.insert(self.arrivals, (address, via, socket));
        Some((Place::Lobby(self.arrivals), shown_out))
    }

    /// Moves a connection to `tenant`'s account. If that has had its share, the connection stays where it was.
    pub(crate) fn seat(&mut self, place: &mut Place, tenant: &Arc<Tenant>, capacity: usize) -> bool {
        let others = self.seated - usize::from(matches!(place, Place::Seat(_)));
        let fits = tenant.seats.load(Relaxed) < capacity.saturating_sub(others);
        if fits {
            self.leave(&std::mem::replace(place, Place::Seat(Arc::clone(tenant))));
            self.seated += 1;
            tenant.seats.fetch_add(1, Relaxed);
        }
        fits
    }

    pub(crate) fn leave(&mut self, place: &Place) {
        match place {
            Place::None => {}
            Place::Lobby(arrival) => drop(self.lobby.remove(arrival)),
            Place::Seat(tenant) => {
                self.seated -= 1;
                tenant.seats.fetch_sub(1, Relaxed);
            }
        }
    }
}

impl Place {
    pub(crate) fn is_of(&self, tenant: &Arc<Tenant>) -> bool {
        matches!(self, Self::Seat(own) if Arc::ptr_eq(own, tenant))
    }
}
