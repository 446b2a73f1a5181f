//! The harness of the black-box tests: mock origins, a mock resolver, raw clients and a handle on the real binary.
//! Everything listens on loopback, every call blocks, and every wait ends in a panic after [`PATIENCE`].
//!
//! ```no_run
//! use outgate_tests::{Lab, allow, json};
//!
//! let lab = Lab::new();
//! let origin = lab.https("ok.test");
//! let outgate = lab.serve(&allow(&[origin.rule("methods: [GET]")]));
//!
//! let mut client = outgate.https(&origin);
//! assert_eq!(client.ask(origin.get("/")).status, 200);
//! client.ask(origin.request("POST", "/")).assert_denied("method_not_allowed");
//!
//! outgate.event(json!({"decision": "deny", "method": "POST"}));
//! assert_eq!(origin.seen(), ["GET /"]);
//! ```
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a panic is how the harness fails a test"
)]
#![allow(clippy::disallowed_methods, reason = "the harness plays the client, and dials only loopback")]

mod authority;
mod binary;
mod chain;
mod control;
mod door;
mod http2;
mod lab;
mod message;
mod origin;
mod resolver;
mod server;
mod stream;
#[cfg(target_os = "linux")]
mod vitals;
mod wait;
mod wire;

pub use authority::{Authority, Trust};
pub use binary::{Finished, binary, command, finish};
pub use chain::chained;
pub use door::Door;
pub use http2::Http2;
pub use lab::{Lab, allow};
pub use message::{Headers, Request, Response};
pub use origin::{Exchange, Origin};
pub use resolver::{Answer, Question, Resolver, ask_tcp, ask_udp, query};
pub use serde_json::{Value, json};
pub use server::{Launch, Outgate, has_fields};
pub use stream::{Inflow, Outflow};
pub use wait::{Journal, PATIENCE, eventually};
pub use wire::Wire;
