//! Keeps the address that the user typed for the job's head, if all nodes reach it.

use std::net::IpAddr;

use itertools::Itertools;
use railcheck_api::protocol::RouteToHead;
use railcheck_model::{
    Head, Inventory,
    probe::{End, Endpoint, Probe, TcpEndpoint},
};

use crate::{
    decide::{Node, Question, will_probe},
    probing::{Session, has_passed},
};

/// The head answers every probe of the pass, so a large job tests a sample.
const MOST_PROBES: usize = 64;

pub(super) fn endpoint(inventory: &Inventory, address: IpAddr) -> Option<End> {
    let mut interfaces = inventory.interfaces.iter().filter(|interface| interface.up);
    let interface =
        interfaces.find(|found| found.addresses.iter().any(|own| own.addr() == address))?;
    let endpoint = TcpEndpoint { interface: interface.name.clone(), address, mtu: interface.mtu };
    Some(End { node: inventory.node.clone(), endpoint: Endpoint::Tcp(endpoint) })
}

/// `routes` are those of `nodes`, of which the head is the first. Its own may be to loopback.
pub(super) async fn keep_named(
    head: &mut Head,
    nodes: &mut [Node],
    routes: &[Option<RouteToHead>],
    question: Question<'_>,
) {
    let named = routes.iter().skip(1).map(|route| route.map(|route| route.head)).all_equal_value();
    let Some(address) = named.ok().flatten().filter(|address| *address != head.address) else {
        return;
    };
    let Some(probes) = paths_to(address, nodes, routes) else { return };
    if will_probe(nodes, question.policy) {
        let step = probes.len().div_ceil(MOST_PROBES);
        let sample = probes.into_iter().step_by(step).collect();
        let mut session = Session::new(nodes, question.probe_timeout, question.deadline);
        if !session.pass(sample).await.iter().flat_map(|result| &result.seen).all(has_passed) {
            return;
        }
    }
    head.address = address;
}

/// None if the address is not the head's alone, as that of docker0 is not.
fn paths_to(address: IpAddr, nodes: &[Node], routes: &[Option<RouteToHead>]) -> Option<Vec<Probe>> {
    let target = endpoint(&nodes.first()?.inventory, address)?;
    let path = |(node, route): (&Node, &Option<RouteToHead>)| {
        let source = route.map(|route| route.source).filter(|source| *source != address)?;
        Some(Probe::between([endpoint(&node.inventory, source)?, target.clone()]))
    };
    nodes.iter().zip(routes).skip(1).map(path).collect()
}
