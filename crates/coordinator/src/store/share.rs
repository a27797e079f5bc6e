//! Keeps one user from filling the store.
//!
//! A user's history may grow until it is as large as the room that is left. From then on, each new
//! round takes the place of that user's oldest. So no verdict is refused, nobody loses a round to
//! another user's, and a disk that something else has filled sets off no purge.

use std::{collections::HashMap, sync::Arc};

use railcheck_api::{Protobuf, history::RoundSummary};
use railcheck_model::Text;

use super::{
    Journal, StoreError,
    journal::{KeyValues, damaged, round_key, stamped, starting_with},
};
use crate::{JobKey, access::ANONYMOUS, locked};

/// A history of this size is kept however little room there is.
const LEAST_SHARE: u64 = 1 << 20;
/// Each takes six of a transaction's operations.
const REMOVED_AT_ONCE: usize = 10;

/// The bytes that rounds take. Those that railcheck 0.1.0 stored are not counted, and only expire.
#[derive(Default)]
pub(super) struct Usage {
    by_user: HashMap<Text, UserUsage>,
    total: u64,
}

#[derive(Default)]
struct UserUsage {
    bytes: u64,
    /// Held while rounds are removed, so that two commits do not count on the same ones.
    removing: Arc<tokio::sync::Mutex<()>>,
    has_been_logged: bool,
}

impl Usage {
    fn add(&mut self, user: &Text, bytes: u64) -> &mut UserUsage {
        self.total += bytes;
        let own = self.by_user.entry(user.clone()).or_default();
        own.bytes += bytes;
        own
    }

    fn subtract(&mut self, user: &Text, bytes: u64) {
        self.total = self.total.saturating_sub(bytes);
        let own = self.add(user, 0);
        own.bytes = own.bytes.saturating_sub(bytes);
    }
}

fn user_prefix(user: &str) -> Vec<u8> {
    [b"u", user.as_bytes(), b"\0"].concat()
}

fn inverted(stamp: &[u8]) -> Vec<u8> {
    stamp.iter().map(|byte| !byte).collect()
}

/// A user's oldest round comes first.
pub(super) fn usage_key(user: &str, stamp: &[u8]) -> Vec<u8> {
    [user_prefix(user), inverted(stamp)].concat()
}

fn size(value: &[u8]) -> Result<u64, StoreError> {
    value.try_into().map(u64::from_be_bytes).map_err(damaged)
}

impl<K: KeyValues> Journal<K> {
    pub(super) async fn count_usage(&self) -> Result<(), StoreError> {
        let mut usage = Usage::default();
        let count = |(key, value): (Vec<u8>, Vec<u8>)| {
            let user = key[1..].split(|&byte| byte == 0).next().unwrap_or_default();
            usage.add(&Text::from_utf8_lossy(user), size(&value)?);
            Ok(true)
        };
        self.walk(starting_with(vec![b'u']), 1024, count).await?;
        *locked(&self.1) = usage;
        Ok(())
    }

    /// Follows the commit of a round of `bytes`, whose usage key is `newest`.
    pub(super) async fn keep_to_share(&self, user: &Text, newest: Vec<u8>, bytes: u64) {
        let removing = {
            let usage = &mut *locked(&self.1);
            let total = usage.total + bytes;
            let own = usage.add(user, bytes);
            // Without TLS all callers are one user, whose oldest rounds may be anyone's.
            if user == ANONYMOUS
                || own.bytes <= LEAST_SHARE
                || own.bytes <= self.0.free_bytes(total)
            {
                return;
            }
            if !std::mem::replace(&mut own.has_been_logged, true) {
                tracing::warn!(%user, "has a full share of the store; new verdicts replace that user's oldest");
            }
            own.removing.clone()
        };
        let _turn = removing.lock().await;
        if let Err(error) = self.remove_oldest(user, newest, bytes).await {
            tracing::warn!(%user, "cannot remove that user's oldest rounds: {error}");
        }
    }

    async fn remove_oldest(
        &self,
        user: &Text,
        newest: Vec<u8>,
        bytes: u64,
    ) -> Result<(), StoreError> {
        let (prefix, mut wanted) = (user_prefix(user), bytes);
        while wanted > 0 {
            let (mut ranges, mut freed) = (Vec::new(), 0);
            for (key, value) in self.0.scan(prefix.clone()..newest.clone(), REMOVED_AT_ONCE).await?
            {
                if freed >= wanted {
                    break;
                }
                freed += size(&value)?;
                let stamp = inverted(&key[prefix.len()..]);
                for summary in self.values(starting_with(stamped(b's', &stamp))).await? {
                    let RoundSummary { principal, job, kind, round, .. } =
                        RoundSummary::from_protobuf(&summary).map_err(damaged)?;
                    ranges.push(starting_with(round_key(&JobKey { principal, job, kind }, round)));
                }
                ranges.extend(b"svip".map(|part| starting_with(stamped(part, &stamp))));
                ranges.push(starting_with(key));
            }
            if ranges.is_empty() {
                break;
            }
            self.0.remove(ranges).await?;
            locked(&self.1).subtract(user, freed);
            wanted = wanted.saturating_sub(freed);
        }
        Ok(())
    }
}
