//! Diagnostics for people, on stderr. Only our own crates are heard: libraries log names and headers that clients chose.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

pub(crate) fn install() {
    let lines = tracing_subscriber::fmt().log_internal_errors(false).event_format(Line).with_writer(std::io::stderr);
    let ours = Targets::new().with_target("outgate", Level::INFO);
    // This fails only when called twice.
    let _ = tracing::subscriber::set_global_default(lines.finish().with(ours));
}

struct Line;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Line {
    fn format_event(&self, context: &FmtContext<S, N>, mut writer: Writer, event: &Event) -> fmt::Result {
        writer.write_str(match *event.metadata().level() {
            Level::ERROR => "outgate: error: ",
            Level::WARN => "outgate: warning: ",
            _ => "outgate: ",
        })?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
