//! One credential's real value, kept fresh. An expired or withdrawn value is never lent, but is still looked for.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use jiff::Timestamp;
use outgate_policy::{Credential, CredentialSource};
use outgate_scan::Secret;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::source::{self, Validity};
use crate::bounds::{MINT_RETRY, PAST_VALUES};

pub(super) struct Loan {
    pub(super) terms: Credential,
    pub(super) placeholder: String,
    /// It outlives a reload that leaves the source as it is.
    pub(super) supply: Arc<Supply>,
}

pub(super) struct Supply {
    source: CredentialSource,
    stock: Mutex<Stock>,
    /// Counts new values.
    pub(super) version: AtomicU64,
    /// Held while the source is asked, so that a burst of requests asks once.
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Stock {
    current: Arc<Secret>,
    validity: Validity,
    /// Newest first. An origin may still echo them, and they may still work.
    past: VecDeque<Arc<Secret>>,
    failure: Option<(String, Instant)>,
}

impl Supply {
    /// Asks the source, unless `before` has the same one.
    pub(super) fn open(source: &CredentialSource, before: Option<&Arc<Self>>) -> Result<Arc<Self>, String> {
        if let Some(before) = before.filter(|before| before.source == *source) {
            return Ok(Arc::clone(before));
        }
        let (secret, validity) = source::fetch(source)?;
        let past = before.map(|before| before.values()).unwrap_or_default().into_iter().take(PAST_VALUES).collect();
        let stock = Mutex::new(Stock { current: Arc::new(secret), validity, past, failure: None });
        Ok(Arc::new(Self { source: source.clone(), stock, version: AtomicU64::new(0), turn: Arc::default() }))
    }

    /// The current value, then the past ones.
    pub(super) fn values(&self) -> Vec<Arc<Secret>> {
        let stock = self.stock.lock();
        std::iter::once(&stock.current).chain(&stock.past).cloned().collect()
    }

    /// The value to lend now.
    pub(super) async fn value(self: &Arc<Self>) -> Result<Arc<Secret>, String> {
        if let Some(settled) = self.at_hand() {
            return settled;
        }
        let turn = Arc::clone(&self.turn).lock_owned().await;
        if let Some(settled) = self.at_hand() {
            return settled;
        }
        // On a thread of its own, so that it neither ends with this request nor holds up the runtime's shutdown.
        let (supply, (sender, receiver)) = (Arc::clone(self), oneshot::channel());
        let renew = move || {
            let renewed = supply.renew();
            drop(turn);
            sender.send(renewed).is_ok()
        };
        std::thread::Builder::new().spawn(renew).map_err(|error| error.to_string())?;
        receiver.await.map_err(|error| error.to_string())?
    }

    /// The answer, if there is no need to ask the source for it.
    fn at_hand(&self) -> Option<Result<Arc<Secret>, String>> {
        let stock = self.stock.lock();
        let is_fresh = match (stock.validity, &self.source) {
            (Validity::File(stamp), CredentialSource::File(path)) => source::stamp(path).is_ok_and(|now| now == stamp),
            (Validity::Minted { renew, .. }, _) => Timestamp::now() < renew,
            _ => true,
        };
        match &stock.failure {
            _ if is_fresh => Some(Ok(Arc::clone(&stock.current))),
            Some((problem, since)) if since.elapsed() < MINT_RETRY && !matches!(stock.validity, Validity::File(_)) => {
                Some(stock.despite(problem))
            }
            _ => None,
        }
    }

    fn renew(&self) -> Result<Arc<Secret>, String> {
        let fetched = source::fetch(&self.source);
        let stock = &mut *self.stock.lock();
        match fetched {
            Ok((secret, validity)) => {
                (stock.validity, stock.failure) = (validity, None);
                if secret != *stock.current {
                    stock.past.push_front(std::mem::replace(&mut stock.current, Arc::new(secret)));
                    stock.past.truncate(PAST_VALUES);
                    self.version.fetch_add(1, SeqCst);
                }
                Ok(Arc::clone(&stock.current))
            }
            Err(problem) => {
                if stock.failure.as_ref().is_none_or(|(known, _)| *known != problem) {
                    tracing::error!("a credential cannot be renewed: {problem}");
                }
                let answer = stock.despite(&problem);
                stock.failure = Some((problem, Instant::now()));
                answer
            }
        }
    }
}

impl Stock {
    /// A minted value serves until it expires, even if its renewal failed.
    fn despite(&self, problem: &str) -> Result<Arc<Secret>, String> {
        match self.validity {
            Validity::Minted { expires, .. } if Timestamp::now() < expires => Ok(Arc::clone(&self.current)),
            _ => Err(problem.to_owned()),
        }
    }
}
