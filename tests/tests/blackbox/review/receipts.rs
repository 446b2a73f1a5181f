//! A receipt says what a run did, and any change to it or to its log is noticed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use outgate_tests::{Finished, Lab, Request, Response, Value, allow, has_fields, json};

/// A signed run with events on stdout, which is then saved as `log`.
pub(super) fn run(lab: &Lab) -> Vec<String> {
    let (plain, secure) = (lab.http("ok.test"), lab.https("tls.test"));
    plain.on(|_| Response::ok("12345"));
    lab.run(&["receipt", "keygen", "key"]).ok();
    let launch = lab.launch(&(allow(&[plain.rule(""), secure.rule("")]) + "resources: {cpu: 1}\n"));
    let flags = ["--receipt", "receipt", "--signing-key", "key", "--run-id", "r1", "--input-commit", "abc123"];
    let mut outgate = launch.args(&flags).start();
    (0..2).for_each(|_| drop(outgate.ask(plain.request("POST", "/").body("abc"))));
    outgate.https(&secure).ask(secure.get("/")).assert_status(200);
    (0..50).for_each(|_| drop(outgate.ask(Request::get("http://no.test/"))));
    assert!(!lab.path("receipt").exists());
    outgate.stop();
    let lines: Vec<_> = outgate.events.all().iter().map(Value::to_string).collect();
    lab.write("log", lines.join("\n"));
    lines
}

pub(super) fn verify(lab: &Lab, more: &[&str]) -> Finished {
    lab.run(&[&["receipt", "verify", "receipt", "--log", "log"], more].concat())
}

fn show(lab: &Lab) -> Value {
    serde_json::from_str(&lab.run(&["receipt", "show", "receipt"]).ok()).unwrap()
}

#[test]
fn it_tallies_a_run_exactly() {
    let lab = Lab::new();
    let lines = run(&lab);
    let (receipt, start) = (show(&lab), serde_json::from_str::<Value>(&lines[0]).unwrap());
    let expected = json!({"run_id": "r1", "input_commit": "abc123", "network_denials": 50, "report_only": false,
        "manifest_sha256": start["manifest_sha256"], "not_enforced": ["network.proxy_required", "resources"],
        "denials": [{"host": "no.test", "reason": "host_not_allowed", "decision": "deny", "count": 50}]});
    assert!(has_fields(&receipt, &expected), "{receipt:#}");
    let reached = &receipt["hosts_reached"];
    assert!(has_fields(&reached[0], &json!({"host": "ok.test", "requests": 2, "bytes_up": 6, "bytes_down": 10})));
    assert!(has_fields(&reached[1], &json!({"host": "tls.test", "tunnels": 1, "requests": 0})), "{reached}");
    assert_eq!(receipt["chain"]["last_seq"], lines.len());
    assert!(verify(&lab, &["--key", "key.pub"]).ok().contains("Signed by"));
    assert!(verify(&lab, &[]).ok().contains("NOT checked"));
}

#[test]
fn it_names_the_credentials_and_approvals_that_were_used() {
    let lab = Lab::new();
    let (origin, placeholder) = (lab.https("ok.test"), "outgate_0123456789abcdef0123456789abcdef01234567");
    let lent = "identity: {credentials: [{name: key, source: {env: REAL}, variable: KEY, hosts: [ok.test]}]}\n";
    let launch = lab.controlled(&(allow(&[origin.rule("require_approval: true")]) + lent));
    let launch = launch.env("REAL", "canary-7Hq2Lm9Xv4Tz8Rw1Bd6").env("OUTGATE_PLACEHOLDER_KEY", placeholder);
    let mut outgate = launch.args(&["--receipt", "receipt", "--log", "log"]).start();
    let post = || {
        outgate
            .https(&origin)
            .ask(origin.request("POST", "/").header("Authorization", &format!("Bearer {placeholder}")))
    };
    lab.answering("reject", post).0.assert_denied("approval_required");
    let (_, waiting) = lab.answering("approve", post);
    outgate.stop();
    let receipt = show(&lab);
    assert_eq!(receipt["credentials_used"], json!({"key": 1}));
    assert_eq!(super::column(&receipt["approvals"], "action"), ["rejected", "approved"]);
    assert_eq!(receipt["approvals"][1]["payload_sha256"], waiting["payload_sha256"]);
    assert!(!lab.read("receipt").contains("canary"));
    verify(&lab, &[]).ok();
}

#[test]
fn every_edited_dropped_moved_repeated_or_cut_event_is_noticed() {
    let lab = Lab::new();
    let lines = run(&lab);
    let changes: [fn(&mut Vec<String>, usize); 7] = [
        |lines, at| lines[at] = lines[at].replace("\"kind\"", "\"detail2\":1,\"kind\""),
        |lines, at| lines[at] = lines[at].replace("\"r1\"", "\"r2\""),
        |lines, at| drop(lines.remove(at)),
        |lines, at| lines.swap(at, if at == 0 { 1 } else { at - 1 }),
        |lines, at| lines.insert(at, lines[at].clone()),
        |lines, at| lines.truncate(at),
        |lines, at| _ = lines[at].pop(),
    ];
    for (at, change) in (0..lines.len()).flat_map(|at| changes.map(|change| (at, change))) {
        let mut changed = lines.clone();
        change(&mut changed, at);
        lab.write("log", changed.join("\n"));
        assert!(verify(&lab, &["--key", "key.pub"]).exits(1).stdout.starts_with("NOT VERIFIED"));
    }
    lab.write("log", [&lines[..], &lines[1..2]].concat().join("\n"));
    assert!(verify(&lab, &[]).exits(1).stdout.contains("after the run's end"));
    lab.write(
        "log",
        lines.iter().map(|line| format!("[pod/a/outgate] {line}\r\noutgate: hello\r\n")).collect::<String>(),
    );
    verify(&lab, &["--key", "key.pub"]).ok();
}

#[test]
fn a_changed_receipt_fails_by_its_signature_or_by_its_totals() {
    let lab = Lab::new();
    run(&lab);
    lab.run(&["receipt", "keygen", "other"]).ok();
    assert!(verify(&lab, &["--key", "other.pub"]).exits(1).stdout.contains("signature does not match"));

    let (mut envelope, mut receipt) = (serde_json::from_str::<Value>(&lab.read("receipt")).unwrap(), show(&lab));
    receipt["input_commit"] = json!("another");
    envelope["payload"] = json!(STANDARD.encode(receipt.to_string()));
    lab.write("receipt", envelope.to_string());
    assert!(verify(&lab, &["--key", "key.pub"]).exits(1).stdout.contains("signature does not match"));

    lab.write("receipt", receipt.to_string());
    assert!(verify(&lab, &[]).ok().contains("unsigned"));
    assert!(verify(&lab, &["--key", "key.pub"]).exits(1).stdout.contains("unsigned"));
    for (field, value) in [("network_denials", json!(0)), ("hosts_reached", json!([])), ("exit_status", json!(0))] {
        let mut changed = receipt.clone();
        changed[field] = value;
        lab.write("receipt", changed.to_string());
        assert!(verify(&lab, &[]).exits(1).stdout.contains(field));
    }
}

#[test]
fn what_would_stop_the_receipt_stops_start_up_and_bad_files_are_named() {
    let lab = Lab::new();
    lab.run(&["receipt", "keygen", "key"]).ok();
    let key = lab.read("key");
    lab.run(&["receipt", "keygen", "key"]).exits(2);
    for (flags, message) in [
        (&["--receipt", "absent/receipt"][..], "cannot write the receipt"),
        (&["--receipt", "receipt", "--signing-key", "key.pub"], "Ed25519 private key"),
        (&["--receipt", "key", "--signing-key", "key"], "would be overwritten"),
        (&["--receipt", "log", "--log", "./log"], "would be overwritten"),
        (&["--signing-key", "key"], "--receipt"),
    ] {
        let stderr = lab.launch("version: 1\n").args(flags).refused().stderr;
        assert!(stderr.contains(message), "{stderr}");
    }
    assert_eq!(lab.read("key"), key);
    for (content, message) in [("", "empty"), ("{}", "not a receipt"), ("{\"receipt_version\":2}", "newer")] {
        lab.write("receipt", content);
        assert!(verify(&lab, &[]).exits(2).stderr.contains(message));
    }
}

#[test]
fn the_first_format_still_verifies() {
    let file = |end: &str| format!("{}/fixtures/review/v1.{end}", env!("CARGO_MANIFEST_DIR"));
    Lab::new()
        .run(&["receipt", "verify", &file("receipt.json"), "--log", &file("jsonl"), "--key", &file("key.pub")])
        .ok();
}

#[test]
fn the_published_schema_is_the_binarys_and_the_manual_names_every_field() {
    let printed = Lab::new().run(&["schema", "--events"]).ok();
    let published = include_str!("../../../../docs/events.schema.json");
    assert!(printed == published, "run `outgate schema --events > docs/events.schema.json`");
    let (schema, manual) =
        (serde_json::from_str::<Value>(published).unwrap(), include_str!("../../../../docs/events.md"));
    let reasons =
        schema["$defs"]["Reason"]["oneOf"].as_array().unwrap().iter().map(|one| one["const"].as_str().unwrap());
    for name in schema["properties"].as_object().unwrap().keys().map(String::as_str).chain(reasons) {
        assert!(manual.contains(&format!("`{name}`")), "docs/events.md lacks {name}");
    }
}
