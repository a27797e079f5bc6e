//! NCCL, and RCCL, which reads the same variables.

mod crossed;
mod frame;
mod transport;
mod verbs;

use railcheck_libraries::nccl::{
    COMM_ID, CROSS_NIC, FAMILY, INTERFACES, PREFIX_LENGTH, SUBNET_ROUTING, comm_id_fails,
};
use railcheck_model::{Purpose, Transport};

use super::editor::Editor;
use crate::tally;

/// Must be the same on every rank, and a plan may say so: each with its default.
const ALIGNED: [(&str, i64); 5] = [
    (CROSS_NIC, 2),
    ("NCCL_IB_QPS_PER_CONNECTION", 1),
    ("NCCL_OOB_NET_ENABLE", 0),
    (SUBNET_ROUTING, 0),
    (PREFIX_LENGTH, 24),
];
/// Must be the same on every rank, but are not the plan's to change.
const REPORTED_NUMBERS: [(&str, i64); 2] = [("NCCL_BUFFSIZE", 4 << 20), ("NCCL_PXN_DISABLE", 0)];
const REPORTED_LISTS: [&str; 2] = ["NCCL_ALGO", "NCCL_PROTO"];

pub(super) fn settle(editor: &mut Editor) {
    align(editor);
    match editor.fabric() {
        None => {
            transport::use_sockets(editor);
            transport::report_unseen_plugin(editor);
        }
        Some(fabric) => match (fabric.transport, fabric.transport.link()) {
            (Transport::Efa | Transport::Slingshot, Some(link)) => {
                transport::leave_to_vendor(editor, link)
            }
            (Transport::Omnipath, _) if editor.is_sound() => {}
            _ => {
                transport::use_verbs(editor);
                verbs::settle(editor, fabric);
            }
        },
    }
    // A blank value is fatal, so one from a config file cannot be masked.
    let survey = editor.survey;
    let is_broken =
        survey.knows_interfaces() && survey.all().any(|shape| comm_id_fails(editor.current(shape)));
    if is_broken && survey.all().all(|shape| editor.inherited(shape).configured(COMM_ID).is_none())
    {
        survey.all().for_each(|shape| editor.clear(shape, COMM_ID, "", Purpose::Unusable));
    }
    editor.name_bootstrap_interfaces(INTERFACES, FAMILY);
}

/// Values are compared as NCCL reads them: in any letter case, and with a default for unset.
fn align(editor: &mut Editor) {
    let (survey, environments) = (editor.survey, &editor.baseline.environments);
    for (name, default) in ALIGNED {
        let value = |shape: usize| environments[shape].number(name).unwrap_or(default);
        if editor.report_difference(&[name], true, |shape| Some(value(shape))) {
            let common = tally::commonest(
                survey.weighed(value).map(|(own, nodes)| ((own == default, own), nodes)),
            );
            let common = common
                .map(|(_, own)| own)
                .filter(|&own| i32::try_from(own).is_ok())
                .unwrap_or(default);
            survey
                .all()
                .filter(|&shape| value(shape) != common)
                .for_each(|shape| editor.follow(shape, name, common, Purpose::Agreement));
        }
    }
    for (name, default) in REPORTED_NUMBERS {
        editor.report_difference(&[name], false, |shape| {
            Some(environments[shape].number(name).unwrap_or(default))
        });
    }
    for name in REPORTED_LISTS {
        let entries = |list: &str| {
            list.split(',')
                .map(|entry| entry.trim().to_lowercase())
                .collect::<std::collections::BTreeSet<_>>()
        };
        editor.report_difference(&[name], false, |shape| {
            Some(environments[shape].value(name).map(entries))
        });
    }
}
