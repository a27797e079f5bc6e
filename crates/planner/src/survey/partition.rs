//! Sorts nodes into classes, by one kind of fact after another.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub(super) struct Partition {
    /// For each node.
    classes: Vec<usize>,
    last_class: usize,
}

impl Partition {
    /// All nodes are in one class.
    pub(super) fn new(size: usize) -> Self {
        Self { classes: vec![0; size], last_class: 0 }
    }

    /// Each fact comes with its node. Those stay together that have the same, in the same order.
    pub(super) fn split<T: Hash + Eq>(&mut self, facts: impl IntoIterator<Item = (usize, T)>) {
        let mut known = FxHashMap::default();
        facts.into_iter().for_each(|(node, fact)| {
            let class = &mut self.classes[node];
            *class = *known.entry((*class, fact)).or_insert_with(|| {
                self.last_class += 1;
                self.last_class
            });
        });
    }

    /// Each class's nodes, and each node's class. Classes are in the order of their first nodes.
    pub(super) fn finish(mut self) -> (Vec<Vec<usize>>, Vec<usize>) {
        let (mut members, mut places) = (Vec::<Vec<usize>>::new(), FxHashMap::default());
        for (node, class) in self.classes.iter_mut().enumerate() {
            *class = *places.entry(*class).or_insert(members.len());
            members.resize_with(members.len().max(*class + 1), Vec::new);
            members[*class].push(node);
        }
        (members, self.classes)
    }
}
