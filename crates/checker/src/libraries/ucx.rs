//! UCX.

use ipnet::IpNet;
use itertools::Itertools;
use railcheck_model::{
    Device, Gid, GidType, Interface, InterfaceKind, Library, Link, PartitionKey, Port, Version,
};

use super::{admits, list, ucx_tls};
use crate::{Checked, Data, Endpoint, Node, Selection, Socket, require, selection::gid_at};

pub(super) fn version(node: Node<'_>) -> Version {
    node.version(Library::Ucx, node.inventory.context.ucx.as_ref().map(|ucx| ucx.version))
}

pub(super) fn select(node: Node<'_>) -> Checked<Selection<'_>> {
    let transports = ucx_tls::enabled(node)?;
    let devices = Devices::read(node)?;
    let sockets = if transports.contains(&"tcp") { sockets(node, &devices) } else { Vec::new() };
    let has_verbs = transports.iter().any(|transport| ucx_tls::is_verbs(transport));
    let endpoints = if has_verbs { endpoints(node, &devices)? } else { Vec::new() };
    let can_connect = !sockets.is_empty() || !ucx_tls::has_bare_rc(node, &transports);
    let vendors = [Link::Efa, Link::Slingshot, Link::Omnipath];
    let data = match (endpoints.is_empty() || !can_connect, sockets.is_empty()) {
        (false, _) => Data::Rdma(endpoints),
        // Some builds drive these fabrics, by transports that are not modelled here.
        _ if devices.list.is_none() && vendors.iter().any(|it| node.has_open(*it)) => Data::Unknown,
        (true, false) => Data::Tcp,
        (true, true) => Data::Nothing,
    };
    // UCX tries each TCP device against each of the peer's, so no one of them has to work.
    let is_loose = devices.list.is_none() && !matches!(data, Data::Tcp);
    Ok(Selection::new(if is_loose { Vec::new() } else { sockets }, data))
}

/// `UCX_NET_DEVICES`.
struct Devices<'a> {
    /// Absent for all devices.
    list: Option<&'a str>,
    takes_bare_names: bool,
}

impl<'a> Devices<'a> {
    fn read(node: Node<'a>) -> Checked<Self> {
        let version = version(node);
        let devices = Self {
            list: node.setting("UCX_NET_DEVICES").filter(|value| *value != "all"),
            takes_bare_names: version >= Version(1, 21, 0),
        };
        let is_negated = devices.list.is_some_and(|value| value.starts_with('^'));
        require!(!is_negated || devices.takes_bare_names, "UCX {version} cannot exclude devices");
        if let Some(value) = devices.list.filter(|_| !is_negated) {
            let is_there = |entry: &str| {
                node.open_ports().any(|(device, port)| devices.names(entry, device, port))
                    || node.inventory.interface(entry).is_some()
            };
            let is_planned = node.planned_value("UCX_NET_DEVICES").is_some();
            if let Some(entry) = list(value).1.find(|entry| is_planned && !is_there(entry)) {
                return Err(format!("UCX_NET_DEVICES names {entry}, which it does not have"));
            }
        }
        Ok(devices)
    }

    fn names(&self, entry: &str, device: &Device, port: &Port) -> bool {
        match entry.strip_prefix(device.name.as_str()) {
            Some("") => self.takes_bare_names,
            Some(rest) => rest.strip_prefix(':').is_some_and(|it| it.parse() == Ok(port.port)),
            None => false,
        }
    }

    fn admits(&self, names_it: impl Fn(&str) -> bool) -> bool {
        self.list.is_none_or(|value| admits(value, names_it))
    }
}

fn sockets<'a>(node: Node<'a>, devices: &Devices<'_>) -> Vec<Socket<'a>> {
    let takes_bridges = version(node) < Version(1, 16, 0)
        || node.value("UCX_TCP_BRIDGE_ENABLE").is_some_and(is_yes);
    let is_taken = |interface: &&Interface| {
        interface.up
            && interface.kind != InterfaceKind::Loopback
            && (takes_bridges || interface.kind != InterfaceKind::Bridge)
            && devices.admits(|entry| entry == interface.name)
    };
    let interfaces = node.inventory.interfaces.iter().filter(is_taken);
    let socket = |it| Socket::first(it, |it| it.is_ipv4()).or_else(|| Socket::first(it, |_| true));
    interfaces.filter_map(socket).sorted_by_key(|socket| socket.address.is_ipv6()).collect()
}

fn is_yes(value: &str) -> bool {
    ["y", "yes", "on", "1"].iter().any(|yes| value.eq_ignore_ascii_case(yes))
}

fn endpoints<'a>(node: Node<'a>, devices: &Devices<'_>) -> Checked<Vec<Endpoint<'a>>> {
    let chosen = |variable| node.value(variable).filter(|value| *value != "auto");
    let index = chosen("UCX_IB_GID_INDEX").and_then(|index| index.parse().ok());
    let subnets = chosen("UCX_IB_ROCE_SUBNETS")
        .filter(|subnets| *subnets != "all" && version(node) >= Version(1, 18, 0));

    let ports = node.open_ports().filter(|(device, port)| {
        // A port whose slot at a pinned index is empty is dropped without a word.
        let has_slot = port.gids.is_empty() || index.is_none_or(|it| gid_at(port, it).is_some());
        matches!(port.link, Link::Infiniband | Link::Roce)
            && has_slot
            && devices.admits(|entry| devices.names(entry, device, port))
    });
    let ports = ports.collect_vec();
    let takes = |link| ports.iter().any(|(_, port)| port.link == link);
    let is_clash = index.is_some() && subnets.is_some() && takes(Link::Roce);
    require!(!is_clash, "UCX rejects UCX_IB_GID_INDEX beside UCX_IB_ROCE_SUBNETS");
    let partition =
        chosen("UCX_IB_PKEY").filter(|_| takes(Link::Infiniband)).map(partition).transpose()?;
    let gid = |port| index.map_or_else(|| best_gid(port, subnets), |index| gid_at(port, index));
    Ok(ports
        .into_iter()
        .map(|it| Endpoint::new(it, gid, |port| best_pkey(port, partition)))
        .collect())
}

fn partition(value: &str) -> Checked<u16> {
    let key = value.parse::<PartitionKey>().ok().filter(|key| !key.is_full_member());
    key.map(PartitionKey::partition).ok_or_else(|| format!("UCX rejects UCX_IB_PKEY={value}"))
}

fn best_pkey(port: &Port, partition: Option<u16>) -> Option<PartitionKey> {
    let keys = port.pkeys.iter().filter(|it| partition.is_none_or(|p| it.key.partition() == p));
    keys.min_by_key(|it| (!it.key.is_full_member(), it.index)).map(|it| it.key)
}

fn best_gid<'a>(port: &'a Port, subnets: Option<&str>) -> Option<&'a Gid> {
    let holds = |subnet: &str, gid: &Gid| {
        subnet.parse::<IpNet>().is_ok_and(|subnet| subnet.contains(&gid.address()))
    };
    let is_allowed = |gid: &&Gid| subnets.is_none_or(|all| admits(all, |it| holds(it, gid)));
    port.gids.iter().filter(is_allowed).min_by_key(|gid| {
        let is_link_local = gid.gid.is_unicast_link_local();
        (gid.kind != GidType::V2, gid.address().is_ipv6(), is_link_local, gid.index)
    })
}
