//! Follows what each library selects into the true wiring, to see whether the job connects.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
};

use ipnet::IpNet;
use itertools::Itertools;
use railcheck_checker::{Data, Endpoint, Node, Selection, Socket};
use railcheck_model::{
    Code, Library, Link, NodePlan, Outcome, Plan, Policy, RailPort, Transport, Version,
};

use crate::{Judged, ensure, scenario::Scenario};

/// The network that an interface, an address or a `device:port` is plugged into. Two things can
/// talk exactly when they are on the same one.
pub(crate) type Wiring = BTreeMap<String, String>;

type Networks = BTreeSet<String>;

/// One of each generation, for a job whose NCCL was not seen. The last is a recent one.
const NCCL_RELEASES: [Version; 4] =
    [Version(2, 18, 5), Version(2, 21, 5), Version(2, 27, 7), Version(2, 30, 7)];

pub(crate) struct Job<'a> {
    scenario: &'a Scenario,
    plan: &'a Plan,
    /// A ring is agreed with a warning, although some pairs share no cable.
    is_ring: bool,
}

/// A library on one node.
struct Rank<'a> {
    node: Node<'a>,
    wiring: &'a Wiring,
    selection: Selection<'a>,
}

impl<'a> Job<'a> {
    pub(crate) fn new(scenario: &'a Scenario, outcome: &Outcome, plan: &'a Plan) -> Self {
        let is_ring = outcome.findings.iter().any(|it| it.code == Code::Switchless);
        Self { scenario, plan, is_ring }
    }

    /// The networks that carry each library's data, if every library connects.
    pub(crate) fn connect(&self, is_version_assumed: bool) -> Judged<BTreeMap<Library, Networks>> {
        let mut used = BTreeMap::new();
        let is_seen = |it: &railcheck_model::Inventory| {
            it.context.nccl.as_ref().is_some_and(|nccl| nccl.version.is_some())
        };
        let is_settled = is_version_assumed || self.scenario.nodes.iter().all(is_seen);
        for release in &NCCL_RELEASES[if is_settled { NCCL_RELEASES.len() - 1 } else { 0 }..] {
            let mut policy = self.scenario.policy.clone();
            policy.lib_versions.entry(Library::Nccl).or_insert(*release);
            let inventories = self.scenario.nodes.iter().collect_vec();
            let violations = railcheck_checker::check(&inventories, &policy, self.plan);
            ensure!(violations.is_empty(), "{violations:?}, if NCCL is {release}");
            if self.plan.transport == Transport::Local {
                continue;
            }
            for library in self.plan.libraries.keys() {
                let networks = self.connect_library(*library, &policy);
                used.insert(*library, networks.map_err(|why| format!("{library}: {why}"))?);
            }
        }
        if self.plan.transport != Transport::Local {
            self.connect_outline()?;
        }
        Ok(used)
    }

    fn connect_outline(&self) -> Judged {
        let control = |node: &NodePlan| {
            let control = node.control.as_ref().expect("the checker passed it");
            let keys = [control.address.to_string(), control.interface.to_string()];
            look_up(&self.scenario.wiring[&node.name], keys)
        };
        same("the control network", self.plan.nodes.iter().map(control))?;
        let rails = |node: &NodePlan| {
            let network = |rail: &RailPort| {
                let mut ports = self.scenario.inventory(&node.name).ports();
                let found =
                    ports.find(|(it, port)| it.name == rail.device && port.port == rail.port);
                let (device, port) = found.expect("the checker passed it");
                let gid = port.gids.iter().find(|gid| Some(gid.index) == rail.gid_index);
                let endpoint = Endpoint { device, port, gid, pkey: None };
                network_of_port(&self.scenario.wiring[&node.name], &endpoint)
            };
            node.rails.iter().map(network).collect::<Judged<Vec<_>>>()
        };
        let all: Vec<_> = self.plan.nodes.iter().map(rails).try_collect()?;
        let is_switchless = all.iter().flatten().counts().values().all(|ends| *ends <= 2);
        if !is_switchless {
            same("the plan's rails", all.into_iter().map(Ok))?;
        }
        Ok(())
    }

    fn connect_library(&self, library: Library, policy: &Policy) -> Judged<Networks> {
        let rank = |planned: &'a NodePlan| {
            let node = Node { inventory: self.scenario.inventory(&planned.name), policy, planned };
            let wiring = &self.scenario.wiring[&planned.name];
            Ok(Rank { node, wiring, selection: node.select(library)? })
        };
        let ranks = self.plan.nodes.iter().map(rank).collect::<Judged<Vec<_>>>()?;
        let first_socket = |rank: &Rank<'_>| {
            rank.selection.sockets.first().map(|socket| rank.network_of(socket)).transpose()
        };
        let is_bootstrap_only = self.plan.libraries[&library].transport == Transport::Tcp
            && library == Library::Nvshmem;
        match (if is_bootstrap_only { &Data::Unknown } else { &ranks[0].selection.data }, library) {
            (Data::Tcp, _) => connect_sockets(library, &ranks),
            (Data::Rdma(_), Library::Nccl) => {
                same("the bootstrap network", ranks.iter().map(first_socket))?;
                self.connect_nccl(&ranks)
            }
            (Data::Rdma(_), _) if ranks[0].goes_through_ucx(library) => connect_ucx(&ranks),
            (Data::Rdma(_), _) => {
                same("the bootstrap network", ranks.iter().map(first_socket))?;
                Ok(same("the rails", ranks.iter().map(Rank::rails))?.into_iter().collect())
            }
            _ => Ok(same("the network", ranks.iter().map(first_socket))?.into_iter().collect()),
        }
    }

    fn connect_nccl(&self, ranks: &[Rank<'_>]) -> Judged<Networks> {
        let rails: Vec<_> = ranks.iter().map(Rank::rails).try_collect()?;
        let networks: Networks = rails.iter().flatten().cloned().collect();
        if networks.len() > 1 && ranks.iter().all(Rank::nccl_routes_by_subnet) {
            check_subnets_name_networks(ranks)?;
            let mut pairs = rails.iter().tuple_combinations();
            let all_meet = pairs.all(|(a, b)| a.iter().any(|rail| b.contains(rail)));
            ensure!(all_meet || self.is_ring, "two nodes share no rail: {rails:?}");
        } else {
            same("the rails, paired by position", rails.into_iter().map(Ok))?;
            if networks.len() > 1 {
                let gpus = |rank: &Rank<'_>| {
                    Ok(rank.selection.endpoints().iter().map(|it| it.device.gpu).collect_vec())
                };
                same("the GPUs that isolated rails serve", ranks.iter().map(gpus))?;
                let keeps = |rank: &Rank<'_>| rank.node.setting("NCCL_CROSS_NIC") == Some("0");
                ensure!(ranks.iter().all(keeps), "rings may cross isolated rails");
            }
        }
        check_fusion(ranks)?;
        Ok(networks)
    }
}

impl Rank<'_> {
    fn network_of(&self, socket: &Socket<'_>) -> Judged<String> {
        look_up(self.wiring, [socket.address.to_string(), socket.interface.name.to_string()])
    }

    fn rails(&self) -> Judged<Vec<String>> {
        self.selection.endpoints().iter().map(|it| network_of_port(self.wiring, it)).collect()
    }

    fn goes_through_ucx(&self, library: Library) -> bool {
        let provider = self.node.setting("FI_PROVIDER").or(self.node.setting("I_MPI_OFI_PROVIDER"));
        match library {
            Library::IntelMpi | Library::Libfabric => provider == Some("mlx"),
            _ => matches!(library, Library::Ucx | Library::OpenMpi),
        }
    }

    fn nccl_version(&self) -> Version {
        let seen = self.node.inventory.context.nccl.as_ref().and_then(|nccl| nccl.version);
        seen.unwrap_or(self.node.policy.lib_versions[&Library::Nccl])
    }

    fn nccl_routes_by_subnet(&self) -> bool {
        self.nccl_version() >= Version(2, 30, 7)
            && self.node.setting("NCCL_IB_SUBNET_AWARE_ROUTING") == Some("1")
            && self.selection.endpoints().iter().all(|it| it.port.link == Link::Roce)
    }

    /// The networks of each device that NCCL makes by fusing the ports of a card.
    fn nccl_devices(&self) -> Judged<Vec<Vec<String>>> {
        let version = self.nccl_version();
        let fuses = version >= Version(2, 20, 3)
            && self.node.setting("NCCL_IB_MERGE_NICS") != Some("0")
            && (version < Version(2, 24, 3)
                || self.node.setting("NCCL_NET_MERGE_LEVEL") != Some("LOC"));
        let mut devices: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for endpoint in self.selection.endpoints() {
            let slot = endpoint.device.pci.as_ref().and_then(|pci| pci.split('.').next());
            let card = slot.filter(|_| fuses).map_or_else(|| endpoint.to_string(), String::from);
            devices.entry(card).or_default().push(network_of_port(self.wiring, endpoint)?);
        }
        Ok(devices.into_values().collect())
    }

    /// The subnet that each RoCE port's address is configured with.
    fn subnets(&self) -> Vec<IpNet> {
        let addresses = self.selection.endpoints().iter().filter_map(|it| Some(it.gid?.address()));
        let configured = || self.node.inventory.interfaces.iter().flat_map(|it| &it.addresses);
        addresses
            .filter_map(|it| Some(configured().find(|net| net.addr() == it)?.trunc()))
            .collect()
    }
}

fn look_up(wiring: &Wiring, keys: [String; 2]) -> Judged<String> {
    let network = keys.iter().find_map(|key| wiring.get(key));
    network.cloned().ok_or_else(|| format!("{} leads nowhere", keys[1]))
}

fn network_of_port(wiring: &Wiring, endpoint: &Endpoint<'_>) -> Judged<String> {
    match endpoint.gid.filter(|_| endpoint.port.link == Link::Roce) {
        Some(gid) => {
            let interface = gid.interface.as_deref().unwrap_or_default();
            look_up(wiring, [gid.address().to_string(), interface.into()])
        }
        None => look_up(wiring, [endpoint.to_string(), endpoint.to_string()]),
    }
}

fn same<T: PartialEq + Debug>(what: &str, each: impl Iterator<Item = Judged<T>>) -> Judged<T> {
    let mut values: Vec<T> = each.try_collect()?;
    ensure!(values.iter().all_equal(), "nodes differ in {what}: {values:?}");
    Ok(values.swap_remove(0))
}

/// NCCL bootstraps on its first interface and Gloo pairs by position. The rest go by address.
fn connect_sockets(library: Library, ranks: &[Rank<'_>]) -> Judged<Networks> {
    let networks = |rank: &Rank<'_>| {
        let sockets = rank.selection.sockets.iter();
        let mut networks: Vec<_> = sockets.map(|it| rank.network_of(it)).try_collect()?;
        ensure!(!networks.is_empty(), "its interface is left to chance");
        match library {
            Library::Gloo => {}
            Library::Nccl => networks[1..].sort(),
            _ => networks.sort(),
        }
        Ok(networks)
    };
    Ok(same("the TCP networks", ranks.iter().map(networks))?.into_iter().collect())
}

fn check_subnets_name_networks(ranks: &[Rank<'_>]) -> Judged {
    let length =
        |rank: &Rank<'_>| Ok(rank.node.setting("NCCL_IB_SUBNET_PREFIX_LEN").map(String::from));
    let length = same("the prefix length", ranks.iter().map(length))?;
    let length = length.and_then(|it| it.parse().ok()).unwrap_or(24);
    let mut pairs = BTreeSet::new();
    for rank in ranks {
        let cut =
            |it: IpNet| IpNet::new_assert(it.addr(), if it.addr().is_ipv4() { length } else { 64 });
        let addresses = rank.selection.endpoints().iter().filter_map(|it| it.gid);
        let subnets = addresses.map(|gid| cut(gid.address().into()).trunc());
        pairs.extend(subnets.zip(rank.rails()?));
    }
    let is_one_to_one =
        pairs.iter().map(|it| it.0).all_unique() && pairs.iter().map(|it| &it.1).all_unique();
    ensure!(is_one_to_one, "a /{length} does not tell the rails apart: {pairs:?}");
    Ok(())
}

/// The members of a fused device pair by position, and before 2.24.3 their number must match.
fn check_fusion(ranks: &[Rank<'_>]) -> Judged {
    let devices: Vec<_> = ranks.iter().map(Rank::nccl_devices).try_collect()?;
    let spans = devices.iter().flatten().any(|members| !members.iter().all_equal());
    if spans {
        let sorted = devices.iter().map(|it| Ok(it.iter().sorted().collect_vec()));
        same("the rails within fused NICs", sorted)?;
    }
    if ranks[0].nccl_version() < Version(2, 24, 3) {
        let widths = devices.iter().map(|it| Ok(it.iter().map(Vec::len).collect::<BTreeSet<_>>()));
        same("the width of fused NICs", widths)?;
    }
    Ok(())
}

/// UCX pairs any two ports that it believes to be reachable.
fn connect_ucx(ranks: &[Rank<'_>]) -> Judged<Networks> {
    let rails = ranks.iter().map(|rank| Ok(rank.rails()?.into_iter().sorted().collect_vec()));
    let networks: Networks = same("the rails", rails)?.into_iter().collect();
    let has_dc = |rank: &Rank<'_>| Ok(rank.node.ucx_transports()?.contains(&"dc_mlx5"));
    same("the use of dc", ranks.iter().map(has_dc))?;
    let subnets: BTreeSet<_> = ranks.iter().flat_map(Rank::subnets).collect();
    let is_routed = ranks.iter().any(|rank| rank.subnets().iter().unique().count() < subnets.len());
    for Rank { node, .. } in ranks {
        let version = node.inventory.context.ucx.as_ref().map(|ucx| ucx.version);
        let knows = |since| version.is_none_or(|version| version >= Version(1, since, 0));
        let stays = (knows(11) && node.setting("UCX_IB_ROCE_LOCAL_SUBNET") == Some("y"))
            || (knows(19) && node.setting("UCX_IB_ROCE_REACHABILITY_MODE") == Some("local_subnet"));
        ensure!(!(stays && is_routed), "it is kept to its subnet on routed rails");
        let may_cross = !stays && !is_routed && !subnets.is_empty() && networks.len() > 1;
        ensure!(!may_cross, "it may cross isolated rails");
    }
    Ok(networks)
}
