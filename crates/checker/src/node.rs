//! A node as its ranks find it once the plan is applied.

use std::net::IpAddr;

use railcheck_model::{
    Device, Env, Interface, Inventory, Library, Link, NodePlan, Policy, Port, PortState, Text,
    Version,
};

use crate::{Checked, Endpoint, Selection, Socket, libraries};

#[derive(Debug, Clone, Copy)]
pub struct Node<'a> {
    pub inventory: &'a Inventory,
    pub policy: &'a Policy,
    pub planned: &'a NodePlan,
}

impl<'a> Node<'a> {
    /// What a library takes here, or why it would not even start.
    pub fn select(self, library: Library) -> Result<Selection<'a>, String> {
        libraries::select(self, library)
    }

    /// The UCX transports that the build has and `UCX_TLS` leaves.
    pub fn ucx_transports(self) -> Result<Vec<&'a str>, String> {
        libraries::ucx_transports(self)
    }

    /// A variable as its library reads it. A config file fills only what is unset, so a blank
    /// value masks the file and an unset one does not.
    pub fn setting(self, name: &str) -> Option<&'a str> {
        let inherited = || {
            let value = self.inventory.context.env.get(name)?;
            (!self.planned.unset.iter().any(|unset| unset == name)).then_some(value)
        };
        let value = self.planned.env.get(name).or_else(inherited);
        value.or_else(|| self.config_file(name)?.get(name)).map(Text::as_str)
    }

    /// As [`Self::setting`], for the many variables in which blank means the default.
    pub(crate) fn value(self, name: &str) -> Option<&'a str> {
        self.setting(name).filter(|value| !value.is_empty())
    }

    /// A value that the plan itself gives. These must be exact, whereas an inherited one may
    /// have flaws that the library only warns of.
    pub(crate) fn planned_value(self, name: &str) -> Option<&'a str> {
        self.planned.env.get(name).map(Text::as_str)
    }

    fn config_file(self, name: &str) -> Option<&'a Env> {
        let context = &self.inventory.context;
        match libraries::reader_of(name)? {
            Library::Nccl => context.nccl.as_ref().map(|it| &it.conf),
            Library::Ucx => context.ucx.as_ref().map(|it| &it.conf),
            Library::OpenMpi => context.openmpi.as_ref().map(|it| &it.conf),
            _ => None,
        }
    }

    /// The version that was seen, else the one that was stated, else one newer than any.
    pub(crate) fn version(self, library: Library, seen: Option<Version>) -> Version {
        let stated = || self.policy.lib_versions.get(&library).copied();
        seen.or_else(stated).unwrap_or(Version(u32::MAX, 0, 0))
    }

    /// The active ports of the devices that the job can open, in verbs order.
    pub(crate) fn open_ports(self) -> impl Iterator<Item = (&'a Device, &'a Port)> {
        let ports = self.inventory.ports();
        ports.filter(|(device, port)| device.unusable.is_none() && port.state == PortState::Active)
    }

    pub(crate) fn has_open(self, link: Link) -> bool {
        self.open_ports().any(|(_, port)| port.link == link)
    }

    pub(crate) fn socket_at(self, address: IpAddr) -> Option<Socket<'a>> {
        let owners = self.inventory.interfaces.iter();
        let sockets = owners.filter_map(|it| Socket::first(it, |own| *own == address));
        sockets.min_by_key(|socket| !socket.interface.up)
    }

    /// The address in a variable, which must be this node's own.
    pub(crate) fn own_socket(self, variable: &str) -> Checked<Option<Socket<'a>>> {
        let address = self.value(variable).and_then(|value| value.parse().ok());
        let socket = |address| {
            let socket = self.socket_at(address);
            socket.ok_or_else(|| format!("{variable}={address} is not one of its addresses"))
        };
        address.map(socket).transpose()
    }

    /// The port that rdma_cm would bind for an address. It prefers RoCE v2.
    pub(crate) fn endpoint_at(self, socket: Socket<'a>) -> Option<Endpoint<'a>> {
        self.open_ports().find_map(|(device, port)| {
            let gids = port.gids.iter().filter(|gid| gid.address() == socket.address);
            let gid = gids.max_by_key(|gid| gid.kind).filter(|_| port.link == Link::Roce);
            let is_bound = gid.is_some() || carries(port, socket.interface);
            is_bound.then_some(Endpoint { device, port, gid, pkey: None })
        })
    }
}

/// Whether an interface is a port's IPoIB interface, or a child of it such as `ib0.8001`.
fn carries(port: &Port, interface: &Interface) -> bool {
    let rest = port.interface.as_ref().and_then(|own| interface.name.strip_prefix(own.as_str()));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
