//! An inventory as each tool would print it.

use itertools::Itertools;
use railcheck_model::{Device, GidType, Inventory, Link, Port, PortState};

pub(crate) type Tool = fn(&Inventory) -> String;

pub(crate) const TOOLS: [Tool; 6] =
    [ibstat, ibv_devinfo, show_gids, ibdev2netdev, rdma_link, ip_addr];

fn each_port(node: &Inventory, print: impl Fn(&Device, &Port) -> String) -> String {
    node.ports().map(|(device, port)| print(device, port)).collect()
}

fn layer(port: &Port) -> &'static str {
    if port.link == Link::Infiniband { "InfiniBand" } else { "Ethernet" }
}

fn state(port: &Port) -> String {
    port.state.as_str().to_uppercase()
}

fn interface(port: &Port) -> Option<&str> {
    port.interface.as_deref().or_else(|| port.gids.first()?.interface.as_deref())
}

pub(crate) fn ibstat(node: &Inventory) -> String {
    each_port(node, |device, port| {
        let state = match port.state {
            PortState::Active => "Active\n\t\tPhysical state: LinkUp",
            PortState::Init => "Initializing\n\t\tPhysical state: LinkUp",
            _ => "Down\n\t\tPhysical state: Polling",
        };
        let (rate, manager) = (port.rate.unwrap_or_default().gbps(), port.sm_lid.unwrap_or(0));
        format!(
            "CA '{}'\n\tCA type: MT4129\n\tPort {}:\n\t\tState: {state}\n\t\tRate: {rate}\n\
             \t\tSM lid: {manager}\n\t\tLink layer: {}\n",
            device.name,
            port.port,
            layer(port)
        )
    })
}

pub(crate) fn ibv_devinfo(node: &Inventory) -> String {
    if node.rdma.is_empty() {
        return "No IB devices found\n".into();
    }
    each_port(node, |device, port| {
        let gids = port.gids.iter().map(|gid| {
            let version = if gid.kind == GidType::Ib {
                String::new()
            } else {
                format!(", RoCE {}", gid.kind)
            };
            format!("\t\t\tGID[{:3}]:\t\t{}{version}\n", gid.index, gid.gid)
        });
        format!(
            "hca_id:\t{}\n\t\tport:\t{}\n\t\t\tstate:\t\t\tPORT_{} (4)\n\t\t\tactive_mtu:\t\t{} (5)\n\
             \t\t\tsm_lid:\t\t\t{}\n\t\t\tlink_layer:\t\t{}\n{}\n",
            device.name,
            port.port,
            state(port),
            port.mtu.unwrap_or(0),
            port.sm_lid.unwrap_or(0),
            layer(port),
            gids.format("")
        )
    })
}

pub(crate) fn show_gids(node: &Inventory) -> String {
    let rows = each_port(node, |device, port| {
        let row = |gid: &railcheck_model::Gid| {
            let whole = gid.gid.segments().map(|part| format!("{part:04x}")).join(":");
            let ipv4 = gid.gid.to_ipv4_mapped().map(|own| own.to_string()).unwrap_or_default();
            let version = if gid.kind == GidType::V2 { "v2" } else { "v1" };
            let (name, interface) = (&device.name, gid.interface.as_deref().unwrap_or_default());
            format!(
                "{name}\t{}\t{}\t{whole}\t{ipv4}\t{version}\t{interface}\n",
                port.port, gid.index
            )
        };
        port.gids.iter().map(row).collect()
    });
    format!("DEV\tPORT\tINDEX\tGID\tIPv4\tVER\tDEV\n{rows}n_gids_found={}\n", rows.lines().count())
}

pub(crate) fn ibdev2netdev(node: &Inventory) -> String {
    each_port(node, |device, port| {
        let Some(own) = interface(port).and_then(|name| node.interface(name)) else {
            return String::new();
        };
        let (name, state) = (&own.name, if own.up { "Up" } else { "Down" });
        format!("{} port {} ==> {name} ({state})\n", device.name, port.port)
    })
}

pub(crate) fn rdma_link(node: &Inventory) -> String {
    each_port(node, |device, port| {
        let (fabric, netdev) = match (port.link, interface(port)) {
            (Link::Infiniband, _) => {
                let lid = port.sm_lid.unwrap_or(0);
                (format!("subnet_prefix fe80:: lid 9 sm_lid {lid} lmc 0 "), String::new())
            }
            (_, name) => {
                (String::new(), name.map(|own| format!("netdev {own}")).unwrap_or_default())
            }
        };
        let (name, state) = (&device.name, state(port));
        format!("link {name}/{} {fabric}state {state} physical_state LINK_UP {netdev}\n", port.port)
    })
}

pub(crate) fn ip_addr(node: &Inventory) -> String {
    let print = |(index, interface): (usize, &railcheck_model::Interface)| {
        let flags = if interface.up { "UP,LOWER_UP" } else { "NO-CARRIER,UP" };
        let addresses = interface.addresses.iter().map(|own| {
            format!("    inet{} {own} scope global\n", if own.addr().is_ipv6() { "6" } else { "" })
        });
        let (name, mtu) = (&interface.name, interface.mtu);
        format!("{index}: {name}: <{flags}> mtu {mtu} qdisc mq\n{}", addresses.format(""))
    };
    node.interfaces.iter().enumerate().map(print).collect()
}
