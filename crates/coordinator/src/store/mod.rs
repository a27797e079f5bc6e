//! Where verdicts and the fleet's nodes are kept. A verdict is committed before anyone receives it.

mod disk;
mod election;
pub mod encoding;
mod etcd;
mod integrity;
mod journal;
mod memory;
mod share;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use railcheck_api::{
    Status, async_trait,
    history::{PastRound, ProbeLog, RoundQuery, RoundSummary},
};
use railcheck_model::{Inventory, NodeChange, Text};

pub use self::{disk::Disk, election::Election, etcd::Etcd, journal::Journal, memory::Memory};
use crate::{Inputs, JobKey, Record};

/// How many of a job's rounds still know their members' nonces.
pub(crate) const ROUNDS_RECALLED: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("another verdict was stored first")]
    Taken,
    /// A commit may or may not have happened.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Waiting will not help, as with a full disk.
    #[error("the coordinator cannot use its store: {0}")]
    Broken(String),
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Broken(_) => Self::resource_exhausted(error.to_string()),
            _ => Self::unavailable(error.to_string()),
        }
    }
}

/// What was last known of a node that has had an agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KnownNode {
    pub inventory: Arc<Inventory>,
    /// The latest, oldest first.
    pub changes: Vec<NodeChange>,
    pub is_connected: bool,
}

#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Whether this coordinator may still act.
    fn leads(&self) -> bool {
        true
    }

    /// Stores a round, unless one of its number is there already.
    async fn commit(&self, record: &Record, inputs: &Inputs) -> Result<(), StoreError>;

    /// A job's last `most` rounds up to the number `through`, newest first.
    async fn rounds(
        &self,
        key: &JobKey,
        through: u64,
        most: usize,
    ) -> Result<Vec<Record>, StoreError>;

    async fn inventories(&self, key: &JobKey, round: u64) -> Result<Vec<Inventory>, StoreError>;

    async fn probes(&self, key: &JobKey, round: u64) -> Result<Option<ProbeLog>, StoreError>;

    /// A store that ends with its coordinator need not keep nodes.
    async fn nodes(&self) -> Result<Vec<KnownNode>, StoreError> {
        Ok(Vec::new())
    }

    async fn save_nodes(
        &self,
        _nodes: Vec<KnownNode>,
        _forgotten: &[Text],
    ) -> Result<(), StoreError> {
        Ok(())
    }

    /// Newest first.
    async fn list(
        &self,
        principal: Option<Text>,
        job: Option<Text>,
        most: usize,
    ) -> Result<Vec<RoundSummary>, StoreError>;

    /// Newest first: at least the last `most` rounds of a node, and among them those whose
    /// summaries name no nodes.
    async fn list_for_node(
        &self,
        principal: Option<Text>,
        _node: &str,
        _most: usize,
    ) -> Result<Vec<RoundSummary>, StoreError> {
        self.list(principal, None, usize::MAX).await
    }
}

/// The last rounds of all nodes, or of one.
pub(crate) async fn list(
    store: &dyn Store,
    principal: Option<Text>,
    node: Option<String>,
    most: usize,
) -> Result<Vec<RoundSummary>, StoreError> {
    let Some(node) = node else {
        let rounds = store.list(principal, None, most).await?.into_iter();
        return Ok(rounds.map(|round| RoundSummary { nodes: None, ..round }).collect());
    };
    let mut found = Vec::new();
    for mut summary in store.list_for_node(principal, &node, most).await? {
        if summary.nodes.is_none() {
            let RoundSummary { principal, job, kind, round, .. } = summary.clone();
            let record = store.rounds(&JobKey { principal, job, kind }, round, 1).await?.pop();
            summary.nodes =
                record.filter(|record| record.round == round).map(|record| record.nodes());
        }
        found.extend((summary.includes(&node) == Some(true)).then_some(summary));
        if found.len() == most {
            break;
        }
    }
    Ok(found)
}

pub(crate) async fn find(store: &dyn Store, query: RoundQuery) -> Result<PastRound, Status> {
    let RoundQuery { job, round, principal, with_inventories, with_probes } = query;
    let absent = || {
        let which = round.map_or("verdict".into(), |round| format!("round {round}"));
        Status::not_found(format!("no {which} is stored for job {job:?}; see `railcheck jobs`"))
    };
    let most = if round.is_some() { usize::MAX } else { 1 };
    let listed = store.list(principal, Some(job.clone()), most).await?;
    let found = listed.into_iter().find(|summary| round.is_none_or(|round| summary.round == round));
    let RoundSummary { principal, job, kind, round, .. } = found.ok_or_else(absent)?;
    let key = JobKey { principal, job, kind };
    let record = store.rounds(&key, round, 1).await?.pop().filter(|record| record.round == round);
    let inventories =
        if with_inventories { store.inventories(&key, round).await? } else { Vec::new() };
    let probes = if with_probes { store.probes(&key, round).await? } else { None };
    Ok(PastRound { outcome: record.ok_or_else(absent)?.outcome, inventories, probes })
}
