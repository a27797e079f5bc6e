//! Keeps streams, which fill a link that other jobs use, within bounds on this node.

use std::{
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

/// A node streams for one part in this many of its time, beyond a first minute.
const PARTS: u32 = 10;
const AT_A_STRETCH: Duration = Duration::from_secs(60);

/// When the streams so far will have been paid for in rest.
#[derive(Clone)]
pub(crate) struct Allowance(Arc<Mutex<Instant>>);

impl Allowance {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) fn is_spent(&self) -> bool {
        *self.rested_at() > Instant::now() + AT_A_STRETCH * PARTS
    }

    pub(crate) fn spend(&self, since: Instant) {
        let mut rested_at = self.rested_at();
        *rested_at = since.max(*rested_at) + since.elapsed() * PARTS;
    }

    fn rested_at(&self) -> MutexGuard<'_, Instant> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Held by one round at a time, among the agent and all users' jobs. An abstract socket needs no
/// shared folder, and goes with its process.
pub(crate) fn take_turn(node: &str) -> Option<UnixDatagram> {
    let name = format!("railcheck-streams-{}", blake3::hash(node.as_bytes()));
    SocketAddr::from_abstract_name(name).and_then(|name| UnixDatagram::bind_addr(&name)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_caller_who_never_stops_gets_a_minute_and_then_a_tenth_of_the_time() {
        let (allowance, mut streamed) = (Allowance::new(), 0);
        for _ in 0..3600 {
            let (start, is_allowed) = (Instant::now(), !allowance.is_spent());
            tokio::time::sleep(Duration::from_secs(1)).await;
            if is_allowed {
                allowance.spend(start);
                streamed += 1;
            }
        }
        assert_eq!(streamed, 60 + 360);
    }
}
