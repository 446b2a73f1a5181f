//! One manifest's world: its policy, what it has used, its DNS cache, and its open permits. Nothing here is shared.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use outgate_audit::Event;
use outgate_policy::{Policy, Reason};
use parking_lot::Mutex;
use slab::Slab;

use crate::approval::Desk;
use crate::bounds::RECENT_DENIALS;
use crate::cache::Cache;
use crate::capture::Given;
use crate::clock;
use crate::lend::{Prepared, Vault};
use crate::meter::Meters;
use crate::term::Term;
use crate::ticket::Ticket;

pub struct Tenant {
    name: Option<Arc<str>>,
    pub(crate) live: ArcSwap<Live>,
    pub(crate) cache: Cache,
    pub(crate) given: Given,
    pub(crate) term: Term,
    pub(crate) desk: Desk,
    /// Client connections that have been identified as this tenant's.
    pub(crate) seats: AtomicUsize,
    /// The bytes in its rooms.
    pub(crate) buffered: AtomicUsize,
    /// Counts reviews, so that a permit made during one can tell that it was missed.
    pub(crate) reviews: AtomicU64,
    pub(crate) open: Mutex<Slab<Weak<Ticket>>>,
    /// When the open permits were last reviewed, and whether the run had ended by then.
    reviewed: Mutex<(Timestamp, bool)>,
    recent: Mutex<VecDeque<Event>>,
}

/// A policy in force, with the meters for its limits.
pub(crate) struct Live {
    pub(crate) policy: Arc<Policy>,
    pub(crate) sha256: Arc<str>,
    /// Unique in the process, so it names both the tenant and the policy.
    pub(crate) generation: u64,
    pub(crate) meters: Meters,
    pub(crate) vault: Option<Arc<Vault>>,
}

impl Live {
    fn new(Prepared { policy, vault }: Prepared, before: Option<&Meters>) -> Arc<Self> {
        static GENERATIONS: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            sha256: policy.sha256().into(),
            generation: GENERATIONS.fetch_add(1, Relaxed),
            meters: Meters::new(&policy, before),
            policy: Arc::new(policy),
            vault,
        })
    }
}

impl Tenant {
    pub(crate) fn new(name: Option<Arc<str>>, mut policy: Prepared) -> Arc<Self> {
        let term = Term::new();
        term.adopt(&mut policy.policy, None, clock::now());
        Arc::new(Self {
            name,
            live: ArcSwap::new(Live::new(policy, None)),
            cache: Cache::new(),
            given: Given::default(),
            term,
            desk: Desk::default(),
            seats: AtomicUsize::new(0),
            buffered: AtomicUsize::new(0),
            reviews: AtomicU64::new(0),
            open: Mutex::default(),
            reviewed: Mutex::new((clock::now(), false)),
            recent: Mutex::default(),
        })
    }

    /// Its name on a gateway.
    pub fn name(&self) -> Option<&Arc<str>> {
        self.name.as_ref()
    }

    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.live.load().policy)
    }

    /// Tunnels and requests under way.
    pub fn open_permits(&self) -> usize {
        self.open.lock().len()
    }

    /// An event about this tenant under its current policy, with no secret in it.
    pub fn label(&self, mut event: Event) -> Event {
        let live = self.live.load();
        if let Some(vault) = &live.vault {
            vault.censor(&mut event);
        }
        Event { tenant: self.name.clone(), manifest_sha256: Some(Arc::clone(&live.sha256)), ..event }
    }

    pub(crate) fn reload(&self, mut policy: Prepared) {
        self.term.adopt(&mut policy.policy, Some(&self.policy().manifest().run), clock::now());
        self.live.store(Live::new(policy, Some(&self.live.load().meters)));
        self.review();
        self.desk.changed.notify_waiters();
    }

    /// Ends all egress for good.
    pub(crate) fn revoke(&self) {
        self.term.revoke();
        self.review();
    }

    /// Whether the run may still send anything.
    pub(crate) fn in_term(&self, live: &Live, now: Timestamp) -> Result<(), Reason> {
        self.term.check(&live.policy.manifest().run, now)
    }

    pub(crate) fn tick(&self, now: Timestamp) {
        let live = self.live.load();
        let ended = self.in_term(&live, now).is_err();
        let (before, had_ended) = std::mem::replace(&mut *self.reviewed.lock(), (now, ended));
        if (ended && !had_ended) || live.policy.next_expiry(before).is_some_and(|expiry| expiry <= now) {
            self.review();
        }
    }

    /// Judges every open permit again, and cuts those that would not be granted now.
    pub(crate) fn review(&self) {
        self.reviews.fetch_add(1, SeqCst);
        // Dropping a ticket takes this lock, so none may be dropped while it is held.
        let open: Vec<_> = self.open.lock().iter().filter_map(|(_, ticket)| ticket.upgrade()).collect();
        open.iter().for_each(|ticket| ticket.review());
    }

    pub(crate) fn remember(&self, denial: &Event) {
        let mut recent = self.recent.lock();
        let ip = |event: &Event| event.client.map(|client| client.ip());
        let same = |known: &&mut Event| {
            (known.reason, known.port, ip(known)) == (denial.reason, denial.port, ip(denial))
                && (&known.host, &known.method, &known.path) == (&denial.host, &denial.method, &denial.path)
        };
        if let Some(known) = recent.iter_mut().rev().find(same) {
            (known.count, known.time) = (Some(known.occurrences() + 1), denial.time);
            return;
        }
        if recent.len() == RECENT_DENIALS {
            recent.pop_front();
        }
        recent.push_back(denial.clone());
    }

    /// Distinct recent denials, oldest first: one client's, or all.
    pub fn denials(&self, client: Option<IpAddr>) -> Vec<Event> {
        // All of loopback is one machine, whose resolver and tools may pick different addresses on it.
        let same = |a: IpAddr, b: IpAddr| a == b || (a.is_loopback() && b.is_loopback());
        let wanted = |event: &&Event| client.is_none_or(|ip| event.client.is_some_and(|from| same(from.ip(), ip)));
        self.recent.lock().iter().filter(wanted).cloned().collect()
    }
}
