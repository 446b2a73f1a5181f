//! The right to reach one target. A permit leaves its events however it ends, and is cut once it loses its grant.

use std::fmt;
use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use std::time::Instant;

use outgate_audit::{Event, clipped};
use outgate_policy::{Handling, Host, Policy, Question, Reason, Redirects, Target, Wire};
use parking_lot::Mutex;
use tokio::net::TcpStream;

use crate::admit::{Attempt, HttpAttempt};
use crate::chain::UpstreamProxy;
use crate::client::{Client, explained};
use crate::clock;
use crate::dial;
use crate::refusal::{Cause, Failure, Refusal};
use crate::ticket::{Asked, Stage, State, Terms, Ticket};

/// A handle on a permit. Its last event is written when the last handle is dropped.
#[derive(Clone)]
pub struct Permit(pub(crate) Arc<Ticket>);

/// The permit was ended from outside: by a reload, an expiry, a revocation or a spent budget.
#[derive(Clone, Copy, Debug)]
pub struct Cut(pub Reason);

impl Permit {
    /// `reviews` is the tenant's count from before the attempt was judged.
    pub(crate) fn new(client: Client, attempt: Attempt, terms: Terms, reviews: u64) -> Self {
        let wire = attempt.wire.or((terms.handling == Handling::Opaque).then_some(Wire::Opaque));
        let request = attempt.http.map(|HttpAttempt { request, .. }| Asked {
            method: request.method.to_owned(),
            path: request.path.to_owned(),
            query: request.query.map(str::to_owned),
            upgrade: request.upgrade.map(str::to_owned),
            has_body: request.has_body,
            method_overrides: request.method_overrides.to_vec(),
            body: request.body.map(Box::from),
        });
        let stage = Stage::Unrecorded;
        let state = State {
            terms,
            wire,
            address: None,
            status: None,
            up: 0,
            down: 0,
            credential: None,
            room: None,
            stage,
            end: None,
            waker: None,
        };
        let ticket = Arc::new_cyclic(|weak| {
            let place = client.tenant.open.lock().insert(weak.clone());
            let (target, started) = (attempt.target.clone(), Instant::now());
            Ticket { client, target, request, started, place, state: Mutex::new(state) }
        });
        if ticket.client.tenant.reviews.load(SeqCst) != reviews {
            ticket.review();
        }
        Self(ticket)
    }

    pub fn client(&self) -> &Client {
        &self.0.client
    }

    pub fn target(&self) -> &Target {
        &self.0.target
    }

    pub fn handling(&self) -> Handling {
        self.0.state.lock().terms.handling
    }

    /// Whether only `--report-only` lets it through.
    pub fn is_tolerated(&self) -> bool {
        self.0.state.lock().terms.pass.rule().is_none()
    }

    pub fn policy(&self) -> Arc<Policy> {
        Arc::clone(&self.0.state.lock().terms.live.policy)
    }

    /// Names the tenant and the policy. Upstream connections are shared only between permits that agree on it.
    pub fn generation(&self) -> u64 {
        self.0.state.lock().terms.live.generation
    }

    /// The company proxy that a cleartext request must be addressed to, since `dial` then connects to it alone.
    pub fn forward_proxy(&self) -> Option<&UpstreamProxy> {
        let state = self.0.state.lock();
        let forwards = state.terms.chained && self.0.request.is_some() && state.wire == Some(Wire::Http);
        self.0.client.gate.settings.upstream_proxy.as_ref().filter(|_| forwards)
    }

    /// Connects to one of the vetted addresses, and says which. There is none when an upstream proxy picks it.
    pub async fn dial(&self) -> Result<(TcpStream, Option<IpAddr>), Refusal> {
        self.charge(0, 0).map_err(|cut| self.refuse_cut(cut))?;
        let (chained, addresses) = {
            let state = self.0.state.lock();
            (state.terms.chained, state.terms.addresses.clone())
        };
        let gate = &self.0.client.gate;
        let dialled = match gate.settings.upstream_proxy.as_ref().filter(|_| chained) {
            Some(proxy) => {
                let tunnel_to = self.forward_proxy().is_none().then_some(&self.0.target);
                Box::pin(proxy.dial(&self.0.client, tunnel_to)).await.map(|stream| (stream, None))
            }
            None => dial::race(&addresses, self.0.target.port).await.map(|(stream, address)| (stream, Some(address))),
        };
        let (stream, address) = dialled.map_err(|failure| self.fail(failure))?;
        self.0.state.lock().address = address;
        Ok((stream, address))
    }

    /// Takes over a connection that another permit dialled, if this one could have dialled it too.
    pub fn adopt(&self, address: Option<IpAddr>) -> bool {
        let mut state = self.0.state.lock();
        let vetted = address.map_or(state.terms.chained, |address| state.terms.addresses.contains(&address));
        if vetted {
            state.address = address;
        }
        vetted
    }

    /// Judges a tunnel again now that its first bytes are in. `named` is the server name of a TLS hello.
    pub fn confirm(&self, wire: Wire, named: Option<&str>) -> Result<Handling, Refusal> {
        let Ticket { client, target, .. } = &*self.0;
        let same = match (named, &target.host) {
            (Some(named), host) => Host::parse(named).is_ok_and(|named| named == *host),
            (None, host) => wire != Wire::Tls || matches!(host, Host::Ip(_)),
        };
        if !same {
            let detail = named.is_none().then(|| "the TLS hello names no server".to_owned());
            return Err(
                self.refuse(Reason::SniMismatch, Event { other_host: named.map(clipped), detail, ..Event::default() })
            );
        }
        let mut state = self.0.state.lock();
        state.wire = Some(wire);
        let question = self.0.question(&state);
        match client.judge(&state.terms.live, &question, clock::now()) {
            Ok(pass) => {
                state.terms.handling = pass.handling(&state.terms.live.policy, &question);
                state.terms.pass = pass;
                Ok(state.terms.handling)
            }
            Err(denial) => {
                state.stage = Stage::Refused;
                let question = Question { address: None, ..question };
                Err(client.deny(&state.terms.live, &question, denial, self.0.event(&state)))
            }
        }
    }

    /// Records the start now, because the end may be far off.
    pub fn open(&self) {
        let mut state = self.0.state.lock();
        if state.stage == Stage::Unrecorded {
            state.stage = Stage::Open;
            self.0.record(&state, self.0.event(&state));
        }
    }

    /// Notes the origin's status for the event.
    pub fn answered(&self, status: u16) {
        self.0.state.lock().status = Some(status);
    }

    /// Judges where a redirect leads, by name alone: the client's next request is vetted like any other.
    pub fn redirect(&self, to: Option<Attempt>) -> Result<(), Refusal> {
        let (client, mut state) = (&self.0.client, self.0.state.lock());
        let live = Arc::clone(&state.terms.live);
        if state.terms.pass.rule().is_some_and(|rule| live.policy.rule(rule).redirects == Redirects::Pass) {
            return Ok(());
        }
        let path = self.0.request.as_ref().map_or("", |request| &request.path);
        let referrer = Some(clipped(&format!("{}{path}", self.0.target)));
        let event = match to {
            None => Event {
                detail: Some("the redirect's target cannot be read in just one way".to_owned()),
                ..self.0.event(&state)
            },
            Some(to) => match live.policy.judge(&to.question(), clock::now()) {
                Ok(_) => return Ok(()),
                Err(denial) => {
                    let detail = Some(format!(
                        "the origin redirects to {}, which is refused as {}",
                        to.target,
                        denial.reason.as_str()
                    ));
                    explained(&live.policy, &to.question(), denial, Event { detail, ..to.event(None) })
                }
            },
        };
        let event = Event { referrer, status: state.status, ..event };
        if client.tolerates(Reason::RedirectBlocked) {
            client.tolerate(Event { reason: Some(Reason::RedirectBlocked), ..event });
            return Ok(());
        }
        // The request itself did go out, and is recorded before the denial of its answer.
        if state.stage == Stage::Unrecorded {
            self.0.record(&state, self.0.event(&state));
        }
        state.stage = Stage::Refused;
        Err(client.refuse(Reason::RedirectBlocked, event))
    }

    /// Counts bytes that are about to be passed on. On an error they must not be.
    pub fn charge(&self, up: u64, down: u64) -> Result<(), Cut> {
        let mut state = self.0.state.lock();
        if let Some((Cause::Denied(reason), _)) = state.end {
            return Err(Cut(reason));
        }
        let over =
            state.terms.live.meters.of(state.terms.pass.rule()).find_map(|meter| meter.take_bytes(up, down).err());
        if let Some(over) = over {
            state.cut(over.reason, over.detail());
            drop(state);
            // The others under this budget end with it, busy or not.
            self.0.client.tenant.review();
            return Err(Cut(over.reason));
        }
        state.up += up;
        state.down += down;
        Ok(())
    }

    /// Ready once the permit is cut. One task at a time can wait on this.
    pub fn poll_cut(&self, cx: &mut Context) -> Poll<Cut> {
        let mut state = self.0.state.lock();
        if let Some((Cause::Denied(reason), _)) = state.end {
            return Poll::Ready(Cut(reason));
        }
        if !state.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker())) {
            state.waker = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    pub async fn cut(&self) -> Cut {
        poll_fn(|cx| self.poll_cut(cx)).await
    }

    /// Notes a fault for the last event, when it is too late to answer the client. The first one counts.
    pub fn abort(&self, failure: Failure) {
        self.0.state.lock().end.get_or_insert((failure.fault.into(), Some(failure.detail)));
    }

    /// Gives up before the client was answered. If the permit was cut, the fault follows from that and is dropped.
    pub fn fail(&self, failure: Failure) -> Refusal {
        let cut = self.0.state.lock().end.clone().filter(|(cause, _)| matches!(cause, Cause::Denied(_)));
        let (cause, detail) = cut.unwrap_or((failure.fault.into(), Some(failure.detail)));
        self.refuse(cause, Event { detail, ..Event::default() })
    }

    /// Answers a client whose permit was cut before its response began.
    pub fn refuse_cut(&self, Cut(reason): Cut) -> Refusal {
        let detail = self.0.state.lock().end.as_ref().and_then(|(_, detail)| detail.clone());
        self.refuse(reason, Event { detail, ..Event::default() })
    }

    /// Turns the attempt away after all. Of `more`, the detail, other host and credential are kept.
    pub fn refuse(&self, cause: impl Into<Cause>, more: Event) -> Refusal {
        let mut state = self.0.state.lock();
        state.stage = Stage::Refused;
        let Event { detail, other_host, credential, .. } = more;
        let credential = credential.or_else(|| state.credential.as_deref().map(str::to_owned));
        self.0.client.refuse(cause, Event { detail, other_host, credential, ..self.0.event(&state) })
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.as_str())
    }
}

impl std::error::Error for Cut {}
