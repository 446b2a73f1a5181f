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
    let wanted = watch.margin().and_then(|margin| {
        let wanted = range::widen(head, margin);
        ask_for_readable(&mut head.headers, wanted.is_none());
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
    Ok(Some(Box::new(Guard { watch, is_websocket, wanted, coding: Coding::Identity, trim: None })))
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
        if response.body().is_end_stream() {
            return Ok(());
        }
        self.coding = coding(response.headers());
        self.trim = range::narrow(response, self.wanted, margin).map_err(fail)?;
        let headers = response.headers_mut();
        match (self.coding, &self.trim) {
            (Coding::Identity, None) => return Ok(()),
            (Coding::Identity, Some(_)) => {}
            (Coding::Gzip | Coding::Deflate, None) => {
                headers.remove(CONTENT_ENCODING);
                headers.remove(CONTENT_LENGTH);
            }
            _ => return Err(fail("the response has a coding that was not asked for, and could hide a lent secret")),
        }
        DIGESTS.iter().for_each(|&name| _ = headers.remove(name));
        Ok(())
    }

    pub(super) fn scrubbed(self, response: Response<Download>) -> Response<Download> {
        let Some(scrubber) = self.watch.scrubber().filter(|_| !response.body().is_end_stream()) else {
            return response;
        };
        let (Self { watch, coding, trim, .. }, enveloped) = (self, has_envelopes(response.headers()));
        response
            .map(|body| Download::Scrubbed(Box::new(Sifted::scrubbed(body, watch, scrubber, coding, enveloped, trim))))
    }
}

/// Narrows the codings on offer to those that can be undone. A range of a compressed stream cannot.
fn ask_for_readable(headers: &mut HeaderMap, may_compress: bool) {
    let offers = headers.get_all(ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    let takes_gzip = offers.flat_map(|value| value.split(',')).any(|offer| offer.trim().starts_with("gzip"));
    headers.insert(
        ACCEPT_ENCODING,
        HeaderValue::from_static(if takes_gzip && may_compress { "gzip" } else { "identity" }),
    );
    if has_envelopes(headers) {
        for name in ["grpc-accept-encoding", "connect-accept-encoding"] {
            headers.get_mut(name).into_iter().for_each(|value| *value = HeaderValue::from_static("identity"));
        }
    }
}

fn coding(headers: &HeaderMap) -> Coding {
    let of = |name: &str| Coding::of(headers.get_all(name).iter().map(HeaderValue::as_bytes));
    let compresses_messages = ["grpc-encoding", "connect-content-encoding"].map(of) != [Coding::Identity; 2];
    if compresses_messages { Coding::Unreadable } else { of(CONTENT_ENCODING.as_str()) }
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
