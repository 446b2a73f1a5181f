//! `--help`, the man page, and the command lines that they and the manual show.

use std::collections::BTreeSet;

use outgate_tests::{Lab, command, finish};

use super::{Page, assert_none};

/// What a tall terminal shows.
const HELP_LINES: usize = 60;

#[test]
fn every_commands_help_is_short_and_has_an_example_that_parses() {
    let (lab, mut faults) = (Lab::new(), Vec::new());
    let all = helps(&lab, "outgate");
    for (name, help) in &all {
        if help.lines().count() > HELP_LINES {
            faults.push(format!("`{name} --help` has over {HELP_LINES} lines"));
        }
        let examples = help.split_once("\nExample").unwrap_or_default().1;
        if !examples.contains(name) {
            faults.push(format!("`{name} --help` has no example"));
        }
        faults.extend(calls(examples).iter().filter_map(|call| fault(&lab, call)));
    }
    assert_none(&faults, all.len());
}

#[test]
fn the_man_page_has_every_command_and_flag() {
    let lab = Lab::new();
    let page = lab.run(&["man"]).ok().replace("\\-", "-").replace("\\&", "");
    let (all, mut faults) = (helps(&lab, "outgate"), Vec::new());
    for (name, help) in all.iter().filter(|(_, help)| !help.contains("\nCommands:\n")) {
        let heading = format!("{name} ");
        let section = page.split("\n.SS ").find(|section| section.starts_with(&heading)).unwrap_or_default();
        let words = help.lines().flat_map(|line| line.split_whitespace().take(2));
        let flags = words.filter(|word| word.starts_with("--") && *word != "--help");
        let missing = flags.chain([&**name]).filter(|word| !section.contains(word));
        faults.extend(missing.map(|word| format!("the section on `{name}` lacks `{word}`")));
    }
    assert_none(&faults, all.len());
}

#[test]
fn every_command_line_in_the_manual_parses() {
    let (lab, mut faults, mut checked) = (Lab::new(), Vec::new(), 0);
    for page in Page::all() {
        let mut shown = BTreeSet::new();
        for (language, text) in &page.blocks {
            match &**language {
                "sh" => shown.extend(calls(text)),
                "console" => shown.extend(text.lines().filter_map(|line| line.strip_prefix("$ ")).flat_map(calls)),
                _ => {}
            }
        }
        // In prose a synopsis may stand for a call, and `…` for any arguments.
        let spans = page.spans().filter(|span| span.starts_with("outgate "));
        shown.extend(spans.flat_map(|span| calls(&span.replace('\n', " ").replace(['[', ']', '…'], ""))));
        checked += shown.len();
        faults.extend(shown.iter().filter_map(|call| Some(format!("{}: {}", page.name(), fault(&lab, call)?))));
    }
    assert_none(&faults, checked);
}

/// The name and help of a command, and of all those below it.
fn helps(lab: &Lab, name: &str) -> Vec<(String, String)> {
    let help = lab.run(&Vec::from_iter(name.split(' ').skip(1).chain(["--help"]))).ok();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let below = listed.map_while(|line| line.split_whitespace().next()).filter(|word| *word != "help");
    let mut all: Vec<_> = below.flat_map(|word| helps(lab, &format!("{name} {word}"))).collect();
    all.push((name.to_owned(), help));
    all
}

/// The arguments of each call of outgate in a script, up to the shell's next operator or a `--`.
fn calls(script: &str) -> Vec<String> {
    let script = script.replace("\\\n", " ").replace("$(", "; ").replace([')', ';'], " ; ").replace(['\'', '"'], "");
    let ends = |word: &str| word == "--" || word.starts_with(['|', '&', ';', '<', '>']) || word.starts_with("2>");
    let mut found = Vec::new();
    for line in script.lines() {
        let words: Vec<_> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        for simple in words.split(|word| ends(word)) {
            let is_prefix = |word: &&&str| word.contains('=') || ["sudo", "while", "exec"].contains(word);
            let mut rest = simple.iter().skip_while(is_prefix).copied();
            if rest.next().is_some_and(|program| ["outgate", "/outgate"].contains(&program)) {
                found.push(Vec::from_iter(rest).join(" "));
            }
        }
    }
    found
}

/// Arguments are read in order, so a last `--help` is reached only if every command, flag and value before it is good.
/// It does not notice an argument that is missing.
fn fault(lab: &Lab, call: &str) -> Option<String> {
    let mut outgate = command(&Vec::from_iter(call.split_whitespace().chain(["--help"])));
    // Should `run` take `--help` for its command's, this bad value keeps it from starting anything.
    let finished = finish(outgate.current_dir(lab.path("")).env("OUTGATE_THREADS", "none"));
    (finished.code != Some(0)).then(|| format!("outgate {call}\n{}", finished.stderr))
}
