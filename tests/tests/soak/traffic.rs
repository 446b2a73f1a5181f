//! The soak's origins and its kinds of traffic. Each request has a path of its own, so that its event can be found.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hickory_proto::rr::RecordType;
use outgate_tests::{Answer, Door, Lab, Origin, Outgate, Response, Wire, allow};

pub(crate) struct World {
    plain: Origin,
    inspected: Origin,
    faulty: Origin,
    tunnelled: Origin,
    raw: Origin,
    /// Bytes that `raw` has echoed.
    pub(crate) relayed: AtomicU64,
}

type Step = fn(&World, &Outgate, u64);

pub(crate) const KINDS: [(&str, Step); 10] = [
    ("plain", |World { plain, .. }, outgate, n| {
        let door = [Door::Plain, Door::Tunnelled][n as usize % 2];
        door.wire(outgate, plain).ask(plain.get(&format!("/plain/{n}"))).assert_status(200);
    }),
    ("inspected", |World { inspected, .. }, outgate, n| {
        let (door, body) = ([Door::HTTPS, Door::HTTP2, Door::Socks][n as usize % 3], payload(n));
        let request = inspected.request("PUT", &format!("/inspected/{n}")).body(body.clone());
        let response = if door.is_http2() {
            outgate.http2(inspected).ask(request)
        } else {
            door.wire(outgate, inspected).ask(request)
        };
        assert!(response.body == body);
    }),
    ("tunnelled", |World { tunnelled, .. }, outgate, _| {
        outgate.https(tunnelled).ask(tunnelled.get("/")).assert_status(200);
    }),
    ("raw", |World { raw, relayed, .. }, outgate, n| {
        outgate.tunnel(raw).send(payload(n)).expect(payload(n));
        relayed.fetch_add(payload(n).len() as u64, Relaxed);
    }),
    ("new names", |_, outgate, n| {
        for kind in ["a", "b"] {
            assert!(!outgate.look_up(&format!("{kind}{n}.names.test"), RecordType::A).answers.is_empty());
        }
    }),
    ("denied names", |_, outgate, n| {
        assert!(outgate.look_up(&format!("n{n}.no.test"), RecordType::A).answers.is_empty());
        outgate.client().connect(&format!("n{}.no.test:443", n / 50)).assert_denied("host_not_allowed");
    }),
    ("denied method", |World { plain, .. }, outgate, n| {
        outgate.ask(plain.request("DELETE", &format!("/{n}"))).assert_denied("method_not_allowed");
    }),
    ("client vanishes", |World { faulty, .. }, outgate, n| {
        let mut wire = Wire::dial_resetting(outgate.address("proxy"));
        wire.begin(faulty.get(&format!("/vanishes/{n}"))).unwrap();
        wire.head().assert_status(200);
    }),
    ("origin breaks off", |World { faulty, .. }, outgate, n| {
        assert!(outgate.client().try_ask(faulty.get(&format!("/breaks/{n}"))).is_err());
    }),
    ("scrapes", |_, outgate, _| _ = outgate.admin("/metrics").assert_status(200)),
];

/// Mostly small, and now and then enough to make a relay take a pipe.
fn payload(number: u64) -> Vec<u8> {
    vec![number as u8; if number % 10 == 9 { 100 << 10 } else { 300 }]
}

impl World {
    pub(crate) fn new(lab: &Lab) -> Self {
        let (inspected, faulty) = (lab.http2("inspected.test"), lab.http("faulty.test"));
        lab.resolver.set("*", Answer::addresses(&["127.0.0.1"], 1));
        inspected.on_exchange(|mut exchange| {
            let body = exchange.body.rest().unwrap();
            exchange.reply(Response::ok(body));
        });
        let requests = faulty.requests.clone();
        faulty.on_wire(move |mut wire| {
            let request = wire.request().unwrap();
            requests.push(request.clone());
            wire.send("HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nhalf");
            if request.target.starts_with("/vanishes") {
                wire.rest();
            }
        });
        let (plain, tunnelled, raw) = (lab.http("plain.test"), lab.https("tunnelled.test"), lab.echo("raw.test"));
        Self { plain, inspected, faulty, tunnelled, raw, relayed: 0.into() }
    }

    pub(crate) fn manifest(&self, version: u64) -> String {
        allow(&[
            format!("{{host: version{version}.test}}"),
            "{host: '*.names.test', addresses: [127.0.0.1]}".to_owned(),
            self.plain.rule("methods: [GET]"),
            self.inspected.rule("methods: [PUT]"),
            self.faulty.rule(""),
            self.tunnelled.rule(""),
            self.raw.rule("protocol: tcp"),
        ])
    }

    /// The requests that outgate could see on their way to an origin.
    pub(crate) fn seen(&self) -> Vec<String> {
        [&self.plain, &self.inspected, &self.faulty].map(Origin::seen).concat()
    }
}
