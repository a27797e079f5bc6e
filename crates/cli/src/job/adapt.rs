//! The changes to a plan that only the node itself can work out.

use std::net::IpAddr;

use railcheck_launcher::{
    Addresses, Identity, Surroundings, launchers_head, settle, torchrun_head,
};
use railcheck_model::{Basis, Evidence, Inventory, NodePlan, Purpose, Text, VariableChange};
use railcheck_report::Departures;
use serde::{Deserialize, Serialize};

use super::{Agreement, Role, prolog, this_node};
use crate::output;

/// What a node's first rank has found out that no verdict holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LocalFacts {
    typed_head: TypedHead,
    /// The variables that NCCL's config files set.
    in_nccl_conf: Vec<Text>,
    /// The address of the host at which the command's launcher meets, if that is this node.
    as_head: Option<IpAddr>,
    of_hostname: Option<Vec<IpAddr>>,
}

impl LocalFacts {
    pub(super) async fn gather(
        around: &Surroundings,
        inventory: &Inventory,
        typed_head: TypedHead,
    ) -> Self {
        let context = &inventory.context;
        let in_nccl_conf = context.nccl.iter().flat_map(|nccl| nccl.conf.keys()).cloned().collect();
        let as_head = match launchers_head(around).filter(|_| torchrun_head(around).is_none()) {
            Some(host) => this_node::own_address(&host).await,
            None => None,
        };
        Self { typed_head, in_nccl_conf, as_head, of_hostname: context.hostname_addresses.clone() }
    }
}

/// Where the host that the user typed for torchrun leads.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum TypedHead {
    /// To the plan's head, from this address.
    ReachedFrom(IpAddr),
    /// As a host's own name often does.
    Loopback,
    #[default]
    NotReached,
}

/// Changes the node's reasons along with its variables, so that they stay true.
pub(super) fn to_this_node(
    Agreement { outcome, command }: &mut Agreement,
    around: &Surroundings,
    identity: &Identity,
    role: Role,
    facts: &LocalFacts,
) -> Departures {
    let mut departures =
        Departures { is_report_only: role == Role::ReportOnly, ..Departures::default() };
    let Some(plan) = &mut outcome.plan else { return departures };
    let source = match facts.typed_head {
        TypedHead::ReachedFrom(source) => Some(source),
        _ => None,
    };
    let addresses =
        Addresses { source, as_head: facts.as_head, of_hostname: facts.of_hostname.clone() };
    let settlement = (!role.is_prolog()).then(|| settle(around, identity, plan, &addresses));
    let Some(own) = plan.nodes.first_mut() else { return departures };
    let mut unexplained = Vec::new();
    let changes = outcome.reasons.first_mut().map_or(&mut unexplained, |own| &mut own.variables);
    let Some(settlement) = settlement else {
        let is_set = |name: &str| {
            around.variables.contains_key(name) || facts.in_nccl_conf.iter().any(|set| set == name)
        };
        departures.spared = prolog::spare_user_settings(own, is_set);
        changes.retain(|change| own.env.contains_key(&change.name));
        return departures;
    };
    let is_news = role == Role::Apply && facts.typed_head == TypedHead::NotReached;
    if let Some((typed, head)) =
        settlement.replaced.as_ref().zip(plan.head.as_ref()).filter(|_| is_news)
    {
        let (node, address) = (&head.node, head.address);
        output::note(&format!(
            "not every node reaches {node} at {typed}, so torchrun meets at {address}"
        ));
    }
    let basis = if plan.evidence == Evidence::Probed { Basis::Probed } else { Basis::Guessed };
    changes.extend(settlement.env.iter().map(|(name, value)| VariableChange {
        name: name.clone(),
        value: Some(value.clone()),
        inherited: around.variables.get(name.as_str()).map(Text::new),
        purpose: Purpose::Torchrun,
        basis,
    }));
    if identity.local_rank == 0 {
        settlement.faults.iter().for_each(|fault| output::note(&format!("warning: {fault}")));
        let is_head = plan.head.as_ref().is_some_and(|head| head.node == own.name);
        say_what_the_command_hides(around, own, is_head);
    }
    *command = settlement.rewrite(command);
    own.env.extend(settlement.env);
    let launcher_options = settlement.options.into_iter().map(|(_, option)| option).collect();
    Departures { launcher_options, ..departures }
}

fn say_what_the_command_hides(around: &Surroundings, own: &NodePlan, is_head: bool) {
    let overruled = around.overruled(own);
    if !overruled.is_empty() {
        output::note(&format!(
            "warning: on {}, the command itself overrules the plan's {}; take that out of it, or put \
             `railcheck run --` after it",
            own.name,
            overruled.join(", ")
        ));
    }
    if is_head && around.hides_from_container(own) {
        output::note(
            "warning: the container gets none of the plan's variables; run railcheck inside it, or \
             pass it the output of `railcheck env --format docker`",
        );
    }
    let unseen = &around.main_call().unseen;
    if is_head && !unseen.is_empty() {
        output::note(&format!(
            "the libraries that come with {} were not seen; put `railcheck run --` after that, or \
             pass --lib and --lib-version",
            unseen.join(" and ")
        ));
    }
}

#[cfg(test)]
mod tests {
    use railcheck_launcher::Flags;
    use serde_json::json;

    use super::*;

    /// The node's variables, which its reasons must name too, and its departures.
    fn adapted(
        role: Role,
        command: &str,
        inherited: (&str, &str),
    ) -> (Vec<VariableChange>, Departures) {
        let change =
            |name| json!({"name": name, "value": "e", "purpose": "pin", "basis": "probed"});
        let outcome = json!({"format": 1, "verdict": "agreed", "version": "1", "policy": {},
            "node_count": 2, "findings": [], "transport": "tcp", "evidence": "probed", "digest": "d",
            "libraries": {}, "head": {"node": "n0", "address": "10.0.0.1"},
            "nodes": [{"name": "n1", "control": {"interface": "e", "address": "10.0.0.2"}, "rails": [],
                "env": {"GLOO_SOCKET_IFNAME": "e", "NCCL_SOCKET_IFNAME": "e"}, "unset": ["NCCL_COMM_ID"]}],
            "reasons": [{"nodes": ["n1"], "variables": [change("GLOO_SOCKET_IFNAME"), change("NCCL_SOCKET_IFNAME"),
                {"name": "NCCL_COMM_ID", "purpose": "unusable", "basis": "certain"}]}]});
        let around = Surroundings {
            variables: [(inherited.0.into(), inherited.1.into())].into(),
            hostname: "n1".into(),
            command: command.split(' ').map(Into::into).collect(),
            ..Surroundings::default()
        };
        let flags = Flags {
            node_count: Some(2),
            node_rank: Some(1),
            rendezvous: Some("n0".into()),
            ..Flags::default()
        };
        let identity = railcheck_launcher::identify(&around, &flags).unwrap();
        let command = around.command.iter().map(Into::into).collect();
        let mut agreement =
            Agreement { outcome: serde_json::from_value(outcome).unwrap(), command };
        let departures =
            to_this_node(&mut agreement, &around, &identity, role, &LocalFacts::default());
        let own = agreement.outcome.plan.unwrap().nodes.remove(0);
        let changes = agreement.outcome.reasons.remove(0).variables;
        assert_eq!(changes.len(), own.env.len() + own.unset.len());
        assert!(changes.iter().all(|change| change.value.as_ref() == own.env.get(&change.name)));
        (changes, departures)
    }

    #[test]
    fn torchruns_variables_have_a_reason() {
        let command = "torchrun --nnodes=2 --node-rank=1 train.py";
        let (changes, departures) = adapted(Role::Apply, command, ("PET_LOCAL_ADDR", "old"));
        let address = changes.iter().find(|change| change.name == "PET_LOCAL_ADDR").unwrap();
        assert_eq!(
            (address.purpose, address.inherited.as_deref()),
            (Purpose::Torchrun, Some("old"))
        );
        assert_eq!(departures.launcher_options, ["--node_rank=1"]);
    }

    #[test]
    fn what_the_task_prolog_spares_is_not_said_to_be_changed() {
        let (changes, departures) = adapted(Role::WarningProlog, "", ("GLOO_SOCKET_IFNAME", "own"));
        assert_eq!(changes[0].name, "NCCL_SOCKET_IFNAME");
        assert_eq!((changes.len(), departures.spared), (1, vec!["GLOO_SOCKET_IFNAME".into()]));
    }
}
