//! The planner's input, with the nodes in a fixed order so that an index names a node.

use std::{collections::BTreeSet, fmt, ops::Range, panic, thread};

use railcheck_model::{Inventory, Library, Policy, hostlist};

use crate::{ip::Routes, libraries, probing::Known};

const NODES_WORTH_A_THREAD: usize = 256;

pub(crate) struct Job<'a> {
    pub(crate) nodes: Vec<&'a Inventory>,
    pub(crate) policy: &'a Policy,
    pub(crate) known: &'a Known,
    pub(crate) routes: Routes<'a>,
    /// The libraries that get settings.
    pub(crate) libraries: BTreeSet<Library>,
}

pub(crate) fn in_order<'a>(inventories: &[&'a Inventory]) -> Vec<&'a Inventory> {
    let mut nodes = inventories.to_vec();
    nodes.sort_by_cached_key(|inventory| hostlist::sort_key(&inventory.node));
    nodes
}

impl<'a> Job<'a> {
    /// `nodes` come from [`in_order`].
    pub(crate) fn new(nodes: Vec<&'a Inventory>, policy: &'a Policy, known: &'a Known) -> Self {
        let libraries = libraries::wanted(&nodes, policy);
        Self { routes: Routes::of(&nodes), nodes, policy, known, libraries }
    }

    pub(crate) fn size(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn all(&self) -> Range<usize> {
        0..self.size()
    }

    pub(crate) fn those(&self, test: impl Fn(usize) -> bool) -> Vec<usize> {
        self.all().filter(|&node| test(node)).collect()
    }

    /// Every node that is not in `nodes`, which is sorted.
    pub(crate) fn others(&self, nodes: &[usize]) -> Vec<usize> {
        self.those(|node| nodes.binary_search(&node).is_err())
    }

    pub(crate) fn name(&self, node: usize) -> &'a str {
        &self.nodes[node].node
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<usize> {
        self.nodes.binary_search_by(|it| hostlist::compare(&it.node, name)).ok()
    }

    pub(crate) fn is_majority(&self, count: usize) -> bool {
        count * 2 > self.size()
    }

    pub(crate) fn is_at_least_half(&self, count: usize) -> bool {
        count * 2 >= self.size()
    }

    /// Whether `--lib` names the library, rather than it being assumed or found.
    pub(crate) fn names(&self, library: Library) -> bool {
        self.policy.libs.contains(&library)
    }

    /// Does two things, side by side if the job is large enough to repay a thread.
    pub(crate) fn both<A: Send, B>(
        &self,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B,
    ) -> (A, B) {
        if self.size() < NODES_WORTH_A_THREAD {
            return (first(), second());
        }
        thread::scope(|scope| {
            let (first, second) = (scope.spawn(first), second());
            (first.join().unwrap_or_else(|it| panic::resume_unwind(it)), second)
        })
    }

    pub(crate) fn who(&self, nodes: &[usize]) -> Who {
        Who { list: hostlist::brief(nodes.iter().map(|&node| self.name(node))), count: nodes.len() }
    }
}

/// Some nodes, as the subject of a sentence.
pub(crate) struct Who {
    list: String,
    count: usize,
}

impl Who {
    pub(crate) fn verb(&self, singular: &str, plural: &str) -> String {
        format!("{} {}", self.list, if self.count == 1 { singular } else { plural })
    }

    pub(crate) fn has(&self) -> String {
        self.verb("has", "have")
    }

    pub(crate) fn is(&self) -> String {
        self.verb("is", "are")
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.list)
    }
}

/// `1 rail`, `2 rails`.
pub(crate) fn count_of(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
