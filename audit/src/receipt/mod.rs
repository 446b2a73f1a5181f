//! Receipts: what a run did, tied to its log by the hash chain. All that is counted can be counted again from the log.

mod envelope;
mod surroundings;
mod tally;
mod verify;

use std::sync::Arc;

pub use envelope::{Opened, PublicKey, ReceiptError, Signature, SigningKey, open};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
pub use tally::{Approval, Chain, Denied, Reached, Tally, Totals};
pub use verify::{Tampering, Uncovered, Verifier};

use crate::read::Line;

/// The value of `receipt_version`.
pub const RECEIPT_VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub receipt_version: u8,
    pub outgate_version: String,
    /// `run` or `serve`.
    pub command: String,
    /// The commit that the work started from.
    pub input_commit: Option<String>,
    #[serde(flatten)]
    pub totals: Totals,
    /// Events that could not be written, and so are in no total.
    pub events_lost: u64,
    pub enforced: Vec<String>,
    pub not_enforced: Vec<String>,
    pub artifacts: Vec<Artifact>,
}

/// A file of `artifacts.collect`, as it was when the command had ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// Why there is no checksum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Tallies the lines that a sink has written. It reads them back as a verifier will, so the two cannot differ.
#[derive(Clone, Default)]
pub struct Witness(Arc<Mutex<Tally>>);

impl Witness {
    pub(crate) fn see(&self, lines: &[u8]) {
        let mut tally = self.0.lock();
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines) {
            if let Ok(found) = Line::parse(lines.get(start..end).unwrap_or_default()).found {
                tally.add(&found.entry());
            }
            start = end + 1;
        }
    }

    /// `None` until a line is written.
    pub fn totals(&self) -> Option<Totals> {
        self.0.lock().totals()
    }
}
