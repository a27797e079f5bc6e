//! The nodes whose commands are running, by job. Each holds a stream, and tells its own part of the
//! plan, so a coordinator that starts after the job does knows as much as the one that planned it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use futures_util::StreamExt;
use railcheck_api::{
    Status,
    protocol::{FromMember, Joining, ToMember},
    server::Inbox,
};
use railcheck_model::Outcome;
use tokio::sync::{Notify, mpsc, watch};

use crate::{
    JobKey, locked,
    peer::{Outbox, Peer, next_id},
    rendezvous::StreamId,
};

pub(super) struct RunningNode {
    pub(super) joining: Joining,
    /// It holds this node's part alone.
    pub(super) outcome: Arc<Outcome>,
    pub(super) peer: Arc<Peer>,
    /// Ends its stream. It comes back if it is alive.
    pub(super) dismissal: Notify,
}

type Nodes = BTreeMap<StreamId, Arc<RunningNode>>;

#[derive(Default)]
pub(super) struct Jobs(Mutex<HashMap<JobKey, watch::Sender<Nodes>>>);

/// One job's running nodes. A job is known for as long as it has one of these.
pub(super) struct Roster<'a> {
    jobs: &'a Jobs,
    key: JobKey,
    pub(super) nodes: watch::Receiver<Nodes>,
    /// The entry that leaves with this roster.
    own: Option<StreamId>,
}

impl Jobs {
    pub(super) fn watch(&self, key: JobKey) -> Roster<'_> {
        let nodes = locked(&self.0).entry(key.clone()).or_default().subscribe();
        Roster { jobs: self, key, nodes, own: None }
    }

    /// Lists the node for as long as its stream lasts.
    pub(super) async fn serve(
        &self,
        key: JobKey,
        joining: Joining,
        outcome: Arc<Outcome>,
        mut inbox: Inbox<FromMember>,
        outbox: mpsc::Sender<ToMember>,
    ) -> Result<(), Status> {
        let _ =
            outbox.try_send(ToMember::Accepted { round: outcome.round.unwrap_or(0), note: None });
        let peer = Peer::new(Outbox::Member(outbox.clone()));
        let node = Arc::new(RunningNode { joining, outcome, peer, dismissal: Notify::new() });
        let (mut roster, stream) = (self.watch(key), next_id());
        roster.own = Some(stream);
        locked(&self.0)[&roster.key].send_modify(|nodes| drop(nodes.insert(stream, node.clone())));
        loop {
            tokio::select! {
                biased;
                message = inbox.next() => match message.transpose()? {
                    Some(FromMember::Answer(answer)) => node.peer.answered(answer),
                    Some(_) => return Err(Status::invalid_argument("a running node only answers")),
                    None => return Ok(()),
                },
                () = outbox.closed() => return Ok(()),
                () = node.dismissal.notified() => return Err(Status::unavailable("this node did not answer")),
            }
        }
    }
}

impl Drop for Roster<'_> {
    fn drop(&mut self) {
        let mut jobs = locked(&self.jobs.0);
        let job = &jobs[&self.key];
        if let Some(stream) = self.own {
            job.send_modify(|nodes| {
                nodes.remove(&stream).iter().for_each(|node| node.peer.hang_up())
            });
        }
        // Its receiver goes while the lock is held, so that exactly one roster is the last.
        self.nodes = watch::Sender::default().subscribe();
        if job.is_closed() {
            jobs.remove(&self.key);
        }
    }
}
