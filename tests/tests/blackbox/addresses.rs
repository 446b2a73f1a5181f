//! What an allowed name may resolve to, and which address is then dialled. Loopback stands for every non-public
//! class here; the others are tested without a socket, in the policy crate.

use std::sync::OnceLock;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use outgate_tests::{Answer, Door, Lab, Origin, Request, allow, json};

/// A rule whose names may resolve to 127.0.0.1 and nowhere else on loopback.
fn narrow(origin: &Origin) -> String {
    format!("{{host: {}, ports: [{}], addresses: [127.0.0.1/32]}}", origin.name, origin.port())
}

/// A second origin on the same port, at 127.0.0.2.
fn twin(origin: &Origin) -> Origin {
    Origin::bind("twin.test", &format!("127.0.0.2:{}", origin.port()), None)
}

#[test]
fn a_private_address_is_opened_by_its_own_rule_only() {
    let lab = Lab::new();
    let (mirror, other) = (lab.http("mirror.test"), lab.http("ok.test"));
    let outgate = lab.serve(&allow(&[mirror.rule(""), format!("{{host: ok.test, ports: [{}]}}", other.port())]));

    outgate.ask(mirror.get("/")).assert_status(200);
    outgate.ask(other.get("/")).assert_denied("private_address");
    outgate.client().connect(&other.authority()).assert_denied("private_address");

    outgate.event(json!({"decision": "deny", "reason": "private_address", "host": "ok.test"}));
    other.assert_untouched();
}

#[test]
fn inspection_does_not_skip_the_address_check() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let outgate = lab.serve(&allow(&[format!("{{host: ok.test, ports: [{}], methods: [GET]}}", origin.port())]));

    let mut wire = outgate.client();
    let mut response = wire.connect(&origin.authority());
    if response.status == 200 {
        response = wire.tls("ok.test", &outgate.trust()).ask(origin.get("/"));
    }

    response.assert_denied("private_address");
    origin.assert_untouched();
}

#[test]
fn the_addresses_of_one_rule_do_not_serve_another_on_a_pooled_connection() {
    Door::each(|door, lab, origin| {
        let closed = format!("{{host: ok.test, ports: [{}], paths: ['/closed']}}", origin.port());
        let outgate = lab.serve(&allow(&[origin.rule("paths: ['/open']"), closed]));

        door.ask(&outgate, origin, origin.get("/open")).assert_status(200);
        door.ask(&outgate, origin, origin.get("/closed")).assert_denied("private_address");
        assert_eq!(origin.seen(), ["GET /open"]);
    });
}

#[test]
fn opening_private_ranges_leaves_loopback_closed() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let manifest = allow(&[format!("{{host: ok.test, ports: [{}]}}", origin.port())]);
    let outgate = lab.serve(&(manifest + "  block_private_ranges: false\n"));

    outgate.ask(origin.get("/")).assert_denied("private_address");
    origin.assert_untouched();
}

#[test]
fn an_ipv4_address_wrapped_in_ipv6_is_judged_unwrapped() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    lab.resolver.add("ok.test", &["::ffff:127.0.0.1"]);
    let outgate = lab.serve(&allow(&[format!("{{host: ok.test, ports: [{}]}}", origin.port())]));

    outgate.ask(origin.get("/")).assert_denied("private_address");
    origin.assert_untouched();
}

#[test]
fn from_a_mixed_answer_the_refused_addresses_are_dropped_and_recorded() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let twin = twin(&origin);
    lab.resolver.add("ok.test", &["127.0.0.2", "127.0.0.1"]);
    let mut outgate = lab.serve(&allow(&[narrow(&origin)]));

    for _ in 0..4 {
        outgate.tunnel(&origin).ask(origin.get("/")).assert_status(200);
    }

    twin.assert_untouched();
    outgate.stop();
    assert!(outgate.events.all().iter().any(|event| event.to_string().contains("127.0.0.2")));
}

#[test]
fn a_name_that_rebinds_is_dialled_only_where_it_was_vetted() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let twin = twin(&origin);
    let first_id = OnceLock::new();
    lab.resolver.on("ok.test", move |question| {
        let id = question.message.metadata.id;
        let first = question.kind == RecordType::A && *first_id.get_or_init(|| id) == id;
        Answer::addresses(&[if first { "127.0.0.1" } else { "127.0.0.2" }], 0)
    });
    let outgate = lab.serve(&allow(&[narrow(&origin).replace('}', ", protocol: tcp}")]));

    outgate.tunnel(&origin).ask(origin.get("/")).assert_status(200);
    assert_eq!(lab.resolver.count("ok.test", RecordType::A), 1);
    outgate_tests::eventually("the new address is refused", || {
        outgate.client().connect(&origin.authority()).reason() == Some("private_address")
    });
    twin.assert_untouched();
}

#[test]
fn a_denied_address_beats_the_range_that_allows_it() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let literal = format!("{{host: 127.0.0.0/8, ports: [{}]}}", origin.port());
    let outgate = lab.serve(&(allow(&[origin.rule(""), literal]) + "  deny: [{host: 127.0.0.1}]\n"));

    outgate.ask(origin.get("/")).assert_denied("denied_by_rule");
    for host in ["127.0.0.1", "[::ffff:127.0.0.1]"] {
        outgate.client().connect(&format!("{host}:{}", origin.port())).assert_denied("denied_by_rule");
    }
    outgate.event(json!({"host": "ok.test", "reason": "denied_by_rule", "rule": "deny[0]"}));
    origin.assert_untouched();
}

#[test]
fn an_alias_needs_no_rule_but_deny_rules_reach_it() {
    let lab = Lab::new();
    let (ok, hidden) = (lab.http("ok.test"), lab.http("hidden.test"));
    lab.resolver.set("ok.test", Answer::alias("edge.test"));
    lab.resolver.set("hidden.test", Answer::alias("no.test"));
    lab.resolver.set("no.test", Answer::alias("edge.test"));
    lab.resolver.add("edge.test", &["127.0.0.1"]);
    let outgate = lab.serve(&(allow(&[ok.rule(""), hidden.rule("")]) + "  deny: [{host: no.test}]\n"));

    outgate.ask(ok.get("/")).assert_status(200);
    outgate.ask(hidden.get("/")).assert_denied("denied_by_rule");
    outgate.client().connect(&format!("edge.test:{}", ok.port())).assert_denied("host_not_allowed");
    hidden.assert_untouched();
}

#[test]
fn a_dead_address_does_not_fail_a_name_that_has_a_live_one() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    lab.resolver.add("ok.test", &["::1", "127.0.0.3", "127.0.0.4", "127.0.0.1"]);
    let rule = format!("{{host: ok.test, ports: [{}], addresses: [127.0.0.0/8, '::1/128']}}", origin.port());
    let outgate = lab.serve(&allow(&[rule]));

    outgate.ask(origin.get("/")).assert_status(200);
    outgate.tunnel(&origin).ask(origin.get("/")).assert_status(200);
}

#[test]
fn a_resolver_that_fails_only_for_ipv6_does_not_fail_the_name() {
    for fault in [Answer::Code(ResponseCode::ServFail), Answer::Silence] {
        let lab = Lab::new();
        let origin = lab.http("ok.test");
        lab.resolver.on("ok.test", move |question| match question.kind {
            RecordType::A => Answer::addresses(&["127.0.0.1"], 60),
            _ => fault.clone(),
        });

        lab.serve(&allow(&[origin.rule("")])).ask(origin.get("/")).assert_status(200);
    }
}

#[test]
fn its_own_listeners_are_never_reachable_through_it() {
    let lab = Lab::new();
    lab.resolver.add("self.test", &["127.0.0.1"]);
    let outgate = lab.serve(&allow(&[
        "{host: 127.0.0.0/8, ports: ['1-65535']}",
        "{host: self.test, ports: ['1-65535'], addresses: [127.0.0.0/8]}",
    ]));

    for listener in ["proxy", "dns", "admin"] {
        for host in ["127.0.0.1", "[::ffff:127.0.0.1]", "self.test"] {
            let authority = format!("{host}:{}", outgate.address(listener).port());
            eprintln!("{listener} as {authority}");
            outgate.client().connect(&authority).assert_denied("self_address");
            outgate.ask(Request::get(&format!("http://{authority}/metrics"))).assert_denied("self_address");
        }
    }
}

#[test]
fn the_alias_for_this_machine_opens_only_its_ports() {
    let lab = Lab::new();
    let [model, other] = [(); 2].map(|()| Origin::bind("host.outgate.internal", "127.0.0.1:0", None));
    let outgate = lab.serve(&allow(&[format!("{{host: host.outgate.internal, ports: [{}]}}", model.port())]));

    outgate.ask(model.get("/")).assert_status(200);
    outgate.ask(other.get("/")).assert_denied("port_not_allowed");
    assert!(lab.resolver.names().is_empty());
    other.assert_untouched();
}

#[test]
fn the_addresses_of_a_rule_for_one_protocol_do_not_serve_another() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let public_tls = format!("{{host: ok.test, ports: [{}], protocol: https}}", origin.port());
    let outgate = lab.serve(&allow(&[origin.rule("protocol: http"), public_tls]));

    assert!(outgate.tunnel(&origin).try_tls("ok.test", lab.ca.trust().client(&[])).is_err());

    outgate.event(json!({"decision": "deny", "host": "ok.test"}));
}

#[test]
fn a_failed_look_up_is_not_made_good_by_an_unvetted_one() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    lab.resolver.set("ok.test", Answer::Code(ResponseCode::ServFail));
    let outgate = lab.serve(&allow(&[format!("{{host: ok.test, ports: [{}]}}", origin.port())]));

    outgate.client().connect(&origin.authority()).assert_status(502);
    lab.resolver.add("ok.test", &["127.0.0.1"]);
    outgate_tests::eventually("the address is refused", || {
        outgate.client().connect(&origin.authority()).reason() == Some("private_address")
    });
    origin.assert_untouched();
}

#[test]
fn a_name_whose_alias_rotates_between_addresses_is_reached_at_each() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let twin = twin(&origin);
    lab.resolver.set("ok.test", Answer::alias("edge.cdn.test"));
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    for (address, server) in [("127.0.0.1", &origin), ("127.0.0.2", &twin)] {
        lab.resolver.set("edge.cdn.test", Answer::addresses(&[address], 0));
        outgate_tests::eventually("the address of the moment is dialled", || {
            outgate.tunnel(&origin).ask(origin.get("/").header("Connection", "close")).assert_status(200);
            !server.seen().is_empty()
        });
    }
}

#[test]
fn its_resolver_is_no_destination_for_a_client() {
    let lab = Lab::new();
    let outgate = lab.serve(&allow(&[lab.http("ok.test").rule("")]));
    let resolver = lab.resolver.address;

    outgate.client().connect(&resolver.to_string()).assert_denied("host_not_allowed");
    assert_eq!(outgate.client().socks(&resolver.ip().to_string(), resolver.port()), 2);
}
