//! SOCKS5 on the proxy port gets the same verdicts as CONNECT.

use outgate_tests::{Lab, allow, json};

const NOT_ALLOWED: u8 = 2;

#[test]
fn a_tcp_rule_is_reached_by_name_and_recorded() {
    let lab = Lab::new();
    let origin = lab.http("db.test");
    origin.on_wire(|mut wire| _ = wire.send("ready").expect("query").send("rows"));
    let outgate = lab.serve(&allow(&[origin.rule("protocol: tcp")]));

    let mut wire = outgate.client();
    assert_eq!(wire.socks("DB.test.", origin.port()), 0);

    wire.expect("ready").send("query").expect("rows").assert_closed();
    let event = outgate.event(json!({"kind": "connect", "decision": "allow", "host": "db.test"}));
    assert!(event["via"].as_str().unwrap().starts_with("socks"));
}

#[test]
fn refusals_are_those_of_connect() {
    let lab = Lab::new();
    let (origin, inside) = (lab.http("ok.test"), lab.http("inside.test"));
    let port = origin.port();
    let outgate = lab.serve(&allow(&[origin.rule(""), format!("{{host: inside.test, ports: [{}]}}", inside.port())]));
    let cases = [
        ("no.test", port, "host_not_allowed"),
        ("ok.test", inside.port(), "port_not_allowed"),
        ("127.0.0.1", port, "host_not_allowed"),
        ("::1", port, "host_not_allowed"),
        ("inside.test", inside.port(), "private_address"),
    ];

    for (host, port, reason) in cases {
        let mut wire = outgate.client();
        assert_eq!(wire.socks(host, port), NOT_ALLOWED, "{host}");
        wire.assert_closed();
        outgate.event(json!({"decision": "deny", "reason": reason, "port": port}));
    }
    for host in ["no.test\0.ok.test", "ok.test\0", "ok.test\r\n", "127.1", ""] {
        assert_ne!(outgate.client().socks(host, port), 0, "{host:?}");
    }

    outgate.event(json!({"reason": "invalid_host"}));
    assert_eq!(lab.resolver.names(), ["inside.test"]);
    origin.assert_untouched();
    inside.assert_untouched();
}

#[test]
fn the_server_name_is_checked_as_in_connect() {
    let lab = Lab::new();
    let origin = lab.origin("ok.test", Some(lab.ca.server("no.test", &[])));
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    let mut wire = outgate.client();
    assert_eq!(wire.socks("ok.test", origin.port()), 0);

    assert!(wire.try_tls("no.test", lab.ca.trust().client(&[])).is_err());
    outgate.event(json!({"reason": "sni_mismatch"}));
}

#[test]
fn a_client_may_send_everything_at_once_or_byte_by_byte() {
    let lab = Lab::new();
    let origin = lab.echo("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("protocol: tcp")]));
    let bytes = [&[5, 2, 1, 0, 5, 1, 0, 3, 7][..], b"ok.test", &origin.port().to_be_bytes(), b"early"].concat();

    for size in [bytes.len(), 1] {
        let mut wire = outgate.client();
        bytes.chunks(size).for_each(|piece| _ = wire.send(piece));
        wire.expect([5, 0, 5, 0, 0, 1]).take(6);
        wire.expect("early");
    }
}

#[test]
fn only_version_5_and_its_connect_command_are_served() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[format!("{{host: 127.0.0.1, ports: [{}], protocol: tcp}}", origin.port())]));
    let port = origin.port().to_be_bytes();

    for bind_or_udp in [2, 3] {
        let mut wire = outgate.client();
        wire.send([5, 1, 0]).expect([5, 0]).send([5, bind_or_udp, 0, 1, 127, 0, 0, 1, port[0], port[1]]).expect([5, 7]);
    }
    outgate.client().send([5, 1, 1]).expect([5, 0xff]).assert_closed();
    outgate.client().send([4, 1, port[0], port[1], 127, 0, 0, 1, 0]).rest();

    origin.assert_untouched();
}

#[test]
fn an_upstream_failure_is_not_reported_as_a_refusal() {
    let lab = Lab::new();
    let origin = lab.http("closed.test");
    lab.resolver.add("closed.test", &["127.0.0.9"]);
    let outgate = lab.serve(&allow(&[origin.rule("protocol: tcp")]));

    assert_eq!(outgate.client().socks("closed.test", origin.port()), 5);

    outgate.event(json!({"decision": "error", "error": "connection_refused"}));
}
