//! Pod injection and its admission review, as edits of JSON that keep every field they do not know.
//!
//! [`inject`] (YAML) and [`Review`] (admission) both end in `pod`, which lets `guard` read what the pod's author wrote,
//! then adds the containers from `sidecar` and points the `workload` at them. Nothing that the author wrote reaches
//! those containers.

mod admission;
pub mod bounds;
mod documents;
mod field;
mod guard;
mod manifest;
pub mod names;
mod pod;
mod sidecar;
mod workload;

pub use admission::{Review, Stage};
pub use documents::{Injected, inject, read_documents, write_documents};
pub use manifest::{Manifest, Secrets};
pub use sidecar::Settings;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A line for each field that stands in the way.
    #[error("{}", .0.join("\n"))]
    Refused(Vec<String>),
    /// The input cannot be used at all.
    #[error("{0}")]
    Unusable(String),
}
