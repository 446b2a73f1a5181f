//! A client connection before it is known whose it is. Each holds a seat, and on a gateway nobody can take them all.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use outgate_audit::{Event, Kind, Via};
use outgate_policy::Reason;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

use crate::bounds::ACCEPT_RETRY;
use crate::client::Client;
use crate::directory::{Proof, Shown};
use crate::gate::Gate;
use crate::refusal::{Cause, Fault, Refusal};
use crate::seats::Place;

pub struct Visitor {
    gate: Arc<Gate>,
    address: SocketAddr,
    /// Its share of a gateway.
    place: Mutex<Place>,
}

impl Gate {
    /// The next connection. While descriptors are short it waits, since the listener stays ready and would spin.
    /// It must be given to [`Gate::seat`] next, unless `via` is plain HTTP, which is the admin port.
    pub async fn accept(&self, listener: &TcpListener, via: Via) -> (TcpStream, SocketAddr) {
        loop {
            match listener.accept().await.and_then(|accepted| self.note_arrival(accepted, via)) {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    let detail = Some(format!("cannot accept a connection: {error}"));
                    self.refuse(
                        Fault::Overloaded.into(),
                        Event { kind: Kind::Connect, via: Some(via), detail, ..Event::default() },
                    );
                    tokio::time::sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    fn note_arrival(&self, accepted: (TcpStream, SocketAddr), via: Via) -> std::io::Result<(TcpStream, SocketAddr)> {
        if self.settings.gateway && via != Via::Http {
            let handle = socket2::SockRef::from(&accepted.0).try_clone()?;
            self.seats.shares.lock().arrived.insert((canonical(accepted.1), via), handle);
        }
        Ok(accepted)
    }

    /// Seats a new connection.
    pub fn seat(self: &Arc<Self>, address: SocketAddr, via: Via) -> Result<Visitor, Refusal> {
        let (address, capacity) = (canonical(address), self.settings.connections);
        let taken = self.seats.taken.fetch_add(1, Relaxed);
        let visitor = Visitor { gate: Arc::clone(self), address, place: Mutex::default() };
        if !self.settings.gateway {
            return if taken < capacity { Ok(visitor) } else { Err(visitor.full(via)) };
        }
        let entered = self.seats.shares.lock().enter(address, via, capacity);
        let Some((place, shown_out)) = entered else { return Err(visitor.full(via)) };
        *visitor.place.lock() = place;
        if let Some((address, via)) = shown_out {
            let event = overload("closed to make room, as it had not said whose it is; see --max-connections");
            self.refuse_at(address, via, Fault::Overloaded.into(), event);
        }
        Ok(visitor)
    }

    /// The client at `address`, for a door with no connection and no login.
    pub fn identify(self: &Arc<Self>, address: SocketAddr, via: Via) -> Option<Client> {
        let address = canonical(address);
        let tenant = self.directory.load().find(address.ip(), None, None)?;
        Some(Client { gate: Arc::clone(self), tenant, address, via, shown: None })
    }

    /// Turns away whoever is at `address`, on its tenant's account if the address tells which that is.
    pub fn refuse_at(self: &Arc<Self>, address: SocketAddr, via: Via, cause: Cause, event: Event) -> Refusal {
        match self.identify(address, via) {
            Some(client) => client.refuse(cause, event),
            None => self.refuse(cause, Event { client: Some(canonical(address)), via: Some(via), ..event }),
        }
    }
}

impl Visitor {
    /// `attempt` describes what the visitor asked for, and is called only to record a refusal.
    pub fn identify(&self, via: Via, proof: Proof, attempt: impl FnOnce() -> Event) -> Result<Client, Refusal> {
        let (gate, user, shown) = (&self.gate, proof.login.map(|(user, _)| user), Shown::of(proof));
        let Some(tenant) = gate.directory.load().find(self.address.ip(), user, shown.as_deref()) else {
            let event = Event { client: Some(self.address), via: Some(via), ..attempt() };
            return Err(gate.refuse(Reason::UnknownClient.into(), event));
        };
        let has_seat = !gate.settings.gateway || {
            let mut place = self.place.lock();
            place.is_of(&tenant) || gate.seats.shares.lock().seat(&mut place, &tenant, gate.settings.connections)
        };
        let client = Client { gate: Arc::clone(gate), tenant, address: self.address, via, shown };
        if has_seat {
            return Ok(client);
        }
        Err(client.refuse(Fault::Overloaded, overload("this tenant has its share of --max-connections open")))
    }

    /// Whether a login could change who this visitor is.
    pub fn may_log_in(&self) -> bool {
        self.gate.directory.load().everyone.is_none()
    }

    pub fn refuse(&self, via: Via, cause: impl Into<Cause>, event: Event) -> Refusal {
        self.gate.refuse_at(self.address, via, cause.into(), event)
    }

    fn full(&self, via: Via) -> Refusal {
        self.refuse(via, Fault::Overloaded, overload("too many connections are open; see --max-connections"))
    }
}

fn overload(detail: &str) -> Event {
    Event { kind: Kind::Connect, detail: Some(detail.to_owned()), ..Event::default() }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        if self.gate.settings.gateway {
            self.gate.seats.shares.lock().leave(self.place.get_mut());
        }
        self.gate.seats.taken.fetch_sub(1, Relaxed);
    }
}

/// A dual-stack listener reports IPv4 clients in their mapped form.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
