//! Connects the rendezvous state machine to streams, the clock and the store.

mod head;
mod latecomer;
mod running;
mod verdict;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, future::OptionFuture};
use railcheck_api::{
    Status,
    history::RoundKind,
    protocol::{FromMember, Joining, Nonce, Progress, ToMember},
    server::Inbox,
};
use railcheck_model::{Text, speed::Measuring};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::AbortHandle,
    time::{Instant, sleep_until},
};

use crate::{
    JobKey, locked,
    peer::{Outbox, Peer, next_id},
    record::Issued,
    rendezvous::{Action, Decision, EndCause, Member, Rendezvous, StreamId},
    store::{ROUNDS_RECALLED, Store},
    surveyed::Surveyed,
    time_to_decide,
};

/// How long past its own deadline a member may hold its stream.
const TIME_PAST_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Sessions {
    state: Mutex<State>,
    store: Arc<dyn Store>,
    running: running::Jobs,
    next_timer: watch::Sender<Option<Instant>>,
    /// Whether any round has. An embedded coordinator has only one.
    pub(crate) has_closed: watch::Sender<bool>,
    /// That of the latest round to be decided.
    pub(crate) progress: watch::Sender<watch::Sender<Measuring>>,
}

struct State {
    machine: Rendezvous,
    streams: HashMap<StreamId, Stream>,
    deciding: HashMap<JobKey, AbortHandle>,
}

struct Stream {
    outbox: mpsc::Sender<ToMember>,
    peer: Arc<Peer>,
    delivery: Option<oneshot::Sender<(Arc<Issued>, Nonce)>>,
    end: oneshot::Sender<Result<(), EndCause>>,
}

/// One member's stream. It leaves its round when dropped.
struct Session<'a> {
    sessions: &'a Arc<Sessions>,
    key: JobKey,
    stream: StreamId,
    nonce: Nonce,
    peer: Arc<Peer>,
}

impl Sessions {
    pub(crate) fn start(machine: Rendezvous, store: Arc<dyn Store>) -> Arc<Self> {
        let state =
            Mutex::new(State { machine, streams: HashMap::new(), deciding: HashMap::new() });
        let (next_timer, has_closed) = (watch::Sender::new(None), watch::Sender::new(false));
        let sessions = Arc::new(Self {
            state,
            store,
            running: running::Jobs::default(),
            next_timer,
            has_closed,
            progress: watch::Sender::default(),
        });
        tokio::spawn(Self::run_timers(Arc::downgrade(&sessions), sessions.next_timer.subscribe()));
        sessions
    }

    async fn run_timers(
        sessions: std::sync::Weak<Self>,
        mut timers: watch::Receiver<Option<Instant>>,
    ) {
        loop {
            let next = *timers.borrow_and_update();
            tokio::select! {
                changed = timers.changed() => if changed.is_err() { return },
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {
                    let Some(sessions) = sessions.upgrade() else { return };
                    sessions.update(|machine, now| machine.tick(now));
                }
            }
        }
    }

    /// Serves one member until it has acknowledged its verdict, or has gone.
    pub(crate) async fn serve(
        self: &Arc<Self>,
        principal: Text,
        joining: Box<Joining>,
        mut inbox: Inbox<FromMember>,
        outbox: mpsc::Sender<ToMember>,
    ) -> Result<(), Status> {
        let key = JobKey { principal, job: joining.job.clone(), kind: RoundKind::Join };
        if let Some(outcome) = joining.runs_under.clone() {
            return self.running.serve(key, *joining, outcome, inbox, outbox).await;
        }
        let may_be_late = joining.command.is_some().then(|| joining.clone());
        let ((end, mut ended), (delivery, mut delivered)) =
            (oneshot::channel(), oneshot::channel());
        let mut overdue = std::pin::pin!(tokio::time::sleep(joining.timeout + TIME_PAST_DEADLINE));
        let peer = Peer::new(Outbox::Member(outbox.clone()));
        let stream = Stream { outbox: outbox.clone(), peer, delivery: Some(delivery), end };
        let session = self.open(key, joining, stream);
        // Boxed, or every member would carry its memory.
        let late =
            may_be_late.map(|joining| Box::pin(latecomer::verdict(&session, joining, &outbox)));
        let mut late = OptionFuture::from(late);
        // A simple client sends its join and nothing more. That is not leaving.
        let (mut has_verdict, mut has_stopped_sending) = (false, false);
        while !(has_verdict && has_stopped_sending) {
            tokio::select! {
                biased;
                Ok((issued, nonce)) = &mut delivered, if !delivered.is_terminated() => {
                    let _ = outbox.try_send(ToMember::Verdict(issued.verdict_for(nonce).into()));
                    has_verdict = true;
                }
                Ok(result) = &mut ended, if !ended.is_terminated() => return Ok(result?),
                Some(verdict) = &mut late, if !has_verdict => {
                    let _ = outbox.try_send(ToMember::Verdict(verdict.into()));
                    has_verdict = true;
                }
                message = inbox.next(), if !has_stopped_sending => match message.transpose()? {
                    None => {
                        has_stopped_sending = true;
                        session.peer.hang_up();
                    }
                    Some(message) => session.receive(message, has_verdict)?,
                },
                () = outbox.closed() => return Ok(()),
                () = &mut overdue => return Err(Status::deadline_exceeded("time ran out")),
            }
        }
        session.receive(FromMember::Acknowledge { wait_for_all: false }, has_verdict)
    }

    fn open(self: &Arc<Self>, key: JobKey, joining: Box<Joining>, entry: Stream) -> Session<'_> {
        let (stream, nonce, peer) = (next_id(), joining.nonce, entry.peer.clone());
        let inventory = Surveyed::new(joining.inventory.clone());
        locked(&self.state).streams.insert(stream, entry);
        self.update(|machine, now| {
            let deadline = now + time_to_decide(joining.timeout);
            machine.join(&key, Member { stream, joining, inventory, arrived: now, deadline }, now);
        });
        Session { sessions: self, key, stream, nonce, peer }
    }

    /// Gives the machine an event, and carries out what it asks for. Nothing here waits.
    fn update<T>(self: &Arc<Self>, event: impl FnOnce(&mut Rendezvous, Instant) -> T) -> T {
        let mut state = locked(&self.state);
        let result = event(&mut state.machine, Instant::now());
        for action in state.machine.take_actions() {
            self.act(&mut state, action);
        }
        let next = state.machine.next_timer();
        self.next_timer.send_if_modified(|timer| std::mem::replace(timer, next) != next);
        result
    }

    fn act(self: &Arc<Self>, state: &mut State, action: Action) {
        let send = |stream, message| {
            state.streams.get(&stream).map(|entry| entry.outbox.try_send(message));
        };
        match action {
            Action::Load(key) => drop(tokio::spawn(self.clone().load(key))),
            Action::Accept { stream, round, note } => {
                send(stream, ToMember::Accepted { round, note })
            }
            Action::Progress(streams, progress) => {
                for (at, stream) in streams.into_iter().enumerate() {
                    send(
                        stream,
                        ToMember::Progress(Progress { reports: at == 0, ..progress.clone() }),
                    );
                }
            }
            Action::Decide(decision) => {
                let peer = |member: &Arc<Member>| {
                    Some((member.stream, state.streams.get(&member.stream)?.peer.clone()))
                };
                let (key, peers) = (decision.key.clone(), decision.members.iter().filter_map(peer));
                let peers = peers.collect();
                let task = tokio::spawn(self.clone().decide(decision, peers));
                state.deciding.insert(key, task.abort_handle());
            }
            Action::Abandon(key) => state.deciding.remove(&key).iter().for_each(AbortHandle::abort),
            Action::Deliver { stream, nonce, issued } => {
                self.has_closed.send_if_modified(|closed| !std::mem::replace(closed, true));
                let delivery =
                    state.streams.get_mut(&stream).and_then(|entry| entry.delivery.take());
                delivery.map(|delivery| delivery.send((issued, nonce)));
            }
            Action::End(stream, how) => {
                state.streams.remove(&stream).map(|stream| stream.end.send(how));
            }
            Action::Confirm(stream) => send(stream, ToMember::Confirmation),
        }
    }

    async fn load(self: Arc<Self>, key: JobKey) {
        let records = self.store.rounds(&key, u64::MAX, ROUNDS_RECALLED).await;
        let closed =
            records.map(|all| all.into_iter().map(|record| Arc::new(record.into())).collect());
        self.update(|machine, now| machine.loaded(&key, closed.map_err(Into::into), now));
    }

    async fn decide(self: Arc<Self>, decision: Decision, peers: HashMap<StreamId, Arc<Peer>>) {
        let progress = watch::Sender::default();
        self.progress.send_replace(progress.clone());
        let made = verdict::make(&decision, peers, &progress).await;
        let Decision { key, ticket, .. } = &decision;
        {
            let mut state = locked(&self.state);
            if !state.machine.close(key, *ticket) {
                return;
            }
            state.deciding.remove(key);
        }
        let issued = async {
            let (record, inputs) = made?;
            self.store.commit(&record, &inputs).await?;
            record.log();
            Ok(Arc::new(record.into()))
        };
        let issued = issued.await.inspect_err(|why: &EndCause| {
            tracing::error!(job = key.job.as_str(), "no verdict was issued: {why}");
        });
        self.update(|machine, now| machine.committed(key, issued, now));
    }
}

impl Session<'_> {
    fn receive(&self, message: FromMember, has_verdict: bool) -> Result<(), Status> {
        match message {
            FromMember::Answer(answer) => self.peer.answered(answer),
            FromMember::Acknowledge { wait_for_all } if has_verdict => {
                self.sessions.update(|machine, now| {
                    machine.acknowledge(&self.key, self.stream, self.nonce, wait_for_all, now)
                });
            }
            FromMember::Acknowledge { .. } => {
                return Err(Status::invalid_argument("there is no verdict to acknowledge yet"));
            }
            FromMember::Join(_) => return Err(Status::invalid_argument("join may come only once")),
        }
        Ok(())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        locked(&self.sessions.state).streams.remove(&self.stream);
        self.sessions.update(|machine, now| machine.leave(&self.key, self.stream, self.nonce, now));
        self.peer.hang_up();
    }
}

impl From<EndCause> for Status {
    fn from(why: EndCause) -> Self {
        let message = why.to_string();
        match why {
            EndCause::Replaced | EndCause::Finished => Self::unavailable(message),
            EndCause::Missed(_) | EndCause::PlannerFailed => Self::aborted(message),
            EndCause::TooManyJobs | EndCause::TooManyOwnJobs => Self::resource_exhausted(message),
            EndCause::Store(error) => error.into(),
        }
    }
}
