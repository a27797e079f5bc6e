//! NCCL's IP interfaces. It bootstraps on the first that matches, in the kernel's order, and its
//! socket transport sends on all of them.

use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;
use railcheck_model::{Code, Inventory, Severity};

use super::selects;
use crate::{
    ip::{Attachment, family_name},
    libraries::{Settings, Setup, inherited, sockets::loopback},
    note::Note,
};

const IFNAME: &str = "NCCL_SOCKET_IFNAME";
const FAMILY: &str = "NCCL_SOCKET_FAMILY";
const COMM_ID: &str = "NCCL_COMM_ID";
const MOST_INTERFACES: usize = 16;

/// The interfaces that a value selects: those with an IPv4 address first, as `getifaddrs` lists them.
/// NCCL ignores a value of one character.
fn selected<'a>(node: &'a Inventory, value: &str) -> Vec<&'a str> {
    let family = inherited(node, FAMILY);
    let families = [false, true]
        .into_iter()
        .filter(|&it| family.is_none_or(|family| family == family_name(it)));
    let having = |is_ipv6: bool| {
        node.interfaces
            .iter()
            .filter(move |it| it.addresses.iter().any(|it| it.addr().is_ipv6() == is_ipv6))
    };
    families
        .flat_map(having)
        .map(|it| it.name.as_str())
        .filter(|it| value.len() > 1 && selects(value, it, None))
        .unique()
        .collect()
}

pub(super) fn configure(setup: &mut Setup, carries_data: bool) {
    let job = setup.job;
    let wishes = setup.wishes(IFNAME, selected);
    if let Some(lanes) = setup.grant(&wishes) {
        lanes[0].iter().for_each(|it| setup.settings.set(it.node, FAMILY, it.family()));
        return check_comm_id(&mut setup.settings);
    }
    let first = setup.compromise(&wishes);
    let is_control = first.iter().zip(&setup.control.picks).all(|(a, b)| a.ip() == b.ip());
    let lanes = if carries_data && is_control {
        let is_allowed = |it: &Attachment| {
            wishes[it.node].as_ref().is_none_or(|wish| {
                wish.contains(&it.name()) || !wish.contains(&first[it.node].name())
            })
        };
        let rivals = setup
            .networks
            .fastest()
            .skip(1)
            .map(|it| &it.picks[..])
            .filter(|it| it.iter().all(is_allowed));
        with_one_first(
            setup,
            [&first[..]].into_iter().chain(rivals).take(MOST_INTERFACES).collect(),
        )
    } else {
        vec![&first[..]]
    };
    for node in job.all() {
        let names = lanes.iter().map(|lane| lane[node].name()).collect_vec();
        let would_have_worked = wishes[node].as_ref().is_some_and(|wish| {
            let strays = wish
                .iter()
                .any(|name| setup.networks.common.iter().all(|it| it.member(node, name).is_none()));
            if carries_data {
                !strays && names.iter().all(|it| wish.contains(it))
            } else {
                wish.first() == names.first()
            }
        });
        let severity = if would_have_worked { Severity::Info } else { Severity::Warning };
        let value = format!("={}", names.join(","));
        if wishes[node].as_ref() == Some(&names) {
            setup.settings.set_silently(node, IFNAME, value);
        } else {
            setup.settings.set_at(severity, node, IFNAME, value);
        }
        setup.settings.set(node, FAMILY, first[node].family());
    }
    setup.used_sockets.extend(lanes.into_iter().skip(1).map(<[_]>::to_vec));
    check_comm_id(&mut setup.settings);
}

/// The most of these networks among which the same one comes first on every node.
fn with_one_first<'l, 'a>(
    setup: &Setup,
    lanes: Vec<&'l [Attachment<'a>]>,
) -> Vec<&'l [Attachment<'a>]> {
    let place = |it: &Attachment| {
        setup.job.nodes[it.node]
            .interfaces
            .iter()
            .position(|other| std::ptr::eq(other, it.interface))
    };
    let led_by = |first: &&[Attachment]| {
        let follows = |lane: &&&[Attachment]| {
            lane.iter().zip(*first).all(|(own, first)| place(own) >= place(first))
        };
        lanes.iter().filter(follows).copied().collect_vec()
    };
    lanes.iter().rev().map(led_by).max_by_key(Vec::len).unwrap_or_default()
}

/// `NCCL_COMM_ID` picks the bootstrap interface by subnet, and fails where none is in it.
fn check_comm_id(settings: &mut Settings) {
    let job = settings.job;
    let root = |node: usize| {
        inherited(job.nodes[node], COMM_ID)
            .map(|it| it.parse::<SocketAddr>().ok().map(|it| it.ip()))
    };
    let is_near = |node: usize, root: IpAddr| {
        job.nodes[node].interfaces.iter().flat_map(|it| &it.addresses).any(|it| it.contains(&root))
    };
    let holders = job.those(|node| job.inherits(COMM_ID) && root(node).is_some());
    if holders.is_empty() {
        return;
    }
    let is_broken =
        holders.iter().any(|&node| root(node).flatten().is_some_and(|root| !is_near(node, root)));
    // A blank value is fatal, so one from a config file cannot be masked.
    if is_broken
        && holders
            .iter()
            .all(|&node| crate::libraries::settings::configured(job.nodes[node], COMM_ID).is_none())
    {
        holders.iter().for_each(|&node| settings.clear(Severity::Warning, node, COMM_ID, ""));
    } else {
        let message = format!(
            "{COMM_ID} is set on {}, so its subnet decides NCCL's bootstrap interface",
            job.who(&holders)
        );
        let note = Note::warning(
            Code::SettingsDiffer,
            holders,
            message,
            "remove it unless the program needs it",
        );
        settings.notes.push(note.at(if is_broken { Severity::Warning } else { Severity::Info }));
    }
}

pub(super) fn mend_alone(settings: &mut Settings) {
    let node = settings.job.nodes[0];
    if inherited(node, IFNAME)
        .is_some_and(|value| value.len() > 1 && selected(node, value).is_empty())
    {
        match loopback(node) {
            Some(name) => settings.set(0, IFNAME, format!("={name}")),
            None => settings.clear(Severity::Warning, 0, IFNAME, "^="),
        }
        if inherited(node, FAMILY).is_some() {
            settings.set(0, FAMILY, "AF_INET");
        }
    }
}
