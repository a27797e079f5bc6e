//! Findings for a job whose nodes are Kubernetes pods.

use itertools::Itertools;
use railcheck_model::{Cause, CauseKind, Link, Pod, ProbeFailure, Unused, hostlist};

use super::Sentences;

/// Says where the pods run, and what to change in a manifest where the usual remedy is no use.
pub(super) fn reword(cause: &Cause, pods: &[Pod], (message, usual): Sentences) -> Sentences {
    let remedy = remedy(&cause.kind, usual);
    let nodes: Option<Vec<_>> = cause.nodes.iter().map(|&at| pods[at].node.as_deref()).collect();
    let Some(nodes) = nodes else {
        let field = "to see the node here, pass spec.nodeName as NODE_NAME in the container's env";
        return (message, format!("{remedy}; {field}"));
    };
    let nodes = nodes.into_iter().unique().collect_vec();
    let noun = match nodes.len() {
        0 => return (message, remedy),
        1 => "node",
        _ => "nodes",
    };
    (format!("{message} (on Kubernetes {noun} {})", hostlist::brief(nodes)), remedy)
}

fn remedy(kind: &CauseKind, usual: String) -> String {
    match *kind {
        CauseKind::MissingPorts { reason: Unused::CannotOpen, .. } => {
            "request the RDMA device plugin's resource in the container's resources.limits, and \
             install libibverbs with its providers in the image"
        }
        CauseKind::MissingPorts { reason: Unused::Memlock, .. } => {
            "add IPC_LOCK to the container's securityContext.capabilities and run it as root, or \
             set LimitMEMLOCK=infinity for the node's container runtime"
        }
        CauseKind::MissingPorts { reason: Unused::NoGid, .. } => {
            "attach the pod to each port's network, as with the annotation \
             k8s.v1.cni.cncf.io/networks, or set hostNetwork"
        }
        CauseKind::MissingPorts { reason: Unused::Unreachable, link, .. } if link != Link::Roce => {
            "keep the job on one fabric with a node affinity"
        }
        CauseKind::MissingPorts { reason: Unused::NotRequested, .. } => return usual,
        CauseKind::MissingPorts { .. }
        | CauseKind::RdmaOnFewNodes { .. }
        | CauseKind::OffFasterNetwork { .. }
        | CauseKind::DemandUnmet { has_faults: false, .. } => {
            return format!(
                "{usual}; a resource request or a node affinity puts pods on nodes that fit"
            );
        }
        CauseKind::SlowPorts { .. } | CauseKind::SlowPath { is_located: true, .. } => {
            return format!("{usual}; a node affinity keeps pods off that node");
        }
        CauseKind::NoCommonNetwork { .. } => {
            return format!("{usual}; all pods need the same hostNetwork and network attachments");
        }
        CauseKind::ProbeFailed { is_rdma: false, failure: ProbeFailure::Unreachable } => {
            "let the job's pods reach each other on every TCP port, both ways: see the \
             namespace's NetworkPolicies, and the firewalls between the nodes"
        }
        CauseKind::InterfaceMtus { .. } => "set one MTU in that network's CNI config on every node",
        _ => return usual,
    }
    .into()
}
