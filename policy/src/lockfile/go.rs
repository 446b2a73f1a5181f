//! go.sum, and the requests of Go's module proxy and checksum database.

use super::{Lockfile, Pins};

/// go.sum marks with this a version of which only the go.mod file is needed.
const MOD_ONLY: &str = "/go.mod";

pub(super) fn read(text: &str, pins: &mut Pins) -> Result<(), String> {
    for (line, number) in text.lines().zip(1..) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            [module, version, hash] if version.starts_with('v') && hash.contains(':') => {
                pins.pin(escaped(module), escaped(version))
            }
            _ => return Err(format!("line {number} is not a module, a version and a hash; run `go mod tidy`")),
        }
    }
    Ok(())
}

/// The protocol writes a capital as `!` and the small letter.
fn escaped(text: &str) -> String {
    text.chars()
        .flat_map(|c| c.is_ascii_uppercase().then_some('!').into_iter().chain([c.to_ascii_lowercase()]))
        .collect()
}

pub(super) fn admits(lock: &Lockfile, path: &str) -> bool {
    // A module's first element has a dot, so the prefix ends there. Any later start could be inside a stranger's module.
    let first_dot = path.find('.').unwrap_or(path.len());
    let start = path.get(..first_dot).and_then(|prefix| prefix.rfind('/')).unwrap_or(0);
    let (prefix, rest) = path.split_at(start);
    let rest = rest.trim_start_matches('/');
    if prefix.ends_with("/sumdb") && !path.contains("/@") {
        return rest.split_once('/').is_some_and(|(_database, call)| admits_checksum_call(lock, call));
    }
    lock.below_bases(path).chain([rest]).any(|call| admits_module_call(lock, call) || admits_checksum_call(lock, call))
}

fn knows(lock: &Lockfile, module: &str, version: &str) -> bool {
    lock.has_version(module, version) || lock.has_version(module, &format!("{version}{MOD_ONLY}"))
}

fn admits_module_call(lock: &Lockfile, call: &str) -> bool {
    match call.split_once("/@") {
        Some((module, "v/list" | "latest")) => lock.has(module),
        Some((module, file)) => {
            match file.strip_prefix("v/").filter(|file| !file.contains('/')).and_then(|file| file.rsplit_once('.')) {
                Some((version, "zip")) => lock.has_version(module, version),
                Some((version, "mod" | "info")) => knows(lock, module, version),
                _ => false,
            }
        }
        None => false,
    }
}

fn admits_checksum_call(lock: &Lockfile, call: &str) -> bool {
    match call.split_once('/') {
        Some(("lookup", target)) => {
            target.split_once('@').is_some_and(|(module, version)| knows(lock, module, version))
        }
        Some(("tile", tile)) => !tile.contains('@'),
        Some(_) => false,
        None => matches!(call, "supported" | "latest"),
    }
}
