//! The disk under the log fills up.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use outgate_tests::{Lab, allow, chained, eventually, finish};
use rustix::mount::{UnmountFlags, unmount};

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(folder: PathBuf) -> Self {
        std::fs::create_dir(&folder).unwrap();
        finish(Command::new("mount").args(["-t", "tmpfs", "-o", "size=1m", "tmpfs"]).arg(&folder)).ok();
        Self(folder)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        unmount(&self.0, UnmountFlags::DETACH).ok();
    }
}

#[test]
fn a_full_disk_refuses_traffic_until_there_is_room_and_tears_no_line() {
    let lab = Lab::new();
    let (origin, disk) = (lab.http("ok.test"), SmallDisk::at(lab.path("disk")));
    let launch = lab.launch(&allow(&[origin.rule("")])).flag("--log", "disk/events.jsonl");
    let mut outgate = launch.flag("--log-max-size", "6KB").flag("--log-keep", "1000").start();
    let mut wire = outgate.client();

    for _ in 0..2 {
        let ballast = disk.0.join("ballast");
        let error = std::io::copy(&mut std::io::repeat(0), &mut File::create(&ballast).unwrap()).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        eventually("the log's last page is full", || wire.ask(origin.get("/filling")).status == 503);

        wire.ask(origin.get("/during")).assert_status(503);
        outgate.admin("/readyz").assert_status(503);
        outgate.said("No space left");
        outgate.assert_rests();

        std::fs::remove_file(&ballast).unwrap();
        eventually("service resumes", || wire.ask(origin.get("/after")).status == 200);
    }

    drop(wire);
    outgate.stop();
    let rotated = (1..1000).rev().map(|number| format!("disk/events.jsonl.{number}"));
    let files = rotated.chain(["disk/events.jsonl".to_owned()]).filter(|name| lab.path(name).exists());
    let events = chained(files.map(|name| lab.read(&name)).collect::<String>().lines());
    let served = events.iter().filter(|event| event["status"] == 200).map(|event| event["path"].as_str().unwrap());
    assert_eq!(served.map(|path| format!("GET {path}")).collect::<Vec<_>>(), origin.seen());
    assert!(!origin.seen().contains(&"GET /during".to_owned()));
    assert_eq!(events.iter().filter(|event| event["action"] == "log_resumed").count(), 2);
}
