//! How NCCL reads its lists of names and its numbers. NVSHMEM's bootstrap has the same code.

use std::net::IpAddr;

use railcheck_model::Interface;

use crate::{Checked, Node, Socket, require};

/// `[^][=]name[:port],...`. It filters, and never orders.
pub(super) struct Filter<'a> {
    excludes: bool,
    is_exact: bool,
    entries: Vec<(&'a str, Option<u8>)>,
}

impl<'a> Filter<'a> {
    /// Entries after the first `most` are dropped in silence.
    pub(super) fn new(value: &'a str, most: usize) -> Self {
        let rest = value.strip_prefix('^').unwrap_or(value);
        let names = rest.strip_prefix('=').unwrap_or(rest);
        let entry = |entry: &'a str| {
            let mut fields = entry.split(':');
            let name = fields.next().filter(|name| !name.is_empty())?;
            Some((name, fields.next().and_then(|port| port.parse().ok())))
        };
        Self {
            excludes: rest.len() < value.len(),
            is_exact: names.len() < rest.len(),
            entries: names.split(',').filter_map(entry).take(most).collect(),
        }
    }

    pub(super) fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    pub(super) fn admits(&self, name: &str, port: Option<u8>) -> bool {
        let matches = |(entry, entry_port): &(&str, Option<u8>)| {
            (if self.is_exact { name == *entry } else { name.starts_with(entry) })
                && entry_port.zip(port).is_none_or(|(wanted, port)| wanted == port)
        };
        (self.entries.is_empty() || self.entries.iter().any(matches)) != self.excludes
    }
}

/// An integer in C's notation. Anything else leaves the default in force.
pub(super) fn number(node: Node<'_>, variable: &str) -> Option<i64> {
    let text = node.value(variable)?.trim();
    match (text.strip_prefix("0x"), text.starts_with('0')) {
        (Some(digits), _) => i64::from_str_radix(digits, 16).ok(),
        (None, true) => i64::from_str_radix(text, 8).ok(),
        (None, false) => text.parse().ok(),
    }
}

const MOST_INTERFACES: usize = 16;

/// With no list, the first of these that matches anything.
const DEFAULT_LISTS: [&str; 5] = ["ib", "^docker,lo,virbr", "docker", "lo", "virbr"];

/// The interfaces that the list in `variable` selects, each with its first address of `family`.
pub(super) fn sockets<'a>(
    node: Node<'a>,
    variable: &str,
    family: Option<&str>,
    is_seen: impl Fn(&Interface) -> bool,
) -> Checked<Vec<Socket<'a>>> {
    let fits = |address: &IpAddr| match family {
        Some("AF_INET") => address.is_ipv4(),
        Some("AF_INET6") => address.is_ipv6(),
        _ => true,
    };
    let matching = |list: &str| {
        let filter = Filter::new(list, MOST_INTERFACES);
        let interfaces = node.inventory.interfaces.iter();
        let named = interfaces.filter(|it| filter.admits(&it.name, None) && is_seen(it));
        let mut sockets: Vec<_> = named.filter_map(|it| Socket::first(it, fits)).collect();
        // getifaddrs lists every IPv4 address before any IPv6 address.
        sockets.sort_by_key(|socket| socket.address.is_ipv6());
        sockets.truncate(MOST_INTERFACES);
        sockets
    };
    let Some(list) = node.setting(variable).filter(|list| list.len() > 1) else {
        let mut groups = DEFAULT_LISTS.into_iter().map(matching);
        return Ok(groups.find(|sockets| !sockets.is_empty()).unwrap_or_default());
    };
    let sockets = matching(list);
    require!(!sockets.is_empty(), "{variable}={list} matches no interface with a fitting address");
    Ok(sockets)
}
