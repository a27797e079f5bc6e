//! NCCL, and RCCL, which reads the same variables.

pub(crate) mod bootstrap;
mod fusion;
mod places;
mod plugin;
mod ports;
mod routes;

pub use bootstrap::{COMM_ID, FAMILY, INTERFACES, comm_id_fails};
pub use fusion::{FORCE_MERGE, MERGE_LEVEL, MERGE_NICS};
pub use places::nearest_gpu;
pub use plugin::{DISABLE, NET, PLUGIN, Plugin, PluginKind, SWITCHES, plugin};
pub use ports::{
    CROSS_NIC, DEVICES, DISABLE_INTRA, PKEY, PREFIX_LENGTH, SUBNET_ROUTING, most_ports,
};
use railcheck_model::Link;
pub use routes::{GpuNics, Routes};

use crate::{
    environment::Environment,
    prediction::{Data, Failure, Prediction, SocketUse},
    requests::Requests,
};

pub(crate) fn predict(environment: Environment<'_>) -> Prediction<'_> {
    let plugin = plugin(environment);
    let data = data(environment, plugin);
    let is_tcp = data == Ok(Data::Tcp);
    let variant = match plugin {
        Plugin::Unseen => None,
        // One that finds no device of its own stands aside.
        Plugin::Loaded(name, kind) if !is_tcp || kind == PluginKind::Other => Some(name),
        Plugin::Loaded(..) | Plugin::Off => Some("none"),
    };
    let socket_use = if is_tcp { SocketUse::FirstAndEach } else { SocketUse::First };
    Prediction { sockets: bootstrap::sockets(environment), socket_use, data, variant }
}

/// Each rank takes the first transport that has a device: a plugin, `IB`, then `Socket`.
fn data(environment: Environment<'_>, plugin: Plugin<'_>) -> Result<Data, Failure> {
    let demand = environment.setting(NET);
    if plugin::demands(environment, "Socket") {
        return Ok(Data::Tcp);
    }
    let demands_ib = plugin::demands(environment, "IB");
    if demand == Some("") || demand.is_some() && !demands_ib && plugin == Plugin::Off {
        return Err(Failure(NET));
    }
    let vendor_links: &[Link] = match plugin {
        Plugin::Loaded(_, PluginKind::Libfabric) => &[Link::Efa, Link::Slingshot, Link::Omnipath],
        Plugin::Loaded(_, PluginKind::Other) | Plugin::Unseen => &[Link::Efa, Link::Slingshot],
        Plugin::Loaded(_, PluginKind::Verbs) | Plugin::Off => &[],
    };
    if let Some(vendor) = environment.vendor_ports(vendor_links) {
        return Ok(vendor);
    }
    if !plugin::is_disabled(environment, plugin)
        && let Some(verbs) = ports::verbs(environment, plugin)?
    {
        return Ok(Data::Verbs(verbs));
    }
    let needs_a_device = match plugin {
        Plugin::Loaded(_, PluginKind::Verbs) => true,
        Plugin::Loaded(_, PluginKind::Libfabric) => {
            matches!(environment.value("FI_PROVIDER"), Some("efa" | "cxi"))
        }
        _ => demands_ib,
    };
    if demand.is_some() && needs_a_device { Err(Failure(NET)) } else { Ok(Data::Tcp) }
}

pub(crate) fn requests(environment: Environment<'_>) -> Requests<'_> {
    let plugin = plugin(environment);
    let is_off = match environment.vendor_ports(&[Link::Efa, Link::Slingshot]) {
        Some(_) => environment.value(PLUGIN) == Some("none"),
        None => plugin::is_disabled(environment, plugin),
    };
    Requests {
        wants_rdma: !is_off && !plugin::demands(environment, "Socket"),
        names_interfaces: bootstrap::list(environment, INTERFACES).is_some(),
        ..ports::requests(environment, plugin)
    }
}

/// The NVLink domain within which NCCL needs no network for its data.
pub fn nvlink_domain(environment: Environment<'_>) -> Option<&str> {
    let domain = environment.node.context.nvlink_domain.as_deref();
    domain.filter(|_| environment.number("NCCL_MNNVL_ENABLE") != Some(0))
}
