use std::{
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use railcheck_model::{
    Arp, Byteps, Context, Device, FORMAT, Gap, Gid, GidType, Gpu, GpuPath, Gpus, Interface,
    InterfaceKind, Invalid, Inventory, Libfabric, Link, Nccl, NicPlace, OpenMpi, Pkey, Pod, Port,
    PortState, Release, Route, Topology, Ucx,
};

use super::{Wire, empty_if_absent, field, present, same_fields, same_words};
use crate::pb;

same_fields!(Inventory as pb::Inventory { node, interfaces, routes, rdma, gaps, context }
    and { format: FORMAT }
    then |inventory: Inventory| inventory.validate().map(|()| inventory));
present!(Arc<Inventory> as pb::Inventory);

same_fields!(Interface as pb::Interface {
    name, kind, up, mtu, speed_mbps, addresses, arp, bridge, pcie, counters
});
same_words!(
    InterfaceKind { Ethernet, Ipoib, Bond, Vlan, Macvlan, Bridge, Veth, Tunnel, Loopback, Other },
    _ => Other
);
same_fields!(Arp as pb::Arp { ignore, announce, filter });
same_fields!(Route as pb::Route { to, interface, via, metric, from = source });

same_fields!(Device as pb::Device {
    name, driver, pci, pci_id, gpu, gpu_path, manages_nvswitch, unusable, ports, pcie, firmware
});
same_words!(GpuPath { Pix, Pxb, Phb, Sys }, _ => Sys);
same_fields!(Port as pb::Port {
    port, link, state, physical, rate = rate_mbps, mtu, lid, sm_lid, interface, pkeys, gids,
    unreadable_gids, rate_is_nominal, counters,
});
same_words!(Link { Infiniband, Roce, Iwarp, Efa, Slingshot, Omnipath, Other }, _ => Other);
same_words!(PortState { Active, Down, Init, Armed, Other }, _ => Other);
same_fields!(Pkey as pb::Pkey { index, key });
same_words!(GidType { Ib, V1, V2, Other }, _ => Other);
same_fields!(Gap as pb::Gap { what, why });

same_fields!(Context as pb::Context {
    env, memlock_bytes, hostname_addresses, peer_memory, nvlink_domain, gpus,
    nccl, ucx, openmpi, intelmpi, libfabric, nvshmem, byteps, vllm, sglang, pod,
});
empty_if_absent!(Context);
same_fields!(Gpus as pb::Gpus { cards, nvlink, pcie_speed, cpu, takes_topology_file });
same_fields!(Gpu as pb::Gpu { number, pix, pxb, phb, socket });
same_fields!(Nccl as pb::Nccl { version, path, rccl, plugin, conf, topology });
same_fields!(Topology as pb::Topology { path, nics });
same_fields!(NicPlace as pb::NicPlace { device, gpu, gpu_path });
same_fields!(Ucx as pb::Ucx { version, path, verbs, transports, conf });
same_fields!(OpenMpi as pb::OpenMpi { version, components, conf });
same_fields!(Libfabric as pb::Libfabric { version, providers });
same_fields!(Release as pb::Installed { version });
same_fields!(Pod as pb::Pod { node });
same_fields!(Byteps as pb::Byteps { rdma });

/// Most of an inventory is GIDs, so they travel as numbers, which cost nothing to spell.
impl Wire<pb::Gid> for Gid {
    fn write(&self) -> pb::Gid {
        pb::Gid {
            index: self.index.write(),
            subnet_prefix: (self.gid.to_bits() >> 64) as u64,
            interface_id: self.gid.to_bits() as u64,
            r#type: self.kind.write(),
            interface: self.interface.write(),
        }
    }

    fn read(wire: pb::Gid) -> Result<Self, Invalid> {
        Ok(Self {
            index: field("index", wire.index)?,
            gid: Ipv6Addr::from_bits(
                u128::from(wire.subnet_prefix) << 64 | u128::from(wire.interface_id),
            ),
            kind: field("type", wire.r#type)?,
            interface: field("interface", wire.interface)?,
        })
    }
}

impl Wire<pb::Addresses> for Vec<IpAddr> {
    fn write(&self) -> pb::Addresses {
        pb::Addresses { addresses: Wire::write(self) }
    }

    fn read(wire: pb::Addresses) -> Result<Self, Invalid> {
        Wire::read(wire.addresses)
    }
}
