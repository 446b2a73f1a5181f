//! The bounds of the gate.

use std::time::Duration;

/// Client connections at once, unless the limit on open files allows fewer.
pub const CONNECTIONS: usize = 32_768;
/// The pause after a connection could not be accepted.
pub const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// A clock that is set back by more than this draws a warning.
pub const CLOCK_SLIP: Duration = Duration::from_secs(5);
/// Distinct recent denials that a tenant keeps for `outgate.internal/denials`.
pub const RECENT_DENIALS: usize = 128;

/// One tenant's bodies that are in memory to be judged or searched. It is an eighth of a sidecar's memory.
pub const BUFFERED_BYTES_PER_TENANT: usize = 32 << 20;
/// All such bodies.
pub const BUFFERED_BYTES_TOTAL: usize = 128 << 20;

/// The head start that a name server has before the next is asked too.
pub const RESOLVE_STAGGER: Duration = Duration::from_millis(800);
/// A whole look-up. It is under the five seconds that C libraries wait, so that they see our SERVFAIL.
pub const RESOLVE_TOTAL: Duration = Duration::from_secs(4);
/// How long a dial that has IPv4 addresses waits for the IPv6 ones.
pub const RESOLVE_GRACE: Duration = Duration::from_millis(300);
/// Look-ups that one tenant has under way. Others wait their turn within `RESOLVE_TOTAL`.
pub const RESOLVES_PER_TENANT: usize = 256;
/// DNS queries of one tenant that wait on upstream. Others get SERVFAIL.
pub const QUERIES_PER_TENANT: usize = 2048;
/// CNAME records followed for one name.
pub const ALIASES: usize = 16;
/// Records kept from one answer.
pub const RECORDS: usize = 256;
/// Names in one tenant's cache.
pub const CACHED_NAMES: usize = 4096;
/// The longest that an answer is kept, in seconds.
pub const TTL_MAX: u32 = 3600;
/// The longest that the absence of a record is kept, in seconds; also the time for an answer that does not say.
pub const TTL_ABSENT: u32 = 5;
/// Addresses per tenant for which capture remembers the names that we answered with them.
pub const GIVEN_ADDRESSES: usize = 8192;
/// Names remembered for one such address.
pub const GIVEN_NAMES: usize = 8;

/// What is read of a credential's file, or of its command's output.
pub const SOURCE_BYTES: usize = 64 << 10;
/// One run of a credential's command.
pub const MINT_TOTAL: Duration = Duration::from_secs(30);
/// How long a minted value lasts if neither the command nor the manifest says.
pub const MINT_LIFETIME: Duration = Duration::from_secs(300);
/// A minted value is renewed this long before it expires, or in the last tenth of a shorter life.
pub const MINT_RENEWAL: Duration = Duration::from_secs(60);
/// The pause before a command that failed is run again.
pub const MINT_RETRY: Duration = Duration::from_secs(1);
/// Earlier values of a credential that are still scrubbed and looked for.
pub const PAST_VALUES: usize = 8;

/// The head start that an address has before the next is tried too (RFC 8305).
pub const DIAL_STAGGER: Duration = Duration::from_millis(250);
/// A whole dial, an upstream proxy's answer included.
pub const DIAL_TOTAL: Duration = Duration::from_secs(15);
/// Addresses tried in one dial.
pub const DIAL_ADDRESSES: usize = 16;
/// An upstream proxy's answer to CONNECT.
pub const UPSTREAM_HEAD_BYTES: usize = 16 << 10;

/// How long a request is held for approval, unless the manifest says.
pub const APPROVAL_WAIT: Duration = Duration::from_secs(300);
/// How long a question outlives its request, and how long an approval waits to be used.
pub const APPROVAL_KEPT: Duration = Duration::from_secs(3600);
/// Before this, a question does not make way for a new one. It caps how fast a workload can call a webhook.
pub const APPROVAL_KEPT_LEAST: Duration = Duration::from_secs(60);
/// One tenant's open questions, and also its held requests.
pub const APPROVALS: usize = 64;
/// One held body.
pub const SPOOL_BYTES: u64 = 512 << 20;
/// One tenant's held bodies.
pub const SPOOL_BYTES_PER_TENANT: u64 = 1 << 30;
/// All held bodies.
pub const SPOOL_BYTES_TOTAL: u64 = 4 << 30;
/// The start of a held body stays in memory, so that an API call needs no writable folder.
pub const SPOOL_BYTES_IN_MEMORY: usize = 64 << 10;
/// What an approver is shown of a body.
pub const PREVIEW_BYTES: usize = 4096;
/// A whole call to the approval webhook.
pub const WEBHOOK_TOTAL: Duration = Duration::from_secs(10);
