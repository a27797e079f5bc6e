//! Interfaces and their addresses.

use std::collections::BTreeMap;

use ipnet::IpNet;
use itertools::Itertools;
use netlink_packet_route::{
    address::{AddressAttribute, AddressHeaderFlags, AddressMessage},
    link::{
        InfoData, InfoKind, InfoVrf, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType, LinkMessage,
    },
};
use railcheck_model::{Interface, InterfaceKind, limits};

use super::is_in_use;
use crate::reading::Gaps;

/// Beyond this many, the host ends of containers' veths are noise that changes with every pod.
const MOST_IDLE_VETHS: usize = 64;

/// By interface index, which is the kernel's order.
pub(super) type Links = BTreeMap<u32, Link>;

pub(super) struct Link {
    pub(super) interface: Interface,
    pub(super) hardware_address: Vec<u8>,
    /// The index of the bridge, bond or VRF that it belongs to.
    pub(super) controller: Option<u32>,
    pub(super) vrf_table: Option<u32>,
}

pub(super) fn assemble(
    links: Vec<LinkMessage>,
    addresses: Vec<AddressMessage>,
    gaps: &mut Gaps,
) -> Links {
    // An interface that is renamed during the dump may be met twice.
    let links = links.into_iter().map(|message| (message.header.index, link(message)));
    let links = links.filter(|(_, link)| !link.interface.name.is_empty());
    let mut links: Links = links.unique_by(|(_, link)| link.interface.name.clone()).collect();
    add_addresses(&mut links, &addresses, gaps);
    name_bridges(&mut links);
    trim(&mut links, gaps);
    links
}

fn link(message: LinkMessage) -> Link {
    let interface = Interface {
        kind: kind_by_link_layer(message.header.link_layer_type),
        up: message.header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp),
        ..Interface::default()
    };
    let mut link =
        Link { interface, hardware_address: Vec::new(), controller: None, vrf_table: None };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.interface.name = name.into(),
            LinkAttribute::Mtu(mtu) => link.interface.mtu = mtu,
            LinkAttribute::Address(address) => link.hardware_address = address,
            LinkAttribute::Controller(index) => link.controller = Some(index),
            LinkAttribute::LinkInfo(infos) => {
                infos.iter().for_each(|info| add_info(&mut link, info))
            }
            _ => {}
        }
    }
    link
}

fn add_info(link: &mut Link, info: &LinkInfo) {
    match info {
        LinkInfo::Kind(kind) => link.interface.kind = kind_by_driver(kind),
        LinkInfo::Data(InfoData::Vrf(settings)) => {
            link.vrf_table = settings.iter().find_map(|setting| match setting {
                InfoVrf::TableId(table) => Some(*table),
                _ => None,
            });
        }
        _ => {}
    }
}

fn kind_by_link_layer(layer: LinkLayerType) -> InterfaceKind {
    match layer {
        LinkLayerType::Ether => InterfaceKind::Ethernet,
        LinkLayerType::Infiniband => InterfaceKind::Ipoib,
        LinkLayerType::Loopback => InterfaceKind::Loopback,
        LinkLayerType::Ppp | LinkLayerType::None => InterfaceKind::Tunnel,
        _ => InterfaceKind::Other,
    }
}

fn kind_by_driver(kind: &InfoKind) -> InterfaceKind {
    match kind.to_string().as_str() {
        "dsa" | "macsec" => InterfaceKind::Ethernet,
        "ipoib" => InterfaceKind::Ipoib,
        "bond" | "team" => InterfaceKind::Bond,
        "vlan" => InterfaceKind::Vlan,
        "macvlan" | "macvtap" | "ipvlan" | "ipvtap" => InterfaceKind::Macvlan,
        "bridge" | "openvswitch" => InterfaceKind::Bridge,
        "veth" | "netkit" => InterfaceKind::Veth,
        "tun" | "wireguard" | "ovpn" | "vxlan" | "geneve" | "ipip" | "ip6tnl" | "sit" | "gre"
        | "gretap" | "ip6gre" | "ip6gretap" | "vti" | "vti6" | "xfrm" => InterfaceKind::Tunnel,
        _ => InterfaceKind::Other,
    }
}

/// Orders addresses as a library meets them under the interface's name in `getifaddrs`: IPv4,
/// then IPv6. One with a label such as `eth0:1` goes by that name there, so it comes last here.
fn add_addresses(links: &mut Links, messages: &[AddressMessage], gaps: &mut Gaps) {
    let unready = AddressHeaderFlags::Tentative | AddressHeaderFlags::Dadfailed;
    let ready = messages.iter().filter(|message| !message.header.flags.intersects(unready));
    let placed = ready.filter_map(|message| {
        let name = &links.get(&message.header.index)?.interface.name;
        let is_alias =
            |attribute: &_| matches!(attribute, AddressAttribute::Label(label) if label != name);
        Some((message.attributes.iter().any(is_alias), address(message)?, message.header.index))
    });
    let mut placed =
        placed.sorted_by_key(|(alias, address, _)| (*alias, address.addr().is_ipv6())).collect();
    gaps.trim("addresses", &mut placed, limits::ADDRESSES);
    for (_, address, index) in placed {
        links.entry(index).and_modify(|link| link.interface.addresses.push(address));
    }
}

fn address(message: &AddressMessage) -> Option<IpNet> {
    // Where both are given, `Address` may be the far end of a point-to-point link.
    let own = message.attributes.iter().fold(None, |own, attribute| match attribute {
        AddressAttribute::Local(local) => Some(*local),
        AddressAttribute::Address(address) => own.or(Some(*address)),
        _ => own,
    });
    IpNet::new(own?, message.header.prefix_len).ok()
}

fn name_bridges(links: &mut Links) {
    let bridges = links.iter().filter(|(_, link)| link.interface.kind == InterfaceKind::Bridge);
    let names: BTreeMap<_, _> =
        bridges.map(|(index, link)| (*index, link.interface.name.clone())).collect();
    for link in links.values_mut() {
        link.interface.bridge = link.controller.and_then(|index| names.get(&index).cloned());
    }
}

fn trim(links: &mut Links, gaps: &mut Gaps) {
    let is_idle_veth =
        |link: &Link| link.interface.kind == InterfaceKind::Veth && !is_in_use(&link.interface);
    if links.values().filter(|link| is_idle_veth(link)).count() > MOST_IDLE_VETHS {
        links.retain(|_, link| !is_idle_veth(link));
        gaps.note("veths with no address", format_args!("over {MOST_IDLE_VETHS}, so left out"));
    }
    let by_worth = links.iter().sorted_by_key(|(_, link)| {
        (!is_in_use(&link.interface), link.interface.kind == InterfaceKind::Veth)
    });
    let mut kept = by_worth.map(|(index, _)| *index).collect();
    gaps.trim("interfaces", &mut kept, limits::INTERFACES);
    kept.sort_unstable();
    links.retain(|index, _| kept.binary_search(index).is_ok());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn veth(index: u32) -> LinkMessage {
        let mut message = LinkMessage::default();
        message.header.index = index;
        message.header.flags = LinkFlags::Up | LinkFlags::LowerUp;
        message.attributes = vec![
            LinkAttribute::IfName(format!("v{index}")),
            LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth)]),
        ];
        message
    }

    #[test]
    fn a_port_of_a_bridge_or_of_open_vswitch_names_it_and_a_member_of_a_bond_does_not() {
        let mut links = (1..=6).map(veth).collect_vec();
        for (at, kind) in [InfoKind::Bridge, InfoKind::Other("openvswitch".into()), InfoKind::Bond]
            .into_iter()
            .enumerate()
        {
            links[at].attributes[1] = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(kind)]);
            links[at + 3].attributes.push(LinkAttribute::Controller(at as u32 + 1));
        }
        let links = assemble(links, Vec::new(), &mut Gaps::default());
        assert_eq!(
            [4, 5, 6].map(|index| links[&index].interface.bridge.as_deref()),
            [Some("v1"), Some("v2"), None]
        );
    }

    #[test]
    fn thousands_of_addressed_veths_do_not_crowd_out_the_real_interface() {
        let mut links = (1..=5000).map(veth).collect_vec();
        links[4999].header.link_layer_type = LinkLayerType::Ether;
        links[4999].attributes.pop();
        let addresses = (1..=5000).map(|index| {
            let mut message = AddressMessage::default();
            message.header.index = index;
            message
                .attributes
                .push(AddressAttribute::Local((index + (10 << 24)).to_be_bytes().into()));
            message
        });
        let mut gaps = Gaps::default();
        let links = assemble(links, addresses.collect(), &mut gaps);
        assert_eq!(links.len(), limits::INTERFACES);
        assert_eq!(links[&5000].interface.kind, InterfaceKind::Ethernet);
        assert_eq!(gaps.into_list()[0].what, "interfaces");
    }
}
