//! One node's part in a job's round.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use railcheck_api::{
    client::{self, Client, Conversation, Fault, Joined},
    protocol::{Ask, FromMember, Joining, NodeVerdict, Progress, TIME_TO_ACKNOWLEDGE, ToMember},
};
use railcheck_model::{Text, speed::Measuring, variables};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{Source, jitter, responder::Responder};

/// The longest that a node with its verdict is held up for the sake of the others.
const TIME_FOR_THE_OTHERS: Duration = Duration::from_secs(2);
/// Leaves a confirmation as long to arrive as the acknowledgements had.
pub const TIME_TO_CONFIRM: Duration = TIME_TO_ACKNOWLEDGE.saturating_mul(2);
const TROUBLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// With what a latecomer missed.
    Accepted {
        round: u64,
        note: Option<Text>,
    },
    Progress(Progress),
    /// The round is complete, and the coordinator is about to have this node's answer.
    Asked,
    Measuring(Measuring),
    /// With the cause.
    Disconnected(String),
}

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// No round has counted this node, so no peer can have started on its word.
    #[error(transparent)]
    NotJoined(client::Error),
    /// Its peers may have a verdict that this node lacks.
    #[error("this node joined, but got no verdict: {0}")]
    Lost(String),
    #[error("the coordinator's plan was rejected: {0}")]
    BadPlan(String),
}

/// Tells the coordinator that the verdict has arrived.
pub struct Receipt(Conversation<FromMember, ToMember>);

impl Receipt {
    /// With `wait_for_all`, also waits a moment for the other nodes. A launcher may end the whole
    /// job, or an embedded coordinator, as soon as this process exits.
    pub async fn acknowledge(mut self, wait_for_all: bool) {
        self.0.send(FromMember::Acknowledge { wait_for_all });
        let _ =
            timeout(TIME_FOR_THE_OTHERS, async { while self.0.receive().await.is_ok() {} }).await;
    }

    /// Acknowledges, and says whether every other node is known to have the verdict too.
    pub async fn confirm(mut self) -> bool {
        self.0.send(FromMember::Acknowledge { wait_for_all: true });
        matches!(timeout(TIME_TO_CONFIRM, self.0.receive()).await, Ok(Ok(ToMember::Confirmation)))
    }
}

/// Joins, and waits for the verdict through reconnects. Its variables have been checked.
///
/// `connect_timeout` is how long to try for a coordinator that has never counted this node.
pub async fn join(
    client: &Client,
    source: &Arc<Source>,
    mut joining: Joining,
    connect_timeout: Option<Duration>,
    mut tell: impl FnMut(Event),
) -> Result<(NodeVerdict, Receipt), JoinError> {
    let deadline = Instant::now() + joining.timeout;
    let patience = connect_timeout.map_or(deadline, |limit| deadline.min(Instant::now() + limit));
    let counted = AtomicBool::new(false);
    let mut pause = Duration::from_millis(20);
    loop {
        joining.inventory_age = source.read_at().await.elapsed();
        joining.inventory = source.latest().inventory;
        let give_up = if counted.load(Ordering::Relaxed) { deadline } else { patience };
        let joined = tokio::select! {
            biased;
            joined = client.join(&joining, give_up, deadline, &counted) => joined,
            never = keep_telling_why_not(client, &mut tell) => match never {},
        };
        let Joined { mut conversation, first } = match joined {
            Ok(joined) => joined,
            Err(error) if !counted.load(Ordering::Relaxed) => {
                return Err(JoinError::NotJoined(error));
            }
            Err(client::Error::Unreachable(_)) if Instant::now() < deadline => continue,
            Err(error) => return Err(JoinError::Lost(error.to_string())),
        };
        let responder = match joining.runs_under {
            Some(_) => Responder::beside_a_running_job(source.clone()),
            None => Responder::new(source.clone()),
        };
        let waiting = wait(&mut conversation, first, responder, |event| {
            if let Event::Accepted { round, .. } = event {
                joining.round = Some(round);
            }
            tell(event);
        });
        let cause = match timeout_at(deadline, waiting).await {
            Ok(Ok(verdict)) => {
                check(&verdict, &joining.inventory.node).map_err(JoinError::BadPlan)?;
                return Ok((verdict, Receipt(conversation)));
            }
            Ok(Err(Fault::Passing(cause))) => cause,
            Ok(Err(fault)) => return Err(JoinError::Lost(fault.to_string())),
            Err(_) => return Err(JoinError::Lost("the coordinator did not answer in time".into())),
        };
        client.hang_up();
        tell(Event::Disconnected(cause.clone()));
        sleep_until(deadline.min(Instant::now() + jitter(pause))).await;
        if Instant::now() >= deadline {
            return Err(JoinError::Lost(cause));
        }
        pause = (pause * 2).min(Duration::from_secs(2));
    }
}

async fn keep_telling_why_not(client: &Client, mut tell: impl FnMut(Event)) -> Infallible {
    loop {
        sleep(TROUBLE_INTERVAL).await;
        tell(Event::Disconnected(client.trouble().to_string()));
    }
}

async fn wait(
    conversation: &mut Conversation<FromMember, ToMember>,
    first: ToMember,
    mut responder: Responder,
    mut tell: impl FnMut(Event),
) -> Result<NodeVerdict, Fault> {
    let mut message = first;
    loop {
        match message {
            ToMember::Accepted { round, note } => tell(Event::Accepted { round, note }),
            ToMember::Progress(progress) => tell(Event::Progress(progress)),
            ToMember::Measuring(measuring) => tell(Event::Measuring(measuring)),
            ToMember::Request(request) => {
                if request.ask != Ask::Release {
                    tell(Event::Asked);
                }
                responder.accept(*request);
            }
            ToMember::Confirmation => {}
            ToMember::Verdict(verdict) => {
                responder.shut_down().await;
                return Ok(*verdict);
            }
        }
        message = loop {
            tokio::select! {
                biased;
                message = conversation.receive() => break message?,
                Some(answer) = responder.next_answer() => conversation.send(FromMember::Answer(answer)),
            }
        };
    }
}

fn check(verdict: &NodeVerdict, node: &str) -> Result<(), String> {
    match verdict.outcome.plan.as_ref().map(|plan| &plan.nodes[..]) {
        None => Ok(()),
        Some([own]) if own.name == node => {
            variables::check_node(own).map_err(|error| error.to_string())
        }
        Some(_) => Err(format!("it is not for {node} alone")),
    }
}
