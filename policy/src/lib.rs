//! The manifest and the evaluator, with no I/O and no clock.
//!
//! [`Policy::load`] turns a manifest's bytes into a policy, or into every [`Finding`] against it. [`Policy::judge`]
//! is the one evaluator that every door asks.

mod address;
mod bounds;
mod clients;
mod findings;
mod host;
mod host_pattern;
mod index;
mod judge;
mod manifest;
mod policy;
mod preset;
mod question;
mod read;
mod reason;
mod request;
mod suggest;

pub use address::AddressClass;
pub use bounds::MAX_FILE_BYTES;
pub use clients::client_variables;
pub use findings::{Finding, Findings, Severity};
pub use host::{HOST_ALIAS, Host, HostError, Name, Target};
pub use host_pattern::HostPattern;
pub use manifest::*;
pub use policy::{Policy, ReadFile};
pub use preset::{Preset, Route};
pub use question::{Denial, Grant, Handling, Question, Request, RuleId, Wire};
pub use read::decode_text;
pub use reason::Reason;
pub use request::{PathPattern, QueryPattern};
pub use suggest::suggest_rule;
