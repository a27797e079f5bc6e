//! BytePS and ps-lite.

use std::net::IpAddr;

use railcheck_model::InterfaceKind;

use crate::{Checked, Data, Node, Selection, Socket, require};

pub(super) fn select(node: Node<'_>) -> Checked<Selection<'_>> {
    let socket = own_socket(node)?;
    let is_scheduler = node.value("DMLC_ROLE") == Some("scheduler");
    let root = if is_scheduler { node.own_socket("DMLC_PS_ROOT_URI") } else { Ok(None) };
    let data = match node.setting("DMLC_ENABLE_RDMA") {
        _ if node.value("DMLC_ENABLE_UCX") == Some("1") => Data::Unknown,
        None | Some("0" | "zmq") => Data::Tcp,
        Some("1") => over_rdma(node, socket, root?)?,
        Some(value @ ("" | "rdma")) => return Err(format!("DMLC_ENABLE_RDMA={value} is invalid")),
        // Older releases read any other word as 0.
        Some(_) => Data::Unknown,
    };
    let root = node.value("DMLC_PS_ROOT_URI").filter(|root| root.parse::<IpAddr>().is_ok());
    let shared = root.map(|root| ("the scheduler at", root));
    Ok(Selection { sockets: Vec::from_iter(socket), data, shared })
}

fn own_socket(node: Node<'_>) -> Checked<Option<Socket<'_>>> {
    if node.value("DMLC_NODE_HOST").is_some() {
        let socket = node.own_socket("DMLC_NODE_HOST")?;
        require!(socket.is_none_or(|it| it.address.is_ipv4()), "DMLC_NODE_HOST must be IPv4");
        return Ok(socket);
    }
    let prefix = node.value("DMLC_INTERFACE");
    let mut named = node.inventory.interfaces.iter().filter(|it| match prefix {
        Some(prefix) => it.name.starts_with(prefix),
        None => it.kind != InterfaceKind::Loopback,
    });
    Ok(named.find_map(|interface| Socket::first(interface, IpAddr::is_ipv4)))
}

fn over_rdma<'a>(
    node: Node<'a>,
    socket: Option<Socket<'a>>,
    root: Option<Socket<'a>>,
) -> Checked<Data<'a>> {
    let is_built = node.inventory.context.byteps.as_ref().is_none_or(|build| build.rdma);
    require!(is_built, "DMLC_ENABLE_RDMA=1 is fatal in a build without RDMA");
    let bind = |socket: Socket<'a>| match (node.endpoint_at(socket), socket.interface.kind) {
        (Some(endpoint), _) => Ok(Data::Rdma(vec![endpoint])),
        // An inventory does not say which port lies under these.
        (None, InterfaceKind::Ipoib | InterfaceKind::Bond) => Ok(Data::Unknown),
        (None, _) => Err(format!("RDMA is on, but {} is on no RDMA port", socket.address)),
    };
    root.map(bind).transpose()?;
    socket.map_or(Ok(Data::Unknown), bind)
}
