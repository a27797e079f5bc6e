//! Whether one library's selections on all nodes can work together, and are what the plan claims.

use itertools::Itertools;
use railcheck_model::{GidType, Library, LibraryShare, Link};

use crate::{Checked, Data, Endpoint, Node, Selection, Socket, require};

pub(crate) fn check_claim(library: Library, claim: LibraryShare, got: &Selection<'_>) -> Checked {
    let claimed = claim.transport.title();
    let link = match &got.data {
        Data::Unknown => return Ok(()),
        Data::Nothing => return Err(format!("the plan claims {claimed}, but no device is left")),
        Data::Tcp => None,
        Data::Vendor(link) => Some(*link),
        Data::Rdma(endpoints) => {
            let mut links = endpoints.iter().map(|endpoint| endpoint.port.link);
            links.find(|link| Some(*link) != claim.transport.link()).or(claim.transport.link())
        }
    };
    let taken = link.map_or("TCP", Link::title);
    require!(link == claim.transport.link(), "the plan claims {claimed}, but it takes {taken}");
    if matches!(link, Some(Link::Infiniband | Link::Roce)) {
        let (rails, ports) = (claim.rails, got.endpoints());
        // These give a process one of the ports that they admit, so admitting more does no harm.
        let picks_one = matches!(library, Library::Libfabric | Library::IntelMpi);
        let holds = ports.len() == rails || (picks_one && ports.len() > rails);
        require!(holds, "the plan claims {rails} rails, but it takes {}", ports.iter().join(","));
    }
    Ok(())
}

/// What the first node chose, and its name.
#[derive(Debug)]
struct Precedent<'a, T>(Option<(T, &'a str)>);

impl<T> Default for Precedent<'_, T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'a, T: PartialEq> Precedent<'a, T> {
    fn follow(&mut self, node: Node<'a>, choice: T, describe: impl Fn(&T) -> String) -> Checked {
        match &self.0 {
            None => self.0 = Some((choice, &node.inventory.node)),
            Some((first, name)) => {
                let same = *first == choice;
                require!(same, "it takes {}, and {name} {}", describe(&choice), describe(first));
            }
        }
        Ok(())
    }
}

/// Holds each node to the first, so that the cost is linear in nodes.
#[derive(Debug, Default)]
pub(crate) struct Agreement<'a> {
    is_ipv4: Precedent<'a, bool>,
    shared: Precedent<'a, (&'static str, &'a str)>,
    gid_kinds: Precedent<'a, Vec<(GidType, bool)>>,
    partitions: Precedent<'a, Vec<u16>>,
    /// The positions and partitions in which a node is a limited member, with that node.
    limited: Vec<((usize, u16), &'a str)>,
}

impl<'a> Agreement<'a> {
    pub(crate) fn admit(&mut self, node: Node<'a>, selection: &Selection<'a>) -> Checked {
        let in_use = if matches!(selection.data, Data::Tcp) { usize::MAX } else { 1 };
        selection.sockets.iter().take(in_use).try_for_each(|socket| check_socket(node, socket))?;
        if let Some(first) = selection.sockets.first() {
            self.is_ipv4.follow(node, first.address.is_ipv4(), |it| family(*it).into())?;
        }
        if let Some(shared) = selection.shared {
            self.shared.follow(node, shared, |(what, value)| format!("{what} {value}"))?;
        }
        self.admit_gids(node, selection.endpoints())?;
        self.admit_partitions(node, selection.endpoints())
    }

    fn admit_gids(&mut self, node: Node<'a>, endpoints: &[Endpoint<'a>]) -> Checked {
        let mut kinds = Vec::new();
        for endpoint in endpoints.iter().filter(|it| it.port.link == Link::Roce) {
            let gid = endpoint.gid.ok_or_else(|| format!("{endpoint} takes an empty GID slot"))?;
            let (index, address) = (gid.index, gid.address());
            let is_routable = !gid.gid.is_unicast_link_local();
            require!(is_routable, "{endpoint} takes GID {index}, which is link-local");
            let is_own = node
                .inventory
                .interfaces
                .iter()
                .flat_map(|it| &it.addresses)
                .any(|it| it.addr() == address);
            require!(is_own, "{endpoint} takes GID {index}, but {address} is not its address");
            insert_sorted(&mut kinds, (gid.kind, address.is_ipv4()));
        }
        if kinds.is_empty() {
            return Ok(());
        }
        let name = |(kind, is_ipv4): &(GidType, bool)| format!("RoCE {kind} {}", family(*is_ipv4));
        self.gid_kinds.follow(node, kinds, |kinds| kinds.iter().map(name).join(" with "))
    }

    fn admit_partitions(&mut self, node: Node<'a>, endpoints: &[Endpoint<'a>]) -> Checked {
        let mut partitions = Vec::new();
        for (position, endpoint) in endpoints.iter().enumerate() {
            let Some(key) = endpoint.pkey else { continue };
            require!(key.partition() != 0, "{endpoint} takes an empty P_Key slot");
            insert_sorted(&mut partitions, key.partition());
            if !key.is_full_member() {
                let place = (position, key.partition());
                if let Some((_, other)) = self.limited.iter().find(|(it, _)| *it == place) {
                    return Err(format!("it and {other} are both limited members of {key}"));
                }
                self.limited.push((place, &node.inventory.node));
            }
        }
        if partitions.is_empty() {
            return Ok(());
        }
        let name = |partition: &u16| format!("partition {partition:#06x}");
        self.partitions.follow(node, partitions, |all| all.iter().map(name).join(" with "))
    }
}

fn check_socket(node: Node<'_>, Socket { interface, address }: &Socket<'_>) -> Checked {
    require!(interface.up, "it listens on {}, which is down", interface.name);
    let is_intended = node.planned.control.as_ref().is_some_and(|it| it.address == *address);
    require!(!address.is_loopback() || is_intended, "it gives its peers the address {address}");
    Ok(())
}

fn insert_sorted<T: Ord>(set: &mut Vec<T>, item: T) {
    if let Err(place) = set.binary_search(&item) {
        set.insert(place, item);
    }
}

fn family(is_ipv4: bool) -> &'static str {
    if is_ipv4 { "IPv4" } else { "IPv6" }
}
