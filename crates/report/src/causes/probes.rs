//! Sentences about what probes found, or could not.

use railcheck_model::ProbeFailure;

use super::{Sentences, Who, say};

pub(super) fn failed(who: &Who, is_rdma: bool, failure: ProbeFailure) -> Sentences {
    let protocol = if is_rdma { "RDMA" } else { "TCP" };
    match failure {
        ProbeFailure::Unreachable => say(
            format!("{who} failed {protocol} probes on a network that should connect"),
            match is_rdma {
                true => {
                    "check the cable and the switch port, and on RoCE the VLAN and that UDP \
                    port 4791 is open"
                }
                false => {
                    "let the nodes reach each other on every TCP port there, both ways, and \
                    check the cable and VLAN"
                }
            },
        ),
        ProbeFailure::LosesLargePackets => say(
            format!(
                "full-size {protocol} packets are lost to or from {who}, while small ones pass"
            ),
            "raise the MTU of the switch ports on the path, or lower that of every node on that \
             network",
        ),
        ProbeFailure::Miscabled => say(
            format!("{} ports cabled to another rail than they should be", who.has()),
            "move each cable to its own rail's switch",
        ),
        ProbeFailure::Detoured => say(
            format!("TCP traffic of {who} takes another interface than the chosen one"),
            "give each interface a subnet of its own, or set arp_ignore=1 and mend the routes",
        ),
    }
}

pub(super) fn unproven(who: &Who) -> Sentences {
    say(
        format!("part of the plan is inferred, not tested, on {who}"),
        "run again, with a longer --probe-timeout if the nodes are busy",
    )
}

pub(super) fn sampled(who: &Who, most: usize) -> Sentences {
    say(
        format!("--probe full covers up to {most} nodes, so these {} were sampled", who.count),
        "use --probe auto, or check the nodes in groups",
    )
}

pub(super) fn slow(who: &Who, is_rdma: bool, is_located: bool) -> Sentences {
    let protocol = if is_rdma { "RDMA" } else { "TCP" };
    match is_located {
        true => say(
            format!(
                "{} a slow or lossy {protocol} link, also with partners that are fast",
                who.has()
            ),
            "check that port's cable, error counters, PCIe slot and any rate limit, or leave the \
             node out",
        ),
        false => say(
            format!("{protocol} is slow or lossy between {who}, and no one port stands out"),
            "check the ports at both ends and the switches between them, and for other traffic",
        ),
    }
}

pub(super) fn unmeasured(who: &Who) -> Sentences {
    say(format!("bandwidth was not measured on {who}"), "mend what is named here, and run again")
}
