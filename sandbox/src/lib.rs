//! Linux namespaces and firewall rules. This crate knows no policy: it builds walls that leave outgate's
//! listeners as the only way out, and fails rather than build part of one.
//!
//! A sandbox is three processes. The caller (`supervisor`) stays outside and serves the listeners. Its child
//! (`init`) is process 1 of the new namespaces, and builds the `network` and the view of the `files`. That one's
//! child gives up every privilege (`confine`) and becomes the command.
//!
//! On other systems the crate is empty.
#![cfg(target_os = "linux")]

mod bounds;
mod channel;
mod confine;
mod error;
mod files;
pub mod firewall;
mod init;
mod netlink;
mod network;
mod plan;
mod sockets;
mod supervisor;
mod system;
mod terminal;

pub use error::Error;
pub use network::{Listeners, Ports};
pub use plan::{Files, Outcome, Plan, SHARED};
pub use sockets::escape_sockets;
pub use supervisor::{Sandbox, die_of_interrupt};
