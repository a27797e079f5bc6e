//! How much each error counter has grown within the last hour.

use std::collections::BTreeMap;

use railcheck_model::{CounterRule, Counters, Inventory, Text};
use serde::{Deserialize, Serialize};

const WINDOW_SECONDS: u64 = 3600;
/// Growth within this time is kept as one entry, which bounds the history.
const GRAIN_SECONDS: u64 = 60;
/// A port that is down is not read, and what it counted meanwhile shows when it is back.
const FORGOTTEN_AFTER_SECONDS: u64 = 24 * WINDOW_SECONDS;

/// Times are seconds since the boot, so setting the clock changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterHistory {
    boot: String,
    /// By port or interface, then by counter.
    links: BTreeMap<Text, BTreeMap<Text, Series>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Series {
    total: u64,
    read_at: u64,
    /// Each a time, and the growth that was seen then.
    growth: Vec<(u64, u64)>,
}

impl CounterHistory {
    /// Takes in the totals of an inventory, and tells whether there were earlier ones.
    pub fn record(&mut self, inventory: &mut Inventory, boot: &str, now: u64) -> bool {
        if self.boot != boot {
            *self = Self { boot: boot.into(), ..Self::default() };
        }
        for counters in self.links.values_mut() {
            counters.retain(|_, series| {
                series.growth.retain(|(at, _)| now.saturating_sub(*at) < WINDOW_SECONDS);
                now.checked_sub(series.read_at).is_some_and(|age| age < FORGOTTEN_AFTER_SECONDS)
            });
        }
        self.links.retain(|_, counters| !counters.is_empty());
        let had_readings = !self.links.is_empty();
        for (link, counters) in counters_of(inventory) {
            for (name, &total) in counters.iter().flat_map(|counters| &counters.totals) {
                let first = || Series { total, read_at: now, growth: Vec::new() };
                let known = self.links.entry(link.clone()).or_default();
                known.entry(name.clone()).or_insert_with(first).record(total, now);
            }
        }
        had_readings
    }

    /// Each link's counters that have reached their limits.
    pub fn rising(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.links.iter().flat_map(|(link, counters)| {
            let over = counters.iter().filter(|(name, series)| {
                CounterRule::named(name).is_some_and(|rule| series.grown() >= rule.limit)
            });
            over.map(move |(name, _)| (link, name))
        })
    }

    /// Notes in an inventory which of its counters are rising.
    pub fn mark(&self, inventory: &mut Inventory) {
        for (link, counters) in counters_of(inventory) {
            for (_, name) in self.rising().filter(|(own, _)| **own == link) {
                counters.get_or_insert_default().rising.insert(name.clone());
            }
        }
    }
}

/// An interface's name holds no colon, so it is never taken for a port's.
fn counters_of(
    inventory: &mut Inventory,
) -> impl Iterator<Item = (Text, &mut Option<Box<Counters>>)> {
    let ports = inventory.rdma.iter_mut().flat_map(|device| {
        let name = &device.name;
        let ports = device.ports.iter_mut();
        ports.map(move |port| (format!("{name}:{}", port.port).into(), &mut port.counters))
    });
    let interfaces = inventory.interfaces.iter_mut();
    ports.chain(interfaces.map(|interface| (interface.name.clone(), &mut interface.counters)))
}

impl Series {
    fn record(&mut self, total: u64, now: u64) {
        // Of what grew during a longer gap, only an hour's share counts.
        let gap = (now - self.read_at).max(WINDOW_SECONDS);
        let grown = growth(self.total, total).saturating_mul(WINDOW_SECONDS) / gap;
        match self.growth.last_mut() {
            _ if grown == 0 => {}
            Some((at, earlier)) if now.saturating_sub(*at) < GRAIN_SECONDS => {
                *earlier = earlier.saturating_add(grown);
            }
            _ => self.growth.push((now, grown)),
        }
        (self.total, self.read_at) = (total, now);
    }

    fn grown(&self) -> u64 {
        self.growth.iter().fold(0, |sum, (_, grown)| sum.saturating_add(*grown))
    }
}

/// A counter that has fallen was reset, and all that it shows is new. It has wrapped only if it
/// was within a step of the end of 32 or 64 bits: narrower ones stop at their end instead.
fn growth(before: u64, now: u64) -> u64 {
    const STEP: u64 = 1 << 16;
    now.checked_sub(before).unwrap_or_else(|| {
        let to_an_end = [u32::MAX.into(), u64::MAX].map(|end: u64| end.checked_sub(before));
        let wrapped = to_an_end.into_iter().flatten().find(|left| (1..STEP).contains(left));
        now.saturating_add(wrapped.map_or(0, |left| left + 1))
    })
}
