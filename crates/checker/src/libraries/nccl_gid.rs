//! How NCCL chooses a RoCE GID. NVSHMEM does the same under names of its own.

use ipnet::IpNet;
use railcheck_model::{Gid, GidType, Port};

use super::nccl_names::number;
use crate::{Node, selection::gid_at};

/// The variables for the index, the address family, the RoCE version and the address range.
pub(super) type Variables = [&'static str; 4];

pub(super) enum GidRule {
    Index(i64),
    Search { is_ipv4: bool, kind: GidType, range: Option<IpNet> },
}

impl GidRule {
    pub(super) fn read(node: Node<'_>, variables: Variables, can_search: bool) -> Self {
        let [index, family, version, range] = variables;
        match number(node, index) {
            Some(index @ 0..) => return Self::Index(index),
            index if !can_search => return Self::Index(index.unwrap_or(0)),
            _ => {}
        }
        let is_ipv4 = node.value(family) != Some("AF_INET6");
        let kind = if number(node, version) == Some(1) { GidType::V1 } else { GidType::V2 };
        let range = node.value(range).and_then(|range| range.parse::<IpNet>().ok());
        Self::Search { is_ipv4, kind, range: range.filter(|it| it.addr().is_ipv4() == is_ipv4) }
    }

    /// A search starts from slot 0, which is never tested against the range, and stays there if
    /// nothing fits. An empty slot counts as IPv6.
    pub(super) fn pick<'a>(&self, port: &'a Port) -> Option<&'a Gid> {
        let (is_ipv4, kind, range) = match *self {
            Self::Index(index) => return gid_at(port, index),
            Self::Search { is_ipv4, kind, range } => (is_ipv4, kind, range),
        };
        let is_good = |gid: &&Gid| gid.kind == kind && !gid.gid.is_unicast_link_local();
        let start = gid_at(port, 0);
        let starts_in_family = start.is_some_and(|gid| gid.address().is_ipv4()) == is_ipv4;
        if starts_in_family && start.as_ref().is_some_and(is_good) {
            return start;
        }
        let candidates = port.gids.iter().filter(|gid| {
            let address = gid.address();
            gid.index > 0
                && address.is_ipv4() == is_ipv4
                && range.is_none_or(|range| range.contains(&address))
        });
        let best = candidates.min_by_key(|gid| (!is_good(gid), gid.index));
        best.filter(|gid| is_good(gid) || !starts_in_family).or(start)
    }
}
