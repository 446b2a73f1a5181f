//! Every bound of this crate, with its reason.

use std::time::Duration;

/// The kernel caps one netlink datagram of a dump at 32 KiB.
pub(crate) const NETLINK_DATAGRAM: usize = 32 * 1024;

/// The kernel answers netlink before `send` returns, so only an emulation that ignores a request gets this far.
pub(crate) const NETLINK_ANSWER: Duration = Duration::from_secs(5);

/// Enough of a refused packet for an IP header with options, and the ports after it. No payload is wanted.
pub(crate) const REFUSED_PACKET_PREFIX: u32 = 64;
