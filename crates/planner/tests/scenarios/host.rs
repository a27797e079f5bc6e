//! Builds one node's inventory together with its wiring.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use railcheck_model::{
    Arp, Device, FORMAT, Gid, GidType, Interface, InterfaceKind, Inventory, Link, PartitionKey,
    Pkey, Port, PortState, Rate, Route, Text,
};

use crate::wiring::Wiring;

#[derive(Clone)]
pub(crate) struct Host {
    /// From 1. It is in the node's name and in its addresses.
    pub number: u8,
    pub inventory: Inventory,
    pub wiring: Wiring,
}

pub(crate) fn parse<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().expect("a well-formed value")
}

/// How RDMA ports are cabled and addressed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Fabric {
    /// One InfiniBand subnet.
    IbFlat,
    /// An InfiniBand subnet for each rail.
    IbIsolated,
    /// One IP subnet, with the source routes and ARP settings that it needs.
    RoceFlat,
    /// A subnet for each rail, and no router.
    RoceIsolated,
    /// The same in IPv6.
    RoceIpv6,
    /// A /31 for each port, and a route to the rest of its rail.
    RoceRouted,
    /// A subnet for each rail in each rack of two nodes, all reached by source routes.
    RocePolicyRouted,
    /// A /31 for each port, and on each a route to all rails, at a metric of its own.
    RoceByMetric,
    /// A switch for each rail, and no address but the link-local ones.
    RoceLinkLocal,
    /// Left to a vendor's plugin, or not usable at all.
    Other(Link),
}

impl Fabric {
    pub(crate) fn link(self) -> Link {
        match self {
            Self::IbFlat | Self::IbIsolated => Link::Infiniband,
            Self::Other(link) => link,
            _ => Link::Roce,
        }
    }

    pub(crate) fn is_isolated(self) -> bool {
        matches!(
            self,
            Self::IbIsolated
                | Self::RoceIsolated
                | Self::RoceIpv6
                | Self::RoceRouted
                | Self::RoceLinkLocal
        )
    }
}

impl Host {
    /// A node with only a 10 Gb/s management port, `eth0`.
    pub(crate) fn new(number: u8) -> Self {
        let inventory = Inventory {
            format: FORMAT,
            node: format!("n{number}").into(),
            interfaces: Vec::new(),
            routes: Vec::new(),
            rdma: Vec::new(),
            gaps: Vec::new(),
            context: Default::default(),
        };
        let mut host = Self { number, inventory, wiring: Wiring::new() };
        host.add_interface("lo", InterfaceKind::Loopback, "127.0.0.1/8").speed_mbps = None;
        host.plug("eth0", &format!("10.0.0.{number}/24"), 10, "mgmt");
        host.add_route("0.0.0.0/0", "eth0").via = Some(parse("10.0.0.254"));
        host
    }

    /// An interface that leads nowhere.
    pub(crate) fn add_interface(
        &mut self,
        name: &str,
        kind: InterfaceKind,
        cidr: &str,
    ) -> &mut Interface {
        self.inventory.interfaces.push(Interface {
            name: name.into(),
            kind,
            up: true,
            mtu: 1500,
            speed_mbps: Some(10_000),
            addresses: vec![parse(cidr)],
            arp: None,
            bridge: None,
            pcie: None,
            counters: None,
        });
        self.interface(name)
    }

    pub(crate) fn plug(
        &mut self,
        name: &str,
        cidr: &str,
        gbps: u32,
        network: &str,
    ) -> &mut Interface {
        self.wiring.insert(name.into(), network.into());
        let interface = self.add_interface(name, InterfaceKind::Ethernet, cidr);
        interface.speed_mbps = Some(gbps * 1000);
        interface
    }

    pub(crate) fn add_route(&mut self, to: &str, interface: &str) -> &mut Route {
        let route =
            Route { to: parse(to), interface: interface.into(), via: None, metric: 0, from: None };
        self.inventory.routes.push(route);
        self.inventory.routes.last_mut().expect("just added")
    }

    pub(crate) fn interface(&mut self, name: &str) -> &mut Interface {
        self.inventory
            .interfaces
            .iter_mut()
            .find(|interface| interface.name == name)
            .expect("an interface")
    }

    /// The port of the device at this place in verbs order.
    pub(crate) fn port(&mut self, device: usize) -> &mut Port {
        &mut self.inventory.rdma[device].ports[0]
    }

    /// The interface of a RoCE port, or the IPoIB interface of an InfiniBand port.
    pub(crate) fn netdev(&mut self, device: usize) -> Option<Text> {
        let port = self.port(device);
        port.interface.clone().or_else(|| port.gids.last()?.interface.clone())
    }

    pub(crate) fn inherit(&mut self, name: &str, value: &str) {
        self.inventory.context.env.insert(name.into(), value.into());
    }

    /// Adds the next `mlx5_N`, on rail number `rail` and beside the GPU of that number.
    pub(crate) fn add_rail(&mut self, fabric: Fabric, rail: u8, gbps: u32) -> &mut Device {
        let place = self.inventory.rdma.len();
        let name = format!("mlx5_{place}");
        let network = if fabric.is_isolated() { format!("rail{rail}") } else { "fabric".into() };
        let mut port = Port {
            port: 1,
            link: fabric.link(),
            state: PortState::Active,
            physical: None,
            rate: Some(Rate { mbps: gbps * 1000 }),
            mtu: Some(4096),
            lid: None,
            sm_lid: None,
            interface: None,
            pkeys: Vec::new(),
            gids: Vec::new(),
            ..Port::default()
        };
        if port.link == Link::Roce {
            let interface = format!("ens{}", place + 1);
            let address = self.add_roce_interface(fabric, rail, &interface, gbps, &network);
            port.gids = gid_table(&interface, address);
            let link = match fabric {
                Fabric::RoceRouted | Fabric::RoceByMetric => {
                    Some(format!("link{rail}-{}", self.number))
                }
                Fabric::RocePolicyRouted => Some(format!("link{rail}-{}", self.number / 2)),
                _ => None,
            };
            self.wiring.extend(link.map(|link| (port.gids[0].gid.to_string(), link)));
            if fabric == Fabric::RoceLinkLocal {
                port.gids.truncate(2);
                self.interface(&interface).addresses.clear();
            }
            self.interface(&interface)
                .addresses
                .push(IpNet::new_assert(port.gids[0].address(), 64));
        } else {
            self.wiring.insert(format!("{name}:1"), network);
        }
        if port.link == Link::Infiniband {
            port.lid = Some(u32::from(self.number) * 32 + place as u32);
            port.sm_lid = Some(if fabric.is_isolated() { 2 + u32::from(rail) } else { 1 });
            port.pkeys.push(Pkey { index: 0, key: PartitionKey(0xffff) });
            let prefix = port.sm_lid.unwrap_or(1) - 1;
            let gid = parse(&format!("fe80:0:0:{prefix}::{}:{place}", self.number));
            port.gids.push(Gid { index: 0, gid, kind: GidType::Ib, interface: None });
        }
        self.inventory.rdma.push(Device {
            name: name.into(),
            driver: Some("mlx5_core".into()),
            pci: Some(format!("0000:{:02x}:00.0", 0x18 + 8 * place).into()),
            pci_id: Some("15b3:1021".into()),
            gpu: Some(rail.into()),
            unusable: None,
            ports: vec![port],
            ..Device::default()
        });
        &mut self.inventory.rdma[place]
    }

    fn add_roce_interface(
        &mut self,
        fabric: Fabric,
        rail: u8,
        name: &str,
        gbps: u32,
        network: &str,
    ) -> IpAddr {
        let (n, net, rack) = (self.number, rail + 1, self.number / 2);
        let cidr = match fabric {
            Fabric::RoceFlat => format!("10.1.{rail}.{n}/16"),
            Fabric::RoceIpv6 => format!("fd00:{net}::{n}/64"),
            Fabric::RoceRouted => format!("10.{net}.{n}.1/31"),
            Fabric::RoceByMetric => format!("10.{}.{n}.1/31", 128 + net),
            Fabric::RocePolicyRouted => format!("10.{net}.{rack}.{n}/24"),
            _ => format!("10.{net}.0.{n}/24"),
        };
        let address = parse::<IpNet>(&cidr).addr();
        let interface = self.plug(name, &cidr, gbps, network);
        interface.mtu = 9000;
        match fabric {
            Fabric::RoceFlat => {
                interface.arp = Some(Arp { ignore: 1, announce: 2, filter: false });
                self.add_route("10.1.0.0/16", name).from = Some(address.into());
            }
            Fabric::RoceRouted => {
                let via = Some(parse(&format!("10.{net}.{n}.0")));
                self.add_route(&format!("10.{net}.0.0/16"), name).via = via;
            }
            Fabric::RoceByMetric => {
                let route = self.add_route("10.128.0.0/10", name);
                (route.via, route.metric) =
                    (Some(parse(&format!("10.{}.{n}.0", 128 + net))), net.into());
            }
            Fabric::RocePolicyRouted => {
                // An unbound socket does not follow a source rule.
                self.wiring.insert(format!("{address}/tcp"), format!("link{rail}-{rack}"));
                let route = self.add_route("0.0.0.0/0", name);
                route.via = Some(parse(&format!("10.{net}.{rack}.254")));
                route.from = Some(address.into());
            }
            _ => {}
        }
        address
    }

    /// Gives an InfiniBand port an IPoIB interface, in a subnet of its own.
    pub(crate) fn add_ipoib(&mut self, device: usize) {
        let name = format!("ib{device}");
        let fabric = &self.wiring[&format!("{}:1", self.inventory.rdma[device].name)];
        let network = format!("{fabric}-{name}");
        let gbps = self.port(device).rate.map_or(100, |rate| rate.mbps / 1000);
        let cidr = format!("10.{}.0.{}/24", 100 + device, self.number);
        let interface = self.plug(&name, &cidr, gbps, &network);
        (interface.kind, interface.mtu) = (InterfaceKind::Ipoib, 2044);
        self.port(device).interface = Some(name.into());
    }

    /// Moves a RoCE port's addresses up its table, past slots that are left empty.
    pub(crate) fn shift_gids(&mut self, device: usize, slots: u16) {
        self.port(device).gids.iter_mut().skip(2).for_each(|gid| gid.index += slots);
    }

    /// Puts the GIDs of an address from another namespace ahead of a RoCE port's own.
    pub(crate) fn add_foreign_gids(&mut self, device: usize) {
        self.shift_gids(device, 2);
        let address: IpAddr = parse(&format!("192.168.{device}.{}", self.number));
        self.wiring.insert(format!("{address}"), "hosts".into());
        self.port(device).gids.splice(2..2, gid_table("host0", address).split_off(2));
    }

    pub(crate) fn rename_interface(&mut self, old: &str, new: &str) {
        let Inventory { interfaces, routes, rdma, .. } = &mut self.inventory;
        let ports = rdma.iter_mut().flat_map(|device| &mut device.ports);
        let of_ports = ports.flat_map(|port| {
            port.interface.iter_mut().chain(port.gids.iter_mut().flat_map(|gid| &mut gid.interface))
        });
        let of_routes = routes.iter_mut().map(|route| &mut route.interface);
        let names = interfaces
            .iter_mut()
            .map(|interface| &mut interface.name)
            .chain(of_routes)
            .chain(of_ports);
        names.filter(|name| *name == old).for_each(|name| *name = new.into());
        self.rewire(old, new);
    }

    pub(crate) fn rename_device(&mut self, device: usize, new: &str) {
        let old = std::mem::replace(&mut self.inventory.rdma[device].name, new.into());
        self.rewire(&format!("{old}:1"), &format!("{new}:1"));
    }

    fn rewire(&mut self, old: &str, new: &str) {
        if let Some(network) = self.wiring.remove(old) {
            self.wiring.insert(new.into(), network);
        }
    }
}

/// A link-local pair and then the address's, each as v1 and as v2.
fn gid_table(interface: &str, address: IpAddr) -> Vec<Gid> {
    let own = match address {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let link_local = Ipv6Addr::from_bits((0xfe80 << 112) | (own.to_bits() % 0xffff_fffb));
    let entries =
        [link_local, own].into_iter().flat_map(|gid| [(gid, GidType::V1), (gid, GidType::V2)]);
    let gid = |(index, (gid, kind))| Gid { index, gid, kind, interface: Some(interface.into()) };
    (0..).zip(entries).map(gid).collect()
}
