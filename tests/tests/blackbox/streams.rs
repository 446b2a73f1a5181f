//! Streams are not held back, capped or mended. Each side sends its next piece only once the other has the last,
//! so a proxy that buffers makes these tests time out.

use outgate_tests::{Door, Journal, Lab, Origin, Request, Response, allow, json};

const INSPECTED: &str = "inspect: true";
const HTTP1: [Door; 3] = [Door::Plain, Door::Tunnelled, Door::HTTPS];

#[test]
fn server_sent_events_arrive_one_by_one() {
    Door::each(|door, lab, origin| {
        let received = Journal::default();
        let journal = received.clone();
        origin.on_exchange(move |mut exchange| {
            let body = exchange.begin(Response::new(200).header("Content-Type", "text/event-stream"));
            for number in 0..3 {
                journal.find("the client to catch up", |got| *got == number);
                body.send(format!("data: {number}\n\n"));
            }
        });
        let outgate = lab.serve(&allow(&[origin.rule(INSPECTED)]));

        let mut next: Box<dyn FnMut() -> Option<Vec<u8>>> = if door.is_http2() {
            let (body, response) = outgate.http2(origin).open(origin.request("POST", "/"));
            drop(body);
            let mut body = response().unwrap().1;
            Box::new(move || body.chunk().unwrap().map(Vec::from))
        } else {
            let mut wire = door.wire(&outgate, origin);
            wire.begin(origin.request("POST", "/")).unwrap();
            wire.head().assert_status(200);
            Box::new(move || wire.chunk().unwrap())
        };

        // An open stream is on record before it ends.
        outgate.event(json!({"kind": "request", "decision": "allow", "status": 200}));
        for number in 0..3 {
            received.push(number);
            assert_eq!(next().unwrap(), format!("data: {number}\n\n").as_bytes());
        }
        assert_eq!(next(), None);
        outgate.event(json!({"kind": "close", "bytes_down": 27}));
    });
}

fn echo_with_trailers(origin: &Origin) {
    origin.on_exchange(|mut exchange| {
        let head = Response::new(200).header("Content-Type", "application/grpc").header("Trailer", "grpc-status");
        let body = exchange.begin(head);
        while let Ok(Some(bytes)) = exchange.body.chunk() {
            body.send(bytes);
        }
        body.trailers(&[("grpc-status", "9")]);
    });
}

#[test]
fn a_two_way_stream_ends_in_its_trailers() {
    let doors = [Door::HTTP2, Door::Tls { client_http2: true, origin_http2: false }];
    Door::each_of(&doors, |_, lab, origin| {
        echo_with_trailers(origin);
        let outgate = lab.serve(&allow(&[origin.rule("methods: [POST], paths: ['/chat.Chat/*']")]));
        let call = origin.request("POST", "/chat.Chat/Talk").header("TE", "trailers");

        let (up, response) = outgate.http2(origin).open(call.header("Content-Type", "application/grpc"));
        up.send("first");
        let (head, mut down) = response().unwrap();
        head.assert_status(200);
        assert_eq!(down.chunk().unwrap().unwrap(), "first");
        up.send("second");
        assert_eq!(down.chunk().unwrap().unwrap(), "second");
        drop(up);

        assert_eq!(down.rest().unwrap(), b"");
        assert_eq!(down.trailers.get("grpc-status"), Some("9"));
        assert_eq!(origin.last().headers.get("te"), Some("trailers"));
    });
}

#[test]
fn trailers_reach_an_http1_client_that_asks_for_them() {
    let doors = [Door::Plain, Door::HTTPS, Door::Tls { client_http2: false, origin_http2: true }];
    Door::each_of(&doors, |door, lab, origin| {
        echo_with_trailers(origin);
        let outgate = lab.serve(&allow(&[origin.rule(INSPECTED)]));

        let response = door.ask(&outgate, origin, origin.request("POST", "/").header("TE", "trailers").body("hi"));

        assert_eq!((&*response.text(), response.trailers.get("grpc-status")), ("hi", Some("9")));
    });
}

fn upgrade(origin: &Origin, protocol: &str) -> Request {
    let request = origin.get("/live").header("Connection", "keep-alive, Upgrade").header("Upgrade", protocol);
    request.header("Sec-WebSocket-Version", "13").header("Sec-WebSocket-Key", "dGhlIHNhbXBsZSBub25jZQ==")
}

const SWITCHED: &str = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
                        Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";

#[test]
fn websocket_frames_pass_from_the_very_first() {
    Door::each_of(&HTTP1, |door, lab, origin| {
        origin.on_wire(|mut wire| {
            let Ok(request) = wire.request() else { return };
            assert_eq!(request.headers.get("upgrade"), Some("websocket"));
            assert_eq!(request.headers.get("connection").unwrap().to_lowercase(), "upgrade");
            wire.send([SWITCHED.as_bytes(), b"\x81\x02hi"].concat()).expect(b"\x81\x80mask").send(b"\x88\x00").finish();
        });
        let outgate = lab.serve(&allow(&[origin.rule("methods: [GET], websocket: true")]));

        let mut wire = door.wire(&outgate, origin);
        let head = wire.ask(upgrade(origin, "websocket"));

        assert_eq!(head.assert_status(101).headers.get("upgrade"), Some("websocket"));
        assert_eq!(head.headers.get("sec-websocket-accept"), Some("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
        wire.expect(b"\x81\x02hi").send(b"\x81\x80mask").expect(b"\x88\x00").assert_closed();
        drop(wire);
        outgate.event(json!({"kind": "close", "host": "ok.test"}));
    });
}

#[test]
fn a_get_rule_does_not_imply_websocket() {
    Door::each_of(&HTTP1, |door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("methods: [GET]")]));

        for protocol in ["websocket", "WebSocket", "h2c, websocket"] {
            door.ask(&outgate, origin, upgrade(origin, protocol)).assert_denied("protocol_not_allowed");
        }

        assert!(origin.seen().is_empty());
    });
}

#[test]
fn a_declined_upgrade_leaves_the_rules_in_force() {
    Door::each_of(&HTTP1, |door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule("methods: [GET], websocket: true")]));

        let mut wire = door.wire(&outgate, origin);
        wire.ask(upgrade(origin, "websocket")).assert_status(200);
        wire.ask(origin.request("POST", "/")).assert_denied("method_not_allowed");

        assert_eq!(origin.seen(), ["GET /live"]);
    });
}

#[test]
fn an_origin_cannot_switch_protocols_unasked() {
    Door::each_of(&HTTP1, |door, lab, origin| {
        origin.on_wire(|mut wire| {
            if wire.request().is_ok() {
                wire.send(SWITCHED).rest();
            }
        });
        let outgate = lab.serve(&allow(&[origin.rule("methods: [GET]")]));

        door.ask(&outgate, origin, origin.get("/")).assert_status(502);
    });
}

fn expecting(origin: &Origin, path: &str) -> Request {
    origin.request("PUT", path).header("Expect", "100-continue").header("Content-Length", "4")
}

#[test]
fn expect_is_answered_by_the_origin_or_by_a_denial() {
    Door::each_of(&HTTP1, |door, lab, origin| {
        origin.on_exchange(|mut exchange| {
            if exchange.request.path() == "/open/locked" {
                return exchange.reply(Response::new(401));
            }
            let body = exchange.body.rest().unwrap();
            exchange.reply(Response::ok(body));
        });
        let outgate = lab.serve(&allow(&[origin.rule("paths: ['/open/*']")]));
        let begin = |path| {
            let mut wire = door.wire(&outgate, origin);
            wire.begin(expecting(origin, path)).unwrap();
            wire
        };

        let mut wire = begin("/open/file");
        wire.head().assert_status(100);
        assert_eq!(wire.send("data").response().text(), "data");
        let mut wire = begin("/open/locked");
        assert_eq!(std::iter::repeat_with(|| wire.head().status).find(|status| *status >= 200), Some(401));
        begin("/closed").head().assert_denied("path_not_allowed");
    });
}

#[test]
fn an_origin_that_ignores_expect_still_gets_the_body() {
    Door::each_of(&HTTP1, |door, lab, origin| {
        origin.on_wire(|mut wire| {
            if wire.request().is_ok() {
                wire.expect("data").send("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n").rest();
            }
        });
        let outgate = lab.serve(&allow(&[origin.rule(INSPECTED)]));

        let mut wire = door.wire(&outgate, origin);
        wire.begin(expecting(origin, "/")).unwrap();
        wire.send("data");

        assert_eq!(std::iter::repeat_with(|| wire.head().status).find(|status| *status >= 200), Some(204));
    });
}

#[test]
fn a_body_that_breaks_off_reaches_the_client_and_the_log_as_an_error() {
    Door::each(|door, lab, origin| {
        let outgate = lab.serve(&allow(&[origin.rule(INSPECTED)]));
        let recorded = outgate.events.clone();
        origin.on_exchange(move |mut exchange| {
            let body = exchange.begin(Response::new(200));
            body.send("the first half");
            recorded.find("the response to be under way", |event| event["status"] == 200);
            body.abort();
        });

        let outcome = door.try_ask(&outgate, origin, origin.get("/"));

        assert!(outcome.is_err(), "{outcome:?}");
        assert!(outgate.event(json!({"decision": "error", "host": "ok.test"}))["error"].is_string());
    });
}

#[test]
fn a_client_that_leaves_ends_the_stream_at_the_origin() {
    Door::each_of(&HTTP1, |door, lab, origin| {
        let ended = Journal::default();
        let journal = ended.clone();
        origin.on_exchange(move |mut exchange| {
            let body = exchange.begin(Response::new(200));
            journal.push((0..100_000).any(|_| !body.send(vec![0; 16 << 10])));
        });
        let outgate = lab.serve(&allow(&[origin.rule(INSPECTED)]));

        let mut wire = door.wire(&outgate, origin);
        wire.begin(origin.get("/")).unwrap();
        wire.head().assert_status(200);
        drop(wire);

        assert!(ended.find("the origin to stop", |_| true));
        outgate.event(json!({"kind": "request", "host": "ok.test"}));
    });
}

/// Checks a stream against a pattern whose period, a prime, divides no buffer's size.
struct Pattern {
    bytes: bytes::Bytes,
    checked: usize,
}

impl Pattern {
    const PERIOD: usize = 251;
    const BLOCK: usize = Self::PERIOD * 1024;
    /// A little over 1 GiB.
    const BLOCKS: usize = (1 << 30) / Self::BLOCK + 1;

    fn new() -> Self {
        Self { bytes: (0..=250).collect::<Vec<u8>>().repeat(1025).into(), checked: 0 }
    }

    fn blocks() -> impl Iterator<Item = bytes::Bytes> {
        std::iter::repeat_n(Self::new().bytes.slice(..Self::BLOCK), Self::BLOCKS)
    }

    fn is_whole(mut next: impl FnMut() -> Option<bytes::Bytes>) -> bool {
        let mut pattern = Self::new();
        while let Some(bytes) = next() {
            for piece in bytes.chunks(Self::BLOCK) {
                assert!(piece == &pattern.bytes[pattern.checked % Self::PERIOD..][..piece.len()], "a changed byte");
                pattern.checked += piece.len();
            }
        }
        pattern.checked == Self::BLOCK * Self::BLOCKS
    }
}

/// Uploads a gibibyte of unknown length and downloads another.
fn move_a_gibibyte_each_way(door: Door, keys: &str) {
    let lab = Lab::new();
    let origin = door.origin(&lab, "ok.test");
    origin.on_exchange(|mut exchange| {
        assert!(Pattern::is_whole(|| exchange.body.chunk().unwrap()));
        let body = exchange.begin(Response::new(200));
        assert!(Pattern::blocks().all(|block| body.send(block)));
    });
    let outgate = lab.serve(&allow(&[origin.rule(keys)]));

    if door.is_http2() {
        let (body, response) = outgate.http2(&origin).open(origin.request("PUT", "/"));
        assert!(Pattern::blocks().all(move |block| body.send(block)));
        let mut body = response().unwrap().1;
        assert!(Pattern::is_whole(|| body.chunk().unwrap()));
    } else {
        let mut wire = door.wire(&outgate, &origin);
        wire.begin(origin.request("PUT", "/").header("Transfer-Encoding", "chunked")).unwrap();
        for block in Pattern::blocks() {
            wire.send(format!("{:x}\r\n", block.len())).send(block).send("\r\n");
        }
        wire.send("0\r\n\r\n").head().assert_status(200);
        assert!(Pattern::is_whole(|| wire.chunk().unwrap().map(Into::into)));
    }

    // Not a target, which is for the benchmarks: only far too little to have held a body.
    #[cfg(target_os = "linux")]
    assert!(outgate.peak_memory() < 128 << 20, "{} bytes", outgate.peak_memory());
}

#[test]
fn a_gibibyte_passes_each_way_in_a_tunnel() {
    move_a_gibibyte_each_way(Door::Tunnelled, "protocol: tcp");
}

#[test]
fn a_gibibyte_passes_each_way_in_inspected_http1() {
    move_a_gibibyte_each_way(Door::HTTPS, INSPECTED);
}

#[test]
fn a_gibibyte_passes_each_way_in_inspected_http2() {
    move_a_gibibyte_each_way(Door::HTTP2, INSPECTED);
}
