//! Tells that another node's command has started, by the port at which the job's launcher meets.
//!
//! The first node listens there but drops what the job's own processes send, so they try again
//! and reach the real server later. A connection that was taken and closed would end some of
//! them. Only railcheck's calls are answered, with a reset, and they are known by their port.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    ops::Range,
    time::Duration,
};

use nix::{
    getsockopt_impl,
    libc::{self, BPF_ABS, BPF_H, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET},
    sockopt_impl,
    sys::socket::getsockopt,
};
use socket2::{SockFilter, SockRef};
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpSocket},
    time::{sleep, timeout},
};

use super::this_node;

/// Below the ports that a kernel gives to other callers.
const OWN_CALLERS: Range<u16> = 14_984..15_000;
const INTERVAL: Duration = Duration::from_millis(250);
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);

sockopt_impl!(MemoryInfo, GetOnly, libc::SOL_SOCKET, libc::SO_MEMINFO, [u32; 9]);
/// `SK_MEMINFO_DROPS`
const DROPPED_PACKETS: usize = 8;

/// Returns once a process of the job has tried to reach this node's port.
pub(super) async fn is_dialled(port: u16) -> io::Result<()> {
    let listener = listen((Ipv6Addr::UNSPECIFIED, port).into())
        .or_else(|_| listen((Ipv4Addr::UNSPECIFIED, port).into()))?;
    while getsockopt(&listener, MemoryInfo)?[DROPPED_PACKETS] == 0 {
        if let Ok(Ok((caller, _))) = timeout(INTERVAL, listener.accept()).await {
            let _ = SockRef::from(&caller).set_linger(Some(Duration::ZERO));
        }
    }
    Ok(())
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let instruction = |code: u32, if_true, if_false, operand: u32| {
        SockFilter::new(code as u16, if_true, if_false, operand)
    };
    // A TCP socket's filter sees a packet from its source port on.
    let own_callers_only = [
        instruction(BPF_LD | BPF_H | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JGE | BPF_K, 0, 2, OWN_CALLERS.start.into()),
        instruction(BPF_JMP | BPF_JGE | BPF_K, 1, 0, OWN_CALLERS.end.into()),
        instruction(BPF_RET | BPF_K, 0, 0, u32::MAX),
        instruction(BPF_RET | BPF_K, 0, 0, 0),
    ];
    let socket = bound(address)?;
    SockRef::from(&socket).attach_filter(&own_callers_only)?;
    socket.listen(i32::MAX as u32)
}

fn bound(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// Returns once something other than railcheck answers at the first node's port.
pub(super) async fn is_served(host: &str, port: u16) {
    for own_port in OWN_CALLERS.cycle() {
        for address in this_node::resolve(host).await {
            if is_a_server((address, port).into(), own_port).await.unwrap_or(false) {
                return;
            }
        }
        sleep(TIME_TO_ANSWER).await;
    }
}

async fn is_a_server(address: SocketAddr, own_port: u16) -> io::Result<bool> {
    let any =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = bound(SocketAddr::new(any, own_port))?;
    let mut stream = timeout(TIME_TO_ANSWER, socket.connect(address)).await??;
    // A server waits for its caller, or greets it.
    let answer = timeout(TIME_TO_ANSWER, stream.read_u8()).await;
    Ok(!matches!(answer, Ok(Err(_))))
}
