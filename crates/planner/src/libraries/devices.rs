//! Lists of RDMA ports: a user's narrows a library's choice, and the plan's is exact.

use std::collections::BTreeMap;

use compact_str::ToCompactString;
use itertools::Itertools;
use railcheck_model::{Device, Inventory, Link, Port, PortState, Severity};

use super::{Setup, inherited};
use crate::{
    fabric::{Fabric, Member, Rail, of_node, regroup},
    job::{Job, count_of},
    tally,
};

/// The ports that a verbs library sees as usable, whether or not they lead anywhere.
pub(super) fn open_ports(node: &Inventory) -> impl Iterator<Item = (&Device, &Port)> {
    node.ports()
        .filter(|(device, port)| port.state == PortState::Active && device.unusable.is_none())
}

pub(super) fn is_verbs(link: Link) -> bool {
    matches!(link, Link::Infiniband | Link::Roce | Link::Iwarp | Link::Omnipath)
}

/// A variable that lists ports, and how its library reads it.
pub(crate) struct DeviceList {
    pub(super) variable: &'static str,
    pub(super) selects: fn(value: &str, device: &str, port: u8) -> bool,
}

impl DeviceList {
    /// Whether a node inherits a list that selects this port.
    pub(crate) fn has(&self, node: &Inventory, device: &Device, port: &Port) -> bool {
        inherited(node, self.variable).is_some_and(|it| (self.selects)(it, &device.name, port.port))
    }

    /// Whether the lists select as many ports on every node, as none written for another node would.
    pub(super) fn fits_every_node(&self, job: &Job) -> bool {
        let selected = |node: &&Inventory| {
            node.ports().filter(|(device, port)| self.has(node, device, port)).count()
        };
        selected(&job.nodes[0]) > 0 && job.nodes.iter().map(selected).all_equal()
    }

    fn takes(&self, value: &str, member: &Member) -> bool {
        (self.selects)(value, &member.device.name, member.port.port)
    }

    /// The best fabric that the inherited lists allow, and the rails of it that they leave.
    /// The plan's fabric must be InfiniBand or RoCE.
    pub(super) fn narrow<'s, 'a>(
        &self,
        setup: &mut Setup<'s, 'a>,
    ) -> (&'s Fabric<'a>, Vec<Rail<'a>>) {
        if !setup.job.inherits(self.variable) {
            return (setup.fabrics[0], setup.fabrics[0].rails.clone());
        }
        let lists = setup.job.nodes.iter().map(|it| inherited(it, self.variable)).collect_vec();
        let taken = |fabric: &Fabric, node: usize| {
            fabric
                .rails
                .iter()
                .filter(|rail| lists[node].is_none_or(|list| self.takes(list, rail[node])))
                .count()
        };
        let mut fabrics = setup.fabrics.iter().copied().filter(|it| it.is_verbs());
        let fabric = fabrics
            .find(|it| setup.job.all().all(|node| taken(it, node) > 0))
            .unwrap_or(setup.fabrics[0]);

        // A list that takes fewer ports here than the same text does elsewhere was written for
        // that other node, and says nothing about this one.
        let counts = setup.job.all().map(|node| taken(fabric, node)).collect_vec();
        let mut most = BTreeMap::new();
        for (list, &count) in lists.iter().zip(&counts) {
            most.entry(list).and_modify(|it: &mut usize| *it = count.max(*it)).or_insert(count);
        }
        let binds = |node: usize| counts[node] > 0 && counts[node] == most[&lists[node]];
        let keeps = |node: usize, member: &Member| {
            !binds(node) || lists[node].is_none_or(|list| self.takes(list, member))
        };
        if fabric.is_switchless {
            return (fabric, fabric.rails.clone());
        }
        let rails = regroup(&fabric.rails, keeps);
        if rails.is_empty() {
            return (fabric, fabric.rails.clone());
        }
        let odd = tally::odd_ones(
            setup.job.all().filter(|&node| binds(node)).map(|node| (node, counts[node])),
        );
        if !odd.is_empty() {
            let outcome = format!(
                "all nodes keep the {} that every list allows",
                count_of(rails.len(), "rail")
            );
            setup.settings.report_difference(odd, &[self.variable], &outcome);
        }
        (fabric, rails)
    }

    /// How to report replacing a node's list by `rails`. `None` if it already selects just them.
    pub(super) fn correction(
        &self,
        node: &Inventory,
        at: usize,
        rails: &[Rail],
    ) -> Option<Severity> {
        let Some(list) = inherited(node, self.variable) else { return Some(Severity::Info) };
        let taken = open_ports(node)
            .filter(|(device, port)| {
                is_verbs(port.link) && (self.selects)(list, &device.name, port.port)
            })
            .collect_vec();
        let has_all = rails.iter().all(|rail| self.takes(list, rail[at]));
        if !has_all || !taken.iter().map(|(_, port)| port.link).all_equal() {
            return Some(Severity::Warning);
        }
        (taken.len() > rails.len()).then_some(Severity::Info)
    }
}

/// `mlx5_0:1,mlx5_1:1`, in verbs order, since no library takes a list's order for an ordering.
pub(super) fn port_list(rails: &[Rail], node: usize) -> String {
    let mut list = String::with_capacity(12 * rails.len());
    for member in of_node(rails, node).sorted_by_key(|it| it.order) {
        let comma = if list.is_empty() { "" } else { "," };
        list.extend([comma, &member.device.name, ":", &member.port.port.to_compact_string()]);
    }
    list
}
