//! What only the job's own process can see: its variables, its limits and its libraries.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::{Env, GpuPath, Gpus, Text, Version, capped::at_most, limits, outcome::is_default};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    /// The libraries' network variables, never the whole environment.
    #[serde(skip_serializing_if = "Env::is_empty")]
    pub env: Env,
    /// The hard limit. Absent if unlimited, or lifted by `CAP_IPC_LOCK`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memlock_bytes: Option<u64>,
    /// What the host's own name resolves to. Empty if to nothing; absent if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname_addresses: Option<Vec<IpAddr>>,
    /// Whether a GPUDirect peer-memory module is loaded. Absent on a node without GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_memory: Option<bool>,
    /// The multi-node NVLink domain of its GPUs: the cluster's UUID, a dot, and the clique's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvlink_domain: Option<Text>,
    /// Absent unless the node has RDMA devices, and GPUs that are all NVIDIA's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Gpus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nccl: Option<Nccl>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ucx: Option<Ucx>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub openmpi: Option<OpenMpi>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intelmpi: Option<Release>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub libfabric: Option<Libfabric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvshmem: Option<Release>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub byteps: Option<Byteps>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vllm: Option<Release>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sglang: Option<Release>,
    /// Present if the job runs in a Kubernetes pod. It only words the findings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
}

impl Context {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pod {
    /// The Kubernetes node that it runs on, if the manifest passes that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Text>,
}

/// NCCL, or AMD's RCCL, which reads the same variables.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Nccl {
    /// Absent if config files were found but no library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub rccl: bool,
    /// The network plugin that would load, such as `IBext` or `Libfabric`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<Text>,
    /// The settings in its config files.
    #[serde(skip_serializing_if = "Env::is_empty")]
    pub conf: Env,
    /// The topology file that it will load, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology: Option<Topology>,
}

/// Where a topology file puts this node's RDMA devices.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Topology {
    pub path: Text,
    /// In NCCL's order, also those that it leaves where they are. Empty without GPUs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "at_most::<{ limits::RDMA_PORTS }, _, _>")]
    pub nics: Vec<NicPlace>,
}

/// A device's nearest GPU according to a topology file, which NCCL believes over the PCI tree.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NicPlace {
    pub device: Text,
    pub gpu: u16,
    pub gpu_path: GpuPath,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ucx {
    pub version: Version,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Text>,
    /// Built with verbs, and its InfiniBand module installed.
    pub verbs: bool,
    /// As `ucx_info -d` names them. Empty if that is not known.
    #[serde(default)]
    pub transports: Vec<Text>,
    /// The settings in its `ucx.conf` files.
    #[serde(default, skip_serializing_if = "Env::is_empty")]
    pub conf: Env,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenMpi {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// Its `pml`, `btl` and `mtl` components, such as `pml/ucx`. Empty if they are not known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<Text>,
    /// The settings in its parameter files, under their `OMPI_MCA_` names.
    #[serde(skip_serializing_if = "Env::is_empty")]
    pub conf: Env,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Libfabric {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// The providers in the build, such as `verbs`. Empty if they are not known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub providers: Vec<Text>,
}

/// A library of which only the version matters.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Byteps {
    /// Built with RDMA.
    pub rdma: bool,
}
