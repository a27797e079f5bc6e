//! NCCL and RCCL.

use std::net::SocketAddr;

use itertools::Itertools;
use railcheck_model::{Library, Link, Port, Version};

use super::{
    nccl_gid::{self, GidRule},
    nccl_names::{self, Filter, number},
};
use crate::{Checked, Data, Endpoint, Node, Selection, Socket, require};

const GID_VARIABLES: nccl_gid::Variables =
    ["NCCL_IB_GID_INDEX", "NCCL_IB_ADDR_FAMILY", "NCCL_IB_ROCE_VERSION_NUM", "NCCL_IB_ADDR_RANGE"];

#[derive(Clone, Copy, PartialEq)]
enum Plugin<'a> {
    Off,
    Loaded(&'a str),
    /// NCCL itself was not seen, so nor was any plugin beside it.
    Unseen,
}

pub(super) fn select(node: Node<'_>) -> Checked<Selection<'_>> {
    let seen = node.inventory.context.nccl.as_ref().and_then(|nccl| nccl.version);
    let version = node.version(Library::Nccl, seen);
    let net = node.setting("NCCL_NET");
    require!(net != Some(""), "a blank NCCL_NET is fatal");
    let demands = |name: &str| net.is_some_and(|net| net.eq_ignore_ascii_case(name));
    let plugin = if demands("IB") || demands("Socket") { Plugin::Off } else { plugin(node) };
    let data = if demands("Socket") { Data::Tcp } else { data(node, version, plugin)? };
    if let Some(net) = net.filter(|_| plugin == Plugin::Off && !demands("Socket")) {
        let is_met = demands("IB") && matches!(data, Data::Rdma(_));
        require!(is_met, "NCCL_NET={net} demands a transport that has no device");
    }
    let shared = match (plugin, &data) {
        (Plugin::Off, Data::Rdma(_)) => Some(("the plugin", "none")),
        (Plugin::Loaded(name), Data::Rdma(_) | Data::Vendor(_)) => Some(("the plugin", name)),
        _ => None,
    };
    Ok(Selection { sockets: sockets(node, version)?, data, shared })
}

fn plugin(node: Node<'_>) -> Plugin<'_> {
    match &node.inventory.context.nccl {
        _ if node.value("NCCL_NET_PLUGIN") == Some("none") => Plugin::Off,
        Some(nccl) => match (&nccl.plugin, nccl.version) {
            (Some(name), _) if is_hpcx(name) && is_set(node, "NCCL_IBEXT_DISABLE") => Plugin::Off,
            (Some(name), _) => Plugin::Loaded(name),
            (None, Some(_)) => Plugin::Off,
            (None, None) => Plugin::Unseen,
        },
        None => Plugin::Unseen,
    }
}

fn is_hpcx(plugin: &str) -> bool {
    plugin.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("IBext"))
}

fn is_set(node: Node<'_>, switch: &str) -> bool {
    number(node, switch).is_some_and(|value| value != 0)
}

fn data<'a>(node: Node<'a>, version: Version, plugin: Plugin<'_>) -> Checked<Data<'a>> {
    let vendors = [Link::Efa, Link::Slingshot, Link::Omnipath];
    let vendor = node.open_ports().map(|(_, port)| port.link).find(|link| vendors.contains(link));
    let is_disabled = match (plugin, vendor) {
        (Plugin::Loaded(_), Some(link)) => return Ok(Data::Vendor(link)),
        (Plugin::Unseen, Some(_)) => return Ok(Data::Unknown),
        // HPC-X has its own copy of the built-in transport, and its own switch for it.
        (Plugin::Loaded(name), None) if is_hpcx(name) => false,
        (Plugin::Loaded(_), None) if node.open_ports().next().is_some() => {
            return Ok(Data::Unknown);
        }
        _ => is_set(node, "NCCL_IB_DISABLE"),
    };
    if is_disabled {
        return Ok(Data::Tcp);
    }
    let endpoints = endpoints(node, version);
    let must_fuse = (Version(2, 24, 3)..Version(2, 26, 2)).contains(&version)
        && node.value("NCCL_NET_MERGE_LEVEL") != Some("LOC")
        && !endpoints.iter().map(card).all_unique();
    let is_refused = must_fuse && number(node, "NCCL_IB_MERGE_NICS") == Some(0);
    require!(!is_refused, "NCCL_IB_MERGE_NICS=0 is fatal on a dual-port card in NCCL {version}");
    Ok(Data::rdma_or(endpoints, Data::Tcp))
}

/// The functions of one card differ only after the dot of their PCI address.
fn card<'a>(endpoint: &Endpoint<'a>) -> &'a str {
    let slot = endpoint.device.pci.as_ref().and_then(|pci| pci.split('.').next());
    slot.unwrap_or(&endpoint.device.name)
}

fn endpoints(node: Node<'_>, version: Version) -> Vec<Endpoint<'_>> {
    let most = if version >= Version(2, 18, 5) { 32 } else { 16 };
    let filter = Filter::new(node.setting("NCCL_IB_HCA").unwrap_or(""), most);
    let gid = GidRule::read(node, GID_VARIABLES, version >= Version(2, 21, 5));
    let pkey_index = number(node, "NCCL_IB_PKEY").unwrap_or(0);
    let pkey = |port: &Port| {
        port.pkeys.iter().find(|pkey| i64::from(pkey.index) == pkey_index).map(|pkey| pkey.key)
    };
    // Verbs shows iWARP as Ethernet and Omni-Path as InfiniBand, so NCCL takes those too.
    let links = [Link::Infiniband, Link::Roce, Link::Iwarp, Link::Omnipath];
    let ports = node.open_ports().filter(|(device, port)| {
        links.contains(&port.link) && filter.admits(&device.name, Some(port.port))
    });
    let mut endpoints =
        ports.take(most).map(|port| Endpoint::new(port, |it| gid.pick(it), pkey)).collect_vec();
    let sorts_by_pci = version >= Version(2, 29, 7);
    endpoints.sort_by_key(|it| (it.device.gpu, it.device.pci.as_ref().filter(|_| sorts_by_pci)));
    endpoints
}

fn sockets(node: Node<'_>, version: Version) -> Checked<Vec<Socket<'_>>> {
    if let Some(id) = node.setting("NCCL_COMM_ID") {
        require!(!id.is_empty(), "a blank NCCL_COMM_ID is fatal");
        if let Ok(root) = id.parse::<SocketAddr>() {
            let mut subnets = node.inventory.interfaces.iter().flat_map(|it| &it.addresses);
            let is_near = subnets.any(|subnet| subnet.contains(&root.ip()));
            require!(is_near, "NCCL_COMM_ID={id} is in none of its subnets");
        }
    }
    let family = node.value("NCCL_SOCKET_FAMILY");
    nccl_names::sockets(node, "NCCL_SOCKET_IFNAME", family, |interface| {
        interface.up || version < Version(2, 28, 3)
    })
}
