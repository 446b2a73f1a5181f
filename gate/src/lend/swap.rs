//! Puts real values in a request, as the last step before it is sent. What is recorded of it was taken before.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use bytes::Bytes;
use http::header::COOKIE;
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Uri};
use memchr::memmem;
use outgate_audit::Event;
use outgate_policy::{Reason, Wire};
use outgate_scan::Secret;
use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

use super::loan::Loan;
use super::watch::Watch;
use crate::permit::Permit;
use crate::refusal::{Fault, Refusal};

type Wiped = Zeroizing<Vec<u8>>;

/// How the names of headers begin that servers show, store or compute with. No service takes a key in one.
const NOT_FOR_CREDENTIALS: [&str; 12] = [
    "accept",
    "access-control-",
    "content-",
    "host",
    "origin",
    "range",
    "referer",
    "sec-websocket-key",
    "user-agent",
    "x-amz-meta-",
    "x-goog-meta-",
    "x-ms-meta-",
];

impl Permit {
    /// Whether the tenant lends or looks for anything. If so, a request must go through [`Permit::lend`].
    pub fn is_watched(&self) -> bool {
        self.0.state.lock().terms.live.vault.is_some()
    }

    /// Swaps the placeholders that are lent to this target, and gives what must watch the rest of the exchange.
    /// From here on the head holds secrets, and may go nowhere but to the origin.
    pub async fn lend(&self, head: &mut Parts) -> Result<Option<Watch>, Refusal> {
        let (live, rule, question) = {
            let state = self.0.state.lock();
            (Arc::clone(&state.terms.live), state.terms.pass.rule(), self.0.question(&state))
        };
        let Some(vault) = &live.vault else { return Ok(None) };
        let here: Vec<_> = vault.loans_to(&self.target().host).collect();
        let is_exclusive = !here.is_empty() && !here.iter().any(|loan| loan.terms.allow_foreign);
        if is_exclusive {
            keep_own_cookies(&mut head.headers, &here);
        }
        let mut used = Vec::new();
        for loan in here.iter().filter(|loan| question.wire == Some(Wire::Tls) && loan.is_in(head)).collect::<Vec<_>>()
        {
            let name = &loan.terms.name;
            // The screen saw to this, but a request may have waited for approval through a reload or an expiry.
            if !live.policy.lends(name, &question, crate::clock::now()) {
                let detail = Some(format!("no capability that names `{name}` covers the request any longer"));
                let event = Event { detail, credential: Some(name.clone()), ..Event::default() };
                return Err(self.refuse(Reason::CredentialMisplaced, event));
            }
            let swapped = loan.supply.value().await.ok().and_then(|secret| loan.swap(head, &secret));
            // The cause is on stderr, as it may name files that the workload should not know of.
            swapped.ok_or_else(|| {
                let detail = Some(format!("the credential `{name}` has no usable value; outgate's stderr says why"));
                self.refuse(Fault::Internal, Event { detail, credential: Some(name.clone()), ..Event::default() })
            })?;
            used.push(name.as_str());
        }
        self.0.state.lock().credential = (!used.is_empty()).then(|| used.join(",").into());
        let cleared = rule.map_or(&[][..], |rule| &live.policy.rule(rule).data);
        Ok(Some(Watch::new(self.clone(), Arc::clone(vault), cleared, !here.is_empty())))
    }
}

impl Loan {
    /// Whether a query's pair is the one in which this credential goes.
    pub(super) fn is_parameter(&self, name: &str, value: &str) -> bool {
        let is_named = |ours: &String| percent_decode_str(name).eq(ours.bytes());
        value == self.placeholder && self.terms.query_parameter.as_ref().is_some_and(is_named)
    }

    fn is_pair(&self, pair: &str) -> bool {
        pair.split_once('=').is_some_and(|(name, value)| self.is_parameter(name, value))
    }

    fn is_in_query(&self, uri: &Uri) -> bool {
        uri.query().is_some_and(|query| query.split('&').any(|pair| self.is_pair(pair)))
    }

    fn is_in(&self, head: &Parts) -> bool {
        let mut headers = head.headers.iter().filter(|(name, _)| takes_credentials(name.as_str()));
        self.is_in_query(&head.uri) || headers.any(|(_, value)| self.swapped(value.as_bytes(), b"").is_some())
    }

    /// The new bytes are wiped once the last user of the head has dropped it.
    fn swap(&self, head: &mut Parts, secret: &Secret) -> Option<()> {
        for (_, value) in head.headers.iter_mut().filter(|(name, _)| takes_credentials(name.as_str())) {
            if let Some(swapped) = self.swapped(value.as_bytes(), secret.expose()) {
                *value = HeaderValue::from_maybe_shared(Bytes::from_owner(swapped)).ok()?;
                // HTTP/2 then keeps it out of the table that later headers are compressed against.
                value.set_sensitive(true);
            }
        }
        if self.is_in_query(&head.uri) {
            let (encoded, mut pieces) = (secret.percent_encoded(), vec![head.uri.path().as_bytes()]);
            for (index, pair) in head.uri.query()?.split('&').enumerate() {
                pieces.push(if index == 0 { b"?" } else { b"&" });
                match pair.strip_suffix(&self.placeholder).filter(|_| self.is_pair(pair)) {
                    Some(name) => pieces.extend([name.as_bytes(), &encoded]),
                    None => pieces.push(pair.as_bytes()),
                }
            }
            let target = Bytes::from_owner(Wiped::new(pieces.concat()));
            let mut parts = head.uri.clone().into_parts();
            parts.path_and_query = Some(PathAndQuery::from_maybe_shared(target).ok()?);
            head.uri = Uri::from_parts(parts).ok()?;
        }
        Some(())
    }

    /// A header's value with `real` for the placeholder, if it has the placeholder.
    fn swapped(&self, value: &[u8], real: &[u8]) -> Option<Wiped> {
        let Some(login) = basic(value) else { return replace(value, self.placeholder.as_bytes(), real) };
        let encoded = Zeroizing::new(STANDARD.encode(replace(&login, self.placeholder.as_bytes(), real)?));
        Some([b"Basic ", encoded.as_bytes()].concat().into())
    }
}

/// A cookie can be a login of the workload's own. It is dropped and not refused, since load balancers set cookies
/// that clients send back unasked.
fn keep_own_cookies(headers: &mut HeaderMap, loans: &[&Loan]) {
    let is_ours = |cookie: &&[u8]| loans.iter().any(|loan| memmem::find(cookie, loan.placeholder.as_bytes()).is_some());
    let cookies = headers.get_all(COOKIE).iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b';'));
    let kept = cookies.map(<[u8]>::trim_ascii).filter(is_ours).collect::<Vec<_>>().join(&b"; "[..]);
    match HeaderValue::from_bytes(&kept) {
        Ok(kept) if !kept.is_empty() => headers.insert(COOKIE, kept),
        _ => headers.remove(COOKIE),
    };
}

pub(super) fn takes_credentials(header: &str) -> bool {
    !NOT_FOR_CREDENTIALS.iter().any(|start| header.starts_with(start))
}

/// The `user:password` of a `Basic` value.
pub(super) fn basic(value: &[u8]) -> Option<Wiped> {
    let (_, encoded) = value.split_at_checked(6).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"basic "))?;
    let digits = str::from_utf8(encoded).ok()?.trim().trim_end_matches('=');
    // Some services take the key itself after `Basic`, and a placeholder is no standard base64.
    STANDARD_NO_PAD.decode(digits).ok().map(Wiped::new)
}

/// `text` with `new` for each `old`, if it has any.
pub(super) fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Option<Wiped> {
    let (mut pieces, mut done) = (Vec::new(), 0);
    for at in memmem::find_iter(text, old) {
        pieces.extend([text.get(done..at)?, new]);
        done = at + old.len();
    }
    pieces.push(text.get(done..).filter(|_| done > 0)?);
    Some(pieces.concat().into())
}
