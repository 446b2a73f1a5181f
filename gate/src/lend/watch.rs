//! What goes with one exchange after its head has been screened: a scanner for what is sent, and a scrubber for what
//! comes back from a host that has been given a secret.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use outgate_policy::{DataClass, Reason};
use outgate_scan::{Hit, Scanner, Scrubber, Sought};

use super::foreign::is_credential_header;
use super::swap::replace;
use super::vault::{Known, Vault};
use crate::permit::{Cut, Permit};

#[derive(Clone)]
pub struct Watch {
    permit: Permit,
    vault: Arc<Vault>,
    known: Arc<Known>,
    sought: Sought,
    is_lent_to: bool,
}

impl Watch {
    pub(super) fn new(permit: Permit, vault: Arc<Vault>, cleared: &[DataClass], is_lent_to: bool) -> Self {
        let known = vault.known();
        Self { permit, sought: vault.sought(&known, cleared), known, vault, is_lent_to }
    }

    pub fn permit(&self) -> &Permit {
        &self.permit
    }

    /// Whether patterns are looked for, and not just values that the workload should never have had.
    pub fn has_patterns(&self) -> bool {
        !self.sought.patterns.is_empty()
    }

    pub fn scanner(&self, is_form: bool) -> Scanner {
        Scanner::new(self.sought.clone(), is_form)
    }

    /// None for a host that is lent nothing, and so has nothing to echo.
    pub fn scrubber(&self) -> Option<Scrubber> {
        self.is_lent_to.then(|| Scrubber::new(Arc::clone(&self.vault.known().secrets)))
    }

    /// How far beyond a part of a response one must read to see all of a secret that reaches into it.
    pub fn margin(&self) -> Option<u64> {
        self.is_lent_to.then(|| self.known.secrets.reach() as u64)
    }

    /// Ends the exchange for what its scanner found in `part`, such as "the body".
    pub fn caught(&self, hit: &Hit, part: &str) -> Cut {
        let found = self.known.finding(hit, part);
        if let Some(name) = found.credential {
            self.permit.0.state.lock().credential = Some(name.into());
        }
        self.cut(found.reason, found.detail)
    }

    pub fn cut(&self, reason: Reason, detail: String) -> Cut {
        self.permit.0.state.lock().cut(reason, Some(detail));
        Cut(reason)
    }

    /// Trailers come after the verdict, so they get no credential and may bring none.
    pub fn screen_trailers(&self, trailers: &mut HeaderMap) -> Result<(), Cut> {
        let found = trailers.iter().find_map(|(name, value)| {
            self.sought.find(value.as_bytes()).or_else(|| self.sought.find_in_name(name.as_str()))
        });
        if let Some(hit) = found {
            return Err(self.caught(&hit, "a trailer"));
        }
        remove(trailers, |name| self.is_lent_to && is_credential_header(name));
        Ok(())
    }

    /// Takes the secrets out of a response's headers or trailers. A value that stands as it was sent becomes its
    /// placeholder again, so that a redirect or a link to the next page still works.
    pub fn conceal(&self, headers: &mut HeaderMap) {
        let secrets = &self.vault.known().secrets;
        remove(headers, |name| secrets.find(name.as_bytes()).is_some());
        for value in headers.values_mut().filter(|value| secrets.find(value.as_bytes()).is_some()) {
            let mut text = value.as_bytes().to_vec();
            for loan in &self.vault.loans {
                for secret in loan.supply.values() {
                    for sent in [secret.expose(), &secret.percent_encoded()] {
                        text = replace(&text, sent, loan.placeholder.as_bytes()).map_or(text, |new| new.to_vec());
                    }
                }
            }
            Scrubber::scrub(secrets, &mut text);
            *value = HeaderValue::from_bytes(&text).unwrap_or(HeaderValue::from_static(""));
        }
    }

    pub fn holds_secret(&self, text: &[u8]) -> bool {
        self.vault.known().secrets.find(text).is_some()
    }
}

fn remove(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    for name in headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}
