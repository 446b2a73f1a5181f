//! A host that we accept has one spelling, and is the same host to a WHATWG URL parser.
#![no_main]

use std::net::IpAddr;

use outgate_policy::{Host, Name, Target};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(target) = Target::parse(text, Some(443)) {
        assert!(target.port != 0 && !text.contains('@'));
        assert_eq!(Target::parse(&target.to_string(), None), Ok(target));
    }
    let Ok(host) = Host::parse(text) else { return };
    let canonical = host.to_string();
    assert_eq!(Host::parse(&canonical).as_ref(), Ok(&host));
    assert_eq!(Host::parse(&text.to_ascii_uppercase()).as_ref(), Ok(&host));
    if let Host::Name(name) = &host {
        assert!(canonical.len() <= 253);
        assert!(canonical.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.')));
        assert_eq!(Name::from_labels(canonical.split('.').map(str::as_bytes)).as_ref(), Ok(name));
    }
    for theirs in [text, &canonical].into_iter().flat_map(url::Host::parse) {
        match theirs {
            url::Host::Domain(name) => assert_eq!(name.strip_suffix('.').unwrap_or(&name), canonical),
            url::Host::Ipv4(address) => assert_eq!(Host::Ip(address.into()), host),
            url::Host::Ipv6(address) => assert_eq!(Host::Ip(IpAddr::from(address).to_canonical()), host),
        }
    }
});
