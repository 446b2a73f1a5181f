//! Reloads and `kill -9` under load.

use std::io::Write;
use std::time::Instant;

use outgate_tests::{Door, Lab, allow, chained, eventually, json};
use rustix::process::Signal;

#[test]
fn a_hundred_reloads_under_load_each_take_hold_at_once_and_disturb_nothing_else() {
    let lab = Lab::new();
    let (steady, raw) = (lab.http2("steady.test"), lab.echo("raw.test"));
    let (toggled, never) = (lab.http("toggled.test"), lab.http("never.test"));
    let manifest = |open: bool| {
        let rules = [steady.rule("methods: [GET]"), raw.rule("protocol: tcp"), toggled.rule("")];
        allow(&rules[..2 + usize::from(open)])
    };
    let mut outgate = lab.serve(&manifest(false));
    let idle = outgate.sockets();

    let mut tunnel = outgate.tunnel(&raw);
    let (mut http1, mut http2) = (outgate.https(&steady), outgate.http2(&steady));
    std::thread::scope(|scope| {
        let reloading = scope.spawn(|| {
            let mut kept = outgate.client();
            for open in (0..100).map(|round| round % 2 == 0) {
                outgate.reload(|| lab.write("outgate.yaml", manifest(open)));
                // A write and a signal may cause two reloads, so the count alone does not tell which is in force.
                eventually("the change holds", || (kept.ask(toggled.get("/probe")).status == 200) == open);
                assert_eq!(outgate.ask(toggled.get("/counted")).status == 200, open);
            }
        });
        while !reloading.is_finished() {
            tunnel.send("ping").expect("ping");
            http1.ask(steady.get("/")).assert_status(200);
            http2.ask(steady.get("/")).assert_status(200);
            http2.ask(steady.request("POST", "/")).assert_denied("method_not_allowed");
            outgate.ask(never.get("/")).assert_denied("host_not_allowed");
        }
    });

    never.assert_untouched();
    assert_eq!(toggled.seen().iter().filter(|seen| *seen == "GET /counted").count(), 50);
    drop((tunnel, http1, http2));
    // The last manifest's own pool may hold any number.
    outgate.reload(|| lab.write("outgate.yaml", manifest(true)));
    let dropped = Instant::now();
    // Connections that were pooled under earlier manifests can serve nobody, and must not pile up.
    eventually("old connections are closed", || outgate.sockets() <= idle);
    assert!(dropped.elapsed().as_secs() < 25, "they were left to the pool's own time-out");
    outgate.stop();
    assert_eq!(
        outgate.count(json!({"kind": "request", "host": "steady.test", "status": 200})),
        steady.seen().len() as u64
    );
}

#[test]
fn after_kill_9_the_same_log_and_ca_carry_on() {
    let lab = Lab::new();
    let origin = lab.https("ok.test");
    let start = || lab.launch(&allow(&[origin.rule("methods: [GET]")])).flag("--log", "events.jsonl").start();
    let trust = start().trust();

    for round in 0..3 {
        let (mut outgate, path) = (start(), format!("/round{round}"));
        let mut wire = outgate.tunnel(&origin).tls("ok.test", &trust);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..100_000).all(|_| wire.try_ask(origin.get(&path)).is_ok()));
            eventually("events are being written", || lab.read("events.jsonl").contains(&path));
            outgate.signal(Signal::KILL);
        });
        assert_eq!(outgate.wait(), None);
        // As if it had died in mid-write.
        let mut log = std::fs::File::options().append(true).open(lab.path("events.jsonl")).unwrap();
        log.write_all(br#"{"v":1,"time":"torn"#).unwrap();
    }
    let mut outgate = start();
    Door::HTTPS.ask(&outgate, &origin, origin.request("POST", "/last")).assert_denied("method_not_allowed");
    outgate.stop();

    let log = lab.read("events.jsonl");
    let events = chained(log.lines().filter(|line| !line.ends_with("torn")));
    assert_eq!(events.iter().filter(|event| event["action"] == "start").count(), 5);
    assert!(events.iter().any(|event| event["path"] == "/last"));
    let report = lab.run(&["report", "events.jsonl"]).exits(0);
    assert!((report.stdout + &report.stderr).contains("3 cut or damaged"));
}
