//! Folds bursts of denials into few lines. Counts stay exact: every denial is written, or counted in a line that is.
//!
//! The first of a kind is written at once and its repeats follow as one line. Distinct denials are written in full
//! while their domain's share lasts; past it they count as repeats of a line that names only the domain.

use std::fmt::Write;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashMapExt};

use crate::bounds::{
    FOLD_FIRST, FOLD_LINE_BYTES, FOLD_LONGEST, FOLD_OPEN, FOLD_OPEN_PER_CAUSE, FOLD_SHARE_COUNT, FOLD_SHARES,
};
use crate::event::Event;

pub(crate) struct Folder {
    bursts: HashMap<String, Burst>,
    shares: HashMap<String, Share>,
    pruned: Instant,
}

struct Burst {
    /// The line that the repeats are reported as; kept only once there is one.
    repeat: Option<Box<Event>>,
    first_seq: u64,
    wait: Duration,
    due: Instant,
    cause: String,
    weight: usize,
}

struct Share {
    left: f32,
    refilled: Instant,
    /// The weight of the bursts under way; counted on the share of a whole cause.
    open: usize,
}

/// What to do with a denial.
pub(crate) enum Folded {
    /// Write this line now.
    First(Box<Event>),
    /// It is counted as a repeat of the line with this number.
    Repeat(u64),
}

impl Folder {
    pub(crate) fn new() -> Self {
        Self { bursts: HashMap::new(), shares: HashMap::new(), pruned: Instant::now() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bursts.is_empty()
    }

    /// `seq` is the number that the event gets if it is written now.
    pub(crate) fn admit(&mut self, mut event: Box<Event>, seq: u64, now: Instant) -> Folded {
        let cause = cause(&event);
        let mut key = identity(&cause, &event);
        if !self.bursts.contains_key(&key)
            && let Err(domain) = self.take_share(&cause, event.host.as_deref(), weight(&key, &event), now)
        {
            event = Box::new(summary(&event, domain));
            key = identity(&cause, &event);
        }
        if let Some(burst) = self.bursts.get_mut(&key) {
            let count = event.occurrences() + burst.repeat.as_ref().map_or(0, |repeat| repeat.occurrences());
            // The first line has the headers, and a repeat's need not be the same.
            event.headers = None;
            burst.repeat.get_or_insert(event).count = Some(count);
            return Folded::Repeat(burst.first_seq);
        }
        let weight = weight(&key, &event);
        if let Some(share) = self.shares.get_mut(&cause) {
            share.open += weight;
        }
        let (wait, due) = (FOLD_FIRST, now + FOLD_FIRST);
        self.bursts.insert(key, Burst { repeat: None, first_seq: seq, wait, due, cause, weight });
        Folded::First(event)
    }

    /// Takes a line's weight from each share that the host falls under, or names the domain whose share ran out.
    fn take_share<'a>(
        &mut self,
        cause: &str,
        host: Option<&'a str>,
        weight: usize,
        now: Instant,
    ) -> Result<(), Option<&'a str>> {
        let open = self.shares.get(cause).map_or(0, |share| share.open);
        if open >= FOLD_OPEN_PER_CAUSE || self.bursts.len() >= FOLD_OPEN {
            return Err(None);
        }
        let scopes = [host.map(|host| suffix(host, 2)), host.map(|host| suffix(host, 1)), None];
        let keys = scopes.map(|scope| scope.map_or_else(|| cause.to_owned(), |scope| format!("{cause} {scope}.")));
        for ((key, scope), (most, rate)) in keys.iter().zip(scopes).zip(FOLD_SHARES) {
            if let Some(share) = self.shares.get_mut(key) {
                share.left = (share.left + rate * (now - share.refilled).as_secs_f32()).min(most);
                share.refilled = now;
                if share.left < 1.0 {
                    return Err(scope);
                }
            }
        }
        for (key, (most, _)) in keys.into_iter().zip(FOLD_SHARES).rev() {
            if key == cause || self.shares.len() < FOLD_SHARE_COUNT || self.shares.contains_key(&key) {
                self.shares.entry(key).or_insert(Share { left: most, refilled: now, open: 0 }).left -= weight as f32;
            }
        }
        Ok(())
    }

    /// The repeats whose wait is over, or all of them. A burst with no repeat has ended.
    pub(crate) fn due(&mut self, now: Instant, all: bool) -> Vec<Event> {
        let mut lines = Vec::new();
        self.bursts.retain(|_, burst| {
            if !all && burst.due > now {
                return true;
            }
            let Some(repeat) = burst.repeat.take() else {
                if let Some(share) = self.shares.get_mut(&burst.cause) {
                    share.open = share.open.saturating_sub(burst.weight);
                }
                return false;
            };
            lines.push(*repeat);
            burst.wait = (burst.wait * 2).min(FOLD_LONGEST);
            burst.due = now + burst.wait;
            true
        });
        if now - self.pruned > FOLD_LONGEST {
            self.pruned = now;
            let [(most, rate), ..] = FOLD_SHARES;
            let refill = Duration::from_secs_f32(most / rate);
            self.shares.retain(|_, share| share.open > 0 || now - share.refilled < refill);
        }
        lines
    }
}

fn cause(event: &Event) -> String {
    let Event { tenant, kind, via, decision, reason, error, .. } = event;
    format!("{tenant:?}{kind:?}{via:?}{decision:?}{reason:?}{error:?}")
}

/// All that makes two denials different. The client's port and the headers do not.
fn identity(cause: &str, event: &Event) -> String {
    let mut key = String::with_capacity(256);
    key.push_str(cause);
    let Event { host, method, path, other_host, referrer, credential, rule, detail, .. } = event;
    for text in [host, method, path, other_host, referrer, credential, rule, detail] {
        key.push('\0');
        key.push_str(text.as_deref().unwrap_or_default());
    }
    let client = event.client.map(|client| client.ip());
    let _ = write!(key, "\0{client:?}{:?}{:?}{:?}", event.port, event.address, event.record_type);
    key
}

/// How many ordinary lines this one counts as. `key` is its identity, which holds most of its text.
fn weight(key: &str, event: &Event) -> usize {
    let headers = event.headers.iter().flatten().map(|(name, value)| name.len() + value.len());
    1 + (key.len() + headers.sum::<usize>() + event.suggestion.as_ref().map_or(0, String::len)) / FOLD_LINE_BYTES
}

/// The last `labels` labels of a name.
fn suffix(host: &str, labels: usize) -> &str {
    host.rmatch_indices('.').nth(labels - 1).and_then(|(dot, _)| host.get(dot + 1..)).unwrap_or(host)
}

fn summary(event: &Event, domain: Option<&str>) -> Event {
    // Many paths on one host are summed up under that host, not under the names below it.
    let host = domain.map(|domain| match event.host.as_deref() {
        Some(host) if host == domain => host.to_owned(),
        _ => format!("**.{domain}"),
    });
    Event {
        time: event.time,
        manifest_sha256: event.manifest_sha256.clone(),
        tenant: event.tenant.clone(),
        kind: event.kind,
        via: event.via,
        decision: event.decision,
        reason: event.reason,
        error: event.error.clone(),
        host,
        detail: Some("too many distinct events to list one by one".to_owned()),
        count: Some(event.occurrences()),
        ..Event::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines written for these denied hosts, all arriving at one instant.
    fn lines(hosts: impl Iterator<Item = String>) -> Vec<Event> {
        let (mut folder, now, mut lines) = (Folder::new(), Instant::now(), Vec::new());
        for host in hosts {
            let event = Event { host: Some(host), ..Event::default() };
            if let Folded::First(line) = folder.admit(Box::new(event), 0, now) {
                lines.push(*line);
            }
        }
        lines.extend(folder.due(now, true));
        lines
    }

    #[test]
    fn repeats_follow_as_one_line() {
        let counts: Vec<_> = lines((0..50).map(|_| "no.test".to_owned())).iter().map(|line| line.count).collect();
        assert_eq!(counts, [None, Some(49)]);
    }

    #[test]
    fn a_flood_is_bounded_is_counted_and_hides_no_other_denial() {
        for flood in [|n| format!("n{n}.flood.test"), |n| format!("n{n}.test")] {
            let lines = lines((0..20_000).map(flood).chain(["needle.example.com".to_owned()]));
            assert!(lines.len() < 3010, "{} lines", lines.len());
            assert_eq!(lines.iter().map(Event::occurrences).sum::<u64>(), 20_001);
            assert!(lines.iter().any(|line| line.host.as_deref() == Some("needle.example.com")));
        }
    }
}
