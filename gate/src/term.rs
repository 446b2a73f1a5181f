//! How long a run and its capabilities may go on. A reload restarts no clock and undoes no end.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use jiff::Timestamp;
use outgate_policy::{Policy, Reason, Run};
use parking_lot::Mutex;

/// Durations run on the monotonic clock, so that setting the time back does not lengthen them.
pub(crate) struct Term {
    started: Instant,
    /// When the lease began or was last renewed, in milliseconds after the start.
    renewed: AtomicU64,
    revoked: AtomicBool,
    /// The run expired under a manifest that has since been replaced.
    ended: AtomicBool,
    firsts: Mutex<Firsts>,
}

/// What any manifest of this run has had so far. Taking it out and putting it back does not start it again.
#[derive(Default)]
struct Firsts {
    lease: bool,
    /// When each capability came into force, by its host, repository and place among those that share both.
    capabilities: HashMap<(String, usize), Timestamp>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RenewError {
    #[error("the manifest has no `run.lease_seconds`, so there is no lease to renew")]
    NoLease,
    #[error("the run has ended as {0}, and a lease cannot bring it back")]
    Ended(Reason),
}

impl Term {
    pub(crate) fn new() -> Self {
        let (renewed, revoked, ended, firsts) = Default::default();
        Self { started: Instant::now(), renewed, revoked, ended, firsts }
    }

    /// Starts the clocks of what `policy` brings that is new. `before` is the manifest that it replaces.
    pub(crate) fn adopt(&self, policy: &mut Policy, before: Option<&Run>, now: Timestamp) {
        let mut firsts = self.firsts.lock();
        if before.is_some_and(|run| self.check(run, now).is_err()) {
            self.ended.store(true, Relaxed);
        }
        if policy.manifest().run.lease_seconds.is_some() && !std::mem::replace(&mut firsts.lease, true) {
            self.restart_lease();
        }
        let mut seen = HashMap::<String, usize>::default();
        policy.start_capabilities(|capability| {
            let name = format!("{}/{}", capability.host, capability.repository.to_ascii_lowercase());
            let twins = *seen.entry(name.clone()).and_modify(|twins| *twins += 1).or_default();
            *firsts.capabilities.entry((name, twins)).or_insert(now)
        });
    }

    pub(crate) fn renew(&self, run: &Run, now: Timestamp) -> Result<(), RenewError> {
        self.check(run, now).map_err(RenewError::Ended)?;
        run.lease_seconds.map(|_| self.restart_lease()).ok_or(RenewError::NoLease)
    }

    fn restart_lease(&self) {
        self.renewed.fetch_max(self.started.elapsed().as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    pub(crate) fn revoke(&self) {
        self.revoked.store(true, Relaxed);
    }

    pub(crate) fn check(&self, run: &Run, now: Timestamp) -> Result<(), Reason> {
        if self.revoked.load(Relaxed) {
            Err(Reason::Revoked)
        } else if self.ended.load(Relaxed) || self.left(run, now).iter().any(|(_, left)| *left == Some(Duration::ZERO))
        {
            Err(Reason::Expired)
        } else {
            Ok(())
        }
    }

    /// The time that each of the manifest's keys leaves, where it is set.
    #[inline]
    pub(crate) fn left(&self, run: &Run, now: Timestamp) -> [(&'static str, Option<Duration>); 3] {
        let until = |end: Duration| end.saturating_sub(self.started.elapsed());
        let lease_end = |seconds| Duration::from_millis(self.renewed.load(Relaxed)) + Duration::from_secs(seconds);
        [
            ("lease_seconds", run.lease_seconds.map(lease_end).map(until)),
            ("max_duration_seconds", run.max_duration_seconds.map(Duration::from_secs).map(until)),
            ("expires_at", run.expires_at.map(|end| now.duration_until(end).try_into().unwrap_or_default())),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn policy(text: &str) -> Policy {
        let text = format!("version: 1\n{text}\n");
        Policy::load(Path::new("test.yaml"), text.as_bytes(), &mut |_| Err(std::io::ErrorKind::NotFound.into()))
            .unwrap()
    }

    #[test]
    fn a_lease_runs_from_its_start_or_renewal_and_not_from_a_reload() {
        let (mut term, now, mut leased) = (Term::new(), Timestamp::now(), policy("run: {lease_seconds: 1000}"));
        let run = leased.manifest().run.clone();
        term.started -= Duration::from_secs(5000);
        term.adopt(&mut leased, Some(&Run::default()), now);
        term.started -= Duration::from_secs(600);
        assert_eq!(term.renew(&run, now), Ok(()));
        term.started -= Duration::from_secs(600);
        term.adopt(&mut leased, Some(&run), now);
        assert_eq!(term.check(&run, now), Ok(()));
        term.started -= Duration::from_secs(600);
        assert_eq!(term.renew(&run, now), Err(RenewError::Ended(Reason::Expired)));
    }

    #[test]
    fn a_capability_keeps_its_clock_when_it_is_taken_out_and_put_back() {
        let text = "identity: {capabilities: [{type: source_control, repository: a/b, actions: [], expires_after_seconds: 60}]}";
        let (term, at) = (Term::new(), |second| Timestamp::from_second(second).unwrap());
        for (text, second, end) in [("", 0, None), (text, 100, Some(160)), ("", 110, None), (text, 120, Some(160))] {
            let mut policy = policy(text);
            term.adopt(&mut policy, None, at(second));
            assert_eq!(policy.next_expiry(at(0)), end.map(at));
        }
    }
}
