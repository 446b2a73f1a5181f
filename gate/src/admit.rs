//! From an attempt to a permit: judge the name, apply the limits, resolve once, and vet each address.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::Ordering::SeqCst;

use http::HeaderMap;
use jiff::Timestamp;
use outgate_audit::{Event, Kind, clipped, redact_headers};
use outgate_policy::{Denial, Handling, Host, Name, Policy, Question, Reason, Request, Target, Wire};

use crate::bounds::DIAL_ADDRESSES;
use crate::cache::Answer;
use crate::client::{Client, Pass, explained};
use crate::clock;
use crate::meter::{Over, Slot};
use crate::permit::Permit;
use crate::refusal::{Fault, Refusal};
use crate::tenant::Live;
use crate::ticket::Terms;

/// What a client asks for: a tunnel, or one HTTP request.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub target: &'a Target,
    /// What the client speaks, where that is known.
    pub wire: Option<Wire>,
    pub http: Option<HttpAttempt<'a>>,
}

#[derive(Clone, Copy)]
pub struct HttpAttempt<'a> {
    pub request: Request<'a>,
    pub headers: &'a HeaderMap,
    /// It came inside a tunnel, whose permit already counts as the connection.
    pub tunnelled: bool,
}

impl Client {
    pub async fn admit(&self, attempt: Attempt<'_>) -> Result<Permit, Refusal> {
        let reviews = self.tenant.reviews.load(SeqCst);
        let (live, now, question) = (self.tenant.live.load_full(), clock::now(), attempt.question());
        let event = || attempt.event(Some(&live.policy));
        self.check_log(event)?;
        let pass = self.judge(&live, &question, now).map_err(|denial| self.deny(&live, &question, denial, event()))?;
        if let Pass::Granted(grant) = pass
            && grant.needs_body
            && attempt.http.is_some()
        {
            let denial = Denial { reason: Reason::MalformedRequest, rule: Some(grant.rule) };
            return Err(self.deny(&live, &question, denial, event()));
        }
        self.screen(&live, pass, &attempt.target.host, Some(&attempt), event)?;
        let slots = self.take_limits(&live, attempt, pass).map_err(|over| self.over(&over, event()))?;

        let chained = self.gate.settings.upstream_proxy.as_ref().is_some_and(|proxy| proxy.carries(attempt.target));
        // The rule that opens an address may not be the one that wants approval.
        let (mut aliased, approvers) = (None, pass.approvers());
        let (pass, addresses) = match &attempt.target.host {
            Host::Name(_) if chained => (pass, Vec::new()),
            Host::Ip(address) => self.vet(&live, attempt, [*address].into_iter(), now)?,
            Host::Name(name) => {
                let answers = match self.tenant.cache.addresses(name) {
                    Some(answers) => answers,
                    None => Box::pin(self.resolve_addresses(name)).await.map_err(|failure| {
                        self.refuse(failure.fault, Event { detail: Some(failure.detail), ..event() })
                    })?,
                };
                for answer in &answers {
                    self.vet_aliases(&live, &question, answer, now, event)?;
                }
                let vetted = self.vet(&live, attempt, alternating(&answers), now)?;
                aliased = answers.iter().any(|answer| !answer.aliases.is_empty()).then_some(answers);
                vetted
            }
        };
        let handling = pass.handling(&live.policy, &question);
        let approvers = approvers.max(pass.approvers());
        let terms = Terms { live, pass, handling, addresses, aliased, chained, approvers, held: None, slots };
        Ok(Permit::new(self.clone(), attempt, terms, reviews))
    }

    /// Whether the verdict on this request depends on its body, which the caller must then read and supply.
    pub fn needs_body(&self, attempt: Attempt) -> bool {
        self.tenant.live.load().policy.judge(&attempt.question(), clock::now()).is_ok_and(|grant| grant.needs_body)
    }

    fn take_limits(&self, live: &Live, attempt: Attempt, pass: Pass) -> Result<[Option<Slot>; 2], Over> {
        // A decrypted tunnel is not a request of its own: those inside it are counted.
        let is_request =
            attempt.http.is_some() || pass.handling(&live.policy, &attempt.question()) != Handling::Inspect;
        let mut slots = [None, None];
        for (meter, slot) in live.meters.of(pass.rule()).zip(&mut slots) {
            if is_request {
                meter.take_turn()?;
            }
            if !attempt.http.is_some_and(|http| http.tunnelled) {
                *slot = Some(meter.take_slot()?);
            }
            // A request's line and headers can carry data as well as its body can.
            let head = attempt.http.filter(|_| meter.has_budget()).map_or(0, |http| http.head_size());
            meter.take_bytes(head, 0)?;
        }
        take_name(live, &attempt.target.host, pass)?;
        Ok(slots)
    }

    /// A CNAME's target needs no allow rule, but a deny rule holds against it.
    pub(crate) fn vet_aliases(
        &self,
        live: &Live,
        question: &Question,
        answer: &Answer,
        now: Timestamp,
        attempt: impl Fn() -> Event,
    ) -> Result<(), Refusal> {
        for alias in &answer.aliases {
            let Err(denial) = live.policy.judge_alias(alias, question.port, now) else { continue };
            let event = Event { other_host: Some(Name::to_string(alias)), ..attempt() };
            if !self.tolerates(denial.reason) {
                return Err(self.deny(live, question, denial, event));
            }
            self.tolerate(explained(&live.policy, question, denial, event));
        }
        Ok(())
    }

    /// Keeps the addresses that may be dialled and records the others. The verdict is the one on the first kept.
    fn vet(
        &self,
        live: &Live,
        attempt: Attempt,
        resolved: impl Iterator<Item = IpAddr>,
        now: Timestamp,
    ) -> Result<(Pass, Vec<IpAddr>), Refusal> {
        let (mut first, mut kept, mut refusal) = (None, Vec::new(), None);
        for address in resolved.map(|address| address.to_canonical()) {
            let question = Question { address: Some(address), ..attempt.question() };
            let verdict = if self.gate.settings.own.contains(SocketAddr::new(address, attempt.target.port)) {
                Err(Denial { reason: Reason::SelfAddress, rule: None })
            } else {
                self.judge(live, &question, now)
            };
            match verdict {
                Ok(pass) => {
                    first.get_or_insert(pass);
                    kept.push(address);
                }
                Err(denial) => {
                    let recorded = self.deny(live, &question, denial, attempt.event(Some(&live.policy)));
                    refusal.get_or_insert(recorded);
                }
            }
        }
        kept.truncate(DIAL_ADDRESSES);
        first.map(|pass| (pass, kept)).ok_or_else(|| {
            refusal.unwrap_or_else(|| {
                let detail = Some("the name has no address".to_owned());
                self.refuse(Fault::DnsError, Event { detail, ..attempt.event(Some(&live.policy)) })
            })
        })
    }
}

pub(crate) fn take_name(live: &Live, host: &Host, pass: Pass) -> Result<(), Over> {
    match pass.rule().filter(|&rule| live.policy.rule(rule).host.is_wildcard()) {
        Some(rule) => live.meters.of(Some(rule)).try_for_each(|meter| meter.take_name(host)),
        None => Ok(()),
    }
}

/// The two families by turns, so that a dead one costs a single stagger. IPv4 leads: more sandboxes lack IPv6.
fn alternating([v4, v6]: &[std::sync::Arc<Answer>; 2]) -> impl Iterator<Item = IpAddr> {
    let turns = 0..v4.addresses.len().max(v6.addresses.len());
    turns.flat_map(|turn| [v4.addresses.get(turn), v6.addresses.get(turn)]).flatten().copied()
}

impl<'a> Attempt<'a> {
    pub fn tunnel(target: &'a Target) -> Self {
        Self { target, wire: None, http: None }
    }

    pub(crate) fn question(&self) -> Question<'a> {
        Question { wire: self.wire, request: self.http.map(|http| http.request), ..Question::to(self.target) }
    }

    /// The event for this attempt. Headers are listed only with a policy to say which of them to withhold.
    pub fn event(&self, policy: Option<&Policy>) -> Event {
        let (host, port) = (Some(self.target.host.to_string()), Some(self.target.port));
        let Some(http) = self.http else {
            let scheme = (self.wire == Some(Wire::Opaque)).then_some("tcp".into());
            return Event { kind: Kind::Connect, host, port, scheme, ..Event::default() };
        };
        let headers = http.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        Event {
            kind: Kind::Request,
            host,
            port,
            scheme: Some(if self.wire == Some(Wire::Tls) { "https" } else { "http" }.into()),
            method: Some(clipped(http.request.method)),
            path: Some(clipped(http.request.path)),
            upgrade: http.request.upgrade.map(clipped),
            headers: policy.map(|policy| redact_headers(headers, policy.redact_headers())),
            ..Event::default()
        }
    }
}

impl HttpAttempt<'_> {
    fn head_size(&self) -> u64 {
        let line = self.request.method.len() + self.request.path.len() + self.request.query.map_or(0, str::len);
        (line + self.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()) as u64
    }
}
