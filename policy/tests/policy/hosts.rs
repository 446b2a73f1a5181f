//! One spelling for each host, and none that two parsers could read differently.

use outgate_policy::{Host, Name, Target};

use crate::ask::*;

#[test]
fn spellings_of_a_host_are_one_host() {
    for (text, canonical) in [
        ("OK.Test.", "ok.test"),
        ("BÜCHER.test", "xn--bcher-kva.test"),
        ("XN--BCHER-KVA.test", "xn--bcher-kva.test"),
        ("ｏｋ.test", "ok.test"),
        ("_sip._tcp.r3---sn-a.test", "_sip._tcp.r3---sn-a.test"),
        ("localhost.", "localhost"),
        ("[2001:DB8:0::1]", "2001:db8::1"),
        ("[::ffff:10.0.0.1]", "10.0.0.1"),
        ("1.2.3.4.test", "1.2.3.4.test"),
    ] {
        assert_eq!(Host::parse(text).unwrap().to_string(), canonical);
    }
}

#[test]
fn what_parsers_disagree_on_is_refused() {
    let numbers = [
        "127.1",
        "2130706433",
        "0x7f000001",
        "0",
        "0x",
        "0177.0.0.1",
        "1.2.3.256",
        "1.2.3.4.",
        "a.0x1",
        "１２７.0.0.1",
    ];
    let bytes = [
        "no.test\0.ok.test",
        "ok.test\r",
        "no.test%00.ok.test",
        "u@ok.test",
        "ok.test/",
        "ok test",
        "*.test",
        "ü/.test",
    ];
    let shapes = [
        "",
        ".",
        "ok..test",
        "ok.test..",
        ".ok.test",
        "ok。test",
        "ok\u{2024}test",
        "[no.test]",
        "[1.2.3.4]",
        "[::1",
        "fe80::1%eth0",
    ];
    let long = [format!("{}.test", "a".repeat(64)), "abc.".repeat(63) + "test"];
    for text in numbers.into_iter().chain(bytes).chain(shapes).chain(long.iter().map(String::as_str)) {
        assert!(Host::parse(text).is_err(), "{text:?}");
    }
    assert!(Host::parse(&format!("{}.test", "a".repeat(63))).is_ok());
    assert!(Host::parse(&("abc.".repeat(62) + "tests")).is_ok());
}

#[test]
fn a_dns_label_cannot_hold_a_dot() {
    let name = |labels: &[&str]| Name::from_labels(labels.iter().map(|label| label.as_bytes()));
    assert_eq!(name(&["OK", "test"]), Name::parse("ok.test"));
    for labels in [&["ok.test"][..], &["a\0", "test"], &["ü", "test"], &[]] {
        assert!(name(labels).is_err(), "{labels:?}");
    }
}

#[test]
fn ports_never_wrap() {
    assert_eq!(Target::parse("[::1]:65535", None).unwrap().to_string(), "[::1]:65535");
    assert_eq!(Target::parse("[::1]", Some(80)).unwrap().port, 80);
    for text in
        ["ok.test:0", "ok.test:65979", "ok.test:+443", "ok.test:", "ok.test:1:2", "u:p@ok.test", "::1", "[::1]443"]
    {
        assert!(Target::parse(text, Some(443)).is_err(), "{text}");
    }
    assert!(Target::parse("ok.test", None).is_err());
}

#[test]
fn wildcards_keep_to_label_boundaries() {
    let (one, any) = (allow("{host: '*.ok.test'}"), allow("{host: '**.ok.test'}"));
    for (host, by_one, by_any) in [
        ("a.ok.test", true, true),
        ("a.b.ok.test", false, true),
        ("ok.test", false, false),
        ("notok.test", false, false),
        ("ok.test.no.test", false, false),
    ] {
        for (policy, expected) in [(&one, by_one), (&any, by_any)] {
            assert_eq!(connect(policy, host).is_ok(), expected, "{host}");
            assert_eq!(policy.allow_rules()[0].host.matches(&target(host).host), expected, "{host}");
        }
    }
}

#[test]
fn no_wildcard_matches_an_address_or_our_own_names() {
    let everything = load(&network("mode: public_lookup, allow: [{host: '*'}, {host: '**.internal'}]"));
    assert_eq!(word(connect(&everything, "other.internal")), "allow");
    for host in ["8.8.8.8", "host.outgate.internal", "outgate.internal"] {
        assert_eq!(word(connect(&everything, host)), "host_not_allowed");
    }
}
