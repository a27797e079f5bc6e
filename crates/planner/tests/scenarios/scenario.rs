//! Inventories, their true wiring and what the planner should make of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use itertools::Itertools;
use railcheck_libraries::Environment;
use railcheck_model::{
    Alternative, Code, Inventory, Library, Outcome, Plan, Policy, Severity, Text, Transport,
    Verdict,
};
use railcheck_planner::Step;
use serde::{Deserialize, Serialize};

use crate::{
    Judged, ensure,
    promise::changes,
    wiring::{self, WiredNode, Wiring},
};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    pub about: String,
    pub policy: Policy,
    /// Probes are answered from the wiring. Otherwise the plan is inferred.
    #[serde(default)]
    pub probed: bool,
    pub expect: Expect,
    pub wiring: BTreeMap<Text, Wiring>,
    pub nodes: Vec<Inventory>,
}

/// What is absent may be anything.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Expect {
    pub verdict: Option<Verdict>,
    pub transport: Option<Transport>,
    pub rails: Option<usize>,
    /// No warning and no error.
    pub quiet: bool,
    /// Some warning or error.
    pub loud: bool,
    /// The control network's name in the wiring.
    pub control: Option<String>,
    /// No inventory shows whether the rails reach each other.
    pub isolation_hidden: bool,
    /// Warnings or errors, each with exactly the nodes that it blames.
    pub findings: BTreeMap<Code, Option<BTreeSet<Text>>>,
    /// The nodes that the alternative leaves out.
    pub exclude: Option<BTreeSet<Text>>,
    pub libraries: BTreeMap<Library, Share>,
    /// Variables that end up with a value other than `all`.
    pub set: Vec<Text>,
    /// Variables that the plan neither sets nor unsets.
    pub untouched: Vec<Text>,
    /// Variables that every node keeps as inherited.
    pub kept: Vec<Text>,
    /// Variables that no node keeps as inherited.
    pub changed: Vec<Text>,
}

/// What a library really gets.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Share {
    pub transport: Option<Transport>,
    pub rails: Option<usize>,
    pub networks: Option<BTreeSet<String>>,
}

fn expect<T: PartialEq + std::fmt::Debug>(what: &str, got: &T, wanted: &Option<T>) -> Judged {
    match wanted {
        Some(wanted) if wanted != got => Err(format!("{what} is {got:?}, not {wanted:?}")),
        _ => Ok(()),
    }
}

pub(crate) fn report(outcome: &Outcome) -> String {
    anstream::adapter::strip_str(&railcheck_report::report_with_settings(outcome)).to_string()
}

impl Scenario {
    pub(crate) fn plan(&self) -> Outcome {
        self.plan_for(&self.nodes.iter().collect_vec())
    }

    fn plan_for(&self, nodes: &[&Inventory]) -> Outcome {
        if !self.probed {
            return railcheck_report::outcome(railcheck_planner::plan(nodes, &self.policy));
        }
        let mut passes = Vec::new();
        loop {
            let probes = match railcheck_planner::next_step(nodes, &self.policy, &passes) {
                Step::Decided(decision) => return railcheck_report::outcome(*decision),
                Step::Probe(probes) => probes.into_iter(),
                Step::Measure(_) => panic!("no path was timed, so none can look slow"),
            };
            passes.push(probes.map(|probe| wiring::test(probe, |node| self.wired(node))).collect());
            assert!(passes.len() <= 8, "the probes do not end");
        }
    }

    /// Judges the planner, and holds its report to the snapshot of this name.
    pub(crate) fn assert(&self, name: &str) {
        let outcome = self.plan();
        if let Err(wrong) = self.judge(&outcome) {
            panic!("{}", self.describe_failure(name, &wrong));
        }
        insta::with_settings!({
            snapshot_path => "../../../../tests/scenarios/reports",
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, {
            insta::assert_snapshot!(name, report(&outcome));
        });
    }

    /// Also saves the scenario, in the form that `tests/scenarios` takes.
    pub(crate) fn describe_failure(&self, name: &str, wrong: &str) -> String {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.json"));
        fs::write(&path, serde_json::to_vec(self).expect("plain data")).expect("a folder to write");
        format!("{wrong}\n{}: {}\n{}", path.display(), self.about, report(&self.plan()))
    }

    pub(crate) fn judge(&self, outcome: &Outcome) -> Judged {
        self.nodes.iter().try_for_each(Inventory::validate).map_err(|error| error.to_string())?;
        expect("the verdict", &outcome.verdict, &self.expect.verdict)?;
        self.judge_form(outcome)?;
        self.judge_findings(outcome)?;
        let excluded = outcome
            .alternative
            .iter()
            .flat_map(|alternative| alternative.exclude.clone())
            .collect();
        expect("the alternative's exclusion", &excluded, &self.expect.exclude)?;
        // The rest may hide faults that the whole job had no reason to probe for.
        outcome
            .alternative
            .iter()
            .filter(|_| !self.probed)
            .try_for_each(|alternative| self.judge_alternative(alternative))?;
        self.judge_promise(outcome)?;
        if let Some(plan) = &outcome.plan {
            self.judge_plan(plan)?;
            self.judge_variables(plan)?;
        }
        let reversed = self.plan_for(&self.nodes.iter().rev().collect_vec());
        ensure!(reversed == *outcome, "the outcome depends on the order of the nodes");
        Ok(())
    }

    fn judge_form(&self, outcome: &Outcome) -> Judged {
        let has_error = outcome.findings.iter().any(|finding| finding.severity == Severity::Error);
        ensure!(has_error == outcome.plan.is_none(), "the verdict and the errors disagree");
        ensure!(
            outcome.findings.is_sorted_by_key(|finding| finding.severity),
            "the gravest is not first"
        );
        for finding in &outcome.findings {
            let code = finding.code;
            let has_remedy = finding.remedy.as_ref().is_some_and(|text| !text.is_empty());
            ensure!(has_remedy || finding.severity == Severity::Info, "{code} has no remedy");
            let is_known = |name| self.wiring.contains_key(name);
            ensure!(finding.nodes.iter().all(is_known), "{code} names a stranger");
            ensure!(!finding.nodes.is_empty(), "{code} names no node");
        }
        Ok(())
    }

    fn judge_findings(&self, outcome: &Outcome) -> Judged {
        let loud = || outcome.findings.iter().filter(|finding| finding.severity != Severity::Info);
        let alarms = loud().map(|finding| finding.code).unique().join(", ");
        ensure!(!self.expect.quiet || alarms.is_empty(), "a false alarm: {alarms}");
        ensure!(!self.expect.loud || !alarms.is_empty(), "nothing warns");
        for (code, nodes) in &self.expect.findings {
            // The plan mends a hostname at no cost, so that one may be a mere note.
            let is_heard =
                |severity| severity != Severity::Info || *code == Code::HostnameUnreachable;
            let found = outcome
                .findings
                .iter()
                .filter(|finding| finding.code == *code && is_heard(finding.severity));
            let blamed: BTreeSet<_> = found.flat_map(|finding| finding.nodes.clone()).collect();
            ensure!(!blamed.is_empty(), "no {code} among [{alarms}]");
            expect(&format!("the blame for {code}"), &blamed, nodes)?;
        }
        Ok(())
    }

    fn judge_alternative(&self, alternative: &Alternative) -> Judged {
        let rest = self.nodes.iter().filter(|node| !alternative.exclude.contains(&node.node));
        let plan = self.plan_for(&rest.collect_vec()).plan;
        let got = plan.map(|plan| (plan.transport, plan.nodes[0].rails.len()));
        expect("the alternative", &got, &Some(Some((alternative.transport, alternative.rails))))
    }

    fn judge_plan(&self, plan: &Plan) -> Judged {
        expect("the transport", &plan.transport, &self.expect.transport)?;
        expect("the number of rails", &plan.nodes[0].rails.len(), &self.expect.rails)?;
        ensure!(!plan.digest.is_empty(), "the plan has no digest");
        if self.expect.control.is_some() {
            expect("the control network", &self.control_network(plan)?, &self.expect.control)?;
        }
        for (library, wanted) in &self.expect.libraries {
            let share = plan.libraries.get(library).ok_or(format!("{library} is not planned"))?;
            expect(&format!("{library}'s transport"), &share.transport, &wanted.transport)?;
            expect(&format!("{library}'s number of rails"), &share.rails, &wanted.rails)?;
            let used = self.connect_as_planned(*library, plan)?;
            ensure!(!used.is_unknown, "{library} is left to chance");
            expect(&format!("{library}'s set of networks"), &used.networks, &wanted.networks)?;
        }
        Ok(())
    }

    fn judge_variables(&self, plan: &Plan) -> Judged {
        for planned in &plan.nodes {
            let inventory = self.wired(&planned.name).inventory;
            let changes = changes(planned);
            let node = Environment::new(inventory, &self.policy.lib_versions).with(&changes);
            for name in &self.expect.kept {
                let inherited = node.unchanged().setting(name);
                ensure!(
                    inherited.is_some() && node.setting(name) == inherited,
                    "{name} is not kept"
                );
            }
            for name in &self.expect.set {
                ensure!(
                    node.setting(name).is_some_and(|value| value != "all"),
                    "{name} is not set"
                );
            }
            for name in &self.expect.untouched {
                let is_touched = planned.env.contains_key(name) || planned.unset.contains(name);
                ensure!(!is_touched, "{name} is not left alone");
            }
            for name in &self.expect.changed {
                let inherited = inventory.context.env.get(name).map(Text::as_str);
                ensure!(node.setting(name) != inherited, "{name} is left as it was inherited");
            }
        }
        Ok(())
    }

    pub(crate) fn wired(&self, name: &str) -> WiredNode<'_> {
        let inventory =
            self.nodes.iter().find(|node| node.node == name).expect("a node of the job");
        WiredNode { inventory, wiring: &self.wiring[name] }
    }
}
