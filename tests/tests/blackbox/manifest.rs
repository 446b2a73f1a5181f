//! The commands that read a manifest: check, explain, diff and schema.

use outgate_tests::{Finished, Lab, Value, allow, command, finish, json};

fn parsed(finished: Finished) -> Value {
    serde_json::from_str(&finished.stdout).unwrap()
}

#[test]
fn check_exits_with_the_worst_of_its_files() {
    let lab = Lab::new();
    lab.write("good.yaml", "version: 1\nresources: {cpu: 1}\ncleanup: {delete_workspace: true}");
    lab.write("bad.yaml", "version: 1\nnetwork:\n  alow: []\n");

    let good = lab.run(&["check", "good.yaml"]).ok();
    assert!(good.contains("not enforced by the proxy, but left to the sandbox: resources, cleanup\n"), "{good}");
    let bad = lab.run(&["check", "bad.yaml", "good.yaml"]).exits(1);
    assert!(bad.stderr.contains("bad.yaml:3:3") && bad.stderr.contains("did you mean `allow`?"), "{bad:?}");
    assert!(bad.stdout.contains("good.yaml: ok"), "{bad:?}");
    assert!(lab.run(&["check"]).exits(2).stderr.contains("outgate init"));

    let all = parsed(lab.run(&["check", "--json", "good.yaml", "bad.yaml", "gone.yaml"]).exits(2));
    assert_eq!([&all["valid"], &all["files"][0]["valid"], &all["files"][1]["valid"]], [false, true, false]);
    assert_eq!(all["files"][1]["findings"][0]["line"], 3);
    assert!(all["files"][2]["error"].as_str().unwrap().contains("cannot read gone.yaml"));
}

#[test]
fn strict_lists_all_that_admission_lacks() {
    let lab = Lab::new();
    lab.write("outgate.yaml", allow(&["{host: ok.test, methods: [GET]}"]));
    lab.run(&["check"]).ok();
    assert!(lab.run(&["check", "--strict"]).exits(1).stdout.contains("6 errors"));
}

#[test]
fn named_files_are_found_beside_the_manifest_that_names_them() {
    let lab = Lab::new();
    lab.write("ci/outgate.yaml", "{version: 1, extends: ../base/go.yaml}");
    lab.write("base/go.yaml", allow(&["{host: ok.test, preset: go, lockfile: go.sum}"]));
    lab.write("base/go.sum", "a.test/m v1.0.0 h1:a=\n");
    let explain = |url| lab.run(&["explain", "-m", "ci/outgate.yaml", url]);
    explain("https://ok.test/a.test/m/@v/v1.0.0.zip").ok();
    assert!(explain("https://ok.test/a.test/m/@v/v2.0.0.zip").exits(1).stdout.contains("package_not_locked"));
}

#[cfg(unix)]
#[test]
fn a_file_with_no_end_is_refused() {
    assert!(Lab::new().run(&["check", "/dev/zero"]).exits(1).stderr.contains("larger than 64 MiB"));
}

#[test]
fn explain_gives_the_verdict_and_its_rule() {
    let lab = Lab::new();
    lab.write(
        "outgate.yaml",
        allow(&[
            "{host: ok.test, methods: [GET], paths: ['/v1/**']}",
            "{host: db.test, ports: [22], protocol: tcp, id: ssh}",
        ]),
    );
    for (args, reason, rule) in [
        (&["https://user:canary@OK.test./v1/a?key=canary#top"][..], None, Some("allow[0]")),
        (&["ok.test:443"], None, Some("allow[0]")),
        (&["ssh://git@db.test/repo"], None, Some("ssh")),
        (&["--method", "post", "https://ok.test/v1/a?key=canary"], Some("method_not_allowed"), Some("allow[0]")),
        (&["https://ok.test/v1/a/../b"], Some("path_not_allowed"), Some("allow[0]")),
        (&["http://ok.test/v1"], Some("port_not_allowed"), Some("allow[0]")),
        (&["wss://ok.test/v1"], Some("protocol_not_allowed"), Some("allow[0]")),
        (&["--resolves-to", "10.0.0.1", "ok.test"], Some("private_address"), Some("allow[0]")),
        (&["--resolves-to", "169.254.169.254", "ok.test"], Some("metadata_address"), Some("allow[0]")),
        (&["no.test"], Some("host_not_allowed"), None),
        (&["http://0x7f.1/"], Some("invalid_host"), None),
    ] {
        let status = i32::from(reason.is_some());
        let text = lab.run(&[&["explain"], args].concat()).exits(status).stdout;
        assert!(text.contains(reason.unwrap_or("allow ")) && !text.contains("canary"), "{text}");
        let answer = parsed(lab.run(&[&["explain", "--json"], args].concat()).exits(status));
        assert_eq!([&answer["reason"], &answer["rule"]], [&json!(reason), &json!(rule)], "{args:?}");
    }
    lab.run(&["explain", "ftp://ok.test"]).exits(2);
    lab.run(&["explain", "-m", "gone.yaml", "ok.test"]).exits(2);
    lab.run(&["explain", "--allow", "no.test:8443", "no.test:8443"]).ok();
}

#[test]
fn explain_expands_a_preset_and_suggests_a_rule_that_works() {
    let lab = Lab::new();
    lab.write("outgate.yaml", allow(&["{host: ok.test, preset: git}"]));
    let push = ["explain", "--json", "-X", "POST", "https://ok.test/r.git/git-receive-pack"];
    let answer = parsed(lab.run(&push).exits(1));
    let routes = answer["preset"].as_array().unwrap();
    assert!(
        routes.contains(&json!("allows  POST /**/git-upload-pack"))
            && routes.contains(&json!("refuses POST /**/git-receive-pack"))
    );
    lab.write("outgate.yaml", allow(&[answer["suggestion"].as_str().unwrap()]));
    lab.run(&push).ok();
}

#[test]
fn diff_exits_1_only_on_a_widening() {
    let lab = Lab::new();
    let old = lab.write("old.yaml", allow(&["{host: ok.test, methods: [GET]}"]));
    lab.write("new.yaml", allow(&["{host: ok.test, methods: [GET, POST], paths: ['/**', '/a|`b']}"]));

    let text = lab.run(&["diff", "old.yaml", "new.yaml"]).exits(1).stdout;
    assert!(text.contains("for example POST https://ok.test/any (was method_not_allowed)"), "{text}");
    assert!(lab.run(&["diff", "new.yaml", "old.yaml"]).ok().ends_with("Nothing widened; 1 narrowed.\n"));
    let markdown = lab.run(&["diff", "--format", "markdown", "old.yaml", "new.yaml"]).exits(1).stdout;
    assert!(markdown.contains("| **widened** | `allow[0]` |") && markdown.contains(r"/a\|'b"), "{markdown}");

    let diff = parsed(lab.run(&["diff", "--json", "old.yaml", "new.yaml"]).exits(1));
    let [method, target] = ["method", "target"].map(|key| diff["widened"][0]["example"][key].as_str().unwrap());
    lab.run(&["explain", "-m", "old.yaml", "--method", method, target]).exits(1);
    lab.run(&["explain", "-m", "new.yaml", "--method", method, target]).ok();

    let piped =
        finish(command(&["diff", "-", "old.yaml"]).current_dir(lab.path("")).stdin(std::fs::File::open(old).unwrap()));
    assert_eq!(piped.ok(), "The two manifests allow the same.\n");
    lab.write("new.yaml", "version: 2");
    lab.run(&["diff", "old.yaml", "new.yaml"]).exits(2);
}

#[test]
fn schema_prints_json_schema() {
    assert_eq!(parsed(Lab::new().run(&["schema"]).exits(0))["required"], json!(["version"]));
    let events = parsed(Lab::new().run(&["schema", "--events"]).exits(0));
    assert!(events["properties"]["decision"].is_object() && events.to_string().contains("host_not_allowed"));
}

#[test]
fn the_examples_draw_no_finding() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");
    let lab = Lab::new();
    assert_eq!(lab.run(&["check", examples]).exits(0).stderr, "");
    for name in ["offline", "test-and-patch", "pull-request", "data-job"] {
        assert_eq!(lab.run(&["check", "--strict", &format!("{examples}/{name}.yaml")]).exits(0).stderr, "");
    }
}

#[test]
fn a_folder_is_checked_as_a_gateway_would_read_it() {
    let lab = Lab::new();
    let from = |range| format!("version: 1\nidentity: {{clients: {{sources: [{range}]}}}}");
    lab.write("tenants/.draft.yaml", "not a manifest");
    lab.write("tenants/a.yaml", from("10.0.0.0/8"));
    lab.write("tenants/b.yaml", from("10.1.0.0/16"));
    lab.run(&["check", "tenants"]).ok();

    lab.write("tenants/b.yaml", from("10.0.0.0/8"));
    assert!(lab.run(&["check", "tenants"]).exits(2).stderr.contains("both claim 10.0.0.0/8"));
    lab.write("tenants/b.yml", "version: 1");
    assert!(lab.run(&["check", "tenants"]).exits(2).stderr.contains("both manifests for the tenant b"));
}
