//! What was last known of each node, and its latest changes. It outlasts agents and coordinators.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet, hash_map::Entry},
    mem::take,
    sync::{Arc, Mutex},
    time::Duration,
};

use itertools::{Either, Itertools};
use railcheck_model::{Inventory, NodeChange, Text};
use tokio::sync::Notify;

use crate::{
    locked,
    record::since_epoch,
    store::{KnownNode, Store, StoreError},
};

/// Changes that are closer together than this make a streak.
const STREAK_SECONDS: u64 = 3600;
const CHANGES_KEPT: usize = 64;

#[derive(Default)]
pub(crate) struct KnownNodes {
    state: Mutex<State>,
    pub(crate) needs_saving: Notify,
    /// Held throughout a save, so that an older state is never written over a newer one.
    saving: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    nodes: HashMap<Text, KnownNode>,
    unsaved: HashSet<Text>,
    is_closed: bool,
}

impl KnownNodes {
    /// A connected agent has published this.
    pub(crate) fn observe(&self, inventory: &Arc<Inventory>) {
        self.update(&inventory.node, |entry| match entry {
            Entry::Occupied(known) => observe(known.into_mut(), inventory, since_epoch().as_secs()),
            Entry::Vacant(place) => {
                let inventory = inventory.clone();
                place.insert(KnownNode { inventory, changes: Vec::new(), is_connected: true });
                true
            }
        });
    }

    pub(crate) fn disconnect(&self, node: &Text) {
        self.update(node, |entry| {
            entry.and_modify(|known| known.is_connected = false);
            true
        });
    }

    pub(crate) fn forget(&self, node: &Text) {
        self.update(node, |entry| {
            let Entry::Occupied(known) = entry else { return false };
            known.remove();
            true
        });
    }

    /// Takes no more changes.
    pub(crate) fn close(&self) {
        locked(&self.state).is_closed = true;
    }

    /// `change` tells whether there is something to save.
    fn update(&self, node: &Text, change: impl FnOnce(Entry<'_, Text, KnownNode>) -> bool) {
        let mut state = locked(&self.state);
        if !state.is_closed && change(state.nodes.entry(node.clone())) {
            state.unsaved.insert(node.clone());
            self.needs_saving.notify_one();
        }
    }

    /// Takes in a stored node. Its agent may have reported already.
    pub(crate) fn restore(&self, mut stored: KnownNode) {
        let (mut state, name) = (locked(&self.state), stored.inventory.node.clone());
        if let Some(newer) = state.nodes.remove(&name) {
            let first_seen = newer.changes.first().map(|first| first.at_unix_seconds);
            let at = first_seen.unwrap_or_else(|| since_epoch().as_secs());
            let is_news = observe(&mut stored, &newer.inventory, at);
            if !is_news && newer.is_connected && newer.changes.is_empty() {
                state.unsaved.remove(&name);
            }
            newer.changes.into_iter().for_each(|change| remember(&mut stored, change));
            stored.is_connected = newer.is_connected;
        }
        state.nodes.insert(name, stored);
    }

    pub(crate) async fn save(&self, store: &dyn Store) -> Result<(), StoreError> {
        let _saving = self.saving.lock().await;
        let (names, nodes, forgotten): (_, Vec<_>, Vec<_>) = {
            let mut state = locked(&self.state);
            let names = take(&mut state.unsaved);
            let (nodes, forgotten) =
                names.iter().partition_map(|name| match state.nodes.get(name) {
                    Some(known) => Either::Left(known.clone()),
                    None => Either::Right(name.clone()),
                });
            (names, nodes, forgotten)
        };
        if names.is_empty() {
            return Ok(());
        }
        store.save_nodes(nodes, &forgotten).await.inspect_err(|_| {
            locked(&self.state).unsaved.extend(names);
            self.needs_saving.notify_one();
        })
    }

    pub(crate) fn inventories(&self) -> Vec<Arc<Inventory>> {
        locked(&self.state).nodes.values().map(|known| known.inventory.clone()).collect()
    }

    pub(super) fn changes_newest_first(&self) -> Vec<NodeChange> {
        let state = locked(&self.state);
        newest_first(state.nodes.values().filter_map(|known| known.changes.last()))
    }

    pub(crate) fn changes_within(&self, past: Duration) -> Vec<NodeChange> {
        let (state, from) = (locked(&self.state), since_epoch().saturating_sub(past).as_secs());
        let all = state.nodes.values().flat_map(|known| known.changes.iter().rev());
        newest_first(all.filter(|change| change.at_unix_seconds >= from))
    }
}

fn newest_first<'a>(changes: impl Iterator<Item = &'a NodeChange>) -> Vec<NodeChange> {
    changes
        .sorted_by_key(|change| (Reverse(change.at_unix_seconds), &change.node))
        .cloned()
        .collect()
}

fn remember(known: &mut KnownNode, change: NodeChange) {
    known.changes.push(change);
    known.changes.drain(..known.changes.len().saturating_sub(CHANGES_KEPT));
}

/// Tells whether the node has changed or come back.
fn observe(known: &mut KnownNode, inventory: &Arc<Inventory>, at_unix_seconds: u64) -> bool {
    let what = railcheck_report::describe_change(&known.inventory, inventory);
    let is_news = what.is_some() || !known.is_connected;
    if let Some(what) = what {
        let last = known.changes.last();
        let recent = last.filter(|last| at_unix_seconds < last.at_unix_seconds + STREAK_SECONDS);
        let streak = recent.map_or(1, |last| last.streak.saturating_add(1));
        let node = inventory.node.clone();
        remember(known, NodeChange { node, at_unix_seconds, what, streak });
    }
    (known.inventory, known.is_connected) = (inventory.clone(), true);
    is_news
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_mtu(mtu: u64) -> Arc<Inventory> {
        let interface = serde_json::json!({"name": "e", "kind": "ethernet", "up": true, "mtu": mtu, "addresses": []});
        let inventory = serde_json::json!({"format": 1, "node": "a", "interfaces": [interface]});
        Arc::new(serde_json::from_value(inventory).unwrap())
    }

    fn stored() -> KnownNode {
        KnownNode { inventory: with_mtu(1500), changes: Vec::new(), is_connected: true }
    }

    #[test]
    fn a_quiet_hour_ends_a_streak() {
        let mut known = stored();
        let streaks = [1, 3000, 6000, 9700].map(|at| {
            observe(&mut known, &with_mtu(at), at);
            known.changes.last().unwrap().streak
        });
        assert_eq!(streaks, [1, 2, 3, 1]);
    }

    #[test]
    fn the_latest_changes_are_kept_and_listed_by_their_age() {
        let (mut node, now) = (stored(), since_epoch().as_secs());
        (0..100)
            .rev()
            .for_each(|hours| _ = observe(&mut node, &with_mtu(hours), now - hours * 3600));
        let known = KnownNodes::default();
        known.restore(node);
        let within = |minutes: u64| known.changes_within(Duration::from_secs(minutes * 60));
        let mtus = within(90).into_iter().map(|change| change.what).join("; ");
        assert_eq!(mtus, "e now ethernet, mtu 0, no address; e now ethernet, mtu 1, no address");
        assert_eq!(within(60_000).len(), CHANGES_KEPT);
    }

    #[test]
    fn an_agent_that_reports_before_the_store_is_read_is_compared_with_it() {
        for (mtu, changes) in [(1500, 0), (9000, 1)] {
            let known = KnownNodes::default();
            known.observe(&with_mtu(mtu));
            known.restore(stored());
            assert_eq!(known.changes_newest_first().len(), changes);
            assert_eq!(locked(&known.state).unsaved.len(), changes);
        }
    }
}
