//! Routes each call to the current term of office, on behalf of an admitted caller.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use railcheck_api::{
    Io, Status, async_trait,
    history::{PastRound, RoundQuery, RoundSummary},
    protocol::{Check, FromAgent, FromMember, ToAgent, ToMember},
    server::{Handler, Inbox, Server},
};
use railcheck_model::{Fleet, Inventory, Outcome};
use tokio::sync::{mpsc, watch};

use crate::{
    access::{Access, Caller, Standing},
    check,
    desk::Desk,
    overview::{self, Surveyor},
    registry::Registry,
    rendezvous::Rendezvous,
    store::{self, Store},
};

const TIME_FOR_FIRST_MESSAGE: Duration = Duration::from_secs(30);

pub struct Service {
    server: Server,
    pub(crate) access: Access,
    term: watch::Sender<Option<Arc<Term>>>,
}

pub(crate) struct Term {
    pub(crate) registry: Registry,
    pub(crate) surveyor: Surveyor,
    pub(crate) desk: Arc<Desk>,
    pub(crate) store: Arc<dyn Store>,
}

impl Service {
    /// A standby, until [`Self::lead`].
    pub async fn new(access: Access) -> Arc<Self> {
        let service = Self { server: Server::default(), access, term: watch::Sender::new(None) };
        service.stand_by().await;
        Arc::new(service)
    }

    /// Begins a term with no agents and no open rounds.
    pub async fn lead(&self, store: Arc<dyn Store>) {
        self.lead_with(Rendezvous::default(), store).await;
    }

    pub(crate) async fn lead_with(&self, machine: Rendezvous, store: Arc<dyn Store>) -> Arc<Desk> {
        let desk = Desk::start(machine, store.clone());
        let term = Term {
            registry: Registry::new(),
            surveyor: Surveyor::default(),
            desk: desk.clone(),
            store,
        };
        self.term.send_replace(Some(Arc::new(term)));
        self.server.set_serving(true).await;
        desk
    }

    /// Ends the term, and with it every call, so that callers look for the next leader.
    pub async fn stand_by(&self) {
        self.term.send_replace(None);
        self.server.set_serving(false).await;
    }

    /// Serves a connection in plain text.
    pub async fn serve(self: Arc<Self>, io: impl Io) {
        self.serve_with(io, Standing::Plain).await;
    }

    pub(crate) async fn serve_with(self: &Arc<Self>, io: impl Io, standing: Standing) {
        let connection = Connection { service: self.clone(), standing };
        // On the heap, so that a plain connection does not take a TLS connection's room.
        if let Err(error) = Box::pin(self.server.serve(io, connection)).await {
            tracing::debug!("a connection failed: {error}");
        }
    }

    pub(crate) async fn in_term<T>(
        &self,
        work: impl AsyncFnOnce(&Term) -> Result<T, Status>,
    ) -> Result<T, Status> {
        let mut terms = self.term.subscribe();
        let term = terms.borrow_and_update().clone().ok_or_else(standby)?;
        tokio::select! {
            biased;
            _ = terms.changed() => Err(standby()),
            result = work(&term) => result,
        }
    }
}

fn standby() -> Status {
    Status::unavailable("it is not the leader")
}

struct Connection {
    service: Arc<Service>,
    standing: Standing,
}

async fn first_message<T>(inbox: &mut Inbox<T>) -> Result<Option<T>, Status> {
    let first = tokio::time::timeout(TIME_FOR_FIRST_MESSAGE, inbox.next()).await;
    first.map_err(|_| Status::deadline_exceeded("no first message came"))?.transpose()
}

#[async_trait]
impl Handler for Connection {
    type Caller = Caller;

    async fn admit(&self, credential: Option<&str>) -> Result<Caller, Status> {
        if !self.service.term.borrow().as_ref().is_some_and(|term| term.store.leads()) {
            return Err(standby());
        }
        self.service.access.admit(&self.standing, credential).await
    }

    async fn check(&self, caller: Caller, request: Check) -> Result<Outcome, Status> {
        let principal = caller.user()?;
        self.service.in_term(async |term| check::check(term, principal, request).await).await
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
        let attend = async |term: &Term| term.desk.attend(principal, joining, inbox, outbox).await;
        self.service.in_term(attend).await
    }

    async fn attend(
        &self,
        caller: Caller,
        mut inbox: Inbox<FromAgent>,
        outbox: mpsc::Sender<ToAgent>,
    ) -> Result<(), Status> {
        let Some(FromAgent::Hello(hello)) = first_message(&mut inbox).await? else {
            return Err(Status::invalid_argument("the first message must be hello"));
        };
        caller.agent_of(&hello.inventory.inventory.node)?;
        self.service.in_term(async |term| term.registry.attend(*hello, inbox, outbox).await).await
    }

    async fn fleet(&self, caller: Caller) -> Result<Arc<Fleet>, Status> {
        caller.user()?;
        self.service.in_term(async |term| term.surveyor.fleet(&term.registry).await).await
    }

    async fn inventories(
        &self,
        caller: Caller,
        nodes: String,
    ) -> Result<Vec<Arc<Inventory>>, Status> {
        caller.user()?;
        self.service.in_term(async |term| overview::inventories(&term.registry, &nodes)).await
    }

    async fn rounds(&self, caller: Caller, most: usize) -> Result<Vec<RoundSummary>, Status> {
        let only = Some(caller.user()?).filter(|_| !caller.is_administrator());
        self.service.in_term(async |term| Ok(term.store.list(only, None, most).await?)).await
    }

    async fn round(&self, caller: Caller, mut query: RoundQuery) -> Result<PastRound, Status> {
        let user = caller.user()?;
        if !caller.is_administrator() && *query.principal.get_or_insert(user.clone()) != user {
            return Err(Status::permission_denied(format!("{user} cannot see others' jobs")));
        }
        self.service.in_term(async |term| store::find(&*term.store, query).await).await
    }
}
