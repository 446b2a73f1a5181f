//! One tenant's DNS cache, shared by the proxy and the DNS server. It holds answers as they came: vetting is per use.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::{Either, select};
use hickory_proto::rr::{RData, RecordType};
use outgate_policy::Name;
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::bounds::{CACHED_NAMES, QUERIES_PER_TENANT, RESOLVE_GRACE, RESOLVE_TOTAL, RESOLVES_PER_TENANT};
use crate::client::Client;
use crate::refusal::{Failure, Fault};

pub(crate) struct Cache {
    names: RwLock<HashMap<Name, Answers>>,
    turns: Semaphore,
    /// Room for DNS clients' queries that wait on upstream. Proxy clients are bounded by their connections.
    pub(crate) queries: Semaphore,
}

type Answers = Vec<(RecordType, Arc<Answer>)>;

/// What upstream said about one name and type.
pub(crate) struct Answer {
    /// False for NXDOMAIN.
    pub(crate) exists: bool,
    /// The CNAME targets on the way to the records.
    pub(crate) aliases: Vec<Name>,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) others: Vec<RData>,
    pub(crate) expires: Instant,
    /// The DNS server has handed it out, and recorded that.
    pub(crate) served: AtomicBool,
}

impl Answer {
    pub(crate) fn empty(exists: bool, ttl: u32) -> Self {
        let expires = Instant::now() + Duration::from_secs(ttl.into());
        Self { exists, aliases: Vec::new(), addresses: Vec::new(), others: Vec::new(), expires, served: false.into() }
    }
}

impl Cache {
    pub(crate) fn new() -> Self {
        Self {
            names: RwLock::default(),
            turns: Semaphore::new(RESOLVES_PER_TENANT),
            queries: Semaphore::new(QUERIES_PER_TENANT),
        }
    }

    pub(crate) fn get(&self, name: &Name, record_type: RecordType, now: Instant) -> Option<Arc<Answer>> {
        fresh(self.names.read().get(name)?, record_type, now)
    }

    /// The answers for A and AAAA, if both are here.
    pub(crate) fn addresses(&self, name: &Name) -> Option<[Arc<Answer>; 2]> {
        let (names, now) = (self.names.read(), Instant::now());
        let answers = names.get(name)?;
        Some([fresh(answers, RecordType::A, now)?, fresh(answers, RecordType::AAAA, now)?])
    }

    /// Stores `answer`, unless a look-up that ran beside this one already has.
    fn insert(&self, name: &Name, record_type: RecordType, answer: Answer) -> Arc<Answer> {
        let (mut names, now) = (self.names.write(), Instant::now());
        if names.len() >= CACHED_NAMES {
            // Room for an eighth at once, so that the sweep is rare. The map's order is as good as random.
            let mut kept = 0;
            names.retain(|_, answers| {
                let keep = kept < CACHED_NAMES / 8 * 7 && answers.iter().any(|(_, answer)| answer.expires > now);
                kept += usize::from(keep);
                keep
            });
        }
        let answers = names.entry(name.clone()).or_default();
        fresh(answers, record_type, now).unwrap_or_else(|| {
            let answer = Arc::new(answer);
            answers.retain(|(stored, _)| *stored != record_type);
            answers.push((record_type, Arc::clone(&answer)));
            answer
        })
    }
}

fn fresh(answers: &Answers, wanted: RecordType, now: Instant) -> Option<Arc<Answer>> {
    answers
        .iter()
        .find(|(stored, answer)| *stored == wanted && answer.expires > now)
        .map(|(_, answer)| Arc::clone(answer))
}

impl Client {
    /// The caller has judged `name`.
    pub(crate) async fn resolve(&self, name: &Name, record_type: RecordType) -> Result<Arc<Answer>, Failure> {
        let cache = &self.tenant.cache;
        let lookup = async {
            let _turn = cache.turns.acquire().await;
            if let Some(answer) = cache.get(name, record_type, Instant::now()) {
                return Ok(answer);
            }
            self.gate.metrics().count_fetch();
            Ok(cache.insert(name, record_type, self.gate.resolver.fetch(name, record_type).await?))
        };
        timeout(RESOLVE_TOTAL, lookup)
            .await
            .unwrap_or_else(|_| Err(Fault::DnsTimeout.because("the resolver did not answer")))
    }

    /// Both families. One that fails or lags counts as empty, as long as the other has addresses.
    pub(crate) async fn resolve_addresses(&self, name: &Name) -> Result<[Arc<Answer>; 2], Failure> {
        let (v4, v6) = (pin!(self.resolve(name, RecordType::A)), pin!(self.resolve(name, RecordType::AAAA)));
        let (first, rest, swapped) = match select(v4, v6).await {
            Either::Left((first, rest)) => (first, rest, false),
            Either::Right((first, rest)) => (first, rest, true),
        };
        let usable =
            |outcome: &Result<Arc<Answer>, Failure>| outcome.as_ref().is_ok_and(|answer| !answer.addresses.is_empty());
        let nothing = || Arc::new(Answer::empty(true, 0));
        let second = if usable(&first) {
            timeout(RESOLVE_GRACE, rest).await.unwrap_or_else(|_| Ok(nothing()))
        } else {
            rest.await
        };
        let mut answers = if usable(&first) || usable(&second) {
            [first, second].map(|outcome| outcome.unwrap_or_else(|_| nothing()))
        } else {
            [first?, second?]
        };
        if swapped {
            answers.reverse();
        }
        Ok(answers)
    }
}
