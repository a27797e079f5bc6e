//! Made-up GPU nodes: 8 RoCE rails each, distinct addresses, and GID tables as ConnectX cards have.

use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use railcheck_model::{
    Context, Device, FORMAT, Gid, GidType, Interface, InterfaceKind, Inventory, Link, Nccl, Port,
    PortState, Rate, Route, Text, Version,
};

const RAILS: u8 = 8;
const ONE_FAULT_IN: u32 = 100;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Shape {
    /// One subnet a rail.
    Healthy,
    /// A /31 a port, and a route a rail.
    Routed,
    /// As healthy, but one node in a hundred has a port down, slow, crossed or at a small MTU.
    Faulty,
}

pub(crate) fn nodes(count: u32, shape: Shape) -> Result<Vec<Inventory>> {
    (0..count).map(|at| node(at, shape)).collect()
}

/// Each network is a /12 of 10.0.0.0/8.
fn address(network: u8, host: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(10 << 24 | u32::from(network) << 20 | host)
}

/// One node in a hundred has a port that loses everything, which only a probe shows.
pub(crate) fn is_dead(gid: Ipv6Addr) -> bool {
    let bits = gid.to_bits() as u32;
    let (network, host) = (bits >> 20 & 0xf, bits & 0xf_ffff);
    let at = host.saturating_sub(3) / 2;
    at % ONE_FAULT_IN == 7 && network == 1 + at / ONE_FAULT_IN % 4
}

fn interface(
    name: &str,
    kind: InterfaceKind,
    mtu: u32,
    speed_mbps: Option<u32>,
    addresses: &[String],
) -> Result<Interface> {
    let addresses = addresses.iter().map(|address| address.parse()).collect::<Result<_, _>>()?;
    Ok(Interface {
        name: name.into(),
        kind,
        up: true,
        mtu,
        speed_mbps,
        addresses,
        ..Interface::default()
    })
}

fn route(to: &str, interface: &str, via: Ipv4Addr) -> Result<Route> {
    Ok(Route {
        to: to.parse()?,
        interface: interface.into(),
        via: Some(via.into()),
        metric: 0,
        from: None,
    })
}

pub(crate) fn node(at: u32, shape: Shape) -> Result<Inventory> {
    let fault = (shape == Shape::Faulty && at % ONE_FAULT_IN == 7).then_some(at / ONE_FAULT_IN % 4);
    let nccl = Nccl { version: Some(Version(2, 27, 7)), ..Nccl::default() };
    let mut node = Inventory {
        format: FORMAT,
        node: format!("gpu{at:06}").into(),
        interfaces: vec![
            interface("lo", InterfaceKind::Loopback, 65536, None, &["127.0.0.1/8".into()])?,
            interface(
                "bond0",
                InterfaceKind::Bond,
                1500,
                Some(25_000),
                &[format!("{}/12", address(0, at + 2))],
            )?,
            interface("docker0", InterfaceKind::Bridge, 1500, None, &["172.17.0.1/16".into()])?,
        ],
        routes: vec![route("0.0.0.0/0", "bond0", address(0, 1))?],
        rdma: Vec::new(),
        gaps: Vec::new(),
        context: Context { nccl: Some(nccl), ..Context::default() },
    };
    for rail in 0..RAILS {
        let name = format!("rdma{rail}");
        let network = 1 + if fault == Some(0) && rail >= 6 { rail ^ 1 } else { rail };
        let own = address(network, 2 * at + 3);
        let link_local = Ipv6Addr::from_bits(
            0xfe80 << 112 | 0x0200_5eff_fe00 << 16 | u128::from(rail) << 24 | u128::from(at),
        );
        let length = if shape == Shape::Routed { 31 } else { 12 };
        let addresses = [format!("{own}/{length}"), format!("{link_local}/64")];
        node.interfaces.push(interface(
            &name,
            InterfaceKind::Ethernet,
            9000,
            Some(400_000),
            &addresses,
        )?);
        if shape == Shape::Routed {
            node.routes.push(route(
                &format!("{}/12", address(network, 0)),
                &name,
                address(network, 2 * at + 2),
            )?);
        }
        let mut port = port(&name, [link_local, own.to_ipv6_mapped()]);
        match (fault, rail) {
            (Some(1), 1) => port.state = PortState::Down,
            (Some(2), 2) => port.rate = Some(Rate { mbps: 200_000 }),
            (Some(3), 3) => port.mtu = Some(1024),
            _ => {}
        }
        node.rdma.push(Device {
            name: format!("mlx5_{rail}").into(),
            driver: Some("mlx5_core".into()),
            pci: Some(format!("0000:{:02x}:00.0", 0x18 + 0x11 * rail).into()),
            pci_id: Some("15b3:1021".into()),
            gpu: Some(rail.into()),
            unusable: None,
            ports: vec![port],
            ..Device::default()
        });
    }
    Ok(node)
}

fn port(interface: &str, addresses: [Ipv6Addr; 2]) -> Port {
    let slots = addresses.into_iter().flat_map(|gid| [(gid, GidType::V1), (gid, GidType::V2)]);
    Port {
        port: 1,
        link: Link::Roce,
        state: PortState::Active,
        physical: None,
        rate: Some(Rate { mbps: 400_000 }),
        mtu: Some(4096),
        lid: None,
        sm_lid: None,
        interface: None,
        pkeys: Vec::new(),
        gids: slots
            .zip(0..)
            .map(|((gid, kind), index)| Gid {
                index,
                gid,
                kind,
                interface: Some(Text::from(interface)),
            })
            .collect(),
        ..Port::default()
    }
}
