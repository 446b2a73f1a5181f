//! Linux namespaces and firewall rules. This crate knows no policy: it builds walls that leave outgate's
//! listeners as the only way out, and fails rather than build part of one.

mod sockets;

pub use sockets::escape_sockets;

#[cfg(target_os = "linux")]
mod bounds;
#[cfg(target_os = "linux")]
mod error;
#[cfg(target_os = "linux")]
pub mod firewall;
#[cfg(target_os = "linux")]
mod netlink;

#[cfg(target_os = "linux")]
pub use error::Error;
