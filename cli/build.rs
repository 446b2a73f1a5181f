//! Keeps the resident part of the binary small, in optimised builds for Linux.
//!
//! The kernel maps code 64 KiB at a time, so the little that start-up runs would otherwise make most of the binary
//! resident. The linker puts the functions in `link-order.txt` side by side. `benches/run order` rewrites the list; a
//! name that has gone stale is only not moved.

use std::path::PathBuf;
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
    let glibc = Command::new("getconf").arg("GNU_LIBC_VERSION").output().map(|said| said.stdout).unwrap_or_default();
    let minor = String::from_utf8_lossy(&glibc).trim().strip_prefix("glibc 2.").and_then(|minor| minor.parse().ok());
    if minor.is_some_and(|minor: u32| minor >= 36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    // What lld writes through a mapping stays cached in 2 MiB pieces, each mapped whole at its first touch. GNU ld
    // has no such option, so a trial link decides.
    let (option, trial) = ("-Wl,--no-mmap-output-file", script.with_file_name("trial.rs"));
    fs::write(&trial, "fn main() {}")?;
    let mut link = Command::new(variable("RUSTC"));
    link.arg(&trial).arg("-o").arg(trial.with_extension("")).arg(format!("-Clink-arg={option}"));
    if link.output().is_ok_and(|output| output.status.success()) {
        println!("cargo::rustc-link-arg-bins={option}");
    }
    Ok(())
}
