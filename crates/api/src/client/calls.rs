//! The calls themselves.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{Stream, StreamExt, stream};
use railcheck_model::{Code, Deny, Outcome, Policy, Severity, Verdict, speed::Measuring};
use tokio::{
    sync::{Mutex, mpsc},
    time::Instant,
};
use tonic::Streaming;

use super::{Channel, Client, Error, Fault};
use crate::{
    convert::{Wire, field},
    history::{PastRound, RoundQuery, RoundSummary},
    pb::{self, coordinator_client::CoordinatorClient, get_round_response, watch_check_response},
    protocol::{Check, FromAgent, FromMember, Hello, Joining, ToAgent, ToMember},
};

const LARGEST_RESPONSE: usize = 1 << 30;

/// A two-way stream. Dropping it gives up the place that it holds.
pub struct Conversation<Out, In> {
    outbox: mpsc::UnboundedSender<Out>,
    inbox: stream::BoxStream<'static, Result<In, Fault>>,
}

impl<Out, In: Send + 'static> Conversation<Out, In> {
    fn new<W: 'static>(outbox: mpsc::UnboundedSender<Out>, responses: Streaming<W>) -> Self
    where
        Option<In>: Wire<W>,
    {
        let read = |wire| -> Result<Option<In>, Fault> { Ok(Wire::read(wire?)?) };
        let inbox = responses.filter_map(move |wire: Result<W, tonic::Status>| {
            std::future::ready(read(wire).transpose())
        });
        Self { outbox, inbox: inbox.boxed() }
    }

    /// A broken stream shows in [`Self::receive`].
    pub fn send(&self, message: Out) {
        let _ = self.outbox.send(message);
    }

    /// Safe to cancel.
    pub async fn receive(&mut self) -> Result<In, Fault> {
        let ended = || Err(Fault::Passing("the coordinator ended the call".into()));
        self.inbox.next().await.unwrap_or_else(ended)
    }
}

impl Conversation<FromMember, ToMember> {
    fn under(self, policy: &Policy) -> Self {
        let policy = policy.clone();
        let inbox = self.inbox.map(move |mut message| {
            if let Ok(ToMember::Verdict(verdict)) = &mut message {
                deny_newer_warnings(&mut verdict.outcome, &policy);
            }
            message
        });
        Self { inbox: inbox.boxed(), ..self }
    }
}

/// `--deny warnings` covers those that this build does not know. All nodes of a round have the
/// same policy and findings, so they still end alike.
fn deny_newer_warnings(outcome: &mut Outcome, policy: &Policy) {
    if !policy.deny.contains(&Deny::Warnings) {
        return;
    }
    for finding in &mut outcome.findings {
        if matches!((finding.code, finding.severity), (Code::Newer(_), Severity::Warning)) {
            finding.severity = Severity::Error;
            (outcome.verdict, outcome.plan) = (Verdict::Refused, None);
        }
    }
    outcome.findings.sort_by_key(|finding| finding.severity);
}

fn outbox<Out: Wire<W> + Send, W>() -> (mpsc::UnboundedSender<Out>, impl Stream<Item = W> + Send) {
    let (outbox, mut sent) = mpsc::unbounded_channel::<Out>();
    (outbox, stream::poll_fn(move |context| sent.poll_recv(context)).map(|message| message.write()))
}

/// A place in a round.
pub struct Joined {
    pub conversation: Conversation<FromMember, ToMember>,
    /// `Accepted`, or the verdict of a round that has closed.
    pub first: ToMember,
}

impl Client {
    pub(super) async fn call<T, Attempt: Future<Output = Result<T, Fault>>>(
        &self,
        deadline: Instant,
        attempt: impl Fn(CoordinatorClient<Channel>) -> Attempt,
    ) -> Result<T, Error> {
        let stub =
            |channel| CoordinatorClient::new(channel).max_decoding_message_size(LARGEST_RESPONSE);
        self.race(deadline, |channel| attempt(stub(channel))).await
    }

    /// Waits for at most the check's own timeout.
    pub async fn check(&self, check: &Check) -> Result<Outcome, Error> {
        let deadline = Instant::now() + check.timeout;
        self.call(deadline, |mut stub| async move {
            let request = Check { timeout: time_left(deadline), ..check.clone() }.write();
            let response = stub.check(self.request(request).await?).await?.into_inner();
            let mut outcome = field("outcome", response.outcome)?;
            deny_newer_warnings(&mut outcome, &check.policy);
            Ok(outcome)
        })
        .await
    }

    /// As [`Self::check`], and tells how the measuring goes.
    pub async fn watch_check(
        &self,
        check: &Check,
        tell: impl Fn(Measuring),
    ) -> Result<Outcome, Error> {
        use watch_check_response::Message;
        let (deadline, tell) = (Instant::now() + check.timeout, &tell);
        self.call(deadline, |mut stub| async move {
            let request = Check { timeout: time_left(deadline), ..check.clone() }.write();
            let mut responses = stub.watch_check(self.request(request).await?).await?.into_inner();
            let mut last = None;
            while let Some(response) = responses.message().await? {
                match response.message {
                    Some(Message::Measuring(wire)) => tell(field("measuring", wire)?),
                    Some(Message::Outcome(wire)) => last = Some(wire),
                    None => {}
                }
            }
            let mut outcome = field("outcome", last)?;
            deny_newer_warnings(&mut outcome, &check.policy);
            Ok(outcome)
        })
        .await
    }

    /// Takes a place in a round, trying until `give_up`. The node waits until `deadline`.
    /// Sets `counted` once a coordinator may have counted the node.
    pub async fn join(
        &self,
        joining: &Joining,
        give_up: Instant,
        deadline: Instant,
        counted: &AtomicBool,
    ) -> Result<Joined, Error> {
        // Two addresses may lead to one coordinator, where a second join would replace the first.
        let one_at_a_time = &Mutex::new(());
        let began = Instant::now();
        self.call(give_up, |mut stub| async move {
            let (outbox, requests) = outbox::<_, pb::JoinRequest>();
            // Only a live leader that admits this caller answers, and nothing is sent until then.
            let responses = stub.join(self.request(requests).await?).await?.into_inner();
            let mut conversation = Conversation::new(outbox, responses).under(&joining.policy);
            let turn = tokio::time::timeout(super::STAGGER * 20, one_at_a_time.lock()).await;
            let inventory_age = joining.inventory_age + began.elapsed();
            let joining =
                Joining { timeout: time_left(deadline), inventory_age, ..joining.clone() };
            let counted_before = counted.swap(true, Ordering::Relaxed);
            conversation.send(FromMember::Join(Box::new(joining)));
            let first = conversation.receive().await;
            if turn.is_ok() && matches!(first, Err(Fault::Final(_))) {
                counted.store(counted_before, Ordering::Relaxed);
            }
            Ok(Joined { first: first?, conversation })
        })
        .await
    }

    /// Registers an agent, and gives the coordinator's first message.
    pub async fn connect_agent(
        &self,
        hello: &impl Fn() -> Hello,
        give_up: Instant,
    ) -> Result<(Conversation<FromAgent, ToAgent>, ToAgent), Error> {
        self.call(give_up, |mut stub| async move {
            let (outbox, requests) = outbox::<_, pb::AttendRequest>();
            let responses = stub.attend(self.request(requests).await?).await?.into_inner();
            let mut conversation = Conversation::new(outbox, responses);
            conversation.send(FromAgent::Hello(Box::new(hello())));
            let first = conversation.receive().await?;
            Ok((conversation, first))
        })
        .await
    }

    pub async fn rounds(
        &self,
        limit: u32,
        node: Option<&str>,
        deadline: Instant,
    ) -> Result<Vec<RoundSummary>, Error> {
        self.call(deadline, |mut stub| async move {
            let node = node.unwrap_or_default().into();
            let request = self.request(pb::ListRoundsRequest { limit, node }).await?;
            Ok(field("rounds", stub.list_rounds(request).await?.into_inner().rounds)?)
        })
        .await
    }

    pub async fn round(&self, query: &RoundQuery, deadline: Instant) -> Result<PastRound, Error> {
        use get_round_response::Message;
        self.call(deadline, |mut stub| async move {
            let request: pb::GetRoundRequest = query.write();
            let mut responses = stub.get_round(self.request(request).await?).await?.into_inner();
            let (mut outcome, mut inventories, mut probes) = (None, Vec::new(), None);
            while let Some(response) = responses.message().await? {
                match response.message {
                    Some(Message::Outcome(wire)) => outcome = Some(wire),
                    Some(Message::Inventory(wire)) => inventories.push(field("inventory", wire)?),
                    Some(Message::Probes(wire)) => probes = Some(field("probes", wire)?),
                    None => {}
                }
            }
            Ok(PastRound { outcome: field("outcome", outcome)?, inventories, probes })
        })
        .await
    }
}

/// Never zero, which on the wire asks for the default.
fn time_left(deadline: Instant) -> std::time::Duration {
    (deadline - Instant::now()).max(std::time::Duration::from_millis(1))
}
