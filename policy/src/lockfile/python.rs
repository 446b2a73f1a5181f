//! uv.lock, poetry.lock and pinned requirements, and the requests of Python's simple index protocol.

use serde::Deserialize;

use super::{Lockfile, Pins, splits, toml_packages};

const ARCHIVES: &[&str] = &[".tar.gz", ".tar.bz2", ".tar.xz", ".tgz", ".zip"];

#[derive(Deserialize)]
struct Package {
    name: String,
    version: Option<String>,
    source: Option<Source>,
}

/// uv names the kind of source by its key, and Poetry in `type`.
#[derive(Deserialize)]
struct Source {
    registry: Option<String>,
    url: Option<String>,
    r#type: Option<String>,
}

pub(super) fn read_toml(text: &str, pins: &mut Pins) -> Result<(), String> {
    for Package { name, version, source } in toml_packages(text)? {
        // A stranger may own the name of a local or git package in the index.
        match source {
            Some(source) if source.registry.is_none() && source.r#type.as_deref() != Some("legacy") => {
                source.url.and_then(|url| pins.pin_url(&url));
            }
            _ => version.into_iter().for_each(|version| pins.pin(project(&name), release(&version))),
        }
    }
    Ok(())
}

pub(super) fn read_requirements(text: &str, pins: &mut Pins) -> Result<(), String> {
    let mut statement = String::new();
    for (line, number) in text.lines().chain([""]).zip(1..) {
        let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        statement += &words.collect::<Vec<_>>().join(" ");
        if statement.ends_with('\\') {
            statement.pop();
            statement.push(' ');
        } else {
            read_requirement(std::mem::take(&mut statement).trim(), pins)
                .map_err(|cause| format!("line {number} {cause}"))?;
        }
    }
    Ok(())
}

fn read_requirement(statement: &str, pins: &mut Pins) -> Result<(), &'static str> {
    if statement.starts_with("-r") || statement.starts_with("--requirement") {
        return Err("includes another file; compile the two into one, with `pip-compile` or `uv pip compile`");
    }
    if statement.is_empty() || statement.starts_with(['-', '.', '/']) {
        return Ok(());
    }
    let requirement = statement.split(" --").next().and_then(|rest| rest.split(';').next()).unwrap_or(statement);
    if let Some(url) = requirement.split_whitespace().find(|word| word.contains("://") || word.starts_with("file:")) {
        // `name@https://…` needs no spaces.
        pins.pin_url(url).or_else(|| pins.pin_url(url.split_once('@')?.1));
        return Ok(());
    }
    let is_word = |text: &str, marks: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let (name, version) = requirement.split_once("==").unwrap_or_default();
    let (name, version) = (name.split('[').next().unwrap_or(name).trim(), version.trim_start_matches('=').trim());
    if !is_word(name, "-_.") || !is_word(version, "-_.+!") {
        return Err("does not pin one version with `==`; write the file with `pip freeze` or `pip-compile`");
    }
    pins.pin(project(name), release(version));
    Ok(())
}

/// A project's name as PEP 503 compares it.
fn project(name: &str) -> String {
    name.to_ascii_lowercase().split(['-', '_', '.']).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-")
}

/// A version with the spellings that PEP 440 holds equal made the same: `1.0.0-RC.1` is `1rc1`.
fn release(version: &str) -> String {
    let version = version.to_ascii_lowercase();
    let (public, local) =
        version.trim_start_matches('v').split_once('+').unwrap_or((version.trim_start_matches('v'), ""));
    let (numbers, tail) =
        public.split_at(public.find(|c: char| !c.is_ascii_digit() && !".!".contains(c)).unwrap_or(public.len()));
    let mut numbers: Vec<&str> = numbers.split_terminator('.').map(|number| number.trim_start_matches('0')).collect();
    while numbers.pop_if(|last| last.is_empty()).is_some() {}
    let numbers: Vec<&str> = numbers.into_iter().map(|number| if number.is_empty() { "0" } else { number }).collect();

    let tail = tail
        .replace(['-', '_', '.'], "")
        .replace("alpha", "a")
        .replace("beta", "b")
        .replace("preview", "rc")
        .replace("pre", "rc");
    let post = if tail.starts_with(|c: char| c.is_ascii_digit()) { "post" } else { "" };
    let local = if local.is_empty() { String::new() } else { format!("+{}", local.replace(['-', '_'], ".")) };
    format!("{}{post}{tail}{local}", if numbers.is_empty() { "0".into() } else { numbers.join(".") })
}

pub(super) fn admits(lock: &Lockfile, segments: &[&str]) -> bool {
    // `==2.1` also accepts a build such as `2.1+cpu`.
    let pinned = |name: &str, version: &str| {
        [version, version.split('+').next().unwrap_or(version)]
            .iter()
            .any(|version| lock.has_version(&project(name), &release(version)))
    };
    match *segments {
        [.., "pypi", name, "json"] => lock.has(&project(name)),
        [.., "pypi", name, version, "json"] | [.., "integrity", name, version, _, "provenance"] => {
            pinned(name, version)
        }
        [.., "simple", name, _, ""] if !lock.has(&project(name)) => false,
        [.., name, ""] | [.., "simple", name] if lock.has(&project(name)) => true,
        [.., file] => {
            let file = file.strip_suffix(".metadata").unwrap_or(file);
            match (
                file.strip_suffix(".whl").or(file.strip_suffix(".egg")),
                ARCHIVES.iter().find_map(|end| file.strip_suffix(end)),
            ) {
                (Some(wheel), _) => {
                    matches!(wheel.split('-').collect::<Vec<_>>()[..], [name, version, ..] if pinned(name, version))
                }
                // The version starts at the last hyphen, or `a-1-2.tar.gz` of the project `a-1` would pass for `a`.
                (None, Some(stem)) => splits(stem).last().is_some_and(|(name, version)| pinned(name, version)),
                (None, None) => false,
            }
        }
        [] => false,
    }
}
