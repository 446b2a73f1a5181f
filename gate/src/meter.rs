//! A manifest's `limits`, for the whole run and for each rule. What was used outlives a reload.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use outgate_policy::{Host, Limits, Policy, Reason, RuleId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// The meters of one policy.
pub(crate) struct Meters {
    run: Meter,
    rules: HashMap<RuleId, Meter>,
    /// Finds a rule's meter again after a reload, when its place in the list may have changed.
    by_identity: HashMap<(String, usize), Meter>,
}

#[derive(Clone)]
pub(crate) struct Meter {
    limits: Limits,
    rate: Option<Arc<DefaultDirectRateLimiter>>,
    used: Arc<Used>,
}

#[derive(Default)]
struct Used {
    open: AtomicU32,
    up: AtomicU64,
    down: AtomicU64,
    names: Mutex<HashSet<Host>>,
}

/// A limit that was reached.
pub(crate) struct Over {
    pub(crate) reason: Reason,
    pub(crate) key: &'static str,
    pub(crate) retry_after: Option<Duration>,
    /// These bytes were the ones that overdrew a budget, so the connections under it have yet to be ended.
    pub(crate) is_news: bool,
}

/// What has been used of one budget.
#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    /// `run`, or a rule's label.
    pub scope: String,
    pub key: String,
    pub used: u64,
    pub limit: Option<u64>,
}

/// One of a meter's `connections`, given back on drop.
pub(crate) struct Slot(Arc<Used>);

impl Meters {
    pub(crate) fn new(policy: &Policy, before: Option<&Self>) -> Self {
        let run = Meter::new(policy.manifest().network.limits, before.map(|before| &before.run));
        // Meters of rules that went away are kept, so that taking a rule out and putting it back resets nothing.
        let mut by_identity = before.map(|before| before.by_identity.clone()).unwrap_or_default();
        let (mut rules, mut seen) = (HashMap::default(), HashMap::<String, usize>::default());
        for (place, rule) in (0..).zip(policy.allow_rules()).filter(|(_, rule)| rule.limits != Limits::default()) {
            let name = rule.id.clone().unwrap_or_else(|| rule.host.to_string());
            let twins = seen.entry(name.clone()).or_default();
            *twins += 1;
            let identity = (name, *twins);
            let meter = Meter::new(rule.limits, by_identity.get(&identity));
            by_identity.insert(identity, meter.clone());
            rules.insert(RuleId::Allow(place), meter);
        }
        Self { run, rules, by_identity }
    }

    /// The meters that traffic under `rule` counts against, the narrower first.
    pub(crate) fn of(&self, rule: Option<RuleId>) -> impl Iterator<Item = &Meter> {
        rule.and_then(|rule| self.rules.get(&rule)).into_iter().chain([&self.run])
    }

    /// The budgets of one rule, or of the run, whose bytes are listed even without a limit.
    pub(crate) fn usage(&self, rule: Option<RuleId>, scope: &str) -> Vec<Usage> {
        let Some(Meter { limits, used, .. }) = rule.map_or(Some(&self.run), |rule| self.rules.get(&rule)) else {
            return Vec::new();
        };
        let all = [
            ("upload_bytes", used.up.load(Relaxed), limits.upload_bytes, rule.is_none()),
            ("download_bytes", used.down.load(Relaxed), limits.download_bytes, rule.is_none()),
            ("distinct_names", used.names.lock().len() as u64, limits.distinct_names.map(u64::from), false),
        ];
        let listed = all.into_iter().filter(|&(_, _, limit, always)| always || limit.is_some());
        listed.map(|(key, used, limit, _)| Usage { scope: scope.into(), key: key.into(), used, limit }).collect()
    }
}

impl Meter {
    fn new(limits: Limits, before: Option<&Self>) -> Self {
        let limiter = |rate: NonZeroU32| {
            let unchanged = before.filter(|before| before.limits.requests_per_second == Some(rate));
            unchanged
                .and_then(|before| before.rate.clone())
                .unwrap_or_else(|| Arc::new(RateLimiter::direct(Quota::per_second(rate))))
        };
        let rate = limits.requests_per_second.map(limiter);
        Self { limits, rate, used: before.map(|before| Arc::clone(&before.used)).unwrap_or_default() }
    }

    pub(crate) fn take_turn(&self) -> Result<(), Over> {
        let Some(rate) = &self.rate else { return Ok(()) };
        rate.check().map_err(|later| Over {
            reason: Reason::RateLimited,
            key: "requests_per_second",
            retry_after: Some(later.wait_time_from(rate.clock().now())),
            is_news: false,
        })
    }

    pub(crate) fn take_slot(&self) -> Result<Slot, Over> {
        let open = self.used.open.fetch_add(1, Relaxed);
        let slot = Slot(Arc::clone(&self.used));
        if self.limits.connections.is_some_and(|most| open >= most) {
            return Err(Over {
                reason: Reason::RateLimited,
                key: "connections",
                retry_after: Some(Duration::from_secs(1)),
                is_news: false,
            });
        }
        Ok(slot)
    }

    /// Counts a name that a wildcard admitted. Each new name can carry data to whoever serves its zone, so a
    /// spent budget of bytes stops it too.
    pub(crate) fn take_name(&self, host: &Host) -> Result<(), Over> {
        self.take_bytes(0, 0)?;
        let Some(most) = self.limits.distinct_names else { return Ok(()) };
        let mut names = self.used.names.lock();
        if !names.contains(host) {
            if names.len() >= most as usize {
                return Err(spent("distinct_names"));
            }
            names.insert(host.clone());
        }
        Ok(())
    }

    /// Counts bytes that are about to be sent on. Once a budget is overdrawn, every later call fails.
    pub(crate) fn take_bytes(&self, up: u64, down: u64) -> Result<(), Over> {
        let take = |used: &AtomicU64, more: u64, most: Option<u64>, key| {
            let before = if more == 0 { used.load(Relaxed) } else { used.fetch_add(more, Relaxed) };
            match most {
                Some(most) if before + more > most => Err(Over { is_news: before <= most, ..spent(key) }),
                _ => Ok(()),
            }
        };
        take(&self.used.up, up, self.limits.upload_bytes, "upload_bytes")?;
        take(&self.used.down, down, self.limits.download_bytes, "download_bytes")
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.limits.upload_bytes.is_some() || self.limits.download_bytes.is_some()
    }
}

fn spent(key: &'static str) -> Over {
    Over { reason: Reason::BudgetExhausted, key, retry_after: None, is_news: false }
}

impl Over {
    pub(crate) fn detail(&self) -> Option<String> {
        Some(format!("the manifest's limit on {} is reached", self.key))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}
