//! The state behind a permit: what was granted and used, how it is judged again, and the events that it leaves.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use http::HeaderMap;
use jiff::Timestamp;
use outgate_audit::{Decision, Event, Kind};
use outgate_policy::{Denial, Handling, Question, Reason, Request, Target, Wire};
use parking_lot::Mutex;

use crate::admit::{Attempt, HttpAttempt};
use crate::approval::Held;
use crate::cache::Answer;
use crate::client::{Client, Pass, explained};
use crate::clock;
use crate::meter::Slot;
use crate::refusal::Cause;
use crate::room::Room;
use crate::tenant::Live;

pub(crate) struct Ticket {
    pub(crate) client: Client,
    pub(crate) target: Target,
    pub(crate) request: Option<Asked>,
    pub(crate) started: Instant,
    /// Its place among the tenant's open permits.
    pub(crate) place: usize,
    pub(crate) state: Mutex<State>,
}

/// What admission settled.
pub(crate) struct Terms {
    pub(crate) live: Arc<Live>,
    pub(crate) pass: Pass,
    pub(crate) handling: Handling,
    /// The vetted addresses; none when an upstream proxy resolves the name.
    pub(crate) addresses: Vec<IpAddr>,
    /// The answers that they came from, if those led through CNAMEs, which a later deny rule may name.
    pub(crate) aliased: Option<[Arc<Answer>; 2]>,
    pub(crate) chained: bool,
    /// How many people must approve the request. None, once they have.
    pub(crate) approvers: u8,
    pub(crate) held: Option<Box<Held>>,
    #[expect(dead_code, reason = "held for their drop")]
    pub(crate) slots: [Option<Slot>; 2],
}

/// Enough of a request to record it and to judge it again.
pub(crate) struct Asked {
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) query: Option<String>,
    pub(crate) upgrade: Option<String>,
    pub(crate) has_body: bool,
    pub(crate) method_overrides: Vec<String>,
    /// As much of it as the verdict depended on.
    pub(crate) body: Option<Box<[u8]>>,
}

pub(crate) struct State {
    pub(crate) terms: Terms,
    pub(crate) wire: Option<Wire>,
    pub(crate) address: Option<IpAddr>,
    pub(crate) status: Option<u16>,
    pub(crate) up: u64,
    pub(crate) down: u64,
    /// The names of the credentials that were lent to it.
    pub(crate) credential: Option<Box<str>>,
    pub(crate) room: Option<Room>,
    pub(crate) stage: Stage,
    /// Why it did not end by itself, and a sentence on that.
    pub(crate) end: Option<(Cause, Option<String>)>,
    pub(crate) waker: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Unrecorded,
    /// Its start is recorded, so a `close` event is owed.
    Open,
    /// A refusal has said all there is to say.
    Refused,
}

impl Ticket {
    pub(crate) fn question(&self, state: &State) -> Question<'_> {
        Question { wire: state.wire, request: self.asked(), address: state.address, ..Question::to(&self.target) }
    }

    fn asked(&self) -> Option<Request<'_>> {
        self.request.as_ref().map(|asked| Request {
            path: &asked.path,
            query: asked.query.as_deref(),
            upgrade: asked.upgrade.as_deref(),
            has_body: asked.has_body,
            method_overrides: &asked.method_overrides,
            body: asked.body.as_deref(),
            ..Request::new(&asked.method, "/")
        })
    }

    /// Moves the permit to the policy now in force, or cuts it.
    pub(crate) fn review(&self) {
        let (live, now) = (self.client.tenant.live.load_full(), clock::now());
        let mut state = self.state.lock();
        let question = self.question(&state);
        let judge = |question: &Question| self.client.judge(&live, question, now);
        state.terms.addresses.retain(|&address| judge(&Question { address: Some(address), ..question }).is_ok());
        let verdict = judge(&question).and_then(|pass| match pass.handling(&live.policy, &question) {
            // What is being relayed unseen cannot be decrypted from here on.
            Handling::Inspect
                if self.request.is_none()
                    && state.wire != Some(Wire::Http)
                    && state.terms.handling != Handling::Inspect =>
            {
                Err(Denial { reason: Reason::ProtocolNotAllowed, rule: pass.rule() })
            }
            _ => Ok(pass),
        });
        let aliases = state.terms.aliased.iter().flatten().flat_map(|answer| &answer.aliases);
        let denied_alias = aliases
            .filter_map(|alias| live.policy.judge_alias(alias, question.port, now).err())
            .find(|denial| !self.client.tolerates(denial.reason));
        match denied_alias.map_or(verdict, Err) {
            Ok(pass) => {
                if let Some(over) = live.meters.of(pass.rule()).find_map(|meter| meter.take_bytes(0, 0).err()) {
                    state.cut(over.reason, over.detail());
                }
                if state.terms.approvers > 0 {
                    state.terms.approvers = state.terms.approvers.max(pass.approvers());
                }
                (state.terms.live, state.terms.pass) = (live, pass);
            }
            Err(denial) => state.cut(denial.reason, Some("it lost its grant while it was open".to_owned())),
        }
    }

    pub(crate) fn event(&self, state: &State) -> Event {
        let headers = &HeaderMap::new();
        let http = self.asked().map(|request| HttpAttempt { request, headers, tunnelled: false });
        let rule = state.terms.pass.rule().map(|rule| state.terms.live.policy.rule_label(rule).to_owned());
        Event {
            rule,
            address: state.address,
            status: state.status,
            credential: state.credential.as_deref().map(str::to_owned),
            approval: state.terms.held.as_ref().map(|held| held.id.clone()),
            payload_sha256: state.terms.held.as_ref().map(|held| held.payload_sha256.clone()),
            ..Attempt { target: &self.target, wire: state.wire, http }.event(None)
        }
    }

    pub(crate) fn record(&self, state: &State, event: Event) {
        let (client, live) = (&self.client, &state.terms.live);
        let detail = state.end.as_ref().map_or(event.detail, |(_, detail)| detail.clone());
        let mut event = client.label(Event { detail, ..event });
        (event.time, event.decision) = (Timestamp::now(), Some(Decision::Allow));
        // The manifest that granted it, which is not the tenant's latest if a reload has cut it.
        event.manifest_sha256 = Some(Arc::clone(&live.sha256));
        match (&state.end, state.terms.pass) {
            (Some((cause, _)), _) => cause.mark(&mut event),
            (None, Pass::Tolerated(denial)) if event.kind != Kind::Close => {
                event = explained(&live.policy, &Question { address: None, ..self.question(state) }, denial, event);
                event.decision = Some(Decision::WouldDeny);
            }
            (None, Pass::Tolerated(_)) => event.decision = None,
            (None, Pass::Granted(_)) => {}
        }
        client.gate.metrics().count(&event);
        client.gate.log().record(&mut event);
        if event.reason.is_some() {
            client.tenant.remember(&event);
        }
    }
}

impl State {
    pub(crate) fn cut(&mut self, reason: Reason, detail: Option<String>) {
        if !matches!(self.end, Some((Cause::Denied(_), _))) {
            self.end = Some((reason.into(), detail));
        }
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.client.tenant.open.lock().try_remove(self.place);
        let mut state = self.state.lock();
        if state.stage == Stage::Refused {
            return;
        }
        if state.terms.approvers > 0 {
            state.cut(Reason::ApprovalRequired, Some("the connection ended before an approval came".to_owned()));
        }
        let mut event = self.event(&state);
        if state.stage == Stage::Open {
            event.kind = Kind::Close;
        }
        (event.bytes_up, event.bytes_down) = (Some(state.up), Some(state.down));
        event.duration_ms = self.started.elapsed().as_millis().try_into().ok();
        self.record(&state, event);
    }
}
