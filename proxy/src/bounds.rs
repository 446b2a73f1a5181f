//! The bounds of the proxy.

use std::time::Duration;

/// From the first byte of a request's head, a SOCKS5 request or a TLS handshake to its last.
pub const HANDSHAKE: Duration = Duration::from_secs(10);
/// A new connection that sends nothing. Browsers and pools open theirs ahead of use.
pub const FIRST_BYTE: Duration = Duration::from_secs(30);
/// How long a captured or `--report-only` connection that no rule allows may stay silent before it counts as opaque.
/// On the web's ports it has as long as any handshake.
pub const UNLISTED_WAIT: Duration = Duration::from_secs(1);
/// How long what a refused client still sends is read and dropped, so that a reset does not swallow our answer.
pub const LINGER: Duration = Duration::from_secs(5);
/// Clients past the connection limit that are being told so at once. Others are just closed.
pub const REFUSALS: usize = 128;
/// How long a response may pause after its client has closed its sending side, before the client counts as gone.
pub const HALF_CLOSED: Duration = Duration::from_secs(3);
/// The time that bytes already relayed get to arrive before the origin's reset is passed on.
pub const RESET_GRACE: Duration = Duration::from_millis(100);

/// A TLS ClientHello with its record headers.
pub const HELLO_BYTES: usize = 64 << 10;
/// A request's line and headers.
pub const HEAD_BYTES: usize = 64 << 10;
/// A response's line and headers.
pub const RESPONSE_HEAD_BYTES: usize = 256 << 10;
/// Headers in an HTTP/1 response. A request has hyper's 100, as it has with most servers.
pub const RESPONSE_HEADERS: usize = 256;
/// What HTTP/1 buffers for one connection in each direction.
pub const BUFFER_BYTES: usize = 256 << 10;
/// Large HTTP reads whose receivers have not caught up, in all. Past it, every read is a narrow one.
pub const WIDE_READ_BYTES: usize = 4 << 20;
/// Such a read. It stays below the size of hyper's first buffer, which a full read would double.
pub const NARROW_READ_BYTES: usize = 8000;
/// A request body that has to be read before the verdict, such as a Git LFS batch call.
pub const JUDGED_BODY_BYTES: usize = 1 << 20;
/// How long a body is held back for the origin's `100 Continue`.
pub const CONTINUE_WAIT: Duration = Duration::from_secs(1);
/// A response with no length, or one longer than this, is recorded when it starts as well as when it ends.
pub const SHORT_RESPONSE_BYTES: u64 = 1 << 20;

/// What is scanned or scrubbed in one go.
pub const SIFT_BYTES: usize = 64 << 10;
/// After this silence, a stream's short last word is no longer kept back as the possible start of a secret.
pub const SIFT_PAUSE: Duration = Duration::from_millis(100);
/// What is scanned of a body before its request is sent, if it comes without such a silence.
pub const READ_AHEAD_BYTES: u64 = 64 << 10;
/// A compressed body's bytes that wait for their content to be cleared.
pub const UNCLEARED_BYTES: usize = 1 << 20;

/// Streams at once on one HTTP/2 connection.
pub const STREAMS: u32 = 256;
/// An origin's HTTP/2 windows, for a stream and for a connection. Fifteen stalled streams leave room for others.
pub const ORIGIN_WINDOWS: (u32, u32) = (2 << 20, 32 << 20);
/// A client's. With smaller ones, a large git push hangs more often in libcurl 7.88.
pub const CLIENT_WINDOWS: (u32, u32) = (2 << 20, 8 << 20);

/// The silence after which the kernel probes an upstream HTTP connection.
pub const KEEP_ALIVE: Duration = Duration::from_secs(60);
/// An upstream connection is kept for reuse this long, which is less than most servers keep theirs.
pub const POOL_IDLE: Duration = Duration::from_secs(30);
/// Idle upstream connections for one tenant and target.
pub const POOL_PER_TARGET: usize = 128;
/// Idle upstream connections in all.
pub const POOL_TOTAL: usize = 2048;

/// One read by a relay. A tunnel that fills it moves on to splice(2).
pub const RELAY_BYTES: usize = 32 << 10;
/// A direction that has moved this much in large reads is read in batches from then on, until it slows.
pub const PACE_AFTER_BYTES: u32 = 4 << 20;
/// Such a batch.
pub const PACE_BYTES: usize = 512 << 10;
/// The longest that bytes wait for their batch to fill.
pub const PACE_WAIT: Duration = Duration::from_millis(16);
/// The size asked for a relay's pipe.
pub const PIPE_BYTES: usize = 1 << 20;
/// Pipes in use or kept for reuse. Past it, relays copy. Linux shrinks a user's pipes once they pass 64 MiB in all.
pub const PIPES: usize = 48;

/// Leaf certificates kept.
pub const LEAVES: usize = 1024;
/// A leaf certificate is replaced at this age, long before it expires.
pub const LEAF_RENEWAL: Duration = Duration::from_secs(24 * 3600);
