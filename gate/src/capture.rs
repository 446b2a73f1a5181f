//! Finds the name behind the address of a captured connection. The address only hints: what is dialled is resolved anew.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use outgate_policy::{Handling, Host, Name, Question, Target};
use parking_lot::Mutex;

use crate::bounds::{GIVEN_ADDRESSES, GIVEN_NAMES};
use crate::client::Client;
use crate::clock;

/// What a captured connection is most likely for.
pub struct Captured {
    /// The name that we last answered with its address, else the address itself. One that a rule allows comes first.
    pub target: Target,
    /// How a tunnel to it would be handled; none if it would be refused.
    pub handling: Option<Handling>,
}

/// The names that each address was handed out for, newest first. They outlast the TTL, as clients' caches do.
#[derive(Default)]
pub(crate) struct Given(Mutex<[HashMap<IpAddr, VecDeque<Name>>; 2]>);

impl Given {
    pub(crate) fn note(&self, name: &Name, addresses: &[IpAddr]) {
        let [young, old] = &mut *self.0.lock();
        for address in addresses.iter().map(IpAddr::to_canonical) {
            if young.len() >= GIVEN_ADDRESSES / 2 {
                *old = std::mem::take(young);
            }
            let names = young.entry(address).or_insert_with(|| old.remove(&address).unwrap_or_default());
            if names.front() != Some(name) {
                names.retain(|known| known != name);
                names.truncate(GIVEN_NAMES - 1);
                names.push_front(name.clone());
            }
        }
    }

    fn names(&self, address: IpAddr) -> VecDeque<Name> {
        self.0.lock().iter().find_map(|generation| generation.get(&address)).cloned().unwrap_or_default()
    }
}

/// An address in 198.18.0.0/15, which nothing routes, for a name that is served on our side of the sandbox's wall.
pub(crate) fn stand_in(name: &Name) -> IpAddr {
    let [a, b, c, ..] = FixedState::default().hash_one(name.as_str()).to_le_bytes();
    Ipv4Addr::new(198, 18 + a % 2, b, c.clamp(1, 254)).into()
}

impl Client {
    pub fn captured(&self, destination: SocketAddr) -> Captured {
        let (live, now, address) = (self.tenant.live.load(), clock::now(), destination.ip().to_canonical());
        let candidate = |host| {
            let target = Target { host, port: destination.port() };
            let question = Question::to(&target);
            let handling = self.judge(&live, &question, now).ok().map(|pass| pass.handling(&live.policy, &question));
            Captured { target, handling }
        };
        let rank = |captured: &Captured| match captured.handling {
            Some(Handling::Opaque) => 0,
            Some(_) => 1,
            None => 2,
        };
        let literal = candidate(Host::Ip(address));
        let named = self
            .tenant
            .given
            .names(address)
            .into_iter()
            .chain(self.gate.resolver.listed_names(address))
            .map(|name| candidate(Host::Name(name)))
            .min_by_key(rank);
        named.filter(|named| rank(named) <= rank(&literal)).unwrap_or(literal)
    }
}
