//! A client's DNS question. A denied name goes no further than this file, and a refused address never leaves it.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use hickory_proto::rr::{RData, RecordType};
use jiff::Timestamp;
use outgate_audit::{Decision, Event, Kind};
use outgate_policy::{Denial, Host, Name, OWN_NAME, Question, Reason};

use crate::admit::take_name;
use crate::bounds::TTL_ABSENT;
use crate::cache::Answer;
use crate::capture::stand_in;
use crate::client::{Client, Pass, explained};
use crate::clock;
use crate::refusal::{Cause, Fault, Refusal};
use crate::tenant::Live;

/// What to tell the client.
pub enum Reply {
    /// The name exists. `blocked` says why records were withheld, if any were.
    Records {
        addresses: Vec<IpAddr>,
        others: Vec<RData>,
        ttl: u32,
        blocked: Option<Reason>,
    },
    /// Upstream does not know the name.
    Unknown,
    Refused(Cause),
}

/// A question about one name and type.
pub struct Lookup {
    host: Host,
    record_type: RecordType,
}

impl Lookup {
    pub fn new(name: Name, record_type: RecordType) -> Self {
        Self { host: Host::Name(name), record_type }
    }

    pub fn event(&self) -> Event {
        let record_type = match self.record_type {
            RecordType::Unknown(code) => Cow::Owned(format!("TYPE{code}")),
            known => Cow::Borrowed(known.into()),
        };
        Event { kind: Kind::Dns, host: Some(self.host.to_string()), record_type: Some(record_type), ..Event::default() }
    }

    fn question(&self) -> Question<'_> {
        Question { record_type: Some(self.record_type.into()), ..Question::new(&self.host) }
    }
}

impl Client {
    /// The reply, if it needs nothing from upstream. Otherwise [`Client::look_up`] has it.
    pub fn look_up_cached(&self, lookup: &Lookup) -> Option<Reply> {
        let (live, now, instant) = (self.tenant.live.load(), clock::now(), Instant::now());
        match self.judge_lookup(&live, lookup, now) {
            Ok((name, pass)) => {
                let answer = self.tenant.cache.get(name, lookup.record_type, instant)?;
                Some(self.reply(&live, lookup, pass, &answer, now, instant))
            }
            Err(reply) => Some(reply),
        }
    }

    pub async fn look_up(&self, lookup: &Lookup) -> Reply {
        let live = self.tenant.live.load_full();
        let (name, pass) = match self.judge_lookup(&live, lookup, clock::now()) {
            Ok(judged) => judged,
            Err(reply) => return reply,
        };
        let Ok(_waiting) = self.tenant.cache.queries.try_acquire() else {
            let detail = Some("too many DNS queries are waiting for the resolver".to_owned());
            return self.refuse(Fault::Overloaded, Event { detail, ..lookup.event() }).into();
        };
        match self.resolve(name, lookup.record_type).await {
            Ok(answer) => self.reply(&live, lookup, pass, &answer, clock::now(), Instant::now()),
            Err(failure) => self.refuse(failure.fault, Event { detail: Some(failure.detail), ..lookup.event() }).into(),
        }
    }

    /// The name to resolve, or the reply that settles the matter here.
    fn judge_lookup<'a>(&self, live: &Live, lookup: &'a Lookup, now: Timestamp) -> Result<(&'a Name, Pass), Reply> {
        let Host::Name(name) = &lookup.host else { return Err(Reply::Unknown) };
        let only = |addresses, blocked| Reply::Records { addresses, others: Vec::new(), ttl: TTL_ABSENT, blocked };
        if self.gate.settings.capture && name.as_str() == OWN_NAME {
            return Err(only(Vec::from_iter((lookup.record_type == RecordType::A).then(|| stand_in(name))), None));
        }
        self.check_log(|| lookup.event())?;
        let question = lookup.question();
        let pass = self.judge(live, &question, now).map_err(|denial| {
            let refusal = self.deny(live, &question, denial, lookup.event());
            // NXDOMAIN would tell caches that the name has no addresses either.
            if denial.reason == Reason::ProtocolNotAllowed {
                only(Vec::new(), Some(denial.reason))
            } else {
                refusal.into()
            }
        })?;
        self.screen(live, pass, &lookup.host, None, || lookup.event())?;
        // These records carry keys for Encrypted Client Hello, which would hide the server's name from us.
        if matches!(lookup.record_type, RecordType::HTTPS | RecordType::SVCB) {
            return Err(only(Vec::new(), None));
        }
        take_name(live, &lookup.host, pass).map_err(|over| self.over(&over, lookup.event()))?;
        Ok((name, pass))
    }

    fn reply(
        &self,
        live: &Live,
        lookup: &Lookup,
        pass: Pass,
        answer: &Answer,
        now: Timestamp,
        instant: Instant,
    ) -> Reply {
        let question = lookup.question();
        if let Err(refusal) = self.vet_aliases(live, &question, answer, now, || lookup.event()) {
            return refusal.into();
        }
        let (mut addresses, mut blocked) = (Vec::with_capacity(answer.addresses.len()), None::<Denial>);
        for &address in &answer.addresses {
            let question = Question { address: Some(address.to_canonical()), ..question };
            match self.judge(live, &question, now) {
                Ok(_) if self.gate.settings.sandboxed && address.to_canonical().is_loopback() => {
                    if let (Host::Name(name), true) = (&lookup.host, address.is_ipv4()) {
                        addresses.extend(Some(stand_in(name)).filter(|stand_in| !addresses.contains(stand_in)));
                    }
                }
                Ok(_) => addresses.push(address),
                Err(denial) => {
                    self.deny(live, &question, denial, lookup.event());
                    blocked = Some(denial);
                }
            }
        }
        let fresh = !answer.served.load(Relaxed) && !answer.served.swap(true, Relaxed);
        if let (Host::Name(name), true) = (&lookup.host, self.gate.settings.capture) {
            self.tenant.given.note(name, &addresses);
        }
        match pass {
            // A name that does not exist, such as a search-list expansion, would have failed under enforcement too.
            Pass::Tolerated(denial) if answer.exists => {
                self.tolerate(explained(&live.policy, &question, denial, lookup.event()))
            }
            Pass::Tolerated(denial) => {
                let event = Event { detail: Some(Event::NO_SUCH_NAME.to_owned()), ..lookup.event() };
                self.tolerate(Event { suggestion: None, ..explained(&live.policy, &question, denial, event) });
            }
            Pass::Granted(_) if blocked.is_some() && addresses.is_empty() => {}
            Pass::Granted(grant) if fresh => {
                let (rule, address) = (
                    Some(live.policy.rule_label(grant.rule).to_owned()),
                    answer.addresses.iter().find(|address| addresses.contains(address)).copied(),
                );
                self.gate.record_folded(&mut self.label(Event {
                    decision: Some(Decision::Allow),
                    rule,
                    address,
                    ..lookup.event()
                }));
            }
            Pass::Granted(_) => self.gate.metrics().count_decision(self.via, Decision::Allow, 1),
        }
        if !answer.exists {
            return Reply::Unknown;
        }
        let ttl = answer.expires.saturating_duration_since(instant).as_secs_f32().ceil() as u32;
        Reply::Records { addresses, others: answer.others.clone(), ttl, blocked: blocked.map(|denial| denial.reason) }
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.cause)
    }
}
