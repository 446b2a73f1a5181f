//! A client connection before it is known whose it is. Each holds a seat, and on a gateway nobody can take them all.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use foldhash::HashMap;
use ipnet::IpNet;
use outgate_audit::chain::Link;
use outgate_audit::{Event, Kind, Via};
use outgate_policy::{Clients, Reason};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

use crate::bounds::ACCEPT_RETRY;
use crate::client::Client;
use crate::gate::Gate;
use crate::refusal::{Cause, Fault, Refusal};
use crate::seats::{Place, Shares};
use crate::tenant::Tenant;

pub struct Visitor {
    gate: Arc<Gate>,
    address: SocketAddr,
    /// Its share of a gateway.
    place: Mutex<Place>,
}

/// What a client showed, besides its address.
#[derive(Clone, Copy, Default)]
pub struct Proof<'a> {
    /// A proxy login: the tenant's name and its password.
    pub login: Option<(&'a str, &'a [u8])>,
    /// The names in a client certificate that has been verified.
    pub certificate_names: &'a [String],
}

/// What is kept of a proof, so that a reload that withdraws it also ends the connections that it opened.
pub(crate) enum Shown {
    Password(Link),
    Certificate(Vec<String>),
}

impl Shown {
    fn of(proof: Proof) -> Option<Arc<Self>> {
        match (proof.login, proof.certificate_names) {
            (Some((_, password)), _) => Some(Self::Password(Link::to(password))),
            (None, []) => None,
            (None, names) => Some(Self::Certificate(names.iter().map(|name| folded(name)).collect())),
        }
        .map(Arc::new)
    }

    fn is_among(&self, clients: &Clients) -> bool {
        match self {
            Self::Password(digest) => clients.password_sha256.iter().any(|known| {
                verify_slices_are_equal(known.to_ascii_lowercase().as_bytes(), digest.as_str().as_bytes()).is_ok()
            }),
            Self::Certificate(names) => clients.certificate_names.iter().any(|known| names.contains(&folded(known))),
        }
    }
}

impl Client {
    /// Whether a manifest with these `clients` still knows this one.
    pub(crate) fn is_among(&self, clients: &Clients) -> bool {
        match &self.shown {
            _ if clients.is_empty() => !self.gate.settings.gateway,
            Some(shown) => shown.is_among(clients),
            None => clients.sources.iter().any(|range| range.contains(&self.address.ip())),
        }
    }
}

#[derive(Default)]
pub(crate) struct Seats {
    taken: AtomicUsize,
    shares: Mutex<Shares>,
}

/// The tenants, and how to find a client's. A name or range that two tenants claim belongs to neither.
#[derive(Default)]
pub(crate) struct Directory {
    pub(crate) tenants: BTreeMap<String, Arc<Tenant>>,
    /// The one tenant of a sidecar whose manifest names no clients.
    everyone: Option<Arc<Tenant>>,
    certificates: HashMap<String, Option<Arc<Tenant>>>,
    sources: HashMap<IpNet, Option<Arc<Tenant>>>,
    /// The prefix lengths in `sources`, longest first.
    prefixes: Vec<u8>,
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
        let tenant = self.directory.load().find(address.ip(), Proof::default())?;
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
        let gate = &self.gate;
        let Some(tenant) = gate.directory.load().find(self.address.ip(), proof) else {
            let event = Event { client: Some(self.address), via: Some(via), ..attempt() };
            return Err(gate.refuse(Reason::UnknownClient.into(), event));
        };
        let has_seat = !gate.settings.gateway || {
            let mut place = self.place.lock();
            place.is_of(&tenant) || gate.seats.shares.lock().seat(&mut place, &tenant, gate.settings.connections)
        };
        let client = Client { gate: Arc::clone(gate), tenant, address: self.address, via, shown: Shown::of(proof) };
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

impl Seats {
    pub(crate) fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }
}

impl Directory {
    pub(crate) fn new(tenants: BTreeMap<String, Arc<Tenant>>, gateway: bool) -> Self {
        let mut directory = Self::default();
        for (name, tenant) in &tenants {
            let policy = tenant.policy();
            let clients = &policy.manifest().identity.clients;
            let claim = |owner: &mut Option<Arc<Tenant>>, what: &dyn std::fmt::Display| {
                if owner.take_if(|owner| !Arc::ptr_eq(owner, tenant)).is_some() {
                    tracing::error!("tenant {name} and another both claim {what}, which now identifies neither");
                }
            };
            for subject in &clients.certificate_names {
                let owner = directory.certificates.entry(folded(subject));
                owner.and_modify(|owner| claim(owner, subject)).or_insert_with(|| Some(Arc::clone(tenant)));
            }
            for range in &clients.sources {
                let owner = directory.sources.entry(range.trunc());
                owner.and_modify(|owner| claim(owner, range)).or_insert_with(|| Some(Arc::clone(tenant)));
                directory.prefixes.push(range.prefix_len());
            }
            if clients.is_empty() && !gateway {
                directory.everyone = Some(Arc::clone(tenant));
            }
        }
        directory.prefixes.sort_unstable_by(|a, b| b.cmp(a));
        directory.prefixes.dedup();
        Self { tenants, ..directory }
    }

    /// A login decides if there is one, then a certificate, then the narrowest source range.
    fn find(&self, source: IpAddr, proof: Proof) -> Option<Arc<Tenant>> {
        if self.everyone.is_some() {
            return self.everyone.clone();
        }
        if let Some((user, password)) = proof.login {
            let tenant = self.tenants.get(user).or_else(|| self.tenants.get(""))?;
            let is_known = Shown::Password(Link::to(password)).is_among(&tenant.policy().manifest().identity.clients);
            return is_known.then(|| Arc::clone(tenant));
        }
        if !proof.certificate_names.is_empty() {
            let mut owners = proof.certificate_names.iter().filter_map(|name| self.certificates.get(&folded(name)));
            let first = owners.next()?.as_ref()?;
            let is_first = |owner: &Option<Arc<Tenant>>| owner.as_ref().is_some_and(|owner| Arc::ptr_eq(owner, first));
            return owners.all(is_first).then(|| Arc::clone(first));
        }
        let owner = |&prefix: &u8| self.sources.get(&IpNet::new(source, prefix).ok()?.trunc());
        self.prefixes.iter().find_map(owner)?.clone()
    }
}

/// Case makes no difference in a host name, but does in a URI.
fn folded(name: &str) -> String {
    if name.contains(':') { name.to_owned() } else { name.to_ascii_lowercase() }
}

/// A dual-stack listener reports IPv4 clients in their mapped form.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
