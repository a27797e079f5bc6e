//! `--include` and `--exclude`.
//!
//! An inclusion narrows only the kind of thing that it names: `--include 'mlx5_*'` leaves the IP
//! interfaces alone, and `--include eth0` leaves InfiniBand alone.

use std::{collections::BTreeSet, net::IpAddr};

use itertools::Itertools;
use railcheck_model::{Code, Device, Interface, Inventory, Link, Port, Selector};

use crate::{
    job::Job,
    libraries::{self, DeviceList},
    note::Note,
};

pub(crate) struct Scope<'a> {
    include: &'a BTreeSet<Selector>,
    exclude: &'a BTreeSet<Selector>,
    narrows_interfaces: bool,
    narrows_devices: bool,
    narrows_gids: bool,
    /// If there are any, a port that none of them selects is left out too.
    lists: Vec<&'static DeviceList>,
}

fn picks_address(selectors: &BTreeSet<Selector>, interface: &str, address: IpAddr) -> bool {
    selectors.iter().any(|it| it.matches_name(interface) || it.matches_address(address))
}

fn picks_interface(selectors: &BTreeSet<Selector>, interface: &Interface) -> bool {
    !selectors.is_empty()
        && interface
            .addresses
            .first()
            .is_some_and(|it| picks_address(selectors, &interface.name, it.addr()))
}

fn picks_port(selectors: &BTreeSet<Selector>, device: &Device, port: &Port) -> bool {
    selectors.iter().any(|it| {
        it.matches_name(&device.name) || it.matches_name(&format!("{}:{}", device.name, port.port))
    })
}

impl<'a> Scope<'a> {
    pub(crate) fn of(job: &Job<'a>) -> Self {
        let include = &job.policy.include;
        let nodes = || job.nodes.iter().take_while(|_| !include.is_empty());
        let ports = || nodes().flat_map(|node| node.ports());
        let mut gids = ports().filter(|(_, it)| it.link == Link::Roce).flat_map(|(_, it)| &it.gids);
        Self {
            include,
            exclude: &job.policy.exclude,
            narrows_interfaces: nodes()
                .flat_map(|it| &it.interfaces)
                .any(|it| picks_interface(include, it)),
            narrows_devices: ports().any(|(device, port)| picks_port(include, device, port)),
            narrows_gids: gids.any(|gid| {
                picks_address(include, gid.interface.as_deref().unwrap_or(""), gid.address())
            }),
            lists: Vec::new(),
        }
    }

    /// The ports that the job's own device lists select, if every library has such a list.
    pub(crate) fn as_listed(job: &Job<'a>) -> Option<Self> {
        Some(Self { lists: libraries::device_lists(job)?, ..Self::of(job) })
    }

    pub(crate) fn allows_interface(&self, interface: &Interface) -> bool {
        !picks_interface(self.exclude, interface)
            && (!self.narrows_interfaces || picks_interface(self.include, interface))
    }

    pub(crate) fn allows_port(&self, node: &Inventory, device: &Device, port: &Port) -> bool {
        (self.lists.is_empty() || self.lists.iter().any(|it| it.has(node, device, port)))
            && !picks_port(self.exclude, device, port)
            && (!self.narrows_devices || picks_port(self.include, device, port))
    }

    /// Whether a RoCE port may use this address. Devices named outright keep all of theirs.
    pub(crate) fn allows_gid(&self, interface: &str, address: IpAddr) -> bool {
        !picks_address(self.exclude, interface, address)
            && (!self.narrows_gids
                || self.narrows_devices
                || picks_address(self.include, interface, address))
    }

    /// A misspelt inclusion must not pass for no inclusion at all.
    pub(crate) fn check(&self, job: &Job) -> Option<Note> {
        let narrows = self.narrows_interfaces || self.narrows_devices || self.narrows_gids;
        (!self.include.is_empty() && !narrows).then(|| {
            Note::warning(
                Code::RequirementUnmet,
                job.all().collect(),
                format!("--include {} matches nothing on any node", self.include.iter().join(",")),
                "take names or addresses from `railcheck inventory`",
            )
            .fatal()
        })
    }
}
