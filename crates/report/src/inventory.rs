//! One node's inventory.

use std::net::IpAddr;

use itertools::Itertools;
use railcheck_model::{
    Context, Device, Env, Interface, Inventory, Library, Link, Port, PortState, Rate, Route,
    Version,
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
        inventory.interfaces.iter().partition(|it| !it.addresses.is_empty());
    section(&mut page, "interfaces", addressed.into_iter().chain(bare).map(interface));
    section(&mut page, "routes", inventory.routes.iter().map(route));
    section(&mut page, "RDMA ports", inventory.ports().map(|(device, it)| port(device, it)));
    if inventory.ports().next().is_none() {
        page.line(STRONG, "no RDMA ports");
    }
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
    let cells = [
        interface.name.to_string(),
        interface.kind.to_string(),
        if interface.up { "up" } else { "down" }.into(),
        labelled("", interface.speed_mbps.map(|mbps| Rate { mbps })),
        format!("mtu {}", interface.mtu),
        interface.addresses.iter().join(" "),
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
        labelled("", port.rate),
        labelled("mtu ", port.mtu),
        labelled("GPU ", device.gpu),
        device.unusable.as_ref().map_or_else(|| addressing(port), |why| format!("unusable: {why}")),
    ];
    let is_usable = port.state == PortState::Active && device.unusable.is_none();
    Row::plain(cells).styled(if is_usable { PLAIN } else { DOUBTFUL })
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
        let version = version.map_or("version unknown".into(), |it| it.to_string());
        Row::plain([name, &version, &note])
    };
    let known = |library, version, note| row(phrase::library(library), version, note);
    let built = |has: bool, what| format!("built {} {what}", if has { "with" } else { "without" });
    let Context { nccl, ucx, openmpi, intelmpi, libfabric, nvshmem, byteps, .. } = context;
    let rows = [
        nccl.as_ref().map(|it| {
            let plugin = labelled("plugin ", it.plugin.as_ref());
            row(if it.rccl { "RCCL" } else { "NCCL" }, it.version, plugin)
        }),
        ucx.as_ref().map(|it| known(Library::Ucx, Some(it.version), built(it.verbs, "verbs"))),
        openmpi.as_ref().map(|it| known(Library::OpenMpi, it.version, it.components.join(" "))),
        intelmpi.as_ref().map(|it| known(Library::IntelMpi, it.version, String::new())),
        libfabric.as_ref().map(|it| known(Library::Libfabric, it.version, it.providers.join(" "))),
        nvshmem.as_ref().map(|it| known(Library::Nvshmem, it.version, String::new())),
        byteps.as_ref().map(|it| known(Library::Byteps, None, built(it.rdma, "RDMA"))),
    ];
    rows.into_iter().flatten().collect()
}

fn settings(context: &Context) -> Vec<Row> {
    let sources: [(Option<&Env>, &str); 4] = [
        (Some(&context.env), ""),
        (context.nccl.as_ref().map(|it| &it.conf), "from nccl.conf"),
        (context.ucx.as_ref().map(|it| &it.conf), "from ucx.conf"),
        (context.openmpi.as_ref().map(|it| &it.conf), "from an MCA parameter file"),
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
    let facts = [
        ("memlock limit", context.memlock_bytes.map(|bytes| format!("{} KiB", bytes / 1024))),
        ("own hostname", context.hostname_addresses.as_ref().map(resolves)),
        ("peer-memory module", context.peer_memory.map(loaded)),
    ];
    facts.into_iter().filter_map(|(fact, value)| Some(Row::plain([fact, &value?]))).collect()
}
