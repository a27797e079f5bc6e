//! What each host chose, as the report shows it.

use itertools::Itertools;
use railcheck_model::{ChosenDevice, HostChoices, Library, Text};

use crate::log::{
    facts::Fact,
    hosts::{Host, facts},
};

const MOST_DEVICES: usize = 32;
const MOST_NAMES: usize = 4;

pub(super) fn of(host: &Host) -> HostChoices {
    let title = |library| match library {
        Library::Ucx => "UCX",
        Library::IntelMpi => "Intel MPI",
        _ => "NCCL",
    };
    let versions = facts!(host, Fact::Version(library, version) => (*library, version));
    let lanes = facts!(host, Fact::Lane(transport, device) => (transport, device));
    let providers = facts!(host, Fact::Provider(name) => name);
    let others = lanes.clone().map(|(transport, _)| transport).chain(providers).cloned();

    let ports = host.ports().iter().enumerate().map(|(place, port)| {
        let gid = host.connections().filter(|own| own.device == place).find_map(|own| own.gid);
        ChosenDevice {
            name: port.name.clone(),
            kind: Some(if port.is_roce { "RoCE" } else { "InfiniBand" }.into()),
            gid_index: gid.map(|(index, _)| index),
            address: gid.map(|(_, address)| address),
        }
    });
    let named = |name: &Text| ChosenDevice { name: name.clone(), ..ChosenDevice::default() };
    let sockets = host.sockets().iter();
    let sockets =
        sockets.map(|own| ChosenDevice { address: Some(own.address), ..named(&own.interface) });
    let devices = ports.chain(sockets).chain(lanes.map(|(_, device)| named(device)));
    let mut devices: Vec<_> = devices
        .unique_by(|own| Text::from(own.name.trim_end_matches(":1")))
        .take(MOST_DEVICES)
        .collect();
    devices.shrink_to_fit();
    HostChoices {
        name: host.name.clone(),
        versions: (versions.sorted().take(MOST_NAMES))
            .map(|(library, version)| format!("{} {version}", title(library)).into())
            .collect(),
        interface: host.bootstrap().map(|socket| socket.interface.clone()),
        address: host.bootstrap().map(|socket| socket.address),
        transports: (host
            .networks()
            .into_iter()
            .map(Text::from)
            .chain(others)
            .unique()
            .take(MOST_NAMES))
        .collect(),
        devices,
    }
}
