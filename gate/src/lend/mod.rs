//! Lends credentials and watches for leaks. A real value leaves this module only inside a permitted request, over
//! verified TLS to one of its hosts.
//!
//! `source` fetches a value and `loan` keeps it fresh. A tenant's `vault` holds its loans and patterns. `screen` refuses
//! a request's head, `swap` puts the values in, a `watch` goes with the bodies, and `censor` cleans the events.

mod censor;
mod foreign;
mod loan;
mod screen;
mod source;
mod swap;
mod vault;
mod watch;

pub use source::LendError;
pub(crate) use vault::Vault;
pub use vault::{Placeholders, Prepared};
pub use watch::Watch;
