//! `run` feels like the bare command, and nothing outlives it.

use std::io::Write;
use std::os::unix::process::CommandExt;

use outgate_tests::{Lab, finish};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::launch::{NOTHING, Run, Running, python, sh};

#[test]
fn the_commands_status_is_passed_on() {
    let lab = Lab::new();
    let run = Run::new(&lab, NOTHING);
    run.sh("exit 42").exits(42);
    run.sh("kill -KILL $$").exits(137);
    let missing = finish(&mut run.command(&["no-such-program".into()])).exits(127);
    assert!(missing.stderr.contains("cannot run no-such-program"));
    finish(&mut run.command(&["./outgate.yaml".into()])).exits(126);
}

#[test]
fn a_failure_of_runs_own_is_125() {
    let lab = Lab::new();
    assert_eq!(Run::new(&lab, "version: 1\nnetwrok: {}\n").sh("echo ran").exits(125).stdout, "");
    assert_eq!(Run::new(&lab, NOTHING).flags(&["--log", "/proc/none"]).sh("echo ran").exits(125).stdout, "");
    lab.run(&["run", "--no-such-flag", "--", "true"]).exits(125);
}

#[test]
fn standard_input_and_output_belong_to_the_command() {
    let lab = Lab::new();
    let mut running = Running::start(&mut Run::new(&lab, NOTHING).command(&sh("curl -s https://no.test; cat")));
    running.child.stdin.as_ref().unwrap().write_all(b"one\n").unwrap();
    running.said("one");
    running.child.stdin.take();
    assert_eq!(running.end(), (Some(0), vec!["one".into()]));
}

#[test]
fn a_signal_reaches_the_command_once_whether_sent_to_outgate_or_its_group() {
    let code = r#"
watched = [signal.SIGINT, signal.SIGTERM, signal.SIGWINCH]
signal.pthread_sigmask(signal.SIG_BLOCK, watched); print("started", flush=True)
while True:
    name = signal.Signals(signal.sigwait(watched)).name; print(name, flush=True)
    if name == "SIGWINCH": sys.exit(3)
"#;
    let lab = Lab::new();
    let running = Running::start(Run::new(&lab, NOTHING).command(&python(code)).process_group(0));
    running.said("started");
    kill_process_group(Pid::from_child(&running.child), Signal::INT).unwrap();
    running.said("SIGINT");
    running.signal(Signal::TERM);
    running.said("SIGTERM");
    running.signal(Signal::WINCH);
    assert_eq!(running.end(), (Some(3), ["started", "SIGINT", "SIGTERM", "SIGWINCH"].map(String::from).into()));
}

/// The straggler holds standard output, so `end` returns only once it has gone.
#[test]
fn no_process_outlives_the_command_or_a_killed_outgate() {
    let lab = Lab::new();
    let run = Run::new(&lab, NOTHING);
    let straggler = "setsid sh -c 'trap \"\" TERM HUP; echo started; sleep 600' &";
    for killed in [false, true] {
        let running =
            Running::start(&mut run.command(&sh(&format!("{straggler} cat; {}", if killed { "wait" } else { "" }))));
        running.said("started");
        if killed {
            running.signal(Signal::KILL);
        }
        assert_eq!(running.end().0, (!killed).then_some(0));
    }
}

#[test]
fn the_time_limit_ends_even_a_command_that_ignores_sigterm() {
    let lab = Lab::new();
    let run = Run::new(&lab, "version: 1\nrun: {max_duration_seconds: 1}\n");
    let finished = run.sh("trap '' TERM; sleep 600").exits(124);
    assert!(finished.stderr.contains("max_duration_seconds"), "{finished:?}");
}
