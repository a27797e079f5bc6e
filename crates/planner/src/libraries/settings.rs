//! Each node's variables: those that it inherits, and the plan's changes to them.

use std::collections::BTreeMap;

use compact_str::ToCompactString;
use itertools::Itertools;
use railcheck_model::{Code, Env, Inventory, NodePlan, Severity, Text};

use crate::{job::Job, note::Note, tally};

fn config_files(node: &Inventory) -> impl Iterator<Item = &Env> {
    let context = &node.context;
    let files = [
        context.nccl.as_ref().map(|it| &it.conf),
        context.ucx.as_ref().map(|it| &it.conf),
        context.openmpi.as_ref().map(|it| &it.conf),
    ];
    files.into_iter().flatten()
}

/// The names in a node's environment and config files.
pub(crate) fn variables(node: &Inventory) -> impl Iterator<Item = &str> {
    config_files(node).chain([&node.context.env]).flat_map(Env::keys).map(|it| it.as_str())
}

/// What a library's config files give a variable.
pub(super) fn configured<'a>(node: &'a Inventory, name: &str) -> Option<&'a str> {
    config_files(node).find_map(|it| it.get(name)).map(|it| it.as_str())
}

/// What a library would read without the plan, even if it is blank.
pub(super) fn raw<'a>(node: &'a Inventory, name: &str) -> Option<&'a str> {
    node.context.env.get(name).map(|it| it.as_str()).or_else(|| configured(node, name))
}

/// As [`raw`], for the many variables to which blank means unset.
pub(super) fn inherited<'a>(node: &'a Inventory, name: &str) -> Option<&'a str> {
    raw(node, name).filter(|it| !it.is_empty())
}

/// Whether a list starts with the `^` that turns it into one of exclusions, and the rest of it.
pub(super) fn negation(list: &str) -> (bool, &str) {
    list.strip_prefix('^').map_or((false, list), |rest| (true, rest))
}

/// A number as NCCL reads it: `0x10` is 16, and `010` is 8.
pub(super) fn number(node: &Inventory, name: &str) -> Option<i64> {
    let text = inherited(node, name)?.trim();
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => i64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

#[derive(Clone, Default)]
enum Change {
    #[default]
    None,
    Set(Text),
    Unset,
}

pub(crate) struct Settings<'s, 'a> {
    pub(super) job: &'s Job<'a>,
    pub(super) launcher: Env,
    pub(super) notes: Vec<Note>,
    /// By variable, then by node, which is the order in which they are made.
    changes: BTreeMap<&'static str, Vec<Change>>,
    /// By gravity and variable: each node whose inherited value was replaced.
    replaced: BTreeMap<(Severity, &'static str), Vec<usize>>,
}

impl<'s, 'a> Settings<'s, 'a> {
    pub(super) fn new(job: &'s Job<'a>) -> Self {
        let (launcher, notes, changes, replaced) = Default::default();
        Self { job, launcher, notes, changes, replaced }
    }

    fn change(&mut self, node: usize, name: &'static str) -> &mut Change {
        &mut self.changes.entry(name).or_insert_with(|| vec![Change::None; self.job.size()])[node]
    }

    /// Sets a variable whose inherited value, if it has another, would have broken the job.
    pub(super) fn set(&mut self, node: usize, name: &'static str, value: impl ToCompactString) {
        self.set_at(Severity::Warning, node, name, value);
    }

    pub(super) fn set_everywhere(&mut self, name: &'static str, value: &str) {
        self.job.all().for_each(|node| self.set(node, name, value));
    }

    /// Sets a variable, and reports at `severity` if that replaces an inherited value.
    pub(super) fn set_at(
        &mut self,
        severity: Severity,
        node: usize,
        name: &'static str,
        value: impl ToCompactString,
    ) {
        let value = value.to_compact_string();
        if self.job.inherits(name)
            && inherited(self.job.nodes[node], name).is_some_and(|it| it != value)
        {
            self.replaced.entry((severity, name)).or_default().push(node);
        }
        self.set_silently(node, name, value);
    }

    /// For a change that a finding of its own explains.
    pub(super) fn set_silently(
        &mut self,
        node: usize,
        name: &'static str,
        value: impl ToCompactString,
    ) {
        *self.change(node, name) = Change::Set(value.to_compact_string());
    }

    /// Takes away an inherited value. `mask` stands in where a config file would supply one.
    pub(super) fn clear(
        &mut self,
        severity: Severity,
        node: usize,
        name: &'static str,
        mask: &str,
    ) {
        if raw(self.job.nodes[node], name).is_some() {
            self.replaced.entry((severity, name)).or_default().push(node);
            self.clear_silently(node, name, mask);
        }
    }

    pub(super) fn clear_silently(&mut self, node: usize, name: &'static str, mask: &str) {
        let inventory = self.job.nodes[node];
        if configured(inventory, name).is_some() {
            self.set_silently(node, name, mask);
        } else if inventory.context.env.contains_key(name) {
            *self.change(node, name) = Change::Unset;
        }
    }

    /// What the library will read.
    pub(super) fn effective(&self, node: usize, name: &str) -> Option<&str> {
        match self.changes.get(name).map(|changes| &changes[node]) {
            Some(Change::Set(value)) => Some(value),
            Some(Change::Unset) => None,
            Some(Change::None) | None => inherited(self.job.nodes[node], name),
        }
    }

    /// Reports a setting that must agree and does not. `odd` are the nodes that stand out.
    pub(super) fn report_difference(&mut self, odd: Vec<usize>, names: &[&str], outcome: &str) {
        let job = self.job;
        let names = names
            .iter()
            .filter(|name| !job.nodes.iter().map(|it| inherited(it, name)).all_equal())
            .collect_vec();
        let describe =
            |node: usize| names.iter().map(|name| assignment(job.nodes[node], name)).join(", ");
        let message =
            format!("{} differs on {}; {outcome}", names.iter().join(" or "), job.who(&odd));
        let note = Note::warning(
            Code::SettingsDiffer,
            odd,
            message,
            "give it one value on every node, or leave it unset",
        );
        self.notes.push(note.seen_on_all(job, describe));
    }

    /// The nodes whose inherited value is not the commonest.
    pub(super) fn odd_in(&self, name: &str) -> Vec<usize> {
        tally::odd_ones(self.job.nodes.iter().map(|it| inherited(it, name)).enumerate())
    }

    /// A node's plan, as far as its variables go.
    pub(crate) fn plan_of(&self, node: usize) -> NodePlan {
        let mut plan = NodePlan { name: self.job.name(node).into(), ..NodePlan::default() };
        for (&name, changes) in &self.changes {
            match &changes[node] {
                Change::Set(value) => drop(plan.env.insert(Text::const_new(name), value.clone())),
                Change::Unset => plan.unset.push(name.into()),
                Change::None => {}
            }
        }
        plan
    }

    /// The launcher's variables, and the findings about all settings.
    pub(crate) fn finish(mut self) -> (Env, Vec<Note>) {
        let mut by_nodes: BTreeMap<(Severity, Vec<usize>), Vec<&str>> = BTreeMap::new();
        for ((severity, name), nodes) in std::mem::take(&mut self.replaced) {
            by_nodes
                .entry((severity, nodes.into_iter().sorted().dedup().collect()))
                .or_default()
                .push(name);
        }
        for ((severity, nodes), names) in by_nodes {
            let (who, list) = (self.job.who(&nodes), names.join(", "));
            let message = match severity {
                Severity::Info => format!("{list} on {who} was adjusted to fit the plan"),
                _ => format!(
                    "{list}, as inherited on {who}, would have broken the job and was replaced"
                ),
            };
            let rows = names
                .iter()
                .cartesian_product(&nodes)
                .map(|(name, &node)| (node, self.describe_change(node, name)))
                .collect_vec();
            let remedy =
                "remove it from the job's script, image or config file, and let the plan choose";
            self.notes.push(
                Note::warning(Code::SettingOverridden, nodes, message, remedy)
                    .at(severity)
                    .seen(self.job, rows),
            );
        }
        (self.launcher, self.notes)
    }

    fn describe_change(&self, node: usize, name: &str) -> String {
        let now = self.effective(node, name).filter(|it| !it.is_empty()).unwrap_or("unset");
        format!("{} is now {now}", assignment(self.job.nodes[node], name))
    }
}

fn assignment(node: &Inventory, name: &str) -> String {
    let origin = if node.context.env.contains_key(name) { "" } else { " (config file)" };
    raw(node, name)
        .map_or_else(|| format!("{name} unset"), |value| format!("{name}={value:.120}{origin}"))
}
