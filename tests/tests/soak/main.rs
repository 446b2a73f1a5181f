//! Ten minutes of mixed traffic and reloads. Memory and descriptors stay flat, and the events are what the origins saw.
//! Run it with `tests/soak.sh`.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a panic is how a test fails")]

mod traffic;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use outgate_tests::{Lab, Outgate, chained, has_fields, json};

use crate::traffic::{KINDS, World};

/// Each kind of traffic takes a step this often.
const PACE: Duration = Duration::from_millis(100);
const RELOADS: Duration = Duration::from_secs(5);

/// The median memory in KiB and number of descriptors, over this much time.
fn watch(outgate: &Outgate, period: Duration) -> [u64; 2] {
    let samples = [(); 60].map(|()| {
        std::thread::sleep(period / 60);
        [outgate.memory() >> 10, outgate.descriptors().len() as u64]
    });
    [0, 1].map(|column| {
        let mut values = samples.map(|sample| sample[column]);
        *values.select_nth_unstable(30).1
    })
}

/// Takes numbered steps at a steady pace until `over`, and says how many.
fn repeat(pace: Duration, over: &AtomicBool, step: impl Fn(u64)) -> u64 {
    let steps = (0..).take_while(|_| !over.load(Relaxed)).map(|number| {
        let start = Instant::now();
        step(number);
        std::thread::sleep(pace.saturating_sub(start.elapsed()));
    });
    steps.count() as u64
}

#[test]
fn a_mixed_soak_stays_flat_and_its_events_match_the_origins() {
    let seconds = std::env::var("SOAK_SECONDS").map_or(600, |text| text.parse().unwrap());
    let lab = Lab::new();
    let world = World::new(&lab);
    let mut outgate = lab.launch(&world.manifest(0)).flag("--log", "events.jsonl").start();
    let (idle, over) = (outgate.sockets(), AtomicBool::new(false));

    let (tenths, steps) = std::thread::scope(|scope| {
        let (world, outgate, over) = (&world, &outgate, &over);
        let workers = KINDS.map(|(_, step)| scope.spawn(move || repeat(PACE, over, |n| step(world, outgate, n))));
        scope.spawn(|| repeat(RELOADS, over, |n| outgate.reload(|| lab.write("outgate.yaml", world.manifest(n)))));
        let tenths = (1..=10).take_while(|_| !workers.iter().any(|worker| worker.is_finished())).map(|tenth| {
            let [memory, descriptors] = watch(outgate, Duration::from_secs(seconds) / 10);
            println!("{:>4} s: {memory} KiB, {descriptors} descriptors", seconds * tenth / 10);
            [memory, descriptors]
        });
        let tenths: Vec<_> = tenths.collect();
        over.store(true, Relaxed);
        (tenths, workers.map(|worker| worker.join().unwrap()))
    });

    let (mut seen, relayed) = (world.seen(), world.relayed.load(Relaxed));
    let steps_of = |kind| steps[KINDS.iter().position(|(name, _)| *name == kind).unwrap()];
    drop(world);
    outgate.assert_settles(idle);
    outgate.stop();
    let events = chained(lab.read("events.jsonl").lines());
    println!("{} steps, {} requests at the origins, {} events", steps.iter().sum::<u64>(), seen.len(), events.len());
    let having = |fields| events.iter().filter(move |event| has_fields(event, &fields));
    let total = |fields, field| having(fields).map(|event| event[field].as_u64().unwrap_or(1)).sum::<u64>();

    let sent = having(json!({"kind": "request", "reason": null}));
    let mut recorded: Vec<_> =
        sent.map(|event| format!("{} {}", event["method"], event["path"]).replace('"', "")).collect();
    recorded.sort_unstable();
    seen.sort_unstable();
    assert_eq!(recorded.iter().zip(&seen).find(|(recorded, seen)| recorded != seen), None);
    assert_eq!(recorded.len(), seen.len());
    for direction in ["bytes_up", "bytes_down"] {
        assert_eq!(total(json!({"kind": "close", "host": "raw.test"}), direction), relayed);
    }
    assert_eq!(total(json!({"reason": "host_not_allowed"}), "count"), 2 * steps_of("denied names"));
    assert_eq!(total(json!({"reason": "method_not_allowed"}), "count"), steps_of("denied method"));
    assert_eq!(total(json!({"error": "client_aborted"}), "count"), steps_of("client vanishes"));
    assert_eq!(total(json!({"error": "http_response_incomplete"}), "count"), steps_of("origin breaks off"));
    assert!(lab.resolver.names().iter().all(|name| !name.ends_with("no.test")));

    // The first four tenths fill the caches and the pool.
    let ([memory, descriptors], [last_memory, last_descriptors]) = (tenths[4], tenths[9]);
    assert!(last_memory <= memory + memory / 10, "memory grew from {memory} KiB to {last_memory} KiB");
    assert!(last_descriptors <= descriptors + 8, "descriptors grew from {descriptors} to {last_descriptors}");
}
