//! Spells a draft out for every node.

use std::collections::BTreeMap;

use itertools::Itertools;
use railcheck_model::{
    Control, Coverage, Evidence, Library, LibraryShare, NicGpus, NodePlan, Plan, RailPort, Text,
    Transport,
};

use crate::draft::Draft;

pub(super) fn transport(draft: &Draft<'_>) -> (Transport, usize) {
    match &draft.selection.choice.fabric {
        _ if draft.survey.size() == 1 => (Transport::Local, 0),
        Some(fabric) => (fabric.transport, fabric.rails.len()),
        None => (Transport::Tcp, 0),
    }
}

/// A library that cannot work has no share, and a cause says why.
pub(super) fn shares(draft: &Draft<'_>) -> BTreeMap<Library, LibraryShare> {
    let local = (draft.survey.size() == 1)
        .then_some(LibraryShare { transport: Transport::Local, rails: 0 });
    let all = draft
        .guarded
        .meetings
        .iter()
        .filter_map(|(&library, own)| Some((library, local.or(own.share())?)));
    let mut shares: BTreeMap<_, _> = all.collect();
    // Intel MPI loads a libfabric of its own.
    let of_intel = shares
        .get(&Library::IntelMpi)
        .filter(|_| !draft.guarded.meetings.contains_key(&Library::Libfabric));
    shares.extend(of_intel.map(|&share| (Library::Libfabric, share)));
    shares
}

pub(super) fn plan(draft: &Draft<'_>, coverage: Option<Coverage>) -> Plan {
    let Draft { survey, selection, guarded, .. } = draft;
    let is_local = survey.size() == 1;
    let fabric = selection.choice.fabric.as_ref().filter(|_| !is_local);
    let control = selection.networks.control().filter(|_| !is_local);
    let of_shapes = survey.each(|shape| {
        let changes = &guarded.settings.shapes[shape].changes;
        let nic_gpus = changes.get(NicGpus::VARIABLE).and_then(|own| own.as_ref()?.parse().ok());
        let nic_gpus: Option<NicGpus> = nic_gpus;
        let ends = fabric.into_iter().flat_map(|fabric| fabric.ends_of(shape));
        let rails = ends.map(|end| {
            let row = end.row(survey);
            let gpu = nic_gpus.as_ref().and_then(|all| all.gpu_of(&row.device.name));
            RailPort {
                device: row.device.name.clone(),
                port: row.port.port,
                gid_index: end.gid,
                gpu,
            }
        });
        let changes = changes.iter();
        let env = changes.clone().filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let unset = changes.filter(|(_, value)| value.is_none()).map(|(name, _)| name.clone());
        NodePlan {
            rails: rails.collect(),
            env: env.collect(),
            unset: unset.collect(),
            ..NodePlan::default()
        }
    });
    let nodes = survey.workers.map(0..survey.size(), |place| {
        let (node, shape) = (survey.nodes[place], survey.shape_of[place]);
        let control = control.map(|network| network.sockets.socket(shape)).map(|socket| Control {
            interface: socket.interface(node).name.clone(),
            address: socket.address(node).addr(),
        });
        NodePlan { name: node.node.clone(), control, ..of_shapes[shape].clone() }
    });
    let mut plan = Plan {
        transport: transport(draft).0,
        rail_rate: fabric.and(selection.choice.rate),
        control_rate: control.and_then(|network| network.rate),
        evidence: if coverage.is_some() { Evidence::Probed } else { Evidence::Inferred },
        coverage,
        digest: Text::default(),
        libraries: shares(draft),
        head: None,
        nodes,
        launcher_env: guarded.settings.launcher.clone(),
    };
    plan.digest = digest(&plan, &of_shapes, &survey.shape_of);
    plan
}

/// Of the settings alone, so that probing a plan does not change its digest.
fn digest(plan: &Plan, of_shapes: &[NodePlan], shape_of: &[usize]) -> Text {
    let hash = |bytes: Vec<u8>| *blake3::hash(&bytes).as_bytes();
    // Neither a vector nor these types can fail to take or give bytes.
    let shapes = of_shapes
        .iter()
        .map(|own| hash(postcard::to_stdvec(own).unwrap_or_default()))
        .collect_vec();
    let nodes = plan
        .nodes
        .iter()
        .zip(shape_of)
        .map(|(node, &shape)| (&node.name, &node.control, &shapes[shape]));
    let settings = (plan.transport, &plan.libraries, nodes.collect_vec(), &plan.launcher_env);
    blake3::hash(&postcard::to_stdvec(&settings).unwrap_or_default()).to_hex()[..32].into()
}
