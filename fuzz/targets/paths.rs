//! A path that is granted stays inside what is allowed, and outside what is denied, on each of a family of servers.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;

use outgate_policy::{Policy, Question, Request, Target, Wire};
use percent_encoding::percent_decode_str;

const MANIFEST: &str = "version: 1
network:
  allow: [{host: narrow.test, paths: ['/open/**']}, {host: wide.test}]
  deny: [{host: narrow.test, paths: ['/open/key/**']}, {host: wide.test, paths: ['/open/key/**']}]
";

static POLICY: LazyLock<Policy> =
    LazyLock::new(|| Policy::load(Path::new("fuzz.yaml"), MANIFEST.as_bytes(), &mut |_| unreachable!()).unwrap());

fn is_granted(host: &str, path: &str) -> bool {
    let target = Target::parse(host, Some(443)).unwrap();
    let question =
        Question { wire: Some(Wire::Tls), request: Some(Request::new("GET", path)), ..Question::to(&target) };
    POLICY.judge(&question, jiff::Timestamp::UNIX_EPOCH).is_ok()
}

/// The segments that a server arrives at. Each bit of `habits` gives it one more step, in this order.
fn served(path: &str, habits: u8) -> Vec<String> {
    let decode = |path: &str| percent_decode_str(path).decode_utf8_lossy().into_owned();
    let drop_parameters =
        |path: &str| path.split('/').map(|part| part.split(';').next().unwrap()).collect::<Vec<_>>().join("/");
    let cut_query = |path: &str| path.split(['?', '#']).next().unwrap().to_owned();
    let backslashes = |path: &str| path.replace('\\', "/");
    let steps: [&dyn Fn(&str) -> String; 6] =
        [&drop_parameters, &decode, &decode, &cut_query, &drop_parameters, &backslashes];
    let steps = steps.iter().enumerate().filter(|(bit, _)| habits >> bit & 1 == 1);
    let mut segments = Vec::new();
    for segment in steps.fold(path.to_owned(), |path, (_, step)| step(&path)).split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment.to_owned()),
        }
    }
    segments
}

libfuzzer_sys::fuzz_target!(|target: &str| {
    let path = target.split('?').next().unwrap();
    let (narrow, wide) = (is_granted("narrow.test", path), is_granted("wide.test", path));
    assert!(wide || !narrow);
    // Every server decodes once.
    for habits in (0..64).filter(|habits| wide && habits & 2 != 0) {
        let segments = served(path, habits);
        assert!(!narrow || segments.first().is_some_and(|first| first == "open"), "{habits:06b}: {segments:?}");
        let on_windows = segments.iter().take(2).map(|segment| segment.trim_end_matches(['.', ' ']).to_lowercase());
        assert!(on_windows.ne(["open", "key"]), "{habits:06b}: {segments:?}");
    }
});
