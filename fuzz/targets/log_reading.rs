//! A log reads the same in pieces as whole, no damage hides the next event, and a report can be made of what is read.
#![no_main]

use std::io::{self, Read};

use outgate_audit::Filter;
use outgate_audit::chain::Link;
use outgate_audit::read::{Entry, Reader, Skipped};
use outgate_audit::report::Reporter;

const NEXT: &[u8] = br#"{"v":1,"time":"2030-01-01T00:00:00.000Z","seq":7,"run_id":"next","kind":"lifecycle"}"#;

struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(7).read(into)
    }
}

fn read(input: impl Read) -> Option<(Vec<Entry>, Skipped)> {
    let mut reader = Reader::new(input).ok()?;
    let entries = std::iter::from_fn(|| reader.next_entry().transpose()).collect::<Result<_, _>>().ok()?;
    Some((entries, reader.skipped))
}

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    // The first line settles that the log is plain text.
    let (entries, _) = read(&[b"text\n", log, b"\n", NEXT][..].concat()[..]).unwrap();
    assert_eq!(entries.last().unwrap().link, Link::to(NEXT));

    let Some((entries, skipped)) = read(log) else { return };
    if let Some((trickled, also_skipped)) = read(Trickle(log)) {
        assert!(trickled.iter().map(|entry| entry.link).eq(entries.iter().map(|entry| entry.link)));
        assert_eq!(also_skipped, skipped);
    }
    let filter = Filter::default();
    let mut reporter = Reporter::new(&filter, None, &[]);
    for entry in &entries {
        let written = serde_json::to_vec(&entry.event).unwrap();
        assert_eq!(serde_json::to_vec(&read(&written[..]).unwrap().0[0].event).unwrap(), written);
        reporter.add(entry);
    }
    let report = reporter.finish(skipped, jiff::Timestamp::UNIX_EPOCH);
    assert!(!report.plain(100, false).contains(|letter: char| letter.is_control() && letter != '\n'));
});
