//! The fleet as people and monitors see it.

mod known;
mod metrics;
mod web;

use std::{sync::Arc, time::Duration};

use itertools::Itertools;
use railcheck_api::Status;
use railcheck_model::{Fleet, Inventory};
use tokio::{sync::Mutex, time::Instant};

pub use self::web::serve_pages;
pub(crate) use self::{known::KnownNodes, metrics::count_verdict};
use crate::{Standard, expand_nodes, registry::Registry};

/// A health check may ask from every node at once, and one grouping serves them all.
const CACHE_LASTS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct FleetCache(Mutex<Option<(Instant, Arc<Fleet>)>>);

impl FleetCache {
    pub(crate) async fn clear(&self) {
        *self.0.lock().await = None;
    }

    pub(crate) async fn fleet(
        &self,
        registry: &Registry,
        standard: &Arc<Standard>,
    ) -> Result<Arc<Fleet>, Status> {
        registry.wait_for_returning_agents().await?;
        let mut last = self.0.lock().await;
        if let Some((_, fleet)) = last.as_ref().filter(|(at, _)| at.elapsed() < CACHE_LASTS) {
            return Ok(fleet.clone());
        }
        let (live, gone) = registry.live_and_absent();
        let standard = standard.clone();
        let survey = off_thread(move || {
            let judged = live.iter().map(|node| (&**node, standard.judge(node)));
            railcheck_report::survey_fleet(&judged.collect_vec(), gone)
        });
        let survey = survey.await?;
        let fleet = Arc::new(Fleet { changes: registry.known.changes_newest_first(), ..survey });
        Ok(last.insert((Instant::now(), fleet)).1.clone())
    }
}

/// The inventories of those nodes of a host list that have live agents.
pub(crate) fn inventories(registry: &Registry, nodes: &str) -> Result<Vec<Arc<Inventory>>, Status> {
    let names = expand_nodes(nodes)?;
    Ok(registry
        .look_up(names.iter())
        .into_iter()
        .flatten()
        .map(|node| node.inventory.shared().clone())
        .collect())
}

pub(crate) fn borrowed(inventories: &[Arc<Inventory>]) -> Vec<&Inventory> {
    inventories.iter().map(|shared| &**shared).collect_vec()
}

/// Work that grows with the fleet must not hold up heartbeats.
pub(crate) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))
}
