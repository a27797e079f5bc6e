//! Whether the RDMA ports that a library takes on each node reach those that it joins them to.

use std::collections::BTreeMap;

use ipnet::IpNet;
use itertools::Itertools;
use railcheck_libraries::{End, Pairing, Verbs};
use railcheck_model::{Basis, Link, Mismatch};

use super::{GpuRails, meet_gpus, sockets::ipoib_networks};
use crate::{
    rails::{self, Fabric, Rail, RailEnd},
    survey::{NetworkId, Origin, Segment, Survey, subnet_prefix, supernet},
};

/// The rails that the ends make, and a fault that only some jobs or releases would meet.
pub(super) type Met = (Fabric, Option<Mismatch>);

/// `all` has an entry for each shape.
pub(super) fn meet_ports(survey: &Survey<'_>, all: &[&Verbs]) -> Result<Met, Mismatch> {
    let own_ends = |(shape, verbs): (usize, &&Verbs)| {
        verbs.ends.iter().map(|end| usable(survey, shape, end)).try_collect()
    };
    let ends: Vec<Vec<RailEnd>> = all.iter().enumerate().map(own_ends).try_collect()?;
    let links = ends.iter().flatten().map(|end| end.row(survey).port.link);
    let link = { links }.all_equal_value().map_err(|_| Mismatch::Ports)?;
    let pairs = Pairs { survey, all, ends, link };
    // Nodes that disagree on how to pair must meet in each one's way.
    let (fabric, mut risk) = pairs.by(all[0].pairing)?;
    for other in all.iter().map(|verbs| verbs.pairing).unique().skip(1) {
        risk = risk.or(pairs.by(other)?.1);
    }
    check_partitions(survey, &fabric)?;
    check_fusion(survey, all, &fabric, pairs.by_position(false).is_ok())?;
    let uneven = fabric.rails.iter().filter(|rail| has_uneven_mtus(survey, rail)).count();
    match uneven {
        _ if uneven == 0 || !all.iter().any(|verbs| verbs.needs_equal_mtus) => Ok((fabric, risk)),
        // It fails only on messages over the smaller MTU, and there is no rail to prefer.
        _ if uneven == fabric.rails.len() => Ok((fabric, risk.or(Some(Mismatch::Mtus)))),
        _ => Err(Mismatch::Mtus),
    }
}

pub(crate) fn has_uneven_mtus(survey: &Survey<'_>, rail: &Rail) -> bool {
    !rail.iter().filter_map(|end| end.row(survey).mtu).all_equal()
}

fn usable(survey: &Survey<'_>, shape: usize, end: &End) -> Result<RailEnd, Mismatch> {
    let own = RailEnd { shape, port: end.port, gid: end.gid, pkey: end.pkey };
    if own.row(survey).fault.is_some() {
        return Err(Mismatch::Ports);
    }
    let address = own.address(survey).filter(|address| !address.has_failed);
    let is_meant =
        address.is_some_and(|own| own.origin != Origin::Unconfigured || end.is_gid_chosen);
    is_meant.then_some(own).ok_or(Mismatch::Gids)
}

struct Pairs<'s, 'a> {
    survey: &'s Survey<'a>,
    all: &'s [&'s Verbs],
    /// Each shape's, in the library's order.
    ends: Vec<Vec<RailEnd>>,
    link: Link,
}

impl Pairs<'_, '_> {
    fn by(&self, pairing: Pairing) -> Result<Met, Mismatch> {
        match pairing {
            Pairing::Position { may_cross } => self.by_position(may_cross),
            Pairing::UnknownPosition { may_cross } => {
                let fabric = self.by_network()?;
                let crosses = may_cross && fabric.segment_count(self.survey) > 1;
                Ok((fabric, crosses.then_some(Mismatch::Crossing)))
            }
            Pairing::Subnet { prefix_length } => self.by_subnet(prefix_length),
            Pairing::Reachable { keeps_to_subnet } => self.by_belief(keeps_to_subnet),
            Pairing::Any => self.all_with_all(),
        }
    }

    fn segment(&self, end: RailEnd) -> Option<Segment> {
        let address = end.address(self.survey)?;
        let is_confined = address.network == Some(NetworkId::BehindRouters)
            && !self.all[end.shape].crosses_routers;
        Some((if is_confined { address.subnet } else { address.network }?, address.flavour))
    }

    /// Joins each shape's first end to the others' first, and so on.
    fn zip(&self, ends: &[Vec<RailEnd>]) -> Result<Fabric, Mismatch> {
        let count = ends.iter().map(Vec::len).all_equal_value().map_err(|_| Mismatch::Ports)?;
        let rails =
            (0..count).map(|nth| ends.iter().map(|own| own[nth]).collect_vec()).collect_vec();
        let connects = |rail: &Rail| {
            matches!(rail.iter().map(|&end| self.segment(end)).all_equal_value(), Ok(Some(_)))
        };
        let is_whole = rails.iter().all(connects);
        Fabric::new(self.link, rails).filter(|_| is_whole).ok_or(Mismatch::Ports)
    }

    fn by_position(&self, may_cross: bool) -> Result<Met, Mismatch> {
        let is_isolated = !self.ends.iter().flatten().map(|&end| self.segment(end)).all_equal();
        let segment = |shape: usize, end: &End| {
            self.segment(RailEnd { shape, port: end.port, gid: end.gid, pkey: end.pkey })
        };
        let of_gpus = is_isolated.then(|| meet_gpus(self.survey, self.all, segment)).flatten();
        let (fabric, strays) = match of_gpus {
            None => (self.in_line(is_isolated)?, is_isolated && may_cross),
            Some(GpuRails::Crossed) => return Err(Mismatch::Ports),
            Some(rails) => {
                let fabric = self.in_line(is_isolated).or_else(|_| self.serving_gpus())?;
                (fabric, rails == GpuRails::Straying)
            }
        };
        Ok((fabric, strays.then_some(Mismatch::Crossing)))
    }

    /// A rail is in effect the port beside the same GPU, so isolated ones must serve the same GPUs.
    fn in_line(&self, is_isolated: bool) -> Result<Fabric, Mismatch> {
        let gpus = self.all.iter().map(|verbs| verbs.ends.iter().map(|end| end.gpu).collect_vec());
        if is_isolated && !gpus.filter(|gpus| gpus.iter().any(Option::is_some)).all_equal() {
            return Err(Mismatch::Ports);
        }
        self.zip(&self.ends)
    }

    /// Ports that none of the job's GPUs takes may be cabled anyhow.
    fn serving_gpus(&self) -> Result<Fabric, Mismatch> {
        let serving = |(verbs, ends): (&&Verbs, &Vec<RailEnd>)| {
            let nics = verbs.gpus.iter().flat_map(|gpus| gpus.whole.nics()).collect_vec();
            let used = verbs.ends.iter().zip(ends).filter(|(end, _)| nics.contains(&&end.fused_as));
            used.map(|(_, &end)| end).sorted_by_key(|&end| self.segment(end)).collect_vec()
        };
        self.zip(&self.all.iter().zip(&self.ends).map(serving).collect_vec())
    }

    fn by_network(&self) -> Result<Fabric, Mismatch> {
        let sorted = |own: &Vec<RailEnd>| {
            let key = |end: &RailEnd| (self.segment(*end), end.row(self.survey).position());
            own.iter().copied().sorted_by_key(key).collect()
        };
        self.zip(&self.ends.iter().map(sorted).collect_vec())
    }

    /// For a library that finds the port which leads to each peer, cable by cable if need be.
    fn by_network_or_cable(&self) -> Result<Fabric, Mismatch> {
        self.by_network().or_else(|mismatch| {
            let mesh = rails::mesh(self.survey, &self.ends).map(|mesh| mesh.fabric);
            let takes_all =
                |own: &Fabric| self.ends.iter().all(|ends| ends.len() == own.rails.len());
            mesh.filter(takes_all).ok_or(mismatch)
        })
    }

    /// Where subnets tell nothing, each port stays at its position.
    fn by_subnet(&self, prefix_length: u8) -> Result<Met, Mismatch> {
        let fabric = self.by_network_or_cable()?;
        if separating_length(self.survey, &fabric, Some(prefix_length)).is_some() {
            return Ok((fabric, None));
        }
        let (fabric, crossing) = self.by_position(true).map_err(|_| Mismatch::Subnets)?;
        Ok((fabric, crossing.map(|_| Mismatch::Subnets)))
    }

    /// UCX tells InfiniBand fabrics apart by their prefix alone, and RoCE networks only if it is
    /// kept to each port's subnet or they are routed.
    fn by_belief(&self, keeps_to_subnet: bool) -> Result<Met, Mismatch> {
        let survey = self.survey;
        let fabric = if keeps_to_subnet { self.by_network_or_cable() } else { self.by_network() }?;
        let subnet = |end: RailEnd| end.address(survey).and_then(|address| address.subnet);
        let is_one_subnet = |rail: &Rail| {
            matches!(rail.iter().map(|&end| subnet(end)).all_equal_value(), Ok(Some(_)))
        };
        let is_routed = !fabric.is_switchless && !fabric.rails.iter().all(is_one_subnet);
        if self.link == Link::Roce && keeps_to_subnet && is_routed {
            return Err(Mismatch::Subnets);
        }
        let looks = |end: RailEnd| match self.link {
            Link::Roce => {
                let flavour = end.address(survey).and_then(|own| own.flavour);
                // Every link has the same link-local subnet.
                (
                    None,
                    subnet(end).filter(|_| flavour.is_some_and(|own| !own.is_link_local)),
                    flavour,
                )
            }
            _ => (subnet_prefix(end.row(survey).port), None, None),
        };
        let networks = fabric.ends_of(0).unique_by(|end| end.segment(survey)).collect_vec();
        if !is_routed && !networks.iter().map(|&end| looks(end)).all_unique() {
            return Err(Mismatch::Crossing);
        }
        let shares_flavour = !networks.iter().map(|&end| looks(end).2).all_unique();
        let crosses = self.link == Link::Roce && shares_flavour && !keeps_to_subnet && !is_routed;
        if crosses { Err(Mismatch::Crossing) } else { Ok((fabric, None)) }
    }

    fn all_with_all(&self) -> Result<Met, Mismatch> {
        let segments = self.ends.iter().flatten().map(|&end| self.segment(end));
        if !matches!({ segments }.all_equal_value(), Ok(Some(_))) {
            return Err(Mismatch::Ports);
        }
        let ends = self.all.iter().map(|verbs| &verbs.ends[..]).collect_vec();
        ipoib_networks(self.survey, &ends).ok_or(Mismatch::Interfaces)?;
        let count = self.ends.iter().map(Vec::len).min().unwrap_or(0);
        let fastest = |own: &Vec<RailEnd>| {
            let slowest = own
                .iter()
                .map(|end| end.row(self.survey).rate)
                .sorted()
                .rev()
                .take(count)
                .next_back();
            own.iter().copied().filter(|end| Some(end.row(self.survey).rate) >= slowest).collect()
        };
        let ends = self.ends.iter().map(fastest).collect_vec();
        let fabric = Fabric::new(self.link, rails::line_up(self.survey, &ends));
        // Ports that make no rail are never probed, so only a certain network vouches for them.
        let has_extra = !self.ends.iter().map(Vec::len).all_equal();
        let is_certain =
            self.segment(self.ends[0][0]).is_some_and(|own| own.0.basis() == Basis::Certain);
        Ok((fabric.ok_or(Mismatch::Ports)?, (has_extra && !is_certain).then_some(Mismatch::Ports)))
    }
}

/// A prefix length under which each network is one subnet and no two share one: `only` that one,
/// or else any. NCCL reads no netmask, and takes /64 for IPv6.
pub(crate) fn separating_length(
    survey: &Survey<'_>,
    fabric: &Fabric,
    only: Option<u8>,
) -> Option<u8> {
    let mut networks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for end in fabric.ends() {
        let addresses = networks.entry(end.segment(survey)).or_default();
        for &node in &survey.shapes[end.shape].nodes {
            addresses.push(end.ip_on(survey, node)?);
        }
    }
    let spans: Vec<_> = networks.into_values().map(supernet).collect::<Option<_>>()?;
    let longest = spans.iter().map(IpNet::prefix_len).filter(|&length| length <= 32).min();
    let separates = |&length: &u8| {
        let cut = |span: &IpNet| {
            let length = if span.addr().is_ipv6() { 64 } else { length };
            IpNet::new(span.addr(), length).ok().filter(|_| length <= span.prefix_len())
        };
        let subnets: Option<Vec<_>> = spans.iter().map(|span| Some(cut(span)?.trunc())).collect();
        subnets.is_some_and(|subnets| subnets.iter().all_unique())
    };
    only.map_or_else(|| [Some(24), longest], |only| [Some(only), None])
        .into_iter()
        .flatten()
        .find(separates)
}

/// Two limited members of a partition cannot talk to each other.
fn check_partitions(survey: &Survey<'_>, fabric: &Fabric) -> Result<(), Mismatch> {
    let is_shared = |rail: &Rail| {
        let keys =
            rail.iter().filter_map(|end| Some((end.pkey?.key, survey.shapes[end.shape].size())));
        let limited = keys.clone().filter(|(key, _)| !key.is_full_member());
        let mut partitions = keys.map(|(key, _)| key.partition());
        limited.map(|(_, nodes)| nodes).sum::<usize>() <= 1
            && !partitions.clone().contains(&0)
            && partitions.all_equal()
    };
    fabric.rails.iter().all(is_shared).then_some(()).ok_or(Mismatch::Partitions)
}

/// The members of a fused device pair with their peer's by position.
fn check_fusion(
    survey: &Survey<'_>,
    all: &[&Verbs],
    fabric: &Fabric,
    is_aligned: bool,
) -> Result<(), Mismatch> {
    let devices = |(shape, verbs): (usize, &&Verbs)| {
        let members = verbs.ends.iter().filter_map(|own| {
            let end = fabric.ends_of(shape).find(|end| end.port == own.port)?;
            Some((own.fused_as, end.segment(survey)))
        });
        members.into_group_map().into_values().sorted().collect_vec()
    };
    let devices = all.iter().enumerate().map(devices).collect_vec();
    let spans_networks = devices.iter().flatten().any(|members| !members.iter().all_equal());
    let widths = |own: &Vec<Vec<_>>| own.iter().map(Vec::len).sorted().dedup().collect_vec();
    let is_sound = (!spans_networks || is_aligned && devices.iter().all_equal())
        && (!all.iter().any(|verbs| verbs.needs_equal_fusion)
            || devices.iter().map(widths).all_equal());
    is_sound.then_some(()).ok_or(Mismatch::Fusion)
}
