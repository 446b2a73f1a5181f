//! One decision: under generated manifests, the same request gets the same verdict at every door and from `explain`.

use std::collections::BTreeSet;

use hickory_proto::rr::RecordType;
use outgate_tests::{Authority, Http2, Lab, Origin, Outgate, Request, Value, Wire, json};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

/// The origins and the capture listeners share their ports, since a captured connection keeps its port.
const ORIGINS: &str = "127.0.77.1";
const CAPTURE: &str = "127.0.77.2";
const NAMES: [&str; 4] = ["ok.test", "a.ok.test", "b.a.ok.test", "no.test"];

fn rule(is_allow: bool, ports: [u16; 2]) -> impl Strategy<Value = Value> {
    let host = select(&["ok.test", "A.ok.test.", "*.ok.test", "**.ok.test", "**.ok.test"][..]);
    let methods = option::of(subsequence(&["GET", "POST", "DELETE"][..], 1..3));
    let paths = option::of(subsequence(&["/a/**", "/a/*", "/b", "/**"][..], 1..3));
    (host, methods, paths, prop::bool::weighted(0.9)).prop_map(move |(host, methods, paths, usual)| {
        let addresses = (is_allow && usual).then_some(["127.0.77.0/24"]);
        let mut rule =
            json!({"host": host, "ports": ports, "methods": methods, "paths": paths, "addresses": addresses});
        rule.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        rule
    })
}

/// A host as it is spelt, a method and a path.
fn request() -> impl Strategy<Value = (String, &'static str, &'static str)> {
    let paths = ["/", "/a/x", "/a/x?q=1", "/a/x/y", "/b", "/B", "/%62", "/a/../b", "/a//x", "/a%2Fx", "/b;v=1"];
    let host = (select(&NAMES[..]), 0..3).prop_map(|(name, spelling)| match spelling {
        0 => name.to_owned(),
        1 => name.to_uppercase(),
        _ => format!("{name}."),
    });
    (host, select(&["GET", "GET", "POST", "DELETE"][..]), select(paths.to_vec()))
}

/// How a request fared at one door.
#[derive(Debug, PartialEq)]
enum Verdict {
    Allowed,
    Denied(String),
    /// Its connection was, before the request was known.
    TurnedAway,
}

fn ask(outgate: &Outgate, door: &str, origin: &Origin, host: &str, request: Request) -> Verdict {
    let (way, speech) = door.split_once(' ').unwrap();
    let capture = format!("{CAPTURE}:{}", origin.port()).parse().unwrap();
    let mut wire = if way == "capture" { Wire::dial(capture).into_tunnel() } else { outgate.client() };
    let entered = match way {
        "connect" => match wire.connect(&format!("{host}:{}", origin.port())) {
            response if response.status == 200 => true,
            response => response.reason().map(|_| false).unwrap_or_else(|| panic!("{response:?}")),
        },
        "socks" => wire.socks(host, origin.port()) == 0,
        _ => true,
    };
    if !entered {
        return Verdict::TurnedAway;
    }
    if origin.is_tls() {
        wire = match wire.try_tls(host, outgate.trust_both().client(&[speech])) {
            Ok(wire) => wire,
            Err(error) if error.to_string().contains("AccessDenied") => return Verdict::TurnedAway,
            Err(error) => panic!("{door}: {error}"),
        };
    }
    let response = if speech == "h2" { Http2::over(wire).ask(request) } else { wire.ask(request) };
    response.reason().map(|reason| Verdict::Denied(reason.to_owned())).unwrap_or_else(|| {
        response.assert_status(200);
        Verdict::Allowed
    })
}

#[test]
fn the_same_request_gets_one_verdict_at_every_door() {
    let lab = Lab::new();
    lab.resolver.add("*", &[ORIGINS]);
    let certificate = lab.ca.issue("ok.test", |params| {
        params.subject_alt_names = NAMES.map(|name| rcgen::SanType::DnsName(name.try_into().unwrap())).to_vec();
    });
    let tls = Authority::server_with(&certificate, &["h2", "http/1.1"]);
    let [clear, secure] = [None, Some(tls)].map(|tls| Origin::bind("ok.test", &format!("{ORIGINS}:0"), tls));
    let ports = [clear.port(), secure.port()];
    let capture = ports.map(|port| format!("{CAPTURE}:{port}")).join(",");
    let clear_doors = ["proxy clear", "connect clear", "socks clear", "capture clear"].map(|door| (door, &clear));
    let secure_doors = ["connect http/1.1", "connect h2", "socks http/1.1", "capture h2"].map(|door| (door, &secure));
    let cases = (vec(rule(true, ports), 1..4), vec(rule(false, ports), 0..2), vec(request(), 6));
    let (mut runner, mut met) = (TestRunner::deterministic(), BTreeSet::new());

    for _ in 0..20 {
        let (allow, deny, requests) = cases.new_tree(&mut runner).unwrap().current();
        let manifest = json!({"version": 1, "network": {"allow": allow, "deny": deny}}).to_string();
        let outgate = lab.launch(&manifest).flag("--transparent-listen", &capture).start();
        for (host, method, path) in requests {
            let url = |origin: &Origin| origin.url(path).replacen("ok.test", &host, 1);
            let explained = lab.run(&["explain", "--json", "-X", method, "--resolves-to", ORIGINS, &url(&secure)]);
            let reason = serde_json::from_str::<Value>(&explained.stdout).unwrap()["reason"].as_str().map(String::from);
            let case = format!("{method} {host}{path}, explained as {reason:?}, under {manifest}");

            for (door, origin) in clear_doors.into_iter().chain(secure_doors) {
                let before = origin.seen().len();
                match (ask(&outgate, door, origin, &host, Request::new(method, &url(origin))), &reason) {
                    (Verdict::Allowed, None) | (Verdict::TurnedAway, Some(_)) => {}
                    (Verdict::Denied(given), Some(reason)) if given == *reason => {}
                    (verdict, _) => panic!("{verdict:?} at {door}: {case}"),
                }
                let sent = Vec::from_iter(reason.is_none().then(|| format!("{method} {path}")));
                assert_eq!(origin.seen()[before..], sent, "at {door}: {case}");
            }
            let resolves = !outgate.look_up(&host, RecordType::A).answers.is_empty();
            match reason.as_deref() {
                None => assert!(resolves, "{case}"),
                Some("host_not_allowed") => assert!(!resolves, "{case}"),
                Some(_) => {}
            }
            met.insert(reason.unwrap_or_else(|| "allow".to_owned()));
        }
    }

    let all =
        ["allow", "denied_by_rule", "host_not_allowed", "method_not_allowed", "path_not_allowed", "private_address"];
    assert_eq!(Vec::from_iter(met), all, "the cases must reach every kind of verdict");
    assert!(!lab.resolver.names().contains(&"no.test".to_owned()));
}
