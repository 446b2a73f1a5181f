//! `outgate diff`: shows what a change of manifest opens and closes, and exits 1 if it opens anything.

use std::fmt::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use jiff::Timestamp;
use outgate_audit::text::visible;
use outgate_policy::{Change, Diff};
use serde_json::json;

use super::load::load_file;
use crate::output::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The manifest before the change, or - for standard input
    old: PathBuf,
    /// The manifest after it
    new: PathBuf,
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Short for --format json
    #[arg(long, conflicts_with_all = ["format", "markdown"])]
    json: bool,
    /// Short for --format markdown
    #[arg(long, conflicts_with = "format")]
    markdown: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    #[value(alias = "md")]
    Markdown,
    Json,
}

pub(super) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let ((old, _), (new, _)) = (load_file(&args.old)?, load_file(&args.new)?);
    let diff = outgate_policy::diff(&old, &new, Timestamp::now());
    let output = match (args.format, args.json, args.markdown) {
        (Format::Json, ..) | (_, true, _) => {
            let is_wider = !diff.widened.is_empty();
            format!("{:#}\n", json!({"is_wider": is_wider, "widened": diff.widened, "narrowed": diff.narrowed}))
        }
        (Format::Markdown, ..) | (.., true) => markdown(&diff)?,
        (Format::Text, ..) => text(&diff)?,
    };
    print(&output)?;
    Ok(if diff.widened.is_empty() { ExitCode::SUCCESS } else { crate::NO.into() })
}

fn verdict(diff: &Diff) -> String {
    match (diff.widened.len(), diff.narrowed.len()) {
        (0, 0) => "The two manifests allow the same.".into(),
        (0, narrowed) => format!("Nothing widened; {narrowed} narrowed."),
        (widened, narrowed) => format!("{widened} widened; {narrowed} narrowed."),
    }
}

/// Each change with its direction, and the verb for the denial of its example.
fn changes(diff: &Diff) -> impl Iterator<Item = (&'static str, &'static str, &Change)> {
    let widened = diff.widened.iter().map(|change| ("widened", "was", change));
    widened.chain(diff.narrowed.iter().map(|change| ("narrowed", "is now", change)))
}

fn text(diff: &Diff) -> Result<String, fmt::Error> {
    let mut out = String::new();
    for (direction, verb, Change { subject, summary, example }) in changes(diff) {
        writeln!(out, "{direction:<9} {} {}", visible(subject), visible(summary))?;
        if let Some(example) = example {
            writeln!(out, "{:<9} for example {} ({verb} {})", "", visible(&example.to_string()), example.denied_as)?;
        }
    }
    writeln!(out, "{}", verdict(diff))?;
    Ok(out)
}

fn markdown(diff: &Diff) -> Result<String, fmt::Error> {
    let mut out = format!("**outgate:** {}\n", verdict(diff));
    if changes(diff).next().is_some() {
        out += "\n| | Where | Change | Example |\n|---|---|---|---|\n";
    }
    for (direction, verb, Change { subject, summary, example }) in changes(diff) {
        let example =
            example.as_ref().map(|example| format!("{} {verb} `{}`", code(&example.to_string()), example.denied_as));
        let emphasis = if direction == "widened" { "**" } else { "" };
        writeln!(
            out,
            "| {emphasis}{direction}{emphasis} | {} | {} | {} |",
            code(subject),
            code(summary),
            example.unwrap_or_default()
        )?;
    }
    Ok(out)
}

/// The author of the change chose this text, so it may not leave its table cell.
fn code(text: &str) -> String {
    format!("`{}`", visible(text).replace('`', "'").replace('\\', "\\\\").replace('|', "\\|"))
}
