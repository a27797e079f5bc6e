//! Every fact that depends on a library's version.

use railcheck_model::{Context, Library, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    /// 32 ports, where there were 16.
    NcclLongLists,
    NcclFusion,
    /// A GID for each port, where there was one index for all.
    NcclGidSearch,
    NcclInfinibandRouters,
    /// Also `NCCL_NET_FORCE_MERGE`, and peers whose fused devices differ in width.
    NcclMergeLevel,
    NcclSurvivesRefusedMerge,
    NcclSurvivesUnreadableGids,
    /// Also `virbr` last among its default interfaces.
    NcclSkipsDownInterfaces,
    NcclPciOrder,
    NcclUnequalMtus,
    NcclSubnetRouting,
    /// GPUs that share NICs choose by their number among themselves, and no longer on the node.
    NcclCountsWithinSwitch,
    /// GPUs share cards out, and no longer single ports. Also a link speed for each Zen generation.
    NcclSharesCards,
    /// Rings take turns between two NICs only under `NCCL_CROSS_NIC=2`, and no longer under 1.
    NcclCrossesFreely,
    /// Before Hopper, its search for a tree can then come to nothing.
    NcclBoundsSearch,
    /// That search succeeds again.
    NcclAlwaysFindsTree,
    /// A link speed for the Xeons after Skylake.
    NcclKnowsRapids,
    UcxDenyLists,
    UcxLocalSubnet,
    UcxSkipsBridges,
    UcxGidSubnets,
    UcxReachabilityMode,
    UcxSrd,
    /// Also `^` in `UCX_NET_DEVICES`.
    UcxBareDeviceNames,
    UcxDeviceRanges,
    /// `openib` is gone, `sm` is back, and the launcher is PRRTE.
    OpenMpi5,
    LibfabricLists,
    NvshmemGidSearch,
    /// `NVSHMEM_HCA_PREFIX`, where there was a fixed `mlx5`.
    NvshmemNamePrefix,
}

impl Feature {
    /// The library, and its first release with the feature.
    pub fn since(self) -> (Library, Version) {
        use Library::{Libfabric, Nccl, Nvshmem, OpenMpi, Ucx};
        match self {
            Self::NcclLongLists => (Nccl, Version(2, 18, 5)),
            Self::NcclFusion => (Nccl, Version(2, 20, 3)),
            Self::NcclGidSearch => (Nccl, Version(2, 21, 5)),
            Self::NcclInfinibandRouters => (Nccl, Version(2, 22, 3)),
            Self::NcclMergeLevel => (Nccl, Version(2, 24, 0)),
            Self::NcclSurvivesRefusedMerge => (Nccl, Version(2, 26, 0)),
            Self::NcclSharesCards => (Nccl, Version(2, 31, 2)),
            Self::NcclCrossesFreely => (Nccl, Version(2, 23, 4)),
            Self::NcclBoundsSearch => (Nccl, Version(2, 25, 1)),
            Self::NcclAlwaysFindsTree => (Nccl, Version(2, 29, 2)),
            Self::NcclSurvivesUnreadableGids | Self::NcclKnowsRapids => (Nccl, Version(2, 26, 2)),
            Self::NcclSkipsDownInterfaces => (Nccl, Version(2, 28, 3)),
            Self::NcclPciOrder => (Nccl, Version(2, 29, 7)),
            Self::NcclUnequalMtus => (Nccl, Version(2, 30, 3)),
            Self::NcclSubnetRouting | Self::NcclCountsWithinSwitch => (Nccl, Version(2, 30, 7)),
            Self::UcxDenyLists | Self::UcxLocalSubnet => (Ucx, Version(1, 11, 0)),
            Self::UcxSkipsBridges => (Ucx, Version(1, 16, 0)),
            Self::UcxGidSubnets => (Ucx, Version(1, 18, 0)),
            Self::UcxReachabilityMode | Self::UcxSrd => (Ucx, Version(1, 19, 0)),
            Self::UcxBareDeviceNames => (Ucx, Version(1, 21, 0)),
            Self::UcxDeviceRanges => (Ucx, Version(1, 22, 0)),
            Self::OpenMpi5 => (OpenMpi, Version(5, 0, 0)),
            Self::LibfabricLists => (Libfabric, Version(2, 6, 0)),
            Self::NvshmemGidSearch | Self::NvshmemNamePrefix => (Nvshmem, Version(3, 4, 5)),
        }
    }
}

/// Releases still in use that choose otherwise than the newest. A library that was not seen may be
/// one of them.
pub fn older_releases(library: Library) -> &'static [Version] {
    match library {
        Library::Nccl => &[Version(2, 18, 5), Version(2, 21, 5), Version(2, 27, 7)],
        Library::Ucx => &[Version(1, 13, 1)],
        Library::Libfabric => &[Version(1, 17, 0)],
        Library::Nvshmem => &[Version(3, 2, 5)],
        _ => &[],
    }
}

pub(crate) fn seen(library: Library, context: &Context) -> Option<Version> {
    match library {
        Library::Nccl => context.nccl.as_ref()?.version,
        Library::Ucx => Some(context.ucx.as_ref()?.version),
        Library::OpenMpi => context.openmpi.as_ref()?.version,
        Library::IntelMpi => context.intelmpi.as_ref()?.version,
        Library::Libfabric => context.libfabric.as_ref()?.version,
        Library::Nvshmem => context.nvshmem.as_ref()?.version,
        Library::Gloo | Library::Byteps | Library::Vllm | Library::Sglang => None,
    }
}
