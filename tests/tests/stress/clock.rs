//! The wall clock jumps. libfaketime moves it for outgate alone, and leaves the monotonic clock as it is.

use jiff::{SignedDuration, Timestamp};
use outgate_tests::{Door, Lab, Outgate, allow, eventually, json};

fn serve(lab: &Lab, manifest: &str) -> Outgate {
    let library = std::env::var("FAKETIME_LIBRARY").expect("run this suite with tests/stress.sh");
    let launch = lab.controlled(manifest).env("LD_PRELOAD", library).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    launch.env("FAKETIME_TIMESTAMP_FILE", lab.write("clock", "+0")).env("FAKETIME_NO_CACHE", "1").start()
}

/// Sets outgate's clock this many hours from the true time, and checks by an event's time that it has moved.
fn jump(lab: &Lab, outgate: &Outgate, hours: i64) {
    lab.write("clock", format!("{hours:+}h"));
    let probe = outgate.client().connect(&format!("probe{}.test:443", outgate.events.all().len()));
    let time: Timestamp =
        outgate.event(json!({"seq": probe.json()["event"]}))["time"].as_str().unwrap().parse().unwrap();
    assert_eq!((time.duration_since(Timestamp::now()).as_secs_f64() / 3600.0).round() as i64, hours);
}

fn in_an_hour() -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(1)
}

#[test]
fn a_jump_forward_ends_what_has_expired_and_a_jump_back_does_not_revive_it() {
    let end = format!("expires_at: '{}'", in_an_hour());
    for (of_rule, of_run) in [(end.as_str(), ""), ("", end.as_str())] {
        let lab = Lab::new();
        let raw = lab.echo("raw.test");
        let manifest = allow(&[raw.rule(&format!("protocol: tcp, {of_rule}"))]) + &format!("run: {{{of_run}}}\n");
        let outgate = serve(&lab, &manifest);
        let mut tunnel = outgate.tunnel(&raw);

        jump(&lab, &outgate, 2);
        tunnel.assert_closed();
        outgate.client().connect(&raw.authority()).assert_denied("expired");

        jump(&lab, &outgate, 0);
        outgate.client().connect(&raw.authority()).assert_denied("expired");
        outgate.said("the clock was set back");
    }
}

#[test]
fn a_jump_back_does_not_lengthen_a_capability() {
    let lab = Lab::new();
    let capability = "{type: source_control, repository: acme/site, actions: [], expires_after_seconds: 1000}";
    let outgate = serve(&lab, &format!("version: 1\nidentity: {{capabilities: [{capability}]}}\n"));

    jump(&lab, &outgate, -24);

    let left = || lab.listed("status")[0]["seconds_left"].as_object().unwrap().values().next().unwrap().as_u64();
    eventually("its time still runs out", || left().unwrap() < 999);
}

#[test]
fn durations_limits_and_open_connections_do_not_notice_a_jump() {
    let lab = Lab::new();
    let (origin, raw) = (lab.https("ok.test"), lab.echo("raw.test"));
    let manifest = allow(&[origin.rule("inspect: true"), raw.rule("protocol: tcp")])
        + "  limits: {requests_per_second: 100}\nrun: {max_duration_seconds: 1000, lease_seconds: 1000}\n";
    let outgate = serve(&lab, &manifest);
    let mut tunnel = outgate.tunnel(&raw);

    for hours in [12, -12] {
        jump(&lab, &outgate, hours);

        tunnel.send("ping").expect("ping");
        Door::HTTPS.ask(&outgate, &origin, origin.get("/")).assert_status(200);
        let left = lab.listed("status")[0]["seconds_left"]["max_duration_seconds"].as_u64().unwrap();
        assert!((700..=1000).contains(&left), "{left}");
        outgate.assert_rests();
    }
    drop(tunnel);
    assert!(outgate.event(json!({"kind": "close", "host": "raw.test"}))["duration_ms"].as_u64().unwrap() < 300_000);
}
