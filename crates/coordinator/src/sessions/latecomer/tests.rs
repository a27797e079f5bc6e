use std::fs;

use railcheck_model::{Code, Inventory, Outcome, Policy, PortState, Rate, parse_inventories};

use super::fit;
use crate::Inputs;

fn decide(nodes: &[Inventory], policy: &Policy) -> Outcome {
    railcheck_report::outcome(railcheck_planner::plan(&Vec::from_iter(nodes), policy))
}

/// The verdict for `latecomer`, in a job that began on `first` and of which `running` still run.
fn verdict(
    first: &[Inventory],
    running: &[&Inventory],
    latecomer: &Inventory,
    policy: &Policy,
    tries_fresh: bool,
) -> Outcome {
    let issued = decide(first, policy).split();
    let own: Vec<_> = running.iter().map(|node| issued.for_node(&node.node)).collect();
    let own = Vec::from_iter(&own);
    let fresh =
        decide(&Vec::from_iter(running.iter().copied().chain([latecomer]).cloned()), policy);
    if let Some(outcome) = fit::by_fresh_plan(&fresh, &latecomer.node, &own).filter(|_| tries_fresh)
    {
        return outcome;
    }
    let mut nodes: Vec<_> =
        running.iter().zip(&own).map(|(node, own)| fit::as_started(node, own)).collect();
    nodes.push(fit::following(latecomer, &own));
    let inputs =
        Inputs { inventories: nodes.iter().cloned().map(Into::into).collect(), probes: None };
    fit::by_running_plan(decide(&nodes, policy), &inputs, latecomer, &own)
}

fn scenarios() -> Vec<(String, Vec<Inventory>, Policy)> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/scenarios");
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| {
        let name = path.file_name()?.to_str()?.strip_suffix(".json")?.to_owned();
        let json: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let policy =
            json.get("policy").map(|policy| serde_json::from_value(policy.clone()).unwrap());
        Some((
            name,
            parse_inventories(&json["nodes"].to_string()).unwrap(),
            policy.unwrap_or_default(),
        ))
    };
    files.filter_map(read).collect()
}

/// Even if it is checked against one peer alone, the whole job must then work as it did.
#[test]
fn any_node_of_any_scenario_may_come_back_unchanged() {
    let (mut wrong, mut tried) = (Vec::new(), 0);
    for (scenario, nodes, policy) in scenarios() {
        let first = decide(&nodes, &policy);
        if first.plan.is_none() || nodes.len() == 1 {
            continue;
        }
        let first = first.split();
        let shares = |again: Option<(&Inventory, &Outcome)>| {
            let start = |node: &Inventory| match again {
                Some((latecomer, outcome)) if latecomer.node == node.node => {
                    fit::as_started(node, outcome)
                }
                _ => fit::as_started(node, &first.for_node(&node.node)),
            };
            let started = Vec::from_iter(nodes.iter().map(start));
            railcheck_planner::shares_alone(&Vec::from_iter(&started), &policy, &[])
        };
        let before = shares(None);
        for latecomer in &nodes {
            let others: Vec<_> = nodes.iter().filter(|node| node.node != latecomer.node).collect();
            // Nodes that are cabled pairwise make sense only all together.
            let fewest = if scenario.contains("triangle") { others.len() } else { 1 };
            for (running, tries_fresh) in
                [(&others[..], true), (&others[..], false), (&others[..fewest], true)]
            {
                tried += 1;
                let outcome = verdict(&nodes, running, latecomer, &policy, tries_fresh);
                let after = shares(Some((latecomer, &outcome)));
                if outcome.plan.is_none() || after != before {
                    let (node, peers, found) =
                        (&latecomer.node, running.len(), outcome.findings.first());
                    wrong.push(format!(
                        "{scenario}, {node} beside {peers}: {after:?}, not {before:?}; {found:?}"
                    ));
                }
            }
        }
    }
    assert!(tried > 300 && wrong.is_empty(), "of {tried}:\n{}", wrong.join("\n"));
}

/// Whether a scenario's last node is let back in after `change`, and its gravest finding.
fn after(scenario: &str, change: fn(&mut Inventory)) -> (bool, Code) {
    let (_, nodes, policy) = scenarios().into_iter().find(|(name, ..)| name == scenario).unwrap();
    let (last, others) = nodes.split_last().unwrap();
    let mut latecomer = last.clone();
    change(&mut latecomer);
    let outcome = verdict(&nodes, &Vec::from_iter(others), &latecomer, &policy, true);
    (outcome.plan.is_some(), outcome.findings[0].code)
}

#[test]
fn a_node_that_comes_back_worse_is_refused_only_where_the_job_would_fail() {
    let lose_a_port = |node: &mut Inventory| node.rdma[0].ports[0].state = PortState::Down;
    let slow_down = |node: &mut Inventory| node.rdma[0].ports[0].rate = Rate::from_gbps(100.0);
    assert_eq!(after("ib-uniform", slow_down), (true, Code::LinkSlow));
    assert_eq!(after("roce-isolated-rails", lose_a_port), (false, Code::SettingsDiffer));
    assert_eq!(after("ib-uniform", |node| node.rdma.clear()), (false, Code::MixedFabric));
}
