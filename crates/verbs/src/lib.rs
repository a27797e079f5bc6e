//! All of railcheck's unsafe code: a safe face on libibverbs, and a few calls on a socket.
//!
//! The types are rdma-sys's, but every function is looked up at run time: one direct call would
//! keep the binary from starting on a node without the library, the very node to be reported.

#![allow(unsafe_code)]

mod device;
mod library;
mod queue_pair;
mod resources;
mod socket;

use std::io;

pub use device::{Device, DeviceList};
pub use queue_pair::{Completion, Path, QueuePair, WRITE_BYTES, WRITES_QUEUED};
pub use resources::Domain;
pub use socket::{
    TcpCounters, arrival_interface, tcp_counters, unacknowledged_bytes, wake_after_bytes,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("libibverbs cannot be loaded: {0}")]
    NoLibrary(String),
    #[error("libibverbs does not list it")]
    NotListed,
    #[error("no memory could be locked for the transfer")]
    NoScratch,
    #[error("{call} failed: {cause}")]
    Call { call: &'static str, cause: io::Error },
}

/// For the calls that return null and set `errno`.
fn created<T>(call: &'static str, pointer: *mut T) -> Result<*mut T, Error> {
    if pointer.is_null() {
        return Err(Error::Call { call, cause: io::Error::last_os_error() });
    }
    Ok(pointer)
}

/// For the calls that return zero or an error number.
fn succeeded(call: &'static str, status: i32) -> Result<(), Error> {
    match status {
        0 => Ok(()),
        -1 => Err(Error::Call { call, cause: io::Error::last_os_error() }),
        _ => Err(Error::Call { call, cause: io::Error::from_raw_os_error(status.abs()) }),
    }
}
