//! Requests and responses as plain data. Nothing is normalised, so a test can say and see exactly what is on the wire.

use std::fmt::Write;

use serde_json::Value;

/// Fields in their order and spelling. Look-up ignores case.
#[derive(Clone, Debug, Default)]
pub struct Headers(pub Vec<(String, String)>);

impl Headers {
    pub fn of(fields: &[(&str, &str)]) -> Self {
        Self(fields.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        self.0.iter().filter(|field| field.0.eq_ignore_ascii_case(name)).map(|field| field.1.as_str()).collect()
    }

    pub(crate) fn from_map(map: &http::HeaderMap) -> Self {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        Self(map.iter().map(|(name, value)| (name.to_string(), text(value))).collect())
    }

    pub(crate) fn to_map(&self) -> http::HeaderMap {
        self.0.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    /// As written: a path with its query, a whole URL, or `host:port`.
    pub target: String,
    /// On HTTP/2, `host` stands for `:authority`.
    pub headers: Headers,
    pub body: Vec<u8>,
    pub trailers: Headers,
    /// Whether an origin received it over HTTP/2.
    pub http2: bool,
}

impl Request {
    /// A request for a whole URL, as a client sends it to a proxy, or for `host:port`. Host is filled in.
    pub fn new(method: &str, url: &str) -> Self {
        let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
        let authority = rest.split(['/', '?']).next().unwrap();
        let host = authority.rsplit('@').next().unwrap();
        Self { method: method.into(), target: url.into(), headers: Headers::of(&[("Host", host)]), ..Self::default() }
    }

    pub fn get(url: &str) -> Self {
        Self::new("GET", url)
    }

    /// Adds a field, even if there is one of that name.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.0.push((name.into(), value.into()));
        self
    }

    /// Replaces Host.
    pub fn host(mut self, host: &str) -> Self {
        self.headers.0.retain(|field| !field.0.eq_ignore_ascii_case("host"));
        self.header("Host", host)
    }

    /// Sets the body and its Content-Length.
    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        let length = self.body.len().to_string();
        self.header("Content-Length", &length)
    }

    /// The target without scheme and authority, as a client sends it inside a tunnel.
    pub fn origin_form(mut self) -> Self {
        if !self.target.starts_with('/')
            && let Some((_, rest)) = self.target.split_once("://")
        {
            self.target = rest.find('/').map_or("/", |start| &rest[start..]).to_owned();
        }
        self
    }

    /// The target without its query.
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// The request in HTTP/1.1.
    pub fn bytes(&self) -> Vec<u8> {
        let mut head = format!("{} {} HTTP/1.1\r\n", self.method, self.target);
        for (name, value) in &self.headers.0 {
            write!(head, "{name}: {value}\r\n").unwrap();
        }
        [head.as_bytes(), b"\r\n", &self.body].concat()
    }
}

#[derive(Clone, Default)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: Vec<u8>,
    pub trailers: Headers,
}

impl Response {
    pub fn new(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self::new(200).body(body)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.0.push((name.into(), value.into()));
        self
    }

    pub fn body(mut self, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into();
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// outgate's reason code, if this is a denial.
    pub fn reason(&self) -> Option<&str> {
        self.headers.get("x-outgate-reason")
    }

    /// Checks that outgate refused with this reason and the status that goes with it.
    #[track_caller]
    pub fn assert_denied(&self, reason: &str) -> &Self {
        let status = match reason {
            "invalid_host" | "malformed_request" => 400,
            "unknown_client" => 407,
            "rate_limited" => 429,
            _ => 403,
        };
        assert_eq!((self.status, self.reason()), (status, Some(reason)), "{self:?}");
        self
    }

    #[track_caller]
    pub fn assert_status(&self, status: u16) -> &Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }
}

impl std::fmt::Debug for Response {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} {:?} {:.2000}", self.status, self.headers.0, self.text())
    }
}
