//! By which interface a node sends to a range of addresses.

use std::{cmp::Reverse, net::IpAddr};

use ipnet::IpNet;
use railcheck_model::Inventory;

use super::Attachment;

/// An address as a number, for sorting and ranges.
pub(super) fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// An inclusive range of addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span(pub(super) u128, pub(super) u128);

impl Span {
    pub(super) const EVERYTHING: Self = Self(0, u128::MAX);

    pub(super) fn of(network: &IpNet) -> Self {
        let host_bits = u32::from(network.max_prefix_len() - network.prefix_len());
        let hosts = u128::MAX.checked_shr(128 - host_bits).unwrap_or(0);
        let address = number(network.addr());
        Self(address & !hosts, address | hosts)
    }

    pub(super) fn at(address: IpAddr) -> Self {
        Self(number(address), number(address))
    }

    fn holds(self, other: Self) -> bool {
        self.0 <= other.0 && other.1 <= self.1
    }

    fn overlaps(self, other: Self) -> bool {
        self.0 <= other.1 && other.0 <= self.1
    }
}

struct Entry<'a> {
    to: Span,
    interface: &'a str,
    metric: u32,
}

/// A node's routes as seen from one of its addresses.
pub(super) struct Table<'a> {
    own: &'a str,
    entries: Vec<Entry<'a>>,
}

impl<'a> Table<'a> {
    /// The routes that bear on `within`. Source rules apply to RoCE, which binds its address, and
    /// not to the libraries' TCP sockets, which do not.
    pub(super) fn new(
        node: &'a Inventory,
        from: &Attachment<'a>,
        by_source: bool,
        within: Span,
    ) -> Self {
        let source = from.ip();
        let entry = |to: &IpNet, interface: &'a str, metric| {
            let is_family = to.addr().is_ipv4() == source.is_ipv4();
            let to = Span::of(to);
            (is_family && to.overlaps(within)).then_some(Entry { to, interface, metric })
        };
        let listed = |wanted: fn(Option<&IpNet>, IpAddr) -> bool| {
            let routes = node.routes.iter().filter(move |it| wanted(it.from.as_ref(), source));
            routes.filter_map(|it| entry(&it.to, &it.interface, it.metric))
        };
        let mut entries: Vec<_> = listed(|from, _| from.is_none()).collect();
        let count = entries.len();
        for interface in node.interfaces.iter().filter(|it| it.up) {
            for implied in interface.addresses.iter().filter_map(|it| entry(it, &interface.name, 0))
            {
                if !entries[..count]
                    .iter()
                    .any(|it| (it.to, it.interface) == (implied.to, implied.interface))
                {
                    entries.push(implied);
                }
            }
        }
        if by_source {
            let ruled: Vec<_> =
                listed(|from, source| from.is_some_and(|it| it.contains(&source))).collect();
            entries.retain(|main| !ruled.iter().any(|it| it.to.holds(main.to)));
            entries.extend(ruled);
        }
        Self { own: from.name(), entries }
    }

    /// Takes a subnet to be reached by its own interface, whatever the routes say.
    pub(super) fn trusting(mut self, subnet: &IpNet) -> Self {
        let to = Span::of(subnet);
        self.entries.retain(|it| !to.holds(it.to));
        self.entries.push(Entry { to, interface: self.own, metric: 0 });
        self
    }

    /// Cuts `within` into stretches, each with its way out, if it has one.
    pub(super) fn exits(mut self, within: Span) -> Vec<(Span, Option<&'a str>)> {
        // Of equal routes ours counts, since a multipath route uses them all.
        let own = self.own;
        self.entries.sort_unstable_by_key(|it| {
            (it.to.0, Reverse(it.to.1), it.metric, it.interface != own, it.interface)
        });
        self.entries.dedup_by_key(|it| it.to);

        // Prefixes nest, so the innermost open one is the best route.
        let mut stretches = Vec::new();
        let mut open: Vec<&Entry> = Vec::new();
        let mut waiting = self.entries.iter().peekable();
        let mut at = within.0;
        loop {
            open.extend(std::iter::from_fn(|| waiting.next_if(|it| it.to.0 <= at)));
            while open.pop_if(|it| it.to.1 < at).is_some() {}
            let ends = [open.last().map(|it| it.to.1), waiting.peek().map(|it| it.to.0 - 1)];
            let last = ends.into_iter().flatten().fold(within.1, u128::min);
            stretches.push((Span(at, last), open.last().map(|it| it.interface)));
            if last == within.1 {
                return stretches;
            }
            at = last + 1;
        }
    }
}
