//! BytePS and ps-lite. They have no device or GID setting: each node's address decides, and the
//! scheduler's must be on the same network.

use railcheck_model::{Code, Context, Inventory, Library, LibraryShare, Severity};

use super::{
    Module, Settings, Setup, TCP, inherited, libfabric::addressed, settings::raw, sockets::owner_of,
};
use crate::{ip::Attachment, job::Job, note::Note, tally};

const RDMA: &str = "DMLC_ENABLE_RDMA";
const VAN: &str = "DMLC_PS_VAN_TYPE";
const HOST: &str = "DMLC_NODE_HOST";
const INTERFACE: &str = "DMLC_INTERFACE";
const ROOT: &str = "DMLC_PS_ROOT_URI";

pub(super) struct Byteps;

/// What the user asked for, if anything.
fn asks_for_rdma(node: &Inventory) -> Option<bool> {
    let by_van = || inherited(node, VAN).map(|it| it == "ibverbs");
    inherited(node, RDMA).map(|it| !matches!(it, "0" | "zmq")).or_else(by_van)
}

fn is_built_with_rdma(node: &Inventory) -> Option<bool> {
    node.context.byteps.as_ref().map(|it| it.rdma)
}

fn scheduler(job: &Job) -> Option<usize> {
    job.nodes.iter().position(|it| inherited(it, "DMLC_ROLE") == Some("scheduler"))
}

/// The interface that a node's settings lead to. `DMLC_INTERFACE` is a prefix.
fn wish(node: &Inventory, is_scheduler: bool) -> Option<Vec<&str>> {
    let by_address = |name| inherited(node, name).map(|it| owner_of(node, it));
    let by_name = || {
        inherited(node, INTERFACE).map(|prefix| {
            node.interfaces
                .iter()
                .find(|it| it.name.starts_with(prefix) && !it.addresses.is_empty())
        })
    };
    let by_root = || by_address(ROOT).filter(|it| is_scheduler && it.is_some());
    by_address(HOST)
        .or_else(by_name)
        .or_else(by_root)
        .map(|it| Vec::from_iter(it.map(|it| it.name.as_str())))
}

impl Module for Byteps {
    fn library(&self) -> Library {
        Library::Byteps
    }

    fn prefixes(&self) -> &'static [&'static str] {
        &["DMLC_"]
    }

    fn is_found(&self, context: &Context) -> bool {
        context.byteps.is_some()
    }

    fn wants_rdma(&self, job: &Job) -> bool {
        !job.nodes.iter().all(|it| asks_for_rdma(it) == Some(false))
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare {
        let job = setup.job;
        let scheduler = scheduler(job);
        let mut wishes: Vec<_> =
            job.all().map(|node| wish(job.nodes[node], scheduler == Some(node))).collect();
        let on_rdma = self.wants_rdma(job).then(|| rdma_lane(setup, &wishes)).flatten();
        let share =
            on_rdma.as_ref().zip(setup.fabric()).map_or(TCP, |(_, fabric)| setup.take(fabric, 1));
        let lane = on_rdma.unwrap_or_else(|| {
            follow_root(setup, &mut wishes);
            let lane = setup.compromise(&wishes);
            // It reads no IPv6 address.
            let over_ipv4 = setup.networks.common.iter().find(|it| it.picks[0].ip().is_ipv4());
            match over_ipv4.filter(|_| lane[0].ip().is_ipv6()) {
                Some(network) => {
                    setup.used_sockets.push(network.picks.clone());
                    network.picks.clone()
                }
                None => lane,
            }
        });
        for it in lane.iter().filter(|it| it.ip().is_ipv4()) {
            setup.settings.set(it.node, HOST, it.ip());
        }
        if let Some(root) = scheduler.map(|node| lane[node].ip()) {
            for node in job.all() {
                let is_address = inherited(job.nodes[node], ROOT)
                    .is_some_and(|it| it.parse::<std::net::IpAddr>().is_ok());
                setup.settings.set_at(
                    if is_address { Severity::Warning } else { Severity::Info },
                    node,
                    ROOT,
                    root,
                );
            }
        }
        switch(&mut setup.settings, share != TCP);
        share
    }

    fn mend_alone(&self, settings: &mut Settings) {
        let node = settings.job.nodes[0];
        if asks_for_rdma(node) == Some(true) && is_built_with_rdma(node) == Some(false) {
            settings.notes.push(lacks_rdma(settings.job, vec![0]));
            switch(settings, false);
        }
    }
}

fn lacks_rdma(job: &Job, nodes: Vec<usize>) -> Note {
    let message = format!(
        "{} a BytePS built without RDMA (\"unsupported van type: 1\"), so BytePS uses TCP",
        job.who(&nodes).has()
    );
    let remedy = "install librdmacm-dev and libibverbs-dev, then build BytePS again; its setup drops RDMA when rdma/rdma_cma.h is missing";
    Note::warning(Code::LibraryLacksRdma, nodes, message, remedy).costly()
}

fn root_address(job: &Job) -> Option<std::net::IpAddr> {
    tally::commonest(job.nodes.iter().filter_map(|it| inherited(it, ROOT)?.parse().ok()))
}

/// Nodes that name no interface belong on the network where they are told to find the scheduler.
fn follow_root<'a>(setup: &Setup<'_, 'a>, wishes: &mut [Option<Vec<&'a str>>]) {
    let root = root_address(setup.job);
    let holds_root = |picks: &[Attachment]| {
        root.is_some_and(|root| picks.iter().any(|it| it.address.contains(&root)))
    };
    if let Some(network) = setup.networks.common.iter().find(|it| holds_root(&it.picks)) {
        for (wish, pick) in wishes.iter_mut().zip(&network.picks) {
            wish.get_or_insert_with(|| vec![pick.name()]);
        }
    }
}

/// The addresses of one rail, if every node can use RDMA on it.
fn rdma_lane<'a>(
    setup: &mut Setup<'_, 'a>,
    wishes: &[Option<Vec<&str>>],
) -> Option<Vec<Attachment<'a>>> {
    let job = setup.job;
    let fabric = setup.fabric().filter(|it| it.is_verbs())?;
    let lacking = job.those(|node| is_built_with_rdma(job.nodes[node]) == Some(false));
    if !lacking.is_empty() {
        setup.note(lacks_rdma(job, lacking));
        return None;
    }
    // An unseen build would die if it lacked RDMA, so only the user can vouch for it.
    if job
        .nodes
        .iter()
        .any(|it| is_built_with_rdma(it).is_none() && asks_for_rdma(it) != Some(true))
    {
        return None;
    }
    // A scheduler outside the job cannot be moved, so its network must be the rail's.
    let outside_root = root_address(job).filter(|_| scheduler(job).is_none());
    let fits = |lane: &Vec<Attachment>| {
        lane[0].ip().is_ipv4()
            && outside_root.is_none_or(|root| lane.iter().any(|it| it.address.contains(&root)))
    };
    let votes = |lane: &Vec<Attachment>| {
        lane.iter()
            .filter(|it| wishes[it.node].as_ref().is_some_and(|wish| wish.contains(&it.name())))
            .count()
    };
    let lane = addressed(setup, fabric).into_iter().filter(fits).rev().max_by_key(votes);
    if lane.is_none() {
        let (message, remedy) = match outside_root {
            Some(root) => (
                format!("{ROOT}={root} is not on the RDMA network, so BytePS uses TCP"),
                "set it to the scheduler's IPoIB or RoCE address, or run the scheduler under railcheck too",
            ),
            None => (
                "BytePS needs an IPv4 address on an RDMA port of every node, so it uses TCP".into(),
                "set up IPoIB on the ports, in one subnet",
            ),
        };
        setup.note(Note::warning(Code::LibraryLacksRdma, job.all().collect(), message, remedy));
    }
    lane
}

/// Only `0` and `1` mean the same in every generation of BytePS.
fn switch(settings: &mut Settings, is_on: bool) {
    let job = settings.job;
    let odd =
        tally::odd_ones(job.nodes.iter().map(|it| asks_for_rdma(it).unwrap_or(false)).enumerate());
    if !odd.is_empty() {
        settings.report_difference(
            odd,
            &[RDMA, VAN],
            if is_on { "RDMA is now on for all nodes" } else { "all nodes now use TCP" },
        );
    }
    for (at, node) in job.nodes.iter().enumerate() {
        match raw(node, RDMA) {
            Some("fabric" | "ucx") if is_on => continue,
            Some("0" | "1") | None => settings.set_silently(at, RDMA, u8::from(is_on)),
            Some("zmq") => settings.set_at(Severity::Info, at, RDMA, u8::from(is_on)),
            Some(_) => settings.set(at, RDMA, u8::from(is_on)),
        }
        if inherited(node, VAN).is_some_and(|it| (it == "ibverbs") != is_on) {
            settings.set_silently(at, VAN, if is_on { "ibverbs" } else { "zmq" });
        }
    }
}
