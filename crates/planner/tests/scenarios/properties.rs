//! What holds for any cluster. `SEEDS=20000` searches further, and `FIRST_SEED` says from where.
//!
//! Every sample is also judged as a scenario is: it keeps the promise of `promise.rs`, its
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

/// Seeds that have failed before.
const HARD_SEEDS: [u64; 11] =
    [52499, 56979, 115033, 151301, 163579, 163708, 164206, 170716, 178392, 190254, 192485];

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

/// The same in every CI run, so that a commit's result is its own. Fresh ones elsewhere.
fn seeds() -> impl Iterator<Item = u64> + Clone {
    let is_ci = std::env::var_os("CI").is_some();
    let first =
        number("FIRST_SEED").unwrap_or_else(|| if is_ci { 0 } else { fastrand::u64(..1 << 40) });
    (first..first + number("SEEDS").unwrap_or(200)).chain(HARD_SEEDS)
}

/// Runs a property on many seeds, and shows the smallest cluster for each way in which it fails.
fn for_each_seed(name: &str, property: impl Fn(u64) -> (Scenario, Judged)) {
    let seeds = seeds();
    let mut failures: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for seed in seeds.clone() {
        if let (scenario, Err(wrong)) = property(seed) {
            let kind = wrong.chars().filter(|c| !c.is_ascii_digit()).take(40).collect();
            let size: usize = scenario.nodes.iter().map(|node| node.rdma.len() + 1).sum();
            failures.entry(kind).or_default().push((size, seed, wrong));
        }
    }
    let mut shown = failures.values().map(|alike| {
        let (_, seed, wrong) = alike.iter().min().expect("a failure");
        let failure = property(*seed).0.describe_failure(&format!("{name}-{seed}"), wrong);
        format!("FAILED on {} of {} seeds: {failure}", alike.len(), seeds.clone().count())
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
    libraries
        .iter()
        .filter_map(|own| plan.libraries.get(own))
        .map(|own| own.rails)
        .min()
        .unwrap_or(0)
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
            // A recent NCCL keeps a rail of unequal MTUs.
            expect.rails = (fault.code() != Code::MtuMismatch).then_some(sample.rails - cost);
        }
        let must_agree = sample.cluster.policy.transport == TransportPolicy::Any;
        expect.verdict = (must_agree || fault.cost().is_some()).then_some(Verdict::Agreed);
        judged(&sample, expect, |outcome| {
            let loud = outcome.findings.iter().filter(|finding| finding.severity != Severity::Info);
            let stray = loud
                .filter(|finding| finding.code != fault.code())
                .map(|finding| finding.code)
                .join(", ");
            ensure!(stray.is_empty(), "{} also raises {stray}", fault.code());
            Ok(())
        })
    });
}

/// A port that most nodes lack is how the site is built, and one that is slow wherever it works
/// is a storage port. No inventory tells these from faults.
fn rails_that_look_spare(sample: &Sample) -> usize {
    let (faults, nodes) =
        (sample.faults.iter().map(|(_, fault)| *fault), sample.cluster.hosts.len());
    // On one network, a node with fewer devices has just that, whichever they are.
    let is_flat = sample.fabric.is_some_and(|fabric| !fabric.is_isolated());
    let is_any_alike = is_flat && faults.clone().any(|fault| matches!(fault, Fault::DeviceGone(_)));
    let looks_spare = |&rail: &usize| {
        let lost = faults.clone().filter_map(Fault::lost_device);
        let lost = lost.filter(|&device| device == rail || is_any_alike && rail == 0).count();
        let unsound =
            faults.clone().filter(|own| [Fault::SlowLink(rail), Fault::AllPortsDown].contains(own));
        lost * 2 > nodes || lost + unsound.count() == nodes
    };
    (0..sample.rails).filter(looks_spare).count()
}

#[test]
fn with_several_faults_no_rail_is_dropped_without_a_finding() {
    for_each_seed("faults", |seed| {
        let sample = Sample::healthy(seed).with_faults(2 + seed as usize % 2).disguised();
        judged(&sample, Expect::default(), |outcome| {
            let Some(plan) = &outcome.plan else { return Ok(()) };
            let is_warned =
                outcome.findings.iter().any(|finding| finding.severity == Severity::Warning);
            let spares = rails_that_look_spare(&sample);
            let turned_off =
                sample.faults.iter().filter(|(_, fault)| *fault == Fault::RdmaDisabled);
            let is_warned = is_warned || turned_off.count() == sample.cluster.hosts.len();
            ensure!(
                least_rails(plan) + spares >= sample.rails || is_warned,
                "rails are dropped in silence"
            );
            let cost: Option<usize> = sample.faults.iter().map(|(_, fault)| fault.cost()).sum();
            let sound = cost.map_or(0, |cost| sample.rails.saturating_sub(cost + spares));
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
            let host =
                sample.cluster.hosts.iter_mut().find(|host| host.inventory.node == node.name);
            host.unwrap().inventory.context.env.extend((*node.env).clone());
        }
        judged(&sample, Expect { quiet: true, ..Expect::default() }, |outcome| {
            let libraries =
                [&outcome.plan, &first].map(|plan| plan.as_ref().map(|plan| &plan.libraries));
            ensure!(libraries[0] == libraries[1], "the libraries' shares change: {libraries:?}");
            let mut codes = outcome.findings.iter().map(|finding| finding.code);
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

fn keeps_the_promise(seed: u64, probed: bool) -> (Scenario, Judged) {
    let sample = Sample::of_any_layout(seed, probed);
    let expect = Expect { isolation_hidden: sample.hides_isolation(), ..Expect::default() };
    let scenario = Scenario { probed, ..sample.cluster.expecting(&sample.describe(), expect) };
    let judgement = scenario.judge(&scenario.plan());
    (scenario, judgement)
}

#[test]
fn inferred_plans_keep_the_promise_on_any_layout() {
    for_each_seed("inferred", |seed| keeps_the_promise(seed, false));
}

#[test]
fn probed_plans_keep_the_promise_on_any_layout() {
    for_each_seed("probed", |seed| keeps_the_promise(seed, true));
}
