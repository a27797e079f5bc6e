//! A simulated cluster whose wiring the planner learns only by probing it.

use std::{collections::HashMap, ops::Range};

use railcheck_model::{
    Code, Inventory, Outcome, Policy, Severity, parse_inventories,
    probe::{End, Endpoint, Observation, Probe, ProbeResult},
    speed::{Load, Measurement, Throughput},
};
use railcheck_planner::{Step, next_step};
use serde_json::json;

/// Decides what a sender sees, if anything other than the wiring does: `(pass, from, to, name)`.
type Interference = Box<dyn Fn(usize, usize, usize, &str) -> Option<Observation>>;

/// What a load comes to: `(from, to, name, load)`.
type Speeds = Box<dyn Fn(usize, usize, &str, Load) -> Option<Throughput>>;

pub(crate) struct World {
    pub(crate) nodes: Vec<Inventory>,
    pub(crate) policy: Policy,
    /// Where a node's interface or device is plugged in, if not into the switch of its own name.
    rewired: HashMap<(usize, String), String>,
    is_flat: bool,
    /// The only GID index whose traffic the RoCE switches carry, if they do not carry all.
    only_gid: Option<u16>,
    interference: Interference,
    speeds: Speeds,
}

pub(crate) struct Run {
    pub(crate) outcome: Outcome,
    pub(crate) passes: usize,
    /// The most ends that one node opened in one pass.
    pub(crate) busiest: usize,
    /// The rounds of streams, which `passes` does not count.
    pub(crate) rounds: Vec<Vec<Probe>>,
}

impl World {
    /// Nodes with a 10 Gb/s `mgmt`, a 100 Gb/s `fast`, and InfiniBand ports on one fabric.
    pub(crate) fn new(size: usize, rails: usize) -> Self {
        let interface = |name: &str, network: u8, speed: u32| {
            json!({"name": name, "kind": "ethernet", "up": true, "mtu": 9000, "speed_mbps": speed,
                   "addresses": [format!("10.{network}.0.0/16")]})
        };
        let device = |rail: usize| {
            json!({"name": format!("ib{rail}"), "gpu": rail, "ports": [{
                "port": 1, "link": "infiniband", "state": "active", "rate_gbps": 400, "mtu": 4096, "sm_lid": 1,
                "gids": [{"index": 0, "gid": "fe80::1", "type": "ib"}]}]})
        };
        let model = json!({"format": 1, "node": "n", "interfaces": [interface("mgmt", 0, 10_000), interface("fast", 1, 100_000)],
                           "rdma": (0..rails).map(device).collect::<Vec<_>>()});
        let model = parse_inventories(&model.to_string()).unwrap().remove(0);
        let node = |at: usize| {
            let mut node = Inventory { node: format!("n{at}").into(), ..model.clone() };
            for (network, interface) in node.interfaces.iter_mut().enumerate() {
                interface.addresses =
                    vec![format!("10.{network}.{}.{}/16", at / 250, at % 250 + 1).parse().unwrap()];
            }
            node
        };
        Self {
            nodes: (0..size).map(node).collect(),
            policy: Policy::default(),
            rewired: HashMap::new(),
            is_flat: true,
            only_gid: None,
            interference: Box::new(|_, _, _, _| None),
            speeds: Box::new(|_, _, _, _| None),
        }
    }

    /// With RoCE ports instead. Each rail has a subnet of its own, and all share one switch.
    /// GID 0 is link-local, and GID 1 is the port's IPv4 address.
    pub(crate) fn roce(size: usize, rails: usize) -> Self {
        let mut world = Self::new(size, 0);
        for (node, host) in world.nodes.iter_mut().zip(1..) {
            for rail in 0..rails {
                let (name, address) = (format!("rail{rail}"), format!("10.2{rail}.0.{host}"));
                let interface = json!({"name": name, "kind": "ethernet", "up": true, "mtu": 9000,
                    "speed_mbps": 400_000, "addresses": [format!("{address}/24")]});
                let device = json!({"name": format!("roce{rail}"), "gpu": rail, "ports": [{
                    "port": 1, "link": "roce", "state": "active", "rate_gbps": 400, "mtu": 4096, "gids": [
                        {"index": 0, "gid": format!("fe80::{rail}:{host}"), "type": "v2", "interface": name},
                        {"index": 1, "gid": format!("::ffff:{address}"), "type": "v2", "interface": name}]}]});
                node.interfaces.push(serde_json::from_value(interface).unwrap());
                node.rdma.push(serde_json::from_value(device).unwrap());
            }
        }
        world
    }

    pub(crate) fn carrying_only_gid(self, index: u16) -> Self {
        Self { only_gid: Some(index), ..self }
    }

    pub(crate) fn inheriting(mut self, name: &str, value: &str) -> Self {
        for node in &mut self.nodes {
            node.context.env.insert(name.into(), value.into());
        }
        self
    }

    /// Gives each rail a switch of its own, which no inventory shows.
    pub(crate) fn isolated(self) -> Self {
        Self { is_flat: false, ..self }
    }

    pub(crate) fn plug(
        mut self,
        nodes: impl IntoIterator<Item = usize>,
        name: &str,
        switch: &str,
    ) -> Self {
        self.rewired
            .extend(nodes.into_iter().map(|node| ((node, name.to_owned()), switch.to_owned())));
        self
    }

    pub(crate) fn cut(self, nodes: impl IntoIterator<Item = usize>, name: &str) -> Self {
        nodes
            .into_iter()
            .fold(self, |world, node| world.plug([node], name, &format!("nowhere{node}{name}")))
    }

    pub(crate) fn interfere(
        self,
        with: impl Fn(usize, usize, usize, &str) -> Option<Observation> + 'static,
    ) -> Self {
        Self { interference: Box::new(with), ..self }
    }

    pub(crate) fn carrying(
        self,
        speeds: impl Fn(usize, usize, &str, Load) -> Option<Throughput> + 'static,
    ) -> Self {
        Self { speeds: Box::new(speeds), ..self }
    }

    fn test(&self, pass: usize, probe: Probe) -> ProbeResult {
        let [a, b] = &probe.ends;
        assert_ne!(a.node, b.node);
        let measured = [(a, b, probe.loads[0]), (b, a, probe.loads[1])].map(|(from, to, load)| {
            let ((from, name), (to, _)) = (locate(from), locate(to));
            (self.speeds)(from, to, name, load?).map(Measurement::Made)
        });
        ProbeResult { seen: [self.observe(pass, a, b), self.observe(pass, b, a)], measured, probe }
    }

    fn switch<'a>(&'a self, node: usize, name: &'a str) -> &'a str {
        let is_port = name.starts_with("ib") || name.starts_with("roce");
        let usual = if self.is_flat && is_port { "fabric" } else { name };
        self.rewired.get(&(node, name.to_owned())).map_or(usual, String::as_str)
    }

    fn observe(&self, pass: usize, from: &End, to: &End) -> Observation {
        let is_dropped = |end: &End| matches!(&end.endpoint, Endpoint::Rdma(own) if self.only_gid.is_some_and(|only| only != own.gid_index));
        let is_carried = !is_dropped(from) && !is_dropped(to);
        let ((from, own), (to, other)) = (locate(from), locate(to));
        let by_wire = if is_carried && self.switch(from, own) == self.switch(to, other) {
            Observation::Passed
        } else {
            Observation::TimedOut
        };
        (self.interference)(pass, from, to, own).unwrap_or(by_wire)
    }

    pub(crate) fn run(&self) -> Run {
        let nodes: Vec<_> = self.nodes.iter().collect();
        let (mut passes, mut busiest, mut rounds) = (Vec::new(), 0, Vec::new());
        loop {
            let probes = match next_step(&nodes, &self.policy, &passes) {
                Step::Decided(decision) => {
                    let outcome = railcheck_report::outcome(*decision);
                    return Run { outcome, passes: passes.len() - rounds.len(), busiest, rounds };
                }
                Step::Probe(probes) => probes,
                Step::Measure(more) => {
                    let test = |probe: &Probe| self.test(0, probe.clone());
                    passes.extend(more.iter().map(|round| round.iter().map(test).collect()));
                    rounds.extend(more);
                    assert!(rounds.len() < 200, "the measuring does not end");
                    continue;
                }
            };
            let pass = passes.len();
            assert!(pass < 8, "a ninth pass was asked for");
            let mut load = vec![0; nodes.len()];
            probes.iter().flat_map(|own| &own.ends).for_each(|own| load[locate(own).0] += 1);
            busiest = load.into_iter().fold(busiest, usize::max);
            passes.push(probes.into_iter().map(|probe| self.test(pass, probe)).collect());
        }
    }
}

fn locate(end: &End) -> (usize, &str) {
    let name = match &end.endpoint {
        Endpoint::Tcp(own) => &own.interface,
        Endpoint::Rdma(own) => &own.device,
    };
    (end.node[1..].parse().unwrap(), name)
}

pub(crate) fn all(nodes: Range<usize>) -> Vec<usize> {
    nodes.collect()
}

impl Run {
    /// Each warning and error, with its nodes.
    pub(crate) fn alarms(&self) -> Vec<(Code, Vec<usize>)> {
        let loud =
            self.outcome.findings.iter().filter(|finding| finding.severity != Severity::Info);
        loud.map(|finding| {
            (
                finding.code,
                finding.nodes.iter().map(|finding| finding[1..].parse().unwrap()).collect(),
            )
        })
        .collect()
    }

    /// Such as `infiniband x2, control fast, probed`.
    pub(crate) fn summary(&self) -> String {
        self.outcome.plan.as_ref().map_or("refused".into(), |plan| {
            let control = &plan.nodes[0].control.as_ref().unwrap().interface;
            format!(
                "{} x{}, control {control}, {}",
                plan.transport,
                plan.nodes[0].rails.len(),
                plan.evidence
            )
        })
    }

    /// Each rail's device and GID index.
    pub(crate) fn rails(&self, node: usize) -> Vec<(&str, Option<u16>)> {
        let rails = &self.outcome.plan.as_ref().unwrap().nodes[node].rails;
        rails.iter().map(|rail| (rail.device.as_str(), rail.gid_index)).collect()
    }

    pub(crate) fn unsets(&self, node: usize, name: &str) -> bool {
        self.outcome.plan.as_ref().unwrap().nodes[node].unset.iter().any(|own| own == name)
    }

    pub(crate) fn variable(&self, node: usize, name: &str) -> Option<&str> {
        self.outcome.plan.as_ref().unwrap().nodes[node].env.get(name).map(|value| value.as_str())
    }
}
