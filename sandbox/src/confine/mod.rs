//! The last step before the command: giving up, for good, everything that could undo a wall or go around it.

pub(crate) mod broker;
mod filter;

use std::os::fd::OwnedFd;

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::io::Errno;
use rustix::thread::{self, CapabilitiesSecureBits as Bits, CapabilitySet, CapabilitySets};

use crate::error::{Error, Step};
use crate::system;

/// Confines this process. If the kernel cannot itself keep it from the Unix sockets outside, the result is the
/// descriptor that a `broker` must serve.
pub(crate) fn confine() -> Result<Option<OwnedFd>, Error> {
    system::process::close_strays_on_exec().step("close inherited descriptors")?;
    drop_capabilities().step("drop capabilities")?;
    if scope_sockets_and_signals().is_some() {
        system::filter::install(&filter::program(false)).step("filter system calls")?;
        return Ok(None);
    }
    scope_signals();
    system::filter::install_with_listener(&filter::program(true)).map(Some).step("filter system calls").map_err(
        |error| error.with_remedy("Before Linux 7.1, run needs a seccomp listener, and a process can have only one."),
    )
}

fn drop_capabilities() -> Result<(), Errno> {
    // Without these bits, user 0 gets its capabilities back at `exec`.
    thread::set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED)?;
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(Errno::INVAL) => break,
            other => other?,
        }
    }
    keep_only(CapabilitySet::empty())?;
    thread::set_no_new_privs(true)
}

fn keep_only(kept: CapabilitySet) -> Result<(), Errno> {
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )
}

/// Landlock since Linux 7.1: a socket can be reached by its path only if it was made in the sandbox.
fn scope_sockets_and_signals() -> Option<()> {
    // Any Landlock rule on files also forbids moving them between folders, unless that is granted.
    let moves = PathBeneath::new(PathFd::new("/").ok()?, AccessFs::Refer);
    let rules = strict().handle_access(AccessFs::ResolveUnix | AccessFs::Refer).ok()?.scope(Scope::Signal).ok()?;
    rules.create().ok()?.add_rule(moves).ok()?.restrict_self().ok().map(drop)
}

/// Landlock since Linux 6.12. Before, `kill(0, …)` can reach the caller's process group, as a bare command's can.
fn scope_signals() -> Option<()> {
    strict().scope(Scope::Signal).ok()?.create().ok()?.restrict_self().ok().map(drop)
}

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}
