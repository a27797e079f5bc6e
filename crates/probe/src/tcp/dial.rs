//! The calling side.
//!
//! TCP waits a whole second before it sends a lost SYN again, so a path that has not passed gets
//! a fresh attempt at intervals, and the first attempt to reach an answer decides.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    os::fd::AsFd,
    sync::Arc,
    time::Instant,
};

use railcheck_model::probe::{Observation, ProbeId, TcpEndpoint};
use rustix::io::Errno;
use tokio::{
    net::TcpStream,
    sync::{Semaphore, mpsc},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{Identity, socket_address, wire};
use crate::timer::{Expiry, TICK, Timer, cut_short};

/// When attempts start, in hundredths of the deadline.
const STARTS: [u32; 9] = [0, 3, 8, 16, 28, 40, 52, 64, 76];
/// How many times in a row small packets must pass where a payload has not.
const WITNESSES: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Target {
    identity: Identity,
    id: ProbeId,
    address: SocketAddr,
    payload_bytes: u32,
}

impl Target {
    pub(super) fn new(
        identity: Identity,
        id: ProbeId,
        own: &TcpEndpoint,
        peer: &TcpEndpoint,
        port: u16,
    ) -> io::Result<Self> {
        if peer.address.to_canonical().is_loopback() && !own.address.is_loopback() {
            return Err(io::Error::other(format!(
                "{} is not another node's address",
                peer.address
            )));
        }
        // TCP agrees on segments that fit the smaller MTU, and this fills two of them.
        let payload_bytes = own.mtu.min(peer.mtu).saturating_mul(2).min(wire::LARGEST_PAYLOAD);
        let address = socket_address(peer.address, port, &own.interface)?;
        Ok(Self { identity, id, address, payload_bytes })
    }
}

/// How far an attempt has come. A time is that at which it was dialled.
enum Progress {
    Dialled,
    Connected(Instant),
    /// The peer's kernel has the greeting, and its process has not answered.
    Unanswered,
    Echoed {
        dialled: Instant,
        was_unanswered: bool,
    },
    Ended(Observation),
    Passed(Observation, TcpStream),
}

/// Also gives the connection on which it passed.
pub(super) async fn test(
    target: Target,
    room: Arc<Semaphore>,
    mut timer: Timer,
) -> (Observation, Option<TcpStream>) {
    let (sender, mut progress) = mpsc::unbounded_channel();
    let mut starts = STARTS.map(|share| timer.deadline() * share / 100).into_iter().peekable();
    let mut attempts = JoinSet::new();
    let mut tally = Tally::default();
    loop {
        if starts.next_if(|start| *start <= timer.spent()).is_some() {
            let (room, sender) = (room.clone(), sender.clone());
            attempts.spawn(async move {
                let _place = room.acquire().await;
                let end = attempt(target, &sender).await;
                sender.send(end.unwrap_or_else(|error| Progress::Ended(failure(&error)))).ok();
            });
        }
        tokio::select! {
            biased;
            Some(step) = progress.recv() => {
                if let Progress::Connected(dialled) | Progress::Echoed { dialled, .. } = step {
                    timer.answered(dialled.elapsed());
                }
                if let Some(result) = tally.add(step, Instant::now()) {
                    return result;
                }
            }
            () = sleep(TICK) => match timer.read(Instant::now(), tally.unanswered > 0) {
                Some(Expiry::Due) => return (tally.at_deadline(), None),
                Some(Expiry::CutShort) => return (cut_short(), None),
                None => {}
            },
        }
    }
}

async fn attempt(
    target: Target,
    progress: &mpsc::UnboundedSender<Progress>,
) -> io::Result<Progress> {
    let dialled = Instant::now();
    progress.send(Progress::Dialled).ok();
    // Unbound, as in the libraries, so that the routing table picks the way out.
    let mut stream = TcpStream::connect(target.address).await?;
    progress.send(Progress::Connected(dialled)).ok();
    stream.set_nodelay(true)?;
    // Closing then leaves nothing behind in the kernel, to be sent again while the job runs.
    stream.set_zero_linger()?;
    wire::greet(&mut stream, target.identity, target.id, target.payload_bytes).await?;
    let was_unanswered = is_acknowledged_before_answered(&stream).await;
    if was_unanswered {
        progress.send(Progress::Unanswered).ok();
    }
    let detour = wire::hear_echo(&mut stream, target.identity, target.id).await?;
    progress.send(Progress::Echoed { dialled, was_unanswered }).ok();
    wire::deliver(&mut stream, target.identity.nonce, target.payload_bytes).await?;
    Ok(Progress::Passed(detour.map_or(Observation::Passed, Observation::Detoured), stream))
}

/// Tells a peer that is not running from a firewall that lets only the handshake through.
async fn is_acknowledged_before_answered(stream: &TcpStream) -> bool {
    while timeout(TICK, stream.peek(&mut [0])).await.is_err() {
        if railcheck_verbs::unacknowledged_bytes(stream.as_fd()).is_ok_and(|bytes| bytes == 0) {
            return true;
        }
    }
    false
}

pub(super) fn not_run(error: &io::Error) -> Observation {
    Observation::NotRun(error.to_string().into())
}

/// A lack of resources on this node says nothing about the path.
fn failure(error: &io::Error) -> Observation {
    match Errno::from_io_error(error) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::ADDRNOTAVAIL) => {
            not_run(error)
        }
        _ if error.kind() == ErrorKind::TimedOut => Observation::TimedOut,
        Some(_) => Observation::Failed(error.kind().to_string().into()),
        None => Observation::Failed(error.to_string().into()),
    }
}

/// What the attempts on one path add up to.
#[derive(Default)]
struct Tally {
    /// Attempts that are still on their way.
    open: usize,
    /// Those of them that wait for the peer's process.
    unanswered: usize,
    local_error: Option<Observation>,
    /// When the last attempt that counts as a witness sent its payload.
    last_payload: Option<Instant>,
    witnesses: usize,
}

impl Tally {
    fn add(&mut self, step: Progress, now: Instant) -> Option<(Observation, Option<TcpStream>)> {
        match step {
            Progress::Dialled => self.open += 1,
            Progress::Connected(_) => {}
            Progress::Unanswered => self.unanswered += 1,
            Progress::Echoed { dialled, was_unanswered } => {
                self.unanswered -= usize::from(was_unanswered);
                // A peer that wakes from a stall echoes many at once, which shows nothing.
                if self.last_payload.is_none_or(|sent| dialled >= sent) {
                    self.witnesses += usize::from(self.last_payload.replace(now).is_some());
                }
            }
            Progress::Ended(local_error @ Observation::NotRun(_)) => {
                self.open -= 1;
                self.local_error = Some(local_error);
            }
            Progress::Ended(seen) => return Some((seen, None)),
            Progress::Passed(seen, stream) => return Some((seen, Some(stream))),
        }
        None
    }

    fn at_deadline(self) -> Observation {
        let crowded_out = || Observation::NotRun("too many paths were being tested at once".into());
        match self {
            Self { witnesses: WITNESSES.., .. } => Observation::LargePacketsLost,
            Self { open: 0, local_error, .. } => local_error.unwrap_or_else(crowded_out),
            _ => Observation::TimedOut,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn after_echoes(dialled_and_echoed_ms: &[(u64, u64)]) -> Observation {
        let start = Instant::now();
        let at = |ms| start + Duration::from_millis(ms);
        let mut tally = Tally::default();
        for &(dialled, echoed) in dialled_and_echoed_ms {
            tally.add(Progress::Dialled, at(dialled));
            tally.add(Progress::Echoed { dialled: at(dialled), was_unanswered: false }, at(echoed));
        }
        tally.at_deadline()
    }

    #[test]
    fn only_echoes_that_overtake_a_payload_show_a_black_hole() {
        let one_after_another = [(0, 1), (30, 31), (80, 81), (160, 161)];
        assert_eq!(after_echoes(&one_after_another), Observation::LargePacketsLost);
        assert_eq!(after_echoes(&one_after_another[..3]), Observation::TimedOut);
        let after_a_stall = [(0, 900), (30, 901), (80, 902), (160, 903), (280, 904)];
        assert_eq!(after_echoes(&after_a_stall), Observation::TimedOut);
        assert!(matches!(after_echoes(&[]), Observation::NotRun(_)));
    }
}
