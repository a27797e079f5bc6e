//! An agent's watch on its error counters.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use railcheck_agent::Source;
use railcheck_health::CounterHistory;
use railcheck_model::Inventory;

const PERIOD: Duration = Duration::from_secs(30);

/// It reads on its own clock, so that a `check` never waits for a card's firmware. The inventory
/// gets only the names of the counters that are rising, and so changes only when a fault does.
#[derive(Default)]
pub(crate) struct CounterWatch(Mutex<CounterHistory>);

impl CounterWatch {
    pub(crate) fn add_health(&self, inventory: &mut Inventory) {
        railcheck_discover::add_cards(inventory);
        self.history().mark(inventory);
    }

    pub(crate) async fn keep_reading(self: Arc<Self>, source: Arc<Source>) {
        loop {
            let (watch, latest) = (self.clone(), source.latest().inventory);
            let reading = tokio::task::spawn_blocking(move || watch.has_news(&latest));
            if let Ok(Some(true)) = reading.await {
                source.refresh().await;
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    fn has_news(&self, latest: &Inventory) -> Option<bool> {
        let mut inventory = latest.clone();
        railcheck_discover::add_counters(&mut inventory);
        let (boot, now) = railcheck_discover::boot_clock().ok()?;
        let mut history = self.history();
        let before = history.clone();
        history.record(&mut inventory, &boot, now);
        Some(!history.rising().eq(before.rising()))
    }

    fn history(&self) -> MutexGuard<'_, CounterHistory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
