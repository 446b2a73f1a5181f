//! `env`: the variables for clients of a `serve` that was started with the same flags.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Context;
use outgate_policy::client_variables;

use super::flags::{CaFlags, Listen, listener};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The proxy's address
    #[arg(long, env = "OUTGATE_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:3128", value_delimiter = ',', value_parser = listener)]
    listen: Vec<Listen>,
    #[arg(long, value_enum, default_value = "sh")]
    format: Format,
    #[command(flatten)]
    ca: CaFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// `export` lines for a shell
    Sh,
    /// NAME=VALUE lines, as for `docker run --env-file`
    Dotenv,
    Json,
}

impl Args {
    pub(super) fn run(self) -> anyhow::Result<ExitCode> {
        let proxy = self
            .listen
            .iter()
            .find_map(|listen| listen.0)
            .context("--listen is off, so there is no proxy to point at")?;
        let folder = self.ca.folder();
        // A variable that names a missing bundle would break TLS for every tool.
        let bundle_dir = (self.ca.is_given() || folder.bundle().exists()).then_some(folder.public.as_path());
        if self.ca.is_given() && !folder.bundle().exists() {
            tracing::warn!(
                "{} does not exist yet; `outgate serve` writes it when it starts",
                folder.bundle().display()
            );
        }
        let variables = client_variables(proxy, bundle_dir).into_iter();
        let text: String = match self.format {
            Format::Sh => variables.map(|(name, value)| format!("export {name}={}\n", quoted(&value))).collect(),
            Format::Dotenv => variables.map(|(name, value)| format!("{name}={value}\n")).collect(),
            Format::Json => format!("{:#}\n", serde_json::Value::from_iter(variables)),
        };
        std::io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

fn quoted(value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "_-.,:/=".contains(c));
    if is_plain { value.to_owned() } else { format!("'{}'", value.replace('\'', r"'\''")) }
}
