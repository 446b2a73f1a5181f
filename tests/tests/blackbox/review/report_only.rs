//! `--report-only` lets policy denials through, loudly, and keeps the address guard.

use hickory_proto::rr::RecordType;
use outgate_tests::{Door, Lab, Outgate, Response, allow, json};

fn start(lab: &Lab, manifest: &str) -> Outgate {
    lab.launch(manifest).args(&["--report-only"]).flag("--receipt", "receipt.json").start()
}

#[test]
fn a_denied_request_goes_through_at_every_door_and_is_said_everywhere() {
    Door::each(|door, lab, origin| {
        let mut outgate = start(lab, &allow(&[origin.rule("methods: [GET]")]));
        door.ask(&outgate, origin, origin.request("POST", "/x")).assert_status(200);
        assert_eq!(origin.seen().len(), 1);
        let event = outgate.event(json!({"decision": "would_deny", "reason": "method_not_allowed", "status": 200}));
        assert!(event["suggestion"].as_str().unwrap().contains("methods: [POST]"));
        outgate.said("REPORT ONLY");
        assert_eq!(outgate.metric("outgate_report_only", &[]), 1.0);
        assert_eq!(outgate.metric("outgate_decisions_total", &[("decision", "would_deny")]), 1.0);
        outgate.stop();
        let receipt: serde_json::Value = serde_json::from_str(&lab.read("receipt.json")).unwrap();
        assert!(outgate_tests::has_fields(
            &receipt,
            &json!({"report_only": true, "would_deny": 1, "network_denials": 0})
        ));
        assert!(receipt["not_enforced"].as_array().unwrap().contains(&json!("network.allow")));
    });
}

#[test]
fn the_address_guard_holds_for_unlisted_names_ports_and_literals() {
    let lab = Lab::new();
    let (listed, other_port, unlisted) = (lab.http("ok.test"), lab.http("ok.test"), lab.http("no.test"));
    let outgate = start(&lab, &allow(&[listed.rule("")]));
    for target in [unlisted.authority(), other_port.authority(), unlisted.address.to_string()] {
        outgate.client().connect(&target).assert_denied("private_address");
    }
    outgate.ask(unlisted.get("/")).assert_denied("private_address");
    assert!(outgate.look_up("no.test", RecordType::A).answers.is_empty());
    unlisted.assert_untouched();
    other_port.assert_untouched();
}

#[test]
fn a_deny_rule_is_let_through_unless_it_closes_a_private_address() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let closed = lab.http("no.test");
    let deny = "  deny: [{host: ok.test, methods: [GET]}, {host: no.test}]\n";
    let outgate = start(&lab, &(allow(&[origin.rule(""), closed.rule("")]) + deny));
    outgate.ask(closed.get("/")).assert_denied("private_address");
    closed.assert_untouched();
    outgate.ask(origin.get("/")).assert_status(200);
    outgate.event(json!({"decision": "would_deny", "reason": "denied_by_rule", "rule": "deny[0]"}));
}

#[test]
fn unlisted_names_resolve_and_redirects_pass() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    origin.on(|_| Response::new(302).header("location", "http://next.test/"));
    lab.resolver.add("next.test", &[super::PUBLIC]);
    let outgate = start(&lab, &allow(&[origin.rule("")]));
    outgate.ask(origin.get("/")).assert_status(302);
    outgate.event(json!({"decision": "would_deny", "reason": "redirect_blocked", "host": "next.test"}));
    assert_eq!(outgate.look_up("next.test", RecordType::A).answers.len(), 1);
    outgate.event(json!({"decision": "would_deny", "kind": "dns", "host": "next.test"}));
}

#[test]
fn a_name_that_differs_inside_and_an_ended_run_are_still_refused() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let manifest = allow(&[origin.rule("")]);
    let outgate = start(&lab, &manifest);
    outgate.tunnel(&origin).ask(origin.get("/").origin_form().host("no.test")).assert_denied("host_mismatch");
    outgate.reload(|| lab.write("outgate.yaml", manifest + "run: {expires_at: 2020-01-01T00:00:00Z}\n"));
    outgate.ask(origin.get("/")).assert_denied("expired");
    assert!(origin.seen().is_empty());
}
