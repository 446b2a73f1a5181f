//! The record: complete, in one schema, free of secrets, and a condition of service.

use std::fs::File;
use std::io::{BufRead, BufReader};

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use outgate_tests::{Door, Lab, Request, Response, Value, allow, eventually, json};
use rustix::fs::{CWD, FileType, Mode, OFlags};

use crate::schema::Schema;

#[test]
fn every_kind_of_event_fits_the_published_schema() {
    let lab = Lab::new();
    let (web, raw, gone) = (lab.http2("ok.test"), lab.echo("raw.test"), lab.http("gone.test"));
    lab.resolver.add("gone.test", &[]);
    let manifest = allow(&[web.rule("methods: [GET]"), raw.rule("protocol: tcp"), gone.rule("")]);
    let mut outgate = lab.launch(&manifest).flag("--run-id", "run_8a1").start();

    for name in ["ok.test", "no.test", "no.test", "no.test"] {
        outgate.look_up(name, RecordType::A);
    }
    outgate.http2(&web).ask(web.get("/"));
    outgate.https(&web).ask(web.request("POST", "/").header("Authorization", "x"));
    outgate.tunnel(&raw).send("ping").expect("ping");
    outgate.ask(gone.get("/"));
    outgate.client().socks("no.test", 22);
    outgate.client().send("\x01 nonsense\r\n\r\n").rest();
    outgate.reload(|| lab.write("outgate.yaml", "version: ["));
    outgate.stop();

    let (schema, events) = (Schema::of_events(&lab), outgate.events.all());
    for event in &events {
        assert!(schema.accepts(event), "{event}");
        assert!(event.as_object().unwrap().values().all(|field| !field.is_null()), "{event}");
        assert_eq!((&event["v"], &event["run_id"]), (&json!(1), &json!("run_8a1")));
        if event["kind"] != "lifecycle" {
            assert_eq!(event["manifest_sha256"].as_str().map(str::len), Some(64), "{event}");
        }
        let time = event["time"].as_str().unwrap().replace(|letter: char| letter.is_ascii_digit(), "0");
        assert_eq!(time, "0000-00-00T00:00:00.000Z");
    }
    assert!(events.windows(2).all(|pair| pair[0]["seq"].as_u64().map(|seq| seq + 1) == pair[1]["seq"].as_u64()));
    for kind in ["dns", "connect", "request", "close", "lifecycle"] {
        assert!(outgate.count(json!({"kind": kind})) > 0, "{kind}");
    }
    for decision in ["allow", "deny", "error"] {
        assert!(outgate.count(json!({"decision": decision})) > 0, "{decision}");
    }
}

#[test]
fn no_secret_reaches_events_diagnostics_metrics_or_a_denial() {
    Door::each_of(&[Door::Plain, Door::HTTPS, Door::HTTP2], |door, lab, origin| {
        origin.on(|request| match request.path() {
            "/away" => Response::new(302).header("Location", "https://me:canary@no.test/?token=canary#canary"),
            _ => Response::ok("").header("Set-Cookie", "session=canary"),
        });
        let manifest = allow(&[origin.rule("methods: [GET, PUT]")]) + "  redact_headers: [User-Agent]\n";
        let mut outgate = lab.serve(&manifest);
        let mut said = String::new();

        for (method, path) in [("PUT", "/"), ("POST", "/"), ("GET", "/away"), ("GET", "/a/../b")] {
            let mut request = origin.request(method, &format!("{path}?token=canary&canary"));
            for name in ["Authorization", "Proxy-Authorization", "Cookie", "X-Unheard-Of", "User-Agent", "Referer"] {
                request = request.header(name, "canary");
            }
            let request = if method == "GET" { request } else { request.body("canary") };
            said += &door.ask(&outgate, origin, request.header("Accept", "text/plain")).text();
        }
        for target in ["me:canary@no.test", "me:canary@no.test:99999", &format!("me:canary@{}", origin.authority())] {
            said += &outgate.ask(Request::get(&format!("http://{target}/?token=canary"))).text();
            said += &outgate.client().connect(target).text();
        }
        said += &outgate.ask(Request::get("http://no.test/").host("me:canary@no.test")).text();
        said += &outgate.client().send("GET /?token=canary HTTP/9\r\nX canary\r\n\r\n").response().text();
        said += &outgate.ask(Request::get("http://outgate.internal/denials")).text();
        said += &outgate.admin("/metrics").text();
        outgate.stop();

        let denial = outgate.event(json!({"reason": "method_not_allowed"}));
        assert_eq!(denial["headers"]["authorization"], "[redacted]");
        assert_eq!(denial["headers"]["x-unheard-of"], "[redacted]");
        assert_eq!(denial["headers"]["accept"], "text/plain");
        for text in outgate.events.all().iter().map(Value::to_string).chain([outgate.stderr(), said]) {
            assert!(!text.contains("canary"), "{text}");
        }
    });
}

#[test]
fn what_a_client_sends_cannot_forge_or_bloat_an_event() {
    let lab = Lab::new();
    let mut outgate = lab.serve("version: 1\n");
    let request = Request::get(&format!("http://no.test/%0a%22,{}", "p".repeat(30_000)));

    outgate.ask(request.header("User-Agent", "\",\"decision\":\"allow\u{9b}\\")).assert_denied("host_not_allowed");
    outgate.client().socks("a\n{\"decision\":\"allow\"}\x1b[2J", 443);
    outgate.stop();

    assert_eq!([outgate.count(json!({"decision": "deny"})), outgate.count(json!({"decision": "allow"}))], [2, 0]);
    assert!(outgate.events.all().iter().all(|event| event.is_object() && event.to_string().len() < 16 << 10));
}

#[test]
fn a_burst_of_denials_folds_but_is_counted_exactly_and_hides_no_other() {
    let lab = Lab::new();
    let mut outgate = lab.serve("version: 1\n");

    for round in 0..300 {
        let host = if round == 150 { "odd.test:443" } else { "no.test:443" };
        outgate.client().connect(host).assert_denied("host_not_allowed");
    }

    assert_eq!(outgate.metric("outgate_denials_total", &[("reason", "host_not_allowed")]), 300.0);
    eventually("the repeats are written", || outgate.count(json!({"host": "no.test"})) == 299);
    outgate.client().connect("no.test:443");
    outgate.client().connect("no.test:443");
    outgate.stop();
    assert_eq!([outgate.count(json!({"host": "no.test"})), outgate.count(json!({"host": "odd.test"}))], [301, 1]);
    assert!(outgate.events.all().len() < 100);
}

#[test]
fn every_request_from_many_clients_has_one_event() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let mut outgate = lab.serve(&allow(&[origin.rule("")]));

    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut wire = outgate.client();
                (0..50).for_each(|_| _ = wire.ask(origin.request("PUT", "/").body("four")).assert_status(200));
            });
        }
    });
    outgate.stop();

    assert_eq!(outgate.count(json!({"kind": "request", "decision": "allow", "status": 200})), 400);
    let total = |field| outgate.events.all().iter().filter_map(|event| event[field].as_u64()).sum::<u64>();
    assert_eq!([total("bytes_up"), total("bytes_down")], [400 * 4, 400 * 5]);
}

#[test]
fn a_log_file_is_added_to_and_keeps_stdout_quiet() {
    let lab = Lab::new();

    for host in ["first.test:443", "second.test:443"] {
        let mut outgate = lab.launch("version: 1\n").flag("--log", "events.jsonl").start();
        outgate.client().connect(host);
        outgate.stop();
        assert!(outgate.events.all().is_empty());
    }

    let events: Vec<Value> = lab.read("events.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        events.iter().filter_map(|event| event["host"].as_str()).collect::<Vec<_>>(),
        ["first.test", "second.test"]
    );
}

#[test]
fn a_log_that_cannot_be_opened_stops_start_up() {
    let lab = Lab::new();

    let refusal = lab.launch("version: 1\n").flag("--log", "outgate.yaml/events.jsonl").refused().exits(2);

    assert!(refusal.stderr.contains("events.jsonl"), "{refusal:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn while_events_cannot_be_written_new_traffic_is_refused() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let pipe = lab.path("events.pipe");
    rustix::fs::mknodat(CWD, &pipe, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).unwrap();
    let reader = rustix::fs::open(&pipe, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).unwrap();
    let outgate = lab.launch(&allow(&[origin.rule("")])).flag("--log", &pipe).start();
    let mut kept = outgate.client();
    kept.ask(origin.get("/before")).assert_status(200);

    drop(reader);
    eventually("a write fails", || {
        outgate.client().connect("during.test:443");
        outgate.admin("/readyz").status == 503
    });

    kept.ask(origin.get("/during")).assert_status(503);
    outgate.client().connect(&origin.authority()).assert_status(503);
    assert_ne!(outgate.client().socks("ok.test", origin.port()), 0);
    assert_eq!(outgate.look_up("ok.test", RecordType::A).metadata.response_code, ResponseCode::ServFail);
    assert_eq!(origin.seen(), ["GET /before"]);

    let reader = BufReader::new(File::open(&pipe).unwrap());
    eventually("writes work again", || outgate.admin("/readyz").status == 200);
    outgate.ask(origin.get("/after")).assert_status(200);
    drop(kept);
    outgate.signal(rustix::process::Signal::TERM);
    assert!(reader.lines().any(|line| line.unwrap().contains("during.test")), "the held event is written after all");
}
