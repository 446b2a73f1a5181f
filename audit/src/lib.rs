//! Events, their log, and what is computed from a log. Nothing here sees a secret's value.

pub mod bounds;
pub mod chain;
mod event;
mod fold;
mod log;
mod redact;
mod sink;

pub use event::{Decision, Event, FORMAT_VERSION, Kind, Via};
pub use log::{Head, Log};
pub use redact::{clipped, redact_headers};
pub use sink::{Rotation, Sink};
