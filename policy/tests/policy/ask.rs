//! Short ways to load a policy and to question it.

use std::path::Path;

use jiff::Timestamp;
use outgate_policy::{Denial, Findings, Grant, Policy, Question, Request, Target, Wire};

pub(crate) fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

pub(crate) fn now() -> Timestamp {
    time("2030-01-01T00:00:00Z")
}

pub(crate) fn load_with(manifest: impl AsRef<[u8]>, files: &[(&str, &str)]) -> Result<Policy, Findings> {
    Policy::load(Path::new("outgate.yaml"), manifest.as_ref(), &mut |path| {
        let file = files.iter().find(|(name, _)| Path::new(name) == path);
        file.map(|(_, text)| text.as_bytes().to_vec()).ok_or(std::io::ErrorKind::NotFound.into())
    })
}

#[track_caller]
pub(crate) fn load(manifest: &str) -> Policy {
    load_with(manifest, &[]).unwrap_or_else(|findings| panic!("{findings}\n\nin\n{manifest}"))
}

/// A manifest whose `network` section has these keys.
pub(crate) fn network(keys: &str) -> String {
    format!("version: 1\nnetwork: {{{keys}}}\n")
}

#[track_caller]
pub(crate) fn allow(rules: &str) -> Policy {
    load(&network(&format!("allow: [{rules}]")))
}

#[track_caller]
pub(crate) fn assert_invalid(manifest: impl AsRef<[u8]>, words: &str) {
    let shown = String::from_utf8_lossy(manifest.as_ref()).chars().take(500).collect::<String>();
    let findings = load_with(&manifest, &[]).err().unwrap_or_else(|| panic!("accepted: {shown}")).to_string();
    assert!(findings.contains(words), "no `{words}` in\n{findings}\n\nfor {shown}");
}

/// `allow`, or the code of the reason.
pub(crate) fn word(verdict: Result<Grant, Denial>) -> &'static str {
    verdict.map_or_else(|denial| denial.reason.as_str(), |_| "allow")
}

pub(crate) fn target(authority: &str) -> Target {
    Target::parse(authority, Some(443)).unwrap()
}

pub(crate) fn connect(policy: &Policy, authority: &str) -> Result<Grant, Denial> {
    policy.judge(&Question::to(&target(authority)), now())
}

pub(crate) fn resolved(policy: &Policy, authority: &str, address: &str) -> &'static str {
    word(policy.judge(&Question { address: Some(address.parse().unwrap()), ..Question::to(&target(authority)) }, now()))
}

/// `METHOD /path?query`
pub(crate) fn request(line: &str) -> Request<'_> {
    let (method, path) = line.split_once(' ').unwrap();
    Request::new(method, path)
}

/// Sends a request to ok.test over TLS.
pub(crate) fn send(policy: &Policy, request: Request<'_>) -> Result<Grant, Denial> {
    policy.judge(&Question { wire: Some(Wire::Tls), request: Some(request), ..Question::to(&target("ok.test")) }, now())
}

#[track_caller]
pub(crate) fn assert_all(policy: &Policy, expected: &str, lines: &[&str]) {
    for line in lines {
        assert_eq!(word(send(policy, request(line))), expected, "{line}");
    }
}
