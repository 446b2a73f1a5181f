//! Checks a log's numbers and hash chain, with none of outgate's own code.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

/// The events in these lines, which must count from 1 and each quote the line before.
#[track_caller]
pub fn chained(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Value> {
    let (mut events, mut link) = (Vec::new(), None::<String>);
    for line in lines {
        let line = line.as_ref();
        let event: Value = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"));
        assert_eq!((&event["seq"], event["prev"].as_str()), (&(events.len() + 1).into(), link.as_deref()), "{line}");
        link = Some(digest(&SHA256, line.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect());
        events.push(event);
    }
    events
}
