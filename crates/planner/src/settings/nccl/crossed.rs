//! Isolated rails that NCCL would join wrongly: they sit beside other GPUs on some nodes, or the
//! job holds other GPUs there.

use itertools::Itertools;
use railcheck_libraries::{
    End, Environment, SubnetRouting,
    nccl::{MERGE_LEVEL, MERGE_NICS, nearest_gpu},
    predict, requests,
};
use railcheck_model::{GpuPath, Library, NicGpus, Purpose, Transport, Unused};

use super::frame::frame;
use crate::{
    meeting::{GpuRails, meet_gpus, separating_length},
    rails::{Fabric, RailEnd},
    settings::{
        editor::Editor,
        narrowing::{Narrowing, Trial},
    },
    tally,
};

/// How NCCL comes to join the rails that are left.
pub(super) enum Remedy {
    None,
    /// For each shape, what its topology file must say, if it needs one.
    Files(Vec<Option<NicGpus>>),
    SubnetRouting,
}

impl Remedy {
    /// The rails' frame, under this remedy's files.
    fn trial(&self, editor: &Editor, fabric: &Fabric, shape: usize) -> Trial {
        let mut trial = frame(editor, Some(fabric), shape, false);
        if let Self::Files(files) = self {
            let file = files[shape].iter();
            trial.extend(file.map(|own| (NicGpus::VARIABLE, Some(own.to_string().into()))));
        }
        trial
    }

    /// The most of these rails that sit alike on every node.
    fn aligned(&self, editor: &Editor, fabric: &Fabric) -> Option<Fabric> {
        let order = |shape| editor.ends_with(shape, &self.trial(editor, fabric, shape));
        editor.aligned(fabric, &editor.survey.each(order))
    }

    pub(super) fn write_files(&self, editor: &mut Editor) {
        let Self::Files(files) = self else { return };
        for (shape, file) in files.iter().enumerate() {
            if let Some(file) = file {
                editor.follow(shape, NicGpus::VARIABLE, file, Purpose::NicPlaces);
            }
        }
    }
}

pub(super) fn realign(editor: &Editor, narrowing: &mut Narrowing) -> Remedy {
    let before = narrowing.fabric.clone();
    let count = |kept: &Option<Fabric>| kept.as_ref().map_or(0, |own| own.rails.len());
    let (mut kept, mut remedy) = (Remedy::None.aligned(editor, &before), Remedy::None);
    if count(&kept) < before.rails.len()
        && let Some((fabric, files)) = by_files(editor, &before)
        && fabric.rails.len() > count(&kept)
    {
        (kept, remedy) = (Some(fabric), files);
    }
    if count(&kept) < before.rails.len() && can_route_by_subnet(editor, &before) {
        return Remedy::SubnetRouting;
    }
    let fabric = kept.unwrap_or(before.clone());
    if meets(editor, &fabric, &remedy) {
        narrowing.cut(Unused::Crossed, Vec::new(), Some(fabric));
        return remedy;
    }
    let culprits = editor.survey.odd(|shape| Some(held(editor, shape)));
    if !culprits.is_empty() {
        narrowing.cut(Unused::OtherGpus, culprits, best_network(editor, &before));
        return Remedy::None;
    }
    // The rails sit alike, but NCCL's first device, which no file renumbers, is another on some nodes.
    let without =
        |nth: usize| fabric.with([&fabric.rails[..nth], &fabric.rails[nth + 1..]].concat());
    let mut fewer = (0..fabric.rails.len()).filter_map(without);
    let fewer = fewer.find(|own| {
        count(&remedy.aligned(editor, own)) == own.rails.len() && meets(editor, own, &remedy)
    });
    let remedy = if fewer.is_some() { remedy } else { Remedy::None };
    narrowing.cut(Unused::Crossed, Vec::new(), fewer.or_else(|| best_network(editor, &before)));
    remedy
}

fn held(editor: &Editor, shape: usize) -> Vec<(u16, u16)> {
    editor.inherited(shape).node.context.gpus.iter().flat_map(|gpus| gpus.held()).collect()
}

/// Fusion changes which NICs a GPU takes. It may stay as it is, or be stopped later.
fn meets(editor: &Editor, fabric: &Fabric, remedy: &Remedy) -> bool {
    let survey = editor.survey;
    let segment = |shape: usize, end: &End| {
        fabric.ends_of(shape).find(|own| own.port == end.port)?.segment(survey)
    };
    let with_fusion = |is_fused: bool| {
        let changes = survey.each(|shape| {
            let mut trial = remedy.trial(editor, fabric, shape);
            trial.retain(|(name, _)| !is_fused || *name != MERGE_LEVEL);
            trial.extend((!is_fused).then(|| (MERGE_NICS, Some("0".into()))));
            editor.changes_with(shape, &trial)
        });
        let predictions = survey
            .each(|shape| predict(Library::Nccl, editor.inherited(shape).with(&changes[shape])));
        let all = predictions.iter().map(|own| own.verbs()).collect::<Option<Vec<_>>>()?;
        Some(meet_gpus(survey, &all, segment) != Some(GpuRails::Crossed))
    };
    survey.all().any(|shape| held(editor, shape).is_empty())
        || with_fusion(true) == Some(true)
        || with_fusion(false) != Some(false)
}

/// One network is always safe. This is the one that lies nearest to the job's GPUs.
fn best_network(editor: &Editor, fabric: &Fabric) -> Option<Fabric> {
    let survey = editor.survey;
    let distance = |end: &RailEnd| {
        let node = editor.inherited(end.shape);
        let gpus = node.node.context.gpus.as_ref()?;
        let (near, path) = nearest_gpu(node, end.row(survey).device)?;
        let nearest = gpus.held().map(|(gpu, _)| gpus.distance(near, gpu).max(path)).min()?;
        Some(nearest as usize * survey.shapes[end.shape].size())
    };
    let best =
        fabric.rails.iter().min_by_key(|rail| rail.iter().filter_map(distance).sum::<usize>())?;
    let on_it =
        fabric.rails.iter().filter(|rail| rail[0].segment(survey) == best[0].segment(survey));
    fabric.with(on_it.cloned().collect())
}

/// Each rail with the GPU that it serves on most nodes, in their order.
fn usual_layout(editor: &Editor, fabric: &Fabric) -> Option<Vec<(usize, u16)>> {
    let layouts = editor.survey.each(|shape| layout(editor, fabric, shape));
    // In a tie, a node that cannot be given a file sets the pattern.
    let weighed = editor.survey.weighed(|shape| &layouts[shape]);
    let totals = tally::totals(weighed);
    let standing = |&shape: &usize| (totals[&layouts[shape]], !takes_file(editor, shape));
    layouts[editor.survey.all().rev().max_by_key(standing)?].clone()
}

fn layout(editor: &Editor, fabric: &Fabric, shape: usize) -> Option<Vec<(usize, u16)>> {
    let ends = editor.ends_with(shape, &frame(editor, Some(fabric), shape, false));
    let rail = |port: usize| fabric.ends_of(shape).position(|own| own.port == port);
    ends.iter().map(|end| rail(end.port).zip(end.gpu)).collect()
}

fn takes_file(editor: &Editor, shape: usize) -> bool {
    let gpus = editor.inherited(shape).node.context.gpus.as_ref();
    gpus.is_some_and(|gpus| gpus.takes_topology_file || editor.policy.topology_files)
}

/// GPUDirect across sockets is slow or broken, so NCCL must never be led to try it.
fn is_on_socket_of(node: Environment<'_>, end: RailEnd, gpu: u16) -> Option<bool> {
    let (device, _) = node.node.ports().nth(end.port)?;
    let (near, path) = nearest_gpu(node, device)?;
    Some(path < GpuPath::Sys && node.node.context.gpus.as_ref()?.share_a_socket(near, gpu))
}

fn by_files(editor: &Editor, all: &Fabric) -> Option<(Fabric, Remedy)> {
    let survey = editor.survey;
    let usual = usual_layout(editor, all)?;
    let can_serve = |end: RailEnd, gpu: u16| {
        let node = editor.inherited(end.shape);
        let is_beside = |device| nearest_gpu(node, device).is_some_and(|(near, _)| near == gpu);
        let device = end.row(survey).device;
        is_beside(device)
            || takes_file(editor, end.shape)
                && device.pci.is_some()
                && node.node.rdma.iter().any(is_beside)
                && is_on_socket_of(node, end, gpu) == Some(true)
    };
    let mut wanted = usual
        .into_iter()
        .map(|(rail, gpu)| (&all.rails[rail], gpu))
        .filter(|(rail, gpu)| rail.iter().all(|&end| can_serve(end, *gpu)))
        .collect_vec();
    // The ports of one card cannot part, so a round may lose rails, which frees their cards.
    loop {
        let fabric = all.with(wanted.iter().map(|(rail, _)| (*rail).clone()).collect())?;
        let in_order = (0..).zip(wanted.iter().map(|(_, gpu)| *gpu)).collect_vec();
        let file = |shape: usize| {
            let is_needed = layout(editor, &fabric, shape).as_ref() != Some(&in_order);
            let name = |end: RailEnd| end.row(survey).device.name.clone();
            let entries = wanted.iter().map(|(rail, gpu)| (name(rail[shape]), *gpu)).unique();
            (is_needed && takes_file(editor, shape)).then(|| NicGpus(entries.collect()))
        };
        let remedy = Remedy::Files(survey.each(file));
        let kept = remedy.aligned(editor, &fabric)?;
        if kept.rails.len() == wanted.len() {
            let in_selected_order = all.rails.iter().filter(|rail| kept.rails.contains(rail));
            return Some((all.with(in_selected_order.cloned().collect())?, remedy));
        }
        wanted.retain(|(rail, _)| kept.rails.contains(rail));
    }
}

/// NCCL then sends from another NIC than it chose, and keeps the first one's GPUDirect.
fn can_route_by_subnet(editor: &Editor, fabric: &Fabric) -> bool {
    let can_route = |shape| {
        requests(Library::Nccl, editor.current(shape)).subnet_routing > SubnetRouting::Absent
    };
    let crosses_sockets = || {
        usual_layout(editor, fabric).into_iter().flatten().any(|(rail, gpu)| {
            let is_on_socket = |&end: &RailEnd| {
                let node = editor.inherited(end.shape);
                let is_beside = nearest_gpu(node, end.row(editor.survey).device)
                    .is_some_and(|(near, _)| near == gpu);
                is_beside || is_on_socket_of(node, end, gpu) != Some(false)
            };
            !fabric.rails[rail].iter().all(is_on_socket)
        })
    };
    fabric.transport == Transport::Roce
        && editor.survey.all().all(can_route)
        && separating_length(editor.survey, fabric, None).is_some()
        && editor.survey.all().map(|shape| held(editor, shape)).all_equal()
        && !crosses_sockets()
}
