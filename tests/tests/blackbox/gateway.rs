//! A gateway knows each client's tenant, and keeps its tenants apart.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::RecordType;
use outgate_tests::{Answer, Authority, Lab, Launch, Origin, Outgate, Request, Response, Wire, allow};
use outgate_tests::{ask_tcp, eventually, json, query};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Every tenant's password is `secret`, but for the tests of passwords.
pub(super) const LOGIN: &str = "password_sha256: [2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b]";

pub(super) fn manifest(clients: &str, origins: &[&Origin]) -> String {
    let rules: Vec<_> = origins.iter().map(|origin| origin.rule("")).collect();
    format!("identity:\n  clients: {{{clients}}}\n{}", allow(&rules))
}

pub(super) fn gateway<'a>(lab: &'a Lab, tenants: &[(&str, String)]) -> Launch<'a> {
    for (name, manifest) in tenants {
        lab.write(&format!("tenants/{name}.yaml"), manifest);
    }
    Launch::new(lab).flag("--manifest", lab.path("tenants"))
}

fn with_login(login: &str, request: Request) -> Request {
    request.header("Proxy-Authorization", &format!("Basic {}", STANDARD.encode(login)))
}

pub(super) fn by(tenant: &str, request: Request) -> Request {
    with_login(&format!("{tenant}:secret"), request)
}

pub(super) fn connect(tenant: &str, origin: &Origin) -> Request {
    by(tenant, Request::new("CONNECT", &origin.authority()))
}

pub(super) fn from(source: &str, outgate: &Outgate, listener: &str) -> Wire {
    Wire::try_dial(Some(source.parse().unwrap()), outgate.address(listener)).unwrap()
}

fn look_up(source: &str, outgate: &Outgate, name: &str) -> Message {
    let socket = std::net::UdpSocket::bind((source, 0)).unwrap();
    socket.set_read_timeout(Some(outgate_tests::PATIENCE)).unwrap();
    socket.send_to(&query(name, RecordType::A).to_vec().unwrap(), outgate.address("dns")).unwrap();
    let mut reply = [0; 1500];
    let length = socket.recv(&mut reply).unwrap();
    let (udp, tcp) = (&reply[..length], ask_tcp(&mut from(source, outgate, "dns"), &query(name, RecordType::A)));
    assert_eq!(Message::from_vec(udp).unwrap().metadata.response_code, tcp.metadata.response_code);
    tcp
}

#[test]
fn a_login_picks_the_tenant_for_each_request_on_a_connection() {
    let lab = Lab::new();
    let (red, blue) = (lab.http("red.test"), lab.http("blue.test"));
    let outgate = gateway(&lab, &[("red", manifest(LOGIN, &[&red])), ("blue", manifest(LOGIN, &[&blue]))]).start();
    let mut client = outgate.client();

    client.ask(by("red", red.get("/red"))).assert_status(200);
    client.ask(by("blue", red.get("/blue"))).assert_denied("host_not_allowed");
    client.ask(by("blue", blue.get("/blue"))).assert_status(200);
    client.ask(blue.get("/nobody")).assert_denied("unknown_client");

    assert_eq!((red.seen(), blue.seen()), (vec!["GET /red".to_owned()], vec!["GET /blue".to_owned()]));
    assert_eq!(red.last().headers.get("proxy-authorization"), None);
    outgate.event(json!({"tenant": "blue", "host": "red.test", "decision": "deny"}));
    outgate.event(json!({"tenant": "red", "host": "red.test", "decision": "allow"}));
}

#[test]
fn an_unknown_client_is_challenged_and_may_try_again_on_the_same_socket() {
    let lab = Lab::new();
    let origin = lab.echo("ok.test");
    let rules = allow(&[origin.rule("protocol: tcp")]);
    let other = format!("identity: {{clients: {{password_sha256: [\"{}\"]}}}}\n{rules}", "ab".repeat(32));
    let red = format!("identity: {{clients: {{{LOGIN}}}}}\n{rules}");
    let mut outgate = gateway(&lab, &[("red", red), ("other", other), ("nameless", rules)]).start();
    let (mut client, bare) = (outgate.client(), Request::new("CONNECT", &origin.authority()));

    let challenge = client.ask(bare.clone());
    assert!(challenge.assert_denied("unknown_client").headers.get("proxy-authenticate").unwrap().starts_with("Basic"));
    for login in ["red:wrong-canary", "red:", ":secret", "other:secret", "nameless:secret", "nobody:secret", "red"] {
        client.ask(with_login(login, bare.clone())).assert_denied("unknown_client");
    }
    assert!(lab.resolver.names().is_empty());
    origin.assert_untouched();

    client.ask(connect("red", &origin)).assert_status(200);
    client.send("ping").expect("ping");
    drop(client);
    outgate.stop();
    assert_eq!(outgate.count(json!({"reason": "unknown_client", "host": "ok.test", "tenant": null})), 8);
    assert!(!format!("{:?}{}", outgate.events.all(), outgate.stderr()).contains("wrong-canary"));
}

#[test]
fn socks_takes_the_same_login() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = gateway(&lab, &[("red", manifest(LOGIN, &[&origin])), ("tan", manifest(LOGIN, &[]))]).start();
    let reply = |tenant: &str, password: &str| {
        let mut wire = outgate.client();
        wire.send([5, 1, 2]).expect([5, 2]);
        wire.send([&[1, 3], tenant.as_bytes(), &[6], password.as_bytes()].concat()).expect([1, 0]);
        wire.send([&[5, 1, 0, 3, 7][..], b"ok.test", &origin.port().to_be_bytes()].concat()).take(2)[1]
    };

    assert_eq!([reply("red", "secreT"), reply("tan", "secret")], [2, 2]);
    assert_eq!(outgate.client().socks("ok.test", origin.port()), 2);
    origin.assert_untouched();
    assert_eq!(reply("red", "secret"), 0);
    outgate.event(json!({"via": "socks5", "reason": "unknown_client"}));
    outgate.event(json!({"via": "socks5", "tenant": "tan", "reason": "host_not_allowed"}));
}

#[test]
#[cfg(target_os = "linux")]
fn the_narrowest_source_range_picks_the_tenant_and_a_disputed_one_picks_none() {
    let lab = Lab::new();
    let (wide, narrow) = (lab.http("wide.test"), lab.http("narrow.test"));
    let tenants = [
        ("wide", manifest("sources: [127.1.0.0/16, 127.2.0.0/24]", &[&wide])),
        ("narrow", manifest(&format!("sources: [127.1.1.0/24, 127.2.0.0/24], {LOGIN}"), &[&narrow])),
    ];
    let outgate = gateway(&lab, &tenants).start();
    let ask = |source, request| from(source, &outgate, "proxy").ask(request);

    ask("127.1.0.1", wide.get("/")).assert_status(200);
    ask("127.1.0.1", narrow.get("/")).assert_denied("host_not_allowed");
    ask("127.1.1.1", narrow.get("/")).assert_status(200);
    ask("127.1.1.1", wide.get("/")).assert_denied("host_not_allowed");
    ask("127.3.0.1", wide.get("/")).assert_denied("unknown_client");
    ask("127.2.0.1", wide.get("/")).assert_denied("unknown_client");
    outgate.said("both claim 127.2.0.0/24");
    // A login outranks the address, and a wrong one does not fall back on it.
    ask("127.1.0.1", by("narrow", narrow.get("/"))).assert_status(200);
    ask("127.1.0.1", with_login("narrow:wrong", wide.get("/"))).assert_denied("unknown_client");
    assert_eq!((wide.seen().len(), narrow.seen().len()), (1, 2));
}

#[test]
fn a_client_certificate_picks_the_tenant_if_the_client_ca_signed_it() {
    let (lab, clients) = (Lab::new(), Authority::default());
    let (red, blue) = (lab.http("red.test"), lab.http("blue.test"));
    let tenants = [
        ("red", manifest("certificate_names: [red.clients.test]", &[&red])),
        ("blue", manifest(&format!("certificate_names: [blue.clients.test], {LOGIN}"), &[&blue])),
    ];
    let (certificate, key) = lab.ca.issue("gateway.test", |_| ());
    let outgate = gateway(&lab, &tenants)
        .flag("--tls-cert", lab.write("tls.crt", certificate))
        .flag("--tls-key", lab.write("tls.key", key))
        .flag("--client-ca", lab.write("clients.pem", clients.pem()))
        .start();
    let ask = |(certificate, key): (String, String), request| -> std::io::Result<Response> {
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(lab.ca.trust().0);
        outgate.client().try_tls("gateway.test", builder.with_client_auth_cert(chain, key).unwrap())?.try_ask(request)
    };
    let named = |name| clients.issue(name, |_| ());

    ask(named("red.clients.test"), red.get("/")).unwrap().assert_status(200);
    ask(named("RED.Clients.test"), red.get("/")).unwrap().assert_status(200);
    ask(named("blue.clients.test"), red.get("/")).unwrap().assert_denied("host_not_allowed");
    ask(named("green.clients.test"), red.get("/")).unwrap().assert_denied("unknown_client");
    ask(Authority::default().issue("red.clients.test", |_| ()), red.get("/")).unwrap_err();
    let expired = clients.issue("red.clients.test", |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    ask(expired, red.get("/")).unwrap_err();
    // A certificate's common name counts only if it has no other, and one that fits two tenants fits neither.
    let common = |params: &mut rcgen::CertificateParams| {
        params.distinguished_name.push(rcgen::DnType::CommonName, "red.clients.test");
    };
    ask(clients.issue("green.clients.test", common), red.get("/")).unwrap().assert_denied("unknown_client");
    let only_common = clients.issue("unused.test", |params| {
        params.subject_alt_names.clear();
        common(params);
    });
    ask(only_common, red.get("/")).unwrap().assert_status(200);
    let both = clients.issue("red.clients.test", |params| {
        params.subject_alt_names.push(rcgen::SanType::DnsName("blue.clients.test".try_into().unwrap()));
    });
    ask(both, red.get("/")).unwrap().assert_denied("unknown_client");
    assert_eq!(red.seen().len(), 3);

    let mut without = outgate.client().tls("gateway.test", &lab.ca.trust());
    without.ask(blue.get("/")).assert_denied("unknown_client");
    without.ask(by("blue", blue.get("/"))).assert_status(200);
}

#[test]
fn the_proxy_port_takes_a_renewed_certificate() {
    let (lab, next) = (Lab::new(), Authority::default());
    let write = |(certificate, key)| (lab.write("tls.crt", certificate), lab.write("tls.key", key));
    let (certificate, key) = write(lab.ca.issue("gateway.test", |_| ()));
    let launch = gateway(&lab, &[("red", manifest(LOGIN, &[]))]);
    let outgate = launch.flag("--tls-cert", certificate).flag("--tls-key", key).start();
    let is_signed_by = |ca: &Authority| outgate.client().try_tls("gateway.test", ca.trust().client(&[])).is_ok();
    assert!(is_signed_by(&lab.ca) && !is_signed_by(&next));

    write(next.issue("gateway.test", |_| ()));

    eventually("the new certificate is shown", || is_signed_by(&next));
}

#[test]
#[cfg(target_os = "linux")]
fn dns_answers_each_tenant_by_its_own_rules_and_from_its_own_cache() {
    let lab = Lab::new();
    let (own, shared) = (lab.http("own.test"), lab.http("shared.test"));
    let tenants = [
        ("red", manifest("sources: [127.0.0.2/32]", &[&own, &shared])),
        ("blue", manifest("sources: [127.0.0.3/32]", &[&shared])),
    ];
    let outgate = gateway(&lab, &tenants).start();

    assert_eq!(look_up("127.0.0.3", &outgate, "own.test").metadata.response_code, ResponseCode::NXDomain);
    assert!(look_up("127.0.0.4", &outgate, "shared.test").answers.is_empty());
    assert!(lab.resolver.names().is_empty());
    assert_eq!(look_up("127.0.0.2", &outgate, "own.test").answers.len(), 1);
    assert!(look_up("127.0.0.3", &outgate, "own.test").answers.is_empty());

    // A shared cache would let one tenant signal to another by what is in it.
    for source in ["127.0.0.2", "127.0.0.3", "127.0.0.2"] {
        assert_eq!(look_up(source, &outgate, "shared.test").answers.len(), 1);
    }
    assert_eq!(lab.resolver.count("shared.test", RecordType::A), 2);
    outgate.event(json!({"kind": "dns", "tenant": "blue", "host": "own.test", "decision": "deny"}));
    outgate.event(json!({"kind": "dns", "tenant": null, "reason": "unknown_client"}));
}

#[test]
fn tenants_share_no_connection_to_an_origin() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = gateway(&lab, &[("red", manifest(LOGIN, &[&origin])), ("blue", manifest(LOGIN, &[&origin]))]).start();
    let mut client = outgate.client();
    eventually("red reuses a connection", || {
        client.ask(by("red", origin.get("/"))).assert_status(200);
        origin.connections.all().len() < origin.seen().len()
    });
    let reds = origin.connections.all().len();

    client.ask(by("blue", origin.get("/"))).assert_status(200);

    assert_eq!(origin.connections.all().len(), reds + 1);
}

#[test]
fn a_limit_binds_its_own_tenant_alone() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let limited = manifest(LOGIN, &[&origin]) + "  limits: {connections: 1}\n";
    let outgate = gateway(&lab, &[("red", limited.clone()), ("blue", limited)]).start();
    let mut held = outgate.client();
    held.ask(connect("red", &origin)).assert_status(200);
    let _held = held.tls("ok.test", &lab.ca.trust());

    outgate.client().ask(connect("red", &origin)).assert_denied("rate_limited");
    outgate.client().ask(connect("blue", &origin)).assert_status(200);
}

#[test]
fn a_tenant_sees_only_its_own_denials() {
    let lab = Lab::new();
    let outgate = gateway(&lab, &[("red", manifest(LOGIN, &[])), ("blue", manifest(LOGIN, &[]))]).start();
    let denials = Request::get("http://outgate.internal/denials");
    for tenant in ["red", "blue"] {
        outgate.ask(by(tenant, Request::get(&format!("http://{tenant}.test/")))).assert_denied("host_not_allowed");
    }

    for tenant in ["red", "blue"] {
        let own = outgate.ask(by(tenant, denials.clone())).json()["denials"].clone();
        assert_eq!((own.as_array().unwrap().len(), &own[0]["host"]), (1, &json!(format!("{tenant}.test"))));
    }
    outgate.ask(denials).assert_denied("unknown_client");
}

#[test]
fn a_tenant_cannot_spend_anothers_credential_and_replicas_agree_on_placeholders_and_ca() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let tenant = |source: &str| {
        let credential = format!("{{name: api, source: {{env: {source}}}, variable: KEY, hosts: [ok.test]}}");
        format!("identity: {{clients: {{{LOGIN}}}, credentials: [{credential}]}}\n{}", allow(&[origin.rule("")]))
    };
    let tenants = [("red", tenant("RED")), ("blue", tenant("BLUE"))];
    let replicas = [(); 2].map(|()| {
        gateway(&lab, &tenants).env("RED", "the-real-key-of-red").env("BLUE", "the-real-key-of-blue").start()
    });
    let placeholder = |tenant| {
        let printed = lab.run(&["env", "-m", "tenants", "--tenant", tenant, "--ca-dir", "ca", "--format", "json"]).ok();
        printed.parse::<outgate_tests::Value>().unwrap()["KEY"].as_str().unwrap().to_owned()
    };
    let ask = |replica: &Outgate, tenant, key: String| {
        let mut wire = replica.client();
        wire.ask(connect(tenant, &origin)).assert_status(200);
        wire.tls("ok.test", &replicas[0].trust()).ask(origin.get("/").header("Authorization", &format!("Bearer {key}")))
    };

    ask(&replicas[0], "blue", placeholder("red")).assert_status(403);
    assert!(origin.seen().is_empty());
    for (replica, tenant) in [(0, "red"), (1, "red"), (1, "blue")] {
        ask(&replicas[replica], tenant, placeholder(tenant)).assert_status(200);
        assert_eq!(origin.last().headers.get("authorization").unwrap(), format!("Bearer the-real-key-of-{tenant}"));
    }
}

#[test]
fn a_tenant_that_takes_all_the_connections_it_can_leaves_room_for_another_at_the_same_address() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let tenants = ["red", "blue"].map(|name| (name, manifest(LOGIN, &[&origin])));
    let outgate = gateway(&lab, &tenants).flag("--max-connections", "16").start();

    // Each connection starts out as blue's, which must not leave it on blue's account.
    let mut reds = Vec::new();
    for _ in 0..40 {
        let mut wire = outgate.client();
        wire.ask(by("blue", origin.get("/"))).assert_status(200);
        match wire.ask(by("red", origin.get("/"))).status {
            200 => reds.push(wire),
            status => {
                assert_eq!(status, 503);
                drop(wire);
                eventually("it is gone", || outgate.metric("outgate_connections_open", &[]) == reds.len() as f64);
            }
        }
    }

    assert_eq!(reds.len(), 8);
    let mut blues = [(); 4].map(|()| outgate.client());
    blues.iter_mut().for_each(|wire| _ = wire.ask(by("blue", origin.get("/"))).assert_status(200));
    reds.iter_mut().for_each(|wire| _ = wire.ask(by("red", origin.get("/"))).assert_status(200));
}

#[test]
#[cfg(target_os = "linux")]
fn silent_connections_from_many_addresses_shut_nobody_out() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = gateway(&lab, &[("blue", manifest(LOGIN, &[&origin]))]).flag("--max-connections", "16").start();
    let mut known = outgate.client();
    known.ask(by("blue", origin.get("/"))).assert_status(200);

    let mut silent: Vec<_> = (1..=40).map(|host| from(&format!("127.0.1.{host}"), &outgate, "proxy")).collect();
    eventually("they fill every place", || outgate.metric("outgate_errors_total", &[]) >= 25.0);

    outgate.ask(by("blue", origin.get("/"))).assert_status(200);
    known.ask(by("blue", origin.get("/"))).assert_status(200);
    // The kernel hands over silent connections in an order of its own.
    let client = outgate.event(json!({"error": "connection_limit_reached"}))["client"].as_str().unwrap().to_owned();
    let host: usize = client.split(['.', ':']).nth(3).unwrap().parse().unwrap();
    silent[host - 1].assert_closed();
}

#[test]
#[cfg(target_os = "linux")]
fn a_tenant_whose_names_never_resolve_holds_up_no_other() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    lab.resolver.on("*", |_| Answer::Silence);
    let slow = format!("identity: {{clients: {{sources: [127.0.0.2/32]}}}}\n{}", allow(&["{host: '*.slow.test'}"]));
    let outgate = gateway(&lab, &[("slow", slow), ("blue", manifest(LOGIN, &[&origin]))]).start();
    let socket = std::net::UdpSocket::bind("127.0.0.2:0").unwrap();
    let mut names = (0..).map(|number| query(&format!("n{number}.slow.test"), RecordType::A).to_vec().unwrap());
    eventually("the resolver is flooded", || {
        names.by_ref().take(50).for_each(|name| _ = socket.send_to(&name, outgate.address("dns")).unwrap());
        lab.resolver.names().len() >= 256
    });

    outgate.ask(by("blue", origin.get("/"))).assert_status(200);
}
