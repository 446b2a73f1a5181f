//! The chain carries across rotation, logrotate and restart.

use std::fs;
use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use outgate_tests::{Lab, Outgate, Request, eventually};

use super::report;

fn start(lab: &Lab, more: &[&str]) -> Outgate {
    lab.launch("version: 1\n")
        .flag("--log", "log")
        .flag("--run-id", "run")
        .flag("--receipt", "receipt")
        .args(more)
        .start()
}

/// Has a host denied, and waits until that is in a file.
fn deny(lab: &Lab, outgate: &Outgate, host: &str) {
    outgate.ask(Request::get(&format!("http://{host}/"))).assert_denied("host_not_allowed");
    let holds = |name| fs::read_to_string(lab.path(name)).is_ok_and(|text| text.contains(host));
    eventually("the event is written", || holds("log") || holds("log.1"));
}

fn verify(lab: &Lab, files: &[&str]) -> outgate_tests::Finished {
    lab.run(&[&["receipt", "verify", "receipt", "--log"], files].concat())
}

#[test]
fn files_rotate_by_size_and_verify_in_any_order() {
    let lab = Lab::new();
    let mut outgate = start(&lab, &["--log-max-size", "1KB", "--log-keep", "99"]);
    (0..40).for_each(|n| drop(outgate.ask(Request::get(&format!("http://n{n}.test/")))));
    outgate.stop();
    let mut names: Vec<_> = (1..99).map(|n| format!("log.{n}")).filter(|name| lab.path(name).exists()).collect();
    assert!(names.len() > 10, "{names:?}");
    assert!(
        names.iter().map(|name| lab.read(name)).all(|text| (1000..2000).contains(&text.len()) && text.ends_with("}\n"))
    );
    names.push("log".to_owned());
    names.sort();
    let mut names: Vec<_> = names.iter().map(String::as_str).collect();
    verify(&lab, &names).ok();
    assert_eq!(report(&lab, &names)["summary"]["denied"], 40);
    assert!(verify(&lab, &["log"]).exits(1).stdout.contains("rotated files"));
    names.retain(|&name| name != "log.3");
    assert!(verify(&lab, &names).exits(1).stdout.contains("is missing"));
    assert_eq!(report(&lab, &names)["chain"]["breaks"], 1);
}

#[test]
fn only_so_many_rotated_files_are_kept() {
    let lab = Lab::new();
    let mut outgate = start(&lab, &["--log-max-size", "1", "--log-keep", "2"]);
    (0..5).for_each(|n| deny(&lab, &outgate, &format!("n{n}.test")));
    outgate.stop();
    assert!(lab.read("log.2").contains("n3.test") && lab.read("log.1").contains("n4.test"));
    assert!(!lab.path("log.3").exists());
}

#[test]
fn logrotate_may_move_the_file_or_copy_and_truncate_it() {
    let lab = Lab::new();
    let mut outgate = start(&lab, &[]);
    deny(&lab, &outgate, "one.test");
    fs::rename(lab.path("log"), lab.path("moved")).unwrap();
    deny(&lab, &outgate, "two.test");
    fs::copy(lab.path("log"), lab.path("copied")).unwrap();
    fs::write(lab.path("log"), "").unwrap();
    deny(&lab, &outgate, "three.test");
    outgate.stop();
    assert!(!lab.read("moved").contains("two.test") && lab.read("log").starts_with('{'));
    verify(&lab, &["log", "moved", "copied"]).ok();
}

#[test]
fn a_restart_links_to_the_last_event_wherever_that_is() {
    let lab = Lab::new();
    let changes: [&dyn Fn(); 4] = [
        &|| {},
        &|| drop(lab.write("log", lab.read("log") + "{\"v\":1,\"time\":\"20")),
        &|| fs::rename(lab.path("log"), lab.path("log.1")).unwrap(),
        &|| {
            let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
            packed.write_all(lab.read("log").as_bytes()).unwrap();
            lab.write("log.1.gz", packed.finish().unwrap());
            ["log", "log.1"].iter().for_each(|name| fs::remove_file(lab.path(name)).unwrap());
        },
    ];
    let chain = || serde_json::from_str::<serde_json::Value>(&lab.read("receipt")).unwrap()["chain"].clone();
    start(&lab, &[]).stop();
    for change in changes {
        let before = chain();
        change();
        start(&lab, &[]).stop();
        let first: serde_json::Value = serde_json::from_str(lab.read("log").lines().nth_back(1).unwrap()).unwrap();
        assert_eq!(
            (&first["prev"], first["seq"].as_u64()),
            (&before["head"], before["last_seq"].as_u64().map(|n| n + 1))
        );
        verify(&lab, &["log"]).ok();
    }
}

#[test]
fn a_receipt_still_verifies_after_later_runs_have_added_to_its_log() {
    let lab = Lab::new();
    start(&lab, &[]).stop();
    let first = lab.read("receipt");
    start(&lab, &[]).stop();
    lab.write("receipt", first);
    assert!(verify(&lab, &["log"]).ok().contains("Not covered: 2 events with the SAME RUN ID after its end"));
}

#[test]
fn a_run_id_may_come_back_only_on_the_same_chain() {
    let lab = Lab::new();
    start(&lab, &[]).stop();
    let first = lab.read("receipt");
    lab.launch("version: 1\n").flag("--log", "log").flag("--run-id", "other").start().stop();
    start(&lab, &[]).stop();
    let (last, log) = (lab.read("receipt"), lab.read("log"));
    let gapped: String = log.split_inclusive('\n').filter(|line| !line.contains("\"other\"")).collect();
    for (receipt, side) in [(first, "after"), (last, "before")] {
        lab.write("receipt", receipt);
        lab.write("log", &log);
        let said = verify(&lab, &["log"]).ok();
        assert!(said.contains(&format!("{side} its")) && said.contains("2 events of other runs"), "{said}");
        lab.write("log", &gapped);
        assert!(verify(&lab, &["log"]).exits(1).stdout.contains(&format!("{side} the run's")));
    }
}
