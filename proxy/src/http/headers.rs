//! Which headers stop at this hop. All others pass with their values and their letter case.

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, TE, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "transfer-encoding",
    "upgrade",
    "http2-settings",
];
/// Frameworks let these replace the request's method, so their values are judged as methods.
const METHOD_OVERRIDES: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// Some servers route on these in place of the path that was judged.
const PATH_OVERRIDES: [&str; 4] = ["x-original-url", "x-rewrite-url", "x-original-uri", "x-override-url"];
/// An origin could send the client to another host or to QUIC with the first, and pose as us with the second.
const NOT_FROM_ORIGINS: [&str; 2] = ["alt-svc", "x-outgate-reason"];

/// The protocol that a request asks to switch to. Offers of HTTP/2 and TLS, which Java clients add unasked, are
/// declined by ignoring them: after either we could no longer read the requests.
pub(super) fn upgrade(headers: &HeaderMap) -> Option<&str> {
    let declined = |offer: &str| {
        ["h2", "tls/", "http/"]
            .iter()
            .any(|start| offer.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start)))
    };
    tokens(headers, UPGRADE).find(|offer| !declined(offer))
}

pub(super) fn method_overrides(headers: &HeaderMap) -> Vec<String> {
    let overrides = headers.iter().filter(|(name, _)| is_among(name, &METHOD_OVERRIDES));
    overrides.map(|(_, value)| value.to_str().unwrap_or("?").to_owned()).collect()
}

/// Prepares a request's headers for the origin. `strict` is for requests whose paths the manifest looks at.
pub(super) fn clean_request(headers: &mut HeaderMap, stripped: &[String], strict: bool) {
    let takes_trailers = tokens(headers, TE).any(|coding| coding.eq_ignore_ascii_case("trailers"));
    remove(headers, |name| is_among(name, stripped) || (strict && is_among(name, &PATH_OVERRIDES)));
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
}

/// Trailers come after the verdict, so none that would have mattered to it is passed on.
pub(super) fn clean_request_trailers(trailers: &mut HeaderMap, stripped: &[String]) {
    let judged = [&METHOD_OVERRIDES[..], &PATH_OVERRIDES, &["host", "authorization", "cookie"]];
    remove(trailers, |name| is_among(name, stripped) || judged.iter().any(|names| is_among(name, names)));
}

pub(super) fn clean_response(headers: &mut HeaderMap, status: StatusCode) {
    remove(headers, |name| NOT_FROM_ORIGINS.contains(&name.as_str()));
    // HTTP/1 clients put up with a length that is repeated or on a 204, and HTTP/2 clients do not. hyper writes a body's.
    let mut lengths = headers.get_all(CONTENT_LENGTH).iter();
    let is_odd = lengths.next().is_some_and(|first| first.as_bytes().contains(&b',') || lengths.next().is_some());
    if is_odd || status == StatusCode::NO_CONTENT {
        headers.remove(CONTENT_LENGTH);
    }
}

pub(super) fn switch_to(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// HTTP/2 may split cookies over several headers, and HTTP/1 may not.
pub(super) fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let (2.., Ok(joined)) = (cookies.len(), HeaderValue::from_bytes(&cookies.join(&b"; "[..]))) {
        headers.insert(COOKIE, joined);
    }
}

/// Removes the hop-by-hop headers and the `unwanted` ones.
fn remove(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let options = headers.get_all(CONNECTION).iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let options: Vec<_> = options.map(<[u8]>::trim_ascii).filter(|option| *option != b"keep-alive").collect();
    let listed = |name: &HeaderName| options.iter().any(|option| option.eq_ignore_ascii_case(name.as_ref()));
    let gone: Vec<_> = headers
        .keys()
        .filter(|name| HOP_BY_HOP.contains(&name.as_str()) || unwanted(name) || listed(name))
        .cloned()
        .collect();
    for name in gone {
        headers.remove(name);
    }
}

/// CGI and its heirs read `_` in a header's name as `-`.
fn is_among(name: &HeaderName, names: &[impl AsRef<str>]) -> bool {
    let (name, plain) = (name.as_str(), |byte| if byte == b'_' { b'-' } else { byte });
    names
        .iter()
        .map(AsRef::as_ref)
        .any(|other| other.len() == name.len() && name.bytes().map(plain).eq(other.bytes().map(plain)))
}

pub(super) fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim).filter(|token| !token.is_empty())
}
