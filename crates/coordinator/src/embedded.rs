//! A coordinator for one round of one job. Its caller decides who may connect.

use std::{convert::Infallible, sync::Arc};

use railcheck_api::{
    Io, Status,
    history::{PastRound, RoundQuery},
};
use railcheck_model::{Text, speed::Measuring};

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

    /// Tells how `--probe bandwidth` goes.
    pub async fn follow(&self, tell: impl Fn(Measuring)) -> Infallible {
        let mut rounds = self.sessions.progress.subscribe();
        loop {
            let mut progress = rounds.borrow_and_update().subscribe();
            progress.mark_changed();
            // Its sender goes when another attempt takes its place.
            while progress.changed().await.is_ok() {
                Some(*progress.borrow_and_update()).filter(|now| now.rounds > 0).map(&tell);
            }
        }
    }

    /// Completes as the verdict is sent.
    pub async fn closed(&self) {
        let _ = self.sessions.has_closed.subscribe().wait_for(|has_closed| *has_closed).await;
    }
}
