//! A client connection before it is known whose it is. Each holds a seat, and on a gateway nobody can take them all.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use foldhash::HashMap;
use ipnet::IpNet;
use outgate_audit::chain::Link;
use outgate_audit::{Event, Kind, Via};
use outgate_policy::Reason;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};

use crate::bounds::ACCEPT_RETRY;
use crate::client::Client;
use crate::gate::Gate;
use crate::refusal::{Cause, Fault, Refusal};
use crate::tenant::Tenant;

pub struct Visitor {
    gate: Arc<Gate>,
    address: SocketAddr,
    /// The tenant that this connection's seat counts against.
    seated_as: OnceLock<Arc<Tenant>>,
}

/// What a client showed, besides its address.
#[derive(Clone, Copy, Default)]
pub struct Proof<'a> {
    /// A proxy login: the tenant's name and its password.
    pub login: Option<(&'a str, &'a [u8])>,
    /// The names in a client certificate that has been verified.
    pub certificate_names: &'a [String],
}

#[derive(Default)]
pub(crate) struct Seats {
    taken: AtomicUsize,
    by_source: Mutex<HashMap<IpAddr, usize>>,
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
    pub async fn accept(&self, listener: &TcpListener, via: Via) -> (TcpStream, SocketAddr) {
        loop {
            match listener.accept().await {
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

    /// Seats a new connection.
    pub fn seat(self: &Arc<Self>, address: SocketAddr, via: Via) -> Result<Visitor, Refusal> {
        let address = canonical(address);
        let free = self.settings.connections.saturating_sub(self.seats.taken.fetch_add(1, Relaxed));
        let visitor = Visitor { gate: Arc::clone(self), address, seated_as: OnceLock::new() };
        let mut held = 0;
        if self.settings.gateway {
            let mut by_source = self.seats.by_source.lock();
            let count = by_source.entry(address.ip()).or_default();
            held = std::mem::replace(count, *count + 1);
        }
        if held >= free { Err(visitor.full(via)) } else { Ok(visitor) }
    }

    /// The client at `address`, for a door with no connection and no login.
    pub fn identify(self: &Arc<Self>, address: SocketAddr, via: Via) -> Option<Client> {
        let address = canonical(address);
        let tenant = self.directory.load().find(address.ip(), Proof::default())?;
        Some(Client { gate: Arc::clone(self), tenant, address, via })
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
        if gate.settings.gateway {
            if self.seated_as.set(Arc::clone(&tenant)).is_ok() {
                tenant.seats.fetch_add(1, Relaxed);
            }
            if tenant.seats.load(Relaxed) > gate.settings.connections.saturating_sub(gate.seats.taken()) + 1 {
                return Err(self.full(via));
            }
        }
        Ok(Client { gate: Arc::clone(gate), tenant, address: self.address, via })
    }

    /// Whether a login could change who this visitor is.
    pub fn may_log_in(&self) -> bool {
        self.gate.directory.load().everyone.is_none()
    }

    pub fn refuse(&self, via: Via, cause: impl Into<Cause>, event: Event) -> Refusal {
        self.gate.refuse_at(self.address, via, cause.into(), event)
    }

    fn full(&self, via: Via) -> Refusal {
        let detail = Some("too many connections are open; see --max-connections".to_owned());
        self.refuse(via, Fault::Overloaded, Event { kind: Kind::Connect, detail, ..Event::default() })
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        self.gate.seats.taken.fetch_sub(1, Relaxed);
        if let Some(tenant) = self.seated_as.get() {
            tenant.seats.fetch_sub(1, Relaxed);
        }
        if self.gate.settings.gateway {
            let mut by_source = self.gate.seats.by_source.lock();
            match by_source.get_mut(&self.address.ip()) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(by_source.remove(&self.address.ip())),
            }
        }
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
                let owner = directory.certificates.entry(subject.clone());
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
            let shown = Link::to(password);
            let tenant = self.tenants.get(user).or_else(|| self.tenants.get(""))?;
            let matches = |known: &String| {
                verify_slices_are_equal(known.to_ascii_lowercase().as_bytes(), shown.as_str().as_bytes()).is_ok()
            };
            return tenant
                .policy()
                .manifest()
                .identity
                .clients
                .password_sha256
                .iter()
                .any(matches)
                .then(|| Arc::clone(tenant));
        }
        if !proof.certificate_names.is_empty() {
            return proof.certificate_names.iter().find_map(|name| self.certificates.get(name))?.clone();
        }
        let owner = |&prefix: &u8| self.sources.get(&IpNet::new(source, prefix).ok()?.trunc());
        self.prefixes.iter().find_map(owner)?.clone()
    }
}

/// A dual-stack listener reports IPv4 clients in their mapped form.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
