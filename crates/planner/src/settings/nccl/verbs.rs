//! NCCL on InfiniBand and RoCE. It pairs NICs by position, and no variable reorders them.

use itertools::Itertools;
use railcheck_libraries::{
    Feature, Pairing, gids,
    nccl::{
        CROSS_NIC, DEVICES, DISABLE_INTRA, FORCE_MERGE, MERGE_LEVEL, MERGE_NICS, PKEY,
        PREFIX_LENGTH, SUBNET_ROUTING, most_ports,
    },
    predict,
};
use railcheck_model::{CauseKind, Library, Mismatch, Purpose, Transport, Unused};

use super::{
    crossed::{Remedy, realign},
    frame::frame,
};
use crate::{
    meeting::{has_uneven_mtus, separating_length},
    rails::Fabric,
    settings::{
        devices::Fit,
        editor::Editor,
        narrowing::{Narrowing, Trial},
    },
};

/// Each mend removes one kind of fault, and there are no more kinds.
const MOST_MENDS: usize = 5;

fn solve_gids(editor: &Editor, fabric: &Fabric, shape: usize) -> Option<Trial> {
    let options = editor.gid_options(&gids::NCCL, fabric, shape);
    editor.gid_option(fabric, shape, &frame(editor, Some(fabric), shape, true), options)
}

pub(super) fn settle(editor: &mut Editor, selected: &Fabric) {
    let (narrowing, remedy) = narrow(editor, selected);
    let (planned, needs_routing) =
        (narrowing.fabric.clone(), matches!(remedy, Remedy::SubnetRouting));
    let fabric = editor.adopt(narrowing);
    if fabric == planned {
        remedy.write_files(editor);
    }
    let fits = editor.fits(&fabric, |shape| frame(editor, None, shape, false));
    for (shape, fit) in fits.into_iter().enumerate() {
        // Ports that NCCL passes over may be named by a forced fusion, or widen its search.
        let needs_all = editor.current(shape).has_value(FORCE_MERGE)
            || !finds_a_tree(editor, shape, &frame(editor, Some(&fabric), shape, false))
                && finds_a_tree(editor, shape, &frame(editor, None, shape, false));
        if fit != Fit::Unlisted || !needs_all {
            editor.list_ports(
                shape,
                DEVICES,
                format!("={}", editor.port_list(&fabric, shape)).into(),
                fit,
            );
        }
        let wanted = fabric.ends_of(shape).find_map(|end| end.pkey).map(|pkey| pkey.index);
        let wanted = wanted.or((fabric.transport == Transport::Roce).then_some(0));
        if let Some(index) =
            wanted.filter(|&own| i64::from(own) != editor.current(shape).number(PKEY).unwrap_or(0))
        {
            editor.mend(shape, PKEY, index, Purpose::Partition);
        }
    }
    editor.set_gids(|editor, shape| solve_gids(editor, &fabric, shape));
    if needs_routing {
        route_by_subnet(editor, &fabric);
    }
    defuse_merge_switch(editor);
    keep_to_rails(editor, &fabric);
    for _ in 0..MOST_MENDS {
        match editor.meeting().data_fault() {
            Some(Mismatch::Setting(FORCE_MERGE)) => clear_forced_fusion(editor),
            Some(Mismatch::Setting(MERGE_LEVEL) | Mismatch::Fusion) => stop_fusion(editor),
            Some(Mismatch::Ports) if editor.attempt(stop_fusion, Editor::is_sound) => {}
            Some(Mismatch::Subnets) => route_by_subnet(editor, &fabric),
            Some(Mismatch::Crossing) => {
                editor.mend_everywhere(CROSS_NIC, "0", Purpose::IsolatedRails)
            }
            _ => break,
        }
    }
    let is_patched = |shape: usize| {
        routes_by_subnet(editor, shape) && !editor.current(shape).has(Feature::NcclSubnetRouting)
    };
    let patched = editor.survey.those(|shape| needs_routing && is_patched(shape));
    if !patched.is_empty() {
        editor.report(editor.blame(CauseKind::PatchAssumed { name: SUBNET_ROUTING }, &patched));
    }
}

fn routes_by_subnet(editor: &Editor, shape: usize) -> bool {
    let prediction = predict(Library::Nccl, editor.current(shape));
    prediction.verbs().is_some_and(|own| matches!(own.pairing, Pairing::Subnet { .. }))
}

fn finds_a_tree(editor: &Editor, shape: usize, trial: &Trial) -> bool {
    editor.trying(shape, trial, |environment| {
        let prediction = predict(Library::Nccl, environment);
        let gpus = prediction.verbs().and_then(|verbs| verbs.gpus.as_ref());
        gpus.is_none_or(|gpus| gpus.whole.tree_nic.is_none())
    })
}

/// Not only where the whole job would stray. It may make communicators of a few nodes or GPUs, and
/// the rank that looked may have seen only its own GPU.
fn keep_to_rails(editor: &mut Editor, fabric: &Fabric) {
    let survey = editor.survey;
    let gpus = survey.shapes.iter().map(|shape| shape.inventory.context.gpus.as_ref());
    let Some(gpus) = gpus.collect::<Option<Vec<_>>>() else { return };
    if fabric.segment_count(survey) == 1
        || survey.all().all(|shape| routes_by_subnet(editor, shape))
    {
        return;
    }
    editor.mend_everywhere(CROSS_NIC, "0", Purpose::IsolatedRails);
    if gpus.iter().any(|own| own.nvlink != Some(true) && own.cards.len() > 1) {
        editor.mend_everywhere(DISABLE_INTRA, "1", Purpose::IsolatedRails);
    }
}

fn narrow(editor: &Editor, selected: &Fabric) -> (Narrowing, Remedy) {
    let survey = editor.survey;
    let mut narrowing = Narrowing::of(selected);
    if selected.is_switchless {
        return (narrowing, Remedy::SubnetRouting);
    }
    narrowing.keep_at_most(
        survey.all().map(|shape| most_ports(editor.current(shape))).min().unwrap_or(0),
    );
    let orders = |fabric: &Fabric| {
        survey.each(|shape| editor.ends_with(shape, &frame(editor, Some(fabric), shape, false)))
    };
    let taken = orders(&narrowing.fabric);
    let near = narrowing
        .fabric
        .keeping(survey, |end| taken[end.shape].iter().any(|own| own.port == end.port));
    narrowing.cut(Unused::Farther, Vec::new(), near);

    let slot = |end: crate::rails::RailEnd| end.pkey.map_or(0, |pkey| pkey.index);
    let uneven = survey.those(|shape| !narrowing.fabric.ends_of(shape).map(slot).all_equal());
    if !uneven.is_empty() {
        narrowing.cut(Unused::PkeyIndex, uneven, narrowing.fabric.with_one_value(survey, slot));
    }
    editor.narrow_to_gids(&mut narrowing, |fabric, shape| solve_gids(editor, fabric, shape));
    if editor.alone.requests.iter().any(|own| own.needs_equal_mtus) {
        let even =
            narrowing.fabric.rails.iter().filter(|rail| !has_uneven_mtus(survey, rail)).cloned();
        narrowing.cut(Unused::UnequalMtu, Vec::new(), narrowing.fabric.with(even.collect()));
    }

    let remedy = realign(editor, &mut narrowing);
    (narrowing, remedy)
}

/// Turns the choice by subnet on, with a prefix length that tells the rails apart, or else off.
fn route_by_subnet(editor: &mut Editor, fabric: &Fabric) {
    let current =
        editor.current(0).number(PREFIX_LENGTH).and_then(|own| own.try_into().ok()).unwrap_or(24);
    let length = [Some(current), None]
        .into_iter()
        .find_map(|only| separating_length(editor.survey, fabric, only));
    for shape in editor.survey.all() {
        if editor.current(shape).is_on(SUBNET_ROUTING) != length.is_some() {
            editor.mend(shape, SUBNET_ROUTING, u8::from(length.is_some()), Purpose::CrossedRails);
        }
        if let Some(length) = length.filter(|&own| {
            i64::from(own) != editor.current(shape).number(PREFIX_LENGTH).unwrap_or(24)
        }) {
            editor.mend(shape, PREFIX_LENGTH, length, Purpose::CrossedRails);
        }
    }
}

/// In two releases, turning fusion off by its switch is fatal. The level does the same safely.
fn defuse_merge_switch(editor: &mut Editor) {
    for shape in editor.survey.all() {
        let now = editor.current(shape);
        let is_fatal =
            now.has(Feature::NcclMergeLevel) && !now.has(Feature::NcclSurvivesRefusedMerge);
        if is_fatal && now.number(MERGE_NICS) == Some(0) {
            editor.adjust(shape, MERGE_NICS, 1, Purpose::Fusion);
            editor.adjust(shape, MERGE_LEVEL, "LOC", Purpose::Fusion);
        }
    }
}

fn clear_forced_fusion(editor: &mut Editor) {
    editor.survey.all().for_each(|shape| editor.clear(shape, FORCE_MERGE, "", Purpose::Fusion));
}

/// Where the release is not known, both are safe: at level `LOC` no merge is tried to be refused.
fn stop_fusion(editor: &mut Editor) {
    clear_forced_fusion(editor);
    for shape in editor.survey.all() {
        let now = editor.current(shape);
        let (may_have_level, has_level) =
            (now.has(Feature::NcclMergeLevel), now.surely_has(Feature::NcclMergeLevel));
        if !has_level {
            editor.mend(shape, MERGE_NICS, 0, Purpose::Fusion);
        }
        if may_have_level {
            editor.mend(shape, MERGE_LEVEL, "LOC", Purpose::Fusion);
        }
    }
}
