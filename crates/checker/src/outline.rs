//! The plan's own statements about a node: its control address and its rails.

use railcheck_model::{Plan, RailPort, Transport};

use crate::{
    Checked, Data, Endpoint, Node, Selection, agreement::Agreement, require, selection::gid_at,
};

pub(crate) fn check<'a>(node: Node<'a>, plan: &Plan, agreement: &mut Agreement<'a>) -> Checked {
    if plan.transport == Transport::Local {
        require!(plan.nodes.len() == 1, "a plan for several nodes cannot be local");
        return Ok(());
    }
    let control = node.planned.control.as_ref().ok_or("it has no control address")?;
    let interface = node.inventory.interface(&control.interface);
    let socket = interface.and_then(|it| crate::Socket::first(it, |own| *own == control.address));
    let socket = socket.ok_or_else(|| {
        format!("its control address {} is not on {}", control.address, control.interface)
    })?;
    let (rails, expected) = (&node.planned.rails, plan.nodes[0].rails.len());
    require!(rails.len() == expected, "it has {} rails, and others have {expected}", rails.len());
    let mut endpoints: Vec<Endpoint<'a>> = Vec::with_capacity(expected);
    for rail in rails {
        let endpoint = endpoint(node, rail)?;
        let link = endpoint.port.link;
        require!(Some(link) == plan.transport.link(), "its rail {endpoint} is {}", link.title());
        endpoints.push(endpoint);
    }
    agreement.admit(node, &Selection::new(vec![socket], Data::rdma_or(endpoints, Data::Tcp)))
}

fn endpoint<'a>(node: Node<'a>, rail: &RailPort) -> Checked<Endpoint<'a>> {
    let mut ports = node.open_ports();
    let found = ports.find(|(device, port)| port.port == rail.port && device.name == rail.device);
    let (device, port) = found.ok_or_else(|| {
        format!("its rail {}:{} is not an active port that it can open", rail.device, rail.port)
    })?;
    let gid = rail.gid_index.and_then(|index| gid_at(port, index.into()));
    Ok(Endpoint { device, port, gid, pkey: None })
}
