//! Inventories, their true wiring and what the planner should make of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use itertools::Itertools;
use railcheck_checker::Node;
use railcheck_model::{
    Alternative, Code, Inventory, Library, Outcome, Plan, Policy, Severity, Text, Transport,
    Verdict,
};
use serde::{Deserialize, Serialize};

use crate::{
    Judged, ensure,
    wiring::{Job, Wiring},
};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scenario {
    pub about: String,
    pub policy: Policy,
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
    /// Warnings or errors, each with exactly the nodes that it blames.
    pub findings: BTreeMap<Code, Option<BTreeSet<Text>>>,
    /// The nodes that the alternative leaves out.
    pub exclude: Option<BTreeSet<Text>>,
    pub libraries: BTreeMap<Library, Share>,
    /// Variables that end up with a value other than `all`.
    pub set: Vec<Text>,
    /// Variables that the plan neither sets nor unsets.
    pub untouched: Vec<Text>,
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
        railcheck_planner::plan(&self.nodes.iter().collect_vec(), &self.policy)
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
        self.nodes.iter().try_for_each(Inventory::validate).map_err(|it| it.to_string())?;
        expect("the verdict", &outcome.verdict, &self.expect.verdict)?;
        self.judge_form(outcome)?;
        self.judge_findings(outcome)?;
        let excluded = outcome.alternative.iter().flat_map(|it| it.exclude.clone()).collect();
        expect("the alternative's exclusion", &excluded, &self.expect.exclude)?;
        outcome.alternative.iter().try_for_each(|it| self.judge_alternative(it))?;
        if let Some(plan) = &outcome.plan {
            let is_assumed = outcome.findings.iter().any(|it| it.code == Code::VersionAssumed);
            self.judge_plan(plan, &Job::new(self, outcome, plan), is_assumed)?;
            self.judge_variables(plan)?;
        }
        let reversed =
            railcheck_planner::plan(&self.nodes.iter().rev().collect_vec(), &self.policy);
        ensure!(reversed == *outcome, "the outcome depends on the order of the nodes");
        Ok(())
    }

    fn judge_form(&self, outcome: &Outcome) -> Judged {
        let has_error = outcome.findings.iter().any(|it| it.severity == Severity::Error);
        ensure!(has_error == outcome.plan.is_none(), "the verdict and the errors disagree");
        ensure!(outcome.findings.is_sorted_by_key(|it| it.severity), "the gravest is not first");
        for finding in &outcome.findings {
            let code = finding.code;
            ensure!(code != Code::PlanWithheld, "the checker objects: {}", finding.message);
            let has_remedy = finding.remedy.as_ref().is_some_and(|it| !it.is_empty());
            ensure!(has_remedy || finding.severity == Severity::Info, "{code} has no remedy");
            let is_known = |name| self.wiring.contains_key(name);
            ensure!(finding.nodes.iter().all(is_known), "{code} names a stranger");
            ensure!(!finding.nodes.is_empty(), "{code} names no node");
        }
        Ok(())
    }

    fn judge_findings(&self, outcome: &Outcome) -> Judged {
        let loud = || outcome.findings.iter().filter(|it| it.severity != Severity::Info);
        let alarms = loud().map(|it| it.code).unique().join(", ");
        ensure!(!self.expect.quiet || alarms.is_empty(), "a false alarm: {alarms}");
        for (code, nodes) in &self.expect.findings {
            // The plan mends a hostname at no cost, so that one may be a mere note.
            let is_heard =
                |severity| severity != Severity::Info || *code == Code::HostnameUnreachable;
            let found =
                outcome.findings.iter().filter(|it| it.code == *code && is_heard(it.severity));
            let blamed: BTreeSet<_> = found.flat_map(|it| it.nodes.clone()).collect();
            ensure!(!blamed.is_empty(), "no {code} among [{alarms}]");
            expect(&format!("the blame for {code}"), &blamed, nodes)?;
        }
        Ok(())
    }

    fn judge_alternative(&self, alternative: &Alternative) -> Judged {
        let rest = self.nodes.iter().filter(|it| !alternative.exclude.contains(&it.node));
        let plan = railcheck_planner::plan(&rest.collect_vec(), &self.policy).plan;
        let got = plan.map(|plan| (plan.transport, plan.nodes[0].rails.len()));
        expect("the alternative", &got, &Some(Some((alternative.transport, alternative.rails))))
    }

    fn judge_plan(&self, plan: &Plan, job: &Job<'_>, is_version_assumed: bool) -> Judged {
        expect("the transport", &plan.transport, &self.expect.transport)?;
        expect("the number of rails", &plan.nodes[0].rails.len(), &self.expect.rails)?;
        ensure!(!plan.digest.is_empty(), "the plan has no digest");
        let networks = job.connect(is_version_assumed)?;
        for (library, wanted) in &self.expect.libraries {
            let share = plan.libraries.get(library).ok_or(format!("{library} is not planned"))?;
            expect(&format!("{library}'s transport"), &share.transport, &wanted.transport)?;
            expect(&format!("{library}'s number of rails"), &share.rails, &wanted.rails)?;
            let used = networks.get(library).ok_or(format!("{library} is left to chance"))?;
            expect(&format!("{library}'s set of networks"), used, &wanted.networks)?;
        }
        Ok(())
    }

    fn judge_variables(&self, plan: &Plan) -> Judged {
        for planned in &plan.nodes {
            let inventory = self.inventory(&planned.name);
            let node = Node { inventory, policy: &self.policy, planned };
            for name in &self.expect.set {
                ensure!(node.setting(name).is_some_and(|it| it != "all"), "{name} is not set");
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

    pub(crate) fn inventory(&self, name: &str) -> &Inventory {
        self.nodes.iter().find(|it| it.node == name).expect("a node of the job")
    }
}
