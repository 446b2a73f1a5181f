//! Black-box tests of the real binary, a module per topic. They are one program so that they are linked once, and
//! need nothing but Rust and loopback.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a panic is how a test fails"
)]

mod mocks;
