//! Requests that wait for a person. An approval is for one payload and is used up by the one request that it lets go.

mod desk;
mod listing;
mod spool;
mod webhook;

use std::pin::pin;
use std::time::Duration;

use outgate_audit::Event;
use outgate_policy::Reason;
use tokio::time::sleep;

pub(crate) use self::desk::Desk;
use self::desk::Outcome;
pub use self::desk::{Answer, AnswerError};
pub use self::listing::Waiting;
pub use self::spool::{Payload, Spool, Spooled};
pub use self::webhook::Announcement;
use crate::bounds::APPROVAL_WAIT;
use crate::permit::Permit;
use crate::refusal::{Fault, Refusal};

/// What ties a request's events to its approval's.
pub(crate) struct Held {
    pub(crate) id: String,
    pub(crate) payload_sha256: String,
}

impl Permit {
    /// How many people have yet to approve. Until that is none, the request must not be sent.
    pub fn approvers(&self) -> u8 {
        self.0.state.lock().terms.approvers
    }

    /// Waits until the payload is approved. `announce` is called if it is news and the manifest has a webhook.
    pub async fn await_approval(&self, payload: &Payload<'_>, announce: impl Fn(Announcement)) -> Result<(), Refusal> {
        let (client, sha256) = (self.client(), payload.sha256(self));
        let patience = self.policy().manifest().network.approvals.timeout_seconds;
        let mut deadline = pin!(sleep(patience.map_or(APPROVAL_WAIT, Duration::from_secs)));
        let refuse = |reason, detail: String| self.refuse(reason, Event { detail: Some(detail), ..Event::default() });
        let (desk, mut place) = (&client.tenant.desk, None);
        loop {
            let changed = desk.changed.notified();
            // The manifest, the clock and the log may all have changed during the wait.
            self.0.review();
            self.charge(0, 0).map_err(|cut| self.refuse_cut(cut))?;
            if !client.gate.log().is_healthy() {
                return Err(self.fail(Fault::LogUnavailable.because("the event log cannot be written")));
            }
            let seat = match place.take() {
                Some(seat) => seat,
                None => {
                    let full = || refuse(Reason::RateLimited, "too many requests await approval".to_owned());
                    let (seat, news) = desk.join(&sha256, || Waiting::of(self, payload, &sha256)).ok_or_else(full)?;
                    let held = Held { id: seat.id.clone(), payload_sha256: sha256.clone() };
                    self.0.state.lock().terms.held = Some(Box::new(held));
                    news.and_then(|news| self.publish(&news)).into_iter().for_each(&announce);
                    seat
                }
            };
            let id = &seat.id;
            match seat.claim(self.approvers()) {
                Outcome::Approved => {
                    self.0.state.lock().terms.approvers = 0;
                    return Ok(());
                }
                Outcome::Rejected => return Err(refuse(Reason::ApprovalRequired, format!("{id} was rejected"))),
                // An identical request used the approval, so this one asks for its own.
                Outcome::Taken => continue,
                Outcome::Open => {}
            }
            tokio::select! {
                _ = self.cut() => {}
                () = changed => {}
                () = &mut deadline => {
                    let detail = format!("{id} was not approved in time; once it is, send the same request again");
                    return Err(refuse(Reason::ApprovalRequired, detail));
                }
            }
            place = Some(seat);
        }
    }

    fn publish(&self, news: &Waiting) -> Option<Announcement> {
        let client = self.client();
        client.gate.record_lifecycle(client.label(news.event("approval_requested")));
        tracing::info!("{} {}:{} waits for approval as {}", news.method, news.host, news.port, news.id);
        Announcement::of(self, news)
    }
}
