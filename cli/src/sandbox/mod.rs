//! The commands that build and test the walls around a workload.

mod lockdown;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make outgate the only way out of this network namespace, for containers and pods
    Lockdown(lockdown::Lockdown),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Lockdown(command) => command.run(),
        }
    }
}
