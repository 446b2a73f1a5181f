//! Requests that wait for a person: what is shown, what an answer lets go, and what ends the wait.

use outgate_tests::{Door, Lab, Origin, Outgate, Request, Response, Wire, allow, eventually, json};

fn manifest(origin: &Origin, approvals: &str) -> String {
    allow(&[origin.rule("methods: [GET]"), origin.rule("require_approval: true")])
        + &format!("  approvals: {{{approvals}}}\n")
}

fn write(origin: &Origin) -> Request {
    origin.request("POST", "/deploy?to=staging").body("version 1")
}

fn begin(outgate: &Outgate, request: Request) -> Wire {
    let mut wire = outgate.client();
    wire.begin(request).unwrap();
    wire
}

#[test]
fn a_write_waits_at_every_door_and_arrives_whole_once_approved() {
    Door::each(|door, lab, origin| {
        let outgate = lab.controlled(&manifest(origin, "")).start();
        // Longer than what is kept in memory.
        let body: Vec<u8> = (0..700_000_u32).map(|n| (n % 251) as u8).collect();
        let upload = || door.ask(&outgate, origin, origin.request("PUT", "/file").body(body.clone()));
        door.ask(&outgate, origin, origin.get("/free")).assert_status(200);

        lab.answering("reject", upload).0.assert_denied("approval_required");
        assert_eq!(origin.seen(), ["GET /free"]);
        let (response, waiting) = lab.answering("approve", upload);

        response.assert_status(200);
        assert!(origin.last().body == body);
        let (id, hash, by) = (&waiting["id"], &waiting["payload_sha256"], rustix::process::geteuid().as_raw());
        outgate.event(json!({"action": "rejected", "approver": format!("uid:{by}"), "payload_sha256": hash}));
        outgate.event(json!({"action": "approval_requested", "approval": id, "payload_sha256": hash}));
        outgate.event(json!({"action": "approved", "approval": id, "approver": format!("uid:{by}")}));
        outgate.event(json!({"kind": "request", "decision": "allow", "approval": id, "payload_sha256": hash}));
        lab.control(&["approve", id.as_str().unwrap()]).exits(1);
    });
}

#[test]
fn a_late_approval_serves_one_retry_of_the_same_payload_and_nothing_else() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.controlled(&manifest(&origin, "timeout_seconds: 1")).start();
    let refusal = outgate.ask(write(&origin)).assert_denied("approval_required").json();
    let (id, _) = lab.awaiting(0);
    assert!(refusal["detail"].as_str().unwrap().contains(&id));
    lab.control(&["approve", &id]).ok();

    let others = [
        origin.request("PUT", "/deploy?to=staging").body("version 1"),
        origin.request("POST", "/destroy?to=staging").body("version 1"),
        origin.request("POST", "/deploy?to=production").body("version 1"),
        origin.request("POST", "/deploy?to=staging").body("version 2"),
        write(&origin).header("X-Force", "yes"),
    ];
    for mut wire in others.map(|request| begin(&outgate, request)) {
        wire.response().assert_denied("approval_required");
    }
    outgate.ask(write(&origin).header("X-Request-Id", "retry")).assert_status(200);
    outgate.ask(write(&origin)).assert_denied("approval_required");
    assert_eq!(origin.seen(), ["POST /deploy?to=staging"]);
}

#[test]
fn one_approval_lets_go_one_of_two_identical_requests() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.controlled(&manifest(&origin, "")).start();
    let twins = [(); 2].map(|()| begin(&outgate, write(&origin)));
    lab.control(&["approve", &lab.awaiting(2).0]).ok();
    lab.control(&["reject", &lab.awaiting(1).0]).ok();

    let mut statuses = twins.map(|mut wire| wire.response().status);
    statuses.sort_unstable();
    assert_eq!((statuses, origin.seen().len()), ([200, 403], 1));
}

#[test]
fn the_listing_is_redacted_and_safe_to_print_and_events_hold_none_of_it() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let text = manifest(&origin, "") + "artifacts: {redact: ['CANARY-\\d+']}\n";
    let mut outgate = lab.controlled(&text).start();
    let body = "{\"title\": \"Fix\u{1b}[2J\", \"password\": \"CANARY\", \"note\": \"CANARY-7\"}\n  payload   forged";
    let request = origin.request("POST", "/pulls?draft=yes&token=CANARY").header("Authorization", "Bearer CANARY");
    let mut wire = begin(&outgate, request.header("X-HTTP-Method-Override", "DELETE").body(body));
    let (id, waiting) = lab.awaiting(1);

    let shown = lab.control(&["approvals"]).ok();
    let hash = waiting["payload_sha256"].as_str().unwrap();
    for part in [&id, "POST http://ok.test:", "/pulls?draft=yes", "Fix\\u{1b}[2J", "DELETE", "|   payload", hash] {
        assert!(shown.contains(part), "{part} is not in\n{shown}");
    }
    assert!(!shown.contains('\u{1b}') && !(shown + &waiting.to_string()).contains("CANARY"), "{waiting}");
    lab.control(&["reject", &id]).ok();
    wire.response();
    drop(wire);
    outgate.stop();
    let written = json!(outgate.events.all()).to_string() + &outgate.stderr();
    assert!(["CANARY", "Fix", "draft"].iter().all(|word| !written.contains(word)), "{written}");
}

#[test]
fn a_held_request_answers_to_a_reload_and_a_revocation() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.controlled(&manifest(&origin, "")).start();
    let rewrite = |keys| outgate.reload(|| lab.write("outgate.yaml", allow(&[origin.rule(keys)])));
    let mut wire = begin(&outgate, write(&origin));
    let (id, _) = lab.awaiting(1);

    rewrite("require_approval: {approvers: 2}");
    eventually("the new number applies", || lab.listed("approvals")[0]["approvers"] == 2);
    lab.control(&["approve", &id]).ok();
    assert!(lab.control(&["approve", &id]).exits(1).stderr.contains("different user"));
    rewrite("methods: [GET]");
    wire.response().assert_denied("method_not_allowed");

    rewrite("require_approval: true");
    let mut wire = begin(&outgate, origin.request("DELETE", "/all"));
    let (id, _) = lab.awaiting(1);
    lab.control(&["revoke"]).ok();
    wire.response().assert_denied("revoked");
    lab.control(&["approve", &id]).exits(1);
    origin.assert_untouched();
}

#[test]
fn a_client_that_leaves_is_recorded_as_denied() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.controlled(&manifest(&origin, "")).start();
    let wire = begin(&outgate, write(&origin));
    let (id, _) = lab.awaiting(1);
    drop(wire);
    outgate.event(json!({"kind": "request", "decision": "deny", "reason": "approval_required", "approval": id}));
    origin.assert_untouched();
}

#[test]
fn report_only_waives_no_approval_however_the_path_is_spelt() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let text =
        allow(&[origin.rule("paths: [/deploy], require_approval: true")]) + "  approvals: {timeout_seconds: 1}\n";
    let outgate = lab.controlled(&text).args(&["--report-only"]).start();
    outgate.ask(write(&origin)).assert_denied("approval_required");
    outgate.ask(origin.request("POST", "/x/../deploy")).assert_denied("path_not_allowed");
    outgate.ask(origin.request("POST", "/other")).assert_status(200);
    assert_eq!(origin.seen(), ["POST /other"]);
}

#[test]
fn held_bodies_have_no_name_and_are_bounded_in_size_and_number() {
    let lab = Lab::new();
    let (origin, folder) = (lab.http("ok.test"), tempfile::tempdir().unwrap());
    let outgate = lab.controlled(&manifest(&origin, "")).env("TMPDIR", folder.path()).start();
    let huge = origin.request("PUT", "/").header("Content-Length", "600000000");
    assert!(outgate.ask(huge).assert_denied("approval_required").text().contains("too long"));

    let upload = || origin.request("PUT", "/").body(vec![0; 100_000]);
    let _held: Vec<_> = (0..64).map(|_| begin(&outgate, upload())).collect();
    lab.awaiting(64);
    outgate.ask(write(&origin)).assert_denied("rate_limited");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    if cfg!(target_os = "linux") {
        let open = std::fs::read_dir(format!("/proc/{}/fd", outgate.pid())).unwrap().flatten();
        let targets = open.flat_map(|file| std::fs::read_link(file.path()));
        assert_eq!(targets.filter(|target| target.starts_with(folder.path())).count(), 64);
    }
}

#[test]
fn a_body_that_cannot_be_held_is_not_sent() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.controlled(&manifest(&origin, "")).env("TMPDIR", lab.path("missing")).start();
    assert!(
        outgate.ask(origin.request("PUT", "/").body(vec![0; 100_000])).assert_status(502).text().contains("TMPDIR")
    );
    origin.assert_untouched();
}

#[test]
fn the_webhook_is_told_without_query_or_body_and_decides_nothing() {
    let lab = Lab::new();
    let (origin, hook) = (lab.http("ok.test"), lab.https("hook.test"));
    let outgate = lab.controlled(&manifest(&origin, &format!("webhook: '{}'", hook.url("/in?k=CANARY")))).start();
    let mut wire = begin(&outgate, write(&origin));
    let (id, waiting) = lab.awaiting(1);

    let call = hook.requests.find("the webhook's call", |_| true);
    let told = Response::ok(call.body).json();
    assert_eq!((&*call.target, &told["approval"], &told["path"]), ("/in?k=CANARY", &json!(id), &json!("/deploy")));
    assert_eq!(told["payload_sha256"], waiting["payload_sha256"]);
    assert!(!told.to_string().contains("staging") && !told.to_string().contains("version 1"));
    lab.control(&["reject", &id]).ok();
    wire.response().assert_denied("approval_required");

    hook.on(|_| Response::new(500));
    lab.answering("approve", || outgate.ask(write(&origin))).0.assert_status(200);
    let failed = outgate.event(json!({"action": "webhook_failed", "detail": "it answered 500"}));
    assert!(!(failed.to_string() + &outgate.stderr()).contains("CANARY"));
    outgate.ask(Request::new("CONNECT", &hook.authority())).assert_denied("host_not_allowed");
}

#[test]
fn a_reload_judges_a_held_request_with_its_method_override() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.controlled(&manifest(&origin, "")).start();
    let mut wire = begin(&outgate, write(&origin).header("X-HTTP-Method-Override", "DELETE"));
    lab.awaiting(1);

    outgate
        .reload(|| lab.write("outgate.yaml", manifest(&origin, "") + "  deny: [{host: ok.test, methods: [DELETE]}]\n"));

    wire.response().assert_denied("denied_by_rule");
    assert!(origin.seen().is_empty());
}
