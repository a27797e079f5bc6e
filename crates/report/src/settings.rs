//! A plan's variables, each under the nodes that get it.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use railcheck_model::{Plan, hostlist};

use crate::{
    page::{FAINT, PLAIN, Page, STRONG},
    phrase::count,
};

/// Of a variable with more values, such as each node's own address, only the commonest are shown.
const MOST_VALUES: usize = 3;
const MOST_BLOCKS: usize = 8;

/// Lines of settings, and the nodes that get them all.
struct Block<'a> {
    nodes: Vec<&'a str>,
    lines: Vec<String>,
}

pub(crate) fn write(page: &mut Page, plan: &Plan) {
    let (blocks, cut) = blocks(plan);
    if !blocks.is_empty() {
        page.blank();
    }
    for block in &blocks {
        let nodes = match block.nodes.len() {
            all @ 2.. if all == plan.nodes.len() => format!("all {}", count(all, "node")),
            _ => hostlist::brief(block.nodes.iter().copied()),
        };
        page.line(STRONG, &format!("settings for {nodes}:"));
        block.lines.iter().for_each(|line| page.line(PLAIN, &format!("  {line}")));
    }
    if !cut.is_empty() {
        let names = cut.join(", ");
        page.line(FAINT, &format!("other nodes have their own {names}; see --format json"));
    }
    write_launcher(page, plan);
}

pub(crate) fn write_launcher(page: &mut Page, plan: &Plan) {
    if !plan.launcher_env.is_empty() {
        page.line(STRONG, "settings for the launcher itself:");
        for (name, value) in &plan.launcher_env {
            page.line(PLAIN, &format!("  {name}={value}"));
        }
    }
}

/// The same lines without styles.
pub(crate) fn plain(plan: &Plan) -> String {
    let mut page = Page::unstyled();
    write(&mut page, plan);
    page.finish().trim().to_owned()
}

/// The blocks to show, the widest first, and the variables of which some values are not shown.
fn blocks(plan: &Plan) -> (Vec<Block<'_>>, Vec<&str>) {
    let mut cut = Vec::new();
    let mut by_nodes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (name, values) in holders(plan) {
        if values.len() > MOST_VALUES + 1 {
            cut.push(name);
        }
        let shown = if values.len() > MOST_VALUES + 1 { MOST_VALUES } else { values.len() };
        let ranked = values.into_iter().map(|(value, nodes)| (Reverse(nodes.len()), nodes, value));
        for (size, nodes, value) in ranked.k_smallest(shown) {
            by_nodes.entry((size, nodes)).or_default().push((name, value));
        }
    }
    cut.extend(by_nodes.values().skip(MOST_BLOCKS).flatten().map(|(name, _)| *name));
    let blocks = by_nodes.into_iter().take(MOST_BLOCKS).map(|((_, nodes), settings)| Block {
        nodes: nodes.iter().map(|&index| plan.nodes[index].name.as_str()).collect(),
        lines: settings.into_iter().map(line).collect(),
    });
    (blocks.collect(), cut.into_iter().sorted().dedup().collect())
}

pub(crate) fn line((name, value): (&str, Option<&str>)) -> String {
    value.map_or_else(|| format!("unset {name}"), |value| format!("{name}={value}"))
}

/// The places of the nodes that get each value of a variable. No value means that it is unset.
type Holders<'a> = BTreeMap<Option<&'a str>, Vec<usize>>;

fn holders(plan: &Plan) -> BTreeMap<&str, Holders<'_>> {
    let mut variables: BTreeMap<&str, Holders<'_>> = BTreeMap::new();
    let mut first = 0;
    for alike in plan.nodes.chunk_by(|a, b| a.env == b.env && a.unset == b.unset) {
        let (node, places) = (&alike[0], first..first + alike.len());
        first = places.end;
        let set = node.env.iter().map(|(name, value)| (name, Some(value.as_str())));
        for (name, value) in set.chain(node.unset.iter().map(|name| (name, None))) {
            variables.entry(name).or_default().entry(value).or_default().extend(places.clone());
        }
    }
    variables
}
