//! Whether the NICs that NCCL takes for the job's GPUs on each node are on one network.

use itertools::Itertools;
use railcheck_libraries::{End, Verbs, nccl::Routes};

use crate::survey::{Segment, Survey};

/// A NIC, by the network of each port that is fused into it.
type Networks = Vec<Option<Segment>>;

#[derive(PartialEq, Eq)]
pub(crate) enum GpuRails {
    Aligned,
    /// `NCCL_CROSS_NIC=0` and `NCCL_NET_DISABLE_INTRA=1` would keep them aligned.
    Straying,
    Crossed,
}

/// `None` unless every node's GPUs are known. `segment` gives the network of a shape's end.
pub(crate) fn meet_gpus(
    survey: &Survey<'_>,
    all: &[&Verbs],
    segment: impl Fn(usize, &End) -> Option<Segment>,
) -> Option<GpuRails> {
    let views = |shape: usize, routes: &[Routes]| {
        let networks = |nic: &usize| {
            let ends = all[shape].ends.iter().filter(|end| end.fused_as == *nic);
            ends.map(|end| segment(shape, end)).dedup().collect()
        };
        routes.iter().map(|own| own.map(networks)).collect_vec()
    };
    let gpus: Vec<_> = all.iter().map(|verbs| verbs.gpus.as_ref()).collect::<Option<_>>()?;
    let whole = survey.all().flat_map(|shape| {
        let own = views(shape, std::slice::from_ref(&gpus[shape].whole));
        own.into_iter().map(Routes::kept_to_rails)
    });
    if !all_reach(whole) {
        return Some(GpuRails::Crossed);
    }
    let parts = survey.all().flat_map(|shape| views(shape, &gpus[shape].parts)).collect_vec();
    // A communicator may hold any number of the job's nodes.
    let rings_stray = |own: &Routes<Networks>| {
        own.rings_cross_from.is_some_and(|nodes| survey.size() >= nodes) && !own.nics().all_equal()
    };
    let strays = parts.iter().any(rings_stray) || !all_reach(parts.into_iter());
    Some(if strays { GpuRails::Straying } else { GpuRails::Aligned })
}

fn all_reach(nodes: impl Iterator<Item = Routes<Networks>>) -> bool {
    let kinds = nodes.unique().collect_vec();
    kinds.iter().all(|own| kinds.iter().all(|peer| own.reach(peer)))
}
