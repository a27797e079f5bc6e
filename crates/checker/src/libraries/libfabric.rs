//! libfabric, and Intel MPI, which brings its own copy of it.

use railcheck_model::{Interface, Library, Link, Version};

use super::ucx;
use crate::{Checked, Data, Node, Selection, Socket, require};

pub(super) fn select(node: Node<'_>) -> Checked<Selection<'_>> {
    // Only Intel's copy has `mlx`.
    let provider = node.value("FI_PROVIDER").filter(|name| *name != "mlx");
    if let (Some(build), Some(name)) = (&node.inventory.context.libfabric, provider) {
        let is_one_name = !name.contains([',', ';', '^']);
        let is_absent = !build.providers.is_empty() && build.providers.iter().all(|it| it != name);
        require!(!(is_one_name && is_absent), "this libfabric has no provider {name}");
    }
    with_provider(node, provider)
}

pub(super) fn select_for_intel_mpi(node: Node<'_>) -> Checked<Selection<'_>> {
    match (node.value("I_MPI_OFI_PROVIDER"), node.value("FI_PROVIDER")) {
        // Intel does not say which of the two wins.
        (Some(one), Some(other)) if one != other => with_provider(node, None),
        (one, other) => with_provider(node, one.or(other)),
    }
}

fn with_provider<'a>(node: Node<'a>, provider: Option<&str>) -> Checked<Selection<'a>> {
    let vendor = |link| if node.has_open(link) { Data::Vendor(link) } else { Data::Nothing };
    let data = match provider {
        Some("tcp") => return tcp(node),
        Some("mlx") => return ucx::select(node),
        Some("verbs") => verbs(node),
        Some("efa") => vendor(Link::Efa),
        Some("cxi") => vendor(Link::Slingshot),
        Some("opx" | "psm2") => vendor(Link::Omnipath),
        _ => Data::Unknown,
    };
    Ok(Selection::new(Vec::new(), data))
}

fn tcp(node: Node<'_>) -> Checked<Selection<'_>> {
    let socket = |name: &str| {
        let socket = node.inventory.interface(name).and_then(|it| Socket::first(it, |_| true));
        socket.ok_or_else(|| format!("FI_TCP_IFACE={name} is not one interface with an address"))
    };
    let socket = node.value("FI_TCP_IFACE").map(socket).transpose()?;
    Ok(Selection::new(Vec::from_iter(socket), Data::Tcp))
}

/// Connected endpoints go through rdma_cm, so only a port with an IP address counts.
fn verbs(node: Node<'_>) -> Data<'_> {
    let seen = node.inventory.context.libfabric.as_ref().and_then(|it| it.version);
    let most =
        if node.version(Library::Libfabric, seen) >= Version(2, 6, 0) { usize::MAX } else { 1 };
    let allows = |variable, names_it: &dyn Fn(&str) -> bool| {
        node.value(variable).is_none_or(|list| list.splitn(most, ',').any(names_it))
    };
    let is_named = |interface: &&Interface| {
        allows("FI_VERBS_IFACE", &|entry| match node.inventory.interface(entry) {
            Some(exact) => exact.name == interface.name,
            None => interface.name.starts_with(entry),
        })
    };
    let interfaces = node.inventory.interfaces.iter().filter(|it| it.up).filter(is_named);
    let endpoint = |interface: &'_ Interface| {
        let sockets = interface.addresses.iter().filter_map(|it| node.socket_at(it.addr()));
        sockets.filter_map(|socket| node.endpoint_at(socket)).next()
    };
    let endpoints = interfaces.filter_map(endpoint).filter(|endpoint| {
        allows("FI_VERBS_DEVICE_NAME", &|prefix| endpoint.device.name.starts_with(prefix))
    });
    Data::rdma_or(endpoints.collect(), Data::Nothing)
}
