//! What an operator can learn about a live run, and the two ways to change its term. Both leave an event.

use std::collections::BTreeMap;

use outgate_audit::Event;
use outgate_policy::RuleId;
use serde::{Deserialize, Serialize};

use crate::clock;
use crate::gate::Gate;
use crate::meter::Usage;
use crate::tenant::Tenant;
use crate::term::RenewError;

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// `active`, `expired` or `revoked`.
    pub state: String,
    pub manifest_sha256: String,
    /// By the manifest's key, or a capability's place.
    pub seconds_left: BTreeMap<String, u64>,
    /// Tunnels and requests under way.
    pub open: usize,
    pub awaiting_approval: usize,
    pub budgets: Vec<Usage>,
}

impl Tenant {
    pub fn status(&self) -> Status {
        let (live, now) = (self.live.load(), clock::now());
        let rules = live.policy.allow_rules();
        let run = self.term.left(&live.policy.manifest().run, now).map(|(key, left)| Some((key, left?)));
        let capabilities = rules.iter().filter(|rule| rule.capability.is_some()).filter_map(|rule| {
            Some((rule.label(), now.duration_until(rule.expires_at?).try_into().unwrap_or_default()))
        });
        let clocks = run.into_iter().flatten().chain(capabilities);
        let by_rule =
            (0..).zip(rules).flat_map(|(place, rule)| live.meters.usage(Some(RuleId::Allow(place)), rule.label()));
        Status {
            tenant: self.name().map(ToString::to_string),
            state: self.in_term(&live, now).err().map_or("active", |reason| reason.as_str()).to_owned(),
            manifest_sha256: live.sha256.to_string(),
            seconds_left: clocks.map(|(key, left)| (key.to_owned(), left.as_secs_f64().ceil() as u64)).collect(),
            open: self.open_permits(),
            awaiting_approval: self.approvals().iter().filter(|waiting| !waiting.is_approved()).count(),
            budgets: live.meters.usage(None, "run").into_iter().chain(by_rule).collect(),
        }
    }
}

impl Gate {
    /// Starts the tenant's lease afresh, unless it has lapsed.
    pub fn renew(&self, tenant: &Tenant, by: &str) -> Result<(), RenewError> {
        tenant.term.renew(&tenant.live.load().policy.manifest().run, clock::now())?;
        self.record_lifecycle(tenant.label(Event { detail: Some(format!("by {by}")), ..Event::lifecycle("renewed") }));
        Ok(())
    }

    /// Ends the tenant's egress for good, open connections included.
    pub fn revoke(&self, tenant: &Tenant, by: &str) {
        self.record_lifecycle(tenant.label(Event { detail: Some(format!("by {by}")), ..Event::lifecycle("revoked") }));
        tenant.revoke();
    }
}
