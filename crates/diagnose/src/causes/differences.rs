//! Faults that show in what the hosts chose, with or without an error.

use std::net::IpAddr;

use itertools::Itertools;
use railcheck_model::{HostChoices, Library, Severity, Version, hostlist};

use super::{
    errors::owners,
    suspect::{Groups, Suspect},
    wording::{self, Wording},
};
use crate::{
    addresses::{are_unrelated, is_link_local, stays_on_host, subnet},
    log::{
        facts::{Error, Fact, NoRdma},
        hosts::{Host, Hosts, facts},
        nccl::MUST_AGREE,
    },
};

/// From here on, both ends of a connection take the smaller MTU.
const AGREES_ON_MTU: Version = Version(2, 30, 3);

pub(super) fn suspects(hosts: &Hosts) -> Vec<Suspect> {
    // A host that only ever worked alone owes its peers nothing.
    let is_alone = |host: &Host| host.job_size() == Some(1) && host.has_started();
    let peers = hosts.named().iter().filter(|host| !is_alone(host)).collect_vec();
    let mut found = transports(&peers);
    found.extend(fewer_ports(&peers));
    // Jobs live with the rest, so they count only if this one did not.
    if hosts.has_error(|_| true) || peers.iter().any(|host| host.starts > host.completions) {
        found.extend(local_bootstrap(hosts));
        found.extend(versions(&peers).into_iter().chain(plugins(&peers)));
        found.extend(MUST_AGREE.into_iter().filter_map(|variable| setting(&peers, variable)));
    }
    if hosts.has_error(|error| {
        matches!(
            error,
            Error::NoRdmaPath(_) | Error::BadGid(_) | Error::Unacknowledged(_) | Error::BadLength
        )
    }) {
        found.extend([empty_gids(&peers), ports_gone(&peers), mtus(&peers)].into_iter().flatten());
    }
    found
}

fn group<'a, T: std::hash::Hash + Eq>(
    hosts: &[&'a Host],
    value: impl Fn(&'a Host) -> Option<T>,
) -> Groups<'a, T> {
    Groups::of(hosts.iter().filter_map(|host| Some((value(host)?, host.name.as_str()))))
}

/// Blames the hosts that stand out, if any do.
fn odd_ones(wording: &Wording, groups: &Groups<'_, String>) -> Option<Suspect> {
    let evidence = || groups.evidence(String::clone);
    groups.differ().then(|| Suspect::new(wording, Severity::Warning, groups.odd(), evidence()))
}

/// Blames every host that has a value.
fn all_that_show(wording: &Wording, groups: &Groups<'_, String>) -> Option<Suspect> {
    let hosts = groups.0.iter().flat_map(|(_, hosts)| hosts).copied();
    let evidence = groups.evidence(String::clone);
    (!groups.0.is_empty()).then(|| Suspect::new(wording, Severity::Warning, hosts, evidence))
}

fn transports(peers: &[&Host]) -> Vec<Suspect> {
    let has_rdma = |host: &&&Host| {
        let networks = host.networks();
        !networks.is_empty() && !networks.contains(&"Socket")
    };
    let others = peers.iter().filter(has_rdma).map(|host| host.name.as_str()).collect_vec();
    let is_mixed = !others.is_empty();
    let why = |host: &Host| {
        let is_set = |name, test: fn(&str) -> bool| host.setting(name).filter(|own| test(own));
        let (wording, reason) = if let Some(value) = is_set("NCCL_IB_DISABLE", |own| own != "0") {
            (&wording::RDMA_TURNED_OFF, format!("NCCL_IB_DISABLE={value}"))
        } else if let Some(value) = is_set("NCCL_NET", |own| own.eq_ignore_ascii_case("socket")) {
            (&wording::RDMA_TURNED_OFF, format!("NCCL_NET={value}"))
        } else {
            match (host.why_no_rdma(), host.setting("NCCL_IB_HCA")) {
                // Devices that it cannot open are a fault even if every host is alike.
                (Some(NoRdma::CannotOpen), _) => {
                    return Some((&wording::CANNOT_OPEN, "Socket: a device did not open".into()));
                }
                (Some(NoRdma::NoLibibverbs), _) => (&wording::CANNOT_OPEN, "no libibverbs".into()),
                (_, Some(list)) => {
                    (&wording::SOCKETS_UNDER_A_LIST, format!("no port in NCCL_IB_HCA={list}"))
                }
                (Some(_), _) => (&wording::SOCKETS_AMONG_RDMA, "no active RDMA port".into()),
                (None, _) => (&wording::SOCKETS_AMONG_RDMA, "the log does not say why".into()),
            }
        };
        is_mixed.then(|| (wording, format!("Socket: {reason}")))
    };
    let on_sockets = peers.iter().filter(|host| host.networks() == ["Socket"]);
    let reasons =
        on_sockets.filter_map(|host| Some((why(host)?, host.name.as_str()))).collect_vec();
    let wordings = reasons.iter().map(|((wording, _), _)| *wording);
    let suspect = |wording: &Wording| {
        let own = || reasons.iter().filter(|((own, _), _)| *own == wording);
        let seen = own().map(|((_, reason), host)| (reason.as_str(), *host));
        let groups = Groups::of(seen.chain(others.iter().map(|host| ("RDMA", *host))));
        let severity = if is_mixed { Severity::Error } else { Severity::Warning };
        let evidence = groups.evidence(ToString::to_string);
        Suspect::new(wording, severity, own().map(|(_, host)| *host), evidence)
    };
    wordings.unique_by(|own| (own.message, own.could_also_be)).map(suspect).collect()
}

/// A few hosts with a port to spare are no fault.
fn fewer_ports(peers: &[&Host]) -> Option<Suspect> {
    let counts = group(peers, |host| Some(host.ports().len()).filter(|count| *count > 0));
    let usual = counts.0.iter().max_by_key(|(count, hosts)| (hosts.len(), *count))?.0;
    let short = counts.0.iter().filter(|(count, _)| *count < usual);
    let short = short.flat_map(|(_, hosts)| hosts).copied().collect_vec();
    let lists = || {
        group(peers, |host| {
            let names = host.ports().iter().map(|port| port.name.trim_end_matches(":1"));
            Some(hostlist::brief(names)).filter(|_| !host.ports().is_empty())
        })
    };
    (!short.is_empty()).then(|| {
        let evidence = lists().evidence(|list| format!("has {list}"));
        Suspect::new(&wording::FEWER_PORTS, Severity::Warning, short, evidence)
    })
}

fn local_bootstrap(hosts: &Hosts) -> Option<Suspect> {
    let owners = owners(hosts);
    let has_met = hosts.named().iter().any(|host| host.job_size() > Some(1));
    let unmet = hosts.named().iter().filter(|host| !has_met && !host.has_started());
    let groups = group(&unmet.collect_vec(), |host| {
        let socket = host.bootstrap().filter(|_| hosts.named().len() > 1)?;
        (stays_on_host(socket.address) || owners[&socket.address].len() > 1)
            .then(|| format!("{} {}", socket.interface, socket.address))
    });
    all_that_show(&wording::LOCAL_BOOTSTRAP, &groups)
}

fn version(host: &Host) -> Option<Version> {
    facts!(host, Fact::Version(Library::Nccl, version) => *version).max()
}

fn versions(peers: &[&Host]) -> Option<Suspect> {
    odd_ones(&wording::VERSIONS_DIFFER, &group(peers, |host| Some(version(host)?.to_string())))
}

fn plugins(peers: &[&Host]) -> Option<Suspect> {
    let plugin = |host: &Host| {
        let mut named = facts!(host, Fact::Network(name) => name);
        named.find(|name| *name != "Socket").map(ToString::to_string)
    };
    odd_ones(&wording::PLUGINS_DIFFER, &group(peers, plugin))
}

/// A host that shows no value may just not have got as far as reading it.
fn setting(peers: &[&Host], variable: &str) -> Option<Suspect> {
    let value =
        |host: &Host| Some(format!("{variable}={}", host.setting(variable)?.to_uppercase()));
    odd_ones(&wording::SETTINGS_DIFFER, &group(peers, value))
}

fn empty_gids(peers: &[&Host]) -> Option<Suspect> {
    let empty = |host: &Host| {
        let (index, _) =
            host.connections().filter_map(|own| own.gid).find(|own| own.1.is_unspecified())?;
        let is_set = host.setting("NCCL_IB_GID_INDEX").is_some_and(|own| *own == index.to_string());
        Some(format!("GID {index} is empty{}", if is_set { " (NCCL_IB_GID_INDEX)" } else { "" }))
    };
    all_that_show(&wording::EMPTY_GID, &group(peers, empty))
}

fn ports_gone(peers: &[&Host]) -> Option<Suspect> {
    let port = |host: &Host| facts!(host, Fact::PortWentDown(port) => port.to_string()).next();
    all_that_show(&wording::PORT_WENT_DOWN, &group(peers, port))
}

fn mtus(peers: &[&Host]) -> Option<Suspect> {
    let smallest = |host: &Host| {
        let mtu = host.connections().map(|connection| connection.mtu).min()?;
        (version(host) < Some(AGREES_ON_MTU)).then(|| format!("RDMA MTU {mtu}"))
    };
    odd_ones(&wording::MTUS_DIFFER, &group(peers, smallest))
}

/// Hosts whose ports are in the usual subnets, in another order. It takes all of their GIDs.
pub(super) fn crossed(hosts: &[HostChoices]) -> Option<Suspect> {
    let order = |host: &HostChoices| {
        let rails = host.devices.iter().filter(|device| device.gid_index.is_some());
        let addresses: Vec<IpAddr> = rails.map(|device| device.address).collect::<Option<_>>()?;
        let is_one_fabric =
            addresses.iter().all(|own| !is_link_local(*own) && !are_unrelated(*own, addresses[0]));
        let subnets = addresses.into_iter().map(subnet).collect_vec();
        (is_one_fabric && subnets.len() > 1 && subnets.iter().all_unique()).then_some(subnets)
    };
    let mut groups = Groups::of(hosts.iter().filter_map(|host| Some((order(host)?, &*host.name))));
    let usual = groups.0.first()?.0.iter().copied().sorted().collect_vec();
    groups.0.retain(|(subnets, _)| subnets.iter().sorted().eq(&usual));
    groups.differ().then(|| {
        let evidence = groups.evidence(|subnets| subnets.iter().join(", "));
        Suspect::new(&wording::CROSSED, Severity::Warning, groups.odd(), evidence)
    })
}
