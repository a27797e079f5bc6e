//! UCX. A transport or device that it lacks is only a warning to it, so a wrong setting shows
//! at the first remote peer rather than at start-up.

mod addressing;
mod tls;

pub(super) use addressing::{GID_VARIABLES, gid_asked_for, partition_asked_for, routes_by_subnet};
use itertools::Itertools;
use railcheck_model::{
    Code, Context, InterfaceKind, Inventory, Library, LibraryShare, Severity, Version,
};

use self::tls::Need;
use super::{
    Module, Releases, Settings, Setup, TCP,
    devices::{DeviceList, open_ports, port_list},
    inherited,
    settings::{negation, raw},
};
use crate::{fabric::Rail, job::Job, note::Note, tally};

pub(super) const DEVICES: DeviceList = DeviceList {
    variable: "UCX_NET_DEVICES",
    selects: |list, device, port| {
        let (is_inverted, names) = negation(list);
        let is_named = |it: &str| {
            it.rsplit_once(':')
                .map_or(it == device, |it| it.0 == device && it.1.parse() == Ok(port))
        };
        list == "all" || names.split(',').any(is_named) != is_inverted
    },
};
const MOST_DEVICES: usize = 63;
const SKIPS_BRIDGES_SINCE: Version = Version(1, 16, 0);

pub(super) struct Ucx;

fn releases(job: &Job) -> Releases {
    Releases::of(job, Library::Ucx, |it| Some(it.ucx.as_ref()?.version))
}

fn listed_devices(node: &Inventory) -> Option<impl Iterator<Item = &str> + Clone> {
    inherited(node, DEVICES.variable)
        .filter(|it| *it != "all" && !it.starts_with('^'))
        .map(|it| it.split(','))
}

/// An IPoIB name gets TCP over IPoIB, but whoever writes one with RDMA allowed means InfiniBand.
fn is_turned_off(node: &Inventory) -> bool {
    let is_plain_interface =
        |name: &str| node.interface(name).is_some_and(|it| it.kind != InterfaceKind::Ipoib);
    !tls::allows_verbs(node)
        || tls::allows_tcp(node)
            && listed_devices(node).is_some_and(|mut it| it.all(is_plain_interface))
}

impl Module for Ucx {
    fn library(&self) -> Library {
        Library::Ucx
    }

    fn prefixes(&self) -> &'static [&'static str] {
        &["UCX_"]
    }

    fn is_found(&self, context: &Context) -> bool {
        context.ucx.is_some()
    }

    fn wants_rdma(&self, job: &Job) -> bool {
        !job.nodes.iter().all(|it| is_turned_off(it))
    }

    fn device_list(&self) -> Option<&'static DeviceList> {
        Some(&DEVICES)
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare {
        let job = setup.job;
        let fabric = setup.fabric().filter(|it| it.is_verbs() && self.wants_rdma(job));
        let lacking = job.those(|node| fabric.is_some() && !tls::has_verbs(job.nodes[node]));
        if !lacking.is_empty() {
            setup.note(lacks_verbs(job, lacking, "so UCX uses TCP although the ports work"));
            return use_tcp(setup);
        }
        fabric.and_then(|_| use_verbs(setup)).unwrap_or_else(|| use_tcp(setup))
    }

    fn mend_alone(&self, settings: &mut Settings) {
        let (job, node) = (settings.job, settings.job.nodes[0]);
        let has_verbs = tls::has_verbs(node);
        let exists = |name: &&str| {
            node.interface(name).is_some()
                || has_verbs
                    && open_ports(node)
                        .any(|(device, port)| (DEVICES.selects)(name, &device.name, port.port))
        };
        let listed = listed_devices(node).map(Itertools::collect_vec).unwrap_or_default();
        let asks_for_verbs = tls::names_verbs(node) || listed.iter().any(|it| it.contains(':'));
        if asks_for_verbs && !has_verbs && node.context.ucx.as_ref().is_some_and(|it| !it.verbs) {
            settings.notes.push(lacks_verbs(job, vec![0], "but its settings ask for RDMA"));
        }
        if !listed.is_empty() && !listed.iter().any(exists) {
            settings.clear(Severity::Warning, 0, DEVICES.variable, "all");
        }
        if tls::names_verbs(node) && !has_verbs {
            tls::settle(settings, Need::Tcp, false);
        }
    }
}

fn lacks_verbs(job: &Job, nodes: Vec<usize>, consequence: &str) -> Note {
    let message = format!("{} a UCX built without verbs, {consequence}", job.who(&nodes).has());
    let remedy = "install a UCX with its InfiniBand module (libuct_ib.so), or rebuild it with --with-verbs after installing \
                  libibverbs-dev and librdmacm-dev; `ucx_info -d` must then list rc_verbs";
    let build = |node: usize| {
        job.nodes[node].context.ucx.as_ref().map_or_else(String::new, |it| {
            let path = it.path.as_ref().map(|it| format!(" at {it}")).unwrap_or_default();
            let offers = if it.transports.is_empty() {
                "no RDMA transport".into()
            } else {
                format!("only {}", it.transports.join(", "))
            };
            format!("UCX {}{path} offers {offers}", it.version)
        })
    };
    Note::warning(Code::LibraryLacksRdma, nodes, message, remedy).seen_on_each(job, build).costly()
}

fn allow_bridges(setup: &mut Setup) {
    let is_old = releases(setup.job).all_before(SKIPS_BRIDGES_SINCE);
    for node in setup.job.all().filter(|_| !is_old) {
        let mut names =
            setup.settings.effective(node, DEVICES.variable).unwrap_or_default().split(',');
        if names.any(|name| {
            setup.job.nodes[node].interface(name).is_some_and(|it| it.kind == InterfaceKind::Bridge)
        }) {
            setup.settings.set(node, "UCX_TCP_BRIDGE_ENABLE", "y");
        }
    }
}

fn use_tcp(setup: &mut Setup) -> LibraryShare {
    let everywhere =
        setup.job.those(|node| raw(setup.job.nodes[node], DEVICES.variable) == Some("all"));
    let mut wishes = setup.wishes(DEVICES.variable, |_, list| list.split(',').collect());
    everywhere.iter().for_each(|&node| wishes[node] = None);
    if setup.grant(&wishes).is_none() {
        for it in setup.compromise(&wishes) {
            let severity =
                if wishes[it.node].is_some() { Severity::Warning } else { Severity::Info };
            setup.settings.set_at(severity, it.node, DEVICES.variable, it.name());
        }
    }
    allow_bridges(setup);
    tls::settle(&mut setup.settings, Need::Tcp, false);
    TCP
}

/// `None` if this UCX cannot use the plan's fabric at all.
fn use_verbs(setup: &mut Setup) -> Option<LibraryShare> {
    let job = setup.job;
    let (fabric, rails) = DEVICES.narrow(setup);
    let mut rails = addressing::settle(setup, fabric, rails)?;
    rails.truncate(MOST_DEVICES);

    let odd = tally::odd_ones(job.nodes.iter().map(|it| is_turned_off(it)).enumerate());
    if !odd.is_empty() {
        setup.settings.report_difference(
            odd,
            &[tls::TLS, DEVICES.variable],
            "RDMA is now on for all nodes",
        );
    }
    list_ports(setup, &rails);
    allow_bridges(setup);
    tls::settle_dc(&mut setup.settings, &rails);
    Some(setup.take(fabric, rails.len()))
}

/// Names the ports, and one interface so that UCX's TCP keeps a device, unless the user's own
/// lists already work.
fn list_ports<'a>(setup: &mut Setup<'_, 'a>, rails: &[Rail<'a>]) {
    let job = setup.job;
    let mut wishes = setup.wishes(DEVICES.variable, |node, list| {
        list.split(',').filter(|it| node.interface(it).is_some()).collect()
    });
    let is_exact = |node: usize| {
        let ports =
            listed_devices(job.nodes[node]).map(|it| it.filter(|it| it.contains(':')).count());
        let interfaces = wishes[node].as_ref().map_or(0, Vec::len);
        ports == Some(rails.len())
            && listed_devices(job.nodes[node])
                .is_some_and(|it| it.count() == rails.len() + interfaces)
    };
    let corrections =
        job.all().map(|node| DEVICES.correction(job.nodes[node], node, rails)).collect_vec();
    if corrections.iter().all(Option::is_none) && job.all().all(is_exact) {
        let has_no_interface = wishes.iter().flatten().all(Vec::is_empty);
        if has_no_interface || setup.grant(&wishes).is_some() {
            return;
        }
    }
    wishes.iter_mut().for_each(|wish| drop(wish.take_if(|it| it.is_empty())));
    for it in setup.compromise(&wishes) {
        let is_wrong = wishes[it.node].as_ref().is_some_and(|wish| wish != &[it.name()]);
        let is_all = inherited(job.nodes[it.node], DEVICES.variable) == Some("all");
        let severity = corrections[it.node].filter(|_| !is_all).unwrap_or(Severity::Info);
        let value = format!("{},{}", port_list(rails, it.node), it.name());
        setup.settings.set_at(
            if is_wrong { Severity::Warning } else { severity },
            it.node,
            DEVICES.variable,
            value,
        );
    }
}
