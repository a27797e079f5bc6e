//! Asking a connected node something, whether it is an agent or a member of a round.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use railcheck_api::protocol::{Answer, Answered, Ask, Request, ToAgent, ToMember};
use railcheck_model::speed::Measuring;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout_at},
};

use crate::locked;

/// Unique within the process, for requests, sessions and streams.
pub(crate) fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) enum Outbox {
    Agent(mpsc::Sender<ToAgent>),
    Member(mpsc::Sender<ToMember>),
}

pub(crate) struct Peer {
    outbox: Outbox,
    /// `None` once the stream has ended.
    awaited: Mutex<Option<HashMap<u64, oneshot::Sender<Answered>>>>,
}

impl Peer {
    pub(crate) fn new(outbox: Outbox) -> Arc<Self> {
        Arc::new(Self { outbox, awaited: Mutex::new(Some(HashMap::new())) })
    }

    /// `None` if the node has gone, or has not answered by the deadline.
    pub(crate) async fn ask(&self, session: u64, ask: Ask, deadline: Instant) -> Option<Answered> {
        let (id, (answer, answered)) = (next_id(), oneshot::channel());
        {
            let mut awaited = locked(&self.awaited);
            let awaited = awaited.as_mut()?;
            awaited.retain(|_, asker| !asker.is_closed());
            awaited.insert(id, answer);
        }
        self.send(Request { id, session, ask }).then_some(())?;
        timeout_at(deadline, answered).await.ok()?.ok()
    }

    pub(crate) fn send(&self, request: Request) -> bool {
        match &self.outbox {
            Outbox::Agent(outbox) => outbox.try_send(ToAgent::Request(request.into())).is_ok(),
            Outbox::Member(outbox) => outbox.try_send(ToMember::Request(request.into())).is_ok(),
        }
    }

    pub(crate) fn tell(&self, measuring: Measuring) {
        if let Outbox::Member(outbox) = &self.outbox {
            let _ = outbox.try_send(ToMember::Measuring(measuring));
        }
    }

    pub(crate) fn answered(&self, answer: Answer) {
        let asker = locked(&self.awaited).as_mut().and_then(|askers| askers.remove(&answer.id));
        if let Some(asker) = asker {
            let _ = asker.send(answer.result);
        }
    }

    pub(crate) fn hang_up(&self) {
        *locked(&self.awaited) = None;
    }
}
