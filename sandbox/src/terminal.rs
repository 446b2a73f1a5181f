//! Job control. The command uses the caller's terminal directly, and to the shell outgate stops and continues
//! with it.

use std::fs::File;
use std::io::{self, IsTerminal};

use rustix::process::{self, Pid, Signal};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use crate::system::process::{Signals, group_of};

/// The caller's controlling terminal. SIGTTOU must be blocked while this is in use.
pub(crate) struct Terminal {
    device: File,
    caller: Pid,
    /// The process group that the sandbox was given, if it has its own.
    sandbox: Option<Pid>,
}

impl Terminal {
    pub(crate) fn open() -> Option<Self> {
        Some(Self { device: File::open("/dev/tty").ok()?, caller: group_of(process::getpid())?, sandbox: None })
    }

    /// If outgate is a whole foreground job, makes the sandbox that job, since an interactive shell in it needs a
    /// process group that it can see. In a script or a pipeline the group is shared, so that Ctrl-C reaches all of it.
    pub(crate) fn hand_over(&mut self, init: Pid) {
        let whole_job = self.caller == process::getpid() && io::stdin().is_terminal() && io::stdout().is_terminal();
        if whole_job && self.is_ours() && process::setpgid(Some(init), Some(init)).is_ok() {
            self.sandbox = Some(init);
            tcsetpgrp(&self.device, init).ok();
        }
    }

    /// The command has stopped: stops the caller's job too, and returns when that is continued.
    pub(crate) fn suspend(&self) {
        // After `bg` and `fg` the terminal is ours, and the command stopped only for want of it.
        if !(self.sandbox.is_some() && self.is_ours()) {
            let before = Signals::of(&[libc::SIGTSTP]).mask(libc::SIG_UNBLOCK);
            process::kill_current_process_group(Signal::TSTP).ok();
            before.mask(libc::SIG_SETMASK);
        }
        if let Some(sandbox) = self.sandbox.filter(|_| self.is_ours()) {
            tcsetpgrp(&self.device, sandbox).ok();
        }
    }

    fn is_ours(&self) -> bool {
        tcgetpgrp(&self.device) == Ok(self.caller)
    }
}

impl Drop for Terminal {
    /// Takes the terminal back from a process group that ended with the sandbox.
    fn drop(&mut self) {
        let holder = tcgetpgrp(&self.device).and_then(process::test_kill_process_group);
        if holder == Err(rustix::io::Errno::SRCH) {
            tcsetpgrp(&self.device, self.caller).ok();
        }
    }
}
