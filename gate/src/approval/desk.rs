//! One tenant's open questions and their answers. A question outlives its request, so that a retry finds the answer.

use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

use outgate_audit::Event;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::listing::Waiting;
use crate::bounds::{APPROVAL_KEPT, APPROVAL_KEPT_LEAST, APPROVALS};
use crate::clock;
use crate::gate::Gate;
use crate::tenant::Tenant;

#[derive(Default)]
pub(crate) struct Desk {
    entries: Mutex<Vec<Entry>>,
    /// An answer has come, or a reload that may ask for more of them.
    pub(crate) changed: Notify,
    /// Requests that are being spooled or held, and the bytes of their bodies.
    pub(super) spools: AtomicUsize,
    pub(super) spooled: AtomicU64,
}

struct Entry {
    listing: Waiting,
    /// When it was last asked about or answered.
    touched: Instant,
    rejected: bool,
}

/// A request's interest in an entry.
pub(super) struct Seat<'a> {
    desk: &'a Desk,
    pub(super) id: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Open,
    Approved,
    Rejected,
    Taken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Approve,
    Reject,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AnswerError {
    #[error("no such request awaits approval")]
    Unknown,
    #[error("{0} has approved this request already, and each approval must come from a different user")]
    Repeated(String),
    #[error("the event log cannot be written, so no approval can be recorded")]
    Unrecorded,
}

impl Desk {
    /// Joins the entry for this payload, or makes one and returns its listing too. `None` if there is no room.
    pub(super) fn join(&self, sha256: &str, list: impl FnOnce() -> Waiting) -> Option<(Seat<'_>, Option<Waiting>)> {
        let mut entries = self.current();
        let seat = |entry: &Entry| Seat { desk: self, id: entry.listing.id.clone() };
        if let Some(entry) = entries.iter_mut().find(|it| it.listing.payload_sha256 == sha256 && !it.rejected) {
            entry.listing.held += 1;
            return Some((seat(entry), None));
        }
        if entries.len() >= APPROVALS {
            let is_stale = |entry: &Entry| {
                entry.listing.held == 0
                    && entry.listing.approved_by.is_empty()
                    && entry.touched.elapsed() >= APPROVAL_KEPT_LEAST
            };
            let stale = entries.iter().position(is_stale)?;
            entries.remove(stale);
        }
        let entry = Entry { listing: Waiting { held: 1, ..list() }, touched: Instant::now(), rejected: false };
        let joined = (seat(&entry), Some(entry.listing.clone()));
        entries.push(entry);
        Some(joined)
    }

    /// `record` runs before any request can act on the answer.
    fn answer(
        &self,
        id: &str,
        by: &str,
        answer: Answer,
        record: impl FnOnce(&Waiting),
    ) -> Result<Waiting, AnswerError> {
        let mut entries = self.current();
        let entry = entries.iter_mut().find(|it| it.listing.id == id && !it.rejected).ok_or(AnswerError::Unknown)?;
        match answer {
            Answer::Reject => entry.rejected = true,
            Answer::Approve if entry.listing.approved_by.iter().any(|other| other == by) => {
                return Err(AnswerError::Repeated(by.to_owned()));
            }
            Answer::Approve => entry.listing.approved_by.push(by.to_owned()),
        }
        entry.touched = Instant::now();
        record(&entry.listing);
        self.changed.notify_waiters();
        Ok(entry.listing.clone())
    }

    /// The entries, without those that nothing waits for and that no retry may use.
    fn current(&self) -> parking_lot::MutexGuard<'_, Vec<Entry>> {
        let mut entries = self.entries.lock();
        entries.retain(|entry| entry.listing.held > 0 || (!entry.rejected && entry.touched.elapsed() < APPROVAL_KEPT));
        entries
    }
}

impl Seat<'_> {
    /// Uses up the approval if it has been given. `needed` is what the manifest now in force asks for.
    pub(super) fn claim(&self, needed: u8) -> Outcome {
        let mut entries = self.desk.entries.lock();
        let Some((place, entry)) = entries.iter_mut().enumerate().find(|(_, it)| it.listing.id == self.id) else {
            return Outcome::Taken;
        };
        entry.listing.approvers = entry.listing.approvers.max(needed);
        if entry.rejected {
            Outcome::Rejected
        } else if entry.listing.is_approved() {
            entries.remove(place);
            Outcome::Approved
        } else {
            Outcome::Open
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.desk.entries.lock().iter_mut().find(|entry| entry.listing.id == self.id) {
            entry.listing.held -= 1;
            if entry.listing.approved_by.is_empty() {
                entry.touched = Instant::now();
            }
        }
    }
}

impl Tenant {
    /// What awaits an answer or a retry, oldest first. Nothing does once the run has ended.
    pub fn approvals(&self) -> Vec<Waiting> {
        if self.in_term(&self.live.load(), clock::now()).is_err() {
            return Vec::new();
        }
        self.desk.current().iter().filter(|entry| !entry.rejected).map(|entry| entry.listing.clone()).collect()
    }
}

impl Gate {
    /// Records one person's answer. `by` must come from the kernel, never from what the peer says of itself.
    pub fn answer(&self, tenant: &Tenant, id: &str, by: &str, answer: Answer) -> Result<Waiting, AnswerError> {
        if answer == Answer::Approve && !self.log().is_healthy() {
            return Err(AnswerError::Unrecorded);
        }
        tenant.desk.answer(id, by, answer, |listing| {
            let (action, detail) = match answer {
                Answer::Approve => {
                    ("approved", Some(format!("{} of {}", listing.approved_by.len(), listing.approvers)))
                }
                Answer::Reject => ("rejected", None),
            };
            self.record_lifecycle(tenant.label(Event {
                approver: Some(by.to_owned()),
                detail,
                ..listing.event(action)
            }));
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join<'a>(desk: &'a Desk, name: &str) -> Option<Seat<'a>> {
        let listing = || Waiting { id: name.into(), payload_sha256: name.into(), approvers: 1, ..Waiting::default() };
        desk.join(name, listing).map(|(seat, _)| seat)
    }

    #[test]
    fn two_approvers_are_two_different_users() {
        let desk = Desk::default();
        let seat = join(&desk, "a").unwrap();
        let approve = |by| desk.answer("a", by, Answer::Approve, |_| ()).map(drop);
        assert_eq!((approve("uid:1"), seat.claim(2)), (Ok(()), Outcome::Open));
        assert_eq!((approve("uid:1"), seat.claim(2)), (Err(AnswerError::Repeated("uid:1".into())), Outcome::Open));
        assert_eq!((approve("uid:2"), seat.claim(2)), (Ok(()), Outcome::Approved));
        assert_eq!(approve("uid:3"), Err(AnswerError::Unknown));
    }

    #[test]
    fn a_full_desk_gives_up_only_stale_questions_and_an_old_approval_lapses() {
        let desk = Desk::default();
        let age = |by| desk.entries.lock().iter_mut().for_each(|entry| entry.touched -= by);
        (0..APPROVALS).for_each(|n| drop(join(&desk, &n.to_string()).unwrap()));
        desk.answer("0", "uid:1", Answer::Approve, |_| ()).unwrap();
        assert!(join(&desk, "new").is_none());
        age(APPROVAL_KEPT_LEAST);
        assert!(join(&desk, "new").is_some());
        assert!(desk.entries.lock()[0].listing.is_approved());
        age(APPROVAL_KEPT);
        assert_eq!(join(&desk, "0").unwrap().claim(1), Outcome::Open);
    }
}
