//! Coordinators that share an etcd: one holds the leader key, and only it can write.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use railcheck_api::{StatusCode, async_trait, client::Error};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    Journal, StoreError,
    etcd::{Applied, Etcd, LeaseId, Transaction},
    journal::{KeyValues, Keys, MOST_OPERATIONS, PIECE_BYTES, Pair, check_format, format_mark},
};
use crate::{Service, locked};

/// Outlasts an election in etcd itself, and leaves most of ten seconds for agents to return.
const LEASE: Duration = Duration::from_secs(4);
const PERIOD: Duration = Duration::from_millis(500);

pub struct Election {
    etcd: Etcd,
    prefix: Vec<u8>,
    quota_bytes: u64,
    /// This candidate's lease, and when it ends at the earliest.
    lease: Mutex<Option<(LeaseId, Instant)>>,
}

/// The store as the holder of one lease may use it.
struct LeaderStore {
    election: Arc<Election>,
    lease: LeaseId,
}

impl Election {
    pub fn new(etcd: Etcd, prefix: &str, quota_bytes: u64) -> Arc<Self> {
        Arc::new(Self { etcd, prefix: prefix.into(), quota_bytes, lease: Mutex::default() })
    }

    /// Leads whenever it can. Ends only if the store is not one that this build can use.
    pub async fn run(self: &Arc<Self>, service: &Service, retention: Duration) -> anyhow::Error {
        let mut last_error = String::new();
        loop {
            match self.campaign().await {
                Ok(Some(lease)) => self.lead(lease, service, retention).await,
                Ok(None) => {}
                Err(error) if !error.is::<Error>() => return error,
                Err(error) if error.to_string() == last_error => {}
                Err(error) => {
                    last_error = error.to_string();
                    tracing::warn!("cannot use etcd, and will keep trying: {error}");
                }
            }
            sleep(PERIOD).await;
        }
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self) {
        let lease = locked(&self.lease).take();
        if let Some((id, _)) = lease {
            let _ = tokio::time::timeout(Duration::from_secs(1), self.etcd.revoke(id)).await;
        }
    }

    fn key(&self, name: &[u8]) -> Vec<u8> {
        [&self.prefix, name].concat()
    }

    fn leadership(&self, lease: LeaseId) -> Pair {
        (self.key(b"leader"), format!("{lease:x}").into())
    }

    /// Sets a key if it is absent, and gives its value.
    async fn claim(&self, (key, value): Pair, lease: LeaseId) -> Result<Vec<u8>, Error> {
        let (if_absent, put) = (Some(key.clone()), vec![(key, value.clone())]);
        match self.etcd.apply(Transaction { if_absent, put, lease, ..Default::default() }).await? {
            Applied::Yes => Ok(value),
            Applied::No(found) => Ok(found.unwrap_or_default()),
        }
    }

    async fn campaign(&self) -> anyhow::Result<Option<LeaseId>> {
        let mark = self.claim((self.key(b"format"), format_mark().into()), 0).await?;
        check_format(&mark).context("etcd")?;
        let lease = self.renew().await?;
        let ours = self.leadership(lease);
        Ok((self.claim(ours.clone(), lease).await? == ours.1).then_some(lease))
    }

    /// Renews the lease, or takes a new one if it has expired.
    async fn renew(&self) -> Result<LeaseId, Error> {
        // etcd starts the lease's time later than this, so this coordinator lets go first.
        let asked = Instant::now();
        let held = *locked(&self.lease);
        let renewed = match held {
            Some((id, _)) => Some((id, self.etcd.keep_alive(id).await?)),
            None => None,
        };
        let (id, lasts) = match renewed.filter(|(_, lasts)| !lasts.is_zero()) {
            Some(renewed) => renewed,
            None => self.etcd.grant(LEASE).await?,
        };
        *locked(&self.lease) = Some((id, asked + lasts));
        Ok(id)
    }

    /// When `lease` ends, if it has not.
    fn expiry(&self, lease: LeaseId) -> Option<Instant> {
        locked(&self.lease)
            .filter(|&(id, end)| id == lease && Instant::now() < end)
            .map(|held| held.1)
    }

    async fn lead(self: &Arc<Self>, lease: LeaseId, service: &Service, retention: Duration) {
        let journal =
            Arc::new(Journal::new(Arc::new(LeaderStore { election: self.clone(), lease })));
        service.lead(journal.clone()).await;
        tracing::info!("leading");
        let renewing = async {
            while let Some(end) = self.expiry(lease) {
                let _ = timeout_at(end, async {
                    sleep(PERIOD).await;
                    self.renew().await
                })
                .await;
            }
        };
        tokio::select! {
            () = renewing => {}
            never = journal.keep_for(retention) => match never {},
        }
        service.stand_by().await;
        tracing::warn!("standing by: the lease in etcd was not renewed in time");
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        match &error {
            Error::Rejected(status) if status.code() != StatusCode::NotFound => {
                Self::Broken(error.to_string())
            }
            _ => Self::Unavailable(format!("etcd: {error}")),
        }
    }
}

impl LeaderStore {
    fn key(&self, key: &[u8]) -> Vec<u8> {
        [&self.election.prefix, &b"rounds/"[..], key].concat()
    }

    fn keys(&self, keys: &Keys) -> Keys {
        self.key(&keys.start)..self.key(&keys.end)
    }

    /// Writes in transactions of a size that etcd takes, and gives back the pairs of the last.
    async fn put_all_but_last(&self, pairs: Vec<Pair>) -> Result<Vec<Pair>, StoreError> {
        let mut put = Vec::new();
        for pair in pairs {
            let bytes: usize = put.iter().map(|(_, value): &Pair| value.len()).sum();
            if bytes >= PIECE_BYTES || put.len() >= MOST_OPERATIONS {
                self.fenced(Transaction { put: std::mem::take(&mut put), ..Default::default() })
                    .await?;
            }
            put.push(pair);
        }
        Ok(put)
    }

    /// Applies only while this lease holds the leader key.
    async fn fenced(&self, mut transaction: Transaction) -> Result<Option<Vec<u8>>, StoreError> {
        transaction.if_equal = Some(self.election.leadership(self.lease));
        transaction.put.iter_mut().for_each(|(key, _)| *key = self.key(key));
        match self.election.etcd.apply(transaction).await? {
            Applied::Yes => Ok(None),
            Applied::No(found @ Some(_)) => Ok(found),
            Applied::No(None) => {
                locked(&self.election.lease).take_if(|(id, _)| *id == self.lease);
                Err(StoreError::Unavailable("this coordinator no longer leads".into()))
            }
        }
    }
}

#[async_trait]
impl KeyValues for LeaderStore {
    fn leads(&self) -> bool {
        self.election.expiry(self.lease).is_some()
    }

    /// etcd also counts its index, and what was removed until it is compacted.
    fn free_bytes(&self, stored: u64) -> u64 {
        self.election.quota_bytes.saturating_sub(stored * 2)
    }

    async fn scan(&self, keys: Keys, most: usize) -> Result<Vec<Pair>, StoreError> {
        let pairs = self.election.etcd.range(self.keys(&keys), most).await?;
        let skip = self.key(&[]).len();
        Ok(pairs
            .into_iter()
            .map(|(key, value)| (key.into_iter().skip(skip).collect(), value))
            .collect())
    }

    async fn insert(&self, first: Vec<Pair>, claim: Pair, with: Pair) -> Result<(), StoreError> {
        let mut put = self.put_all_but_last(first).await?;
        put.extend([with, claim.clone()]);
        let if_absent = Some(self.key(&claim.0));
        match self.fenced(Transaction { if_absent, put, ..Default::default() }).await? {
            // Our own value is there if an earlier try went through unanswered.
            Some(found) if found != claim.1 => Err(StoreError::Taken),
            _ => Ok(()),
        }
    }

    async fn put(&self, pairs: Vec<Pair>) -> Result<(), StoreError> {
        let put = self.put_all_but_last(pairs).await?;
        self.fenced(Transaction { put, ..Default::default() }).await.map(drop)
    }

    async fn remove(&self, ranges: Vec<Keys>) -> Result<(), StoreError> {
        let delete = ranges.iter().map(|keys| self.keys(keys)).collect();
        self.fenced(Transaction { delete, ..Default::default() }).await.map(drop)
    }
}
