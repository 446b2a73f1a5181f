//! The exchanges of a tenant that lends credentials or looks for leaks. Nothing goes out unscanned, and nothing that
//! cannot be scrubbed comes back from a host that is lent a secret.

mod envelope;
mod range;
mod sifted;
mod websocket;

use http::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, SEC_WEBSOCKET_EXTENSIONS, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use outgate_audit::Event;
use outgate_gate::{Fault, Permit, Refusal, Watch};
use outgate_policy::Reason;
use outgate_scan::Coding;

use self::range::{Trim, Wanted};
pub(super) use self::sifted::Sifted;
use super::body::{Download, Source};

/// They describe the bytes that the origin sent, and no longer hold once those are decoded or trimmed.
const DIGESTS: [&str; 4] = ["content-md5", "content-digest", "digest", "repr-digest"];

pub(super) struct Guard {
    watch: Watch,
    is_websocket: bool,
    wanted: Option<Wanted>,
    /// A client that does not would keep a compressed body as it is, as with a `.tar.gz` that is labelled `gzip`.
    takes_gzip: bool,
    /// What the response's head says must be done to its body.
    coding: Coding,
    trim: Option<Trim>,
}

/// Gives the request its credentials and its body a scanner. It is the last step before the request is sent.
pub(super) async fn request(
    permit: &Permit,
    head: &mut Parts,
    source: &mut Source,
) -> Result<Option<Box<Guard>>, Refusal> {
    let Some(watch) = permit.lend(head).await? else { return Ok(None) };
    let refuse = |detail: &str| {
        permit.refuse(Reason::ProtocolNotAllowed, Event { detail: Some(detail.to_owned()), ..Event::default() })
    };
    let upgrade = head.headers.get(UPGRADE);
    let is_websocket = upgrade.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
    if is_websocket {
        // Its only extension in use is compression, which every client can do without.
        head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    } else if upgrade.is_some() && (watch.has_patterns() || watch.margin().is_some()) {
        return Err(refuse("what follows this upgrade could not be searched for secrets"));
    }
    let takes_gzip = takes_gzip(&head.headers);
    let wanted = watch.margin().and_then(|margin| {
        let wanted = range::widen(head, margin);
        ask_for_readable(&mut head.headers, takes_gzip && wanted.is_none());
        wanted
    });
    if !source.is_end_stream() {
        let coding = coding(&head.headers);
        if coding == Coding::Unreadable && watch.has_patterns() {
            return Err(refuse(
                "the body's coding cannot be searched for secrets; send it plain, or as gzip or deflate",
            ));
        }
        let scanner = watch.scanner(has_type(&head.headers, "application/x-www-form-urlencoded"));
        let body = std::mem::replace(source, Source::Empty);
        let mut body = Sifted::scanned(body, watch.clone(), scanner, coding, has_envelopes(&head.headers));
        if !head.headers.contains_key(EXPECT) {
            body.read_ahead().await.map_err(|error| permit.fail(Fault::ClientAborted.because(error)))?;
        }
        *source = Source::Scanned(Box::new(body));
    }
    Ok(Some(Box::new(Guard { watch, is_websocket, wanted, takes_gzip, coding: Coding::Identity, trim: None })))
}

impl Guard {
    /// Takes secrets out of the response's head, before anything else reads it.
    pub(super) fn response(&mut self, response: &mut Response<Incoming>) -> Result<(), Refusal> {
        let fail = |detail| self.watch.permit().fail(Fault::HttpProtocol.because(detail));
        if self.is_websocket && response.headers().contains_key(SEC_WEBSOCKET_EXTENSIONS) {
            return Err(fail("the origin uses a WebSocket extension that was not offered"));
        }
        let Some(margin) = self.watch.margin() else { return Ok(()) };
        self.watch.conceal(response.headers_mut());
        if response.extensions().get::<ReasonPhrase>().is_some_and(|it| self.watch.holds_secret(it.as_bytes())) {
            response.extensions_mut().remove::<ReasonPhrase>();
        }
        self.coding = coding(response.headers());
        // A compressed length tells how much of an echoed secret a guess beside it repeats, in an answer to HEAD too.
        if self.coding != Coding::Identity {
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        if response.body().is_end_stream() {
            return Ok(());
        }
        self.trim = range::narrow(response, self.wanted, margin).map_err(fail)?;
        let headers = response.headers_mut();
        match (self.coding, &self.trim) {
            (Coding::Identity, None) => return Ok(()),
            (Coding::Identity, Some(_)) => {}
            (Coding::Gzip | Coding::Deflate, None) if !self.takes_gzip => return Ok(()),
            (Coding::Gzip | Coding::Deflate, None) => _ = headers.remove(CONTENT_ENCODING),
            _ => return Err(fail("the response has a coding that was not asked for, and could hide a lent secret")),
        }
        DIGESTS.iter().for_each(|&name| _ = headers.remove(name));
        Ok(())
    }

    pub(super) fn scrubbed(self, response: Response<Download>) -> Response<Download> {
        let Some(scrubber) = self.watch.scrubber().filter(|_| !response.body().is_end_stream()) else {
            return response;
        };
        let (Self { watch, coding, trim, takes_gzip, .. }, enveloped) = (self, has_envelopes(response.headers()));
        response.map(|body| {
            let sifted = |scrubber| Sifted::scrubbed(body, watch, scrubber, coding, enveloped, trim);
            let may_change = coding == Coding::Identity || takes_gzip;
            Download::Scrubbed(Box::new(if may_change {
                sifted(scrubber)
            } else {
                sifted(scrubber.stopping()).verbatim()
            }))
        })
    }
}

fn takes_gzip(headers: &HeaderMap) -> bool {
    let is_gzip = |offer: &str| {
        let (name, weight) = offer.split_once(';').unwrap_or((offer, ""));
        let is_declined = weight.split_once('=').is_some_and(|(_, weight)| weight.trim().parse() == Ok(0.0));
        name.trim().eq_ignore_ascii_case("gzip") && !is_declined
    };
    super::headers::tokens(headers, ACCEPT_ENCODING).any(is_gzip)
}

/// Narrows the codings on offer to those that can be undone. A range of a compressed stream cannot.
fn ask_for_readable(headers: &mut HeaderMap, may_compress: bool) {
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(if may_compress { "gzip" } else { "identity" }));
    if has_envelopes(headers) {
        for name in ["grpc-accept-encoding", "connect-accept-encoding"] {
            headers.get_mut(name).into_iter().for_each(|value| *value = HeaderValue::from_static("identity"));
        }
    }
}

fn coding(headers: &HeaderMap) -> Coding {
    let values = |name| headers.get_all(name).iter().map(HeaderValue::as_bytes);
    let mut of_messages = values("grpc-encoding").chain(values("connect-content-encoding"));
    let compresses_messages = of_messages.any(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"));
    if compresses_messages { Coding::Unreadable } else { Coding::of(values("content-encoding")) }
}

/// Whether the body is a series of messages with lengths, as in gRPC and Connect.
fn has_envelopes(headers: &HeaderMap) -> bool {
    (has_type(headers, "application/grpc") && !has_type(headers, "application/grpc-web-text"))
        || has_type(headers, "application/connect+")
}

fn has_type(headers: &HeaderMap, start: &str) -> bool {
    let sent = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..start.len()));
    sent.is_some_and(|sent| sent.eq_ignore_ascii_case(start.as_bytes()))
}
