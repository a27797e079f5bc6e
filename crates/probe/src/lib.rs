//! One node's side of the probes: carries out each [`Order`], and says what it saw.

mod message;
mod meter;
mod rdma;
mod tcp;
#[cfg(test)]
mod tests;
mod threads;
mod timer;

use std::{
    collections::HashMap,
    fmt::Display,
    mem,
    time::{Duration, Instant},
};

use railcheck_model::{
    Text,
    probe::{Endpoint, Observation, Order, ProbeId, Reply, Ticket, Transfer},
    speed::{Load, Measurement, Throughput},
};

use timer::Timer;

/// The most ends that one node opens in one pass.
const MOST_ENDS: usize = 4096;
const LONGEST_DEADLINE: Duration = Duration::from_secs(120);
const LONGEST_PASS: Duration = Duration::from_secs(240);
const NO_TIME_FOR_LOAD: &str = "time ran out: a node was hardly running, or --timeout is too short";
const PEER_TAKES_NO_LOAD: &str =
    "its partner's railcheck is too old to measure, or lacks locked memory";

/// Holds the listeners and queue pairs of one pass. They are freed by the next `Prepare`, or when
/// it is dropped. Peers are answered in the background, so it needs a running tokio runtime.
#[derive(Default)]
pub struct Prober {
    tcp: tcp::Pass,
    rdma: rdma::Pass,
    /// The paths to be reported on, in the order in which they were given.
    asked: Vec<ProbeId>,
    loads: Loads,
}

#[derive(Default)]
struct Loads {
    sent: HashMap<ProbeId, Load>,
    received: HashMap<ProbeId, Load>,
}

impl Loads {
    fn of(transfers: &[Transfer]) -> Self {
        let those = |sends| {
            let own = transfers.iter().filter(move |transfer| transfer.sends == sends);
            own.map(|transfer| (transfer.probe, transfer.load)).collect()
        };
        Self { sent: those(true), received: those(false) }
    }
}

impl Prober {
    /// `Run` ends by its limit. The other orders take milliseconds, but a hung driver is given ten
    /// seconds.
    pub async fn execute(&mut self, order: Order) -> Reply {
        match order {
            Order::Prepare { nonce, ends, transfers } => {
                self.loads = Loads::of(&transfers);
                Reply::Prepared(self.prepare(nonce, ends).await)
            }
            Order::Connect { peers } => {
                self.connect(peers).await;
                Reply::Connected
            }
            Order::Run { deadline, limit } => {
                let results =
                    self.run(deadline.min(LONGEST_DEADLINE), limit.min(LONGEST_PASS)).await;
                let measured = results
                    .iter()
                    .filter_map(|(id, _, measured)| Some((*id, measured.clone()?)))
                    .collect();
                Reply::Ran(results.into_iter().map(|(id, seen, _)| (id, seen)).collect(), measured)
            }
        }
    }

    async fn prepare(
        &mut self,
        nonce: u128,
        ends: Vec<(ProbeId, Endpoint)>,
    ) -> Vec<(ProbeId, Result<Ticket, Text>)> {
        self.asked.clear();
        let ids: Vec<ProbeId> = ends.iter().map(|(id, _)| *id).collect();
        let (mut tcp, mut rdma) = (HashMap::new(), HashMap::new());
        for (id, end) in ends.into_iter().take(MOST_ENDS) {
            match end {
                Endpoint::Tcp(end) => drop(tcp.insert(id, end)),
                Endpoint::Rdma(end) => drop(rdma.insert(id, end)),
            }
        }
        let mut tickets = self.tcp.prepare(nonce, tcp, &self.loads).await;
        tickets.extend(self.rdma.prepare(nonce, rdma, &self.loads).await);
        let too_many = || Err(format!("a node opens at most {MOST_ENDS} ends at once").into());
        ids.into_iter().map(|id| (id, tickets.get(&id).cloned().unwrap_or_else(too_many))).collect()
    }

    async fn connect(&mut self, peers: Vec<(ProbeId, Endpoint, Ticket)>) {
        self.asked = peers.iter().map(|(id, ..)| *id).collect();
        let mut rdma = HashMap::new();
        for (id, end, ticket) in peers {
            match (end, ticket) {
                (Endpoint::Tcp(end), Ticket::Tcp { port }) => self.tcp.connect(id, &end, port),
                (Endpoint::Rdma(end), Ticket::Rdma { queue_pair, sequence, buffer }) => {
                    rdma.insert(id, rdma::Peer { end, queue_pair, sequence, buffer });
                }
                _ => {}
            }
        }
        self.rdma.connect(rdma).await;
    }

    async fn run(
        &mut self,
        deadline: Duration,
        limit: Duration,
    ) -> Vec<(ProbeId, Observation, Option<Measurement>)> {
        let timer = Timer::start(Instant::now(), deadline, limit);
        let (loads, end_by) = (&self.loads, Instant::now() + limit);
        let (mut seen, rdma) = tokio::join!(
            self.tcp.run(timer, loads, end_by),
            self.rdma.run(timer, limit, loads, end_by)
        );
        seen.extend(rdma);
        let unprepared = || Observation::NotRun("this end was not prepared for that peer".into());
        let asked = mem::take(&mut self.asked).into_iter();
        let result = |id| {
            let (seen, measured) = seen.get(&id).cloned().unwrap_or_else(|| (unprepared(), None));
            (id, seen, measured)
        };
        asked.map(result).collect()
    }
}

type Tickets = HashMap<ProbeId, Result<Ticket, Text>>;
type Results = HashMap<ProbeId, (Observation, Option<Measurement>)>;

fn measurement(result: Result<Throughput, impl Display>) -> Measurement {
    result.map_or_else(|why| Measurement::NotMade(why.to_string().into()), Measurement::Made)
}
