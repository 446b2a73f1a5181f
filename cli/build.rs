//! Keeps the resident part of the binary small, in optimised builds for Linux.
//!
//! The kernel maps code 64 KiB at a time, so the little that start-up runs would otherwise make most of the binary
//! resident. The linker puts the functions in `link-order.txt` side by side. `benches/run order` rewrites the list; a
//! name that has gone stale is only not moved.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// These would come after all other code.
const STUBS: &str = ".init : { KEEP(*(.init)) } .plt : { *(.plt) }";
/// Constructors and SHA-256's assembly have no sections under their own names.
const UNNAMED: &str = "*(.text.startup .text.startup.*) *sha256*(.text)";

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
    fs::write(
        &script,
        format!("SECTIONS {{ {STUBS} .text.early : {{ {UNNAMED} *(\n{sections}) }} }} INSERT BEFORE .text;\n"),
    )?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    if variable("HOST") != variable("TARGET") {
        return Ok(());
    }
    // Relocations are read at every start, and packed ones take half a megabyte less. glibc 2.36 learnt to read them.
    let glibc = said(Command::new("getconf").arg("GNU_LIBC_VERSION"));
    if glibc.strip_prefix("glibc 2.").and_then(|minor| minor.parse().ok()).is_some_and(|minor: u32| minor >= 36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // What Rust's own lld writes through a mapping stays cached in 2 MiB pieces, each mapped whole at its first touch.
    let libraries = said(Command::new(variable("RUSTC")).args(["--print", "target-libdir"]));
    if variable("TARGET") == "x86_64-unknown-linux-gnu" && Path::new(&libraries).join("../bin/gcc-ld/ld.lld").exists() {
        println!("cargo::rustc-link-arg-bins=-Wl,--no-mmap-output-file");
    }
    Ok(())
}

/// Empty if the command cannot be run.
fn said(command: &mut Command) -> String {
    command.output().map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned()).unwrap_or_default()
}
