//! One tenant's DNS cache, shared by the proxy and the DNS server. It holds answers as they came: vetting is per use.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hickory_proto::rr::{RData, RecordType};
use outgate_policy::Name;
use parking_lot::RwLock;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::bounds::{CACHED_NAMES, QUERIES_PER_TENANT, RESOLVE_GRACE, RESOLVE_TOTAL, RESOLVES_PER_TENANT, TTL_ABSENT};
use crate::client::Client;
use crate::clock;
use crate::refusal::{Failure, Fault};

pub(crate) struct Cache {
    names: RwLock<HashMap<Name, Answers>>,
    turns: Semaphore,
    /// Room for DNS clients' queries that wait on upstream. Proxy clients are bounded by their connections.
    pub(crate) queries: Semaphore,
}

/// Stands in for an AAAA answer that failed or is late, so that only one dial waits for it. It is never served.
const NO_AAAA_YET: RecordType = RecordType::Unknown(28);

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
        let v6 = fresh(answers, RecordType::AAAA, now).or_else(|| fresh(answers, NO_AAAA_YET, now));
        Some([fresh(answers, RecordType::A, now)?, v6?])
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
        // What is known must not wait behind look-ups that hang.
        if let Some(answer) = cache.get(name, record_type, Instant::now()) {
            return Ok(answer);
        }
        let lookup = async {
            let _turn = cache.turns.acquire().await;
            if let Some(answer) = cache.get(name, record_type, Instant::now()) {
                return Ok(answer);
            }
            self.gate.metrics().count_fetch();
            let is_denied = |alias: &Name| {
                let verdict = self.tenant.policy().judge_alias(alias, None, clock::now());
                verdict.is_err_and(|denial| !self.tolerates(denial.reason))
            };
            Ok(cache.insert(name, record_type, self.gate.resolver.fetch(name, record_type, is_denied).await?))
        };
        timeout(RESOLVE_TOTAL, lookup)
            .await
            .unwrap_or_else(|_| Err(Fault::DnsTimeout.because("the resolver did not answer")))
    }

    /// Both families. One that fails counts as empty, as long as the other has addresses. IPv4 is always waited for,
    /// since IPv6 addresses are of no use on many networks.
    pub(crate) async fn resolve_addresses(&self, name: &Name) -> Result<[Arc<Answer>; 2], Failure> {
        // A task of its own, so that a late answer still reaches the cache.
        let (client, asked) = (self.clone(), name.clone());
        let v6 = tokio::spawn(async move { client.resolve(&asked, RecordType::AAAA).await });
        let v6 = async { v6.await.unwrap_or_else(|error| Err(Fault::Internal.because(error))) };
        let nothing = || Answer::empty(true, TTL_ABSENT);
        match self.resolve(name, RecordType::A).await {
            Ok(v4) if !v4.addresses.is_empty() => {
                let v6 = timeout(RESOLVE_GRACE, v6).await.ok().and_then(Result::ok);
                Ok([v4, v6.unwrap_or_else(|| self.tenant.cache.insert(name, NO_AAAA_YET, nothing()))])
            }
            v4 => match v6.await {
                Ok(v6) if !v6.addresses.is_empty() => Ok([v4.unwrap_or_else(|_| Arc::new(nothing())), v6]),
                v6 => Ok([v4?, v6?]),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_cache_makes_room_for_the_newest_name() {
        let cache = Cache::new();
        for number in 0..3 * CACHED_NAMES {
            let name = Name::parse(&format!("n{number}.test")).unwrap();
            cache.insert(&name, RecordType::A, Answer::empty(true, 3600));
            assert!(cache.get(&name, RecordType::A, Instant::now()).is_some());
            assert!(cache.names.read().len() <= CACHED_NAMES);
        }
    }
}
