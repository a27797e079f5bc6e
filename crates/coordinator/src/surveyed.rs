//! An inventory, with what holds of it in any job.

use std::{
    ops::Deref,
    sync::{Arc, OnceLock},
};

use railcheck_model::Inventory;
use railcheck_planner::Outline;

/// The outline costs about GIDs times addresses. Up to here, that holds up no heartbeat.
const SURVEYED_ON_ARRIVAL: usize = 1 << 16;

#[derive(Debug)]
pub(crate) struct Surveyed {
    inventory: Arc<Inventory>,
    outline: OnceLock<Outline>,
    /// Whether it has no fault by the site's standard, once that has been asked.
    pub(crate) is_sound: OnceLock<bool>,
}

impl Surveyed {
    pub(crate) fn new(inventory: Arc<Inventory>) -> Arc<Self> {
        let gids: usize = inventory.ports().map(|(_, port)| port.gids.len()).sum();
        let addresses: usize = inventory.interfaces.iter().map(|own| 1 + own.addresses.len()).sum();
        let surveyed = Self { inventory, outline: OnceLock::new(), is_sound: OnceLock::new() };
        if gids * addresses <= SURVEYED_ON_ARRIVAL {
            surveyed.outline();
        }
        Arc::new(surveyed)
    }

    /// Surveys `newer` only if it differs.
    pub(crate) fn update(self: &mut Arc<Self>, newer: Arc<Inventory>) {
        if self.inventory != newer {
            *self = Self::new(newer);
        }
    }

    pub(crate) fn shared(&self) -> &Arc<Inventory> {
        &self.inventory
    }

    pub(crate) fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| Outline::of(&self.inventory))
    }
}

impl Deref for Surveyed {
    type Target = Inventory;

    fn deref(&self) -> &Inventory {
        &self.inventory
    }
}
