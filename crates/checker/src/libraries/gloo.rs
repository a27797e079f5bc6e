//! Gloo, as PyTorch sets it up.

use crate::{Checked, Data, Node, Selection, Socket};

pub(super) fn select(node: Node<'_>) -> Checked<Selection<'_>> {
    let Some(list) = node.setting("GLOO_SOCKET_IFNAME").filter(|list| list.len() > 1) else {
        let addresses = node.inventory.context.hostname_addresses.iter().flatten();
        let bindable = addresses.filter_map(|address| {
            let lo = node.inventory.interface("lo").filter(|_| address.is_loopback());
            let looped = lo.map(|interface| Socket { interface, address: *address });
            looped.or_else(|| node.socket_at(*address))
        });
        return Ok(Selection::new(bindable.take(1).collect(), Data::Tcp));
    };
    let socket = |name: &str| {
        let socket = node.inventory.interface(name).and_then(|it| Socket::first(it, |_| true));
        socket.ok_or_else(|| format!("GLOO_SOCKET_IFNAME names {name}, which has no address"))
    };
    let sockets: Vec<_> = list.split(',').map(socket).collect::<Checked<_>>()?;
    // Collectives rotate over the interfaces, so all ranks need as many.
    let count = ["one", "two", "three", "four"].get(sockets.len() - 1).unwrap_or(&"over four");
    Ok(Selection { sockets, data: Data::Tcp, shared: Some(("an interface count of", count)) })
}
