//! Simulated nodes and launchers, each on a real gRPC connection of its own.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use railcheck_agent::{Source, publish};
use railcheck_api::{
    Address, Dial, Tcp,
    client::{Client, Joined, Pace},
    protocol::{Abilities, Check, FromMember, Joining, PROBE_TIMEOUT, ToMember, new_nonce},
    tls::{Identity, Tls},
};
use railcheck_model::{Inventory, Policy, ProbeMode, Verdict};
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::Instant};

use crate::{
    cluster::{self, Shape},
    probed,
};

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// A fleet that is never stopped still ends.
const FLEET_LIFETIME: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub(crate) struct Target {
    #[arg(long, default_value = "127.0.0.1")]
    coordinator: Address,
    /// Use TLS, with what `railcheck certs` wrote to this folder
    #[arg(long)]
    certs: Option<PathBuf>,
    #[arg(long)]
    token_file: Option<PathBuf>,
}

impl Target {
    fn connect(&self, pace: Pace, node: Option<&str>) -> Result<Client> {
        ensure!(self.coordinator.is_loopback(), "load goes to loopback only");
        let dial: Arc<dyn Dial> = match &self.certs {
            Some(folder) => {
                let file = |node, kind| folder.join(format!("nodes/{node}.{kind}"));
                let identity = node.map(|node| Identity {
                    certificate: file(node, "pem"),
                    key: file(node, "key"),
                });
                Arc::new(Tls::new(folder.join("ca.pem"), identity)?)
            }
            None => Arc::new(Tcp),
        };
        Ok(Client::new(vec![self.coordinator.clone()], dial, pace))
    }

    fn user(&self) -> Result<Client> {
        let token = self.token_file.as_ref().map(std::fs::read_to_string).transpose()?;
        let credential = token.map(|token| Box::new(format!("Bearer {}", token.trim())) as _);
        Ok(self.connect(Pace::JOB, None)?.with_credential(credential))
    }
}

/// Agents that connect to the coordinator, and come back to it, as real ones do.
pub(crate) async fn fleet(target: &Target, count: u32) -> Result<Value> {
    for node in cluster::nodes(count, Shape::Healthy)? {
        let (client, instance) = (target.connect(Pace::AGENT, Some(&node.node))?, new_nonce()?);
        tokio::spawn(async move { publish(&client, &Source::saved(node), instance).await });
    }
    tokio::time::sleep(FLEET_LIFETIME).await;
    Ok(json!({}))
}

/// Agents that answer probes. Fails if any loses the coordinator.
pub(crate) async fn probed_fleet(target: &Target, count: u32) -> Result<Value> {
    let mut agents = JoinSet::new();
    for node in cluster::nodes(count, Shape::Healthy)? {
        agents.spawn(probed::attend(target.connect(Pace::AGENT, Some(&node.node))?, node));
    }
    if let Ok(Some(ended)) = tokio::time::timeout(FLEET_LIFETIME, agents.join_next()).await {
        ended??;
    }
    Ok(json!({}))
}

/// Times rounds in which every node publishes and gets its plan. A first one makes the connections.
pub(crate) async fn rounds(target: &Target, count: u32, repeats: u32) -> Result<Value> {
    let member = |node| Ok((Arc::new(target.user()?), Arc::new(node)));
    let members = cluster::nodes(count, Shape::Healthy)?
        .into_iter()
        .map(member)
        .collect::<Result<Vec<_>>>()?;
    let mut seconds = Vec::new();
    for _ in 0..=repeats {
        let job = format!("bench-{:x}", new_nonce()?);
        let started = Instant::now();
        let joins = members.iter().map(|(client, node)| {
            tokio::spawn(join(client.clone(), node.clone(), job.clone(), count))
        });
        let joined = try_join_all(joins).await?.into_iter().collect::<Result<Vec<_>>>()?;
        seconds.push(started.elapsed().as_secs_f64());
        for Joined { mut conversation, .. } in joined {
            conversation.send(FromMember::Acknowledge { wait_for_all: false });
            let _ = tokio::time::timeout(PATIENCE, conversation.receive()).await?;
        }
    }
    Ok(json!({"seconds": seconds[1..]}))
}

async fn join(
    client: Arc<Client>,
    inventory: Arc<Inventory>,
    job: String,
    count: u32,
) -> Result<Joined> {
    let joining = Joining {
        node_count: Some(count),
        policy: without_probes(),
        ..Joining::new(job.into(), new_nonce()?, inventory, Abilities::of_this_build(true))
    };
    let deadline = Instant::now() + PATIENCE;
    let mut joined = client.join(&joining, deadline, deadline, &AtomicBool::new(false)).await?;
    loop {
        if let ToMember::Verdict(verdict) = &joined.first {
            ensure!(verdict.outcome.verdict == Verdict::Agreed, "the round was refused");
            return Ok(joined);
        }
        let next = tokio::time::timeout_at(deadline, joined.conversation.receive()).await?;
        joined.first = next.map_err(|fault| anyhow::anyhow!("{fault}"))?;
    }
}

/// Checks of 8 nodes each, back to back on `connections` connections, all over a fleet.
pub(crate) async fn checks(
    target: &Target,
    fleet: u32,
    connections: u32,
    calls: u32,
) -> Result<Value> {
    let started = Instant::now();
    let launcher = |own: u32| {
        let client = target.user()?;
        anyhow::Ok(tokio::spawn(async move {
            let mut latencies = Vec::new();
            for call in (own..calls).step_by(connections as usize) {
                let first = call % (fleet / 8) * 8;
                let nodes = format!("gpu[{first:06}-{:06}]", first + 7);
                let check = Check {
                    nodes,
                    policy: without_probes(),
                    timeout: PATIENCE,
                    probe_timeout: PROBE_TIMEOUT,
                    ..Check::default()
                };
                let asked = Instant::now();
                ensure!(
                    client.check(&check).await?.verdict == Verdict::Agreed,
                    "a check was refused"
                );
                latencies.push(asked.elapsed());
            }
            Ok(latencies)
        }))
    };
    let launchers = (0..connections).map(launcher).collect::<Result<Vec<_>>>()?;
    let mut latencies =
        try_join_all(launchers).await?.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let rate = f64::from(calls) / started.elapsed().as_secs_f64();
    latencies.sort();
    let p99 = latencies.get(latencies.len() * 99 / 100).context("no call was made")?;
    Ok(json!({"rate": rate, "p99": p99.as_secs_f64()}))
}

fn without_probes() -> Policy {
    Policy { probe: ProbeMode::Off, ..Policy::default() }
}
