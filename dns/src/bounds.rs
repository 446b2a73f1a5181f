//! The bounds of the DNS server.

use std::time::Duration;

/// A query. One question with EDNS options and padding fits many times over; a longer one gets FORMERR.
pub const QUERY_BYTES: usize = 1232;
/// A response over UDP with EDNS, chosen so that it is never fragmented. A longer one is truncated.
pub const UDP_BYTES: usize = 1232;
/// Tries, a millisecond apart, at sending a response while the socket's buffer is full.
pub const SEND_TRIES: usize = 100;
/// A TCP connection that sends no whole query, or takes no response, for this long is closed.
pub const TCP_IDLE: Duration = Duration::from_secs(15);
/// Queries under way on one TCP connection. Later ones wait in its socket.
pub const TCP_PIPELINE: usize = 32;
/// How long clients may remember that there is no record, in seconds. Short, so that a reload takes effect.
pub const ABSENT_TTL: u32 = 5;
