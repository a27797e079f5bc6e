//! Carries out one pass of probes: prepare, connect, run. All nodes finish a step before the next.

mod suspects;

use std::{collections::HashMap, time::Duration};

use futures_util::future::join_all;
use railcheck_api::protocol::{Answered, Ask, Request, new_nonce};
use railcheck_model::{
    Text,
    probe::{Observation, Order, Probe, ProbeId, ProbeResult, Reply, Ticket, Transfer},
    speed::{Load, Measurement},
};
use tokio::time::Instant;

use self::suspects::Suspects;
pub(crate) use self::suspects::has_passed;
use crate::{decide::Node, peer::next_id};

/// How long all nodes get to answer a step, beyond the time that the step itself may take.
pub(crate) fn slack(node_count: usize) -> Duration {
    Duration::from_secs(2) + Duration::from_micros(300) * node_count as u32
}

/// A node that is connected but does not answer is more likely starved than dead, so where the
/// round has time to spare, it is given this much more.
const STARVED_NODE: Duration = Duration::from_secs(10);
/// A silent path is given this many of its ends' round trips to the coordinator: one to find the
/// neighbour, one for the first answer, and one to spare.
const ROUND_TRIPS: u32 = 3;
/// A pass ends after this many of its deadlines, even on a node that hardly runs.
const MOST_DEADLINES: u32 = 10;
/// One part in this many of the deadline is what [`Suspects`] get, and how late a punctual node is.
const BRIEF: u32 = 8;

/// The probes of one round. Dropping it has the nodes close what they opened.
pub(crate) struct Session<'a> {
    id: u64,
    nodes: &'a mut [Node],
    probe_timeout: Duration,
    deadline: Instant,
    has_begun: bool,
    suspects: Suspects,
}

/// What is known of one probe so far.
struct Path {
    probe: Probe,
    /// The place of each end's node.
    nodes: [Option<usize>; 2],
    tickets: [Option<Ticket>; 2],
    seen: [Option<Observation>; 2],
    measured: [Option<Measurement>; 2],
    /// Why the probe says nothing, in either direction.
    spoilt: Option<Text>,
}

struct Pass {
    paths: Vec<Path>,
    /// For each node, its probes and which end of each it is.
    shares: Vec<Vec<(ProbeId, usize)>>,
    /// For each node, its quickest answer. A full queue delays them all; a hiccup delays one.
    round_trips: Vec<Option<Duration>>,
    /// For each node, how long its latest answer took.
    took: Vec<Option<Duration>>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(nodes: &'a mut [Node], probe_timeout: Duration, deadline: Instant) -> Self {
        Self {
            id: next_id(),
            nodes,
            probe_timeout,
            deadline,
            has_begun: false,
            suspects: Suspects::default(),
        }
    }

    pub(crate) async fn pass(&mut self, mut probes: Vec<Probe>) -> Vec<ProbeResult> {
        let suspect = Vec::from_iter(probes.extract_if(.., |probe| self.suspects.includes(probe)));
        let mut results = Vec::new();
        if !probes.is_empty() {
            let was_punctual;
            (results, was_punctual) = self.test(probes, self.probe_timeout).await;
            self.suspects.note_full_pass(&results, &was_punctual);
        }
        if !suspect.is_empty() {
            let (again, was_punctual) = self.test(suspect, self.probe_timeout / BRIEF).await;
            self.suspects.note_brief_pass(&again, &was_punctual);
            results.extend(again);
        }
        results
    }

    /// Gives a silent path `patience`. Also tells of each path whether both its nodes ended on time.
    async fn test(
        &mut self,
        probes: Vec<Probe>,
        patience: Duration,
    ) -> (Vec<ProbeResult>, Vec<bool>) {
        self.has_begun = true;
        let mut pass = Pass::new(probes, self.nodes);
        if self.time_to_run(Duration::ZERO).is_zero() {
            return (pass.results("the job's --timeout left no time for it"), Vec::new());
        }
        let nonce = match new_nonce() {
            Ok(nonce) => nonce,
            Err(error) => {
                return (pass.results(&format!("no nonce could be made: {error}")), Vec::new());
            }
        };
        self.step(&mut pass, self.probe_timeout, |paths, share| {
            let end = |&(id, side): &(ProbeId, usize)| {
                (id, paths[id as usize].probe.ends[side].endpoint.clone())
            };
            let transfers = share.iter().flat_map(|&(probe, side)| {
                let loads = paths[probe as usize].probe.loads.into_iter().enumerate();
                loads.filter_map(move |(sender, load)| {
                    Some(Transfer { probe, load: load?, sends: sender == side })
                })
            });
            Order::Prepare {
                nonce,
                ends: share.iter().map(end).collect(),
                transfers: transfers.collect(),
            }
        })
        .await;
        self.step(&mut pass, self.probe_timeout, |paths, share| {
            let peer = |&(id, side): &(ProbeId, usize)| {
                let path = &paths[id as usize];
                Some((id, path.probe.ends[1 - side].endpoint.clone(), path.tickets[1 - side]?))
            };
            Order::Connect { peers: share.iter().filter_map(peer).collect() }
        })
        .await;
        let round_trips = pass.round_trips.clone();
        let slowest = round_trips.iter().flatten().max().copied().unwrap_or_default();
        let probe_timeout = self.probe_timeout;
        let longest = probe_timeout.max(slowest * ROUND_TRIPS) * MOST_DEADLINES;
        let limit = self.time_to_run(slowest).min(longest + pass.longest_stream());
        self.step(&mut pass, limit, |paths, share| {
            let ends = share.iter().flat_map(|(id, _)| paths[*id as usize].nodes).flatten();
            let round_trip = ends.filter_map(|node| round_trips[node]).max().unwrap_or_default();
            Order::Run { deadline: patience.max(round_trip * ROUND_TRIPS), limit }
        })
        .await;
        let is_punctual = |node: &Option<usize>| {
            let took = node.and_then(|node| pass.took[node]);
            took.is_some_and(|took| took <= patience + probe_timeout / BRIEF)
        };
        let was_punctual =
            pass.paths.iter().map(|path| path.nodes.iter().all(is_punctual)).collect();
        (pass.results("a node gave no result for it"), was_punctual)
    }

    /// Makes rounds of streams, which end by `deadline`. A node that misses one is given up only for
    /// these, since a verdict needs no measurement.
    pub(crate) async fn measure(
        &mut self,
        rounds: Vec<Vec<Probe>>,
        deadline: Instant,
        mut finished: impl FnMut(Vec<ProbeResult>),
    ) {
        let peers = Vec::from_iter(self.nodes.iter().map(|node| node.peer.clone()));
        let whole = std::mem::replace(&mut self.deadline, deadline);
        for round in rounds {
            finished(self.pass(round).await);
        }
        self.deadline = whole;
        self.nodes.iter_mut().zip(peers).for_each(|(node, peer)| node.peer = peer);
    }

    /// What is left of the round, less the time for the orders to go out and the replies to come.
    fn time_to_run(&self, round_trip: Duration) -> Duration {
        (self.deadline - Instant::now())
            .saturating_sub(slack(self.nodes.len()) / 8 + round_trip * 2)
    }

    /// Sends each node that still has a share its order, and takes in the replies.
    async fn step(
        &mut self,
        pass: &mut Pass,
        takes: Duration,
        order: impl Fn(&[Path], &[(ProbeId, usize)]) -> Order,
    ) {
        let Pass { paths, shares, round_trips, took } = pass;
        for share in shares.iter_mut() {
            share.retain(|(id, _)| paths[*id as usize].spoilt.is_none());
        }
        let now = Instant::now();
        let spare = STARVED_NODE.min((self.deadline - now) / 8);
        let deadline = self.deadline.min(now + takes + slack(self.nodes.len()) + spare);
        let session = self.id;
        let nodes = self.nodes.iter_mut().zip(&*shares).zip(round_trips.iter_mut().zip(took));
        let involved = nodes.filter(|((_, share), _)| !share.is_empty());
        let asked = involved.map(|((node, share), (round_trip, took))| {
            let ask = Ask::Probe(order(paths, share));
            async move {
                let sent = Instant::now();
                let answer = async { node.peer.as_ref()?.ask(session, ask, deadline).await }.await;
                *took = answer.as_ref().map(|_| sent.elapsed());
                *round_trip = took.map(|took| round_trip.map_or(took, |best| best.min(took)));
                (node, share, answer)
            }
        });
        for (node, share, answer) in join_all(asked).await {
            let name = &node.inventory.node;
            let failure = match answer {
                Some(Answered::Probed(reply)) => {
                    record(paths, share, name, reply);
                    continue;
                }
                Some(Answered::Declined(why)) => format!("{name} declined: {why}"),
                _ => {
                    release(node, session);
                    node.peer = None;
                    format!("{name} did not answer in time")
                }
            };
            for (id, _) in share {
                paths[*id as usize].spoilt.get_or_insert_with(|| failure.as_str().into());
            }
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if self.has_begun {
            self.nodes.iter().for_each(|node| release(node, self.id));
        }
    }
}

fn release(node: &Node, session: u64) {
    if let Some(peer) = &node.peer {
        peer.send(Request { id: 0, session, ask: Ask::Release });
    }
}

/// A node speaks only for its own ends of its own probes.
fn record(paths: &mut [Path], share: &[(ProbeId, usize)], name: &str, reply: Reply) {
    match reply {
        Reply::Prepared(ends) => {
            let mut ends: HashMap<_, _> = ends.into_iter().collect();
            for &(id, side) in share {
                let path = &mut paths[id as usize];
                match ends.remove(&id).unwrap_or_else(|| Err("no ticket".into())) {
                    Ok(ticket) => path.tickets[side] = Some(ticket),
                    Err(why) => path.spoilt = Some(format!("{name}: {why}").into()),
                }
            }
        }
        Reply::Connected => {}
        Reply::Ran(seen, measured) => {
            let mut measured: HashMap<_, _> = measured.into_iter().collect();
            let mut seen: HashMap<_, _> = seen.into_iter().collect();
            for &(id, side) in share {
                paths[id as usize].seen[side] = seen.remove(&id);
                paths[id as usize].measured[side] = measured.remove(&id);
            }
        }
    }
}

impl Pass {
    fn new(probes: Vec<Probe>, nodes: &[Node]) -> Self {
        let places: HashMap<_, _> =
            nodes.iter().map(|node| &node.inventory.node).zip(0..).collect();
        let path = |probe: Probe| {
            let nodes = probe.ends.each_ref().map(|end| places.get(&end.node).copied());
            Path {
                probe,
                nodes,
                tickets: [None; 2],
                seen: [None, None],
                measured: [None, None],
                spoilt: None,
            }
        };
        let paths: Vec<Path> = probes.into_iter().map(path).collect();
        let mut shares = vec![Vec::new(); nodes.len()];
        for (path, id) in paths.iter().zip(0..) {
            for (side, place) in path.nodes.into_iter().enumerate() {
                if let Some(place) = place {
                    Vec::push(&mut shares[place], (id, side));
                }
            }
        }
        Self { paths, shares, round_trips: vec![None; nodes.len()], took: vec![None; nodes.len()] }
    }

    fn longest_stream(&self) -> Duration {
        let limits = self.paths.iter().flat_map(|path| path.probe.loads).map(|load| match load {
            Some(Load::Stream(stream)) => stream.limit(),
            _ => Duration::ZERO,
        });
        limits.max().unwrap_or_default()
    }

    fn results(self, why_unseen: &str) -> Vec<ProbeResult> {
        let result = |path: Path| {
            let seen = path.seen.map(|seen| match (&path.spoilt, seen) {
                (None, Some(seen)) => seen,
                (Some(why), _) => Observation::NotRun(why.clone()),
                (None, None) => Observation::NotRun(why_unseen.into()),
            });
            ProbeResult { probe: path.probe, seen, measured: path.measured }
        };
        self.paths.into_iter().map(result).collect()
    }
}

#[cfg(test)]
mod tests;
