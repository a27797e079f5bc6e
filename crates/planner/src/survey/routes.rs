//! Where one node's routes lead.

use std::{cmp::Reverse, net::IpAddr};

use ipnet::IpNet;
use itertools::Itertools;
use railcheck_libraries::Socket;
use railcheck_model::Inventory;
use smallvec::SmallVec;

use super::span::{Span, is_ipv6_link_local};

/// One address of one node.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Attachment {
    pub(crate) node: usize,
    pub(crate) socket: Socket,
    pub(crate) address: IpNet,
}

impl Attachment {
    pub(crate) fn ip(&self) -> IpAddr {
        self.address.addr()
    }
}

/// Some of one node's addresses, in rising order of their sockets.
pub(super) type Addresses = Box<[(Socket, IpNet)]>;

/// Those of all nodes, in node order.
pub(super) fn attach<'a>(all: impl Iterator<Item = &'a Addresses> + Clone) -> Vec<Attachment> {
    let mut attachments = Vec::with_capacity(all.clone().map(|own| own.len()).sum());
    for (node, own) in all.enumerate() {
        attachments.extend(own.iter().map(|&(socket, address)| Attachment {
            node,
            socket,
            address,
        }));
    }
    attachments
}

/// Finds a node's interfaces by name.
pub(super) struct InterfaceNames<'a> {
    pub(super) node: &'a Inventory,
    /// By length first, which spares most comparisons of text.
    sorted: SmallVec<[((usize, &'a str), usize); 16]>,
}

impl<'a> InterfaceNames<'a> {
    pub(super) fn of(node: &'a Inventory) -> Self {
        let names = node.interfaces.iter().map(|own| (own.name.len(), own.name.as_str()));
        let mut sorted: SmallVec<_> = names.zip(0..).collect();
        sorted.sort_unstable();
        Self { node, sorted }
    }

    pub(super) fn place(&self, name: &str) -> Option<usize> {
        let found = self.sorted.binary_search_by_key(&(name.len(), name), |own| own.0);
        found.ok().map(|at| self.sorted[at].1)
    }
}

/// Which routes count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Routing {
    /// The libraries' TCP sockets are unbound, so they leave by the main table's best route.
    Best,
    /// Any in the main table. TCP then leaves by another interface, and may well arrive.
    Any,
    /// RoCE leaves by its GID's own interface, so any route there counts, and source rules too.
    Bound,
}

#[derive(Debug, Clone, Copy)]
struct Route {
    to: Span,
    from: Option<IpNet>,
    interface: usize,
    metric: u32,
    is_ipv4: bool,
    is_default: bool,
}

impl Route {
    fn new(to: &IpNet, interface: usize) -> Self {
        let (is_ipv4, is_default) = (to.addr().is_ipv4(), to.prefix_len() == 0);
        Self { to: Span::of(to), from: None, interface, metric: 0, is_ipv4, is_default }
    }
}

pub(super) type Spans = SmallVec<[Span; 4]>;

/// A node's routes, listed and implied.
#[derive(Debug)]
pub(super) struct Routes {
    /// By interface.
    routes: Vec<Route>,
    /// No route by one interface reaches into that of another, default routes apart.
    is_plain: bool,
    /// Whether [`Routing::Any`] can reach more than [`Routing::Best`].
    pub(super) has_rivals: bool,
}

impl Routes {
    pub(super) fn of(node: &Inventory, names: &InterfaceNames<'_>) -> Self {
        let mut routes = Vec::with_capacity(node.routes.len() + node.interfaces.len());
        routes.extend(node.routes.iter().filter_map(|route| {
            let plain = Route::new(&route.to, names.place(&route.interface)?);
            Some(Route { from: route.from, metric: route.metric, ..plain })
        }));
        let has_route = |net: &&IpNet| !is_ipv6_link_local(net.addr()) && !net.addr().is_loopback();
        for (place, interface) in node.interfaces.iter().enumerate().filter(|(_, own)| own.up) {
            let subnets = interface.addresses.iter().filter(has_route);
            routes.extend(subnets.map(|subnet| Route::new(subnet, place)));
        }
        // The sort is stable, so a subnet's listed route, with its metric, hides the implied one.
        routes.sort_by_key(|route| (route.interface, route.to, route.from));
        routes.dedup_by_key(|route| (route.interface, route.to, route.from));
        let is_plain = are_plain(&routes);
        let defaults = routes.iter().filter(|route| route.is_default && route.from.is_none());
        let has_rivals = !is_plain || !defaults.map(|route| route.interface).all_equal();
        Self { routes, is_plain, has_rivals }
    }

    fn by(&self, interface: usize) -> &[Route] {
        let rest = &self.routes[self.routes.partition_point(|route| route.interface < interface)..];
        &rest[..rest.partition_point(|route| route.interface == interface)]
    }

    pub(super) fn has_default(&self, interface: usize) -> bool {
        self.by(interface).iter().any(|route| route.is_default && route.from.is_none())
    }

    pub(super) fn has_source_rule(&self, interface: usize) -> bool {
        self.by(interface).iter().any(|route| route.from.is_some())
    }

    /// The addresses `within` that an attachment reaches by its own interface, in rising order.
    /// Its own subnet always counts.
    pub(super) fn reach(&self, from: &Attachment, routing: Routing, within: Span) -> Spans {
        let (source, interface) = (from.ip(), from.socket.interface);
        let own = self.by(interface).iter().filter(|route| {
            let is_ruled = |rule: IpNet| routing == Routing::Bound && rule.contains(&source);
            route.is_ipv4 == source.is_ipv4()
                && route.to.overlaps(within)
                && route.from.is_none_or(is_ruled)
        });
        let is_contested = |route: &Route| route.is_default || !self.is_plain;
        let mut spans: Spans = if routing == Routing::Best && own.clone().any(is_contested) {
            let exits = self.exits(from, within).into_iter();
            exits.filter(|(_, exit)| *exit == Some(interface)).map(|(span, _)| span).collect()
        } else {
            own.map(|route| route.to).collect()
        };
        spans.push(Span::of(&from.address));
        spans.retain(|span| span.overlaps(within));
        spans.sort_unstable();
        let merged = spans.into_iter().coalesce(|low, high| match low.overlaps(high) {
            true => Ok(Span(low.0, low.1.max(high.1))),
            false => Err((low, high)),
        });
        merged.map(|span| Span(span.0.max(within.0), span.1.min(within.1))).collect()
    }

    /// Whether the best route to all of `within` is certain to leave by the attachment's interface.
    pub(super) fn is_direct(&self, from: &Attachment, within: Span) -> bool {
        let covers =
            |route: &Route| !route.is_default && route.from.is_none() && route.to.holds(within);
        // Its own subnet is one of the routes, and spares a look at the others.
        self.is_plain
            && (covers(&Route::new(&from.address, from.socket.interface))
                || self.by(from.socket.interface).iter().any(covers))
    }

    /// Cuts `within` into stretches, each with the interface of its best route, if it has one.
    pub(super) fn exits(&self, from: &Attachment, within: Span) -> Vec<(Span, Option<usize>)> {
        let bears_on_it = |route: &&Route| {
            route.from.is_none()
                && route.is_ipv4 == from.ip().is_ipv4()
                && route.to.overlaps(within)
        };
        let mut routes: SmallVec<[&Route; 16]> = self.routes.iter().filter(bears_on_it).collect();
        // Of equal routes the attachment's counts, since a multipath route uses them all.
        routes.sort_unstable_by_key(|route| {
            let is_other = route.interface != from.socket.interface;
            (route.to.0, Reverse(route.to.1), route.metric, is_other, route.interface)
        });
        routes.dedup_by_key(|route| route.to);

        // Prefixes nest, so the innermost open one is the best route.
        let mut stretches = Vec::new();
        let mut open: SmallVec<[&Route; 4]> = SmallVec::new();
        let mut waiting = routes.into_iter().peekable();
        let mut at = within.0;
        loop {
            open.extend(std::iter::from_fn(|| waiting.next_if(|route| route.to.0 <= at)));
            open.retain(|route| route.to.1 >= at);
            let next = waiting.peek().map(|route| route.to.0 - 1);
            let ends = [open.last().map(|route| route.to.1), next];
            let last = ends.into_iter().flatten().fold(within.1, u128::min);
            stretches.push((Span(at, last), open.last().map(|route| route.interface)));
            if last == within.1 {
                return stretches;
            }
            at = last + 1;
        }
    }
}

fn are_plain(routes: &[Route]) -> bool {
    let specific = routes.iter().filter(|route| !route.is_default && route.from.is_none());
    let mut specific: SmallVec<[&Route; 16]> = specific.collect();
    specific.sort_unstable_by_key(|route| (route.to.0, Reverse(route.to.1)));
    let mut outermost: Option<&Route> = None;
    specific.into_iter().all(|route| match outermost.filter(|outer| outer.to.holds(route.to)) {
        Some(outer) => outer.interface == route.interface,
        None => {
            outermost = Some(route);
            true
        }
    })
}
