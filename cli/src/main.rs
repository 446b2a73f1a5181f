//! The `outgate` binary: arguments and wiring. It decides nothing itself.

mod kube;
mod manifest;
mod sandbox;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// An HTTP proxy and DNS server that is the only way out of a sandbox.
#[derive(Parser)]
#[command(name = "outgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Sandbox(sandbox::Command),
    #[command(flatten)]
    Manifest(manifest::Command),
    #[command(flatten)]
    Kube(kube::Command),
}

/// The exit status for "no": denied, invalid, widened or tampered.
const NO: u8 = 1;
/// The exit status for "could not do the job".
const FAILED: u8 = 2;

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Sandbox(command) => command.run(),
        Command::Manifest(command) => command.run(),
        Command::Kube(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("outgate: {error:#}");
        ExitCode::from(FAILED)
    })
}
