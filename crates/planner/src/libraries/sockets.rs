//! Keeps the interfaces that a user chose for a library, where they are a common network.

use std::{cmp::Reverse, net::IpAddr};

use itertools::Itertools;
use railcheck_model::{Interface, InterfaceKind, Inventory, Severity};

use super::{Settings, Setup, settings::raw};
use crate::{ip::Attachment, tally};

/// For each node, the interfaces that its inherited setting selects, in the library's order.
/// `None` where it has no such setting.
pub(super) type Wishes<'a> = Vec<Option<Vec<&'a str>>>;

pub(super) fn owner_of<'a>(node: &'a Inventory, address: &str) -> Option<&'a Interface> {
    let address: IpAddr = address.parse().ok()?;
    node.interfaces.iter().find(|it| it.addresses.iter().any(|it| it.addr() == address))
}

impl<'a> Setup<'_, 'a> {
    pub(super) fn wishes(
        &self,
        variable: &str,
        select: impl Fn(&'a Inventory, &'a str) -> Vec<&'a str>,
    ) -> Wishes<'a> {
        if !self.job.inherits(variable) {
            return vec![None; self.job.size()];
        }
        let wish = |node: &&'a Inventory| {
            super::inherited(node, variable).map(|value| select(node, value))
        };
        self.job.nodes.iter().map(wish).collect()
    }

    fn network_of(&self, node: usize, interface: &str) -> Option<usize> {
        self.networks.common.iter().position(|it| it.member(node, interface).is_some())
    }

    /// The wishes as one list of interfaces for each position, if every node has a wish and each
    /// position is one common network.
    pub(super) fn grant(&mut self, wishes: &Wishes<'a>) -> Option<Vec<Vec<Attachment<'a>>>> {
        let count = wishes.iter().map(|it| it.as_ref().map(Vec::len)).all_equal_value().ok()??;
        let lane = |at: usize| {
            self.networks.common.iter().find_map(|network| {
                let member = |(node, wish): (usize, &Option<Vec<&str>>)| {
                    network.member(node, wish.as_ref()?[at])
                };
                wishes.iter().enumerate().map(member).collect::<Option<Vec<_>>>()
            })
        };
        let lanes: Vec<_> = (0..count).map(lane).collect::<Option<_>>().filter(|_| count > 0)?;
        self.used_sockets.extend(lanes.iter().cloned());
        Some(lanes)
    }

    /// One interface a node, on the common network that most nodes wish for. A node without a
    /// wish is for the control network, and one whose wish leads nowhere has no say.
    pub(super) fn compromise(&mut self, wishes: &Wishes<'a>) -> Vec<Attachment<'a>> {
        let vote = |(node, wish): (usize, &Option<Vec<&str>>)| match wish {
            Some(names) => names.iter().filter_map(|it| self.network_of(node, it)).min(),
            None => Some(0),
        };
        let Reverse(chosen) =
            tally::commonest(wishes.iter().enumerate().filter_map(vote).map(Reverse))
                .unwrap_or(Reverse(0));
        let network = &self.networks.common[chosen];
        let pick = |(node, wish): (usize, &Option<Vec<&str>>)| {
            wish.iter()
                .flatten()
                .find_map(|it| network.member(node, it))
                .unwrap_or(network.picks[node])
        };
        let lane = wishes.iter().enumerate().map(pick).collect_vec();
        if lane.iter().zip(&self.control.picks).any(|(a, b)| a.ip() != b.ip()) {
            self.used_sockets.push(lane.clone());
        }
        lane
    }

    /// Sets a variable that holds exact interface names, unless its inherited values work.
    pub(super) fn name_interfaces(
        &mut self,
        variable: &'static str,
        split: fn(&'a str) -> Vec<&'a str>,
    ) {
        let wishes = self.wishes(variable, |_, value| split(value));
        if self.grant(&wishes).is_none() {
            self.compromise(&wishes)
                .iter()
                .for_each(|it| self.settings.set(it.node, variable, it.name()));
        }
    }
}

impl Settings<'_, '_> {
    /// For one node: an inherited list of exact interface names must name interfaces that work.
    pub(super) fn mend_interfaces_alone(&mut self, variable: &'static str) {
        let node = self.job.nodes[0];
        let works = |name: &str| node.interface(name).is_some_and(|it| !it.addresses.is_empty());
        if raw(node, variable)
            .is_some_and(|value| !value.is_empty() && !value.split(',').all(works))
        {
            match loopback(node) {
                Some(name) => self.set(0, variable, name),
                None => self.clear(Severity::Warning, 0, variable, ""),
            }
        }
    }
}

pub(super) fn loopback(node: &Inventory) -> Option<&str> {
    let works =
        |it: &&Interface| it.kind == InterfaceKind::Loopback && it.up && !it.addresses.is_empty();
    node.interfaces.iter().find(works).map(|it| it.name.as_str())
}
