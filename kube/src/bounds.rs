//! The bounds of injection and of the webhook.

use std::time::Duration;

/// What the API server accepts as one ConfigMap's data.
pub const CONFIG_MAP_BYTES: usize = 1 << 20;
/// YAML given to `inject`. A large chart's output, CRDs included, is a few megabytes.
pub const INPUT_BYTES: usize = 64 << 20;
/// A review holds a pod and its earlier state, and the API server accepts 3 MiB for each.
pub const REVIEW_BYTES: usize = 7 << 20;
/// Connections to the webhook at once. The address with the most makes room for a new one.
pub const CONNECTIONS: usize = 256;
/// A TLS handshake, a review's body, or a question to the API server. The API server waits ten seconds for it all.
pub const STEP: Duration = Duration::from_secs(4);
/// A kept-alive connection with no request. It is over Go's 90 seconds, so that the API server closes first.
pub const IDLE: Duration = Duration::from_secs(120);
