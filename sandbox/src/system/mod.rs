//! The system calls that have no safe wrapper. All of this crate's `unsafe` is in these two modules.
#![allow(unsafe_code, reason = "raw system calls")]

pub(crate) mod filter;
pub(crate) mod process;

use std::io;

/// The result of a call that returns -1 and sets `errno`.
fn checked(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}
