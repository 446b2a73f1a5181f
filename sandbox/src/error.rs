//! Why a wall could not be built: the step that failed, and the remedy where one is known.

use std::fmt::Display;
use std::io;

/// A wall could not be built, so nothing may run behind it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    pub(crate) fn with_remedy(self, remedy: &str) -> Self {
        Self(format!("{}\n  {remedy}", self.0))
    }
}

/// Names the step that a system call belonged to.
pub(crate) trait Step<T> {
    /// `step` completes the sentence "cannot …".
    fn step(self, step: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T, Error> {
        self.map_err(|error| Error(format!("cannot {step}: {}", error.into())))
    }
}
