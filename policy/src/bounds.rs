//! Every bound on what a manifest may hold, each set well above what a real one brings.

/// A manifest or lockfile. 100,000 rules with a reason each take about 10 MiB.
pub const MAX_FILE_BYTES: usize = 64 << 20;
/// Lists and maps inside one another. The format itself needs 7.
pub(crate) const MAX_NESTING: usize = 32;
/// Values in one file, counting an alias as all that it stands for. A full rule has about 20.
pub(crate) const MAX_VALUES: usize = 4_000_000;
/// Keys in one map, so that finding a duplicate stays cheap. The largest section has 20.
pub(crate) const MAX_KEYS: usize = 256;
/// Files in one chain of `extends`.
pub(crate) const MAX_EXTENDS: usize = 16;
/// Findings of each severity that are kept. The rest are counted.
pub(crate) const MAX_FINDINGS: usize = 200;
/// Characters of a line shown on each side of a finding, since JSON often comes as one line.
pub(crate) const SNIPPET_MARGIN: usize = 100;
/// Bytes in a path or query pattern. Matching costs the pattern's length times the request's.
pub(crate) const MAX_PATTERN_BYTES: usize = 1024;
/// The compiled size of one regular expression.
pub(crate) const MAX_REGEX_BYTES: usize = 4 << 20;
/// Rounds of percent-decoding that a chain of servers might apply. A path that needs more is ambiguous.
pub(crate) const MAX_DECODINGS: usize = 3;
/// Ten years: any duration can be added to a timestamp without overflow.
pub(crate) const MAX_SECONDS: u64 = 10 * 366 * 24 * 3600;
/// Items in a list other than `allow` and `deny`, since some are compared pair by pair.
pub(crate) const MAX_ITEMS: usize = 10_000;
/// Rules for one host that `check` compares with all the others for it.
pub(crate) const MAX_COMPARED_RULES: usize = 64;
/// Changes for which `diff` seeks an example request. The rest are listed without one.
pub(crate) const MAX_EXAMPLES: usize = 200;
/// Requests that it tries for each.
pub(crate) const MAX_EXAMPLE_TRIES: usize = 5_000;
/// Selections inside one another in a GraphQL document. `gh` goes about 12 deep.
pub(crate) const MAX_QUERY_DEPTH: usize = 64;
