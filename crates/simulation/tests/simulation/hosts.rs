//! The simulated hosts, each running the product's own code.

use std::{io, sync::Arc, time::Duration};

use fastrand::Rng;
use railcheck_agent::{Fallback, Source, join_with_fallback};
use railcheck_api::{
    Address, DEFAULT_PORT, Dial, Io, async_trait,
    client::{Client, Pace},
    protocol::{Check, Joining},
};
use railcheck_coordinator::{Access, Embedded, Service};
use railcheck_launcher::{Flags, Identity, Surroundings, identify};
use railcheck_model::{Interface, InterfaceKind, Inventory, Policy, ProbeMode};
use tokio::time::sleep;
use turmoil::{Sim, net};

use crate::world::{Call, Link, World, now};

pub(crate) const JOB_SIZE: u32 = 3;

pub(crate) struct Hosts {
    pub(crate) world: Arc<World>,
    pub(crate) coordinators: usize,
    /// The hosts that are not coordinators.
    pub(crate) others: Vec<String>,
    /// Every node comes once and in time.
    pub(crate) is_sound: bool,
}

impl Hosts {
    pub(crate) fn assemble(sim: &mut Sim, chance: &mut Rng) -> Self {
        let coordinators = chance.usize(1..=2);
        let mut hosts =
            Self { world: Arc::default(), coordinators, others: Vec::new(), is_sound: true };
        for index in 0..coordinators {
            let world = hosts.world.clone();
            sim.host(format!("c{index}"), move || coordinate(world.clone(), index));
        }
        match chance.u8(0..5) {
            0 => hosts.add_fleet(sim, chance),
            1 => hosts.add_jobs_of_one_user(sim, chance),
            _ => hosts.add_job(sim, chance),
        }
        hosts
    }

    fn add_job(&mut self, sim: &mut Sim, chance: &mut Rng) {
        let runs = chance.u32(1..=2);
        let mut ranks: Vec<_> = (0..JOB_SIZE).collect();
        match chance.u8(0..8) {
            0 => ranks.push(chance.u32(0..JOB_SIZE)),
            1 => ranks.truncate(2),
            _ => {}
        }
        self.is_sound = ranks.len() == JOB_SIZE as usize;
        // A long wait for the last node makes the others' inventories old.
        let (spread, timeout) = if chance.u8(0..6) == 0 { (28_000, 40) } else { (2000, 8) };
        for (place, rank) in ranks.into_iter().enumerate() {
            let delay = Duration::from_millis(chance.u64(0..spread));
            let timeout = Duration::from_secs(timeout + chance.u64(0..3));
            self.add_caller(
                sim,
                format!("node{place}"),
                Pace::JOB,
                move |world, client| async move {
                    sleep(delay.saturating_sub(now())).await;
                    for _ in 0..runs {
                        join(&world, &client, rank, timeout).await;
                    }
                },
            );
        }
    }

    /// torchruns on one port. The second differs from the first only in its head, and the third
    /// only in its Slurm job.
    fn add_jobs_of_one_user(&mut self, sim: &mut Sim, chance: &mut Rng) {
        for (job, (head, slurm_job)) in
            [("h1", "7"), ("h3", "7"), ("h1", "8")].into_iter().enumerate()
        {
            let identity = move |rank| torchrun_identity(head, slurm_job, rank);
            sim.host(format!("own{job}"), move || coordinate_one_job(identity(0)));
            // A short one makes the two coordinators race.
            let fallback_delay = Duration::from_millis(chance.choice([0, 300, 3000]).unwrap());
            for rank in 0..JOB_SIZE {
                let start = Duration::from_millis(chance.u64(0..2000));
                let host = format!("job{job}node{rank}");
                self.add_caller(sim, host, Pace::JOB, move |world, client| async move {
                    sleep(start.saturating_sub(now())).await;
                    join_either(&world, &client, job, identity(rank), fallback_delay).await;
                });
            }
        }
    }

    fn add_fleet(&mut self, sim: &mut Sim, chance: &mut Rng) {
        for rank in 0..2 {
            let coordinators = self.coordinators;
            self.others.push(format!("agent{rank}"));
            sim.host(format!("agent{rank}"), move || {
                publish(client(coordinators, Pace::AGENT), rank)
            });
        }
        let pauses = [0; 3].map(|_| Duration::from_millis(chance.u64(0..12_000)));
        self.add_caller(sim, "launcher".into(), Pace::JOB, move |world, client| async move {
            for pause in pauses {
                sleep(pause).await;
                check(&world, &client).await;
            }
        });
    }

    /// A host that keeps the simulation going until `calls` has ended. A crash starts it afresh.
    fn add_caller<Calls: Future<Output = ()> + 'static>(
        &mut self,
        sim: &mut Sim,
        host: String,
        pace: Pace,
        calls: impl Fn(Arc<World>, Client) -> Calls + 'static,
    ) {
        let (world, coordinators) = (self.world.clone(), self.coordinators);
        let pace = if coordinators > 1 { Pace::JOB_WITH_STANDBYS } else { pace };
        world.state().busy.insert(host.clone());
        self.others.push(host.clone());
        sim.host(host.clone(), move || {
            let calling = calls(world.clone(), client(coordinators, pace));
            let (world, host) = (world.clone(), host.clone());
            async move {
                world.state().busy.insert(host.clone());
                calling.await;
                world.state().busy.remove(&host);
                std::future::pending().await
            }
        });
    }
}

struct Simulated;

#[async_trait]
impl Dial for Simulated {
    async fn dial(&self, address: &Address) -> io::Result<Box<dyn Io>> {
        Ok(Box::new(net::TcpStream::connect((address.host.as_str(), address.port())).await?))
    }
}

fn client(coordinators: usize, pace: Pace) -> Client {
    let addresses = (0..coordinators).map(|index| format!("c{index}").parse().unwrap());
    Client::new(addresses.collect(), Arc::new(Simulated), pace)
}

/// It learns late that it has lost the lead, so for a while two coordinators act.
async fn coordinate(world: Arc<World>, index: usize) -> turmoil::Result {
    let listener = net::TcpListener::bind(("0.0.0.0", DEFAULT_PORT)).await?;
    let service = Service::new(Access::Open).await;
    let elected = service.clone();
    tokio::spawn(async move {
        let mut leads = false;
        loop {
            let holds_key = world.state().leader == index;
            match (leads, holds_key) {
                (false, true) => {
                    elected.lead(Arc::new(Link { world: world.clone(), coordinator: index })).await
                }
                (true, false) => elected.stand_by().await,
                _ => {}
            }
            leads = holds_key;
            sleep(Duration::from_millis(fastrand::u64(1..if leads { 3000 } else { 500 }))).await;
        }
    });
    loop {
        tokio::spawn(service.clone().serve(listener.accept().await?.0));
    }
}

async fn coordinate_one_job(identity: Identity) -> turmoil::Result {
    let listener = net::TcpListener::bind(("0.0.0.0", DEFAULT_PORT)).await?;
    let coordinator = Embedded::new(identity.job).await;
    loop {
        let (coordinator, stream) = (coordinator.clone(), listener.accept().await?.0);
        tokio::spawn(async move { coordinator.serve(stream).await });
    }
}

fn torchrun_identity(head: &str, slurm_job: &str, rank: u32) -> Identity {
    let command = format!("torchrun --nnodes={JOB_SIZE} --node-rank={rank} --master-addr={head} t");
    let around = Surroundings {
        variables: [("SLURM_JOB_ID".into(), slurm_job.into())].into(),
        command: command.split(' ').map(Into::into).collect(),
        ..Surroundings::default()
    };
    identify(&around, &Flags { has_coordinator: true, ..Flags::default() }).unwrap()
}

/// A live node whose interface is named after the time at which it was read, in milliseconds.
fn source(rank: u32) -> Arc<Source> {
    // Discovery runs on another thread, where only the runtime's clock can be had.
    let (born, birth) = (tokio::time::Instant::now(), now());
    Source::live(move || Inventory {
        format: 1,
        node: format!("n{rank}").into(),
        interfaces: vec![Interface {
            name: format!("t{}", (birth + born.elapsed()).as_millis()).into(),
            kind: InterfaceKind::Ethernet,
            up: true,
            mtu: 1500,
            speed_mbps: None,
            addresses: vec![format!("10.0.0.{}/24", rank + 1).parse().unwrap()],
            ..Interface::default()
        }],
        routes: Vec::new(),
        rdma: Vec::new(),
        gaps: Vec::new(),
        context: Default::default(),
    })
}

/// Probes would need real sockets.
fn policy() -> Policy {
    Policy { probe: ProbeMode::Off, ..Policy::default() }
}

async fn publish(client: Client, rank: u32) -> turmoil::Result {
    let source = source(rank);
    let watched = source.clone();
    tokio::spawn(async move {
        loop {
            sleep(Duration::from_secs(1)).await;
            watched.refresh().await;
        }
    });
    Err(railcheck_agent::publish(&client, &source, fastrand::u128(..)).await.into())
}

async fn join(world: &World, client: &Client, rank: u32, timeout: Duration) {
    let (nonce, deadline) = (fastrand::u128(..), now() + timeout);
    let source = source(rank);
    let joining = Joining {
        node_count: Some(JOB_SIZE),
        node_rank: Some(rank),
        policy: policy(),
        timeout,
        ..source.joining("job".into(), nonce)
    };
    let joined = railcheck_agent::join(client, &source, joining, None, drop).await;
    let result = joined.as_ref().map(|given| given.0.outcome.clone()).map_err(ToString::to_string);
    let node = Some(format!("n{rank}").into());
    world.state().calls.push(Call {
        nonce,
        node,
        is_embedded: false,
        deadline,
        ended: now(),
        result,
    });
    if let Ok((_, receipt)) = joined {
        receipt.acknowledge(false).await;
    }
    client.hang_up();
}

async fn join_either(
    world: &World,
    site: &Client,
    job: usize,
    identity: Identity,
    delay: Duration,
) {
    let (nonce, timeout) = (fastrand::u128(..), Duration::from_secs(10));
    let (deadline, source) = (now() + timeout, source(identity.node_rank.unwrap()));
    world.state().jobs.insert(nonce, job);
    let Identity { node_count, node_rank, .. } = identity;
    let joining = |id| Joining {
        node_count,
        node_rank,
        policy: policy(),
        timeout,
        ..source.joining(id, nonce)
    };
    let own = vec![format!("own{job}").parse().unwrap()];
    let connect =
        async { (Client::new(own, Arc::new(Simulated), Pace::JOB), joining(identity.job)) };
    let (at_site, fallback) = (joining(identity.site_job), Fallback { connect, delay });
    let met = join_with_fallback(site, &source, at_site, None, fallback, drop).await;
    let is_embedded = met.as_ref().is_ok_and(|met| met.is_embedded);
    let result = met.map(|met| met.verdict.outcome).map_err(|error| error.to_string());
    let node = Some(source.latest().inventory.node.clone());
    world.state().calls.push(Call { nonce, node, is_embedded, deadline, ended: now(), result });
    site.hang_up();
}

async fn check(world: &World, client: &Client) {
    let (nonce, timeout) = (fastrand::u128(..), Duration::from_secs(8));
    let (nodes, job, deadline) = ("n[0-1]".into(), Some("job".into()), now() + timeout);
    let check =
        Check { nodes, policy: policy(), job, nonce: Some(nonce), timeout, ..Check::default() };
    let result = client.check(&check).await.map_err(|error| error.to_string());
    world.state().calls.push(Call {
        nonce,
        node: None,
        is_embedded: false,
        deadline,
        ended: now(),
        result,
    });
}
