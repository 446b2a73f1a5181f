//! curl and Node's fetch, by every way in that they know.

use outgate_tests::{Lab, Response, json};

use crate::site::{User, host, shell, writes};

#[test]
fn curl_reaches_what_is_allowed_and_nothing_else() {
    let lab = Lab::new();
    let hosts = [("tunnelled.test", 443), ("inspected.test", 443), ("plain.test", 80), ("no.test", 443)];
    let [tunnelled, inspected, plain, no] = hosts.map(|(name, port)| {
        lab.write(&format!("{name}/file"), name);
        host(&lab, name, port)
    });
    let user = User::allowed(&lab, &[tunnelled.rule(""), inspected.rule("methods: [GET]"), plain.rule("")]);
    let socks = format!("--proxy socks5h://{}", user.outgate.address("proxy"));

    for way in ["--http1.1", "--http2", "--proxytunnel", &socks] {
        let urls = "https://tunnelled.test/file https://inspected.test/file http://plain.test/file";
        assert_eq!(user.succeeds(&format!("curl -fsS {way} {urls}")), "tunnelled.testinspected.testplain.test");
        assert_ne!(user.run(&format!("curl -fsS {way} https://no.test/file")).code, Some(0));
        user.is_refused(&format!("curl -fsS {way} -d x https://inspected.test/file"), "POST");
    }

    assert!(user.succeeds("curl -fsS http://outgate.internal/denials").contains("no.test"));
    assert!(writes(&inspected).is_empty());
    no.assert_untouched();
}

#[test]
fn curl_uploads_with_expect_and_follows_only_allowed_redirects() {
    let lab = Lab::new();
    let (origin, cdn) = (host(&lab, "ok.test", 443), host(&lab, "cdn.test", 443));
    origin.on(|request| match request.path() {
        "/blob" => Response::new(307).header("Location", "https://cdn.test/blob"),
        _ => Response::ok(request.body.len().to_string()),
    });
    lab.write("cdn.test/blob", "layer");
    lab.write("upload", vec![7; 3_000_000]);
    let user = User::allowed(&lab, &[origin.rule("inspect: true")]);

    assert_eq!(user.succeeds("curl -fsS --http1.1 --expect100-timeout 170 -T upload https://ok.test/"), "3000000");
    user.run("curl -fsSL https://ok.test/blob").exits(22);
    user.outgate.event(json!({"reason": "redirect_blocked", "host": "cdn.test"}));
    assert!(cdn.seen().is_empty());

    user.allow_instead(&[origin.rule("inspect: true"), cdn.rule("")]);
    assert_eq!(user.succeeds("curl -fsSL https://ok.test/blob"), "layer");
}

#[test]
fn nodes_fetch_follows_the_variables() {
    let lab = Lab::new();
    let (origin, plain) = (host(&lab, "ok.test", 443), host(&lab, "plain.test", 80));
    lab.write("ok.test/file", "secure");
    lab.write("plain.test/file", "plain");
    lab.write(
        "fetch.mjs",
        "for (const url of ['https://ok.test/file', 'http://plain.test/file'])
           console.log(await (await fetch(url)).text())",
    );
    let user = User::allowed(&lab, &[origin.rule("methods: [GET]"), plain.rule("methods: [GET]")]);

    assert_eq!(user.succeeds("node24 fetch.mjs"), "secure\nplain\n");
}

#[test]
fn one_machine_is_not_shown_the_denials_of_another() {
    let lab = Lab::new();
    let user = User::allowed(&lab, &[]);
    // All of loopback counts as one machine, so this namespace gets two more addresses of its own.
    shell(&lab, "ip address add 192.0.2.1/32 dev lo; ip address add 192.0.2.2/32 dev lo").ok();

    user.run("curl --interface 192.0.2.1 https://mine.test || curl --interface 192.0.2.2 https://theirs.test");
    let shown = user.succeeds("curl -fsS --interface 192.0.2.1 http://outgate.internal/denials");

    user.outgate.event(json!({"host": "theirs.test"}));
    assert!(shown.contains("mine.test") && !shown.contains("theirs.test"), "{shown}");
}
