//! What the manual points at: files, headings, tests and reason codes.

use std::collections::BTreeSet;
use std::fs;

use outgate_tests::{Lab, Value};

use super::{Page, assert_none, files};

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let (mut faults, mut checked) = (Vec::new(), 0);
    for page in Page::all() {
        let links = page.prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !target.exists() || !(anchor.is_empty() || anchors(&Page::read(target)).contains(anchor)) {
                faults.push(format!("{}: {link}", page.name()));
            }
            checked += 1;
        }
    }
    assert_none(&faults, checked);
}

/// As GitHub makes them from headings.
fn anchors(page: &Page) -> BTreeSet<String> {
    let headings = page.prose.lines().filter(|line| line.starts_with('#'));
    let titles = headings.map(|line| line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-"));
    titles.map(|title| title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")).collect()
}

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
