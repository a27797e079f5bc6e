//! What holds for any cluster. `SEEDS=20000` searches further.
//!
//! Every sample is also judged as a scenario is: an agreed plan connects in the true wiring, its
//! alternative is real, and the order of the nodes changes nothing.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{
    Code, Library, Link, Outcome, Plan, Severity, Transport, TransportPolicy, Verdict,
};

use crate::{
    Judged, ensure,
    faults::Fault,
    generate::Sample,
    scenario::{Expect, Scenario},
};

/// Runs a property on many seeds, and shows the smallest cluster for each way in which it fails.
fn for_each_seed(name: &str, property: impl Fn(u64) -> (Scenario, Judged)) {
    let seeds = std::env::var("SEEDS").map_or(200, |it| it.parse().expect("a number of seeds"));
    let mut failures: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for seed in 0..seeds {
        if let (scenario, Err(wrong)) = property(seed) {
            let kind = wrong.chars().filter(|c| !c.is_ascii_digit()).take(40).collect();
            let size: usize = scenario.nodes.iter().map(|it| it.rdma.len() + 1).sum();
            failures.entry(kind).or_default().push((size, seed, wrong));
        }
    }
    let mut shown = failures.values().map(|alike| {
        let (_, seed, wrong) = alike.iter().min().expect("a failure");
        let failure = property(*seed).0.describe_failure(&format!("{name}-{seed}"), wrong);
        format!("FAILED on {} of {seeds} seeds: {failure}", alike.len())
    });
    assert!(failures.is_empty(), "\n{}", shown.join("\n"));
}

/// Judges a sample as a scenario, and then by a further rule.
fn judged(
    sample: &Sample,
    expect: Expect,
    rule: impl Fn(&Outcome) -> Judged,
) -> (Scenario, Judged) {
    let scenario = sample.cluster.expecting(&sample.describe(), expect);
    let outcome = scenario.plan();
    let judgement = scenario.judge(&outcome).and_then(|()| rule(&outcome));
    (scenario, judgement)
}

fn transport(sample: &Sample) -> Transport {
    match sample.fabric.map(|fabric| fabric.link()) {
        Some(Link::Roce) => Transport::Roce,
        Some(_) => Transport::Infiniband,
        None => Transport::Tcp,
    }
}

/// The fewest rails that a library is given, of those that can use them all.
fn least_rails(plan: &Plan) -> usize {
    let libraries = [Library::Nccl, Library::Ucx, Library::OpenMpi];
    libraries.iter().filter_map(|it| plan.libraries.get(it)).map(|it| it.rails).min().unwrap_or(0)
}

#[test]
fn a_healthy_cluster_gets_every_rail_and_no_warning() {
    for_each_seed("healthy", |seed| {
        let sample = Sample::healthy(seed).disguised();
        let expect = Expect {
            verdict: Some(Verdict::Agreed),
            transport: Some(transport(&sample)),
            rails: Some(sample.rails),
            quiet: true,
            exclude: Some([].into()),
            ..Expect::default()
        };
        judged(&sample, expect, |outcome| {
            let rails = outcome.plan.as_ref().map_or(0, least_rails);
            ensure!(rails == sample.rails, "a library gets only {rails} rails");
            Ok(())
        })
    });
}

#[test]
fn a_lone_fault_is_named_blames_its_node_and_costs_no_more_than_it_must() {
    for_each_seed("fault", |seed| {
        let sample = Sample::healthy(seed).with_faults(1).disguised();
        let (victim, fault) = sample.faults[0].clone();
        let stands_out = sample.cluster.hosts.len() > 2;
        let blamed = stands_out.then(|| [victim.clone()].into());
        let mut expect = Expect { findings: [(fault.code(), blamed)].into(), ..Expect::default() };
        if let Some(cost) = fault.cost() {
            expect.transport = Some(transport(&sample));
            expect.rails = Some(sample.rails - cost);
        }
        let must_agree = sample.cluster.policy.transport == TransportPolicy::Any;
        expect.verdict = (must_agree || fault.cost().is_some()).then_some(Verdict::Agreed);
        judged(&sample, expect, |outcome| {
            let loud = outcome.findings.iter().filter(|it| it.severity != Severity::Info);
            let stray = loud.filter(|it| it.code != fault.code()).map(|it| it.code).join(", ");
            ensure!(stray.is_empty(), "{} also raises {stray}", fault.code());
            Ok(())
        })
    });
}

#[test]
fn with_several_faults_no_rail_is_dropped_without_a_finding() {
    for_each_seed("faults", |seed| {
        let sample = Sample::healthy(seed).with_faults(2 + seed as usize % 2).disguised();
        judged(&sample, Expect::default(), |outcome| {
            let Some(plan) = &outcome.plan else { return Ok(()) };
            let is_warned = outcome.findings.iter().any(|it| it.severity == Severity::Warning);
            // What most nodes lack or never had is how the site is built, and no fault.
            let lacking = sample.faults.iter().map(|(_, it)| *it).filter(|it| {
                it.cost() != Some(0) || matches!(it, Fault::RdmaDisabled | Fault::SlowLink(_))
            });
            let is_told = is_warned || lacking.count() * 2 > sample.cluster.hosts.len();
            ensure!(least_rails(plan) == sample.rails || is_told, "rails are dropped in silence");
            let cost: Option<usize> = sample.faults.iter().map(|(_, it)| it.cost()).sum();
            let is_flat = sample.fabric.is_some_and(|it| !it.is_isolated());
            let slow = sample.faults.iter().filter_map(|(_, fault)| match fault {
                Fault::SlowLink(device) => Some(if is_flat { 0 } else { *device }),
                _ => None,
            });
            // A rail that is slow on most nodes cannot be told from a storage rail.
            let is_most = |nodes: &usize| nodes * 2 > sample.cluster.hosts.len();
            let like_storage = slow.counts().into_values().filter(is_most).count();
            let sound = cost.map_or(0, |cost| sample.rails.saturating_sub(cost + like_storage));
            ensure!(plan.nodes[0].rails.len() >= sound, "fewer rails are planned than are sound");
            Ok(())
        })
    });
}

#[test]
fn a_plan_that_is_inherited_is_kept() {
    for_each_seed("inherited", |seed| {
        let mut sample = Sample::healthy(seed).disguised();
        let first = sample.cluster.expecting("", Expect::default()).plan().plan;
        for node in first.iter().flat_map(|plan| &plan.nodes) {
            let host = sample.cluster.hosts.iter_mut().find(|it| it.inventory.node == node.name);
            host.unwrap().inventory.context.env.extend(node.env.clone());
        }
        judged(&sample, Expect { quiet: true, ..Expect::default() }, |outcome| {
            let libraries = [&outcome.plan, &first].map(|it| it.as_ref().map(|it| &it.libraries));
            ensure!(libraries[0] == libraries[1], "the libraries' shares change: {libraries:?}");
            let mut codes = outcome.findings.iter().map(|it| it.code);
            ensure!(!codes.contains(&Code::SettingOverridden), "its own setting is overridden");
            Ok(())
        })
    });
}

#[test]
fn whatever_is_inherited_an_agreed_plan_connects() {
    for_each_seed("settings", |seed| {
        let sample = Sample::healthy(seed).with_more_libraries().with_faults(seed as usize % 2);
        judged(&sample.with_settings().disguised(), Expect::default(), |_| Ok(()))
    });
}
