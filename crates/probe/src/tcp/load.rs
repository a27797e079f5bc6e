//! Sends a load on a connection whose probe has passed, and takes one in.

use std::{
    io::{self, ErrorKind},
    net,
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use railcheck_model::speed::{Load, Throughput};
use railcheck_verbs::{TcpCounters, tcp_counters, wake_after_bytes};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    net::{SendFlags, sockopt},
};
use tokio::{
    io::AsyncReadExt,
    net::{TcpStream, tcp::ReadHalf},
};

use super::pulse::{self, Pulse};
use crate::{
    meter::{Meter, Reading},
    threads::{Abandoned, detached},
};

/// Follows the verdict on the payload, from an answerer that will take a load.
pub(super) const READY: u8 = 2;
pub(super) const SAMPLE_BYTES: usize = 256 * 1024;
/// In larger writes, a virtual link would see a few huge packets, too few to show loss.
const PIECE_BYTES: usize = 4096;
const BLOCK_BYTES: usize = 128 * 1024;
/// Slow start takes five of them to send a sample.
const ROUND_TRIPS: u32 = 8;
/// About what any new connection sends at once.
const TRICKLE_WINDOW_BYTES: usize = 4 * PIECE_BYTES;
/// A loss that only a timeout finds takes 200 ms to be counted.
const LONGEST_TRICKLE: Duration = Duration::from_millis(250);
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
    let (block, trickled) = match load {
        Load::Sample => {
            // With all of it in the kernel's hands, this thread need not run again.
            sockopt::set_socket_send_buffer_size(stream, SAMPLE_BYTES)?;
            (vec![0; PIECE_BYTES], None)
        }
        Load::Stream(_) => (vec![0; BLOCK_BYTES], Some(trickle(stream, end_by)?)),
    };
    let first = counters(stream)?;
    let latency = first.shortest_round_trip * ROUND_TRIPS;
    // The peer's kernel may hold back its word of the last packet.
    let timed_bytes = SAMPLE_BYTES.saturating_sub(first.packet_bytes as usize + PIECE_BYTES);
    let mut meter = Meter::new(load, timed_bytes as u64, latency, end_by);
    let (start, mut sent, mut nap) = (Instant::now(), 0, FIRST_NAP);
    // A sample needs no process once it is on its way, and nobody is blamed on one.
    let mut pulse = (load != Load::Sample).then(Pulse::default);
    while !abandoned() {
        if load != Load::Sample || sent < SAMPLE_BYTES {
            sent += write(stream, &block[sent % PIECE_BYTES..])?;
        } else {
            doze(&mut nap);
        }
        if let Some(pulse) = &mut pulse {
            pulse.feel(stream);
        }
        let (before, now) = (start.elapsed(), counters(stream)?);
        let reading = Reading {
            before,
            after: start.elapsed(),
            queued: sent as u64,
            bytes: now.acknowledged_bytes.saturating_sub(first.acknowledged_bytes),
            waited_for_network: now.waited_for_network.saturating_sub(first.waited_for_network),
            waited_for_peer: now.waited_for_peer.saturating_sub(first.waited_for_peer),
        };
        if let Some(throughput) = meter.take(reading) {
            let TcpCounters { packets, lost, .. } = trickled.unwrap_or(now);
            let is_network_bound = throughput.is_network_bound
                && pulse.is_none_or(|pulse| pulse.has_both_running_for_half_of(reading.after));
            return Ok(Throughput { packets, lost, is_network_bound, ..throughput });
        }
    }
    Err(ErrorKind::Interrupted.into())
}

/// A stream overflows a short queue on the soundest path, so loss is counted on what cannot.
fn trickle(stream: &net::TcpStream, end_by: Instant) -> io::Result<TcpCounters> {
    let (first, end_by) = (counters(stream)?, end_by.min(Instant::now() + LONGEST_TRICKLE));
    let (mut sent, mut nap) = (0, FIRST_NAP);
    loop {
        let now = counters(stream)?;
        let arrived = now.acknowledged_bytes.saturating_sub(first.acknowledged_bytes) as usize;
        if arrived >= SAMPLE_BYTES || Instant::now() >= end_by {
            return Ok(now);
        } else if sent < SAMPLE_BYTES.min(arrived + TRICKLE_WINDOW_BYTES) {
            sent += write(stream, &[0; PIECE_BYTES][sent % PIECE_BYTES..])?;
            nap = FIRST_NAP;
        } else {
            doze(&mut nap);
        }
    }
}

fn counters(stream: &net::TcpStream) -> io::Result<TcpCounters> {
    let counters = Some(tcp_counters(stream.as_fd())?).filter(|all| all.acknowledged_bytes > 0);
    counters.ok_or_else(|| io::Error::other("this kernel does not count what TCP delivers"))
}

/// The kernel does not merge one write with the next.
fn write(stream: &net::TcpStream, bytes: &[u8]) -> io::Result<usize> {
    match rustix::net::send(stream, bytes, SendFlags::EOR | SendFlags::NOSIGNAL) {
        Err(Errno::AGAIN) => {}
        result => return Ok(result?),
    }
    // A socket's own timeout counts timer ticks, which are too coarse for the pulse.
    let longest = LONGEST_WAIT.try_into().map_err(io::Error::other)?;
    match poll(&mut [PollFd::new(stream, PollFlags::OUT)], Some(&longest)) {
        Ok(_) | Err(Errno::INTR) => Ok(0),
        Err(error) => Err(error.into()),
    }
}

fn doze(nap: &mut Duration) {
    thread::sleep(*nap);
    *nap = LONGEST_WAIT.min(*nap + *nap / 4);
}

/// Until the caller hangs up.
pub(super) async fn receive(stream: &mut TcpStream, load: Load) -> io::Result<()> {
    let (data, back) = stream.split();
    if load == Load::Sample {
        wake_after_bytes(data.as_ref().as_fd(), 2 * SAMPLE_BYTES as i32)?;
        return drain(data).await;
    }
    tokio::select! {
        ended = drain(data) => ended,
        failed = pulse::beat(back) => failed,
    }
}

/// An acknowledgement that is held back would look like a slow path.
async fn drain(mut data: ReadHalf<'_>) -> io::Result<()> {
    let mut block = Vec::with_capacity(BLOCK_BYTES);
    loop {
        sockopt::set_tcp_quickack(data.as_ref(), true)?;
        block.clear();
        if data.read_buf(&mut block).await? == 0 {
            return Ok(());
        }
    }
}
