//! A coordinator for one round of one job. Its caller decides who may connect.

use std::sync::Arc;

use railcheck_api::{
    Io, Status,
    history::{PastRound, RoundQuery},
};
use railcheck_model::Text;

use crate::{
    Access, Service,
    rendezvous::Rendezvous,
    sessions::Sessions,
    store::{self, Memory},
};

#[derive(Clone)]
pub struct Embedded {
    job: Text,
    service: Arc<Service>,
    sessions: Arc<Sessions>,
}

impl Embedded {
    pub async fn new(job: Text) -> Self {
        let service = Service::new(Access::Job(job.clone())).await;
        let store = Arc::new(Memory::default());
        Self { sessions: service.lead_with(Rendezvous::for_one_round(), store).await, service, job }
    }

    /// Ends with the connection.
    pub async fn serve(&self, io: impl Io) {
        self.service.clone().serve(io).await;
    }

    /// Waits for the verdict, and gives the whole of it, with what it rests on.
    pub async fn round(&self) -> Result<PastRound, Status> {
        self.closed().await;
        let job = self.job.clone();
        let query =
            RoundQuery { job, with_inventories: true, with_probes: true, ..RoundQuery::default() };
        self.service.as_leader(async |leader| store::find(&*leader.store, query).await).await
    }

    /// Completes as the verdict is sent.
    pub async fn closed(&self) {
        let _ = self.sessions.has_closed.subscribe().wait_for(|has_closed| *has_closed).await;
    }
}
