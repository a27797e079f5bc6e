//! The agents that are connected, and their leased inventories.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::IpAddr,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use futures_util::StreamExt;
use itertools::{Either, Itertools};
use railcheck_api::{
    Status,
    client::Pace,
    protocol::{
        Answered, Ask, FromAgent, Hello, Lease, Nonce, Publication, Request, ToAgent,
        limits::PROBE_SESSIONS,
    },
    server::Inbox,
};
use railcheck_model::{Inventory, Text, limits};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};

use crate::{
    HEARTBEAT, LEASE,
    decide::Node,
    locked,
    overview::KnownNodes,
    peer::{Outbox, Peer},
    quota::{Permit, Quota},
    store::{Store, StoreError},
    surveyed::Surveyed,
};

/// How long an agent whose stream has ended is expected back, as after its own restart.
const RETURN: Duration = Duration::from_secs(3);
/// By this long after the start, an agent that was trying to connect has tried again.
const REDIAL: Duration = Pace::AGENT.slowest_retry.saturating_add(Duration::from_secs(1));
const STORE_RETRY: Duration = Duration::from_secs(5);
const TIME_FOR_LAST_SAVE: Duration = Duration::from_secs(2);

pub(crate) struct Registry {
    agents: Mutex<HashMap<Text, Entry>>,
    began: Instant,
    pub(crate) known: KnownNodes,
    /// How many nodes the store held, once it has been read.
    restored: OnceLock<usize>,
}

enum Entry {
    Connected(Agent),
    /// With the time until which it is expected back.
    Left(Instant),
}

struct Agent {
    instance: Nonce,
    inventory: Arc<Surveyed>,
    digest: u64,
    confirmed: Instant,
    peer: Arc<Peer>,
    can_probe: bool,
    probe_sessions: Quota,
    bandwidth_test: Quota,
}

pub(crate) struct Absence {
    pub(crate) was_seen: bool,
    /// Until then it may be on its way back.
    pub(crate) expected_until: Instant,
}

/// An agent's hold on its entry, for as long as its stream lasts.
struct Registration<'a> {
    registry: &'a Registry,
    node: Text,
    peer: Arc<Peer>,
}

impl Registry {
    pub(crate) fn new() -> Self {
        Self {
            agents: Mutex::default(),
            began: Instant::now(),
            known: KnownNodes::default(),
            restored: OnceLock::new(),
        }
    }

    /// Reads the nodes that earlier leaders knew, then stores each change, for as long as it is polled.
    pub(crate) async fn keep_in(&self, store: &dyn Store) -> Infallible {
        let stored = loop {
            match store.nodes().await {
                Ok(stored) => break stored,
                Err(error) => tracing::warn!("cannot read the stored nodes: {error}"),
            }
            sleep(STORE_RETRY).await;
        };
        let count = stored.len();
        for node in stored {
            let until = self.began + if node.is_connected { LEASE } else { REDIAL };
            let mut agents = locked(&self.agents);
            agents.entry(node.inventory.node.clone()).or_insert(Entry::Left(until));
            self.known.restore(node);
        }
        self.restored.get_or_init(|| count);
        loop {
            self.known.needs_saving.notified().await;
            if let Err(error) = self.known.save(store).await {
                tracing::warn!("cannot store the nodes' changes yet: {error}");
                sleep(STORE_RETRY).await;
            }
        }
    }

    /// Stores the last changes. The streams that end after this are not agents that left.
    pub(crate) async fn close(&self, store: &dyn Store) {
        self.known.close();
        // Until the store has been read, a save would write over each node's history.
        if store.leads() && self.restored.get().is_some() {
            let saved = timeout(TIME_FOR_LAST_SAVE, self.known.save(store)).await;
            let late = |_| Err(StoreError::Unavailable("the store is too slow".into()));
            if let Err(error) = saved.unwrap_or_else(late) {
                tracing::warn!("cannot store the nodes' last changes: {error}");
            }
        }
    }

    /// Just after a start, the agents that happen to be connected are not the fleet.
    pub(crate) async fn wait_for_returning_agents(&self) -> Result<(), Status> {
        let are_all_back = || {
            self.restored.get().is_some_and(|&count| count > 0)
                && locked(&self.agents).values().all(|entry| matches!(entry, Entry::Connected(_)))
        };
        while self.began.elapsed() < REDIAL && !are_all_back() {
            sleep(Duration::from_millis(50)).await;
        }
        let unread = || Status::unavailable("the coordinator has yet to read its stored nodes");
        self.restored.get().map(drop).ok_or_else(unread)
    }

    /// Drops nodes that have been taken away. If one has an agent, none is dropped.
    pub(crate) fn forget(&self, names: &[Text]) -> Result<(), Status> {
        let mut agents = locked(&self.agents);
        let is_live = |name: &&Text| matches!(agents.get(*name), Some(Entry::Connected(_)));
        if let Some(live) = names.iter().find(is_live) {
            return Err(Status::invalid_argument(format!(
                "{live} has a live agent; stop it first"
            )));
        }
        for name in names {
            agents.remove(name);
            self.known.forget(name);
        }
        Ok(())
    }

    pub(crate) fn look_up<'a>(
        &self,
        names: impl Iterator<Item = &'a Text>,
    ) -> Vec<Result<Node, Absence>> {
        let (agents, now) = (locked(&self.agents), Instant::now());
        let look_up = |name| match agents.get(name) {
            Some(Entry::Connected(agent)) if now < agent.confirmed + LEASE => Ok(Node {
                inventory: agent.inventory.clone(),
                peer: Some(agent.peer.clone()),
                can_probe: agent.can_probe,
            }),
            Some(Entry::Connected(_)) => Err(Absence { was_seen: true, expected_until: now }),
            Some(Entry::Left(until)) => Err(Absence { was_seen: true, expected_until: *until }),
            None => Err(Absence { was_seen: false, expected_until: self.began + LEASE }),
        };
        names.map(look_up).collect()
    }

    /// A place among each agent's probe sessions, or a node that has none for this user. A check
    /// that `measures` needs each node to itself among such checks.
    pub(crate) fn reserve_probes(
        &self,
        user: &Text,
        nodes: &[Node],
        measures: bool,
    ) -> Result<Vec<Permit>, Text> {
        let agents = locked(&self.agents);
        let names = nodes.iter().map(|node| &node.inventory.node);
        let reserve =
            |name: &Text| match agents.get(name)? {
                Entry::Connected(agent) => {
                    let quotas = [(&agent.probe_sessions, PROBE_SESSIONS)]
                        .into_iter()
                        .chain(measures.then_some((&agent.bandwidth_test, 1)));
                    let name = name.clone();
                    Some(quotas.map(move |(quota, limit)| {
                        quota.take(user, limit).ok_or_else(|| name.clone())
                    }))
                }
                Entry::Left(_) => None,
            };
        names.filter_map(reserve).flatten().collect()
    }

    /// A node with an agent whose name differs from `name` only in case, domain or `:SLOTS`.
    pub(crate) fn similar_name(&self, name: &str) -> Option<Text> {
        fn stem(name: &str) -> &str {
            let is_address = name.parse::<IpAddr>().is_ok();
            name.split(['.', ':']).next().filter(|_| !is_address).unwrap_or(name)
        }
        let (agents, wanted) = (locked(&self.agents), stem(name));
        agents.keys().filter(|known| stem(known).eq_ignore_ascii_case(wanted)).min().cloned()
    }

    /// The inventories of the live nodes, and the names of the others that were ever seen. One
    /// that is expected back counts as live, so that a restart gets no node drained.
    pub(crate) fn live_and_absent(&self) -> (Vec<Arc<Inventory>>, Vec<Text>) {
        let (agents, now) = (locked(&self.agents), Instant::now());
        let by_state = |inventory: Arc<Inventory>| match agents.get(&inventory.node) {
            Some(Entry::Connected(agent)) if now < agent.confirmed + LEASE => {
                Either::Left(inventory)
            }
            Some(Entry::Left(until)) if now < *until => Either::Left(inventory),
            _ => Either::Right(inventory.node.clone()),
        };
        self.known.inventories().into_iter().partition_map(by_state)
    }

    /// Serves one agent until its stream ends or its lease runs out.
    pub(crate) async fn serve_agent(
        &self,
        hello: Hello,
        mut inbox: Inbox<FromAgent>,
        outbox: mpsc::Sender<ToAgent>,
    ) -> Result<(), Status> {
        let registration = self.register(hello, Peer::new(Outbox::Agent(outbox.clone())))?;
        let renewed = ToAgent::Lease(Lease { heartbeat: HEARTBEAT, lease: LEASE });
        let _ = outbox.try_send(renewed.clone());
        loop {
            let Ok(next) = timeout(LEASE, inbox.next()).await else {
                tracing::warn!(node = %registration.node, "an agent's lease ran out");
                return Err(Status::unavailable("the lease ran out"));
            };
            match next.transpose()? {
                None => return Ok(()),
                Some(FromAgent::Hello(_)) => {
                    return Err(Status::invalid_argument("hello may come only once"));
                }
                Some(FromAgent::Heartbeat { digest }) => {
                    registration.heartbeat(digest)?;
                    let _ = outbox.try_send(renewed.clone());
                }
                Some(FromAgent::Inventory(mut publication)) => {
                    registration.publish(&mut publication)?
                }
                Some(FromAgent::Answer(mut answer)) => {
                    if let Answered::Refreshed(publication) = &mut answer.result {
                        registration.publish(publication)?;
                    }
                    registration.peer.answered(answer);
                }
            }
        }
    }

    fn register(&self, hello: Hello, peer: Arc<Peer>) -> Result<Registration<'_>, Status> {
        let node = hello.inventory.inventory.node.clone();
        let inventory = Surveyed::new(hello.inventory.inventory);
        let (mut agents, now) = (locked(&self.agents), Instant::now());
        if let Some(Entry::Connected(holder)) = agents.get(&node)
            && holder.instance != hello.instance
            && now < holder.confirmed + LEASE
        {
            return Err(Status::already_exists(format!("another agent is running as {node}")));
        }
        if agents.len() >= limits::NODES {
            let left = agents.extract_if(|_, entry| matches!(entry, Entry::Left(_)));
            left.for_each(|(name, _)| self.known.forget(&name));
        }
        self.known.observe(inventory.shared());
        let agent = Agent {
            instance: hello.instance,
            inventory,
            digest: hello.inventory.digest,
            confirmed: now,
            peer: peer.clone(),
            can_probe: hello.abilities.probes && hello.abilities.refreshes,
            probe_sessions: Quota::default(),
            bandwidth_test: Quota::default(),
        };
        agents.insert(node.clone(), Entry::Connected(agent));
        tracing::debug!(%node, "an agent connected");
        Ok(Registration { registry: self, node, peer })
    }
}

impl Registration<'_> {
    fn with_agent<T>(&self, change: impl FnOnce(&mut Agent) -> T) -> Result<T, Status> {
        match locked(&self.registry.agents).get_mut(&self.node) {
            Some(Entry::Connected(agent)) if Arc::ptr_eq(&agent.peer, &self.peer) => {
                Ok(change(agent))
            }
            _ => Err(Status::unavailable("this agent has connected again")),
        }
    }

    fn heartbeat(&self, digest: u64) -> Result<(), Status> {
        self.with_agent(|agent| {
            if agent.digest == digest {
                agent.confirmed = Instant::now();
            } else {
                agent.peer.send(Request { id: 0, session: 0, ask: Ask::Refresh });
            }
        })
    }

    /// Puts the copy that is held in the place of one that is the same.
    fn publish(&self, publication: &mut Publication) -> Result<(), Status> {
        if publication.inventory.node != self.node {
            let node = &self.node;
            return Err(Status::permission_denied(format!("{node} may speak only for itself")));
        }
        let mut inventory = self.with_agent(|agent| agent.inventory.clone())?;
        inventory.update(publication.inventory.clone());
        publication.inventory = inventory.shared().clone();
        self.with_agent(|agent| {
            if agent.digest != publication.digest {
                tracing::info!(node = %self.node, "an inventory changed");
                self.registry.known.observe(&publication.inventory);
            }
            (agent.inventory, agent.digest) = (inventory, publication.digest);
            agent.confirmed = Instant::now();
        })
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.peer.hang_up();
        if let Some(entry) = locked(&self.registry.agents).get_mut(&self.node)
            && matches!(entry, Entry::Connected(agent) if Arc::ptr_eq(&agent.peer, &self.peer))
        {
            *entry = Entry::Left(Instant::now() + RETURN);
            self.registry.known.disconnect(&self.node);
            tracing::debug!(node = %self.node, "an agent left");
        }
    }
}
