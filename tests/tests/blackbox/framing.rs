//! Messages whose end or target two parsers could find in different places never reach an origin.

use outgate_tests::{Door, Lab, Request, allow, json};

const DOORS: [Door; 3] = [Door::Plain, Door::Tunnelled, Door::HTTPS];

#[test]
fn ambiguous_framing_is_refused_and_recorded() {
    let cases = [
        "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n",
        "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n",
        "Content-Length: 5\r\nContent-Length: 6\r\n",
        "Content-Length: +5\r\n",
        "Transfer-Encoding: gzip, chunked\r\n",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n",
        "Transfer-Encoding: identity\r\n",
        "Transfer-Encoding : chunked\r\n",
        "X-Folded: a\r\n Transfer-Encoding: chunked\r\n",
        "X-Cut: a\rTransfer-Encoding: chunked\r\n",
        "Host: no.test\r\n",
    ];
    Door::each_of(&DOORS, |door, lab, origin| {
        let mut outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));
        let target = if door == Door::Plain { origin.url("/") } else { "/".into() };

        for fields in cases {
            // Once as a connection's first request and once as a later one.
            for warm in [false, true] {
                eprintln!("fields {fields:?}, warm {warm}");
                let mut wire = door.wire(&outgate, origin);
                if warm {
                    wire.ask(origin.request("PUT", "/warm").body("x")).assert_status(200);
                }
                wire.send(format!("POST {target} HTTP/1.1\r\nHost: {}\r\n{fields}\r\n0\r\n\r\n", origin.authority()));
                wire.response().assert_status(400);
                wire.assert_closed();
            }
        }

        assert_eq!(origin.seen(), ["PUT /warm"; 11]);
        outgate.stop();
        assert_eq!(outgate.count(json!({"decision": "deny", "reason": "malformed_request"})), 22);
    });
}

#[test]
fn a_body_is_never_read_as_the_next_request() {
    Door::each_of(&DOORS, |door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("methods: [POST], paths: ['/open']")]));
        let inner = origin.request("POST", "/open").body("smuggled");
        let inner = if door == Door::Plain { inner } else { inner.origin_form() }.bytes();

        let mut wire = door.wire(&outgate, origin);
        wire.ask(origin.request("POST", "/closed").body(inner)).assert_denied("path_not_allowed");
        wire.try_send("nonsense\r\n\r\n").ok();
        wire.rest();
        assert!(origin.seen().is_empty());

        // Naming Content-Length in Connection must not cost the body its length.
        let inner = origin.request("DELETE", "/closed").origin_form().bytes();
        let request = origin.request("POST", "/open").header("Connection", "Content-Length").body(inner.clone());
        door.ask(&outgate, origin, request).assert_status(200);
        assert_eq!((origin.seen(), origin.last().body), (vec!["POST /open".into()], inner));
    });
}

#[test]
fn an_http2_body_longer_than_its_length_does_not_spill_into_http1() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("methods: [POST]")]));

    let (body, response) = outgate.http2(&origin).open(origin.request("POST", "/").header("Content-Length", "1"));
    body.send([b"x".to_vec(), origin.request("DELETE", "/").origin_form().bytes()].concat());
    drop(body);

    assert!(!response().is_ok_and(|(head, _)| head.status == 200));
    outgate.https(&origin).ask(origin.request("POST", "/after")).assert_status(200);
    assert!(!origin.seen().contains(&"DELETE /".into()));
}

#[test]
fn a_broken_chunk_is_not_passed_off_as_a_whole_upload() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    origin.on(|_| outgate_tests::Response::new(201));
    let outgate = lab.serve(&allow(&[origin.rule("")]));
    let head = origin.request("POST", "/").header("Transfer-Encoding", "chunked").bytes();

    let answer = outgate.client().send(head).send("2\r\nhi\r\nzz\r\n").rest();

    assert!(!answer.starts_with(b"HTTP/1.1 201"));
    assert!(origin.requests.all().iter().all(|request| request.body.is_empty()));
}

#[test]
fn an_endless_head_is_cut_off() {
    Door::each_of(&DOORS, |door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("inspect: true")]));

        // What real clients bring, such as a large cookie or a signed URL, fits.
        let large = origin.get(&format!("/?{}", "q".repeat(8000))).header("Cookie", &"c".repeat(16_000));
        door.ask(&outgate, origin, large).assert_status(200);
        let endless = door.wire(&outgate, origin).try_ask(origin.get("/endless").header("X", &"x".repeat(2 << 20)));

        assert!(endless.as_ref().map_or(true, |response| response.status == 431), "{endless:?}");
        outgate.event(json!({"decision": "deny", "reason": "malformed_request"}));
        assert_eq!(origin.seen().len(), 1);
    });
}

#[test]
fn what_is_not_a_proxy_request_is_refused() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    outgate.ask(origin.get("/").origin_form()).assert_denied("malformed_request");
    let ftp = outgate.ask(Request::get(&format!("ftp://{}/", origin.authority())));
    assert!(ftp.reason().is_some(), "{ftp:?}");
    outgate.client().send("\x01\x02 nonsense\r\n\r\n").response().assert_status(400);
    outgate.tunnel(&origin).ask(Request::new("CONNECT", &origin.authority())).reason().unwrap();

    assert!(origin.seen().is_empty());
}

#[test]
fn an_https_url_is_never_sent_in_the_clear() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let outgate = lab.serve(&allow(&[origin.rule("")]));

    let response = outgate.ask(Request::get(&format!("https://{}/", origin.authority())));

    assert!(response.status >= 400, "{response:?}");
    assert!(origin.seen().is_empty());
}
