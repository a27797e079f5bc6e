//! One run of the decision's steps, from inventories to a plan and its findings.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{
    Control, Env, Evidence, LibraryShare, NodePlan, Plan, RailPort, Severity, Transport,
};

use crate::{
    fabric::{self, Fabric},
    ip::Networks,
    job::Job,
    libraries,
    note::Note,
    probing::{Lane, lanes_of},
    scope::Scope,
    transport,
};

pub(crate) struct Decision {
    /// May exist beside an error: `--allow` can still waive that.
    pub(crate) plan: Option<Plan>,
    pub(crate) notes: Vec<Note>,
    /// What probes could test, if that was asked for.
    pub(crate) lanes: Vec<Lane>,
}

impl Decision {
    /// The plan, unless an error stands in its way.
    pub(crate) fn agreed(&self) -> Option<&Plan> {
        self.plan.as_ref().filter(|_| self.notes.iter().all(|it| it.severity != Severity::Error))
    }
}

pub(crate) fn decide(job: &Job, with_lanes: bool) -> Decision {
    let mut decision = if job.size() == 1 { alone(job) } else { together(job, with_lanes) };
    decision.notes = decision.notes.into_iter().map(|it| it.with_gaps(job)).collect();
    decision.notes.iter_mut().for_each(|it| it.judge(job.policy));
    decision
}

fn new_plan(transport: Transport, nodes: Vec<NodePlan>, launcher_env: Env) -> Plan {
    Plan {
        transport,
        rail_rate: None,
        control_rate: None,
        evidence: Evidence::Inferred,
        coverage: None,
        digest: Default::default(),
        libraries: BTreeMap::new(),
        head: None,
        nodes,
        launcher_env,
    }
}

fn alone(job: &Job) -> Decision {
    let settings = libraries::mend_alone(job);
    let nodes = vec![settings.plan_of(0)];
    let (launcher_env, notes) = settings.finish();
    let local = LibraryShare { transport: Transport::Local, rails: 0 };
    let libraries = job.libraries.iter().map(|&it| (it, local)).collect();
    Decision {
        plan: Some(Plan { libraries, ..new_plan(Transport::Local, nodes, launcher_env) }),
        notes,
        lanes: Vec::new(),
    }
}

fn together(job: &Job, with_lanes: bool) -> Decision {
    let scope = Scope::of(job);
    let ports = |scope: &Scope| {
        fabric::ports(job, scope, |it| transport::is_allowed(job.policy.transport, it))
    };
    let (networks, all_ports) = job.workers.both(|| Networks::find(job, &scope), || ports(&scope));
    let fabrics = fabric::survey(job, &all_ports);
    let shared = fabrics.iter().filter(|it| !it.rails.is_empty()).collect_vec();
    let chosen = shared.first().copied();

    let (about_sockets, about_ports) = job.known.notes(job);
    let mut notes = Vec::from_iter(scope.check(job));
    // A fault on a port that the job's own lists leave out is none of its concern.
    let listed_ports = Scope::as_listed(job).map(|it| ports(&it));
    let listed = listed_ports.as_ref().map(|it| fabric::survey(job, it));
    let listed = listed.filter(|it| it.first().is_some_and(|it| !it.rails.is_empty()));
    let about_rdma =
        transport::explain(job, &networks, listed.as_ref().unwrap_or(&fabrics), about_ports);
    let about_ip = networks.faults(job, chosen.is_none(), about_sockets, &about_rdma);
    notes.extend(about_ip.into_iter().chain(about_rdma));
    notes.extend(libraries::inspect(job));

    let setup = networks
        .control()
        .map(|control| (control, libraries::configure(job, &networks, control, &shared)));
    let lanes = if with_lanes {
        lanes_of(job, &networks, &fabrics, setup.as_ref().map(|it| &it.1))
    } else {
        Vec::new()
    };
    let plan = setup.map(|(control, setup)| {
        let nodes = job.each(|node| {
            let pick = &control.picks[node];
            NodePlan {
                control: Some(Control { interface: pick.name().into(), address: pick.ip() }),
                rails: chosen.map_or_else(Vec::new, |it| rail_ports(it, node)),
                ..setup.settings.plan_of(node)
            }
        });
        let (launcher_env, about_settings) = setup.settings.finish();
        notes.extend(about_settings);
        Plan {
            rail_rate: chosen.map(|it| it.rate).filter(|it| it.mbps > 0),
            control_rate: control.rate,
            libraries: setup.shares,
            ..new_plan(chosen.map_or(Transport::Tcp, |it| it.transport), nodes, launcher_env)
        }
    });
    let shares = plan.iter().flat_map(|it| it.libraries.clone());
    notes.extend(transport::unmet(job, chosen, shares, &notes));
    Decision { plan, notes, lanes }
}

fn rail_ports(fabric: &Fabric, node: usize) -> Vec<RailPort> {
    fabric::of_node(&fabric.rails, node)
        .map(|it| RailPort {
            device: it.device.name.clone(),
            port: it.port.port,
            gid_index: it.gid_index(),
        })
        .collect()
}
