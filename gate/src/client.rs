//! A client whose tenant is known, and the one place where its questions reach the evaluator.

use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use outgate_audit::{Decision, Event, Via};
use outgate_policy::{Denial, Grant, Handling, Host, Policy, Question, Reason, RuleId, Wire, suggest_rule};

use crate::directory::Shown;
use crate::gate::Gate;
use crate::meter::Over;
use crate::refusal::{Cause, Fault, Refusal};
use crate::tenant::{Live, Tenant};

#[derive(Clone)]
pub struct Client {
    pub(crate) gate: Arc<Gate>,
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) address: SocketAddr,
    pub(crate) via: Via,
    /// None if only its address says who it is.
    pub(crate) shown: Option<Arc<Shown>>,
}

/// A verdict that lets traffic through.
#[derive(Clone, Copy)]
pub(crate) enum Pass {
    Granted(Grant),
    /// Denied, but this is a `--report-only` run.
    Tolerated(Denial),
}

impl Client {
    pub fn policy(&self) -> Arc<Policy> {
        self.tenant.policy()
    }

    /// This client's recent denials. In a sandbox, every address is the one workload's.
    pub fn denials(&self) -> Vec<Event> {
        let settings = &self.gate.settings;
        let alone = settings.sandboxed || (settings.capture && !settings.gateway);
        self.tenant.denials((!alone).then(|| self.address.ip()))
    }

    /// Turns away an attempt that never became a question for the evaluator, and records it.
    pub fn refuse(&self, cause: impl Into<Cause>, event: Event) -> Refusal {
        let refusal = self.gate.refuse(cause.into(), self.label(event));
        if matches!(refusal.cause, Cause::Denied(_)) {
            self.tenant.remember(&refusal.event);
        }
        refusal
    }

    pub(crate) fn label(&self, event: Event) -> Event {
        self.tenant.label(Event { client: Some(self.address), via: Some(self.via), ..event })
    }

    /// Nothing new starts while events cannot be written.
    pub(crate) fn check_log(&self, attempt: impl FnOnce() -> Event) -> Result<(), Refusal> {
        if self.gate.log().is_healthy() {
            return Ok(());
        }
        let detail = Some("the event log cannot be written".to_owned());
        Err(self.refuse(Fault::LogUnavailable, Event { detail, ..attempt() }))
    }

    pub(crate) fn judge(&self, live: &Live, question: &Question, now: Timestamp) -> Result<Pass, Denial> {
        self.tenant.in_term(live, now).map_err(|reason| Denial { reason, rule: None })?;
        if !self.is_among(&live.policy.manifest().identity.clients) {
            return Err(Reason::UnknownClient.into());
        }
        let denial = match live.policy.judge(question, now) {
            Ok(grant) => return Ok(Pass::Granted(grant)),
            Err(denial) if self.tolerates(denial.reason) && !live.policy.binds(question) => denial,
            Err(denial) => return Err(denial),
        };
        if question.wire == Some(Wire::Opaque) && live.policy.handling_unlisted(question) == Handling::Inspect {
            return Err(denial);
        }
        // The address guard stays on: only a rule that grants the range opens it.
        let literal = if let Host::Ip(address) = question.host { Some(*address) } else { None };
        if let Some(address) = question.address.or(literal) {
            let reach = Question { address: Some(address), port: question.port, ..Question::new(question.host) };
            if live.policy.judge(&reach, now).is_err() {
                live.policy.guard_address(address)?;
            }
        }
        Ok(Pass::Tolerated(denial))
    }

    pub(crate) fn tolerates(&self, reason: Reason) -> bool {
        use Reason::*;
        self.gate.settings.report_only
            && matches!(
                reason,
                HostNotAllowed
                    | PortNotAllowed
                    | MethodNotAllowed
                    | PathNotAllowed
                    | ProtocolNotAllowed
                    | DeniedByRule
                    | PackageNotLocked
                    | RedirectBlocked
            )
    }

    pub(crate) fn deny(&self, live: &Live, question: &Question, denial: Denial, event: Event) -> Refusal {
        self.refuse(denial.reason, explained(&live.policy, question, denial, event))
    }

    /// Records a denial that `--report-only` lets through, where no permit's event will say so.
    pub(crate) fn tolerate(&self, event: Event) {
        let mut event = self.label(event);
        event.decision = Some(Decision::WouldDeny);
        self.gate.record_folded(&mut event);
        self.tenant.remember(&event);
    }

    pub(crate) fn over(&self, over: &Over, event: Event) -> Refusal {
        if over.is_news {
            self.tenant.review();
        }
        Refusal { retry_after: over.retry_after, ..self.refuse(over.reason, Event { detail: over.detail(), ..event }) }
    }
}

/// `event` with the denial's reason, its rule, and the rule that would allow it.
pub(crate) fn explained(policy: &Policy, question: &Question, denial: Denial, event: Event) -> Event {
    let objection = policy.objection(question, denial).map(|text| outgate_audit::clipped(&text));
    Event {
        reason: Some(denial.reason),
        rule: denial.rule.map(|rule| policy.rule_label(rule).to_owned()),
        suggestion: suggest_rule(question, denial.reason)
            .filter(|rule| rule.len() <= outgate_audit::bounds::TEXT_BYTES && objection.is_none()),
        detail: event.detail.or(objection),
        address: question.address.or(event.address),
        ..event
    }
}

impl Pass {
    pub(crate) fn rule(self) -> Option<RuleId> {
        match self {
            Self::Granted(grant) => Some(grant.rule),
            Self::Tolerated(_) => None,
        }
    }

    pub(crate) fn approvers(self) -> u8 {
        match self {
            Self::Granted(grant) => grant.approvers,
            Self::Tolerated(_) => 0,
        }
    }

    pub(crate) fn handling(self, policy: &Policy, question: &Question) -> Handling {
        match self {
            Self::Granted(grant) => grant.handling,
            Self::Tolerated(_) => policy.handling_unlisted(question),
        }
    }
}
