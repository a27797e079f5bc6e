//! The gRPC API. Wire types stop here: callers and handlers see only validated domain types.

mod address;
pub mod client;
mod codec;
mod convert;
mod dial;
pub mod encryption;
pub mod history;
pub mod protocol;
pub mod server;
pub mod tls;

pub use address::{Address, BadAddress, DEFAULT_PORT, RENDEZVOUS_PORTS, rendezvous_ports};
pub use convert::Protobuf;
#[cfg(feature = "fuzz")]
pub use convert::fuzz;
pub use dial::{Dial, Io, Tcp};
pub use tonic::{Code as StatusCode, Status, async_trait};

#[allow(unreachable_pub, clippy::all, clippy::unwrap_used)]
mod pb {
    tonic::include_proto!("railcheck.v1");
}
