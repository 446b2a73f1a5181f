//! The control socket, and the ends of a run: its duration, its lease and revocation.

use std::os::unix::fs::PermissionsExt;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use outgate_tests::{Lab, Request, allow, eventually, json};

#[test]
fn the_socket_is_private_is_never_stolen_and_goes_with_the_process() {
    let lab = Lab::new();
    assert!(lab.control(&["status"]).exits(2).stderr.contains("cannot reach outgate at control.sock"));
    let killed = lab.controlled("version: 1\n").start();
    assert!(lab.controlled("version: 1\n").refused().stderr.contains("another process is listening"));
    drop(killed);

    let mut outgate = lab.controlled("version: 1\n").start();
    assert_eq!(std::fs::metadata(lab.path("control.sock")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(lab.control(&["status"]).ok().starts_with("run: active\n"));
    assert!(lab.control(&["renew"]).exits(1).stderr.contains("lease_seconds"));
    outgate.stop();
    assert!(!lab.path("control.sock").exists());

    lab.write("control.sock", "precious");
    lab.controlled("version: 1\n").refused();
    assert_eq!(lab.read("control.sock"), "precious");
}

#[test]
fn revoking_ends_open_tunnels_and_all_new_traffic_for_good() {
    let lab = Lab::new();
    let origin = lab.echo("ok.test");
    let manifest = allow(&[origin.rule("protocol: tcp")]) + "run: {lease_seconds: 1000}\n";
    let outgate = lab.controlled(&manifest).args(&["--report-only"]).start();
    let mut tunnel = outgate.tunnel(&origin);
    tunnel.send("ping").expect("ping");

    assert!(lab.control(&["revoke"]).ok().starts_with("run: revoked\n"));

    tunnel.assert_closed();
    outgate.event(json!({"action": "revoked"}));
    outgate.event(json!({"kind": "close", "reason": "revoked"}));
    outgate.reload(|| lab.write("outgate.yaml", manifest + "# changed\n"));
    lab.control(&["renew"]).exits(1);
    outgate.client().connect(&origin.authority()).assert_denied("revoked");
    assert_eq!(outgate.look_up("ok.test", RecordType::A).metadata.response_code, ResponseCode::NXDomain);
}

#[test]
fn each_clock_ends_open_tunnels_and_no_later_manifest_brings_the_run_back() {
    for run in ["max_duration_seconds: 1", "lease_seconds: 1", "expires_at: 2001-01-01T00:00:00Z"] {
        let lab = Lab::new();
        let origin = lab.echo("ok.test");
        let rules = allow(&[origin.rule("protocol: tcp")]);
        let outgate = lab.controlled(&rules).start();
        let mut tunnel = outgate.tunnel(&origin);
        tunnel.send("ping").expect("ping");

        outgate.reload(|| lab.write("outgate.yaml", format!("{rules}run: {{{run}}}\n")));

        tunnel.assert_closed();
        outgate.event(json!({"kind": "close", "reason": "expired"}));
        lab.control(&["renew"]).exits(1);
        outgate.reload(|| lab.write("outgate.yaml", format!("{rules}run: {{lease_seconds: 1000}}\n")));
        outgate.client().connect(&origin.authority()).assert_denied("expired");
        assert_eq!(lab.listed("status")[0]["state"], "expired");
    }
}

#[test]
fn renewing_restarts_the_lease_and_no_other_clock() {
    let lab = Lab::new();
    let outgate = lab.controlled("version: 1\nrun: {lease_seconds: 1000, max_duration_seconds: 1000}\n").start();
    let left = |status: &outgate_tests::Value, key: &str| status["seconds_left"][key].as_u64().unwrap();
    eventually("two seconds have passed", || left(&lab.listed("status")[0], "lease_seconds") <= 998);

    let renewed = &lab.listed("renew")[0];

    assert!(left(renewed, "lease_seconds") > left(renewed, "max_duration_seconds"), "{renewed}");
    outgate.event(json!({"action": "renewed"}));
}

#[test]
fn on_a_gateway_approvals_and_revocations_are_one_tenants() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    // The SHA-256 of "password", and the logins of both tenants with it.
    let clients =
        "identity: {clients: {password_sha256: [5e884898da28047151d0e56f8dc6292773603d0d6aabbdd62a11ef721d1542d8]}}\n";
    let [a, b] = ["Basic YTpwYXNzd29yZA==", "Basic YjpwYXNzd29yZA=="];
    let rules = allow(&[origin.rule("methods: [GET]"), origin.rule("require_approval: true")]);
    for tenant in ["tenants/a.yaml", "tenants/b.yaml"] {
        lab.write(tenant, format!("{rules}  approvals: {{timeout_seconds: 1}}\n{clients}"));
    }
    let outgate = lab.controlled("").flag("--manifest", "tenants").start();
    let ask = |login, method| outgate.ask(Request::new(method, &origin.url("/")).header("Proxy-Authorization", login));

    ask(a, "DELETE").assert_denied("approval_required");
    let (id, waiting) = lab.awaiting(0);
    assert_eq!(waiting["tenant"], "a");
    lab.control(&["approve", &id, "--tenant", "b"]).exits(1);
    lab.control(&["approve", &id]).ok();
    ask(b, "DELETE").assert_denied("approval_required");
    ask(a, "DELETE").assert_status(200);

    assert!(lab.control(&["revoke"]).exits(2).stderr.contains("--tenant"));
    lab.control(&["revoke", "--tenant", "c"]).exits(2);
    lab.control(&["revoke", "--tenant", "a"]).ok();
    ask(a, "GET").assert_denied("revoked");
    ask(b, "GET").assert_status(200);
    assert_eq!(origin.seen(), ["DELETE /", "GET /"]);
}
