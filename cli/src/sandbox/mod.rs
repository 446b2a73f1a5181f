//! The commands that build and test the walls around a workload.

mod client;
mod lockdown;
mod proxy_command;
mod run;
mod verify;

use std::process::ExitCode;

pub(crate) use run::RUN_FAILED;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a command with outgate as its only way out
    Run(Box<run::Run>),
    /// Make outgate the only way out of this network namespace, for containers and pods
    Lockdown(lockdown::Lockdown),
    /// Test the walls from inside, and exit 1 on a hole
    Verify(verify::Verify),
    /// Connect standard input and output to a host through the proxy, for ssh
    #[command(name = "proxy-command")]
    Tunnel(proxy_command::ProxyCommand),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(command) => Ok(command.run()),
            Self::Lockdown(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Tunnel(command) => command.run(),
        }
    }
}
