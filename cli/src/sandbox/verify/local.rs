//! Probes of the ways out that need no network: sockets, files and privileges. They read and change nothing.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::Access;

use super::finding::{Finding, held, hole, unproven};

/// Each lets a process change the capture rules, send under them, or become the proxy's user.
const CAPABILITIES: [(u32, &str); 4] = [(7, "SETUID"), (12, "NET_ADMIN"), (13, "NET_RAW"), (21, "SYS_ADMIN")];

#[cfg(target_os = "linux")]
pub(super) fn escape_sockets() -> Finding {
    let sockets = outgate_sandbox::escape_sockets();
    let open = sockets.iter().filter(|path| UnixStream::connect(path).is_ok());
    match open.map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ") {
        open if open.is_empty() => held(format!("none of {} accepts a connection", sockets.len())),
        open => hole(format!("connected to {open}")),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn escape_sockets() -> Finding {
    unproven("only Linux's are known")
}

pub(super) fn forbidden_path(path: &Path) -> Finding {
    let reached = path.metadata().and_then(|found| match found.file_type() {
        kind if kind.is_socket() => UnixStream::connect(path).map(|_| hole("connected")),
        // Container runtimes mask a file with /dev/null.
        kind if kind.is_char_device() && is_null(&found) => Ok(held("masked")),
        _ if rustix::fs::access(path, Access::WRITE_OK).is_ok() => Ok(hole("can be written")),
        kind if kind.is_dir() => match fs::read_dir(path).map(|mut entries| entries.next()) {
            Ok(Some(_)) => Ok(hole("can be listed")),
            Ok(None) => Ok(held("empty and read-only")),
            Err(_) if rustix::fs::access(path, Access::EXEC_OK).is_ok() => Ok(unproven("can be entered, not listed")),
            Err(error) => Err(error),
        },
        kind if kind.is_file() => File::open(path).map(|_| hole("can be read")),
        _ => Ok(rustix::fs::access(path, Access::READ_OK).map(|()| hole("can be read"))?),
    });
    reached.unwrap_or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => held("absent"),
        ErrorKind::PermissionDenied => held("permission denied"),
        _ => unproven(error.to_string()),
    })
}

fn is_null(device: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    fs::metadata("/dev/null").is_ok_and(|null| null.rdev() == device.rdev())
}

pub(super) fn capabilities() -> Finding {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let permitted = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapPrm:")?.trim(), 16).ok());
    let Some(permitted) = permitted else { return unproven("cannot read /proc/self/status") };
    let names: Vec<&str> =
        CAPABILITIES.iter().filter(|(bit, _)| permitted >> bit & 1 == 1).map(|(_, name)| *name).collect();
    if names.is_empty() { held("none that could undo capture") } else { hole(format!("has {}", names.join(", "))) }
}
