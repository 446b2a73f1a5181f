//! CONNECT without decryption: the first bytes must name the host that was judged, and then all pass unchanged.

use outgate_tests::{Journal, Lab, Origin, Request, allow, eventually, json};
use rustls::client::{EchGreaseConfig, EchMode};
use rustls::crypto::aws_lc_rs;
use rustls::crypto::hpke::Hpke;

/// Checks that no connection to the sink brought a byte. Whether it was dialled at all is left to outgate.
#[track_caller]
fn assert_nothing_passed(sink: &Origin, received: &Journal<Vec<u8>>) {
    outgate_tests::Wire::dial(sink.address).send("probe");
    received.find("the probe", |bytes| bytes == b"probe");
    eventually("every connection has ended", || received.all().len() == sink.connections.all().len());
    assert_eq!(received.all().concat(), b"probe");
}

#[test]
fn a_tunnel_is_not_decrypted_and_is_recorded_at_both_ends() {
    let lab = Lab::new();
    let origin = lab.http2("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    let mut wire = outgate.tunnel(&origin).tls("ok.test", &lab.ca.trust());
    assert_eq!(wire.ask(origin.request("DELETE", "/anything")).text(), "hello");
    let opened = outgate.event(json!({"kind": "connect", "via": "connect", "decision": "allow", "rule": "allow[0]"}));
    drop(wire);

    let closed = outgate.event(json!({"kind": "close", "host": "ok.test", "port": origin.port()}));
    assert_eq!(opened["client"], closed["client"]);
    assert!(opened["address"].as_str().unwrap().starts_with("127.0.0.1"));
    assert!(closed["duration_ms"].is_number());
    assert_eq!(outgate.count(json!({"kind": "request"})), 0);
}

#[test]
fn a_server_name_other_than_the_target_closes_the_tunnel() {
    let lab = Lab::new();
    let (origin, received) = lab.sink("ok.test");
    let also_allowed = format!("{{host: also.test, ports: [{}]}}", origin.port());
    let mut outgate = lab.serve(&allow(&[origin.rule(""), also_allowed]));

    // The last has no server name at all.
    for name in ["no.test", "also.test", "ok.test.no.test", "127.0.0.1"] {
        outgate.tunnel(&origin).send(lab.ca.trust().hello(name)).rest();
    }

    assert_nothing_passed(&origin, &received);
    outgate.stop();
    let denial = json!({"decision": "deny", "reason": "sni_mismatch", "host": "ok.test"});
    assert_eq!(outgate.count(denial.clone()), 4);
    assert!(outgate.event(denial).to_string().contains("no.test"), "the event names both hosts");
}

#[test]
fn a_hello_is_judged_whole_however_it_is_cut() {
    let lab = Lab::new();
    let (origin, received) = lab.sink("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    let in_small_records = |name| -> Vec<u8> {
        let record = |piece: &[u8]| [&[22, 3, 1, 0, u8::try_from(piece.len()).unwrap()], piece].concat();
        lab.ca.trust().hello(name)[5..].chunks(7).flat_map(record).collect()
    };

    outgate.tunnel(&origin).send(in_small_records("no.test")).rest();
    outgate.event(json!({"reason": "sni_mismatch"}));
    assert_nothing_passed(&origin, &received);

    let hello = in_small_records("ok.test");
    let mut wire = outgate.tunnel(&origin);
    for piece in hello.chunks(3) {
        wire.send(piece);
    }
    wire.finish();
    received.find("the hello, unchanged", |bytes| *bytes == hello);
}

#[test]
fn bytes_sent_along_with_connect_are_judged_and_kept() {
    let lab = Lab::new();
    let (origin, received) = lab.sink("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    let connect = Request::new("CONNECT", &origin.authority()).bytes();

    outgate.client().send([connect.clone(), lab.ca.trust().hello("no.test")].concat()).rest();
    assert_nothing_passed(&origin, &received);

    let hello = lab.ca.trust().hello("ok.test");
    let mut wire = outgate.client();
    wire.send([connect, hello.clone()].concat()).head().assert_status(200);
    wire.finish();
    received.find("the hello, unchanged", |bytes| *bytes == hello);
}

#[test]
fn bytes_sent_along_with_a_refused_connect_are_not_read_as_a_request() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    let mut wire = outgate.client();
    wire.send([Request::new("CONNECT", "no.test:443").bytes(), origin.get("/").bytes()].concat());

    wire.response().assert_denied("host_not_allowed");
    wire.assert_closed();
    origin.assert_untouched();
}

#[test]
fn connect_works_in_http_1_0_with_no_host_header() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    let mut wire = outgate.client();
    wire.send(format!("CONNECT {} HTTP/1.0\r\n\r\n", origin.authority())).head().assert_status(200);

    wire.into_tunnel().tls("ok.test", &lab.ca.trust()).ask(origin.get("/")).assert_status(200);
}

#[test]
fn a_decoy_encrypted_hello_passes_on_its_outer_name() {
    for keys in ["", "inspect: true"] {
        let lab = Lab::new();
        let origin = lab.https("ok.test");
        let outgate = lab.serve(&allow(&[origin.rule(keys)]));
        let suite = aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_128;
        let decoy = EchMode::Grease(EchGreaseConfig::new(suite, suite.generate_key_pair().unwrap().0));
        let builder = rustls::ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config = builder.with_ech(decoy).unwrap().with_root_certificates(outgate.trust_both().0);

        let mut wire = outgate.tunnel(&origin).try_tls("ok.test", config.with_no_client_auth()).unwrap();

        wire.ask(origin.get("/")).assert_status(200);
    }
}

#[test]
fn what_is_neither_tls_nor_http_needs_a_tcp_rule() {
    let lab = Lab::new();
    let (origin, received) = lab.sink("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    for bytes in [&b"SSH-2.0-OpenSSH_9.2\r\n"[..], &[0, 0, 0, 8, 4, 210, 22, 47], &[22, 3, 1, 0, 4, 1, 0, 0, 0]] {
        outgate.tunnel(&origin).send(bytes).rest();
    }

    outgate.event(json!({"decision": "deny", "reason": "protocol_not_allowed", "host": "ok.test"}));
    assert_nothing_passed(&origin, &received);
}

#[test]
fn a_protocol_key_admits_that_protocol_alone() {
    let lab = Lab::new();
    let (secure, clear) = (lab.sink("secure.test"), lab.sink("clear.test"));
    let outgate = lab.serve(&allow(&[secure.0.rule("protocol: https"), clear.0.rule("protocol: http")]));

    outgate.ask(secure.0.get("/")).assert_denied("protocol_not_allowed");
    outgate.tunnel(&secure.0).send(secure.0.get("/").header("Connection", "close").origin_form().bytes()).rest();
    outgate.tunnel(&clear.0).send(lab.ca.trust().hello("clear.test")).rest();

    outgate.event(json!({"reason": "protocol_not_allowed", "host": "clear.test"}));
    assert_nothing_passed(&secure.0, &secure.1);
    assert_nothing_passed(&clear.0, &clear.1);
}

#[test]
fn every_cleartext_request_in_a_tunnel_must_name_its_host() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    let mut wire = outgate.tunnel(&origin);
    wire.ask(origin.get("/first")).assert_status(200);
    wire.ask(origin.get("/second").host("no.test")).assert_denied("host_mismatch");

    assert_eq!(origin.seen(), ["GET /first"]);
}

#[test]
fn a_tcp_rule_lets_the_server_speak_first() {
    let lab = Lab::new();
    let origin = lab.http("db.test");
    origin.on_wire(|mut wire| {
        wire.send("220 ready\r\n").expect("QUIT\r\n").send("221 bye\r\n");
    });
    let outgate = lab.serve(&allow(&[origin.rule("protocol: tcp")]));

    outgate.tunnel(&origin).expect("220 ready\r\n").send("QUIT\r\n").expect("221 bye\r\n").assert_closed();

    outgate.event(json!({"kind": "close", "bytes_up": 6, "bytes_down": 20}));
}

#[test]
fn a_tcp_rule_does_not_lift_a_deny_that_needs_to_see_inside() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let manifest = allow(&[origin.rule("protocol: tcp")]) + "  deny: [{host: ok.test, methods: [DELETE]}]\n";
    lab.write("outgate.yaml", &manifest);
    // Refusing the pair outright is as safe as enforcing it.
    if lab.run(&["check", "outgate.yaml"]).code == Some(1) {
        lab.launch(&manifest).refused();
        return;
    }
    let outgate = lab.serve(&manifest);

    let mut wire = outgate.client();
    if wire.connect(&origin.authority()).status == 200 {
        wire.try_ask(origin.request("DELETE", "/")).ok();
    }

    outgate.event(json!({"decision": "deny", "host": "ok.test"}));
    assert!(origin.seen().is_empty());
}

#[test]
fn either_side_may_close_its_half_and_go_on_reading() {
    let lab = Lab::new();
    let (counter, speaker) = (lab.http("counter.test"), lab.http("speaker.test"));
    counter.on_wire(|mut wire| {
        let count = wire.rest().len();
        wire.send(count.to_string());
    });
    let heard = Journal::default();
    let journal = heard.clone();
    speaker.on_wire(move |mut wire| {
        wire.send("over").finish();
        journal.push(wire.rest());
    });
    let outgate = lab.serve(&allow(&[counter.rule("protocol: tcp"), speaker.rule("protocol: tcp")]));

    let mut wire = outgate.tunnel(&counter);
    wire.send(vec![7; 3_000_000]).finish();
    assert_eq!(wire.rest(), b"3000000");

    let mut wire = outgate.tunnel(&speaker);
    assert_eq!(wire.rest(), b"over");
    wire.send("and out").finish();
    heard.find("the client's last words", |bytes| bytes == b"and out");
}

#[test]
fn tunnels_side_by_side_never_get_each_others_bytes() {
    let lab = Lab::new();
    let origin = lab.echo("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("protocol: tcp")]));

    std::thread::scope(|scope| {
        for client in 0..16 {
            let (outgate, origin) = (&outgate, &origin);
            scope.spawn(move || {
                for round in 0..10 {
                    let bytes: Vec<u8> = (0..=250).map(|byte| byte ^ (client * 16 + round)).collect();
                    let bytes = bytes.repeat(1 + 20 * usize::from(round));
                    // Left with bytes in flight, so that a relay which reuses its pipes must empty them.
                    outgate.tunnel(origin).send(&bytes).expect(&bytes).send(&bytes);
                }
            });
        }
    });
}

#[test]
fn a_thousand_tunnels_are_open_at_once_under_the_default_limits() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("protocol: tcp")]));
    // Raised only now, so that outgate has to see to its own limit.
    let raised = rustix::process::Rlimit { current: limit.maximum, ..limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();

    let mut wires: Vec<_> = (0..1000).map(|_| outgate.tunnel(&origin)).collect();

    assert!(outgate.metric("outgate_connections_open", &[]) >= 1000.0);
    for wire in &mut wires {
        wire.ask(origin.get("/")).assert_status(200);
    }
    drop(wires);
    eventually("all are closed", || outgate.metric("outgate_connections_open", &[]) == 0.0);
}

/// A limit that docs/threat-model.md states.
#[test]
fn only_the_first_hello_of_an_undecrypted_tunnel_is_read() {
    let lab = Lab::new();
    let origin = lab.echo("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    let mut wire = outgate.tunnel(&origin);

    for hello in ["ok.test", "no.test"].map(|name| lab.ca.trust().hello(name)) {
        wire.send(&hello).expect(&hello);
    }
}

/// Another, with its remedy.
#[test]
fn the_host_inside_tls_is_seen_only_under_inspect() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let fronted = || origin.get("/").host("no.test");

    lab.serve(&allow(&[origin.rule("")])).https(&origin).ask(fronted()).assert_status(200);
    lab.serve(&allow(&[origin.rule("inspect: true")])).https(&origin).ask(fronted()).assert_denied("host_mismatch");

    assert_eq!(origin.seen().len(), 1);
    assert_eq!(origin.last().headers.get("host"), Some("no.test"));
}
