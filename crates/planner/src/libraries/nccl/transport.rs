//! Which of its transports NCCL starts: a plugin, `IB` or `Socket`. Each rank takes the first
//! that has a device, and ranks never compare the result. Forcing one bypasses a vendor's plugin,
//! so it is done only where nodes would differ or take an RDMA that does not work.

use itertools::Itertools;
use railcheck_model::{Code, Inventory, LibraryShare, Severity, Transport};

use super::is_seen;
use crate::{
    fabric::Fabric,
    libraries::{
        Settings, Setup, TCP,
        devices::{is_verbs, open_ports},
        inherited,
        settings::{configured, number, raw},
    },
    note::Note,
    tally,
};

const NET: &str = "NCCL_NET";
const PLUGIN: &str = "NCCL_NET_PLUGIN";
const DISABLE: &str = "NCCL_IB_DISABLE";
const SWITCHES: [&str; 4] = [DISABLE, NET, PLUGIN, "NCCL_IBEXT_DISABLE"];

fn installed_plugin(node: &Inventory) -> Option<&str> {
    node.context.nccl.as_ref()?.plugin.as_deref()
}

fn demands(node: &Inventory, transport: &str) -> bool {
    inherited(node, NET).is_some_and(|it| it.eq_ignore_ascii_case(transport))
}

fn is_set(node: &Inventory, switch: &str) -> bool {
    number(node, switch).is_some_and(|it| it != 0)
}

fn bars_plugins(node: &Inventory) -> bool {
    demands(node, "IB") || demands(node, "Socket") || inherited(node, PLUGIN) == Some("none")
}

/// The plugin that would be used under the inherited settings.
pub(super) fn plugin(node: &Inventory) -> Option<&str> {
    plugin_once_on(node).filter(|_| !demands(node, "Socket"))
}

/// As [`plugin`], once [`turn_on`] has taken away a demand for sockets.
fn plugin_once_on(node: &Inventory) -> Option<&str> {
    let is_barred = || demands(node, "IB") || inherited(node, PLUGIN) == Some("none");
    let is_disabled = |name: &&str| name.starts_with("IBext") && is_set(node, "NCCL_IBEXT_DISABLE");
    installed_plugin(node).filter(|it| !is_barred() && !is_disabled(it))
}

/// `NCCL_IB_DISABLE` binds only the built-in transport.
pub(super) fn is_turned_off(node: &Inventory) -> bool {
    demands(node, "Socket") || is_set(node, DISABLE) && plugin(node).is_none()
}

/// Whether the inherited `NCCL_NET` names something that is not there.
fn has_impossible_demand(node: &Inventory) -> bool {
    let names_a_plugin =
        raw(node, NET).is_some() && !demands(node, "IB") && !demands(node, "Socket");
    let has_none = is_seen(node) && plugin(node).is_none() || bars_plugins(node);
    raw(node, NET) == Some("") || names_a_plugin && has_none
}

pub(super) fn stay_off(setup: &mut Setup) -> LibraryShare {
    for node in setup.job.those(|node| {
        demands(setup.job.nodes[node], "IB") || has_impossible_demand(setup.job.nodes[node])
    }) {
        setup.settings.set(node, NET, "Socket");
    }
    TCP
}

/// Reports plugins that differ between nodes, and says whether they do.
fn plugins_differ(
    setup: &mut Setup,
    plugin: fn(&Inventory) -> Option<&str>,
    outcome: &str,
) -> bool {
    let job = setup.job;
    let seen = job.those(|node| is_seen(job.nodes[node]));
    if seen.iter().map(|&node| plugin(job.nodes[node])).all_equal() {
        return false;
    }
    let odd = tally::odd_ones(seen.iter().map(|&node| (node, installed_plugin(job.nodes[node]))));
    if odd.is_empty() {
        let odd = tally::odd_ones(seen.iter().map(|&node| (node, plugin(job.nodes[node]))));
        setup.settings.report_difference(odd, &SWITCHES, outcome);
    } else {
        let message = format!("NCCL's network plugin differs on {}; {outcome}", job.who(&odd));
        let rows = seen.iter().map(|&node| {
            (node, installed_plugin(job.nodes[node]).unwrap_or("no plugin").to_owned())
        });
        setup.note(
            Note::warning(
                Code::LibraryMismatch,
                odd,
                message,
                "install the same plugin on every node, or on none",
            )
            .seen(job, rows),
        );
    }
    true
}

pub(super) fn use_sockets(setup: &mut Setup) -> LibraryShare {
    let job = setup.job;
    let takes_rdma = |node: &&Inventory| {
        let may_have_plugin = plugin(node).is_some() || !is_seen(node);
        open_ports(node).any(|(_, port)| is_verbs(port.link) || may_have_plugin)
    };
    let is_forced = job.nodes.iter().any(takes_rdma)
        || plugins_differ(setup, plugin, "all nodes use plain sockets");
    for node in job.all() {
        let inventory = job.nodes[node];
        if is_forced || demands(inventory, "IB") || has_impossible_demand(inventory) {
            setup.settings.set(node, NET, "Socket");
        }
        if is_forced {
            // These only follow from the choice of transport, which has its own finding.
            setup.settings.set_silently(node, DISABLE, 1);
            setup.settings.set_silently(node, PLUGIN, "none");
        }
    }
    TCP
}

/// Turns RDMA back on where only some nodes had it off, and reports them.
fn turn_on(settings: &mut Settings) {
    let job = settings.job;
    let odd = tally::odd_ones(job.nodes.iter().map(|it| is_turned_off(it)).enumerate());
    if odd.is_empty() {
        return;
    }
    settings.report_difference(odd, &SWITCHES, "RDMA is now on for all nodes");
    for node in job.all() {
        settings.set_silently(node, DISABLE, 0);
        if demands(job.nodes[node], "Socket") {
            settings.clear_silently(node, NET, "IB");
        }
    }
}

/// Makes every node start the same verbs transport. Says whether that may be a plugin.
pub(super) fn use_verbs(setup: &mut Setup) -> bool {
    let job = setup.job;
    // A config file's value can be masked only by naming a transport, which all must then name.
    let is_masked = job.inherits(NET)
        && job.nodes.iter().any(|it| {
            (demands(it, "Socket") || has_impossible_demand(it)) && configured(it, NET).is_some()
        });
    turn_on(&mut setup.settings);
    let is_forced =
        is_masked || plugins_differ(setup, plugin_once_on, "all nodes use the built-in transport");
    for node in job.all() {
        if job.inherits(NET) && has_impossible_demand(job.nodes[node]) {
            setup.settings.clear(Severity::Warning, node, NET, "IB");
        }
        if is_forced {
            setup.settings.set_silently(node, NET, "IB");
            setup.settings.set_silently(node, PLUGIN, "none");
            setup.settings.set_silently(node, DISABLE, 0);
        }
    }
    !is_forced && job.nodes.iter().any(|it| plugin_once_on(it).is_some())
}

/// EFA and Slingshot need the vendor's plugin. Omni-Path's verbs work without one.
pub(super) fn leave_to_vendor<'s, 'a>(
    setup: &mut Setup<'s, 'a>,
    fabric: &'s Fabric<'a>,
) -> LibraryShare {
    let job = setup.job;
    let title = fabric.transport.title();
    if fabric.transport == Transport::Omnipath {
        use_verbs(setup);
        return setup.take(fabric, fabric.rails.len());
    }
    let without =
        job.those(|node| is_seen(job.nodes[node]) && installed_plugin(job.nodes[node]).is_none());
    if !without.is_empty() {
        let message =
            format!("{} no NCCL plugin for {title}, so NCCL uses TCP", job.who(&without).has());
        let remedy = "install aws-ofi-nccl and put libnccl-net.so on LD_LIBRARY_PATH";
        let code = if without.len() == job.size() {
            Code::LibraryLacksRdma
        } else {
            Code::LibraryMismatch
        };
        setup.note(Note::warning(code, without, message, remedy).costly());
        for node in job.all() {
            setup.settings.set(node, NET, "Socket");
            setup.settings.set_silently(node, PLUGIN, "none");
        }
        return TCP;
    }
    let barred = job.those(|node| bars_plugins(job.nodes[node]));
    let is_maskable =
        |&node: &usize| [NET, PLUGIN].iter().all(|it| configured(job.nodes[node], it).is_none());
    // A demand for IB cannot be met here, so it is a mistake and not a choice of TCP.
    let is_meant = barred.len() == job.size() && !job.nodes.iter().any(|it| demands(it, "IB"));
    if is_meant || !barred.iter().all(is_maskable) {
        return use_sockets(setup);
    }
    if !barred.is_empty() {
        let odd = tally::odd_ones(job.nodes.iter().map(|it| bars_plugins(it)).enumerate());
        let is_everywhere = odd.is_empty();
        if !is_everywhere {
            setup.settings.report_difference(odd, &SWITCHES, "the plugin is now on for all nodes");
        }
        for (node, name) in barred.into_iter().cartesian_product([NET, PLUGIN]) {
            if name == NET || inherited(job.nodes[node], PLUGIN) == Some("none") {
                match is_everywhere {
                    true => setup.settings.clear(Severity::Warning, node, name, ""),
                    false => setup.settings.clear_silently(node, name, ""),
                }
            }
        }
    }
    setup.take(fabric, fabric.rails.len())
}

pub(super) fn mend_alone(settings: &mut Settings) {
    let node = settings.job.nodes[0];
    let is_listed = |device: &str, port| {
        inherited(node, "NCCL_IB_HCA").is_none_or(|list| super::selects(list, device, Some(port)))
    };
    let has_port = !is_set(node, DISABLE)
        && open_ports(node)
            .any(|(device, port)| is_verbs(port.link) && is_listed(&device.name, port.port));
    if demands(node, "IB") && !has_port || has_impossible_demand(node) {
        settings.clear(Severity::Warning, 0, NET, if has_port { "IB" } else { "Socket" });
    }
}
