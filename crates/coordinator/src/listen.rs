//! Accepting connections.

use std::{
    convert::Infallible,
    fmt::Display,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use railcheck_api::Status;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use crate::{
    Access, Service,
    access::Security,
    connections::{Connections, Slot},
};

const CONNECTIONS: usize = 500_000;
const RESERVED_DESCRIPTORS: usize = 256;
const TIME_TO_REFUSE: Duration = Duration::from_secs(1);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE: u8 = 0x16;
/// A whole cluster may connect at once. The kernel caps this at `somaxconn`.
const BACKLOG: u32 = 16_384;

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Listens on every address, of IPv6 too where the kernel has it.
pub fn bind_everywhere(port: u16) -> io::Result<TcpListener> {
    match bind((Ipv6Addr::UNSPECIFIED, port).into()) {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
            bind((Ipv4Addr::UNSPECIFIED, port).into())
        }
        bound => bound,
    }
}

/// Each connection takes a descriptor, and the usual soft limit is 1,024.
pub fn raise_descriptor_limit() {
    let hard = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
}

/// Serves until dropped.
pub async fn listen(listener: TcpListener, service: Arc<Service>) -> Infallible {
    let descriptors =
        getrlimit(Resource::Nofile).current.map_or(usize::MAX, |count| count as usize);
    // Kept for the store, for MUNGE, and for telling callers that the coordinator is full.
    let reserve = RESERVED_DESCRIPTORS.min(descriptors / 2);
    let limit = CONNECTIONS.min(descriptors - reserve);
    let [places, overflow] = [limit, reserve / 4].map(|count| Arc::new(Semaphore::new(count)));
    let full = match limit {
        CONNECTIONS => format!("the coordinator is at its limit of {limit} connections"),
        _ => format!(
            "the coordinator is short of file descriptors at {limit} connections; raise its \
             LimitNOFILE"
        ),
    };
    let (connections, is_site) =
        (Connections::new(limit), matches!(service.access, Access::Site(_)));
    let mut log = ThrottledLog::default();
    loop {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                log.warn(format_args!("cannot accept a connection: {error}"));
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let place = match places.clone().try_acquire_owned() {
            // Anyone can open connections, so those with no credential give way.
            Err(_) if is_site && connections.close_oldest_unidentified() => {
                log.warn(format_args!("{full}; closing those that have shown no credential"));
                places.clone().acquire_owned().await.ok()
            }
            place => place.ok(),
        };
        if let Some(place) = place {
            let ((slot, closed), service) = (connections.open(), service.clone());
            tokio::spawn(async move {
                let _place = place;
                tokio::select! {
                    () = serve(service, stream, Ok(slot)) => {}
                    Ok(()) = closed => {}
                }
            });
            continue;
        }
        log.warn(&full);
        if let Ok(place) = overflow.clone().try_acquire_owned() {
            let refusing = serve(service.clone(), stream, Err(Status::resource_exhausted(&full)));
            tokio::spawn(async move {
                let _place = place;
                timeout(TIME_TO_REFUSE, refusing).await
            });
        }
    }
}

/// With no slot, the connection is served only to be told why.
async fn serve(service: Arc<Service>, stream: TcpStream, slot: Result<Slot, Status>) {
    let _ = stream.set_nodelay(true);
    let plain = slot
        .as_ref()
        .map_or_else(|refusal| Security::Refused(refusal.clone()), |_| Security::Plain);
    let Access::Site(site) = &service.access else {
        drop(slot);
        return service.serve_with(stream, plain).await;
    };
    // Plain text is served too, so that the caller learns what it lacks and health checks work.
    match timeout(HANDSHAKE_TIMEOUT, speaks_tls(&stream)).await {
        Ok(true) => {}
        Ok(false) => return service.serve_with(stream, plain).await,
        Err(_) => return,
    }
    let from = stream.peer_addr().map(|address| address.ip().to_canonical()).ok();
    // Boxed, or every connection would keep room for the handshake and for copies of a TLS stream.
    let handshake = async {
        let (stream, certificate) = site.acceptor().accept(stream).await?;
        io::Result::Ok((Box::new(stream), certificate))
    };
    match Box::pin(timeout(HANDSHAKE_TIMEOUT, handshake)).await {
        Ok(Ok((stream, certificate))) => {
            let security = slot.map_or(plain, |slot| Security::Tls(certificate, slot));
            service.serve_with(stream, security).await;
        }
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            tracing::warn!(from = from.map(tracing::field::display), "TLS failed: {error}");
        }
        _ => {}
    }
}

pub(crate) async fn speaks_tls(stream: &TcpStream) -> bool {
    let mut first = [0];
    stream.peek(&mut first).await.is_ok() && first == [TLS_HANDSHAKE]
}

/// Says a thing once in a while, however often it happens.
#[derive(Default)]
struct ThrottledLog(Option<Instant>);

impl ThrottledLog {
    fn warn(&mut self, warning: impl Display) {
        if self.0.is_none_or(|last| last.elapsed() > Duration::from_secs(10)) {
            self.0 = Some(Instant::now());
            tracing::warn!("{warning}");
        }
    }
}
