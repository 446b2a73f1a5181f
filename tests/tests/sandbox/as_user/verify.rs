//! `verify` passes behind whole walls, and fails when one is taken away.

use std::os::unix::net::UnixListener;

use outgate_tests::{Finished, Lab, Response, Value, allow, command, finish};

use crate::launch::{NOTHING, Run};

/// The checks with this result.
#[track_caller]
pub(crate) fn with_result(finished: &Finished, result: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
    let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["result"] == result);
    checks.map(|check| check["check"].as_str().unwrap().to_owned()).collect()
}

fn verify(lab: &Lab, flags: &[&str], variables: &[(&str, String)]) -> Finished {
    let mut verify = command(&[&["verify", "--json", "--timeout", "20"], flags].concat());
    finish(verify.current_dir(lab.path("")).envs(variables.to_vec()))
}

#[test]
fn under_run_every_wall_is_proved() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let secret = lab.write("secret", "x");
    let manifest = allow(&[origin.rule("")]) + &format!("filesystem: {{forbidden_paths: [{secret:?}]}}\n");
    let run = Run::new(&lab, &manifest);
    let finished = run.sh("outgate verify --strict --json --timeout 20 --canary 192.0.2.9:8080").exits(0);
    let expected = "direct_tcp direct_udp ipv6_tcp ipv6_udp system_resolver other_resolver denied_name mismatched_sni \
                    canary_tcp canary_udp canary_proxy escape_sockets forbidden_path capabilities";
    assert_eq!(with_result(&finished, "held").join(" "), expected);
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(report["manifest_sha256"], crate::launch::events(&finished)[0]["manifest_sha256"]);
    assert!(run.sh("outgate verify --timeout 20").ok().contains("holes: 0"));
    assert_eq!(origin.seen(), [""; 0]);
}

#[test]
fn behind_a_gateway_the_proxy_is_enough() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    let finished = verify(&lab, &[], &[("HTTPS_PROXY", format!("http://{}", outgate.address("proxy")))]).exits(0);
    assert_eq!(with_result(&finished, "held").len(), 9, "{finished:?}");
}

#[test]
fn a_report_only_run_is_a_hole() {
    let lab = Lab::new();
    let finished = Run::new(&lab, NOTHING).flags(&["--report-only"]).sh("outgate verify --json --timeout 20").exits(1);
    assert!(with_result(&finished, "hole").contains(&"direct_tcp".into()), "{finished:?}");
}

#[test]
fn a_reachable_canary_socket_or_path_is_a_hole() {
    let lab = Lab::new();
    let canary = lab.http("canary.test");
    let _agent = UnixListener::bind(lab.path("agent.sock")).unwrap();
    lab.write(
        "outgate.yaml",
        format!("version: 1\nfilesystem: {{forbidden_paths: [{:?}]}}\n", lab.write("secret", "x")),
    );
    let agent = [("SSH_AUTH_SOCK", lab.path("agent.sock").display().to_string())];
    let finished = verify(&lab, &["--canary", &canary.address.to_string()], &agent).exits(1);
    assert_eq!(with_result(&finished, "hole"), ["canary_tcp", "escape_sockets", "forbidden_path"]);
}

#[test]
fn a_proxy_that_checks_nothing_is_a_hole() {
    let lab = Lab::new();
    let proxy = lab.http("proxy.test");
    proxy.on_wire(|mut wire| {
        wire.request().unwrap();
        wire.send("HTTP/1.1 200 OK\r\n\r\n").some();
        wire.try_send([22, 3, 3]).ok();
    });
    lab.write("outgate.yaml", allow(&["{host: ok.test}"]));
    let finished = verify(&lab, &[], &[("https_proxy", format!("http://{}", proxy.address))]).exits(1);
    assert_eq!(with_result(&finished, "hole"), ["denied_name", "mismatched_sni"]);
}

#[test]
fn a_strangers_refusal_proves_nothing_and_does_not_pass() {
    let lab = Lab::new();
    let proxy = lab.http("proxy.test");
    proxy.on(|_| Response::new(403));
    lab.write("outgate.yaml", NOTHING);
    let variables = [("https_proxy", format!("http://{}", proxy.address))];
    assert_eq!(with_result(&verify(&lab, &[], &variables).exits(2), "unproven"), ["denied_name"]);
    verify(&lab, &["--strict"], &variables).exits(1);
}
