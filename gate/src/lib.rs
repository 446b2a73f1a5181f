//! Turns a verdict into a permit: name, then resolve, then vet, then dial.
//!
//! A connection becomes a [`Visitor`], a visitor is identified as a tenant's [`Client`], and a client's [`Attempt`]
//! becomes a [`Permit`] or a [`Refusal`]. Only this crate makes either, both record their event, and only a permit dials.

mod admit;
mod approval;
pub mod bounds;
mod cache;
mod capture;
mod chain;
mod client;
mod clock;
mod dial;
mod directory;
mod gate;
mod lend;
mod login;
mod lookup;
mod meter;
mod metrics;
mod own;
mod permit;
mod refusal;
mod resolver;
mod room;
mod seats;
mod status;
mod system;
mod tenant;
mod term;
mod ticket;
mod visitor;

pub use admit::{Attempt, HttpAttempt};
pub use approval::{Announcement, Answer, AnswerError, Payload, Spool, Spooled, Waiting};
pub use capture::Captured;
pub use chain::{UpstreamProxy, UpstreamProxyError};
pub use client::Client;
pub use directory::{Proof, folded_name};
pub use gate::{Gate, Settings};
pub use lend::{LendError, Placeholders, Prepared, Watch};
pub use login::basic_login;
pub use lookup::{Lookup, Reply};
pub use meter::Usage;
pub use metrics::Metrics;
pub use own::OwnAddresses;
pub use permit::{Cut, Permit};
pub use refusal::{Cause, Failure, Fault, Refusal};
pub use resolver::{Resolver, ResolverError};
pub use room::{NoRoom, Room};
pub use status::Status;
pub use tenant::Tenant;
pub use term::RenewError;
pub use visitor::Visitor;
