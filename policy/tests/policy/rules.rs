//! Ports, protocols, DNS, expiry, handling, and which rule lends its terms.

use outgate_policy::{Handling, Name, Policy, Question, Reason, Request, RuleId, Wire, client_variables, suggest_rule};

use crate::ask::*;

fn speak(policy: &Policy, authority: &str, wire: Wire) -> &'static str {
    word(policy.judge(&Question { wire: Some(wire), ..Question::to(&target(authority)) }, now()))
}

fn look_up(policy: &Policy, name: &str, record_type: u16) -> &'static str {
    word(policy.judge(&Question { record_type: Some(record_type), ..Question::new(&target(name).host) }, now()))
}

#[test]
fn an_empty_allowlist_denies_everything() {
    for manifest in ["version: 1", "version: 1\nnetwork:", "version: 1\nnetwork:\n  allow:", &network("allow: []")] {
        assert_eq!(word(connect(&load(manifest), "ok.test")), "host_not_allowed");
    }
}

#[test]
fn default_ports_follow_the_protocol() {
    for (keys, ports) in
        [("", "443"), ("protocol: http", "80"), ("preset: apt", "80, 443"), ("ports: [9, '5-8', 20, 6]", "5-9, 20")]
    {
        assert_eq!(allow(&format!("{{host: ok.test, {keys}}}")).allow_rules()[0].ports.to_string(), ports);
    }
    let denial = connect(&allow("{host: ok.test}"), "ok.test:22").unwrap_err();
    assert_eq!((denial.reason, denial.rule), (Reason::PortNotAllowed, Some(RuleId::Allow(0))));
}

#[test]
fn allow_flags_stand_in_for_a_manifest() {
    let policy =
        Policy::from_allow(&["ok.test", "*.ok.test:8000-8010", "[2606:4700::1]:53", "2606:4700::2"].map(String::from))
            .unwrap();
    for authority in ["ok.test", "a.ok.test:8005", "[2606:4700::1]:53", "[2606:4700::2]"] {
        assert_eq!(word(connect(&policy, authority)), "allow", "{authority}");
    }
    for flag in ["https://ok.test", "ok.test:0", "*", "ok.test, methods: [GET]"] {
        assert!(Policy::from_allow(&[flag.into()]).is_err(), "{flag}");
    }
}

#[test]
fn dns_follows_the_name_and_the_listed_types() {
    let policy = load(&network(
        "allow: [{host: '*.ok.test', dns_types: [srv]}], deny: [{host: no.ok.test}, {host: ssh.ok.test, ports: [22]}, {host: cdn.test}]",
    ));
    for kind in [1, 28, 33, 64, 65] {
        assert_eq!(look_up(&policy, "ssh.ok.test", kind), "allow");
    }
    assert_eq!(look_up(&policy, "a.ok.test", 16), "protocol_not_allowed");
    assert_eq!(look_up(&policy, "no.ok.test", 1), "denied_by_rule");
    let alias = |name, port| policy.judge_alias(&Name::parse(name).unwrap(), port, now()).is_ok();
    assert!(alias("unlisted.test", None) && alias("ssh.ok.test", Some(443)));
    assert!(!alias("cdn.test", None) && !alias("ssh.ok.test", Some(22)));
}

#[test]
fn rules_and_runs_end_at_their_time() {
    let policy = load(
        "{version: 1, run: {expires_at: 2032-01-01}, network: {allow: [{host: ok.test, expires_at: 2031-01-01}, {host: b.test}]}}",
    );
    let at = |host, when| word(policy.judge(&Question::to(&target(host)), time(when)));
    assert_eq!(at("ok.test", "2030-12-31T23:59:59Z"), "allow");
    assert_eq!(at("ok.test", "2031-01-01T00:00:00Z"), "expired");
    assert_eq!(at("b.test", "2031-01-01T00:00:00Z"), "allow");
    assert_eq!(at("b.test", "2032-01-01T00:00:00Z"), "expired");
    let expiries: Vec<_> = std::iter::successors(policy.next_expiry(now()), |&last| policy.next_expiry(last)).collect();
    assert_eq!(expiries, [time("2031-01-01T00:00:00Z"), time("2032-01-01T00:00:00Z")]);
}

#[test]
fn only_what_needs_it_is_decrypted() {
    let plain = load(&network("allow: [{host: ok.test}], deny: [{host: no.test}]"));
    assert_eq!((connect(&plain, "ok.test").unwrap().handling, plain.inspects()), (Handling::Tunnel, false));
    for keys in [
        "methods: [GET]",
        "paths: [/a]",
        "query: {a: b}",
        "preset: go",
        "inspect: true",
        "require_approval: true",
        "data: [public]",
    ] {
        let policy = allow(&format!("{{host: ok.test}}, {{host: ok.test, {keys}}}, {{host: ok.test, ports: [8443]}}"));
        assert_eq!(
            (connect(&policy, "ok.test").unwrap().handling, policy.inspects()),
            (Handling::Inspect, true),
            "{keys}"
        );
        assert_eq!(connect(&policy, "ok.test:8443").unwrap().handling, Handling::Tunnel, "{keys}");
    }
    for setting in ["inspect: all", "strip_headers: [Cookie]", "patterns: [{name: a, regex: a}]"] {
        let policy =
            load(&network(&format!("{setting}, allow: [{{host: ok.test}}, {{host: db.test, protocol: tcp}}]")));
        assert_eq!(
            (connect(&policy, "ok.test").unwrap().handling, policy.inspects()),
            (Handling::Inspect, true),
            "{setting}"
        );
        assert_eq!(connect(&policy, "db.test").unwrap().handling, Handling::Opaque, "{setting}");
    }
}

#[test]
fn opaque_bytes_never_skip_what_must_see_inside() {
    let h2c = Request { upgrade: Some("h2c"), ..request("GET /repos/a/b") };
    let open = allow("{host: ok.test, protocol: tcp}");
    assert_eq!((speak(&open, "ok.test", Wire::Opaque), word(send(&open, h2c))), ("allow", "allow"));
    for (rule, deny, identity) in [
        ("", "{host: ok.test, methods: [POST]}", ""),
        ("", "{host: 8.8.8.0/24, paths: [/admin]}", ""),
        ("{host: ok.test, methods: [POST], require_approval: true}", "", ""),
        ("", "", "credentials: [{name: a, source: {env: A}, hosts: [ok.test]}]"),
        ("", "", "capabilities: [{type: source_control, host: ok.test, repository: a/b, actions: []}]"),
    ] {
        let rules = format!("allow: [{{host: ok.test, protocol: tcp}}, {rule}], deny: [{deny}]");
        let policy = load(&format!("{}identity: {{{identity}}}", network(&rules)));
        assert_eq!(connect(&policy, "ok.test").unwrap().handling, Handling::Inspect, "{rules} {identity}");
        assert_eq!(speak(&policy, "ok.test", Wire::Opaque), "protocol_not_allowed", "{rules} {identity}");
        assert_eq!(word(send(&policy, h2c)), "protocol_not_allowed", "{rules} {identity}");
        assert_eq!(word(send(&policy, request("GET /repos/a/b"))), "allow", "{rules} {identity}");
    }
}

fn approvers(policy: &Policy, line: &str) -> Option<u8> {
    send(policy, request(line)).ok().map(|grant| policy.rule(grant.rule).require_approval)
}

#[test]
fn a_wider_rule_does_not_waive_approval() {
    let policy = allow(
        "{host: ok.test}, {host: ok.test, methods: [GET]}, {host: ok.test, paths: ['/admin/**'], require_approval: {approvers: 2}}",
    );
    assert_eq!(approvers(&policy, "POST /other"), Some(0));
    assert_eq!(approvers(&policy, "GET /admin/x"), Some(2));
    for evasion in ["POST /x/../admin/x", "GET /ADMIN/x", "POST //admin/x", "POST /admin;a/x"] {
        assert_eq!(approvers(&policy, evasion), None, "{evasion}");
    }
}

#[test]
fn an_odd_path_does_not_halve_the_approvers() {
    let policy = allow(
        "{host: ok.test, require_approval: true}, {host: ok.test, methods: [POST], require_approval: {approvers: 2}}",
    );
    assert_eq!(["PUT /a//b", "POST /a/b", "POST /a//b"].map(|line| approvers(&policy, line)), [Some(1), Some(2), None]);
}

#[test]
fn reads_stay_free_beside_a_rule_that_holds_the_rest() {
    let api = allow("{host: ok.test, require_approval: true}, {host: ok.test, methods: [GET]}");
    assert_eq!((approvers(&api, "GET /"), approvers(&api, "POST /")), (Some(0), Some(1)));
    let git =
        allow("{host: ok.test, preset: git, access: publish, require_approval: true}, {host: ok.test, preset: git}");
    assert_eq!(approvers(&git, "POST /a.git/git-upload-pack"), Some(0));
    assert_eq!(approvers(&git, "POST /a.git/git-receive-pack"), Some(1));
}

#[test]
fn a_capability_reaches_its_own_repository_only() {
    let policy = load(
        "{version: 1, identity: {capabilities: [{type: source_control, host: ok.test, repository: acme/docs, actions: [push_branch]}]}}",
    );
    assert_all(
        &policy,
        "allow",
        &[
            "POST /acme/docs.git/git-receive-pack",
            "POST /acme/docs/git-upload-pack",
            "GET /api/v3/repos/acme/docs/pulls",
        ],
    );
    assert_all(
        &policy,
        "path_not_allowed",
        &["POST /acme/docs2.git/git-receive-pack", "POST /gists", "GET /repos/acme/docs/../../evil/x"],
    );
}

#[test]
fn a_suggested_rule_allows_its_question_and_holds_no_query_value() {
    let (name, literal) = (target("ok.test:8443"), target("[fd12::1]:22"));
    let upgrade = Request { upgrade: Some("websocket"), ..request("GET /a,b/%22c?token=canary") };
    for (question, reason) in [
        (Question::to(&name), Reason::HostNotAllowed),
        (Question { wire: Some(Wire::Opaque), ..Question::to(&literal) }, Reason::ProtocolNotAllowed),
        (Question { address: "10.1.2.3".parse().ok(), ..Question::to(&name) }, Reason::PrivateAddress),
        (Question { record_type: Some(33), ..Question::new(&name.host) }, Reason::ProtocolNotAllowed),
        (Question { request: Some(upgrade), ..Question::to(&name) }, Reason::PathNotAllowed),
    ] {
        let rule = suggest_rule(&question, reason).unwrap();
        assert!(allow(&rule).judge(&question, now()).is_ok() && !rule.contains("canary"), "{rule}");
    }
    for line in ["GET /**", "GET /a/../b", "POST /a?_method=DELETE"] {
        assert_eq!(
            suggest_rule(&Question { request: Some(request(line)), ..Question::to(&name) }, Reason::PathNotAllowed),
            None
        );
    }
    assert_eq!(suggest_rule(&Question::to(&target("169.254.169.254")), Reason::HostNotAllowed), None);
    assert_eq!(suggest_rule(&Question::to(&name), Reason::SniMismatch), None);
}

#[test]
fn reason_codes_are_their_serialised_form() {
    for reason in Reason::ALL {
        assert_eq!(serde_json::to_value(reason).unwrap(), reason.as_str());
        assert_eq!(Reason::parse(reason.as_str()), Some(reason));
    }
}

#[test]
fn clients_get_an_address_they_can_dial_and_the_merged_bundle() {
    let variables: std::collections::HashMap<_, _> =
        client_variables("0.0.0.0:3128".parse().unwrap(), Some("/my ca".as_ref())).into_iter().collect();
    assert_eq!([&variables["https_proxy"], &variables["HTTPS_PROXY"]], ["http://127.0.0.1:3128"; 2]);
    assert_eq!(variables["SSL_CERT_FILE"], "/my ca/bundle.pem");
    assert!(variables["JAVA_TOOL_OPTIONS"].contains("trustStore=\"/my ca/truststore.p12\""));
}

#[test]
fn a_well_known_port_suggests_tcp_until_the_client_has_spoken() {
    for (port, wire, is_tcp) in
        [(22, None, true), (5432, None, true), (8080, None, false), (22, Some(Wire::Tls), false)]
    {
        let target = target(&format!("ok.test:{port}"));
        let rule = suggest_rule(&Question { wire, ..Question::to(&target) }, Reason::HostNotAllowed).unwrap();
        assert_eq!(rule.contains("protocol: tcp"), is_tcp, "{rule}");
    }
}
