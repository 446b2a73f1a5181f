//! Process 1 of the sandbox. It builds the walls, starts the command and watches over it. When it ends, for
//! whatever reason, the kernel ends every other process inside.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, DumpableBehavior, Gid, Pid, Signal, Uid, WaitOptions};

use crate::channel::{Channel, Order, Report};
use crate::confine::{broker, confine};
use crate::error::{Error, Step};
use crate::files::View;
use crate::network::{Network, Ports};
use crate::plan::{Outcome, Plan};
use crate::system::process::{SignalQueue, Signals, forget_arguments_and_environment, fork, group_of};
use crate::{bounds, escape_sockets};

/// The signals that reach the command when they are sent to outgate.
pub(crate) const FORWARDED: &[i32] = &[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH, SIGTSTP];

/// `mask` is the signal mask that the command starts with.
pub(crate) fn main(supervisor: &Channel, user: (Uid, Gid), ports: Ports, mask: Signals) -> i32 {
    let report = live(supervisor, user, ports, mask).map_or_else(|Error(why)| Report::Failed(why), Report::Ended);
    i32::from(supervisor.send(&report, &[]).is_err())
}

fn live(supervisor: &Channel, user: (Uid, Gid), ports: Ports, mask: Signals) -> Result<Outcome, Error> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).step("tie the sandbox to outgate")?;
    map_user(user)
        .step("set up the user namespace")
        .map_err(|error| error.with_remedy(crate::error::namespace_remedy()))?;
    let sockets = escape_sockets();
    // This is a copy of outgate, with the secrets of its environment and its flags.
    forget_arguments_and_environment("sandbox-init").step("clear init's environment")?;
    rustix::thread::set_name(c"sandbox-init").step("name init")?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("protect init's memory")?;

    let network = Network::build(ports)?;
    supervisor.send(&Report::Ready, &network.descriptors()).step("hand over the listeners")?;
    drop(network);

    let Some((Order::Start(plan), _)) = supervisor.receive().step("receive the command")? else {
        return Err(Error("outgate gave no command".into()));
    };
    let view = View::build(&plan.files, &sockets)?;
    let watched = Signals::of(&[FORWARDED, &[SIGCHLD]].concat());
    watched.mask(libc::SIG_BLOCK);
    let signals = watched.queue().step("watch for signals")?;
    // The command was not there to get these with its group, so the supervisor's copies must be passed on.
    while signals.take().is_some() {}
    let command = start(&plan, mask)?;
    let deadline = plan.time_limit.and_then(|limit| Instant::now().checked_add(limit));
    Watch { supervisor, view, signals, command, deadline, overdue: false, seen: HashMap::new() }.until_the_end()
}

/// Keeps the caller's ids, so that files are owned as usual.
fn map_user((user, group): (Uid, Gid)) -> io::Result<()> {
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
    fs::write("/proc/self/gid_map", format!("{0} {0} 1", group.as_raw()))?;
    // AppArmor may grant the namespace and withhold its capabilities. This is the first call to need one.
    Ok(rustix::mount::mount_change("/", rustix::mount::MountPropagationFlags::PRIVATE)?)
}

fn start(plan: &Plan, mask: Signals) -> Result<Pid, Error> {
    let (channel, inner) = Channel::pair().step("open a channel to the command")?;
    let command = fork(0, || become_command(&inner, plan, mask)).step("start the command")?;
    drop(inner);
    match channel.receive().step("start the command")? {
        Some((Report::Ready, listener)) => listener.into_iter().try_for_each(broker::start).step("start the broker")?,
        Some((Report::Failed(why), _)) => return Err(Error(why)),
        _ => return Err(Error("cannot filter system calls on this kind of processor".into())),
    }
    Ok(command)
}

fn become_command(init: &Channel, plan: &Plan, mask: Signals) -> i32 {
    let confined = match confine() {
        Ok(listener) => init.send(&Report::Ready, &Vec::from_iter(listener.as_ref().map(AsFd::as_fd))).is_ok(),
        Err(Error(why)) => init.send(&Report::Failed(why), &[]).is_ok_and(|()| false),
    };
    if !confined {
        return 125;
    }
    mask.mask(libc::SIG_SETMASK);
    let error = Command::new(&plan.program).args(&plan.arguments).env_clear().envs(plan.environment.clone()).exec();
    eprintln!("outgate: cannot run {}: {error}", plan.program.display());
    if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
}

struct Watch<'a> {
    supervisor: &'a Channel,
    view: View,
    signals: SignalQueue,
    command: Pid,
    /// Kept here and not outside, because the command cannot stop or signal process 1.
    deadline: Option<Instant>,
    overdue: bool,
    /// When each signal last came to this process's group.
    seen: HashMap<i32, Instant>,
}

impl Watch<'_> {
    fn until_the_end(mut self) -> Result<Outcome, Error> {
        let mut resealed = Instant::now();
        loop {
            let (ordered, remounted) = self.wait().step("wait for the command")?;
            if remounted || resealed.elapsed() >= bounds::RESEAL {
                self.view.reseal()?;
                resealed = Instant::now();
            }
            while let Some(signal) = self.signals.take() {
                self.seen.insert(signal, Instant::now());
            }
            if let Some(outcome) = self.reap().or_else(|| self.keep_time()) {
                return Ok(if self.overdue { Outcome::TimedOut } else { outcome });
            }
            if ordered {
                let (order, _) = self.supervisor.receive().ok().flatten().ok_or(Error("outgate has gone".into()))?;
                self.obey(&order);
            }
        }
    }

    /// Whether an order is waiting, and whether the mounts have changed.
    fn wait(&self) -> io::Result<(bool, bool)> {
        let left = self.deadline.map_or(bounds::RESEAL, |deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = Timespec::try_from(left.min(bounds::RESEAL)).map_err(io::Error::other)?;
        let mut watched = [
            PollFd::new(self.supervisor, PollFlags::IN),
            PollFd::new(&self.view, PollFlags::PRI),
            PollFd::new(&self.signals, PollFlags::IN),
        ];
        rustix::io::retry_on_intr(|| poll(&mut watched, Some(&timeout)))?;
        Ok((!watched[0].revents().is_empty(), !watched[1].revents().is_empty()))
    }

    /// Collects every child that has ended, orphans included, and returns the command's outcome if it is one of them.
    fn reap(&self) -> Option<Outcome> {
        while let Ok(Some((child, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            if child != self.command {
                continue;
            }
            if status.stopped() {
                self.supervisor.send(&Report::Stopped, &[]).ok();
                continue;
            }
            let killed = status.terminating_signal().map(|signal| Outcome::Killed(signal as u8));
            return killed.or(status.exit_status().map(|status| Outcome::Exited(status as u8)));
        }
        None
    }

    fn keep_time(&mut self) -> Option<Outcome> {
        self.deadline.filter(|deadline| *deadline <= Instant::now())?;
        if self.overdue {
            return Some(Outcome::TimedOut);
        }
        // Group 1 is spelt -1, which to `kill` means every process in the namespace.
        process::kill_process_group(Pid::INIT, Signal::TERM).ok();
        (self.overdue, self.deadline) = (true, Some(Instant::now() + bounds::GRACE));
        None
    }

    /// Signalling fails only when the command has just ended, which `reap` will find.
    fn obey(&mut self, order: &Order) {
        match order {
            Order::Signal(number) => {
                let with_group = self.seen.remove(number).is_some_and(|time| time.elapsed() < bounds::SAME_SIGNAL);
                // The supervisor's group has no number in this namespace.
                let already_sent = with_group && group_of(self.command).is_none();
                if let Some(signal) = Signal::from_named_raw(*number).filter(|_| !already_sent) {
                    process::kill_process(self.command, signal).ok();
                }
            }
            Order::Continue => {
                match group_of(self.command).filter(|group| !group.is_init()) {
                    Some(group) => process::kill_process_group(group, Signal::CONT),
                    None => process::kill_current_process_group(Signal::CONT),
                }
                .ok();
            }
            Order::Start(_) => {}
        }
    }
}
