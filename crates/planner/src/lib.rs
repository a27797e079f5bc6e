//! The decision. A pure function: no IO, no clock, and the order of its inputs does not matter.

use railcheck_model::{
    Control, Evidence, Inventory, NodePlan, Outcome, Plan, Policy, Transport,
    probe::{Probe, ProbeResult},
};

/// What to do next for live nodes.
#[derive(Debug)]
pub enum Step {
    /// Test these paths, and ask again with the results as one more pass.
    Probe(Vec<Probe>),
    Decided(Box<Outcome>),
}

/// The verdict by inference alone. The inventories are valid, of distinct nodes, and at least one.
pub fn plan(inventories: &[&Inventory], policy: &Policy) -> Outcome {
    let node = |inventory: &&Inventory| {
        let control = inventory.interfaces.iter().filter(|it| it.up).find_map(|it| {
            let address = it.addresses.first()?.addr();
            (!address.is_loopback()).then(|| Control { interface: it.name.clone(), address })
        })?;
        let env = [("GLOO_SOCKET_IFNAME".into(), control.interface.clone())].into();
        Some(NodePlan {
            name: inventory.node.clone(),
            control: Some(control),
            env,
            ..NodePlan::default()
        })
    };
    let plan = inventories.iter().map(node).collect::<Option<_>>().map(|nodes| Plan {
        transport: Transport::Tcp,
        rail_rate: None,
        control_rate: None,
        evidence: Evidence::Inferred,
        coverage: None,
        digest: "".into(),
        libraries: Default::default(),
        head: None,
        nodes,
        launcher_env: Default::default(),
    });
    Outcome::new(policy.clone(), inventories.len(), Vec::new(), plan)
}

/// The next step for live nodes, given the results of each pass of probes so far.
/// Asks for at most three passes.
pub fn next_step(
    inventories: &[&Inventory],
    policy: &Policy,
    _passes: &[Vec<ProbeResult>],
) -> Step {
    Step::Decided(Box::new(plan(inventories, policy)))
}
