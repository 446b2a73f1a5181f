//! Whoever reads stdout stops or goes away.

use std::io::{BufRead, BufReader};

use outgate_tests::{Lab, allow, chained, eventually};
use rustix::process::Signal;

#[test]
fn while_stdout_blocks_new_traffic_is_refused_and_no_event_is_lost() {
    let lab = Lab::new();
    let (origin, raw) = (lab.http("ok.test"), lab.echo("raw.test"));
    let (reader, writer) = std::io::pipe().unwrap();
    let mut outgate = lab.launch(&allow(&[origin.rule(""), raw.rule("protocol: tcp")])).stdout(writer).start();
    let (mut wire, mut tunnel) = (outgate.client(), outgate.tunnel(&raw));
    let filler = origin.get(&format!("/{}", "p".repeat(1000)));

    eventually("the pipe is full", || (0..10).any(|_| wire.ask(filler.clone()).status == 503));

    let served = origin.seen().len();
    wire.ask(origin.get("/during")).assert_status(503);
    outgate.client().connect(&raw.authority()).assert_status(503);
    outgate.admin("/readyz").assert_status(503);
    outgate.admin("/healthz").assert_status(200);
    outgate.said("events cannot be written");
    tunnel.send("its start is on record").expect("its start is on record");
    outgate.assert_rests();
    assert_eq!(origin.seen().len(), served);

    let reading = std::thread::spawn(|| BufReader::new(reader).lines().map(Result::unwrap).collect::<Vec<_>>());
    eventually("service resumes", || wire.ask(origin.get("/after")).status == 200);
    drop((wire, tunnel));
    outgate.stop();
    let events = chained(reading.join().unwrap());
    assert_eq!(events.iter().filter(|event| event["status"] == 200).count(), served + 1);
    assert!(events.iter().any(|event| event["error"] == "log_unavailable" && event["path"] == "/during"));
    assert!(events.iter().any(|event| event["action"] == "log_resumed"));
}

#[test]
fn a_closed_stdout_refuses_traffic_and_fails_the_exit() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");
    let (reader, writer) = std::io::pipe().unwrap();
    let mut outgate = lab.launch(&allow(&[origin.rule("")])).stdout(writer).start();

    drop(reader);
    eventually("a write fails", || {
        outgate.client().connect("no.test:443");
        outgate.admin("/readyz").status == 503
    });

    outgate.ask(origin.get("/")).assert_status(503);
    outgate.assert_rests();
    origin.assert_untouched();
    outgate.signal(Signal::TERM);
    assert_eq!(outgate.wait(), Some(2));
    outgate.said("the last events could not be written");
}

#[test]
fn with_a_disk_that_is_full_from_the_start_not_one_request_passes() {
    let lab = Lab::new();
    let origin = lab.http("ok.test");

    let outgate = lab.launch(&allow(&[origin.rule("")])).flag("--log", "/dev/full").start();

    outgate.ask(origin.get("/")).assert_status(503);
    outgate.said("No space left");
    origin.assert_untouched();
}
