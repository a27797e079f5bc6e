use railcheck_model::{
    Alternative, Code, Coverage, Deny, Evidence, FORMAT, Finding, Head, Invalid, Library,
    LibraryShare, Outcome, Plan, Policy, PortUse, ProbeMode, Reasons, Severity, Transport,
    TransportPolicy, VariableChange, Verdict,
};

use super::{Wire, empty_if_absent, field, invalid, same_fields, same_words, within};
use crate::{pb, protocol::limits};

same_fields!(Policy as pb::Policy {
    transport, min_rails, libs, lib_versions, include, exclude, deny, allow, probe, topology_files
} then |policy: Policy| {
    if policy.include.len() + policy.exclude.len() > limits::SELECTORS {
        return Err(invalid(format!("includes and excludes over {} things", limits::SELECTORS)));
    }
    Ok(policy)
});
empty_if_absent!(Policy);
same_words!(TransportPolicy { Auto, Any, Rdma, Infiniband, Roce, Tcp }, 0 => Auto);
same_words!(ProbeMode { Auto, Full, Off, Bandwidth }, 0 => Auto);

same_fields!(Outcome as pb::Outcome {
    verdict, version, policy, job, round, node_count, findings, alternative, reasons, plan,
    bandwidth,
} and { format: FORMAT } then |outcome: Outcome| {
    if outcome.plan.is_some() != (outcome.verdict == Verdict::Agreed) {
        return Err(within("plan", invalid("must be present exactly when agreed")));
    }
    Ok(outcome)
});
same_words!(Verdict { Agreed, Refused });
same_words!(Severity { Error, Warning, Info }, _ => Info);
same_fields!(Alternative as pb::Alternative {
    exclude, more_nodes, excludes_pods, transport, rails, rail_rate = rail_mbps
});
same_fields!(Plan as pb::Plan {
    transport, rail_rate = rail_mbps, control_rate = control_mbps, evidence, coverage, digest,
    libraries, head, nodes, launcher_env,
});
same_words!(Transport { Infiniband, Roce, Efa, Slingshot, Omnipath, Tcp, Local });
same_words!(Evidence { Inferred, Probed }, _ => Inferred);
same_words!(Coverage { Sampled, AllPairs }, _ => Sampled);
same_fields!(LibraryShare as pb::LibraryShare { transport, rails });
same_fields!(Head as pb::Head { node, address });
same_fields!(Reasons as pb::Reasons { nodes, ports, absent_ports, variables });
same_fields!(PortUse as pb::PortUse {
    device, port, link, gpu, rate = rate_mbps, rail, unused, basis, libraries, left_out_by, flaw
});
same_fields!(VariableChange as pb::VariableChange { name, value, inherited, purpose, basis });

/// An outcome from a coordinator, which may be newer. Words that this build does not know must
/// not fail one node after its peers have started, so they are left out. Findings are all kept.
impl Wire<Option<pb::Outcome>> for Outcome {
    fn write(&self) -> Option<pb::Outcome> {
        Some(Wire::write(self))
    }

    fn read(wire: Option<pb::Outcome>) -> Result<Self, Invalid> {
        let mut outcome = wire.ok_or_else(|| invalid("is missing"))?;
        let is_library = |name: &String| name.parse::<Library>().is_ok();
        if let Some(policy) = &mut outcome.policy {
            policy.libs.retain(is_library);
            policy.lib_versions.retain(|name, _| is_library(name));
            policy.allow.retain(|code| code.parse::<Code>().is_ok());
            policy.deny.retain(|code| code.parse::<Deny>().is_ok());
        }
        if let Some(plan) = &mut outcome.plan {
            plan.libraries.retain(|name, _| is_library(name));
        }
        for port in outcome.reasons.iter_mut().flat_map(|group| &mut group.ports) {
            port.libraries.retain(is_library);
            port.left_out_by.retain(|name, _| is_library(name));
        }
        Wire::read(outcome)
    }
}

impl Wire<pb::Finding> for Finding {
    fn write(&self) -> pb::Finding {
        pb::Finding {
            code: self.code.write(),
            severity: self.severity.write(),
            nodes: self.nodes.write(),
            more_nodes: self.more_nodes.write(),
            message: self.message.clone(),
            evidence: self.evidence.clone(),
            remedy: self.remedy.clone(),
        }
    }

    fn read(wire: pb::Finding) -> Result<Self, Invalid> {
        Ok(Self {
            code: Code::received(&wire.code).map_err(|cause| within("code", invalid(cause)))?,
            severity: field("severity", wire.severity)?,
            nodes: field("nodes", wire.nodes)?,
            more_nodes: field("more_nodes", wire.more_nodes)?,
            message: wire.message,
            evidence: wire.evidence,
            remedy: wire.remedy,
        })
    }
}
