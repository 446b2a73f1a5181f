//! The lockfiles of npm, pnpm and yarn, and the requests of the npm registry protocol.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_saphyr::granit_parser::{Event, Parser};

use super::{Lockfile, Pins};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PackageLock {
    lockfile_version: Option<IgnoredAny>,
    packages: Option<BTreeMap<String, Installed>>,
}

/// An entry of `packages`, from version 2 on.
#[derive(Deserialize)]
struct Installed {
    /// Present when the package is installed under an alias.
    name: Option<String>,
    version: Option<String>,
    /// npm sometimes writes `false`.
    #[serde(default)]
    resolved: serde_json::Value,
}

/// Version 1 nests its entries.
#[derive(Deserialize)]
struct Nested {
    version: Option<String>,
    #[serde(default)]
    resolved: serde_json::Value,
    #[serde(default)]
    dependencies: BTreeMap<String, Nested>,
}

pub(super) fn read_npm(text: &str, pins: &mut Pins) -> Result<(), String> {
    let invalid =
        |error: serde_json::Error| format!("line {} is not as npm writes it; run `npm install`", error.line());
    match serde_json::from_str(text).map_err(invalid)? {
        PackageLock { lockfile_version: None, .. } => {
            return Err("it has no `lockfileVersion`; is it package.json?".into());
        }
        PackageLock { packages: None, .. } => pin_nested(&serde_json::from_str(text).map_err(invalid)?, pins),
        PackageLock { packages: Some(packages), .. } => {
            for (place, Installed { name, version, resolved }) in &packages {
                if let (Some((_, folder)), Some(version)) = (place.rsplit_once("node_modules/"), version) {
                    pin(pins, name.as_deref().unwrap_or(folder), version, resolved.as_str());
                }
            }
        }
    }
    Ok(())
}

fn pin_nested(parent: &Nested, pins: &mut Pins) {
    for (name, entry) in &parent.dependencies {
        let version = entry.version.as_deref().unwrap_or_default();
        let (name, version) = version.strip_prefix("npm:").and_then(name_and_rest).unwrap_or((name, version));
        pin(pins, name, version, entry.resolved.as_str());
        pin_nested(entry, pins);
    }
}

/// Pins a package, unless it comes from git or a folder: a stranger may own that name in the registry.
fn pin(pins: &mut Pins, name: &str, version: &str, resolved: Option<&str>) {
    let path = resolved.and_then(|url| pins.pin_url(url));
    let base = path.as_ref().and_then(|path| path.split_once(&format!("/{name}/-/"))).map(|(base, _)| base.to_owned());
    if version.starts_with(|c: char| c.is_ascii_digit()) && (resolved.is_none() || path.is_some()) {
        pins.pin(name, version);
        pins.bases.extend(base);
    }
}

/// Splits `name@rest`, where the name may open with the `@` of a scope.
fn name_and_rest(text: &str) -> Option<(&str, &str)> {
    let at = text.get(1..)?.find('@')? + 1;
    Some((text.get(..at)?, text.get(at + 1..)?))
}

pub(super) fn read_pnpm(text: &str, pins: &mut Pins) -> Result<(), String> {
    // For each open list or map: whether it is a map, and the key whose value is being read.
    let mut open: Vec<(bool, Option<String>)> = Vec::new();
    let mut has_version = false;
    let mut events = Parser::new_from_str(text);
    while let Some(next) = events.next_event() {
        let (event, _) =
            next.map_err(|error| format!("line {}: {}; run `pnpm install`", error.marker().line(), error.info()))?;
        let key_at = |depth: usize| open.get(depth).and_then(|(_, key)| key.as_deref());
        match (&event, open.last()) {
            (Event::MappingStart { .. }, _) => open.push((true, None)),
            (Event::SequenceStart { .. }, _) => open.push((false, None)),
            (Event::Scalar { value, .. }, Some((true, None))) => {
                has_version |= open.len() == 1 && value == "lockfileVersion";
                if open.len() == 2 && key_at(0) == Some("packages") {
                    pin_pnpm_key(value, pins);
                }
                open.pop();
                open.push((true, Some(value.to_string())));
            }
            (Event::Scalar { .. } | Event::Alias { .. } | Event::MappingEnd { .. } | Event::SequenceEnd { .. }, _) => {
                if let Some((url, _)) = event.scalar().filter(|_| key_at(3) == Some("tarball")) {
                    pins.pin_url(url);
                }
                if !event.is_node() {
                    open.pop();
                }
                open.last_mut().into_iter().for_each(|(_, key)| *key = None);
            }
            _ => {}
        }
    }
    has_version.then_some(()).ok_or_else(|| "it has no `lockfileVersion`, as pnpm writes".into())
}

/// Keys are `/name/1.0.0_peers` up to version 5, `/name@1.0.0(peers)` in 6, and `name@1.0.0` in 9.
fn pin_pnpm_key(key: &str, pins: &mut Pins) {
    let key = key.strip_prefix('/').unwrap_or(key);
    let scope = if key.starts_with('@') { key.find('/').map_or(0, |slash| slash + 1) } else { 0 };
    let end = key.get(scope..).and_then(|rest| rest.find(['@', '/'])).map(|end| scope + end);
    if let Some((name, rest)) = end.and_then(|end| Some((key.get(..end)?, key.get(end + 1..)?))) {
        pin(pins, name, rest.split(['(', '_']).next().unwrap_or(rest), None);
    }
}

pub(super) fn read_yarn(text: &str, pins: &mut Pins) -> Result<(), String> {
    const QUOTES: [char; 2] = ['"', '\''];
    let mut entries: Vec<(&str, BTreeMap<&str, &str>)> = Vec::new();
    for (line, number) in text.lines().map(str::trim_end).zip(1..) {
        let content = line.trim_start();
        if content.is_empty() || content.starts_with('#') || line == "---" {
            continue;
        }
        match (content.strip_suffix(':').filter(|_| content == line), entries.last_mut()) {
            (Some(wanted), _) => entries.push((wanted.trim_start_matches(QUOTES), BTreeMap::new())),
            (None, Some((_, fields))) if content != line => {
                // An entry's own fields come before its dependencies, one of which may be named `version`.
                if let Some((key, value)) = content.split_once([' ', '\t']) {
                    fields.entry(key.trim_end_matches(':')).or_insert(value.trim().trim_matches(QUOTES));
                }
            }
            _ => return Err(format!("line {number} is not as yarn writes it; run `yarn install`")),
        }
    }
    for (wanted, fields) in entries {
        let is_berry = fields.get("resolution").and_then(|resolution| name_and_rest(resolution));
        if let Some((name, reference)) = is_berry {
            let version = reference.strip_prefix("npm:").and_then(|rest| rest.split("::").next());
            pin(pins, name, version.unwrap_or_default(), version.is_none().then_some(reference));
        } else if let (Some((name, range)), Some(version), Some(url)) =
            (name_and_rest(wanted), fields.get("version"), fields.get("resolved"))
        {
            let alias = range.split([',', '"', '\'']).next().and_then(|range| range.strip_prefix("npm:"));
            let name = alias.map_or(name, |target| name_and_rest(target).map_or(target, |(name, _)| name));
            pin(pins, name, version, Some(url));
        }
    }
    Ok(())
}

pub(super) fn admits(lock: &Lockfile, path: &str, segments: &[&str]) -> bool {
    // `/a/b` is the package b under a prefix, or the tag b of a stranger's package a, so the base must be known.
    let is_metadata = |rest: &str| {
        lock.has(rest) || rest.rsplit_once('/').is_some_and(|(name, version)| lock.has_version(name, version))
    };
    let Some(dash) = segments.iter().position(|&segment| segment == "-") else {
        return lock.below_bases(path).any(is_metadata);
    };
    match segments.split_at(dash) {
        (_, [_, "ping"] | [_, "npm", "v1", "keys"]) => true,
        (_, [_, "npm", "v1", "security", "advisories", "bulk"] | [_, "npm", "v1", "security", "audits"]) => true,
        (_, [_, "npm", "v1", "security", "audits", "quick"]) => true,
        (_, [_, "npm", "v1", "attestations", target @ ..]) => {
            name_and_rest(&target.join("/")).is_some_and(|(name, version)| lock.has_version(name, version))
        }
        ([before @ .., name], [_, repeated_scope @ .., file]) => {
            let scope = before.last().filter(|scope| scope.starts_with('@'));
            let package = scope.map_or_else(|| name.to_string(), |scope| format!("{scope}/{name}"));
            let version = file.strip_suffix(".tgz").and_then(|stem| stem.strip_prefix(name)?.strip_prefix('-'));
            repeated_scope.iter().all(|part| Some(part) == scope)
                && version.is_some_and(|version| lock.has_version(&package, version))
        }
        _ => false,
    }
}
