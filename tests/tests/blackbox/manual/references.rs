//! What the manual points at: files, headings, tests and reason codes.

use std::collections::BTreeSet;
use std::fs;

use outgate_tests::{Lab, Value};

use super::{Page, assert_none, files};

#[test]
fn every_test_that_is_named_as_evidence_exists() {
    let mut tests = BTreeSet::new();
    for path in files("rs") {
        let module = path.with_extension("");
        let is_folders = module.ends_with("mod") || module.ends_with("tests");
        let module = if is_folders { path.parent().unwrap() } else { &module }.file_name().unwrap().display();
        let source = fs::read_to_string(&path).unwrap().replace("#[tokio::test", "#[test");
        let names =
            source.split("#[test").skip(1).filter_map(|rest| Some(rest.split_once("fn ")?.1.split_once('(')?.0));
        tests.extend(names.map(|name| format!("{module}::{name}")));
    }
    for page in ["docs/threat-model.md", "docs/compatibility.md"].map(Page::read) {
        let named: Vec<_> = page.spans().filter(|span| span.contains("::")).collect();
        let missing = named.iter().filter(|name| !tests.contains(**name));
        assert_none(&Vec::from_iter(missing.map(|name| format!("{}: {name}", page.name()))), named.len());
    }
}

#[test]
fn every_reason_has_a_remedy() {
    let schema: Value = serde_json::from_str(&Lab::new().run(&["schema", "--events"]).ok()).unwrap();
    let reasons = schema["$defs"]["Reason"]["oneOf"].as_array().unwrap();
    let page = Page::read("docs/troubleshooting.md");
    let codes = reasons.iter().map(|reason| reason["const"].as_str().unwrap().to_owned());
    assert_none(&Vec::from_iter(codes.filter(|code| !page.spans().any(|span| span == code))), reasons.len());
}
