//! What the evaluator is asked, and what it answers. A part that a door does not know yet is `None`.

use std::net::IpAddr;

use crate::{Host, Reason, Target};

/// What the client speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wire {
    /// TLS that names the host.
    Tls,
    /// Cleartext HTTP.
    Http,
    /// Anything else.
    Opaque,
}

/// One HTTP request, as the client sent it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub method: &'a str,
    /// Raw and undecoded.
    pub path: &'a str,
    pub query: Option<&'a str>,
    /// The value of `Upgrade`.
    pub upgrade: Option<&'a str>,
    pub has_body: bool,
    /// The values of `X-HTTP-Method-Override` and its kin. The evaluator finds `?_method=` itself.
    pub method_overrides: &'a [String],
    /// The whole body, or a git push up to its pack, only after a [`Grant`] with `needs_body`.
    pub body: Option<&'a [u8]>,
}

impl<'a> Request<'a> {
    pub fn new(method: &'a str, path_and_query: &'a str) -> Request<'a> {
        let (path, query) = path_and_query.split_once('?').map_or((path_and_query, None), |(p, q)| (p, Some(q)));
        Request { method, path, query, upgrade: None, has_body: false, method_overrides: &[], body: None }
    }
}

/// The query and the body may hold secrets, so they are left out.
impl std::fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Request").field("method", &self.method).field("path", &self.path).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    pub host: &'a Host,
    pub port: Option<u16>,
    pub wire: Option<Wire>,
    pub request: Option<Request<'a>>,
    /// One address that the name resolved to. An IP literal is its own address.
    pub address: Option<IpAddr>,
    pub record_type: Option<u16>,
}

impl<'a> Question<'a> {
    pub fn new(host: &'a Host) -> Question<'a> {
        Question { host, port: None, wire: None, request: None, address: None, record_type: None }
    }

    pub fn to(target: &'a Target) -> Question<'a> {
        Question { port: Some(target.port), ..Question::new(&target.host) }
    }

    pub(crate) fn destination(&self) -> Option<IpAddr> {
        match self.host {
            Host::Ip(literal) => Some(*literal),
            Host::Name(_) => self.address,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub rule: RuleId,
    pub handling: Handling,
    /// The grant is provisional: ask again with the request's body.
    pub needs_body: bool,
    /// How many people must approve the request before it is sent.
    pub approvers: u8,
}

/// How a granted connection is carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Handling {
    /// A `tcp` rule: dial and relay.
    Opaque,
    /// Check the name that the client sends, but do not decrypt.
    Tunnel,
    /// Decrypt, and judge each request.
    Inspect,
}

/// An index into [`Policy::allow_rules`](crate::Policy::allow_rules) or its deny rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RuleId {
    Allow(u32),
    Deny(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denial {
    pub reason: Reason,
    /// The deny rule that matched, or the allow rule that came nearest.
    pub rule: Option<RuleId>,
}

impl From<Reason> for Denial {
    fn from(reason: Reason) -> Denial {
        Denial { reason, rule: None }
    }
}
