//! Reads what a request asks for. The target that is judged is the only one that the origin is ever told.

use http::header::{HOST, PROXY_AUTHORIZATION, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Method, Version};
use outgate_audit::{Event, Kind, clipped};
use outgate_gate::Refusal;
use outgate_policy::{Host, Reason, Target, Wire};

use super::session::{Scope, Session};
use crate::door::{invalid_host, unreadable};

/// Where a request is going.
pub(super) struct Asked {
    pub(super) target: Target,
    pub(super) wire: Wire,
}

/// Refuses a head that two parsers could frame or route differently.
pub(super) fn check(session: &Session, head: &Parts) -> Result<(), Refusal> {
    let mut codings = head.headers.get_all(TRANSFER_ENCODING).iter();
    let hosts = head.headers.get_all(HOST).iter().count();
    let fault = if session.ambiguous.load(std::sync::atomic::Ordering::Relaxed) {
        "a request has both Content-Length and Transfer-Encoding"
    } else if codings.next().is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
        || codings.next().is_some()
    {
        "the only transfer coding accepted is `chunked`"
    } else if hosts > 1 {
        "the request has more than one Host header"
    } else if hosts == 0 && head.version == Version::HTTP_11 && head.method != Method::CONNECT {
        "the request has no Host header"
    } else {
        return Ok(());
    };
    Err(refuse(session, head, Reason::MalformedRequest, unreadable(Kind::Request, fault)))
}

pub(super) fn read(session: &Session, head: &Parts) -> Result<Asked, Refusal> {
    let refuse = |reason, event| refuse(session, head, reason, event);
    let malformed = |detail| refuse(Reason::MalformedRequest, unreadable(Kind::Request, detail));
    let parse = |text: &str, port| {
        Target::parse(text, Some(port)).map_err(|_| refuse(Reason::InvalidHost, invalid_host(Kind::Request, text)))
    };
    let path = head.uri.path();
    if head.method == Method::CONNECT || !(path.starts_with('/') || (path == "*" && head.method == Method::OPTIONS)) {
        return Err(malformed("the request's target is not a path"));
    }
    let host_header = head.headers.get(HOST).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let mut named = head.uri.authority().map(|authority| authority.as_str()).into_iter().chain(host_header.as_deref());
    let (target, wire) = match &session.scope {
        // RFC 9112 has a proxy go by the URL and replace the Host header.
        Scope::Proxy { .. } => {
            let (wire, port) = match head.uri.scheme_str() {
                Some("http") => (Wire::Http, 80),
                Some("https") => (Wire::Tls, 443),
                Some(_) => {
                    return Err(refuse(
                        Reason::ProtocolNotAllowed,
                        unreadable(Kind::Request, "only http and https URLs are served"),
                    ));
                }
                None => return Err(malformed("this is a proxy: send CONNECT, or a request with a full URL")),
            };
            return Ok(Asked { target: parse(named.next().unwrap_or_default(), port)?, wire });
        }
        Scope::Tunnel { permit, wire } => (permit.target().clone(), *wire),
        Scope::Direct { port, .. } => {
            let first = named.clone().next().ok_or_else(|| malformed("the request names no host"))?;
            (Target { port: *port, ..parse(first, *port)? }, Wire::Http)
        }
    };
    for text in named {
        if !is_name_of(&target, text.as_bytes()) && parse(text, target.port)? != target {
            let (host, other_host) = (Some(target.host.to_string()), Some(clipped(text)));
            return Err(refuse(
                Reason::HostMismatch,
                Event { kind: Kind::Request, host, other_host, ..Event::default() },
            ));
        }
    }
    Ok(Asked { target, wire })
}

/// The usual Host header, which needs no parsing.
fn is_name_of(target: &Target, text: &[u8]) -> bool {
    matches!(&target.host, Host::Name(name) if name.as_str().as_bytes() == text)
}

fn refuse(session: &Session, head: &Parts, reason: Reason, event: Event) -> Refusal {
    session.refuse(
        reason,
        Event { method: Some(clipped(head.method.as_str())), path: Some(clipped(head.uri.path())), ..event },
    )
}

impl Asked {
    /// The Host for the origin: the client's own where it is just the canonical target, as signatures may cover it.
    pub(super) fn host_header(&self, head: &Parts) -> Option<HeaderValue> {
        let default_port = self.target.port == if self.wire == Wire::Tls { 443 } else { 80 };
        let sent = head.headers.get(HOST);
        if default_port && sent.is_some_and(|sent| is_name_of(&self.target, sent.as_bytes())) {
            return sent.cloned();
        }
        let full = self.target.to_string();
        let bare = full.rsplit_once(':').map_or(full.as_str(), |(host, _)| host);
        match sent {
            Some(sent) if sent == &full => Some(sent.clone()),
            _ => HeaderValue::from_str(if default_port { bare } else { &full }).ok(),
        }
    }
}

/// The user and password of `Proxy-Authorization: Basic`.
pub(super) fn login(head: &Parts) -> Option<(String, Vec<u8>)> {
    use base64::Engine;
    let (scheme, encoded) = head.headers.get(PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = base64::engine::general_purpose::STANDARD
        .decode(encoded.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (user, password) = pair.split_at(pair.iter().position(|&byte| byte == b':')?);
    Some((String::from_utf8_lossy(user).into_owned(), password.get(1..)?.to_vec()))
}
