//! Parsers for hosts, ranges and ports, which recognise what people paste in their place.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use super::{Problem, values};
use crate::host::OWN_NAME;
use crate::{Host, HostPattern, Name, Target};

/// Labels under which clouds keep a public suffix, as `s3` is under amazonaws.com. The list cannot be searched downward.
const TENANT_LABELS: &[&str] =
    &["s3", "compute", "compute-1", "elb", "blob", "blob.core", "cloudapp", "r2", "run", "users"];

pub(super) fn host(text: &str) -> Result<Host, Problem> {
    // IDNA takes these as letters, and a deny rule for the result would match nothing.
    if let Some(mark) = text.chars().find(|c| matches!(c, '\u{2010}'..='\u{205e}' | '\u{2212}' | '«' | '»')) {
        let problem = Problem::new(format!("the host holds the typographic mark {}", mark.escape_unicode()));
        return Err(problem.help("type it again, with plain hyphens and quotes"));
    }
    Host::parse(text)
        .map_err(|error| pasted(text).unwrap_or_else(|| Problem::new(format!("not a valid host: {error}"))))
}

/// The fix for a URL or `host:port` in the place of a host.
fn pasted(text: &str) -> Option<Problem> {
    if let Ok(Target { host, port }) = Target::parse(text, None) {
        return Some(Problem::new("a host has no port").help(format!("write `host: {host}` and `ports: [{port}]`")));
    }
    if text.contains([',', ' ']) {
        return Some(Problem::new("a host has no comma or space").help("write a rule for each host"));
    }
    let with_scheme = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let url = url::Url::parse(&with_scheme).ok().filter(|_| text.contains('/'))?;
    let mut help = format!("write `host: {}`", url.host_str()?);
    if let Some(port) = url.port_or_known_default().filter(|&port| port != 443) {
        help += &format!(" and `ports: [{port}]`");
    }
    if url.path().len() > 1 {
        help += &format!(", with `paths: [\"{}/**\"]` to keep to that path", url.path().trim_end_matches('/'));
    }
    Some(Problem::new("expected a host, not a URL").help(help))
}

pub(super) fn pattern(text: &str) -> Result<HostPattern, Problem> {
    let base = |base: &str| match host(base)? {
        Host::Name(name) => Ok::<Name, Problem>(name),
        Host::Ip(_) => {
            Err(Problem::new("a wildcard stands before a name").help("for addresses, write a range such as 10.0.0.0/8"))
        }
    };
    if text == "*" {
        Ok(HostPattern::Any)
    } else if let Some(rest) = text.strip_prefix("**.").filter(|rest| !rest.contains('*')) {
        base(rest).map(HostPattern::Descendants)
    } else if let Some(rest) = text.strip_prefix("*.").filter(|rest| !rest.contains('*')) {
        base(rest).map(HostPattern::Children)
    } else if text.contains('*') && !text.contains('/') {
        let help = "write \"*.example.com\", \"**.example.com\", or a range such as 10.0.0.0/8";
        Err(Problem::new("a wildcard is the whole first label").help(help))
    } else if let Some(name) = text.strip_prefix('.').and_then(|rest| Name::parse(rest).ok()) {
        let help = format!("write \"**.{name}\" for the names below it, and a second rule for {name} itself");
        Err(Problem::new("a host does not start with a dot").help(help))
    } else if text.split_once('/').is_some_and(|(address, _)| address.parse::<IpAddr>().is_ok()) {
        range(text).map(HostPattern::Net)
    } else {
        host(text).map(HostPattern::from)
    }
}

/// A pattern that grants something, and so may not cover names that strangers can register.
pub(super) fn granting_pattern(text: &str) -> Result<HostPattern, Problem> {
    let pattern = pattern(text)?;
    let suffix = match &pattern {
        HostPattern::Exact(name) if name.as_str() == OWN_NAME => {
            return Err(Problem::new("the proxy answers for this name itself")
                .help("the machine's loopback is host.outgate.internal"));
        }
        HostPattern::Children(base) | HostPattern::Descendants(base) if is_public_suffix(base.as_str()) => {
            Some(base.to_string())
        }
        HostPattern::Descendants(base) => {
            TENANT_LABELS.iter().map(|label| format!("{label}.{base}")).find(|below| is_public_suffix(below))
        }
        _ => None,
    };
    match suffix {
        Some(suffix) => {
            Err(Problem::new(format!("`{pattern}` covers the public suffix {suffix}, where anyone can get a name"))
                .help(format!("name the hosts that you need, such as yours.{suffix}")))
        }
        None => Ok(pattern),
    }
}

fn is_public_suffix(name: &str) -> bool {
    // A child is looked up, since the list's own wildcards make suffixes of children and not of their parent.
    let child = format!("-.{name}");
    psl::suffix(child.as_bytes()).is_some_and(|suffix| suffix.is_known() && suffix.as_bytes().len() >= name.len())
}

/// An address or a CIDR range, with IPv4-mapped forms as IPv4.
pub(super) fn range(text: &str) -> Result<IpNet, Problem> {
    let problem = || Problem::new("expected an IP address or a range, such as 10.0.0.0/8");
    // ipnet alone would take 010.0.0.0, which other tools read as octal.
    let (address, prefix) = text.split_once('/').map_or((text, None), |(address, prefix)| (address, Some(prefix)));
    let address: IpAddr = address.parse().map_err(|_| problem())?;
    let net = match prefix {
        Some(prefix) => prefix.parse().ok().and_then(|prefix| IpNet::new(address, prefix).ok()).ok_or_else(problem)?,
        None => address.into(),
    };
    if net != net.trunc() {
        let help = format!("write {} for the range, or {address} for the one address", net.trunc());
        return Err(Problem::new(format!("`{net}` has bits set past its prefix")).help(help));
    }
    match (address, address.to_canonical()) {
        (IpAddr::V6(_), IpAddr::V4(mapped)) => {
            Ipv4Net::new(mapped, net.prefix_len().saturating_sub(96)).map(IpNet::V4).map_err(|_| problem())
        }
        _ => Ok(net),
    }
}

pub(super) fn port_range(text: &str) -> Result<(u16, u16), Problem> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let port = |text: &str| values::number::<u16>(1, u16::MAX.into())(text.trim()).ok();
    match (port(low), port(high)) {
        (Some(low), Some(high)) if low <= high => Ok((low, high)),
        (Some(low), Some(high)) => {
            Err(Problem::new("this port range runs backwards").help(format!("write \"{high}-{low}\"")))
        }
        _ => Err(Problem::new(format!("`{text}` is not a port"))
            .help("write a number from 1 to 65535, or a range such as \"8000-8010\"")),
    }
}
