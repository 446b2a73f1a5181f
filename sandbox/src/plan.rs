//! What to run in a sandbox, and how it ended.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The read-only folder in which the command finds [`Files::shared`].
pub const SHARED: &str = "/dev/outgate";

/// A command and what it may touch.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// Looked up in the `PATH` of `environment`.
    pub program: OsString,
    /// Without the program's name.
    pub arguments: Vec<OsString>,
    /// All of it: nothing is inherited.
    pub environment: Vec<(OsString, OsString)>,
    /// How the command's view of the file system differs from the caller's.
    pub files: Files,
    /// When to end the command and everything that it started.
    pub time_limit: Option<Duration>,
}

/// Hidden beats read-only, which beats writable. Relative paths start at the working directory.
#[derive(Default, Serialize, Deserialize)]
pub struct Files {
    /// Cannot be opened, replaced or moved.
    pub hidden: Vec<PathBuf>,
    /// Cannot be changed, replaced or moved.
    pub read_only: Vec<PathBuf>,
    /// If present, all else is read-only. Each must exist.
    pub writable: Option<Vec<PathBuf>>,
    /// Files to show in [`SHARED`] under these names, even if their own path is hidden.
    pub shared: Vec<(String, PathBuf)>,
}

/// How the command ended. No process that it started is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// With this status; 126 and 127 also mean that it could not be started, as in a shell.
    Exited(u8),
    /// By this signal.
    Killed(u8),
    /// At the time limit.
    TimedOut,
}
