//! What the kernel can tell and do for a TCP connection, and no safe crate asks.

use std::{
    ffi::c_int,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd},
    time::Duration,
};

/// How much of what was written the peer's kernel has yet to acknowledge.
pub fn unacknowledged_bytes(socket: BorrowedFd<'_>) -> io::Result<c_int> {
    let mut bytes: c_int = 0;
    // SAFETY: this request writes one integer, which outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) } {
        0 => Ok(bytes),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The kernel's account of what a connection has sent. It runs on while the process does not.
#[derive(Debug, Clone, Copy)]
pub struct TcpCounters {
    pub acknowledged_bytes: u64,
    pub packets: u32,
    pub packet_bytes: u32,
    /// Those sent again, less those that the peer says it got twice.
    pub lost: u32,
    pub shortest_round_trip: Duration,
    /// With data on its way, and neither end's buffer in the way. It counts whole timer ticks.
    pub waited_for_network: Duration,
    /// With the peer's buffer full.
    pub waited_for_peer: Duration,
}

/// A counter that an old kernel lacks reads as zero.
pub fn tcp_counters(socket: BorrowedFd<'_>) -> io::Result<TcpCounters> {
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the struct is all integers, and its pointer is given with its length.
    let info = unsafe {
        let mut info: libc::tcp_info = mem::zeroed();
        let (socket, place) = (socket.as_raw_fd(), (&raw mut info).cast());
        if libc::getsockopt(socket, libc::SOL_TCP, libc::TCP_INFO, place, &mut length) != 0 {
            return Err(io::Error::last_os_error());
        }
        info
    };
    let for_buffers = info.tcpi_rwnd_limited + info.tcpi_sndbuf_limited;
    Ok(TcpCounters {
        acknowledged_bytes: info.tcpi_bytes_acked,
        packets: info.tcpi_data_segs_out,
        packet_bytes: info.tcpi_snd_mss,
        lost: info.tcpi_total_retrans.saturating_sub(info.tcpi_dsack_dups),
        shortest_round_trip: Duration::from_micros(info.tcpi_min_rtt.into()),
        waited_for_network: Duration::from_micros(info.tcpi_busy_time.saturating_sub(for_buffers)),
        waited_for_peer: Duration::from_micros(info.tcpi_rwnd_limited),
    })
}

/// The reader sleeps until this much has come, and the kernel meanwhile acknowledges at once.
pub fn wake_after_bytes(socket: BorrowedFd<'_>, bytes: c_int) -> io::Result<()> {
    let (socket, length) = (socket.as_raw_fd(), size_of_val(&bytes) as libc::socklen_t);
    let value = (&raw const bytes).cast();
    // SAFETY: the integer outlives the call, and its pointer is given with its length.
    match unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, length) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The index of the interface on which an accepted connection's handshake arrived.
pub fn arrival_interface(socket: BorrowedFd<'_>, ipv6: bool) -> io::Result<u32> {
    if ipv6 {
        let options = (libc::IPV6_RECVPKTINFO, libc::IPV6_2292PKTOPTIONS);
        Ok(packet_info::<libc::in6_pktinfo>(socket, libc::SOL_IPV6, options)?.ipi6_ifindex)
    } else {
        let options = (libc::IP_PKTINFO, libc::IP_PKTOPTIONS);
        Ok(packet_info::<libc::in_pktinfo>(socket, libc::SOL_IP, options)?.ipi_ifindex as u32)
    }
}

/// `Info` must be a struct of integers.
fn packet_info<Info>(
    socket: BorrowedFd<'_>,
    level: c_int,
    (switch, query): (c_int, c_int),
) -> io::Result<Info> {
    #[repr(C)]
    struct Message<Info> {
        header: libc::cmsghdr,
        info: Info,
    }
    let socket = socket.as_raw_fd();
    let on: c_int = 1;
    let mut length = size_of::<Message<Info>>() as libc::socklen_t;
    // SAFETY: the message is all integers, and each pointer is given with its own length.
    let message = unsafe {
        let mut message: Message<Info> = mem::zeroed();
        let on_length = size_of_val(&on) as libc::socklen_t;
        if libc::setsockopt(socket, level, switch, (&raw const on).cast(), on_length) != 0
            || libc::getsockopt(socket, level, query, (&raw mut message).cast(), &mut length) != 0
        {
            return Err(io::Error::last_os_error());
        }
        message
    };
    // It is the only control message that was switched on.
    (message.header.cmsg_level == level)
        .then_some(message.info)
        .ok_or(io::ErrorKind::Unsupported.into())
}
