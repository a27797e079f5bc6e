//! Asks the planner about pasted output, and believes only what rests on things that were shown.

use itertools::Itertools;
use railcheck_model::{
    Cause, CauseKind, ChosenDevice, Decision, Finding, HostChoices, Inventory, Library, Link, Plan,
    Policy, PortFact, Seen, Severity, Text, Unused, hostlist,
};

use super::{
    MOST_NODES, Pasted, gids,
    inventory::{self, default_gid},
    node::Node,
};

#[derive(Default)]
pub(crate) struct Judgement {
    pub(crate) hosts: Vec<HostChoices>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) unknown: Vec<String>,
    pub(crate) notes: Vec<String>,
}

/// What one of the planner's causes is worth here.
enum Worth {
    Finding,
    /// A fault only if this holds, which the output does not show.
    Only(&'static str),
    Nothing,
}

const IF_WHOLE: Worth = Worth::Only("if the output lists every device");
const IF_UNROUTED: Worth =
    Worth::Only("if no router joins the subnets, which the output does not show");
const IF_NO_IB_ROUTER: Worth =
    Worth::Only("if no InfiniBand router joins them, which `ibv_devinfo -v` would show");

fn list(nodes: &[&Node]) -> String {
    hostlist::brief(nodes.iter().map(|node| node.name.as_str()))
}

fn shows_ports(node: &Node) -> bool {
    node.ports.iter().any(|port| port.link().is_some()) || node.has_no_devices
}

impl Pasted {
    pub(crate) fn judge(&self) -> Judgement {
        let mut judgement = Judgement::default();
        let all = self.nodes.iter().sorted_by(|a, b| hostlist::compare(&a.name, &b.name));
        let (muddled, nodes): (Vec<_>, Vec<_>) = all.partition(|node| node.is_muddled);
        judgement.hosts = nodes.iter().map(|node| choices(node)).collect();
        let indexes = judgement.hosts.iter().flat_map(|host| &host.devices);
        if !indexes.filter_map(|device| device.gid_index).all_equal() {
            let advice = "the ports' GIDs are at different indexes, so no one NCCL_IB_GID_INDEX \
                suits all. Leave it unset with NCCL 2.21.5 or later, or use `railcheck run`.";
            judgement.notes.push(advice.into());
        }
        if !muddled.is_empty() {
            judgement.unknown.push(format!(
                "the tools' output for {} seems to be of several hosts, and was left out. Give each \
                 host a file of its own, or keep the shell's prompts.",
                list(&muddled)
            ));
        }
        if self.is_partial {
            judgement.unknown.push(format!(
                "the tools' output is of more than {MOST_NODES} hosts, or longer than is kept, and \
                 was not compared. `railcheck plan` takes saved inventories of any number."
            ));
        } else if let [only] = nodes[..] {
            judgement.unknown.push(format!(
                "the tools' output is of {} alone. Give that of a second host, to compare it with.",
                only.name
            ));
        } else if !nodes.is_empty() {
            judgement.compare_ports(&nodes);
            judgement.compare_interfaces(&nodes);
        }
        judgement
    }
}

impl Judgement {
    fn compare_ports(&mut self, nodes: &[&Node]) {
        let (known, unseen): (Vec<&Node>, Vec<_>) =
            nodes.iter().partition(|node| shows_ports(node));
        if !unseen.is_empty() {
            let hosts = list(&unseen);
            self.unknown.push(format!("the RDMA ports of {hosts}. Add `ibv_devinfo -v` of each."));
        }
        let (stated, stateless): (Vec<&Node>, Vec<_>) =
            known.iter().partition(|node| shows_states(node));
        if !stateless.is_empty() {
            let hosts = list(&stateless);
            self.unknown
                .push(format!("whether the ports of {hosts} are up. Add `ibstat` of each."));
        }
        let before = self.findings.len() + self.unknown.len();
        if stated.len() > 1 {
            self.ask(&inventory::of_ports(&stated, false), |cause| worth_of_state(cause, &stated));
        }
        // Ports that are down or absent would be blamed again, and shift the others' positions.
        if stated.len() > 1 && self.findings.len() + self.unknown.len() == before {
            self.compare_addresses(&stated);
        }
    }

    fn compare_addresses(&mut self, nodes: &[&Node]) {
        let lacking = nodes.iter().copied().filter(|node| !inventory::shows_addresses(node));
        let lacking = lacking.collect_vec();
        if !lacking.is_empty() {
            self.unknown.push(format!(
                "the GIDs or the subnets of the RoCE ports of {}. Add `ibv_devinfo -v` and `ip \
                 addr` of each.",
                list(&lacking)
            ));
            return;
        }
        let inventories = inventory::of_ports(nodes, true);
        let names = |node: &Inventory| node.rdma.iter().map(|own| own.name.clone()).collect_vec();
        let is_named_alike = inventories.iter().map(names).all_equal();
        // With no rates, a storage port would pass for a rail.
        let mut ports = inventories.iter().flat_map(Inventory::ports).map(|(_, port)| port);
        let shows_rails = ports.all(|port| port.link == Link::Roce || port.rate.is_some());
        let plan = self.ask(&inventories, |cause| match cause.kind {
            CauseKind::CrossedRails if is_named_alike && shows_rails => Worth::Finding,
            CauseKind::CrossedRails => {
                Worth::Only("if all are rails, and sit in the order of their names")
            }
            CauseKind::MissingPorts { .. } if lacks_only_gids(cause) => Worth::Finding,
            CauseKind::MissingPorts { .. }
            | CauseKind::RdmaOnFewNodes { .. }
            | CauseKind::Switchless { .. } => IF_UNROUTED,
            CauseKind::RailMtus { .. } => Worth::Finding,
            _ => Worth::Nothing,
        });
        self.findings.extend(plan.and_then(|plan| gids::fault(nodes, &plan)));
    }

    fn compare_interfaces(&mut self, nodes: &[&Node]) {
        let has_address =
            |node: &&Node| node.interfaces.iter().any(|own| !own.addresses.is_empty());
        let (known, unseen): (Vec<&Node>, Vec<_>) = nodes.iter().copied().partition(has_address);
        if !unseen.is_empty() {
            let hosts = list(&unseen);
            self.notes
                .push(format!("the IP networks of {hosts} were not shown, as `ip addr` would."));
        }
        if known.len() < 2 {
            return;
        }
        self.ask(&inventory::of_interfaces(&known), |cause| match cause.kind {
            CauseKind::NoCommonNetwork { .. } | CauseKind::OnlyLinkLocalNetwork => IF_UNROUTED,
            CauseKind::InterfaceMtus { .. } => Worth::Finding,
            _ => Worth::Nothing,
        });
    }

    fn ask(&mut self, inventories: &[Inventory], worth: impl Fn(&Cause) -> Worth) -> Option<Plan> {
        let policy = Policy { libs: [Library::Nccl].into(), ..Policy::default() };
        let mut decision: Decision = railcheck_planner::plan(&Vec::from_iter(inventories), &policy);
        decision.causes.retain(|(grade, _)| grade.severity != Severity::Info);
        let worths = decision.causes.iter().map(|(_, cause)| worth(cause)).collect_vec();
        let outcome = railcheck_report::outcome(decision);
        for (finding, worth) in outcome.findings.into_iter().zip(worths) {
            match worth {
                Worth::Finding => self.findings.push(finding),
                Worth::Only(condition) => {
                    let Finding { code, message, .. } = finding;
                    self.unknown.push(format!("{condition}, this is {code}: {message}."));
                }
                Worth::Nothing => {}
            }
        }
        outcome.plan
    }
}

fn shows_states(node: &Node) -> bool {
    node.ports.iter().all(|port| port.state().is_some())
}

/// `nodes` are in the planner's order.
fn worth_of_state(cause: &Cause, nodes: &[&Node]) -> Worth {
    let active = |node: &&Node| node.ports.iter().filter(|port| port.may_be_active()).count();
    let most = || nodes.iter().map(active).max();
    match cause.kind {
        CauseKind::SlowPorts { .. }
        | CauseKind::RailMtus { .. }
        | CauseKind::MissingPorts { reason: Unused::CannotOpen, .. } => Worth::Finding,
        CauseKind::MissingPorts { .. } | CauseKind::RdmaOnFewNodes { .. } => {
            if rests_on_absence(cause, nodes) {
                IF_WHOLE
            } else if is_on_another_fabric(cause) {
                if inventory::shows_prefixes(nodes) { Worth::Finding } else { IF_NO_IB_ROUTER }
            } else if cause.nodes.iter().map(|&place| active(&nodes[place])).min() == most() {
                Worth::Only("if those ports are meant to be cabled")
            } else {
                Worth::Finding
            }
        }
        _ => Worth::Nothing,
    }
}

fn rests_on_absence(cause: &Cause, nodes: &[&Node]) -> bool {
    cause.evidence.iter().any(|(seen, places)| {
        matches!(seen, Seen::OnlyPorts(_) | Seen::OnlyLinks(_))
            && places.iter().any(|&place| !nodes[place].has_no_devices)
    })
}

fn is_on_another_fabric(cause: &Cause) -> bool {
    cause.evidence.iter().any(|(seen, _)| matches!(seen, Seen::Ports(_, PortFact::Managed { .. })))
}

fn lacks_only_gids(cause: &Cause) -> bool {
    let mut blamed = cause.evidence.iter().filter(|(_, places)| cause.nodes.contains(&places[0]));
    blamed.all(|(seen, _)| {
        matches!(seen, Seen::Ports(_, PortFact::LinkLocal | PortFact::GidKind(..)))
    })
}

fn choices(node: &Node) -> HostChoices {
    let device = |port: &super::node::Port| {
        let is_roce = port.link() == Some(Link::Roce);
        let gid = default_gid(&port.gids).filter(|_| is_roce && port.may_be_active());
        let condition = match (port.state().filter(|_| !port.may_be_active()), port.rate()) {
            (Some(state), _) => Some(state.to_string()),
            (None, rate) => rate.map(|rate| rate.to_string()),
        };
        let kind = port.link().map(|link| link.title().to_owned()).into_iter().chain(condition);
        ChosenDevice {
            name: format!("{}:{}", port.device.name, port.number).into(),
            kind: Some(kind.format(", ").to_string().into()).filter(|kind: &Text| !kind.is_empty()),
            gid_index: gid.map(|gid| gid.index),
            address: gid.map(|gid| gid.address()),
        }
    };
    let devices = inventory::ports(node).map(device).collect();
    HostChoices { name: node.name.clone(), devices, ..HostChoices::default() }
}
