//! Moves datagrams in batches where the system can. A datagram keeps its route, and is sent back along it.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;

#[cfg(target_os = "linux")]
pub(crate) use linux::{Datagram, prepare, receive, send};
#[cfg(not(target_os = "linux"))]
pub(crate) use portable::{Datagram, prepare, receive, send};
