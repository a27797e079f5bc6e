//! A node's RDMA ports, in the few words that a scheduler's labels hold.

use itertools::Itertools;
use railcheck_model::{Inventory, Link, Rate, Selector};

use crate::usage::{is_port_excluded, is_port_in_use};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rails {
    pub link: Link,
    pub count: usize,
    /// The slowest one's, if all are known.
    pub rate: Option<Rate>,
}

/// The ports in use of one kind of link: that with the most bandwidth.
pub fn rails(node: &Inventory, exclude: &[Selector]) -> Option<Rails> {
    let used = node
        .ports()
        .filter(|(device, port)| {
            is_port_in_use(device, port) && !is_port_excluded(exclude, device, port)
        })
        .map(|(_, port)| port)
        .collect_vec();
    let rates = |link| used.iter().filter(move |port| port.link == link).map(|port| port.rate);
    let bandwidth =
        |&link: &Link| rates(link).flatten().map(|rate| u64::from(rate.mbps)).sum::<u64>();
    let link = used.iter().map(|port| port.link).unique().max_by_key(bandwidth)?;
    Some(Rails { link, count: rates(link).count(), rate: rates(link).min().flatten() })
}
