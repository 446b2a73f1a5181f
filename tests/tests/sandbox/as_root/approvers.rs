//! Who can approve: users whom the socket admits, each once, and never the workload. Root can play them all.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use outgate_tests::{Lab, allow, command, finish};

use crate::launch::{Run, Running, sh};

#[test]
fn two_users_of_the_group_approve_what_the_workload_cannot() {
    let lab = Lab::new();
    std::fs::set_permissions(lab.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let origin = lab.http("ok.test");
    let run = Run::new(&lab, &allow(&[origin.rule("require_approval: {approvers: 2}")]));
    let script = format!(
        "/dev/outgate/outgate approvals --control-socket control.sock; echo \"asked $?\"; rm control.sock; echo \"removed $?\"
         curl -sS -d data -w '\\n' {}",
        origin.url("/")
    );
    let run = run.flags(&["--control-socket", "control.sock", "--control-group", "60200"]);
    let running = Running::start(&mut run.command(&sh(&script)));
    running.said("asked 2");
    running.said("removed 1");
    let (id, _) = lab.awaiting(1);
    let approve = |user, group| {
        let mut command = command(&["approve", &id, "--control-socket", "control.sock"]);
        finish(command.current_dir(lab.path("")).uid(user).gid(group))
    };

    assert!(approve(60201, 60201).exits(2).stderr.contains("Permission denied"));
    assert!(approve(60201, 60200).ok().contains("1 of 2 approvals (uid:60201)"));
    approve(60201, 60200).exits(1);
    assert!(origin.seen().is_empty());
    approve(60202, 60200).ok();

    running.said("hello");
    assert_eq!((running.end().0, origin.seen()), (Some(0), vec!["POST /".to_owned()]));
}
