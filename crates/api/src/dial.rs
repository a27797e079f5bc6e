//! How a client reaches an address.

use std::io;

use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use crate::Address;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

#[tonic::async_trait]
pub trait Dial: Send + Sync + 'static {
    /// An error of the kind `InvalidData` is one that trying again will not mend.
    async fn dial(&self, address: &Address) -> io::Result<Box<dyn Io>>;
}

pub struct Tcp;

#[tonic::async_trait]
impl Dial for Tcp {
    async fn dial(&self, address: &Address) -> io::Result<Box<dyn Io>> {
        let stream = TcpStream::connect((address.host.as_str(), address.port())).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }
}
