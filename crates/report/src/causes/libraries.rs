//! Sentences about the libraries and their settings.

use itertools::Itertools;
use railcheck_model::{Lack, Library, Mismatch, Unused};

use super::{Sentences, Who, say};
use crate::phrase::{self, count};

const SAME_IMAGE: &str = "run the same image or environment on every node";

fn title(library: Option<Library>) -> &'static str {
    library.map_or("the job", phrase::library)
}

pub(super) fn loses_rails(
    who: &Who,
    library: Option<Library>,
    reason: Unused,
    kept: usize,
    of: usize,
) -> Sentences {
    let title = title(library);
    let (cause, remedy) = match (reason, library) {
        (Unused::Crossed, _) => (
            format!("{title} pairs NICs by position"),
            "put each rail beside the same GPU on every node",
        ),
        (Unused::OtherGpus, _) => (
            format!(
                "the job holds different GPUs on {who}, which {title} would join across isolated rails"
            ),
            "ask for whole nodes, or for the same GPUs on every node",
        ),
        (Unused::UnequalMtu, _) => (
            format!("this {title} fails on a rail whose ports differ in MTU"),
            "set one MTU on every port of a rail, or use NCCL 2.30.3 or later",
        ),
        (Unused::GidIndex, _) => (
            format!("{title} cannot be given the right GID for every port of {who}"),
            "remove the other addresses from those ports, or use a release that chooses a GID for \
             each port (NCCL 2.21.5, UCX 1.18, NVSHMEM 3.4.5)",
        ),
        (Unused::PkeyIndex, _) => (
            format!("{title} takes one P_Key index, and the ports of {who} need different ones"),
            "have the subnet manager give all of a node's ports the same partitions",
        ),
        (Unused::Isolated, _) => (
            format!("this {title} would connect ports of rails that do not reach each other"),
            "on InfiniBand, give each fabric its own subnet_prefix in its subnet manager; on RoCE, \
             use UCX 1.11 or later",
        ),
        (Unused::Farther, _) => (
            format!("{title} passes over ports that are farther from its GPUs than others"),
            "check the topology file (NCCL_TOPO_FILE) and the slots that the cards sit in",
        ),
        _ => (format!("{title} takes no more ports"), "choose the ports with --include"),
    };
    say(format!("{cause}, so it keeps {kept} of {}", count(of, "rail")), remedy)
}

pub(super) fn lacks(who: &Who, library: Option<Library>, lack: Lack) -> Sentences {
    let (has, title) = (who.has(), title(library));
    match lack {
        Lack::Build => lacks_in_build(&has, library),
        Lack::Plugin(link) => say(
            format!(
                "no NCCL plugin for {} was seen on {who}; without one, NCCL uses TCP",
                link.title()
            ),
            "unless the job brings its own, install aws-ofi-nccl and put libnccl-net.so on \
             LD_LIBRARY_PATH",
        ),
        Lack::NamedPlugin => say(
            format!(
                "NCCL_NET names a plugin that was not seen on {who}; NCCL stops if it is not there"
            ),
            "put the plugin's library on LD_LIBRARY_PATH, or unset NCCL_NET",
        ),
        Lack::Addresses => say(
            format!(
                "{title} needs one IPv4 network on the RDMA ports of all nodes, so it uses TCP"
            ),
            "give the ports addresses in one subnet; on InfiniBand, set up IPoIB",
        ),
        Lack::Scheduler(root) => say(
            format!("DMLC_PS_ROOT_URI={root} is not on the RDMA network, so BytePS uses TCP"),
            "set it to the scheduler's IPoIB or RoCE address, or run the scheduler under railcheck \
             too",
        ),
        Lack::UcxPml => say(
            "Open MPI will not choose UCX here, so it does not use the plan's RDMA".into(),
            "set OMPI_MCA_pml=ucx, with an Open MPI built --with-ucx",
        ),
        Lack::Tcp => say(
            format!(
                "{title} has no TCP transport, and the plan has no RDMA fabric that it can use"
            ),
            format!(
                "run on nodes that share a switched RDMA fabric, or keep {title} within one node"
            ),
        ),
        Lack::DeviceNames => say(
            format!("{title}'s GPU-driven transport skips the devices of {who} for their names"),
            "give the devices names that hold mlx5, or use NVSHMEM 3.4.5 or later",
        ),
    }
}

fn lacks_in_build(has: &str, library: Option<Library>) -> Sentences {
    match library {
        Some(Library::Byteps) => say(
            format!(
                "{has} a BytePS built without RDMA (\"unsupported van type: 1\"), so BytePS uses TCP"
            ),
            "install librdmacm-dev and libibverbs-dev, then build BytePS again; its setup drops \
             RDMA when rdma/rdma_cma.h is missing",
        ),
        Some(Library::Ucx) => say(
            format!("{has} a UCX built without RDMA, so UCX uses TCP"),
            "install a UCX with its InfiniBand module (libuct_ib.so), or rebuild it with \
             --with-verbs after installing libibverbs-dev and librdmacm-dev; `ucx_info -d` must \
             then list rc_verbs, or srd on EFA",
        ),
        _ => say(
            format!(
                "{has} a {} without a provider for this fabric, so it uses TCP",
                title(library)
            ),
            "install a libfabric that is built with that provider; `fi_info -l` must then list it",
        ),
    }
}

pub(super) fn versions_differ(who: &Who, library: Option<Library>) -> Sentences {
    let consequence = match library {
        Some(Library::Nccl) => "ranks must run the same one",
        _ => "its releases do not promise to work together",
    };
    say(format!("the version of {} differs on {who}; {consequence}", title(library)), SAME_IMAGE)
}

pub(super) fn plugins_differ(who: &Who) -> Sentences {
    say(
        format!("NCCL's network plugin differs on {who}, so all nodes do without it"),
        "install the same plugin on every node, or on none",
    )
}

pub(super) fn dc_differs(who: &Who) -> Sentences {
    say(
        format!(
            "UCX's dc transport is not on every node ({} out), so all do without it",
            who.verb("stands", "stand")
        ),
        "keep a job to one generation of card and one UCX build",
    )
}

pub(super) fn settings_differ(who: &Who, names: &[&str], is_mended: bool) -> Sentences {
    let outcome = if is_mended {
        "the plan makes the nodes agree"
    } else {
        "ranks that disagree on it can hang"
    };
    say(
        format!("{} differs on {who}; {outcome}", names.join(" or ")),
        "give it one value on every node, or leave it unset",
    )
}

pub(super) fn overridden(who: &Who, names: &[&str], was_broken: bool) -> Sentences {
    let (list, was) = (names.iter().join(", "), if names.len() == 1 { "was" } else { "were" });
    let message = match was_broken {
        true => {
            format!("{list}, as inherited on {who}, would have broken the job and {was} replaced")
        }
        false => format!("{list} on {who} {was} adjusted to fit the plan"),
    };
    say(message, "remove it from the job's script, image or config file, and let the plan choose")
}

pub(super) fn version_assumed(who: &Who, title: &str) -> Sentences {
    say(
        format!("{title} was not seen on {who}; the plan relies on a recent release"),
        "state its version with --lib-version, or put `railcheck run` inside the container",
    )
}

pub(super) fn patch_assumed(who: &Who, title: &str, name: &str) -> Sentences {
    say(
        format!(
            "{name} is set on {who}, whose {title} would need a patch for it; the plan assumes one"
        ),
        "if the build is not patched, use NCCL 2.30.7 or later",
    )
}

pub(super) fn left_alone(title: &str) -> Sentences {
    say(
        format!("{title} keeps its own settings, since the plan had no better ones for it"),
        "nothing needs doing; `--verbose` shows which ports it uses",
    )
}

pub(super) fn unmended(title: &str, mismatch: Mismatch) -> Sentences {
    let fault = match mismatch {
        Mismatch::Setting(name) => &format!("{name}, as it is, leaves it no way to its peers"),
        Mismatch::Interfaces => "its interfaces are on no one network",
        Mismatch::Transports => "its nodes choose different transports",
        Mismatch::Variants => "its nodes load different plugins or providers",
        Mismatch::Ports => "it joins ports that do not reach each other",
        Mismatch::Gids => "it takes GIDs that do not reach each other",
        Mismatch::Partitions => "its ports are in no one partition",
        Mismatch::Mtus => "its ports differ in MTU",
        Mismatch::Fusion => "it fuses ports differently on different nodes",
        Mismatch::Crossing => "it sends between rails that do not reach each other",
        Mismatch::Subnets => "it chooses ports by subnets that do not match the cabling",
    };
    say(
        format!("{title} may fail or hang, and no setting was found that mends it: {fault}"),
        "mend the other findings, and compare the nodes' settings with `--verbose`",
    )
}
