//! When TLS is decrypted, and how both of its legs are verified.

use outgate_tests::{Authority, Door, Lab, Origin, Request, allow, json};

#[test]
fn only_what_needs_to_be_seen_is_decrypted() {
    let cases = [
        ("", "", false),
        ("protocol: https", "", false),
        ("", "  deny: [{host: other.test, methods: [POST]}]\n", false),
        ("methods: [GET]", "", true),
        ("paths: ['/**']", "", true),
        ("preset: npm", "", true),
        ("inspect: true", "", true),
        ("", "  inspect: all\n", true),
        ("", "  strip_headers: [Cookie]\n", true),
        ("", "  deny: [{host: ok.test, methods: [POST]}]\n", true),
    ];
    for (keys, more, decrypted) in cases {
        eprintln!("keys {keys:?}, more {more:?}");
        let lab = Lab::new();
        let origin = lab.https("ok.test");
        let outgate = lab.serve(&(allow(&[origin.rule(keys)]) + more));

        let signer = if decrypted { outgate.trust() } else { lab.ca.trust() };

        outgate.tunnel(&origin).tls("ok.test", &signer).ask(origin.get("/left-pad")).assert_status(200);
    }
}

#[test]
fn an_http2_origin_is_spoken_to_in_http2() {
    let lab = Lab::new();
    let origin = lab.http2("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));

    outgate.http2(&origin).ask(origin.get("/")).assert_status(200);

    assert!(origin.last().http2);
}

#[test]
fn a_client_with_tls_1_2_or_no_alpn_is_served() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let old = builder.with_protocol_versions(&[&rustls::version::TLS12]).unwrap();

    let config = old.with_root_certificates(outgate.trust().0).with_no_client_auth();

    outgate.tunnel(&origin).try_tls("ok.test", config).unwrap().ask(origin.get("/")).assert_status(200);
}

#[test]
fn any_valid_host_or_address_gets_a_certificate() {
    let lab = Lab::new();
    let long = format!("{0}.{0}.{0}.test", "a".repeat(63));
    let origins = [&long, "under_score.test", "xn--bcher-kva.test", "single"].map(|name| lab.https(name));
    let literal = Origin::bind("127.0.0.1", "127.0.0.1:0", Some(lab.ca.server("127.0.0.1", &[])));
    let mut rules = origins.each_ref().map(|origin| origin.rule("")).to_vec();
    rules.push(format!("{{host: 127.0.0.1, ports: [{}]}}", literal.port()));
    let outgate = lab.serve(&(allow(&rules) + "  inspect: all\n"));

    for origin in origins.iter().chain([&literal]) {
        outgate.tunnel(origin).tls(&origin.name, &outgate.trust()).ask(origin.get("/")).assert_status(200);
    }
}

#[test]
fn no_certificate_is_made_for_another_name_than_the_target() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));

    assert!(outgate.tunnel(&origin).try_tls("no.test", outgate.trust().client(&[])).is_err());

    outgate.event(json!({"decision": "deny", "reason": "sni_mismatch"}));
    assert!(origin.seen().is_empty());
}

#[test]
fn an_origin_with_a_bad_certificate_is_told_nothing() {
    let lab = Lab::new();
    let certificates = [
        ("stranger.test", Authority::default().issue("stranger.test", |_| ())),
        ("misnamed.test", lab.ca.issue("other.test", |_| ())),
        ("expired.test", lab.ca.issue("expired.test", |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1))),
    ];
    let origins = certificates.map(|(name, issued)| lab.origin(name, Some(Authority::server_with(&issued, &[]))));
    let outgate = lab.serve(&allow(&origins.each_ref().map(|origin| origin.rule("inspect: true"))));

    for origin in &origins {
        for door in [Door::HTTPS, Door::HTTP2] {
            let response = door.ask(&outgate, origin, origin.get("/"));
            assert_eq!(response.assert_status(502).reason(), None);
            assert!(response.headers.get("proxy-status").unwrap().contains("error=tls_certificate_error"));
        }
        outgate.event(json!({"decision": "error", "error": "tls_certificate_error", "host": origin.name}));
        assert!(origin.seen().is_empty());
    }
}

#[test]
fn a_connection_verified_for_one_name_is_not_reused_for_another() {
    let lab = Lab::new();
    let origin = lab.http2("ok.test");
    lab.resolver.add("also.test", &["127.0.0.1"]);
    let also = origin.rule("inspect: true").replace("ok.test", "also.test");
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true"), also]));
    let authority = format!("also.test:{}", origin.port());

    outgate.https(&origin).ask(origin.get("/")).assert_status(200);
    let mut wire = outgate.client();
    wire.connect(&authority).assert_status(200);

    wire.tls("also.test", &outgate.trust()).ask(Request::get(&format!("https://{authority}/"))).assert_status(502);
    assert_eq!(origin.seen(), ["GET /"]);
}

#[test]
fn an_origin_is_not_trusted_for_being_signed_by_outgates_own_ca() {
    let lab = Lab::new();
    let ours = Authority::default();
    lab.write("ca/ca.pem", ours.pem());
    lab.write("ca/ca.key", ours.key_pem());
    let origin = lab.origin("ok.test", Some(ours.server("ok.test", &[])));
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));

    outgate.https(&origin).ask(origin.get("/")).assert_status(502);

    assert!(origin.seen().is_empty());
}

#[test]
fn a_client_that_rejects_the_ca_is_recorded_with_the_remedy() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));

    assert!(outgate.tunnel(&origin).try_tls("ok.test", lab.ca.trust().client(&[])).is_err());

    let event = outgate.event(json!({"decision": "error", "error": "client_rejected_ca", "host": "ok.test"}));
    let remedy = event["detail"].as_str().unwrap();
    assert!(remedy.contains("bundle.pem") || remedy.contains("outgate env"), "{remedy}");
}
