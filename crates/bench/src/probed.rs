//! An agent that answers probes at once, with what a made-up network would have shown.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, anyhow, bail};
use railcheck_api::{
    client::Client,
    protocol::{
        Abilities, Answer, Answered, Ask, FromAgent, Hello, Publication, ToAgent, new_nonce,
    },
};
use railcheck_model::{
    Inventory, Rate,
    probe::{Endpoint, Observation, Order, ProbeId, Reply, Ticket},
    speed::{Measurement, Throughput},
};
use tokio::time::{Instant, sleep_until};

use crate::{cluster::is_dead, load::PATIENCE};

/// Serves one stream.
pub(crate) async fn attend(client: Client, node: Inventory) -> Result<()> {
    let (published, instance) = (Publication::new(Arc::new(node)), new_nonce()?);
    let hello = || Hello {
        instance,
        inventory: published.clone(),
        abilities: Abilities::of_this_build(false),
    };
    let (mut conversation, first) = client.connect_agent(&hello, Instant::now() + PATIENCE).await?;
    let ToAgent::Lease(lease) = first else { bail!("no lease came") };
    let mut next_beat = Instant::now() + lease.heartbeat.mul_f64(fastrand::f64());
    let mut pass = Pass::default();
    loop {
        let message = tokio::select! {
            message = conversation.receive() => message.map_err(|fault| anyhow!("{fault}"))?,
            () = sleep_until(next_beat) => {
                conversation.send(FromAgent::Heartbeat { digest: published.digest });
                next_beat = Instant::now() + lease.heartbeat;
                continue;
            }
        };
        let ToAgent::Request(request) = message else { continue };
        let result = match request.ask {
            Ask::Refresh => Answered::Refreshed(published.clone()),
            Ask::Probe(order) => Answered::Probed(pass.execute(order)),
            Ask::Release | Ask::Unknown => continue,
        };
        conversation.send(FromAgent::Answer(Answer { id: request.id, result }));
    }
}

#[derive(Default)]
struct Pass {
    /// For each probe, whether its path works.
    works: HashMap<ProbeId, bool>,
    timed: Vec<ProbeId>,
}

impl Pass {
    fn execute(&mut self, order: Order) -> Reply {
        let is_alive = |end: &Endpoint| !matches!(end, Endpoint::Rdma(end) if is_dead(end.gid));
        match order {
            Order::Prepare { ends, transfers, .. } => {
                self.works = ends.iter().map(|(id, end)| (*id, is_alive(end))).collect();
                self.timed =
                    transfers.iter().filter(|own| own.sends).map(|own| own.probe).collect();
                let ticket = |(id, end)| match end {
                    Endpoint::Tcp(_) => (id, Ok(Ticket::Tcp { port: 1 })),
                    Endpoint::Rdma(_) => {
                        (id, Ok(Ticket::Rdma { queue_pair: id, sequence: 1, buffer: None }))
                    }
                };
                Reply::Prepared(ends.into_iter().map(ticket).collect())
            }
            Order::Connect { peers } => {
                for (id, peer, _) in peers {
                    self.works.entry(id).and_modify(|works| *works &= is_alive(&peer));
                }
                Reply::Connected
            }
            Order::Run { .. } => {
                let Self { works, timed } = std::mem::take(self);
                let rate = Rate { mbps: 400_000 };
                let made =
                    Measurement::Made(Throughput { rate, peak: rate, ..Throughput::default() });
                let measured =
                    timed.into_iter().filter(|id| works[id]).map(|id| (id, made.clone()));
                let seen = |(&id, &works)| {
                    (id, if works { Observation::Passed } else { Observation::TimedOut })
                };
                Reply::Ran(works.iter().map(seen).collect(), measured.collect())
            }
        }
    }
}
