//! Rounds and nodes laid out in an ordered key-value store, the same on disk and in etcd.
//!
//! | key | value |
//! |---|---|
//! | `r` job, principal, kind, round | the round's stamp |
//! | `s` stamp | its summary |
//! | `v` stamp, piece | its outcome and members |
//! | `i` stamp, piece | its inventories |
//! | `p` stamp, piece | its probes' results, if it probed |
//! | `u` principal, stamp inverted | its size, for its user's [share](super::share) |
//! | `n` node | what was last known of it |
//!
//! A stamp is the time and a random number. Times and round numbers are inverted, so the newest
//! comes first. A round exists once its `r` key does, and the pieces of a commit that failed
//! expire with their stamp.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use itertools::Itertools;
use railcheck_api::{
    Protobuf, async_trait,
    history::{ProbeLog, RoundKind, RoundSummary},
};
use railcheck_model::{Inventory, Text};

use super::{
    KnownNode, Store, StoreError, encoding,
    share::{Usage, usage_key},
};
use crate::{Inputs, JobKey, Record, record::since_epoch};

/// Of the layout above and of the values in [`encoding`].
const FORMAT: u32 = 1;
/// A third of etcd's limit on a request.
pub(super) const PIECE_BYTES: usize = 512 << 10;
/// Half of etcd's limit on a transaction.
pub(super) const MOST_OPERATIONS: usize = 64;
const PAGE: usize = 32;

pub(super) type Pair = (Vec<u8>, Vec<u8>);
pub(super) type Keys = Range<Vec<u8>>;

#[async_trait]
pub trait KeyValues: Send + Sync + 'static {
    fn leads(&self) -> bool {
        true
    }

    /// How much more would fit, beside rounds of `stored` bytes.
    fn free_bytes(&self, stored: u64) -> u64;

    /// The first `most` pairs, in the order of their keys.
    async fn scan(&self, keys: Keys, most: usize) -> Result<Vec<Pair>, StoreError>;

    /// Writes `first`, and then `claim` and `with` at once, unless `claim`'s key is taken.
    async fn insert(&self, first: Vec<Pair>, claim: Pair, with: Pair) -> Result<(), StoreError>;

    async fn put(&self, pairs: Vec<Pair>) -> Result<(), StoreError>;

    /// All at once.
    async fn remove(&self, ranges: Vec<Keys>) -> Result<(), StoreError>;
}

pub struct Journal<K>(pub(super) Arc<K>, pub(super) Mutex<Usage>);

pub(super) fn format_mark() -> String {
    format!("railcheck store {FORMAT}\n")
}

pub(super) fn check_format(mark: &[u8]) -> anyhow::Result<()> {
    let text = String::from_utf8_lossy(mark);
    match text.trim().strip_prefix("railcheck store ").and_then(|number| number.parse::<u32>().ok())
    {
        Some(FORMAT) => Ok(()),
        Some(newer) if newer > FORMAT => anyhow::bail!(
            "the store has format {newer}, newer than this railcheck reads ({FORMAT}); upgrade it"
        ),
        _ => anyhow::bail!("the store is damaged: its format mark cannot be read"),
    }
}

fn inverted(number: u64) -> [u8; 8] {
    (!number).to_be_bytes()
}

pub(super) fn starting_with(prefix: Vec<u8>) -> Keys {
    // Longer than any stamp, and no text holds this byte.
    prefix.clone()..[prefix, vec![0xff; 32]].concat()
}

fn job_prefix(job: &str) -> Vec<u8> {
    [b"r", job.as_bytes(), b"\0"].concat()
}

fn rounds_prefix(job: &str, principal: &str, kind: RoundKind) -> Vec<u8> {
    let kind = if kind == RoundKind::Join { b"\0j" } else { b"\0c" };
    [&job_prefix(job), principal.as_bytes(), kind].concat()
}

pub(super) fn round_key(key: &JobKey, round: u64) -> Vec<u8> {
    [rounds_prefix(&key.job, &key.principal, key.kind), inverted(round).into()].concat()
}

fn node_key(node: &str) -> Vec<u8> {
    [b"n", node.as_bytes(), b"\0"].concat()
}

pub(super) fn stamped(part: u8, stamp: &[u8]) -> Vec<u8> {
    [&[part], stamp].concat()
}

fn pieces(part: u8, stamp: &[u8], bytes: &[u8]) -> Vec<Pair> {
    let packed = lz4_flex::compress_prepend_size(bytes);
    let key = |index: u32| [stamped(part, stamp), index.to_be_bytes().into()].concat();
    packed.chunks(PIECE_BYTES).zip(0..).map(|(piece, index)| (key(index), piece.into())).collect()
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Broken(format!("a stored round is damaged: {cause}"))
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(damaged)?
}

impl<K: KeyValues> Journal<K> {
    pub fn new(pairs: Arc<K>) -> Self {
        Self(pairs, Mutex::default())
    }

    /// Gives each pair to `visit` until that returns false.
    pub(super) async fn walk(
        &self,
        mut keys: Keys,
        page: usize,
        mut visit: impl FnMut(Pair) -> Result<bool, StoreError> + Send,
    ) -> Result<(), StoreError> {
        loop {
            let pairs = self.0.scan(keys.clone(), page).await?;
            let next = pairs.get(page - 1).map(|(last, _)| [last, &b"\0"[..]].concat());
            for pair in pairs {
                if !visit(pair)? {
                    return Ok(());
                }
            }
            let Some(next) = next else { return Ok(()) };
            keys.start = next;
        }
    }

    pub(super) async fn values(&self, keys: Keys) -> Result<Vec<Vec<u8>>, StoreError> {
        let mut values = Vec::new();
        let collect = |(_, value)| {
            values.push(value);
            Ok(true)
        };
        self.walk(keys, PAGE, collect).await.map(|()| values)
    }

    async fn unpack<T: Send + 'static>(
        &self,
        part: u8,
        stamp: &[u8],
        read: fn(&[u8]) -> Result<T, railcheck_model::Invalid>,
    ) -> Result<T, StoreError> {
        let pieces = self.values(starting_with(stamped(part, stamp))).await?;
        off_thread(move || {
            let bytes = lz4_flex::decompress_size_prepended(&pieces.concat()).map_err(damaged)?;
            read(&bytes).map_err(damaged)
        })
        .await
    }

    async fn stamp(&self, key: &JobKey, round: u64) -> Result<Vec<u8>, StoreError> {
        let stamp = self.values(starting_with(round_key(key, round))).await?.pop();
        stamp.ok_or_else(|| StoreError::Unavailable("the round has just expired".into()))
    }

    async fn summary(&self, stamp: &[u8]) -> Result<RoundSummary, StoreError> {
        let value = self.values(starting_with(stamped(b's', stamp))).await?.pop();
        let value =
            value.ok_or_else(|| StoreError::Unavailable("a round has just expired".into()))?;
        RoundSummary::from_protobuf(&value).map_err(damaged)
    }

    /// Removes rounds as they pass `retention`, for as long as it is polled.
    pub async fn keep_for(&self, retention: Duration) -> std::convert::Infallible {
        loop {
            match self.expire(since_epoch().saturating_sub(retention)).await {
                Ok(0) => {}
                Ok(rounds) => {
                    tracing::info!(rounds, "removed the verdicts older than {retention:?}")
                }
                Err(error) => tracing::warn!("cannot remove old rounds: {error}"),
            }
            if let Err(error) = self.count_usage().await {
                tracing::warn!("cannot count each user's share of the history: {error}");
            }
            tokio::time::sleep(retention.min(Duration::from_secs(600))).await;
        }
    }

    /// Gives the number of rounds removed.
    pub(super) async fn expire(&self, before: Duration) -> Result<usize, StoreError> {
        let mut count = 0;
        let older = |part| stamped(part, &inverted(before.as_millis() as u64))..vec![part + 1];
        loop {
            let mut expired = Vec::new();
            for (key, value) in self.0.scan(older(b's'), PAGE).await? {
                let RoundSummary { principal, job, kind, round, .. } =
                    RoundSummary::from_protobuf(&value).map_err(damaged)?;
                let usage = usage_key(&principal, &key[1..]);
                let round = round_key(&JobKey { principal, job, kind }, round);
                expired.extend([key, round, usage].map(starting_with));
                count += 1;
            }
            if expired.is_empty() {
                return self
                    .0
                    .remove(vec![older(b'v'), older(b'i'), older(b'p')])
                    .await
                    .map(|()| count);
            }
            self.0.remove(expired).await?;
        }
    }
}

#[async_trait]
impl<K: KeyValues> Store for Journal<K> {
    fn leads(&self) -> bool {
        self.0.leads()
    }

    async fn commit(&self, record: &Record, inputs: &Inputs) -> Result<(), StoreError> {
        let random = getrandom::u64().map_err(|error| StoreError::Broken(error.to_string()))?;
        let stamp = [inverted(record.decided_at.as_millis() as u64), random.to_be_bytes()].concat();
        let claim = (round_key(&record.key, record.round), stamp.clone());
        let usage = usage_key(&record.key.principal, &stamp);
        let summary = (stamped(b's', &stamp), record.summary().to_protobuf());
        let verdict = encoding::write_verdict(&record.outcome, &record.members);
        let Inputs { inventories, probes } = inputs.clone();
        let packing = off_thread(move || {
            let mut all = pieces(b'v', &stamp, &verdict);
            all.extend(pieces(b'i', &stamp, &encoding::write_inventories(&inventories)));
            all.extend(probes.iter().flat_map(|log| pieces(b'p', &stamp, &log.to_protobuf())));
            Ok(all)
        });
        let mut pairs = packing.await?;
        let all = pairs.iter().chain([&claim, &summary]);
        let bytes = all.map(|(key, value)| (key.len() + value.len()) as u64).sum::<u64>();
        // As the last, it is written together with the claim.
        pairs.push((usage.clone(), bytes.to_be_bytes().into()));
        self.0.insert(pairs, claim, summary).await?;
        self.keep_to_share(&record.key.principal, usage, bytes).await;
        Ok(())
    }

    async fn rounds(
        &self,
        key: &JobKey,
        through: u64,
        most: usize,
    ) -> Result<Vec<Record>, StoreError> {
        let all = starting_with(rounds_prefix(&key.job, &key.principal, key.kind));
        let mut records = Vec::new();
        for (_, stamp) in self.0.scan(round_key(key, through)..all.end, most).await? {
            let RoundSummary { round, decided_at, .. } = self.summary(&stamp).await?;
            let (outcome, members) = self.unpack(b'v', &stamp, encoding::read_verdict).await?;
            records.push(Record { key: key.clone(), round, decided_at, outcome, members });
        }
        Ok(records)
    }

    async fn inventories(&self, key: &JobKey, round: u64) -> Result<Vec<Inventory>, StoreError> {
        self.unpack(b'i', &self.stamp(key, round).await?, encoding::read_inventories).await
    }

    async fn probes(&self, key: &JobKey, round: u64) -> Result<Option<ProbeLog>, StoreError> {
        let stamp = self.stamp(key, round).await?;
        if self.0.scan(starting_with(stamped(b'p', &stamp)), 1).await?.is_empty() {
            return Ok(None);
        }
        self.unpack(b'p', &stamp, ProbeLog::from_protobuf).await.map(Some)
    }

    async fn nodes(&self) -> Result<Vec<KnownNode>, StoreError> {
        let values = self.values(starting_with(vec![b'n'])).await?;
        off_thread(move || {
            // Its agent's next report replaces a value that cannot be read.
            let warn = |error: &_| tracing::warn!("a stored node is damaged: {error}");
            let read = |value: Vec<u8>| encoding::read_node(&value).inspect_err(warn).ok();
            Ok(values.into_iter().filter_map(read).collect())
        })
        .await
    }

    async fn save_nodes(
        &self,
        nodes: Vec<KnownNode>,
        forgotten: &[Text],
    ) -> Result<(), StoreError> {
        for names in forgotten.chunks(MOST_OPERATIONS) {
            self.0.remove(names.iter().map(|name| starting_with(node_key(name))).collect()).await?;
        }
        let pairs = off_thread(move || {
            let pair =
                |node: KnownNode| (node_key(&node.inventory.node), encoding::write_node(&node));
            // One that etcd would refuse must not hold up the others.
            Ok(nodes
                .into_iter()
                .map(pair)
                .filter(|(_, value)| value.len() <= PIECE_BYTES)
                .collect())
        });
        self.0.put(pairs.await?).await
    }

    async fn list(
        &self,
        principal: Option<Text>,
        job: Option<Text>,
        most: usize,
    ) -> Result<Vec<RoundSummary>, StoreError> {
        let mut found = Vec::new();
        if let Some(job) = &job {
            let whose = principal.map_or(Vec::new(), |user| [user.as_bytes(), b"\0"].concat());
            let stamps = self.values(starting_with([job_prefix(job), whose].concat())).await?;
            for stamp in stamps.into_iter().sorted().take(most) {
                found.push(self.summary(&stamp).await?);
            }
            return Ok(found);
        }
        let keep_matching = |(_, value): Pair| {
            let summary = RoundSummary::from_protobuf(&value).map_err(damaged)?;
            found.extend(summary.matches(&principal, &None).then_some(summary));
            Ok(found.len() < most)
        };
        self.walk(starting_with(vec![b's']), 1024, keep_matching).await.map(|()| found)
    }

    async fn list_for_node(
        &self,
        principal: Option<Text>,
        node: &str,
        most: usize,
    ) -> Result<Vec<RoundSummary>, StoreError> {
        let (mut found, mut certain) = (Vec::new(), 0);
        let keep_possible = |(_, value): Pair| {
            let summary = RoundSummary::from_protobuf(&value).map_err(damaged)?;
            if summary.matches(&principal, &None) {
                let includes = summary.includes(node);
                certain += usize::from(includes == Some(true));
                found.extend((includes != Some(false)).then_some(summary));
            }
            Ok(certain < most)
        };
        self.walk(starting_with(vec![b's']), 1024, keep_possible).await.map(|()| found)
    }
}
