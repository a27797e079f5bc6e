//! The truth that the planner is not shown: what each interface and port is plugged into.

use std::{collections::BTreeMap, fmt::Debug, net::IpAddr};

use itertools::Itertools;
use railcheck_model::{
    Gid, GidType, Interface, Inventory, Link, PortState,
    probe::{End, Endpoint, Observation, Probe, ProbeResult},
};

use crate::{Judged, ensure};

/// The network that an interface, an address or a `device:port` is plugged into. A link-local
/// address, if it is listed, gives the part of that network which lies before any router.
/// `ADDRESS/tcp` is for an address whose TCP goes elsewhere than its RoCE.
pub(crate) type Wiring = BTreeMap<String, String>;

#[derive(Clone, Copy)]
pub(crate) struct WiredNode<'a> {
    pub inventory: &'a Inventory,
    pub wiring: &'a Wiring,
}

/// Where an RDMA port leads. Two can talk exactly when these are equal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Lead {
    pub network: String,
    pub link: Link,
    /// On RoCE: the version, whether it is IPv4, and whether it is link-local.
    pub gid: Option<(GidType, bool, bool)>,
}

impl WiredNode<'_> {
    fn look_up(self, keys: [String; 2]) -> Judged<String> {
        let network = keys.iter().find_map(|key| self.wiring.get(key));
        network.cloned().ok_or_else(|| format!("{} leads nowhere", keys[1]))
    }

    pub(crate) fn network(self, interface: &str, address: IpAddr) -> Judged<String> {
        ensure!(
            self.inventory.interface(interface).is_some_and(|own| own.up),
            "{interface} is down"
        );
        let over_tcp = self.wiring.get(&format!("{address}/tcp")).cloned();
        over_tcp.map_or_else(|| self.look_up([address.to_string(), interface.into()]), Ok)
    }

    pub(crate) fn place_of(self, device: &str, port: u8) -> usize {
        let mut ports = self.inventory.ports();
        ports.position(|(own, at)| own.name == device && at.port == port).expect("a port")
    }

    /// For the port at this place in the inventory.
    pub(crate) fn lead(self, place: usize, gid_index: Option<u16>) -> Judged<Lead> {
        let (device, port) = self.inventory.ports().nth(place).expect("a port");
        let (name, link) = (format!("{}:{}", device.name, port.port), port.link);
        ensure!(port.state == PortState::Active && device.unusable.is_none(), "{name} is unusable");
        let can_register = self.inventory.context.memlock_bytes.is_none_or(|most| most > 8 << 20);
        ensure!(can_register || link == Link::Slingshot, "no memory can be locked");
        ensure!(link != Link::Iwarp, "{name} is iWARP");
        if link != Link::Roce {
            return Ok(Lead { network: self.look_up([name.clone(), name])?, link, gid: None });
        }
        let gid = port.gids.iter().find(|gid| Some(gid.index) == gid_index);
        let gid = gid.ok_or(format!("{name} has no GID at {gid_index:?}"))?;
        let mut on_its_link = port.gids.iter().filter(|own| own.interface == gid.interface);
        let link_local = on_its_link.find(|own| own.gid.is_unicast_link_local());
        let is_listed = |own: &&Gid| self.wiring.contains_key(&own.address().to_string());
        let address = link_local
            .filter(|own| gid.kind == GidType::V1 && is_listed(own))
            .unwrap_or(gid)
            .address();
        let name = gid.interface.as_deref().unwrap_or_default();
        // Its interface vouches only for the addresses that it holds, or if it is the host's.
        let holds_it = |own: &Interface| own.addresses.iter().any(|own| own.addr() == address);
        let interface =
            if self.inventory.interface(name).is_none_or(holds_it) { name } else { "a GID" };
        let kind = (gid.kind, gid.address().is_ipv4(), gid.gid.is_unicast_link_local());
        Ok(Lead {
            network: self.look_up([address.to_string(), interface.into()])?,
            link,
            gid: Some(kind),
        })
    }
}

/// What a probe would show.
pub(crate) fn test<'a>(probe: Probe, node: impl Fn(&str) -> WiredNode<'a>) -> ProbeResult {
    let leads_to = |end: &End| {
        let node = node(&end.node);
        match &end.endpoint {
            Endpoint::Tcp(own) => {
                node.network(&own.interface, own.address).map(|name| (name, None))
            }
            Endpoint::Rdma(own) => {
                let place = node.place_of(&own.device, own.port);
                let (_, port) = node.inventory.ports().nth(place).expect("a port");
                let pkey = port.pkeys.iter().find(|pkey| pkey.index == own.pkey_index);
                let partition = pkey.map(|pkey| pkey.key.partition());
                let lead = node.lead(place, Some(own.gid_index))?;
                Ok((lead.network, Some((lead.link, lead.gid, partition))))
            }
        }
    };
    let connects = same("ends", probe.ends.iter().map(leads_to)).is_ok();
    let seen = if connects { Observation::Passed } else { Observation::TimedOut };
    ProbeResult::untimed(probe, [seen.clone(), seen])
}

pub(crate) fn same<T: PartialEq + Debug>(
    what: &str,
    each: impl Iterator<Item = Judged<T>>,
) -> Judged<T> {
    let mut values: Vec<T> = each.try_collect()?;
    ensure!(values.iter().all_equal(), "nodes differ in {what}: {values:?}");
    Ok(values.swap_remove(0))
}
