//! Chaining through a company proxy: policy comes first, and the login goes nowhere else.

use outgate_tests::{Door, Journal, Lab, Origin, Request, Value, allow, json};

/// `me:can@ry`, in a URL and in a header.
const LOGIN: &str = "me:can%40ry";
const BASIC: &str = "Basic bWU6Y2FuQHJ5";

/// A company proxy that gives every request one answer.
fn scripted(lab: &Lab, answer: &'static str) -> (Origin, Journal<Request>) {
    let (proxy, asked) = (lab.http("proxy.test"), Journal::default());
    let journal = asked.clone();
    proxy.on_wire(move |mut wire| {
        while let Ok(request) = wire.request() {
            journal.push(request);
            wire.send(answer);
        }
    });
    (proxy, asked)
}

fn url(proxy: &Origin) -> String {
    format!("http://{LOGIN}@{}", proxy.authority())
}

#[test]
fn allowed_traffic_goes_through_the_company_proxy_and_denied_traffic_never_reaches_it() {
    Door::each(|door, company_lab, origin| {
        let mut company = company_lab.serve(&allow(&[origin.rule("")]));
        // Only the company's resolver knows the origin.
        let lab = Lab::new();
        let outgate = lab
            .launch(&allow(&[origin.rule("methods: [GET]")]))
            .flag("--upstream-ca", company_lab.path("origin-ca.pem"))
            .flag("--upstream-proxy", format!("http://{LOGIN}@{}", company.address("proxy")))
            .start();

        door.ask(&outgate, origin, origin.get("/")).assert_status(200);
        door.ask(&outgate, origin, origin.request("POST", "/")).assert_denied("method_not_allowed");
        outgate.client().connect("no.test:443").assert_denied("host_not_allowed");

        assert_eq!(origin.seen(), ["GET /"]);
        assert_eq!(origin.last().headers.get("proxy-authorization"), None);
        drop(outgate);
        company.stop();
        assert!(company.count(json!({"decision": "allow", "host": "ok.test"})) > 0);
        assert_eq!(company.count(json!({"decision": "deny"})), 0);
    });
}

#[test]
fn a_tunnel_logs_in_and_keeps_what_the_origin_says_first() {
    let lab = Lab::new();
    let (proxy, asked) = scripted(&lab, "HTTP/1.0 200 Connection established\r\n\r\nSSH-2.0-mock\r\n");
    let origin = lab.http("git.test");
    let outgate = lab.launch(&allow(&[origin.rule("protocol: tcp")])).flag("--upstream-proxy", url(&proxy)).start();

    outgate.tunnel(&origin).expect("SSH-2.0-mock\r\n");

    let connect = &asked.all()[0];
    assert_eq!((&*connect.method, &connect.target), ("CONNECT", &origin.authority()));
    assert_eq!(connect.headers.all("proxy-authorization"), [BASIC]);
    origin.assert_untouched();
}

#[test]
fn a_plain_request_carries_our_login_and_not_the_clients() {
    let lab = Lab::new();
    let (proxy, asked) = scripted(&lab, "HTTP/1.1 204 No Content\r\n\r\n");
    let origin = lab.http("ok.test");
    let outgate = lab.launch(&allow(&[origin.rule("")])).flag("--upstream-proxy", url(&proxy)).start();

    outgate.ask(origin.get("/a?b").header("Proxy-Authorization", "Basic dTpw")).assert_status(204);

    assert_eq!(asked.all()[0].target, origin.url("/a?b"));
    assert_eq!(asked.all()[0].headers.all("proxy-authorization"), [BASIC]);
}

#[test]
fn a_refused_login_is_an_error_that_does_not_repeat_the_password() {
    let lab = Lab::new();
    let (proxy, _) = scripted(&lab, "HTTP/1.1 407 Who\r\nProxy-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n");
    let origin = lab.http("ok.test");
    let mut outgate = lab.launch(&allow(&[origin.rule("")])).flag("--upstream-proxy", url(&proxy)).start();

    let responses = [outgate.client().connect(&origin.authority()), outgate.ask(origin.get("/"))];
    let malformed = lab.launch("version: 1\n").flag("--upstream-proxy", format!("ftp://{LOGIN}@proxy.test")).refused();
    let help =
        outgate_tests::finish(outgate_tests::command(&["serve", "--help"]).env("OUTGATE_UPSTREAM_PROXY", url(&proxy)));
    outgate.stop();

    assert!(outgate.event(json!({"decision": "error"}))["detail"].as_str().unwrap().contains("407"));
    let said = responses.iter().map(|response| response.assert_status(502).text());
    let logged = outgate.events.all();
    for text in said.chain(logged.iter().map(Value::to_string)).chain([outgate.stderr(), malformed.stderr, help.ok()]) {
        assert!(!["can%40ry", "can@ry", &BASIC[6..]].iter().any(|secret| text.contains(secret)), "{text}");
    }
    origin.assert_untouched();
}

#[test]
fn a_bypassed_host_is_dialled_directly_and_vetted_here() {
    let lab = Lab::new();
    let (proxy, asked) = scripted(&lab, "HTTP/1.1 204 No Content\r\n\r\n");
    let [inside, closed, lookalike] = ["a.corp.test", "b.corp.test", "notcorp.test"].map(|name| lab.http(name));
    let public_only = format!("{{host: b.corp.test, ports: [{}]}}", closed.port());
    let outgate = lab
        .launch(&allow(&[inside.rule(""), public_only, lookalike.rule("")]))
        .flag("--upstream-proxy", url(&proxy))
        .flag("--upstream-bypass", "other.test,corp.test")
        .start();

    outgate.ask(inside.get("/")).assert_status(200);
    outgate.ask(closed.get("/")).assert_denied("private_address");
    outgate.ask(lookalike.get("/")).assert_status(204);

    assert_eq!(asked.all().len(), 1);
    assert_eq!(inside.last().headers.get("proxy-authorization"), None);
}

#[test]
fn proxy_variables_in_its_own_environment_are_not_followed() {
    let lab = Lab::new();
    let (origin, proxy) = (lab.http("ok.test"), lab.http("proxy.test"));
    let launch = lab.launch(&allow(&[origin.rule("")]));
    let outgate = launch.env("http_proxy", url(&proxy)).env("HTTPS_PROXY", url(&proxy)).start();

    outgate.ask(origin.get("/")).assert_status(200);

    proxy.assert_untouched();
}
