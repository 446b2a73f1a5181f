//! Rules on methods, paths and queries hold at every door, and have no way round.

use outgate_tests::{Door, Lab, Request, allow, json};

#[test]
fn a_method_rule_holds() {
    Door::each(|door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("methods: [GET, HEAD]")]));

        door.ask(&outgate, origin, origin.get("/")).assert_status(200);
        for method in ["POST", "PUT", "DELETE", "TRACE", "PROPFIND"] {
            door.ask(&outgate, origin, origin.request(method, "/x")).assert_denied("method_not_allowed");
        }
        assert!(door.ask(&outgate, origin, origin.request("post", "/x")).reason().is_some());

        assert_eq!(origin.seen(), ["GET /"]);
        outgate.event(json!({"kind": "request", "reason": "method_not_allowed", "method": "POST", "path": "/x"}));
    });
}

#[test]
fn method_and_path_must_hold_within_one_rule() {
    Door::each(|door, lab, origin| {
        let rules = ["methods: [GET], paths: ['/modules/**']", "methods: [PUT], paths: ['/drop/*']"];
        let outgate = lab.serve(&allow(&rules.map(|keys| origin.rule(keys))));
        let ask = |method, path| door.ask(&outgate, origin, origin.request(method, path));

        ask("GET", "/modules/a/b").assert_status(200);
        ask("PUT", "/drop/a").assert_status(200);
        for (method, path) in [("PUT", "/modules/a"), ("GET", "/drop/a"), ("PUT", "/drop/a/b"), ("GET", "/modulesx")] {
            let reason = ask(method, path).assert_status(403).reason().unwrap().to_owned();
            assert!(["method_not_allowed", "path_not_allowed"].contains(&&*reason), "{reason}");
        }

        assert_eq!(origin.seen(), ["GET /modules/a/b", "PUT /drop/a"]);
        outgate.event(json!({"decision": "allow", "method": "PUT", "rule": "allow[1]"}));
    });
}

#[test]
fn a_path_cannot_climb_out_of_what_is_allowed() {
    let paths = [
        "/pub/../secret",
        "/pub/%2e%2e/secret",
        "/pub/.%2E/secret",
        "/pub/..%2fsecret",
        "/pub/%2e%2e%2fsecret",
        "/pub/..%5csecret",
        "/pub/..\\secret",
        "/pub/..;/secret",
        "/pub/%252e%252e/secret",
        "/pub/a/../../secret",
        "/pub/..%00/secret",
        "/secret?/pub/a",
        "/secret#/../pub/a",
        "/one/a%2fb",
    ];
    Door::each_of(&[Door::Plain, Door::HTTPS, Door::HTTP2], |door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("paths: ['/pub/**', '/one/*']")]));

        for path in paths {
            let response = door.ask(&outgate, origin, origin.get(path));
            assert!(matches!(response.status, 400 | 403), "{path}: {response:?}");
        }
        door.ask(&outgate, origin, origin.get("/pub/@scope%2fname")).assert_status(200);

        assert_eq!(origin.seen(), ["GET /pub/@scope%2fname"]);
    });
}

#[test]
fn a_denied_path_cannot_be_reached_under_another_spelling() {
    let paths = [
        "/admin/users",
        "//admin/users",
        "/admin//users",
        "/./admin/users",
        "/x/../admin/users",
        "/%61dmin/users",
        "/admin%2fusers",
        "/admin%2Fusers",
        "/admin\\users",
        "/admin;x/users",
        "/admin/users/",
        "/admin/users?x",
    ];
    Door::each_of(&[Door::Plain, Door::HTTPS, Door::HTTP2], |door, lab, origin| {
        let outgate = lab.serve(&(allow(&[origin.rule("")]) + "  deny: [{host: ok.test, paths: ['/admin/users']}]\n"));

        for path in paths {
            let response = door.ask(&outgate, origin, origin.get(path));
            assert!(matches!(response.status, 400 | 403), "{path}: {response:?}");
        }
        door.ask(&outgate, origin, origin.get("/administer")).assert_status(200);

        assert_eq!(origin.seen(), ["GET /administer"]);
    });
}

#[test]
fn a_query_rule_holds_for_every_value_of_its_key() {
    Door::each_of(&[Door::Plain, Door::HTTPS, Door::HTTP2], |door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("query: {service: [read]}")]));
        let queries = [
            "",
            "service=write",
            "service=read&service=write",
            "service=write&service=read",
            "service=read&%73ervice=write",
            "service=read&x=1;service=write",
        ];

        for query in queries {
            let response = door.ask(&outgate, origin, origin.get(&format!("/?{query}")));
            assert!(response.reason().is_some(), "{query}: {response:?}");
        }
        door.ask(&outgate, origin, origin.get("/?service=read")).assert_status(200);

        assert_eq!(origin.seen(), ["GET /?service=read"]);
    });
}

#[test]
fn a_method_cannot_be_overridden() {
    let names = ["X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"];
    Door::each_of(&[Door::Plain, Door::HTTPS, Door::HTTP2], |door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("methods: [GET, POST]")]));

        // Refusing the request and removing the header are both safe; the origin must not be told to delete.
        for name in names {
            door.ask(&outgate, origin, origin.request("POST", "/").header(name, "DELETE"));
            door.ask(&outgate, origin, origin.request("POST", "/").header(name, "GET").header(name, "delete"));
        }
        door.ask(&outgate, origin, origin.request("POST", "/?_method=DELETE"));

        for request in origin.requests.all() {
            assert!(!format!("{request:?}").to_lowercase().contains("delete"), "{request:?}");
        }
    });
}

#[test]
fn a_path_cannot_be_overridden() {
    Door::each_of(&[Door::Plain, Door::HTTP2], |door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("paths: ['/pub/**']")]));

        for name in ["X-Original-URL", "X-Rewrite-URL"] {
            door.ask(&outgate, origin, origin.get("/pub/a").header(name, "/secret"));
        }

        for request in origin.requests.all() {
            assert!(!format!("{request:?}").contains("/secret"), "{request:?}");
        }
    });
}

#[test]
fn a_read_carries_no_body() {
    Door::each(|door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("methods: [GET, HEAD]")]));

        for method in ["GET", "HEAD"] {
            assert!(door.ask(&outgate, origin, origin.request(method, "/").body("payload")).reason().is_some());
        }
        let unannounced = if door.is_http2() {
            let (body, response) = outgate.http2(origin).open(origin.get("/"));
            body.send("payload");
            drop(body);
            response().unwrap().0
        } else {
            let mut request = origin.get("/").header("Transfer-Encoding", "chunked");
            request.body = b"7\r\npayload\r\n0\r\n\r\n".into();
            door.ask(&outgate, origin, request)
        };
        assert!(unannounced.reason().is_some(), "{unannounced:?}");
        door.ask(&outgate, origin, origin.get("/empty").body("")).assert_status(200);

        assert_eq!(origin.seen(), ["GET /empty"]);
    });
}

#[test]
fn a_rule_for_any_method_lets_a_search_carry_its_body() {
    Door::each(|door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));

        door.ask(&outgate, origin, origin.get("/_search").body("{}")).assert_status(200);

        assert_eq!(origin.last().body, b"{}");
    });
}

#[test]
fn a_request_inside_tls_must_name_the_host_of_its_tunnel() {
    let lab = Lab::new();
    let (origin, other) = (lab.http2("ok.test"), lab.http2("also.test"));
    let outgate = lab.serve(&allow(&[origin.rule("inspect: true"), other.rule("inspect: true")]));

    for host in ["no.test".into(), other.authority(), format!("ok.test:{}", other.port())] {
        eprintln!("host {host}");
        let url = format!("https://{host}/");
        outgate.https(&origin).ask(origin.get("/").host(&host)).assert_denied("host_mismatch");
        let absolute = Request::get(&url).host(&origin.authority());
        outgate.https(&origin).send(absolute.bytes()).response().assert_denied("host_mismatch");
        outgate.http2(&origin).ask(Request::get(&url)).assert_denied("host_mismatch");
        outgate.http2(&origin).ask(origin.get("/").host(&host)).assert_denied("host_mismatch");
    }
    outgate.https(&origin).send("GET / HTTP/1.1\r\n\r\n").response().assert_status(400);
    outgate.https(&origin).ask(origin.get("/").host(&format!("OK.test.:{}", origin.port()))).assert_status(200);

    assert_eq!(origin.seen(), ["GET /"]);
    other.assert_untouched();
}

#[test]
fn each_http2_stream_is_judged_alone() {
    let lab = Lab::new();
    let origin = lab.http2("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("methods: [POST]")]));
    let mut client = outgate.http2(&origin);

    let streams: Vec<_> =
        ["POST", "PUT"].repeat(20).iter().map(|verb| client.open(origin.request(verb, "/"))).collect();
    let statuses = streams.into_iter().map(|(body, response)| {
        drop(body);
        response().unwrap().0.status
    });

    assert_eq!(statuses.collect::<Vec<_>>(), [200, 403].repeat(20));
    assert_eq!(origin.seen(), ["POST /"; 20]);
}

#[test]
fn cleartext_http2_is_no_way_round_a_method_rule() {
    let lab = Lab::new();
    let (origin, received) = lab.sink("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("methods: [GET]")]));

    let response = outgate_tests::Http2::over(outgate.tunnel(&origin)).try_ask(origin.request("POST", "/"));

    assert!(response.map_or(true, |response| response.reason().is_some()));
    outgate.event(json!({"decision": "deny", "host": "ok.test"}));
    assert!(received.all().concat().is_empty());
}
