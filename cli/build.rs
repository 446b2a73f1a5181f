//! Has the linker put the functions in `link-order.txt` side by side, in optimised builds for Linux.
//!
//! The kernel maps code 64 KiB at a time, so the little that start-up runs would otherwise make most of the binary
//! resident. `benches/run order` rewrites the list; a name that has gone stale is only not moved.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=link-order.txt");
    let variable = |name| env::var(name).unwrap_or_default();
    // The default linkers read such a script. Some that people choose, such as mold, do not.
    let is_default_linker =
        variable("RUSTC_LINKER").is_empty() && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("CARGO_CFG_TARGET_OS") != "linux" || variable("PROFILE") != "release" || !is_default_linker {
        return Ok(());
    }
    let names = fs::read_to_string("link-order.txt")?;
    let sections: String = names.lines().map(|name| format!(".text.{name} .text.unlikely.{name}\n")).collect();
    let script = PathBuf::from(variable("OUT_DIR")).join("order.ld");
    fs::write(&script, format!("SECTIONS {{ .text.early : {{ *(\n{sections}) }} }} INSERT BEFORE .text;\n"))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    Ok(())
}
