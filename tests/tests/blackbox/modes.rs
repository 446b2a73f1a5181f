//! A mode is a ceiling that `serve` holds to, as a task class is.

use outgate_tests::{Door, Lab, Request, allow};

#[test]
fn a_rule_above_the_ceiling_stops_start_up() {
    let cases = [
        ("{host: ok.test}", "  mode: offline\n"),
        ("{host: ok.test, methods: [POST]}", "  mode: public_lookup\n"),
        ("{host: ok.test, addresses: [127.0.0.0/8]}", "  mode: public_lookup\n"),
        ("{host: ok.test, protocol: tcp}", "  mode: internal_lookup\n"),
        ("{host: ok.test, preset: npm, access: publish}", "  mode: internal_lookup\n"),
        ("{host: ok.test}", "extends: read-and-explain\n"),
        ("{host: ok.test, preset: npm, access: publish}", "extends: test-and-patch\n"),
    ];
    let lab = Lab::new();
    for (rule, ceiling) in cases {
        eprintln!("{rule} under {ceiling}");
        assert!(lab.launch(&(allow(&[rule]) + ceiling)).refused().stderr.contains("outgate.yaml"));
    }
}

#[test]
fn internal_lookup_makes_a_bare_rule_read_only_and_keeps_credentials() {
    Door::each(|door, lab, origin| {
        let outgate = lab.serve(&(allow(&[origin.rule("")]) + "  mode: internal_lookup\n"));

        door.ask(&outgate, origin, origin.request("POST", "/")).assert_denied("method_not_allowed");
        door.ask(&outgate, origin, origin.get("/").header("Authorization", "Bearer t")).assert_status(200);

        assert_eq!(origin.seen(), ["GET /"]);
        assert_eq!(origin.last().headers.get("authorization"), Some("Bearer t"));
    });
}

#[test]
fn a_presets_download_counts_as_a_read() {
    let lab = Lab::new();
    let origin = lab.https("git.test");
    let outgate = lab.serve(&(allow(&[origin.rule("preset: git")]) + "  mode: internal_lookup\n"));
    let post =
        |service| outgate.https(&origin).ask(origin.request("POST", &format!("/o/r.git/{service}")).body("0000"));

    post("git-upload-pack").assert_status(200);
    post("git-receive-pack").assert_status(403);

    assert_eq!(origin.seen(), ["POST /o/r.git/git-upload-pack"]);
}

#[test]
fn public_lookup_opens_any_name_but_no_write_and_no_private_address() {
    let lab = Lab::new();
    let origin = lab.http("any.test");
    let rule = format!("{{host: '*', ports: [{}]}}", origin.port());
    let outgate = lab.serve(&(allow(&[rule]) + "  mode: public_lookup\n"));

    outgate.ask(origin.request("POST", "/")).assert_denied("method_not_allowed");
    assert!(lab.resolver.names().is_empty());
    outgate.ask(origin.get("/")).assert_denied("private_address");
    outgate.client().connect(&origin.address.to_string()).assert_status(403);

    origin.assert_untouched();
}

#[test]
fn public_lookup_removes_credentials() {
    let lab = Lab::new();
    // No mock has a public address, so a company proxy stands in for the way there.
    let company = lab.http("proxy.test");
    let launch = lab.launch(&(allow(&["{host: '*', ports: [80]}"]) + "  mode: public_lookup\n"));
    let outgate = launch.flag("--upstream-proxy", company.url("")).start();
    let request = Request::get("http://any.test/").header("Authorization", "Bearer t").header("Cookie", "a=1");

    outgate.ask(request.header("Accept", "*/*")).assert_status(200);

    let seen = company.last().headers;
    assert_eq!([seen.get("authorization"), seen.get("cookie"), seen.get("accept")], [None, None, Some("*/*")]);
}
