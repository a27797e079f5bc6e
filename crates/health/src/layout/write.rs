//! A good node as a layout file.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{
    InterfaceKind, Inventory, Rate, Selector, Text, hostlist, validate_node_name,
};

use super::Declared;
use crate::usage::{is_interface_excluded, is_meant_for_use, is_port_excluded, is_port_in_use};

const HEADING: &str = "\
# Each section is for a host list, in which * stands for anything. What it lists must be up,
# and at least this fast. What it leaves out is not judged.
";

/// One section, for all nodes whose names agree with this one's up to the first digit.
pub fn write_layout(node: &Inventory, exclude: &[Selector]) -> String {
    let ports = node.ports().filter(|(device, port)| {
        is_port_in_use(device, port) && !is_port_excluded(exclude, device, port)
    });
    let ports = ports.map(|(device, port)| {
        let declared = Declared {
            link: Some(port.link),
            rate: port.rate.filter(|_| !port.rate_is_nominal),
            mtu: port.mtu,
            pcie: device.pcie.map(|pcie| pcie.now),
            firmware: device.firmware.clone().filter(|version| is_plain(version)),
            is_addressed: true,
            opens: device.unusable.is_none(),
        };
        (device.port_name(port), declared)
    });
    let interfaces = node.interfaces.iter().filter(|interface| {
        interface.up && is_meant_for_use(interface) && !is_interface_excluded(exclude, interface)
    });
    let interfaces = interfaces.map(|interface| {
        let speed = interface.speed_mbps.filter(|_| interface.kind != InterfaceKind::Veth);
        let declared = Declared {
            rate: speed.map(|mbps| Rate { mbps }),
            mtu: Some(interface.mtu),
            pcie: interface.pcie.map(|pcie| pcie.now),
            is_addressed: interface.is_addressed(),
            ..Declared::default()
        };
        (interface.name.clone(), declared)
    });
    let hosts = match node.node.split_once(|letter: char| letter.is_ascii_digit()) {
        Some((family, _)) => format!("{family}*"),
        None => node.node.to_string(),
    };
    let peer_memory =
        if node.context.peer_memory == Some(true) { "peer-memory = true\n" } else { "" };
    let (ports, interfaces) = (lines("ports", ports), lines("interfaces", interfaces));
    format!("{HEADING}[{hosts:?}]\n{ports}{interfaces}{peer_memory}")
}

/// Rust quotes such text as TOML does.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ')
}

/// Those that are alike share a line.
fn lines(kind: &str, links: impl Iterator<Item = (Text, Declared)>) -> String {
    let can_be_listed = |name: &str| {
        is_plain(name) && !name.contains(['*', '?']) && validate_node_name(name).is_ok()
    };
    let mut alike: BTreeMap<Declared, Vec<Text>> = BTreeMap::new();
    for (name, declared) in links.filter(|(name, _)| can_be_listed(name)) {
        alike.entry(declared).or_default().push(name);
    }
    let line = |(declared, names): (&Declared, &Vec<Text>)| {
        let names = hostlist::fold(names.iter().map(Text::as_str));
        format!("{kind}.{names:?} = {{ {} }}\n", keys(declared))
    };
    alike.iter().map(line).sorted().collect()
}

fn keys(declared: &Declared) -> String {
    let keys = [
        declared.link.map(|link| format!("link = \"{link}\"")),
        declared.rate.map(|rate| format!("gbps = {}", rate.gbps())),
        declared.mtu.map(|mtu| format!("mtu = {mtu}")),
        declared.pcie.map(|pcie| format!("pcie = \"{pcie}\"")),
        declared.firmware.as_ref().map(|version| format!("firmware = {version:?}")),
        (!declared.is_addressed).then(|| "address = false".into()),
        (!declared.opens).then(|| "opens = false".into()),
    ];
    keys.into_iter().flatten().join(", ")
}
