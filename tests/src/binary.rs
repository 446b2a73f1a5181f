//! Finds the binary under test, which is never stale, and runs commands to their end.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;

/// `$OUTGATE` if it is set; otherwise the workspace's binary, built once per test process.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| match std::env::var_os("OUTGATE") {
        Some(path) => std::fs::canonicalize(path).expect("OUTGATE names no file"),
        None => build(),
    });
    &BINARY
}

/// Cargo builds a binary only for the tests of its own package, so this package has to ask.
fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--bins", "--message-format=json-render-diagnostics"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    // Build scripts watch the variables that cargo sets for a test, and would all run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().expect("cannot run cargo");
    assert!(output.status.success(), "cannot build outgate:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "outgate")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .expect("cargo built no outgate binary")
}

/// `outgate ARGS`, with nothing of the developer's environment but PATH.
pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.args(args).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).stdin(Stdio::null());
    command
}

/// What a command left behind. `code` is `None` if a signal ended it.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Standard output, after checking that the command succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\nstdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }
}

/// Runs any command to its end, and kills it if it hangs.
#[track_caller]
pub fn finish(command: &mut Command) -> Finished {
    // A whole program, such as a JVM, needs longer than one step of a conversation.
    let deadline = Instant::now() + 4 * crate::PATIENCE;
    // Files, because a pipe stays open for as long as any grandchild lives.
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    let hung = child.try_wait().unwrap().is_none();
    child.kill().ok();
    let code = child.wait().unwrap().code();
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    assert!(!hung, "{:?} did not end\nstdout:\n{stdout}\nstderr:\n{stderr}", command.get_program());
    Finished { code, stdout, stderr }
}
