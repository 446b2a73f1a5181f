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
            });
        }
        Ok(slot)
    }

    /// Counts a name that a wildcard admitted. Each new name can carry data to whoever serves its zone.
    pub(crate) fn take_name(&self, host: &Host) -> Result<(), Over> {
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
        let over = |used: &AtomicU64, more: u64, most: Option<u64>| {
            let total = if more == 0 { used.load(Relaxed) } else { used.fetch_add(more, Relaxed) + more };
            most.is_some_and(|most| total > most)
        };
        if over(&self.used.up, up, self.limits.upload_bytes) {
            return Err(spent("upload_bytes"));
        }
        if over(&self.used.down, down, self.limits.download_bytes) {
            return Err(spent("download_bytes"));
        }
        Ok(())
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.limits.upload_bytes.is_some() || self.limits.download_bytes.is_some()
    }
}

fn spent(key: &'static str) -> Over {
    Over { reason: Reason::BudgetExhausted, key, retry_after: None }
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
