//! Which hosts and ports a manifest opens. A refused name reaches neither the resolver nor an origin.

use outgate_tests::{Lab, Launch, Origin, Outgate, Request, allow, json};

/// Checks that CONNECT and plain HTTP give one verdict.
#[track_caller]
fn assert_refused(outgate: &Outgate, authority: &str, reason: &str) {
    eprintln!("asking for {authority}");
    outgate.client().connect(authority).assert_denied(reason);
    outgate.ask(Request::get(&format!("http://{authority}/"))).assert_denied(reason);
}

fn get(outgate: &Outgate, host: &str, origin: &Origin) -> u16 {
    outgate.ask(Request::get(&format!("http://{host}:{}/", origin.port()))).status
}

#[test]
fn an_allowed_host_is_reached_and_no_other() {
    let lab = Lab::new();
    let (ok, no) = (lab.https("ok.test"), lab.https("no.test"));
    let outgate = lab.serve(&allow(&[ok.rule("")]));

    assert_eq!(outgate.https(&ok).ask(ok.get("/")).text(), "hello");
    assert_refused(&outgate, &no.authority(), "host_not_allowed");

    outgate.event(json!({"kind": "connect", "decision": "deny", "host": "no.test", "port": no.port()}));
    outgate.event(json!({"kind": "request", "decision": "deny", "host": "no.test", "reason": "host_not_allowed"}));
    assert_eq!(lab.resolver.names(), ["ok.test"]);
    no.assert_untouched();
}

#[test]
fn an_empty_allowlist_denies_everything() {
    for manifest in ["version: 1\n", "version: 1\nnetwork: {}\n", "version: 1\nnetwork:\n  allow: []\n"] {
        let lab = Lab::new();
        let origin = lab.http("ok.test");
        let outgate = lab.serve(manifest);

        assert_refused(&outgate, &origin.authority(), "host_not_allowed");
        assert!(lab.resolver.names().is_empty());
        origin.assert_untouched();
    }
}

#[test]
fn a_denied_name_is_not_looked_up_to_try_the_address_rules() {
    let lab = Lab::new();
    let origin = lab.http("marker.no.test");
    let outgate = lab.serve(&allow(&[format!("{{host: 127.0.0.0/8, ports: [{}]}}", origin.port())]));

    assert_refused(&outgate, &origin.authority(), "host_not_allowed");
    assert!(lab.resolver.names().is_empty());
    assert_eq!(get(&outgate, "127.0.0.1", &origin), 200);
    assert!(lab.resolver.names().is_empty());
}

#[test]
fn a_rule_opens_only_its_ports() {
    let lab = Lab::new();
    let (web, other) = (lab.http("ok.test"), lab.http("ok.test"));
    let ranged = lab.http("ranged.test");
    let outgate = lab.serve(&allow(&[
        web.rule(""),
        "{host: default.test, addresses: [127.0.0.0/8]}".into(),
        format!("{{host: ranged.test, ports: ['{}-{}'], addresses: [127.0.0.0/8]}}", ranged.port() - 1, ranged.port()),
    ]));

    assert_refused(&outgate, &other.authority(), "port_not_allowed");
    assert_refused(&outgate, &format!("default.test:{}", other.port()), "port_not_allowed");
    assert_refused(&outgate, &format!("ranged.test:{}", ranged.port() + 1), "port_not_allowed");
    assert!(lab.resolver.names().is_empty());
    assert_eq!(get(&outgate, "ranged.test", &ranged), 200);
    other.assert_untouched();
}

#[test]
fn a_bad_port_is_an_error_and_never_wraps() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    let port = u32::from(origin.port());

    for port in ["0".into(), (port + 65_536).to_string(), format!("+{port}"), format!("{port}x"), format!("-{port}")] {
        eprintln!("port {port}");
        outgate.client().connect(&format!("ok.test:{port}")).assert_status(400);
        outgate.ask(Request::get(&format!("http://ok.test:{port}/"))).assert_status(400);
    }
    outgate.client().connect("ok.test").assert_status(400);
    origin.assert_untouched();
}

#[test]
fn wildcards_keep_to_label_boundaries_and_leave_out_the_apex() {
    let lab = Lab::new();
    let origin = lab.http("*");
    let rule = |host| format!("{{host: '{host}', ports: [{}], addresses: [127.0.0.0/8]}}", origin.port());
    let outgate = lab.serve(&allow(&[rule("*.ok.test"), rule("**.deep.test")]));

    for host in ["a.ok.test", "a.deep.test", "a.b.c.deep.test"] {
        assert_eq!(get(&outgate, host, &origin), 200, "{host}");
    }
    for host in ["notok.test", "a.notok.test", "a.ok.test.no.test", "ok.test", "a.b.ok.test", "deep.test"] {
        assert_refused(&outgate, &format!("{host}:{}", origin.port()), "host_not_allowed");
    }
    assert_eq!(lab.resolver.names(), ["a.b.c.deep.test", "a.deep.test", "a.ok.test"]);
}

#[test]
fn case_a_final_dot_and_unicode_spelling_make_no_difference() {
    let lab = Lab::new();
    let origin = lab.http("*");
    let rule = |host| format!("{{host: '{host}', ports: [{}], addresses: [127.0.0.0/8]}}", origin.port());
    let outgate = lab.serve(&(allow(&[rule("*.Ok.Test."), rule("bücher.test")]) + "  deny: [{host: no.ok.test}]\n"));

    for host in ["A.OK.TEST", "a.ok.test.", "xn--bcher-kva.test"] {
        assert_eq!(get(&outgate, host, &origin), 200, "{host}");
    }
    for host in ["NO.ok.test", "no.ok.test."] {
        assert_refused(&outgate, &format!("{host}:{}", origin.port()), "denied_by_rule");
    }
    assert_eq!(lab.resolver.names(), ["a.ok.test", "xn--bcher-kva.test"]);
}

#[test]
fn a_deny_beats_an_allow_on_every_port_and_is_named() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&(allow(&[origin.rule("")]) + "  deny: [{host: other.test}, {host: ok.test}]\n"));

    assert_refused(&outgate, &origin.authority(), "denied_by_rule");

    outgate.event(json!({"reason": "denied_by_rule", "rule": "deny[1]"}));
    assert!(lab.resolver.names().is_empty());
    origin.assert_untouched();
}

#[test]
fn a_name_rule_never_admits_an_address() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    for host in ["127.0.0.1", "[::ffff:127.0.0.1]", "[::1]", "localhost", "localhost."] {
        assert_refused(&outgate, &format!("{host}:{}", origin.port()), "host_not_allowed");
    }
    origin.assert_untouched();
}

#[test]
fn a_host_that_two_parsers_could_read_differently_is_refused() {
    let lab = Lab::new();
    let origin = lab.http("*");
    let port = origin.port();
    let outgate = lab.serve(&allow(&[
        format!("{{host: '**.ok.test', ports: [{port}], addresses: [127.0.0.0/8]}}"),
        format!("{{host: 127.0.0.0/8, ports: [{port}]}}"),
    ]));
    let long = format!("{}.ok.test", "a".repeat(64));
    let hosts = [
        "127.1",
        "2130706433",
        "0x7f000001",
        "0177.0.0.1",
        "[a.ok.test]",
        "no.test\0.ok.test",
        "no.test%00.ok.test",
        "no.test\\.ok.test",
        "a..ok.test",
        "a.ok.test..",
        &long,
    ];

    for host in hosts {
        eprintln!("host {host:?}");
        outgate.client().connect(&format!("{host}:{port}")).assert_status(400);
        outgate.ask(Request::get(&format!("http://{host}:{port}/"))).assert_status(400);
    }
    outgate.client().connect(&format!("no.test@a.ok.test:{port}")).assert_status(400);
    assert!(lab.resolver.names().is_empty());
    origin.assert_untouched();
}

#[test]
fn an_expired_rule_opens_nothing() {
    let lab = Lab::new();
    let (old, new) = (lab.http("old.test"), lab.http("new.test"));
    let outgate = lab
        .serve(&allow(&[old.rule("expires_at: 2001-01-01T00:00:00Z"), new.rule("expires_at: 2999-01-01T00:00:00Z")]));

    assert_refused(&outgate, &old.authority(), "expired");
    outgate.ask(new.get("/")).assert_status(200);
    old.assert_untouched();
}

#[test]
fn the_allow_flag_stands_in_for_a_manifest() {
    let lab = Lab::new();
    let (ok, no) = (lab.http("ok.test"), lab.http("no.test"));
    let outgate = Launch::new(&lab).args(&["--allow", &ok.address.to_string(), "--allow", "other.test"]).start();

    assert_eq!(get(&outgate, "127.0.0.1", &ok), 200);
    assert_refused(&outgate, &no.address.to_string(), "port_not_allowed");
    assert_refused(&outgate, &format!("other.test:{}", no.port()), "port_not_allowed");
    no.assert_untouched();
}
