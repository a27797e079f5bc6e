//! Open MPI 4 and 5.

use std::net::IpAddr;

use ipnet::IpNet;
use railcheck_model::{Interface, Library, Link, Version};

use super::{admits, list, ucx};
use crate::{Checked, Data, Node, Selection, Socket, require};

pub(super) fn select(node: Node<'_>) -> Checked<Selection<'_>> {
    let include = node.value("OMPI_MCA_btl_tcp_if_include");
    let is_clash = include.is_some() && node.value("OMPI_MCA_btl_tcp_if_exclude").is_some();
    require!(!is_clash, "Open MPI rejects btl_tcp_if_include beside btl_tcp_if_exclude");
    require_components(node, "pml", "OMPI_MCA_pml")?;
    require_components(node, "btl", "OMPI_MCA_btl")?;
    match node.value("OMPI_MCA_pml") {
        Some("ob1") => over_btls(node, include),
        Some("ucx") => {
            let selection = ucx::select(node)?;
            let is_planned = node.planned_value("OMPI_MCA_pml").is_some();
            let aborts = is_planned && matches!(selection.data, Data::Tcp);
            require!(!aborts, "pml=ucx aborts where UCX has only TCP");
            Ok(selection)
        }
        // The components' priorities decide, and those depend on the build.
        _ => Ok(Selection::new(Vec::new(), Data::Unknown)),
    }
}

fn is_version_5(node: Node<'_>) -> bool {
    let seen = node.inventory.context.openmpi.as_ref().and_then(|it| it.version);
    node.version(Library::OpenMpi, seen) >= Version(5, 0, 0)
}

/// Whether the build has a component, if that is known.
fn has(node: Node<'_>, framework: &str, name: &str) -> Option<bool> {
    let build = node.inventory.context.openmpi.as_ref()?;
    let name = match (name, build.version.map(|_| is_version_5(node))) {
        ("openib", Some(true)) | ("sm", Some(false)) => return Some(false),
        ("vader", Some(true) | None) => return None,
        _ => name,
    };
    let mut components = build.components.iter().filter_map(|it| it.split_once('/')).peekable();
    components.peek()?;
    Some(components.any(|component| component == (framework, name)))
}

/// Including a component that is absent is fatal. Excluding one is harmless.
fn require_components(node: Node<'_>, framework: &str, variable: &str) -> Checked {
    let (denies, mut names) = list(node.value(variable).unwrap_or(""));
    match names.find(|name| !denies && has(node, framework, name) == Some(false)) {
        Some(name) => Err(format!("{variable} names {name}, which this Open MPI lacks")),
        None => Ok(()),
    }
}

fn over_btls<'a>(node: Node<'a>, include: Option<&str>) -> Checked<Selection<'a>> {
    let allows = |btl| node.value("OMPI_MCA_btl").is_none_or(|all| admits(all, |it| it == btl));
    let may_use_rdma = [Link::Infiniband, Link::Roce].into_iter().any(|link| node.has_open(link))
        && ["openib", "uct", "ofi"].into_iter().any(allows);
    let data = match (may_use_rdma, allows("tcp")) {
        (true, _) => Data::Unknown,
        (false, true) => Data::Tcp,
        (false, false) => Data::Nothing,
    };
    let Some(include) = include else { return Ok(Selection::new(Vec::new(), data)) };
    let socket = |interface: &'a Interface| {
        let is_included = |address: &IpAddr| {
            let holds = |entry: &str| entry.parse::<IpNet>().is_ok_and(|it| it.contains(address));
            include.split(',').any(|entry| entry == interface.name || holds(entry))
        };
        Socket::first(interface, |address| address.is_ipv4() && is_included(address))
            .or_else(|| Socket::first(interface, is_included))
    };
    let interfaces = node.inventory.interfaces.iter().filter(|it| it.up && it.name != "lo");
    let sockets: Vec<_> = interfaces.filter_map(socket).collect();
    let is_cut_off = sockets.is_empty() && matches!(data, Data::Tcp);
    Ok(Selection::new(sockets, if is_cut_off { Data::Nothing } else { data }))
}
