//! Carries out one pass of probes: prepare, connect, run. All nodes finish a step before the next.

use std::{collections::HashMap, time::Duration};

use futures_util::future::join_all;
use railcheck_api::protocol::{Answered, Ask, Request, new_nonce};
use railcheck_model::{
    Text,
    probe::{Observation, Order, Probe, ProbeId, ProbeResult, Reply, Ticket},
};
use tokio::time::Instant;

use crate::{decide::Node, peer::next_id};

/// How long all nodes get to answer a step, beyond the time that the step itself may take.
pub(crate) fn slack(node_count: usize) -> Duration {
    Duration::from_secs(2) + Duration::from_micros(300) * node_count as u32
}

/// The probes of one round. Dropping it has the nodes close what they opened.
pub(crate) struct Session<'a> {
    id: u64,
    nodes: &'a mut [Node],
    probe_timeout: Duration,
    deadline: Instant,
    has_begun: bool,
}

/// What is known of one probe so far.
struct Path {
    probe: Probe,
    tickets: [Option<Ticket>; 2],
    seen: [Option<Observation>; 2],
    /// Why the probe says nothing, in either direction.
    spoilt: Option<Text>,
}

struct Pass {
    paths: Vec<Path>,
    /// For each node, its probes and which end of each it is.
    shares: Vec<Vec<(ProbeId, usize)>>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(nodes: &'a mut [Node], probe_timeout: Duration, deadline: Instant) -> Self {
        Self { id: next_id(), nodes, probe_timeout, deadline, has_begun: false }
    }

    pub(crate) async fn pass(&mut self, probes: Vec<Probe>) -> Vec<ProbeResult> {
        self.has_begun = true;
        let mut pass = Pass::new(probes, self.nodes);
        let nonce = match new_nonce() {
            Ok(nonce) => nonce,
            Err(error) => return pass.results(&format!("no nonce could be made: {error}")),
        };
        self.step(&mut pass, self.probe_timeout, |paths, share| {
            let end = |&(id, side): &(ProbeId, usize)| {
                (id, paths[id as usize].probe.ends[side].endpoint.clone())
            };
            Order::Prepare { nonce, ends: share.iter().map(end).collect() }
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
        // Half of what is left, so that the answers still come in.
        let deadline = self.probe_timeout.min((self.deadline - Instant::now()) / 2);
        self.step(&mut pass, deadline, |_, _| Order::Run { deadline }).await;
        if deadline < self.probe_timeout {
            pass.discount_timeouts();
        }
        pass.results("a node gave no result for it")
    }

    /// Sends each node that still has a share its order, and takes in the replies.
    async fn step(
        &mut self,
        pass: &mut Pass,
        takes: Duration,
        order: impl Fn(&[Path], &[(ProbeId, usize)]) -> Order,
    ) {
        let Pass { paths, shares } = pass;
        for share in shares.iter_mut() {
            share.retain(|(id, _)| paths[*id as usize].spoilt.is_none());
        }
        let deadline = self.deadline.min(Instant::now() + takes + slack(self.nodes.len()));
        let session = self.id;
        let involved = self.nodes.iter_mut().zip(&*shares).filter(|(_, share)| !share.is_empty());
        let asked = involved.map(|(node, share)| {
            let ask = Ask::Probe(order(paths, share));
            async move {
                let answer = async { node.peer.as_ref()?.ask(session, ask, deadline).await }.await;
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
        Reply::Ran(seen) => {
            let mut seen: HashMap<_, _> = seen.into_iter().collect();
            for &(id, side) in share {
                paths[id as usize].seen[side] = seen.remove(&id);
            }
        }
    }
}

impl Pass {
    fn new(probes: Vec<Probe>, nodes: &[Node]) -> Self {
        let places: HashMap<_, _> = nodes.iter().map(|it| &it.inventory.node).zip(0..).collect();
        let mut shares = vec![Vec::new(); nodes.len()];
        for (probe, id) in probes.iter().zip(0..) {
            for (side, end) in probe.ends.iter().enumerate() {
                if let Some(&place) = places.get(&end.node) {
                    Vec::push(&mut shares[place], (id, side));
                }
            }
        }
        let path = |probe| Path { probe, tickets: [None; 2], seen: [None, None], spoilt: None };
        Self { paths: probes.into_iter().map(path).collect(), shares }
    }

    /// Silence proves nothing when the probe was not given its full time.
    fn discount_timeouts(&mut self) {
        for seen in self.paths.iter_mut().flat_map(|path| path.seen.iter_mut().flatten()) {
            if matches!(seen, Observation::TimedOut | Observation::LargePacketsLost) {
                *seen = Observation::NotRun("the job's --timeout cut it short".into());
            }
        }
    }

    fn results(self, why_unseen: &str) -> Vec<ProbeResult> {
        let result = |path: Path| {
            let seen = path.seen.map(|seen| match (&path.spoilt, seen) {
                (None, Some(seen)) => seen,
                (Some(why), _) => Observation::NotRun(why.clone()),
                (None, None) => Observation::NotRun(why_unseen.into()),
            });
            ProbeResult { probe: path.probe, seen }
        };
        self.paths.into_iter().map(result).collect()
    }
}
