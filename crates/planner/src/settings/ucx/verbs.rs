//! UCX on InfiniBand and RoCE: its ports, how it addresses them, and which it believes to connect.

use compact_str::ToCompactString;
use itertools::Itertools;
use railcheck_libraries::{
    Feature, SocketUse, predict,
    ucx::{BRIDGES, DEVICES, GID_INDEX, LOCAL_SUBNET, PKEY, REACHABILITY, SUBNETS},
};
use railcheck_model::{InterfaceKind, Library, Mismatch, Purpose, Transport, Unused};

use super::transports;
use crate::{
    rails::Fabric,
    settings::{
        devices::Fit,
        editor::Editor,
        narrowing::{Narrowing, Trial},
    },
    tally,
};

/// A list holds 64 names, and one is an interface's.
const MOST_PORTS: usize = 63;

fn solve_gids(editor: &Editor, fabric: &Fabric, shape: usize) -> Option<Trial> {
    let auto = || {
        [(GID_INDEX, "auto"), (SUBNETS, "")]
            .map(|(name, mask)| (name, editor.cleared(shape, name, mask)))
    };
    let with =
        |name, value: String| auto().into_iter().chain([(name, Some(value.into()))]).collect_vec();
    // A port whose first slot is hidden, as a container's can be, needs an index too.
    let index = fabric.ends_of(shape).map(|end| end.gid).all_equal_value().ok().flatten();
    let pin = index.map(|index| with(GID_INDEX, index.to_string()));
    let subnets =
        editor.rail_addresses(fabric, shape).map(|own| with(SUBNETS, own.iter().join(",")));
    let options = [Vec::new(), auto().into()].into_iter().chain(pin).chain(subnets);
    let frame =
        vec![(DEVICES, Some(editor.port_list(fabric, shape).into())), (PKEY, Some("auto".into()))];
    editor.gid_option(fabric, shape, &frame, options)
}

pub(super) fn settle(editor: &mut Editor, selected: &Fabric) {
    transports::settle_verbs(editor);
    let mut narrowing = Narrowing::of(selected);
    narrowing.keep_at_most(MOST_PORTS);
    editor.narrow_to_gids(&mut narrowing, |fabric, shape| solve_gids(editor, fabric, shape));
    let survey = editor.survey;
    let before = editor.settings.clone();
    follow(editor, &narrowing.fabric);
    let is_apart = editor.meeting().data_fault() != Some(Mismatch::Crossing);
    *editor.settings = before;
    if !is_apart {
        let fabric = &narrowing.fabric;
        let largest = tally::commonest(
            fabric.ends_of(0).map(|end| (std::cmp::Reverse(end.segment(survey)), 1)),
        );
        let kept =
            fabric.keeping(survey, |end| largest.is_some_and(|own| own.0 == end.segment(survey)));
        narrowing.cut(Unused::Isolated, Vec::new(), kept);
    }
    let fabric = editor.adopt(narrowing);
    follow(editor, &fabric);
}

fn follow(editor: &mut Editor, fabric: &Fabric) {
    editor.set_gids(|editor, shape| solve_gids(editor, fabric, shape));
    set_partition(editor, fabric);
    list_ports(editor, fabric);
    let fault = editor.meeting().data_fault();
    for shape in editor.survey.all().filter(|_| fabric.transport == Transport::Roce) {
        let now = editor.current(shape);
        if fault == Some(Mismatch::Subnets) {
            let keeps_by_mode = now.value(REACHABILITY) == Some("local_subnet");
            if now.is_on(LOCAL_SUBNET) {
                editor.mend(shape, LOCAL_SUBNET, "n", Purpose::RoutedRails);
            }
            if keeps_by_mode {
                editor.mend(shape, REACHABILITY, "route", Purpose::RoutedRails);
            }
        } else if fault.is_some()
            && fault != Some(Mismatch::Mtus)
            && now.has(Feature::UcxLocalSubnet)
            && !now.is_on(LOCAL_SUBNET)
        {
            editor.mend(shape, LOCAL_SUBNET, "y", Purpose::IsolatedRails);
        }
    }
}

/// Left alone, UCX takes each port's first partition of which it is a full member.
fn set_partition(editor: &mut Editor, fabric: &Fabric) {
    for shape in editor.survey.all().filter(|_| fabric.transport == Transport::Infiniband) {
        let list = vec![(DEVICES, Some(editor.port_list(fabric, shape).into()))];
        let partition = |pkey: Option<railcheck_model::Pkey>| pkey.map(|own| own.key.partition());
        let taken =
            editor.ends_with(shape, &list).into_iter().map(|end| (end.port, partition(end.pkey)));
        let wanted = fabric.ends_of(shape).map(|end| (end.port, partition(end.pkey))).sorted();
        if !taken.eq(wanted.clone()) {
            match wanted.filter_map(|(_, own)| own).all_equal_value() {
                Ok(partition) => {
                    editor.mend(shape, PKEY, format!("{partition:#06x}"), Purpose::Partition)
                }
                Err(_) => editor.clear(shape, PKEY, "auto", Purpose::Partition),
            }
        }
    }
}

/// Names the ports, and one interface so that UCX's TCP keeps a device.
fn list_ports(editor: &mut Editor, fabric: &Fabric) {
    let survey = editor.survey;
    let fits = editor.fits(fabric, |_| Vec::new());
    let sockets = survey.each(|shape| predict(Library::Ucx, editor.current(shape)).sockets);
    let drives_from_gpus = survey.all().any(|shape| transports::has(editor, shape, "rc_gda"));
    let is_right = |fit: &Fit| *fit == Fit::Listed || *fit == Fit::Unlisted && drives_from_gpus;
    if fits.iter().all(is_right) && editor.meeting().sockets.is_ok() {
        return;
    }
    let namings = editor.namings(&sockets, SocketUse::Each, false);
    for (shape, fit) in fits.into_iter().enumerate() {
        let named =
            namings.binary_search_by_key(&shape, |naming| naming.shape).ok().map(|at| &namings[at]);
        let node = survey.shapes[shape].inventory;
        let kept =
            || sockets[shape].iter().flatten().map(|socket| socket.interface(node)).collect();
        let interfaces = named.map_or_else(kept, |naming| naming.interfaces.clone());
        // `rc_gda` has a device for each pair of a GPU and a port, and a list takes only those named.
        let for_gpus =
            fabric.ends_of(shape).map(|end| end.row(survey)).filter(|_| drives_from_gpus);
        let for_gpus = for_gpus.filter_map(|row| {
            Some(format!("cuda{}-{}:{}", row.device.gpu?, row.device.name, row.port.port))
        });
        let names = [editor.port_list(fabric, shape)]
            .into_iter()
            .chain(interfaces.iter().map(|own| own.name.to_string()));
        let list =
            names.chain(for_gpus.take(MOST_PORTS.saturating_sub(fabric.rails.len()))).join(",");
        let fit = match fit {
            Fit::Listed if named.is_some() && editor.alone.requests[shape].names_interfaces => {
                Fit::Wrong
            }
            Fit::Listed if named.is_some() => Fit::Wider,
            fit => fit,
        };
        editor.list_ports(shape, DEVICES, list.to_compact_string(), fit);
        allow_bridges(editor, shape, &interfaces);
    }
}

pub(super) fn allow_bridges(
    editor: &mut Editor,
    shape: usize,
    interfaces: &[&railcheck_model::Interface],
) {
    let now = editor.current(shape);
    let has_bridge = interfaces.iter().any(|interface| interface.kind == InterfaceKind::Bridge);
    if has_bridge && now.has(Feature::UcxSkipsBridges) && !now.is_on(BRIDGES) {
        editor.mend(shape, BRIDGES, "y", Purpose::CommonNetwork);
    }
}
