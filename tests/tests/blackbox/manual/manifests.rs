//! The YAML that the manual shows.

use outgate_tests::Lab;

use super::{Page, assert_none};

/// How the blocks begin that are for Helm or Kubernetes. Any other must be a manifest, or a part of one.
const OTHERS: [&str; 3] = ["# values.yaml\n", "env:\n", "apiVersion:"];

#[test]
fn every_manifest_passes_check_and_a_whole_one_draws_no_warning() {
    let (lab, mut faults, mut checked) = (Lab::new(), Vec::new(), 0);
    for page in Page::all() {
        for (language, text) in &page.blocks {
            if language != "yaml" || OTHERS.iter().any(|start| text.starts_with(start)) {
                continue;
            }
            let whole = completed(text);
            lab.write("outgate.yaml", &whole);
            let finished = lab.run(&["check"]);
            if finished.code != Some(0) || (whole == *text && !finished.stderr.is_empty()) {
                faults.push(format!("{}:\n{}", page.name(), finished.stderr));
            }
            checked += 1;
        }
    }
    assert_none(&faults, checked);
}

/// A whole manifest, from one that may be only a list of rules or some sections.
fn completed(text: &str) -> String {
    if text.starts_with("- ") {
        format!("version: 1\nnetwork:\n  allow:\n    {}", text.replace('\n', "\n    "))
    } else if text.lines().any(|line| line.starts_with("version:")) {
        text.to_owned()
    } else {
        format!("version: 1\n{text}")
    }
}
