//! Holds a log to a receipt: the chain must be whole from its first event to its head, and every total must recur.

use serde_json::Value;

use super::{Tally, Totals};
use crate::chain::Link;
use crate::read::Entry;

/// How a log differs from the one that the receipt was written for.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Tampering {
    #[error("the log holds no event of this run")]
    Absent,
    #[error("event {expected} is missing or out of place: event {found} stands where it should")]
    Sequence { expected: u64, found: u64 },
    #[error("the log starts at event {found}, and the run at event {expected}; give any rotated files too")]
    Start { expected: u64, found: u64 },
    #[error("event {0} or event {next} was edited: the link between them is broken", next = .0.saturating_add(1))]
    Link(u64),
    #[error("the log is cut after event {found}, and the run ended with event {expected}")]
    Cut { expected: u64, found: u64 },
    #[error("the last event, {0}, is not the receipt's head: it was edited, or the chain was written anew")]
    Head(u64),
    #[error("event {0} of this run stands after the run's end")]
    Appended(u64),
    #[error("a damaged event stands after event {0}")]
    Damaged(u64),
    #[error("the receipt's `{0}` is not what the log adds up to")]
    Total(String),
}

pub struct Verifier<'a> {
    claimed: &'a Totals,
    tally: Tally,
    last: Option<(u64, Link)>,
    damaged: u64,
    /// A later process has taken the same run id.
    restarted: bool,
    /// Events of other runs, about which the receipt says nothing.
    pub uncovered: u64,
}

impl<'a> Verifier<'a> {
    pub fn new(claimed: &'a Totals) -> Self {
        Self { claimed, tally: Tally::default(), last: None, damaged: 0, restarted: false, uncovered: 0 }
    }

    /// Takes the log's next event. `damaged` counts the lines so far that began as events and could not be read.
    pub fn check(&mut self, entry: &Entry, damaged: u64) -> Result<(), Tampering> {
        let (event, Totals { run_id, started_at, chain, .. }) = (&entry.event, self.claimed);
        let (ours, found) = (event.run_id == *run_id, event.seq);
        let is_over = self.last.is_some_and(|(seq, _)| seq >= chain.last_seq);
        self.restarted |= ours && is_over && event.action.as_deref() == Some("start") && event.time > *started_at;
        let is_earlier = self.last.is_none() && (found < chain.first_seq || event.time < *started_at);
        if !ours || is_earlier || self.restarted {
            self.uncovered += 1;
            return Ok(());
        }
        match self.last {
            None if found != chain.first_seq => return Err(Tampering::Start { expected: chain.first_seq, found }),
            None => {}
            Some(_) if is_over => return Err(Tampering::Appended(found)),
            Some((seq, _)) if damaged > self.damaged => return Err(Tampering::Damaged(seq)),
            Some((seq, _)) if found != seq + 1 => return Err(Tampering::Sequence { expected: seq + 1, found }),
            Some((seq, link)) if event.prev.as_deref() != Some(link.as_str()) => return Err(Tampering::Link(seq)),
            Some(_) => {}
        }
        (self.last, self.damaged) = (Some((found, entry.link)), damaged);
        self.tally.add(entry);
        Ok(())
    }

    pub fn finish(&self) -> Result<(), Tampering> {
        let counted = self.tally.totals().ok_or(Tampering::Absent)?;
        let (expected, found) = (self.claimed.chain.last_seq, counted.chain.last_seq);
        if found != expected {
            return Err(Tampering::Cut { expected, found });
        }
        if counted.chain.head != self.claimed.chain.head {
            return Err(Tampering::Head(found));
        }
        if counted == *self.claimed {
            return Ok(());
        }
        let [counted, claimed] =
            [&counted, self.claimed].map(|totals| serde_json::to_value(totals).unwrap_or(Value::Null));
        let field = counted.as_object().into_iter().flatten().find(|(name, value)| claimed.get(name) != Some(value));
        Err(Tampering::Total(field.map(|(name, _)| name.clone()).unwrap_or_default()))
    }
}
