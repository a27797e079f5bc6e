//! Sends a load on a connection whose probe has passed, and takes one in.

use std::{
    io::{self, ErrorKind},
    net,
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use railcheck_model::speed::{Load, Throughput};
use railcheck_verbs::tcp_counters;
use rustix::net::{SendFlags, sockopt};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::{
    meter::{Meter, Reading},
    threads::{Abandoned, detached},
};

/// Follows the verdict on the payload, from an answerer that will take a load.
pub(super) const READY: u8 = 2;
pub(super) const SAMPLE_BYTES: usize = 256 * 1024;
/// The first bytes go in pieces that the kernel does not merge. Otherwise a virtual link sees a
/// few huge packets, too few to show loss.
const PIECE_BYTES: usize = 4096;
const BLOCK_BYTES: usize = 128 * 1024;
/// Slow start takes five of them to send a sample.
const ROUND_TRIPS: u32 = 8;
const FIRST_NAP: Duration = Duration::from_micros(20);
const LONGEST_WAIT: Duration = Duration::from_millis(2);

pub(super) async fn send(
    mut stream: TcpStream,
    load: Load,
    end_by: Instant,
) -> io::Result<Throughput> {
    if !matches!(stream.read_u8().await, Ok(READY)) {
        return Err(io::Error::other(crate::PEER_TAKES_NO_LOAD));
    }
    let stream = stream.into_std()?;
    let sending = move |abandoned: &Abandoned| fill(&stream, load, end_by, abandoned);
    detached(crate::LONGEST_PASS, sending)
        .await
        .unwrap_or_else(|| Err(ErrorKind::OutOfMemory.into()))
}

fn fill(
    stream: &net::TcpStream,
    load: Load,
    end_by: Instant,
    abandoned: &Abandoned,
) -> io::Result<Throughput> {
    stream.set_nonblocking(false)?;
    stream.set_write_timeout(Some(LONGEST_WAIT))?;
    if load == Load::Sample {
        // With all of it in the kernel's hands, this thread need not run again.
        sockopt::set_socket_send_buffer_size(stream, SAMPLE_BYTES)?;
    }
    let first = tcp_counters(stream.as_fd())?;
    if first.acknowledged_bytes == 0 {
        return Err(io::Error::other("this kernel does not count what TCP delivers"));
    }
    let latency = first.shortest_round_trip * ROUND_TRIPS;
    let mut meter = Meter::new(load, SAMPLE_BYTES as u64, latency, end_by);
    let (block, start) = (vec![0; BLOCK_BYTES], Instant::now());
    let (mut sent, mut nap) = (0, FIRST_NAP);
    while !abandoned() {
        if (sent as u64) < meter.most_bytes() {
            let (bytes, flags) = match sent {
                ..SAMPLE_BYTES => (PIECE_BYTES - sent % PIECE_BYTES, SendFlags::EOR),
                _ => (BLOCK_BYTES, SendFlags::empty()),
            };
            sent += match rustix::net::send(stream, &block[..bytes], flags | SendFlags::NOSIGNAL) {
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => 0,
                result => result?,
            };
        } else {
            thread::sleep(nap);
            nap = LONGEST_WAIT.min(nap + nap / 4);
        }
        let (before, now) = (start.elapsed(), tcp_counters(stream.as_fd())?);
        let reading = Reading {
            before,
            after: start.elapsed(),
            queued: sent as u64,
            bytes: now.acknowledged_bytes.saturating_sub(first.acknowledged_bytes),
            waited_for_network: now.waited_for_network.saturating_sub(first.waited_for_network),
            waited_for_peer: now.waited_for_peer.saturating_sub(first.waited_for_peer),
            packets: now.packets,
            lost: now.lost,
        };
        if let Some(throughput) = meter.take(reading) {
            return Ok(throughput);
        }
    }
    Err(ErrorKind::Interrupted.into())
}

/// Until the caller hangs up.
pub(super) async fn receive(stream: &mut TcpStream) -> io::Result<()> {
    let mut block = vec![0; BLOCK_BYTES];
    loop {
        // An acknowledgement that is held back would look like a slow path.
        sockopt::set_tcp_quickack(&*stream, true)?;
        if stream.read(&mut block).await? == 0 {
            return Ok(());
        }
    }
}
