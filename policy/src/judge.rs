//! The evaluator. A deny beats an allow, one allow rule must admit the whole question, and order decides no verdict.

use std::cmp::Reverse;
use std::net::IpAddr;

use jiff::Timestamp;

use crate::request::{Admitted, Parsed};
use crate::source_control::held;
use crate::{
    AddressClass, Denial, Grant, HOST_ALIAS, Handling, Host, HostPattern, Limits, Mode, Name, Policy, Protocol,
    Question, Reason, Redirects, Rule, RuleId, TaskClass, Wire, address, is_usual_record,
};

impl Policy {
    /// Judges a question. A part that is `None` may be anything: an allow rule needs to admit some completion of
    /// the question, and a deny rule applies only when it holds for all of them.
    pub fn judge(&self, question: &Question<'_>, now: Timestamp) -> Result<Grant, Denial> {
        if self.manifest().run.expires_at.is_some_and(|end| now >= end) {
            return Err(Reason::Expired.into());
        }
        let request = question.request.map(Parsed::new);
        let address = question.destination().map(|address| (address, AddressClass::of(address)));
        let case = Case { policy: self, question, request: request.as_ref(), address, now };
        let guarded = case.check_deny_rules()? || self.lent_hosts.contains(question.host);
        let reaches = |rule: &Rule| Case { request: None, ..case }.admitted_by(rule).map(drop).map_err(|(_, why)| why);
        if guarded && let Some(verdict) = self.judge_by_capabilities(question.host, case.request, now, reaches) {
            return verdict;
        }
        case.choose_allow_rule(guarded)
    }

    /// Judges the target of a CNAME, which needs no allow rule.
    pub fn judge_alias(&self, cname_target: &Name, port: Option<u16>, now: Timestamp) -> Result<(), Denial> {
        let host = Host::Name(cname_target.clone());
        let question = Question { port, ..Question::new(&host) };
        Case { policy: self, question: &question, request: None, address: None, now }.check_deny_rules().map(|_| ())
    }

    /// Judges an address by its class and the manifest's settings alone, with no rule to open it.
    pub fn guard_address(&self, address: IpAddr) -> Result<(), Denial> {
        self.guard_class(AddressClass::of(address)).map_err(Denial::from)
    }

    fn guard_class(&self, class: AddressClass) -> Result<(), Reason> {
        match class {
            AddressClass::Public => Ok(()),
            AddressClass::Private if !self.manifest().network.block_private_ranges => Ok(()),
            AddressClass::Metadata => Err(Reason::MetadataAddress),
            _ => Err(Reason::PrivateAddress),
        }
    }
}

/// One question on its way through the rules.
struct Case<'a> {
    policy: &'a Policy,
    question: &'a Question<'a>,
    request: Option<&'a Parsed<'a>>,
    address: Option<(IpAddr, AddressClass)>,
    now: Timestamp,
}

/// How far a question got through a rule. The rule that let it furthest gives the denial its reason.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Port,
    Protocol,
    Address,
    Method,
    Path,
    Rest,
    /// All but the address holds.
    OnlyAddress,
    Expiry,
}

impl Case<'_> {
    /// On success, whether a deny rule may yet match a request on this connection.
    fn check_deny_rules(&self) -> Result<bool, Denial> {
        let (policy, port) = (self.policy, self.question.port);
        if policy.deny_rules().is_empty() {
            return Ok(false);
        }
        let on_port =
            |rule: &Rule| rule.is_live(self.now) && port.map_or(rule.ports.is_all(), |p| rule.ports.contains(p));
        let (mut first, mut guarded) = (None::<u32>, false);
        let mut visit = |&index: &u32| {
            let rule = policy.rule(RuleId::Deny(index));
            if on_port(rule) {
                guarded = true;
                if !rule.limits_requests() || self.request.is_some_and(|request| request.touches(rule)) {
                    first = Some(first.map_or(index, |other| other.min(index)));
                }
            }
        };
        if let Host::Name(name) = self.question.host {
            policy.deny.each_for_name(name, &mut visit);
        }
        if let Some((address, _)) = self.address {
            for form in std::iter::once(address).chain(address::embedded(address)) {
                policy.deny.each_for_address(form, &mut visit);
            }
        }
        if let Some(index) = first {
            return Err(Denial { reason: Reason::DeniedByRule, rule: Some(RuleId::Deny(index)) });
        }
        // A name may resolve into any range, and its handling must not depend on which address wins the race.
        let is_name = matches!(self.question.host, Host::Name(_));
        Ok(guarded || (is_name && policy.request_denies_by_range.iter().any(|&id| on_port(policy.rule(id)))))
    }

    /// `guarded` says that a deny rule, credential or capability needs to see every request.
    fn choose_allow_rule(&self, mut guarded: bool) -> Result<Grant, Denial> {
        let policy = self.policy;
        let mut sees_inside = guarded;
        let mut granted: Option<(u32, Admitted)> = None;
        let mut nearest: Option<(Stage, Reverse<u32>, Reason)> = None;
        let mut evaded: Option<((u8, u8), Reverse<u32>, Reason)> = None;
        policy.allow.each(self.question.host, |&index| {
            let rule = policy.rule(RuleId::Allow(index));
            let live = rule.is_live(self.now);
            if live && self.question.port.is_none_or(|port| rule.ports.contains(port)) {
                sees_inside |= rule.sees_inside();
                guarded |= rule.require_approval > 0;
            }
            match self.admitted_by(rule) {
                Ok(admitted) if live => {
                    if granted.is_none_or(|(other, _)| self.preference(index) > self.preference(other)) {
                        granted = Some((index, admitted));
                    }
                }
                Ok(_) => nearest = nearest.max(Some((Stage::Expiry, Reverse(index), Reason::Expired))),
                Err((stage, reason)) if live => {
                    nearest = nearest.max(Some((stage, Reverse(index), reason)));
                    // An odd spelling must not slip past a rule that wants approval, into one that wants less.
                    if rule.require_approval > 0
                        && (Stage::Method..=Stage::Rest).contains(&stage)
                        && self.request.is_some_and(|r| r.touches(rule))
                    {
                        evaded = evaded.max(Some((precedence(rule), Reverse(index), reason)));
                    }
                }
                Err(_) => {}
            }
        });

        let refusal = |reason, index| Denial { reason, rule: Some(RuleId::Allow(index)) };
        let Some((index, Admitted { needs_body })) = granted else {
            return Err(nearest.map_or_else(|| self.unlisted(), |(_, Reverse(index), reason)| refusal(reason, index)));
        };
        let rule = policy.rule(RuleId::Allow(index));
        if let Some((_, Reverse(index), reason)) = evaded.filter(|&(rank, ..)| rank > precedence(rule)) {
            return Err(refusal(reason, index));
        }
        let is_opaque = self.question.wire == Some(Wire::Opaque);
        if (sees_inside && is_opaque) || (guarded && self.request.is_some_and(Parsed::escapes_http)) {
            return Err(refusal(Reason::ProtocolNotAllowed, index));
        }
        let handling = match rule.protocol {
            _ if sees_inside => Handling::Inspect,
            Protocol::Tcp => Handling::Opaque,
            _ if policy.manifest().network.inspects_all() => Handling::Inspect,
            _ => Handling::Tunnel,
        };
        let grant = Grant { rule: RuleId::Allow(index), handling, needs_body, approvers: 0 };
        Ok(self.request.filter(|_| rule.require_approval > 0).map_or(grant, |request| held(grant, rule, request)))
    }

    fn admitted_by(&self, rule: &Rule) -> Result<Admitted, (Stage, Reason)> {
        let Question { port, wire, record_type, .. } = *self.question;
        if port.is_some_and(|port| !rule.ports.contains(port)) {
            return Err((Stage::Port, Reason::PortNotAllowed));
        }
        if wire.is_some_and(|wire| !rule.protocol.admits(wire))
            || record_type.is_some_and(|kind| !is_usual_record(kind) && !rule.dns_types.contains(&kind))
        {
            return Err((Stage::Protocol, Reason::ProtocolNotAllowed));
        }
        if let Some((address, class)) = self.address {
            self.check_address(rule, address, class).map_err(|reason| {
                let fits = self.request.is_none_or(|request| request.admitted_by(rule).is_ok());
                (if fits { Stage::OnlyAddress } else { Stage::Address }, reason)
            })?;
        }
        self.request.map_or(Ok(Admitted::default()), |request| request.admitted_by(rule)).map_err(|reason| match reason
        {
            Reason::MethodNotAllowed => (Stage::Method, reason),
            Reason::PathNotAllowed => (Stage::Path, reason),
            _ => (Stage::Rest, reason),
        })
    }

    fn check_address(&self, rule: &Rule, address: IpAddr, class: AddressClass) -> Result<(), Reason> {
        let manifest = self.policy.manifest();
        let opened = rule.addresses.iter().any(|range| address::opens(range, address, class))
            || match &rule.host {
                HostPattern::Net(range) => address::opens(range, address, class),
                HostPattern::Exact(name) => class == AddressClass::Loopback && name.as_str() == HOST_ALIAS,
                _ => false,
            };
        if class == AddressClass::Public && manifest.class == Some(TaskClass::DataJob) {
            Err(Reason::HostNotAllowed)
        } else if opened && manifest.network.mode != Mode::PublicLookup {
            Ok(())
        } else {
            self.policy.guard_class(class)
        }
    }

    /// Which of several admitting rules is the grant, and so lends it its approval, limits and label.
    fn preference(&self, index: u32) -> impl Ord {
        let rule = self.policy.rule(RuleId::Allow(index));
        // A connection is not held for approval; its requests are.
        let standing =
            if self.request.is_some() { standing(rule) } else { Standing { approval: (0, 0), ..standing(rule) } };
        (standing, Reverse(index))
    }

    fn unlisted(&self) -> Denial {
        match (self.question.host, self.address) {
            (Host::Ip(_), Some((_, AddressClass::Metadata))) => Reason::MetadataAddress.into(),
            _ => Reason::HostNotAllowed.into(),
        }
    }
}

/// A rule's claim to be the grant, its weightiest part first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    approval: (u8, u8),
    is_tcp: bool,
    specificity: usize,
    names_paths: bool,
    /// Between otherwise equal rules the stricter wins, so that their order does not matter.
    strictness: (bool, bool, Reverse<usize>),
}

pub(crate) fn standing(rule: &Rule) -> Standing {
    Standing {
        approval: precedence(rule),
        is_tcp: rule.protocol == Protocol::Tcp,
        specificity: rule.host.specificity(),
        names_paths: rule.paths.is_some(),
        strictness: (rule.limits != Limits::default(), rule.redirects == Redirects::Block, Reverse(rule.data.len())),
    }
}

/// A rule that wants approval outranks one that does not, so a wider rule cannot waive it. The exception is the usual
/// pair, "reads are free, and the rest needs approval", which holds unless the approval is aimed at reads or paths.
pub(crate) fn precedence(rule: &Rule) -> (u8, u8) {
    let aimed = rule.preset.is_none() && (rule.paths.is_some() || !rule.query.is_empty());
    let step = match (rule.require_approval > 0, rule.only_reads()) {
        (true, reads) if reads || aimed => 3,
        (false, true) => 2,
        (true, _) => 1,
        (false, false) => 0,
    };
    (step, rule.require_approval)
}
