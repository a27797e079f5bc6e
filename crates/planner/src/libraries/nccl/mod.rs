//! NCCL, and RCCL, which reads the same variables.

mod bootstrap;
mod pairing;
mod selector;
mod transport;
mod verbs;

pub(crate) use pairing::enumerations;
pub(super) use pairing::routes_by_subnet;
use railcheck_model::{Context, Inventory, Library, LibraryShare, Severity, Version};
pub(super) use selector::selects;
pub(super) use verbs::partition_asked_for;

use super::{DeviceList, Module, Releases, Settings, Setup, TCP, differing_versions};
use crate::{job::Job, note::Note, tally};

/// Must be the same on every rank, and a plan may say so: each with its default.
const ALIGNED: [(&str, &str); 3] =
    [("NCCL_CROSS_NIC", "2"), ("NCCL_IB_QPS_PER_CONNECTION", "1"), ("NCCL_OOB_NET_ENABLE", "0")];
/// Must be the same on every rank, but are not the plan's to change.
const REPORTED: [&str; 4] = ["NCCL_ALGO", "NCCL_PROTO", "NCCL_BUFFSIZE", "NCCL_PXN_DISABLE"];

pub(super) struct Nccl;

fn version(context: &Context) -> Option<Version> {
    context.nccl.as_ref()?.version
}

fn releases(job: &Job) -> Releases {
    Releases::of(job, Library::Nccl, version)
}

/// Whether the library itself was found, so that a plugin not seen is a plugin not there.
fn is_seen(node: &Inventory) -> bool {
    node.context.nccl.as_ref().is_some_and(|it| it.version.is_some() || it.plugin.is_some())
}

impl Module for Nccl {
    fn library(&self) -> Library {
        Library::Nccl
    }

    fn prefixes(&self) -> &'static [&'static str] {
        &["NCCL_"]
    }

    /// It can hide inside PyTorch or another program.
    fn is_found(&self, _: &Context) -> bool {
        true
    }

    fn wants_rdma(&self, job: &Job) -> bool {
        !job.nodes.iter().all(|it| transport::is_turned_off(it))
    }

    fn inspect(&self, job: &Job) -> Option<Note> {
        let note = differing_versions(job, "NCCL", "ranks must run the same one", version)?;
        let rows = job.nodes.iter().enumerate().filter_map(|(node, it)| {
            let path = it
                .context
                .nccl
                .as_ref()?
                .path
                .as_ref()
                .map(|it| format!(" at {it}"))
                .unwrap_or_default();
            Some((node, format!("{}{path}", version(&it.context)?)))
        });
        // Unless the job says that it uses NCCL, a copy that was found may never be loaded.
        let severity = if job.names(Library::Nccl) { Severity::Error } else { Severity::Warning };
        Some(note.seen(job, rows).at(severity))
    }

    fn device_list(&self) -> Option<&'static DeviceList> {
        Some(&verbs::HCA)
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare {
        let share = match setup.fabric() {
            _ if !self.wants_rdma(setup.job) => transport::stay_off(setup),
            Some(fabric) if fabric.is_verbs() => {
                verbs::configure(setup).unwrap_or_else(|| transport::use_sockets(setup))
            }
            Some(fabric) => transport::leave_to_vendor(setup, fabric),
            None => transport::use_sockets(setup),
        };
        bootstrap::configure(setup, share == TCP);
        align(&mut setup.settings);
        share
    }

    fn mend_alone(&self, settings: &mut Settings) {
        bootstrap::mend_alone(settings);
        transport::mend_alone(settings);
    }
}

fn align(settings: &mut Settings) {
    let job = settings.job;
    for (name, default) in ALIGNED.into_iter().filter(|(name, _)| job.inherits(name)) {
        let value = |node: usize| settings.effective(node, name).unwrap_or(default);
        let odd = tally::odd_ones(job.all().map(|node| (node, value(node))));
        if !odd.is_empty() {
            let valid = job.all().map(value).filter(|it| it.parse::<i32>().is_ok());
            let common = tally::commonest(valid).unwrap_or(default).to_owned();
            job.all().for_each(|node| settings.set_silently(node, name, &common));
            settings.report_difference(odd, &[name], &format!("all nodes now have {common}"));
        }
    }
    for name in REPORTED.into_iter().filter(|name| job.inherits(name)) {
        let odd = settings.odd_in(name);
        if !odd.is_empty() {
            settings.report_difference(odd, &[name], "ranks that disagree on it can hang");
        }
    }
}
