//! The fixed list of variables that railcheck reads, and of those that a plan may change.
//!
//! A node checks each variable that it is sent against this list, so that no peer can make it
//! load code or redirect anything but a library's choice of network.

use std::net::IpAddr;

use crate::{NicGpus, NodePlan};

#[derive(Clone, Copy)]
enum Value {
    Number,
    Address,
    /// A list of devices, interfaces or transports. Never a path.
    Names,
    /// A list of CIDRs or names.
    Networks,
    OneOf(&'static [&'static str]),
    /// May be unset, or blanked to mask a config file, and never given a value.
    Blank,
}
use Value::{Address, Blank, Names, Networks, Number, OneOf};

const FAMILY: Value = OneOf(&["AF_INET", "AF_INET6"]);
const PROVIDER: Value = OneOf(&["tcp", "verbs", "mlx", "efa", "cxi", "opx", "psm2", "psm3"]);

const SETTABLE: &[(&str, Value)] = &[
    ("DMLC_ENABLE_RDMA", OneOf(&["0", "1"])),
    ("DMLC_NODE_HOST", Address),
    ("DMLC_PS_ROOT_URI", Address),
    ("DMLC_PS_VAN_TYPE", OneOf(&["zmq", "ibverbs"])),
    ("FI_PROVIDER", PROVIDER),
    ("FI_TCP_IFACE", Names),
    ("FI_VERBS_DEVICE_NAME", Names),
    ("FI_VERBS_IFACE", Names),
    ("GLOO_SOCKET_IFNAME", Names),
    ("I_MPI_FABRICS", OneOf(&["shm:ofi"])),
    ("I_MPI_OFI_PROVIDER", PROVIDER),
    ("NCCL_COMM_ID", Blank),
    ("NCCL_CROSS_NIC", Number),
    ("NCCL_IB_ADDR_FAMILY", FAMILY),
    ("NCCL_IB_ADDR_RANGE", Networks),
    ("NCCL_IB_DISABLE", Number),
    ("NCCL_IB_GID_INDEX", Number),
    ("NCCL_IB_HCA", Names),
    ("NCCL_IB_MERGE_NICS", Number),
    ("NCCL_IB_PKEY", Number),
    ("NCCL_IB_QPS_PER_CONNECTION", Number),
    ("NCCL_IB_ROCE_VERSION_NUM", Number),
    ("NCCL_IB_SUBNET_AWARE_ROUTING", Number),
    ("NCCL_IB_SUBNET_PREFIX_LEN", Number),
    ("NCCL_NET", OneOf(&["IB", "Socket"])),
    ("NCCL_NET_DISABLE_INTRA", Number),
    ("NCCL_NET_FORCE_MERGE", Blank),
    ("NCCL_NET_MERGE_LEVEL", OneOf(&["LOC", "PORT", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS"])),
    ("NCCL_NET_PLUGIN", OneOf(&["none"])),
    ("NCCL_OOB_NET_ENABLE", Number),
    ("NCCL_SOCKET_FAMILY", FAMILY),
    ("NCCL_SOCKET_IFNAME", Names),
    ("NVSHMEM_BOOTSTRAP_UID_SOCK_FAMILY", FAMILY),
    ("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", Names),
    ("NVSHMEM_HCA_LIST", Names),
    ("NVSHMEM_HCA_PE_MAPPING", Blank),
    ("NVSHMEM_HCA_PREFIX", Names),
    ("NVSHMEM_IB_ADDR_FAMILY", FAMILY),
    ("NVSHMEM_IB_ADDR_RANGE", Networks),
    ("NVSHMEM_IB_GID_INDEX", Number),
    ("NVSHMEM_IB_ROCE_VERSION_NUM", Number),
    ("OMPI_MCA_btl", Names),
    ("OMPI_MCA_btl_tcp_if_exclude", Networks),
    ("OMPI_MCA_btl_tcp_if_include", Networks),
    ("OMPI_MCA_pml", OneOf(&["ob1", "ucx", "cm"])),
    ("OMPI_MCA_pml_ucx_devices", OneOf(&["any"])),
    ("OMPI_MCA_pml_ucx_tls", OneOf(&["any"])),
    (NicGpus::VARIABLE, Names),
    ("SGLANG_HOST_IP", Address),
    ("TP_SOCKET_IFNAME", Names),
    ("UCX_IB_GID_INDEX", Names),
    ("UCX_IB_PKEY", Names),
    ("UCX_IB_ROCE_LOCAL_SUBNET", OneOf(&["y", "n"])),
    ("UCX_IB_ROCE_REACHABILITY_MODE", OneOf(&["route", "local_subnet", "all"])),
    ("UCX_IB_ROCE_SUBNETS", Networks),
    ("UCX_NET_DEVICES", Names),
    ("UCX_TCP_BRIDGE_ENABLE", OneOf(&["y"])),
    ("UCX_TLS", Names),
    ("VLLM_HOST_IP", Address),
];

/// Bear on the plan, but are never the plan's to change.
const READ_ONLY: &[&str] = &[
    "DMLC_ENABLE_UCX",
    "DMLC_INTERFACE",
    "DMLC_ROLE",
    "NCCL_ALGO",
    "NCCL_BUFFSIZE",
    "NCCL_IBEXT_DISABLE",
    "NCCL_IB_MERGE_VFS",
    "NCCL_IB_SL",
    "NCCL_IB_TC",
    "NCCL_MNNVL_ENABLE",
    "NCCL_PROTO",
    "NCCL_PXN_DISABLE",
    "NCCL_TOPO_FILE",
    "NVSHMEM_IB_ENABLE_IBGDA",
    "NVSHMEM_IB_SL",
    "NVSHMEM_IB_TRAFFIC_CLASS",
    "OMPI_MCA_mtl",
    "UCX_IB_SL",
    "UCX_IB_TRAFFIC_CLASS",
];

/// Read by a launcher and not by its ranks.
const FOR_LAUNCHERS: &[(&str, Value)] = &[
    ("I_MPI_HYDRA_IFACE", Names),
    ("OMPI_MCA_oob_tcp_if_include", Networks),
    ("PRTE_MCA_prte_if_include", Networks),
];

const LONGEST_VALUE: usize = 4096;

/// The variables that a plan may set or unset.
pub fn settable() -> impl Iterator<Item = &'static str> {
    SETTABLE.iter().map(|(name, _)| *name)
}

/// Whether a variable belongs in an inventory.
pub fn is_relevant(name: &str) -> bool {
    rule(name).is_some() && name != NicGpus::VARIABLE || READ_ONLY.contains(&name)
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Forbidden {
    #[error("{0:?} is not one of the network variables that a plan may change")]
    Variable(String),
    #[error("{value:?} is not a value that a plan may give {name}")]
    Value { name: String, value: String },
}

fn rule(name: &str) -> Option<Value> {
    let found = SETTABLE.binary_search_by_key(&name, |(name, _)| name);
    found.ok().map(|index| SETTABLE[index].1)
}

/// Checks that a plan may give `name` this value.
pub fn check(name: &str, value: &str) -> Result<(), Forbidden> {
    check_by(rule(name), name, value)
}

/// Checks that a plan's `launcher_env` may give `name` this value.
pub fn check_launcher(name: &str, value: &str) -> Result<(), Forbidden> {
    check_by(
        FOR_LAUNCHERS.iter().find(|(known, _)| *known == name).map(|(_, syntax)| *syntax),
        name,
        value,
    )
}

fn check_by(rule: Option<Value>, name: &str, value: &str) -> Result<(), Forbidden> {
    let is_word = value.len() <= LONGEST_VALUE
        && !value.contains(|c: char| c.is_control() || c.is_whitespace());
    let allowed = match rule.ok_or_else(|| Forbidden::Variable(name.into()))? {
        Number => value.parse::<i32>().is_ok(),
        Address => value.parse::<IpAddr>().is_ok(),
        Names => is_word && !value.is_empty() && !value.contains('/'),
        Networks => {
            is_word
                && value
                    .split(',')
                    .all(|entry| !entry.contains('/') || entry.parse::<ipnet::IpNet>().is_ok())
        }
        OneOf(choices) => choices.contains(&value),
        Blank => value.is_empty(),
    };
    allowed.then_some(()).ok_or_else(|| Forbidden::Value { name: name.into(), value: value.into() })
}

/// Checks everything that a node is asked to set or unset.
pub fn check_node(plan: &NodePlan) -> Result<(), Forbidden> {
    if let Some(name) = plan.unset.iter().find(|name| rule(name).is_none()) {
        return Err(Forbidden::Variable(name.to_string()));
    }
    plan.env.iter().try_for_each(|(name, value)| check(name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_is_sorted_for_binary_search() {
        assert!(settable().is_sorted());
    }

    #[test]
    fn nothing_that_loads_code_can_be_set() {
        for (name, value) in [
            ("LD_PRELOAD", "x.so"),
            ("PATH", "bin"),
            ("NCCL_NET_PLUGIN", "evil"),
            ("NCCL_TOPO_FILE", "topo.xml"),
            ("OMPI_MCA_btl", "../evil"),
            ("OMPI_MCA_btl_tcp_if_include", "/tmp/8"),
            ("NCCL_IB_HCA", "mlx5_0\nexport PATH=x"),
            ("NCCL_COMM_ID", "10.0.0.1:1"),
        ] {
            assert!(check(name, value).is_err(), "{name}={value}");
            assert!(check_launcher(name, value).is_err(), "{name}={value}");
        }
        assert_eq!(check("NCCL_IB_HCA", "=mlx5_0:1,mlx5_1:1"), Ok(()));
        let plan = NodePlan { unset: vec!["PATH".into()], ..NodePlan::default() };
        assert_eq!(check_node(&plan), Err(Forbidden::Variable("PATH".into())));
    }
}
