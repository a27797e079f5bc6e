//! Routes each call to the leader's state, on behalf of an admitted caller.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use railcheck_api::{
    Io, Status, async_trait,
    history::{PastRound, RoundQuery, RoundSummary},
    protocol::{Check, FromAgent, FromMember, ToAgent, ToMember},
    server::{Handler, Inbox, Server},
};
use railcheck_model::{Fleet, Inventory, Outcome, speed::Measuring};
use tokio::sync::{mpsc, watch};

use crate::{
    Standard,
    access::{Access, Caller, Security},
    check, expand_nodes,
    overview::{self, FleetCache},
    registry::Registry,
    rendezvous::Rendezvous,
    sessions::Sessions,
    store::{self, Store},
};

const TIME_FOR_FIRST_MESSAGE: Duration = Duration::from_secs(30);

pub struct Service {
    server: Server,
    pub(crate) access: Access,
    standard: Arc<Standard>,
    leader: watch::Sender<Option<Arc<Leader>>>,
}

pub(crate) struct Leader {
    pub(crate) registry: Registry,
    pub(crate) standard: Arc<Standard>,
    fleet_cache: FleetCache,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) store: Arc<dyn Store>,
}

impl Leader {
    pub(crate) async fn fleet(&self) -> Result<Arc<Fleet>, Status> {
        self.fleet_cache.fleet(&self.registry, &self.standard).await
    }
}

impl Service {
    /// A standby, until [`Self::lead`].
    pub async fn new(access: Access) -> Arc<Self> {
        Self::with_standard(access, Standard::default()).await
    }

    pub async fn with_standard(access: Access, standard: Standard) -> Arc<Self> {
        let (standard, leader) = (standard.into(), watch::Sender::new(None));
        let service = Self { server: Server::default(), access, standard, leader };
        service.stand_by().await;
        Arc::new(service)
    }

    /// Begins to lead, with no agents and no open rounds.
    pub async fn lead(&self, store: Arc<dyn Store>) {
        self.lead_with(Rendezvous::default(), store).await;
    }

    pub(crate) async fn lead_with(
        &self,
        machine: Rendezvous,
        store: Arc<dyn Store>,
    ) -> Arc<Sessions> {
        let sessions = Sessions::start(machine, store.clone());
        let leader = Leader {
            registry: Registry::new(),
            standard: self.standard.clone(),
            fleet_cache: FleetCache::default(),
            sessions: sessions.clone(),
            store,
        };
        let leader = Arc::new(leader);
        self.leader.send_replace(Some(leader.clone()));
        let mut leaders = self.leader.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                _ = leaders.changed() => {}
                never = leader.registry.keep_in(&*leader.store) => match never {},
            }
        });
        self.server.set_serving(true).await;
        sessions
    }

    /// Stops leading and ends every call, so that callers look for the next leader.
    pub async fn stand_by(&self) {
        let leader = self.leader.borrow().clone();
        if let Some(leader) = leader {
            leader.registry.close(&*leader.store).await;
        }
        self.leader.send_replace(None);
        self.server.set_serving(false).await;
    }

    /// Serves a connection in plain text.
    pub async fn serve(self: Arc<Self>, io: impl Io) {
        self.serve_with(io, Security::Plain).await;
    }

    pub(crate) async fn serve_with(self: &Arc<Self>, io: impl Io, security: Security) {
        let connection = Connection { service: self.clone(), security };
        if let Err(error) = self.server.serve(io, connection).await {
            tracing::debug!("a connection failed: {error}");
        }
    }

    pub(crate) async fn as_leader<T>(
        &self,
        work: impl AsyncFnOnce(&Leader) -> Result<T, Status>,
    ) -> Result<T, Status> {
        let mut leaders = self.leader.subscribe();
        let leader = leaders.borrow_and_update().clone().ok_or_else(standby)?;
        tokio::select! {
            biased;
            _ = leaders.changed() => Err(standby()),
            result = work(&leader) => result,
        }
    }
}

fn standby() -> Status {
    Status::unavailable("it is not the leader")
}

struct Connection {
    service: Arc<Service>,
    security: Security,
}

async fn first_message<T>(inbox: &mut Inbox<T>) -> Result<Option<T>, Status> {
    let first = tokio::time::timeout(TIME_FOR_FIRST_MESSAGE, inbox.next()).await;
    first.map_err(|_| Status::deadline_exceeded("no first message came"))?.transpose()
}

#[async_trait]
impl Handler for Connection {
    type Caller = Caller;

    async fn admit(&self, credential: Option<&str>) -> Result<Caller, Status> {
        if !self.service.leader.borrow().as_ref().is_some_and(|leader| leader.store.leads()) {
            return Err(standby());
        }
        self.service.access.admit(&self.security, credential).await
    }

    async fn check(
        &self,
        caller: Caller,
        request: Check,
        progress: watch::Sender<Measuring>,
    ) -> Result<Outcome, Status> {
        let principal = caller.user()?;
        self.service
            .as_leader(async |leader| check::check(leader, principal, request, &progress).await)
            .await
    }

    async fn join(
        &self,
        caller: Caller,
        mut inbox: Inbox<FromMember>,
        outbox: mpsc::Sender<ToMember>,
    ) -> Result<(), Status> {
        let Some(FromMember::Join(joining)) = first_message(&mut inbox).await? else {
            return Err(Status::invalid_argument("the first message must be join"));
        };
        let principal = caller.member_of(&joining.job)?;
        let attend =
            async |leader: &Leader| leader.sessions.serve(principal, joining, inbox, outbox).await;
        self.service.as_leader(attend).await
    }

    async fn serve_agent(
        &self,
        caller: Caller,
        mut inbox: Inbox<FromAgent>,
        outbox: mpsc::Sender<ToAgent>,
    ) -> Result<(), Status> {
        let Some(FromAgent::Hello(hello)) = first_message(&mut inbox).await? else {
            return Err(Status::invalid_argument("the first message must be hello"));
        };
        caller.agent_of(&hello.inventory.inventory.node)?;
        // Heartbeats bring a revocation or an expiry to bear on an agent that is already connected.
        let service = self.service.clone();
        let inbox = inbox.map(move |message| service.access.readmit(&caller).and(message)).boxed();
        self.service
            .as_leader(async |leader| leader.registry.serve_agent(*hello, inbox, outbox).await)
            .await
    }

    async fn fleet(&self, caller: Caller, since: Option<Duration>) -> Result<Arc<Fleet>, Status> {
        caller.user()?;
        let fleet = async |leader: &Leader| {
            let mut fleet = leader.fleet().await?;
            if let Some(since) = since {
                Arc::make_mut(&mut fleet).changes = leader.registry.known.changes_within(since);
            }
            Ok(fleet)
        };
        self.service.as_leader(fleet).await
    }

    async fn forget(&self, caller: Caller, nodes: String) -> Result<(), Status> {
        let (user, names) = (caller.user()?, expand_nodes(&nodes)?);
        if !caller.is_administrator() {
            return Err(Status::permission_denied(format!("{user} is not an administrator")));
        }
        let forget = async |leader: &Leader| {
            leader.registry.wait_for_returning_agents().await?;
            leader.registry.forget(&names)?;
            leader.fleet_cache.clear().await;
            Ok(leader.registry.known.save(&*leader.store).await?)
        };
        self.service.as_leader(forget).await
    }

    async fn inventories(
        &self,
        caller: Caller,
        nodes: String,
    ) -> Result<Vec<Arc<Inventory>>, Status> {
        caller.user()?;
        self.service.as_leader(async |leader| overview::inventories(&leader.registry, &nodes)).await
    }

    async fn rounds(
        &self,
        caller: Caller,
        node: Option<String>,
        most: usize,
    ) -> Result<Vec<RoundSummary>, Status> {
        let only = caller.sees_only()?;
        self.service
            .as_leader(async |leader| Ok(store::list(&*leader.store, only, node, most).await?))
            .await
    }

    async fn round(&self, caller: Caller, query: RoundQuery) -> Result<PastRound, Status> {
        let query = caller.restrict(query)?;
        self.service.as_leader(async |leader| store::find(&*leader.store, query).await).await
    }
}

#[cfg(test)]
mod tests {
    use railcheck_model::parse_inventories;

    use super::*;
    use crate::store::{Disk, Journal};

    #[tokio::test(start_paused = true)]
    async fn a_leader_stores_its_last_changes_but_not_the_streams_that_end_with_it() {
        let folder = tempfile::TempDir::new().unwrap();
        let store = Arc::new(Journal::new(Disk::open(folder.path()).unwrap().into()));
        let service = Service::new(Access::Open).await;
        service.lead(store.clone()).await;
        let leader = service.leader.borrow().clone().unwrap();
        leader.registry.wait_for_returning_agents().await.unwrap();
        let text = r#"{"format": 1, "node": "n1", "interfaces": []}"#;
        let inventory = Arc::new(parse_inventories(text).unwrap().remove(0));
        let known = &leader.registry.known;

        known.observe(&inventory);
        service.stand_by().await;
        assert_eq!(store.nodes().await.unwrap().len(), 1);

        // The saving task may learn of the end later than an agent's stream does.
        known.disconnect(&inventory.node);
        known.save(&*store).await.unwrap();
        assert!(store.nodes().await.unwrap()[0].is_connected);
    }
}
