//! RDMA: which ports work, which networks they are on, and the rails that they make.

mod classes;
mod flaws;
mod infiniband;
mod mesh;
mod ports;
mod position;
mod rails;
mod roce;
mod shortage;

use std::cmp::Reverse;

pub(crate) use infiniband::{ipoib_segment, subnet_prefix};
use itertools::Itertools;
pub(crate) use ports::Member;
pub(crate) use position::{Enumeration, aligned};
use railcheck_model::{Link, Rate, Transport};
pub(crate) use rails::{Rail, network_count, of_node, regroup, with_one_value};

use self::{classes::Class, ports::Ports};
use crate::{job::Job, note::Note, scope::Scope};

/// The transports that a plan can choose, in the order that settles a tie.
const TRANSPORTS: [Transport; 5] = [
    Transport::Infiniband,
    Transport::Roce,
    Transport::Efa,
    Transport::Slingshot,
    Transport::Omnipath,
];

/// The rails of one link layer and one rate.
pub(crate) struct Fabric<'a> {
    pub(crate) transport: Transport,
    pub(crate) rate: Rate,
    /// Those that all nodes have. May be none.
    pub(crate) rails: Vec<Rail<'a>>,
    /// The nodes are cabled pairwise, so a rail is not one network.
    pub(crate) is_switchless: bool,
    /// How many rails at least half the nodes have.
    pub(crate) expected: usize,
    /// How many rails more than half the nodes would get by themselves.
    pub(crate) of_majority: usize,
    /// Why there are fewer rails than expected.
    pub(crate) shortage: Vec<Note>,
    /// What is wrong with the rails that there are.
    pub(crate) flaws: Vec<Note>,
    /// Ports, one a node, that only a probe could show to connect.
    pub(crate) guesses: Vec<Rail<'a>>,
}

impl Fabric<'_> {
    /// An unknown rate counts as the least, so that rails can still be compared by number.
    pub(crate) fn bandwidth(&self, rails: usize) -> u64 {
        u64::from(self.rate.mbps.max(1)) * rails as u64
    }

    /// Whether libraries pick its devices by verbs name, rather than through a vendor's plugin.
    pub(crate) fn is_verbs(&self) -> bool {
        matches!(self.transport, Transport::Infiniband | Transport::Roce)
    }
}

/// The ports of each wanted link layer, each with its network or its fault.
pub(crate) fn ports<'a>(
    job: &Job<'a>,
    scope: &Scope,
    wanted: impl Fn(Transport) -> bool,
) -> Vec<Ports<'a>> {
    let links = TRANSPORTS.into_iter().filter(|&it| wanted(it)).filter_map(Transport::link);
    let mut all = Ports::collect(job, scope, links);
    for ports in &mut all {
        match ports.link {
            Link::Roce => roce::label(job, scope, ports),
            _ => infiniband::label(job, ports),
        }
    }
    all
}

/// Every fabric that some node has a port on, with the most shared bandwidth first.
pub(crate) fn survey<'a>(job: &Job<'a>, ports: &'a [Ports<'a>]) -> Vec<Fabric<'a>> {
    let mut fabrics = Vec::new();
    for transport in TRANSPORTS {
        let Some(ports) = ports.iter().find(|it| Some(it.link) == transport.link()) else {
            continue;
        };
        let mut found = Class::all(job, ports)
            .iter()
            .map(|class| from_class(job, transport, ports, class))
            .collect_vec();
        if ports.link == Link::Roce && found.iter().all(|it| it.rails.is_empty()) {
            mesh::consider(job, ports, &mut found);
        }
        fabrics.extend(found);
    }
    fabrics.sort_by_key(|it| Reverse((it.bandwidth(it.rails.len()), it.bandwidth(it.expected))));
    fabrics
}

fn from_class<'a>(
    job: &Job<'a>,
    transport: Transport,
    ports: &'a Ports<'a>,
    class: &Class<'a>,
) -> Fabric<'a> {
    let rails = class.shared_rails(job);
    let mut fabric = Fabric {
        transport,
        rate: class.rate,
        is_switchless: false,
        expected: class.expected(),
        of_majority: class.of_majority(job),
        shortage: shortage::explain(job, ports, class, rails.len()),
        flaws: Vec::new(),
        guesses: Vec::new(),
        rails,
    };
    if fabric.is_verbs() {
        fabric.guesses = class.guesses(job, ports);
    }
    flaws::inspect(job, &mut fabric);
    fabric
}
