//! One node's inventory.

use std::net::IpAddr;

use itertools::Itertools;
use railcheck_model::{
    Context, Counters, Device, Env, GpuPath, Interface, Inventory, Library, Link, NicPlace, Pcie,
    Port, PortState, Rate, Route, Version,
};

use crate::{
    page::{DOUBTFUL, FAINT, PLAIN, Page, Row, STRONG},
    phrase,
};

/// A Kubernetes host has an interface and a route for each pod.
const MOST_ROWS: usize = 40;

/// What a node has, for people.
pub fn inventory(inventory: &Inventory) -> String {
    let mut page = Page::default();
    page.line(STRONG, &format!("node {}", inventory.node));
    let (addressed, bare): (Vec<_>, Vec<_>) =
        inventory.interfaces.iter().partition(|interface| !interface.addresses.is_empty());
    section(&mut page, "interfaces", addressed.into_iter().chain(bare).map(interface));
    if inventory.interfaces.is_empty() {
        page.line(STRONG, "interfaces unknown");
    }
    section(&mut page, "routes", inventory.routes.iter().map(route));
    section(
        &mut page,
        "RDMA ports",
        inventory.ports().map(|(device, own_port)| port(device, own_port)),
    );
    if inventory.ports().next().is_none() {
        page.line(STRONG, "no RDMA ports");
    }
    if let Some(topology) = inventory.context.nccl.as_ref().and_then(|nccl| nccl.topology.as_ref())
    {
        let place =
            |nic: &NicPlace| Row::plain([nic.device.to_string(), gpu(nic.gpu, Some(nic.gpu_path))]);
        section(
            &mut page,
            &format!("as NCCL sees them, by {}", topology.path),
            topology.nics.iter().map(place),
        );
    }
    section(&mut page, "condition", condition(inventory));
    section(&mut page, "libraries", libraries(&inventory.context));
    section(&mut page, "inherited settings", settings(&inventory.context));
    section(&mut page, "process", process(&inventory.context));
    let gaps = inventory.gaps.iter().map(|gap| Row::plain([&gap.what, &gap.why]).styled(DOUBTFUL));
    section(&mut page, "could not be read", gaps);
    page.finish()
}

fn section(page: &mut Page, title: &str, rows: impl IntoIterator<Item = Row>) {
    let rows = rows.into_iter().collect_vec();
    if rows.is_empty() {
        return;
    }
    page.line(STRONG, &format!("{title}:"));
    page.table(&rows[..rows.len().min(MOST_ROWS)]);
    if rows.len() > MOST_ROWS {
        let more = rows.len() - MOST_ROWS;
        page.line(FAINT, &format!("  and {more} more; --format json lists them all"));
    }
}

/// The value after its label, or nothing.
fn labelled(label: &str, value: Option<impl ToString>) -> String {
    value.map(|value| format!("{label}{}", value.to_string())).unwrap_or_default()
}

fn interface(interface: &Interface) -> Row {
    let port_of = interface.bridge.as_ref().map(|bridge| format!("(port of {bridge})"));
    let cells = [
        interface.name.to_string(),
        interface.kind.to_string(),
        if interface.up { "up" } else { "down" }.into(),
        labelled("", interface.speed_mbps.map(|mbps| Rate { mbps })),
        format!("mtu {}", interface.mtu),
        interface.addresses.iter().map(ToString::to_string).chain(port_of).join(" "),
    ];
    Row::plain(cells).styled(if interface.up { PLAIN } else { FAINT })
}

fn route(route: &Route) -> Row {
    Row::plain([
        route.to.to_string(),
        route.interface.to_string(),
        labelled("via ", route.via),
        labelled("from ", route.from),
        labelled("metric ", Some(route.metric).filter(|metric| *metric != 0)),
    ])
}

fn port(device: &Device, port: &Port) -> Row {
    let cells = [
        format!("{}:{}", device.name, port.port),
        port.link.title().into(),
        port.state.to_string() + &labelled(", ", port.physical.as_ref()),
        labelled("", port.rate) + if port.rate_is_nominal { " (nominal)" } else { "" },
        labelled("mtu ", port.mtu),
        device.gpu.map(|index| gpu(index, device.gpu_path)).unwrap_or_default(),
        match &device.unusable {
            _ if device.manages_nvswitch => "only manages NVSwitches".into(),
            Some(why) => format!("unusable: {why}"),
            None => addressing(port) + &unreadable_gids(port),
        },
    ];
    let is_usable = port.state == PortState::Active && device.unusable.is_none();
    Row::plain(cells).styled(if is_usable { PLAIN } else { DOUBTFUL })
}

fn condition(inventory: &Inventory) -> impl Iterator<Item = Row> {
    let row = |name: &str, pcie: Option<Pcie>, firmware, counters: Option<&Counters>| {
        let best = pcie.filter(|pcie| pcie.best != pcie.now).map(|pcie| pcie.best);
        let totals = counters.iter().flat_map(|counters| &counters.totals);
        let counted = totals.filter(|(_, total)| **total > 0);
        let cells = [
            name.into(),
            labelled("PCIe ", pcie.map(|pcie| pcie.now)) + &labelled(" of ", best),
            labelled("firmware ", firmware),
            counted.map(|(name, total)| format!("{name} {total}")).join(", "),
        ];
        cells[1..].iter().any(|cell: &String| !cell.is_empty()).then(|| Row::plain(cells))
    };
    let ports = inventory.ports().filter_map(move |(device, port)| {
        let (name, counters) = (device.port_name(port), port.counters.as_deref());
        row(&name, device.pcie, device.firmware.as_ref(), counters)
    });
    ports.chain(inventory.interfaces.iter().filter_map(move |interface| {
        row(&interface.name, interface.pcie, None, interface.counters.as_deref())
    }))
}

fn gpu(index: u16, path: Option<GpuPath>) -> String {
    let path = path.map(|path| format!("({})", path.as_str().to_uppercase()));
    format!("GPU {index}{}", labelled(" ", path))
}

fn unreadable_gids(port: &Port) -> String {
    match port.unreadable_gids[..] {
        [] => String::new(),
        [slot] => format!("; GID {slot} cannot be read"),
        [first, .., last] => {
            format!("; {} GIDs from {first} to {last} cannot be read", port.unreadable_gids.len())
        }
    }
}

fn addressing(port: &Port) -> String {
    if port.link != Link::Roce {
        let keys = port.pkeys.iter().map(|pkey| pkey.key).join(",");
        let parts = [
            labelled("", port.interface.as_ref()),
            labelled("LID ", port.lid),
            labelled("SM LID ", port.sm_lid),
            labelled("P_Keys ", Some(keys).filter(|keys| !keys.is_empty())),
        ];
        return parts.iter().filter(|part| !part.is_empty()).join(", ");
    }
    let routable = port.gids.iter().filter(|gid| !gid.gid.is_unicast_link_local());
    let by_address = routable.chunk_by(|gid| (gid.address(), gid.interface.as_ref()));
    let addresses = by_address.into_iter().map(|((address, interface), gids)| {
        let indexes = gids.map(|gid| format!("{} is {}", gid.index, gid.kind)).join(", ");
        format!("{address}{} (GID {indexes})", labelled(" on ", interface))
    });
    let text = addresses.format("; ").to_string();
    if text.is_empty() { "no GID with an IP address".into() } else { text }
}

fn libraries(context: &Context) -> Vec<Row> {
    let row = |name: &str, version: Option<Version>, note: String| {
        let version = version.map_or("version unknown".into(), |version| version.to_string());
        Row::plain([name, &version, &note])
    };
    let known = |library, version, note| row(phrase::library(library), version, note);
    let built = |has: bool, what| format!("built {} {what}", if has { "with" } else { "without" });
    let Context { nccl, ucx, openmpi, intelmpi, libfabric, nvshmem, byteps, .. } = context;
    let rows = [
        nccl.as_ref().map(|nccl| {
            let plugin = labelled("plugin ", nccl.plugin.as_ref());
            row(if nccl.rccl { "RCCL" } else { "NCCL" }, nccl.version, plugin)
        }),
        ucx.as_ref().map(|ucx| known(Library::Ucx, Some(ucx.version), built(ucx.verbs, "verbs"))),
        openmpi
            .as_ref()
            .map(|openmpi| known(Library::OpenMpi, openmpi.version, openmpi.components.join(" "))),
        intelmpi.as_ref().map(|intelmpi| known(Library::IntelMpi, intelmpi.version, String::new())),
        libfabric.as_ref().map(|libfabric| {
            known(Library::Libfabric, libfabric.version, libfabric.providers.join(" "))
        }),
        nvshmem.as_ref().map(|nvshmem| known(Library::Nvshmem, nvshmem.version, String::new())),
        byteps.as_ref().map(|byteps| known(Library::Byteps, None, built(byteps.rdma, "RDMA"))),
        context.vllm.as_ref().map(|_| known(Library::Vllm, None, String::new())),
        context.sglang.as_ref().map(|_| known(Library::Sglang, None, String::new())),
    ];
    rows.into_iter().flatten().collect()
}

fn settings(context: &Context) -> Vec<Row> {
    let sources: [(Option<&Env>, &str); 4] = [
        (Some(&context.env), ""),
        (context.nccl.as_ref().map(|nccl| &nccl.conf), "from nccl.conf"),
        (context.ucx.as_ref().map(|ucx| &ucx.conf), "from ucx.conf"),
        (context.openmpi.as_ref().map(|openmpi| &openmpi.conf), "from an MCA parameter file"),
    ];
    let rows = sources.into_iter().flat_map(|(env, source)| {
        let settings = env.into_iter().flatten();
        settings.map(move |(name, value)| Row::plain([format!("{name}={value}"), source.into()]))
    });
    rows.collect()
}

fn process(context: &Context) -> Vec<Row> {
    let resolves = |addresses: &Vec<IpAddr>| match addresses.is_empty() {
        true => "does not resolve".into(),
        false => addresses.iter().join(" "),
    };
    let loaded = |is: bool| if is { "loaded" } else { "not loaded" }.to_owned();
    let joins =
        |all: bool| if all { "joins all GPUs" } else { "does not join all GPUs" }.to_owned();
    let gpus = context.gpus.as_ref();
    let facts = [
        ("memlock limit", context.memlock_bytes.map(|bytes| format!("{} KiB", bytes / 1024))),
        ("own hostname", context.hostname_addresses.as_ref().map(resolves)),
        ("peer-memory module", context.peer_memory.map(loaded)),
        ("the job's GPUs", gpus.map(|gpus| gpus.held().map(|(gpu, _)| gpu).join(","))),
        ("NVLink", gpus.and_then(|gpus| gpus.nvlink).map(joins)),
        ("NVLink domain", context.nvlink_domain.as_ref().map(ToString::to_string)),
    ];
    facts.into_iter().filter_map(|(fact, value)| Some(Row::plain([fact, &value?]))).collect()
}

#[cfg(test)]
mod tests {
    use railcheck_model::parse_inventories;

    use super::*;

    #[test]
    fn what_bears_on_the_choice_of_rails_is_shown() {
        let text = r#"{"format": 1, "node": "n",
            "interfaces": [{"name": "veth0", "kind": "veth", "up": true, "mtu": 1500, "bridge": "br0"}],
            "rdma": [
                {"name": "a", "gpu": 1, "gpu_path": "pxb", "ports": [{"port": 1, "link": "roce",
                    "state": "active", "rate_gbps": 100, "rate_is_nominal": true, "unreadable_gids": [0, 1]}]},
                {"name": "b", "manages_nvswitch": true,
                    "ports": [{"port": 1, "link": "infiniband", "state": "active"}]}],
            "context": {"nvlink_domain": "7c1e.3", "nccl": {"topology":
                {"path": "/t.xml", "nics": [{"device": "a", "gpu": 2, "gpu_path": "pix"}]}}}}"#;
        let shown = inventory(&parse_inventories(text).unwrap()[0]).split_whitespace().join(" ");
        for fact in [
            "(port of br0)",
            "100 Gb/s (nominal) GPU 1 (PXB)",
            "2 GIDs from 0 to 1 cannot be read",
            "only manages NVSwitches",
            "by /t.xml:",
            "a GPU 2 (PIX)",
            "NVLink domain 7c1e.3",
        ] {
            assert!(shown.contains(fact), "{fact} is not in {shown}");
        }
    }
}
