//! Thousands of slow clients and a flood of denials at once, under a cap on memory.

use std::net::UdpSocket;

use hickory_proto::rr::RecordType;
use outgate_tests::{Lab, Origin, Outgate, PATIENCE, Request, Wire, allow, json};

const MEMORY: u64 = 128 << 20;
const SLOW_CLIENTS: usize = 3000;
const NAMES: usize = 200_000;
/// The flood comes in rounds, between which each slow client sends one more byte.
const ROUNDS: usize = 20;

/// Asks for each name over UDP, with few enough under way that none is dropped, and checks each for NXDOMAIN.
fn flood_dns(outgate: &Outgate, names: &[String]) {
    let (socket, server) = (UdpSocket::bind("127.0.0.1:0").unwrap(), outgate.address("dns"));
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    for names in names.chunks(64) {
        for name in names {
            let mut query = vec![0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
            name.split('.').for_each(|label| query.extend([&[label.len() as u8], label.as_bytes()].concat()));
            socket.send_to(&[&query[..], &[0, 0, 1, 0, 1]].concat(), server).unwrap();
        }
        for mut answer in names.iter().map(|_| [0; 512]) {
            socket.recv(&mut answer).unwrap();
            assert_eq!(answer[3] & 15, 3);
        }
    }
}

#[test]
fn allowed_requests_pass_a_crowd_of_slow_clients_and_a_flood_of_denied_names() {
    let lab = Lab::new();
    let (plain, inspected, raw) = (lab.http("plain.test"), lab.http2("inspected.test"), lab.http("raw.test"));
    let (uploads, secret_uploads) = (lab.http("uploads.test"), lab.https("secret.test"));
    [&uploads, &secret_uploads].iter().for_each(|origin| origin.on_wire(|mut wire| drop(wire.rest())));
    let rules = [
        plain.rule(""),
        inspected.rule("inspect: true"),
        raw.rule("protocol: tcp"),
        uploads.rule(""),
        secret_uploads.rule("inspect: true"),
    ];
    let mut outgate = lab.serve(&allow(&rules));
    let (idle, trust) = (outgate.sockets(), outgate.trust());
    let hello = trust.hello("inspected.test");
    let head = format!("GET {} HTTP/1.1\r\nCookie: {}", plain.url("/"), "c".repeat(4000));
    let upload = |origin: &Origin| origin.request("PUT", "/").header("Content-Length", "1000000");
    // Six kinds. Those that stall in a handshake are cut off after ten seconds, so they come last.
    let slow_client = |number: usize| {
        let (mut wire, opening) = match 6 * number / SLOW_CLIENTS {
            0 => (
                outgate.tunnel(&secret_uploads).tls("secret.test", &trust),
                upload(&secret_uploads).origin_form().bytes(),
            ),
            1 => (outgate.client(), upload(&uploads).bytes()),
            2 => (outgate.tunnel(&raw), head.clone().into_bytes()),
            3 => (outgate.tunnel(&inspected), hello[..20].to_vec()),
            4 => (outgate.client(), head.clone().into_bytes()),
            _ => (outgate.client(), vec![5, 255]),
        };
        wire.send(opening);
        wire
    };
    let (mut crowd, mut open) = (Vec::<Wire>::new(), Vec::new());

    for round in 0..ROUNDS {
        // Those that have been cut off for stalling come back.
        for (number, wire) in crowd.iter_mut().enumerate() {
            if wire.try_send("c").and_then(|()| wire.try_send("c")).is_err() {
                *wire = slow_client(number);
            }
        }
        crowd.extend((crowd.len()..SLOW_CLIENTS).map(slow_client));
        // Connections are accepted in order, so this one comes after the whole crowd.
        outgate.ask(plain.get("/")).assert_status(200);
        open.push(outgate.metric("outgate_connections_open", &[]) as usize);
        let names: Vec<_> = (0..NAMES / ROUNDS).map(|number| format!("n{number}.r{round}.flood.test")).collect();
        let (by_proxy, by_dns) = names.split_at(names.len() / 20);
        std::thread::scope(|scope| {
            scope.spawn(|| flood_dns(&outgate, by_dns));
            scope.spawn(|| {
                let mut wire = outgate.client();
                for name in by_proxy {
                    wire.ask(Request::get(&format!("http://{name}/"))).assert_denied("host_not_allowed");
                }
            });
            outgate.ask(plain.get("/")).assert_status(200);
            outgate.http2(&inspected).ask(inspected.get("/")).assert_status(200);
            assert!(!outgate.look_up("plain.test", RecordType::A).answers.is_empty());
            outgate.look_up(&format!("needle{round}.example.com"), RecordType::A);
        });
    }

    let peak = outgate.peak_memory();
    assert_eq!(outgate.metric("outgate_denials_total", &[("reason", "host_not_allowed")]), (NAMES + ROUNDS) as f64);
    drop((crowd, plain, inspected));
    outgate.assert_settles(idle);
    outgate.stop();
    let lines = outgate.events.all().iter().filter(|event| event["reason"] == "host_not_allowed").count();
    println!("peak {} MiB; {lines} lines for the flood; clients at each round's start: {open:?}", peak >> 20);
    assert!(open.iter().any(|&open| open >= SLOW_CLIENTS));
    assert!(peak < MEMORY && lines < NAMES / 50);
    assert_eq!(outgate.count(json!({"reason": "host_not_allowed"})), (NAMES + ROUNDS) as u64);
    (0..ROUNDS).for_each(|round| _ = outgate.event(json!({"host": format!("needle{round}.example.com")})));
    assert!(lab.resolver.names().iter().all(|name| !name.contains("flood") && !name.contains("needle")));
}

#[test]
fn a_flood_of_the_largest_denials_is_bounded_in_memory_and_on_disk() {
    const DENIALS: u64 = 12_000;
    let lab = Lab::new();
    let mut outgate = lab.launch("version: 1\n").flag("--log", "events.jsonl").start();
    let (mut wire, long) = (outgate.client(), "x".repeat(1000));
    let headers: String = (0..32).map(|number| format!("{number}{}: 1\r\n", &long[..126])).collect();

    // Each under a top-level domain of its own, so that only the last share binds, and twice, so that it is kept.
    for number in (0..DENIALS).map(|number| number / 2) {
        wire.send(format!("GET http://a.t{number}x/{long} HTTP/1.1\r\nHost: a.t{number}x\r\n{headers}\r\n"));
        wire.response().assert_denied("host_not_allowed");
    }

    let peak = outgate.peak_memory();
    drop(wire);
    outgate.stop();
    let log = lab.read("events.jsonl");
    println!("peak {} MiB; {} MiB of events", peak >> 20, log.len() >> 20);
    let events = outgate_tests::chained(log.lines());
    let denials = events.iter().filter(|event| event["decision"] == "deny");
    assert_eq!(denials.map(|event| event["count"].as_u64().unwrap_or(1)).sum::<u64>(), DENIALS);
    assert!(peak < MEMORY && log.len() < 16 << 20);
}
