//! Members of one round that do not describe the same job.

use std::{cmp::Reverse, collections::HashMap, fmt::Display};

use itertools::Itertools;
use railcheck_api::protocol::Joining;
use railcheck_model::{Code, Finding, Plan, Policy, Text};

use super::{Presence, Size, brief, error};

pub(crate) fn contradictions(members: &[&Joining], presence: &Presence) -> Vec<Finding> {
    let size = |member: &Joining| Size::of(member).to_string();
    let sizes = disagreement(members, "size", size, "pass the same --nnodes on every node");
    let places = shared_ranks(members);
    let too_many = (sizes.is_none() && places.is_none()).then(|| too_many(members, presence));
    [
        two_jobs(members),
        sizes,
        places,
        too_many.flatten(),
        shared_names(members),
        other_policies(members),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub(crate) fn other_policies(members: &[&Joining]) -> Option<Finding> {
    disagreement(
        members,
        "policy",
        |member| flags(&member.policy, member.report_only),
        "pass the same flags on every node; RAILCHECK_ variables and config files count too",
    )
}

fn names<'a>(members: impl IntoIterator<Item = &'a &'a Joining>) -> Vec<Text> {
    members.into_iter().map(|member| member.inventory.node.clone()).collect()
}

/// Blames the minority, or all in a tie.
fn disagreement(
    members: &[&Joining],
    subject: &str,
    view: impl Fn(&Joining) -> String,
    remedy: &str,
) -> Option<Finding> {
    let groups = members.iter().into_group_map_by(|member| view(member));
    let groups = groups.into_iter().map(|(view, group)| (view, names(group)));
    let groups =
        groups.sorted_by_key(|(view, group)| (Reverse(group.len()), view.clone())).collect_vec();
    let [(_, largest), (_, second), ..] = &groups[..] else { return None };
    let odd = groups.iter().skip(usize::from(largest.len() > second.len()));
    Some(error(
        Code::JobMismatch,
        odd.flat_map(|(_, group)| group.clone()).collect(),
        |nodes| format!("the nodes disagree on the job's {subject}: see {nodes}"),
        groups.iter().map(|(view, group)| (brief(group), view.to_string())),
        remedy,
    ))
}

/// The flags that would ask for this policy.
fn flags(policy: &Policy, report_only: bool) -> String {
    fn list(flag: &str, items: impl IntoIterator<Item = impl Display>) -> Option<String> {
        let items = items.into_iter().join(",");
        (!items.is_empty()).then(|| format!("--{flag} {items}"))
    }
    let Policy {
        transport,
        min_rails,
        libs,
        lib_versions,
        include,
        exclude,
        deny,
        allow,
        probe,
        topology_files,
    } = policy;
    let flags = [
        list("transport", [transport]),
        list("min-rails", Some(min_rails).filter(|&&rails| rails > 0)),
        list("lib", libs),
        list("lib-version", lib_versions.iter().map(|(lib, version)| format!("{lib}={version}"))),
        list("include", include),
        list("exclude", exclude),
        list("deny", deny),
        list("allow", allow),
        list("probe", [probe]),
        topology_files.then(|| "--topology-files".into()),
        report_only.then(|| "--report-only".into()),
    ];
    flags.into_iter().flatten().join(" ")
}

/// Members that run in different Slurm jobs, say, or as different users.
fn two_jobs(members: &[&Joining]) -> Option<Finding> {
    let kinds = members.iter().flat_map(|member| member.origin.keys()).unique().sorted();
    kinds.into_iter().find_map(|kind| {
        let known = members.iter().copied().filter(|member| member.origin.contains_key(kind));
        let view = |member: &Joining| member.origin[kind].to_string();
        disagreement(&known.collect_vec(), kind, view, "give each job its own --job")
    })
}

fn shared_ranks(members: &[&Joining]) -> Option<Finding> {
    let by_rank =
        members.iter().filter_map(|member| Some((member.node_rank?, member))).into_group_map();
    let shared = by_rank.into_iter().filter(|(_, claimants)| claimants.len() > 1);
    let shared = shared.map(|(rank, claimants)| (rank, names(claimants))).sorted().collect_vec();
    (!shared.is_empty()).then(|| {
        error(
            Code::JobMismatch,
            shared.iter().flat_map(|(_, claimants)| claimants.clone()).collect(),
            |nodes| format!("more than one process claims the same place, on {nodes}"),
            shared.iter().map(|(rank, claimants)| {
                let nodes = brief(claimants.iter().unique());
                (nodes, format!("{} claim node rank {rank}", claimants.len()))
            }),
            "give each node its own --node-rank, and each job its own --job",
        )
    })
}

fn too_many(members: &[&Joining], presence: &Presence) -> Option<Finding> {
    let (present, size, unit) = (presence.present, presence.size.number(), presence.size.unit());
    // torchrun keeps nodes beyond an elastic job's largest size as spares.
    (present > size && !matches!(presence.size, Size::Elastic { .. })).then(|| {
        error(
            Code::JobMismatch,
            names(members),
            |nodes| format!("{present} {unit} joined a job of {size}, from {nodes}"),
            [],
            "check --nnodes, and give each job its own --job",
        )
    })
}

/// One machine may hold several of a job's places. Two machines cannot hold one name.
fn shared_names(members: &[&Joining]) -> Option<Finding> {
    let mut first = HashMap::with_capacity(members.len());
    let twice = members.iter().filter(|member| {
        first.insert(&member.inventory.node, **member).is_some_and(|other| {
            let is_same_machine = match other.machine.as_ref().zip(member.machine.as_ref()) {
                Some((first, second)) => first == second,
                None => other.inventory.interfaces == member.inventory.interfaces,
            };
            member.abilities.saved || other.abilities.saved || !is_same_machine
        })
    });
    let twice = names(twice);
    (!twice.is_empty()).then(|| {
        error(
            Code::JobMismatch,
            twice,
            |nodes| format!("more than one node is named {nodes}"),
            [],
            "give each node a hostname, a --node or an --inventory of its own",
        )
    })
}

/// Nodes whose railcheck would reject their part of the plan after their peers had started.
pub(crate) fn outdated_nodes(members: &[&Joining], plan: &Plan) -> Option<Finding> {
    let limited = members.iter().filter(|member| !member.abilities.lacks_variables.is_empty());
    let limited: HashMap<_, _> =
        limited.map(|member| (&member.inventory.node, &member.abilities)).collect();
    let rejections = plan.nodes.iter().filter_map(|node| {
        let abilities = limited.get(&node.name)?;
        let mut changed = node.env.keys().chain(&node.unset);
        let variable = changed.find(|name| abilities.lacks_variables.contains(&name.as_str()))?;
        let why = format!("railcheck {} does not take {variable}", abilities.version);
        Some((why, node.name.clone()))
    });
    let rejections = rejections.into_group_map().into_iter().sorted().collect_vec();
    (!rejections.is_empty()).then(|| {
        error(
            Code::JobMismatch,
            rejections.iter().flat_map(|(_, nodes)| nodes.clone()).collect(),
            |nodes| format!("the railcheck on {nodes} is too old for this plan"),
            rejections.iter().map(|(why, nodes)| (brief(nodes), why.to_string())),
            concat!("install railcheck ", env!("CARGO_PKG_VERSION"), " there"),
        )
    })
}
