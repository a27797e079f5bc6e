//! Each test starts from a plan that passes, and breaks one thing.

use itertools::Itertools;
use railcheck_model::{
    Control, Evidence, Gid, LibraryShare, Link, NodePlan, PartitionKey, Pkey, RailPort, Version,
};
use serde_json::{Value, json};

use super::*;

/// Two nodes with `eth0`, a bridge, and the ports `mlx5_1` on `ens1` and `mlx5_10` on `ens10`.
struct Job {
    nodes: Vec<Inventory>,
    library: Library,
    plan: Plan,
}

fn gids(table: &[(u16, &str, &str)]) -> Vec<Gid> {
    let gid = |(index, gid, kind): &(u16, &str, &str)| {
        let gid = if gid.contains(':') { gid.to_string() } else { format!("::ffff:{gid}") };
        json!({"index": index, "gid": gid, "type": kind})
    };
    serde_json::from_value(table.iter().map(gid).collect()).unwrap()
}

fn inventory(n: u8, link: Link, context: &Value) -> Inventory {
    let interface = |name: &str, kind, net: u8| {
        let addresses = [format!("10.{net}.0.{n}/24"), format!("fd00:{net}::{n}/64")];
        json!({"name": name, "kind": kind, "up": true, "mtu": 1500, "addresses": addresses})
    };
    let device = |net: u8| {
        let (v4, v6) = (format!("10.{net}.0.{n}"), format!("fd00:{net}::{n}"));
        let table = [(0, "fe80::1", "v1"), (2, &v4, "v1"), (3, &v4, "v2"), (5, &v6, "v2")];
        json!({"name": format!("mlx5_{net}"), "pci": format!("0000:18:00.{}", net % 9), "ports": [{
            "port": 1, "link": link, "state": "active", "interface": format!("ens{net}"),
            "gids": gids(&table),
            "pkeys": [{"index": 0, "key": "0xffff"}, {"index": 1, "key": "0x0002"},
                      {"index": 2, "key": "0x8003"}],
        }]})
    };
    let interfaces = [
        json!({"name": "lo", "kind": "loopback", "up": true, "mtu": 1500, "addresses": ["127.0.0.1/8"]}),
        interface("eth0", "ethernet", 0),
        interface("br0", "bridge", 9),
        interface("ens1", "ethernet", 1),
        interface("ens10", "ethernet", 10),
    ];
    let inventory = json!({
        "format": 1, "node": format!("n{n}"), "interfaces": interfaces,
        "rdma": [device(1), device(10)], "context": context,
    });
    serde_json::from_value(inventory).unwrap()
}

impl Job {
    /// The library is claimed to get `rails` ports of the fabric, or TCP if that is none.
    fn new(transport: Transport, library: Library, rails: usize, context: Value) -> Self {
        let nodes = [1, 2].map(|n| inventory(n, transport.link().unwrap(), &context)).to_vec();
        let planned = |n: u8| NodePlan {
            name: format!("n{n}").into(),
            control: Some(Control { interface: "eth0".into(), address: [10, 0, 0, n].into() }),
            rails: vec![RailPort { device: "mlx5_1".into(), port: 1, gid_index: Some(3) }],
            ..NodePlan::default()
        };
        let claimed = if rails == 0 { Transport::Tcp } else { transport };
        let plan = Plan {
            transport,
            rail_rate: None,
            control_rate: None,
            evidence: Evidence::Inferred,
            coverage: None,
            digest: "".into(),
            libraries: [(library, LibraryShare { transport: claimed, rails })].into(),
            head: None,
            nodes: vec![planned(1), planned(2)],
            launcher_env: Default::default(),
        };
        Self { nodes, library, plan }
    }

    /// The violations under settings such as `A=1 n2:B=2 C`: for all, for n2 alone, and unset.
    /// `#` stands for the node's number.
    fn under(&self, settings: &str) -> String {
        let mut plan = self.plan.clone();
        for node in &mut plan.nodes {
            for setting in settings.replace('#', &node.name[1..]).split_whitespace() {
                let own = setting.strip_prefix("n2:");
                match own.unwrap_or(setting).split_once('=') {
                    _ if own.is_some() && node.name != "n2" => {}
                    Some((name, value)) => drop(node.env.insert(name.into(), value.into())),
                    None => node.unset.push(setting.into()),
                }
            }
        }
        let violations = check(&self.nodes.iter().rev().collect_vec(), &Policy::default(), &plan);
        violations.iter().map(|it| format!("{}: {}", it.node, it.message)).join("; ")
    }

    /// Each case is settings, and a part of the violation that they cause or nothing.
    #[track_caller]
    fn expect(&self, cases: &[(&str, &str)]) {
        for (settings, expected) in cases {
            let found = self.under(settings);
            let holds = found.contains(expected) && found.is_empty() == expected.is_empty();
            assert!(holds, "{} under {settings:?} gives {found:?}", self.library);
        }
    }
}

fn nccl(transport: Transport, rails: usize, version: &str) -> Job {
    Job::new(transport, Library::Nccl, rails, json!({"nccl": {"version": version}}))
}

#[test]
fn nccl_takes_the_ports_and_interfaces_that_its_filters_admit() {
    nccl(Transport::Infiniband, 1, "2.27.7").expect(&[
        ("NCCL_IB_HCA==mlx5_1:1", ""),
        ("NCCL_IB_HCA=^mlx5_10", ""),
        ("NCCL_IB_HCA=mlx5_1:1", "claims 1 rails, but it takes mlx5_1:1,mlx5_10:1"),
        ("NCCL_IB_HCA==mlx5_1:2", "claims InfiniBand, but it takes TCP"),
        ("NCCL_IB_HCA==mlx5_1 n2:NCCL_IB_DISABLE=1", "n2: the plan claims InfiniBand"),
        ("NCCL_IB_HCA==mlx5_7 NCCL_NET=IB", "demands a transport that has no device"),
        ("NCCL_IB_HCA==mlx5_1 NCCL_SOCKET_IFNAME==eth", "matches no interface"),
        ("NCCL_IB_HCA==mlx5_1 NCCL_SOCKET_IFNAME=eth,lo", "gives its peers the address 127.0.0.1"),
        ("NCCL_IB_HCA==mlx5_1 n2:NCCL_SOCKET_FAMILY=AF_INET6", "n2: it takes IPv6, and n1 IPv4"),
        ("NCCL_IB_HCA==mlx5_1 NCCL_COMM_ID=", "a blank NCCL_COMM_ID is fatal"),
    ]);
}

#[test]
fn nccl_needs_one_partition_with_at_most_one_limited_member() {
    nccl(Transport::Infiniband, 2, "2.27.7").expect(&[
        ("NCCL_IB_PKEY=2", ""),
        ("NCCL_IB_PKEY=1", "n2: it and n1 are both limited members of 0x0002"),
        ("NCCL_IB_PKEY=5", "empty P_Key slot"),
        ("n2:NCCL_IB_PKEY=2", "it takes partition 0x0003, and n1 partition 0x7fff"),
    ]);
    let mut job = nccl(Transport::Infiniband, 1, "2.27.7");
    job.nodes[0].rdma[0].ports[0].pkeys[1] = Pkey { index: 1, key: PartitionKey(0x8002) };
    job.expect(&[("NCCL_IB_HCA==mlx5_1 NCCL_IB_PKEY=1", "")]);
}

#[test]
fn nccl_gids_must_be_real_own_and_alike() {
    nccl(Transport::Roce, 2, "2.27.7").expect(&[
        ("", ""),
        ("NCCL_IB_GID_INDEX=4", "empty GID slot"),
        ("NCCL_IB_ADDR_RANGE=10.1.0.0/16", "mlx5_10:1 takes GID 0, which is link-local"),
        ("n2:NCCL_IB_ROCE_VERSION_NUM=1", "it takes RoCE v1 IPv4, and n1 RoCE v2 IPv4"),
        ("n2:NCCL_IB_ADDR_FAMILY=AF_INET6", "it takes RoCE v2 IPv6"),
    ]);
    nccl(Transport::Roce, 2, "2.20.5").expect(&[
        ("NCCL_IB_GID_INDEX=3", ""),
        ("", "link-local"),
        ("NCCL_IB_GID_INDEX=-1", "empty GID slot"),
    ]);
    let mut job = nccl(Transport::Roce, 2, "2.27.7");
    job.nodes[1].rdma[1].ports[0].gids.extend(gids(&[(1, "10.7.7.7", "v2")]));
    job.expect(&[("", "10.7.7.7 is not its address"), ("NCCL_IB_GID_INDEX=3", "")]);
}

#[test]
fn nccl_searches_gid_tables_as_its_source_does() {
    let (ll, a, b) = ("fe80::1", "10.0.0.5", "10.1.0.5");
    let pairs = |addresses: &[&'static str], start: u16| {
        let entries = addresses.iter().flat_map(|it| [(*it, "v1"), (*it, "v2")]);
        (start..).zip(entries).map(|(index, (gid, kind))| (index, gid, kind)).collect_vec()
    };
    for (table, setting, index) in [
        (pairs(&[ll, a, b], 0), None, 3),
        (pairs(&[ll, a, b], 0), Some(("NCCL_IB_ADDR_RANGE", "10.1.0.0/16")), 5),
        (pairs(&[ll, a, b], 0), Some(("NCCL_IB_ADDR_RANGE", "10.9.0.0/16")), 0),
        (pairs(&[ll, "fd00::5"], 0), None, 0),
        (pairs(&[ll, "fd00::5"], 0), Some(("NCCL_IB_ADDR_FAMILY", "AF_INET6")), 3),
        (pairs(&[ll, a], 0)[..3].to_vec(), None, 2),
        (vec![(0, a, "v2"), (1, b, "v2")], Some(("NCCL_IB_ADDR_RANGE", "10.1.0.0/16")), 0),
        (pairs(&[b], 4), None, 5),
        (pairs(&[ll, a, b], 4), Some(("NCCL_IB_GID_INDEX", "010")), 8),
    ] {
        let mut inventory = inventory(1, Link::Roce, &json!({}));
        inventory.rdma[0].ports[0].gids = gids(&table);
        inventory.context.env.extend(setting.map(|(name, value)| (name.into(), value.into())));
        let (policy, planned) = (&Policy::default(), &NodePlan::default());
        let selection = Node { inventory: &inventory, policy, planned }.select(Library::Nccl);
        assert_eq!(selection.unwrap().endpoints()[0].gid.unwrap().index, index, "{table:?}");
    }
}

#[test]
fn a_config_file_fills_a_variable_that_is_unset() {
    let context = json!({
        "env": {"NCCL_IB_GID_INDEX": "4"},
        "nccl": {"version": "2.27.7", "conf": {"NCCL_IB_GID_INDEX": "0"}},
    });
    Job::new(Transport::Roce, Library::Nccl, 2, context).expect(&[
        ("", "empty GID slot"),
        ("NCCL_IB_GID_INDEX", "link-local"),
        ("NCCL_IB_GID_INDEX=-1", ""),
    ]);
}

#[test]
fn nccl_plugins_must_match_and_ignore_the_built_in_switch() {
    let mut job = nccl(Transport::Infiniband, 2, "2.27.7");
    job.nodes[1].context.nccl.as_mut().unwrap().plugin = Some("IBext".into());
    job.expect(&[("", "the plugin IBext, and n1 the plugin none"), ("NCCL_NET=IB", "")]);
    job.plan.libraries = nccl(Transport::Infiniband, 0, "2.27.7").plan.libraries;
    job.expect(&[
        ("NCCL_IB_DISABLE=1", "n2: the plan claims TCP, but it takes InfiniBand"),
        ("NCCL_IB_DISABLE=1 NCCL_NET_PLUGIN=none", ""),
        ("NCCL_NET=Socket", ""),
    ]);
    nccl(Transport::Efa, 2, "2.27.7").expect(&[("", "claims EFA, but it takes TCP")]);
    let context = json!({"nccl": {"version": "2.27.7", "plugin": "Libfabric"}});
    Job::new(Transport::Efa, Library::Nccl, 2, context)
        .expect(&[("", ""), ("NCCL_NET=Socket", "claims EFA")]);
}

#[test]
fn some_nccl_releases_cannot_be_told_not_to_fuse() {
    nccl(Transport::Roce, 2, "2.25.1")
        .expect(&[("NCCL_IB_MERGE_NICS=0", "is fatal"), ("NCCL_NET_MERGE_LEVEL=LOC", "")]);
    nccl(Transport::Roce, 2, "2.26.2").expect(&[("NCCL_IB_MERGE_NICS=0", "")]);
}

#[test]
fn gloo_needs_exact_names_and_as_many_on_each_node() {
    let context = json!({"hostname_addresses": ["127.0.1.1"]});
    Job::new(Transport::Roce, Library::Gloo, 0, context).expect(&[
        ("GLOO_SOCKET_IFNAME=eth0", ""),
        ("", "gives its peers the address 127.0.1.1"),
        ("GLOO_SOCKET_IFNAME==eth0", "names =eth0, which has no address"),
        ("GLOO_SOCKET_IFNAME=eth0 n2:GLOO_SOCKET_IFNAME=eth0,ens1", "count of two"),
    ]);
}

fn ucx_build(version: &str) -> Value {
    let transports = ["self", "tcp", "posix", "cuda_copy", "rc_verbs", "ud_verbs"];
    json!({"ucx": {"version": version, "verbs": true, "transports": transports}})
}

#[test]
fn ucx_values_must_suit_the_build() {
    Job::new(Transport::Roce, Library::Ucx, 1, ucx_build("1.18.0")).expect(&[
        ("UCX_NET_DEVICES=mlx5_1:1 UCX_TLS=^dc", ""),
        ("UCX_NET_DEVICES=mlx5_1", "names mlx5_1, which it does not have"),
        ("UCX_NET_DEVICES=ens1", "claims RoCE, but it takes TCP"),
        ("UCX_NET_DEVICES=mlx5_1:1 UCX_TLS=rc,sm,self", "turns off GPU memory"),
        ("UCX_NET_DEVICES=mlx5_1:1 UCX_TLS=rc_verbs,cuda", "no device is left"),
        ("UCX_NET_DEVICES=mlx5_1:1 UCX_IB_GID_INDEX=4", "no device is left"),
        ("UCX_NET_DEVICES=mlx5_1:1 UCX_IB_ROCE_SUBNETS=10.1.0.0/16", ""),
        ("UCX_NET_DEVICES=mlx5_1:1 UCX_IB_ROCE_SUBNETS=10.7.0.0/16", "empty GID slot"),
        ("UCX_IB_GID_INDEX=3 UCX_IB_ROCE_SUBNETS=10.1.0.0/16", "rejects UCX_IB_GID_INDEX beside"),
    ]);
    Job::new(Transport::Infiniband, Library::Ucx, 2, ucx_build("1.9.0")).expect(&[
        ("UCX_IB_PKEY=0x3", ""),
        ("UCX_IB_PKEY=0x8003", "rejects UCX_IB_PKEY"),
        ("UCX_TLS=^dc", "does not understand"),
    ]);
    Job::new(Transport::Infiniband, Library::Ucx, 0, ucx_build("1.16.0")).expect(&[
        ("UCX_NET_DEVICES=br0", "no device is left"),
        ("UCX_NET_DEVICES=br0 UCX_TCP_BRIDGE_ENABLE=y", ""),
    ]);
    let plain = json!({"ucx": {"version": "1.18.0", "verbs": false}});
    Job::new(Transport::Infiniband, Library::Ucx, 2, plain).expect(&[("", "it takes TCP")]);
}

#[test]
fn open_mpi_rejects_clashes_and_absent_components() {
    let context = json!({
        "env": {"OMPI_MCA_btl_tcp_if_exclude": "lo"},
        "openmpi": {"version": "5.0.8", "components": ["pml/ob1", "btl/self", "btl/sm", "btl/tcp"]},
    });
    let tcp = "OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp OMPI_MCA_btl_tcp_if_include=";
    Job::new(Transport::Infiniband, Library::OpenMpi, 0, context).expect(&[
        (&format!("{tcp}10.0.0.0/24 OMPI_MCA_btl_tcp_if_exclude"), ""),
        (&format!("{tcp}eth9 OMPI_MCA_btl_tcp_if_exclude"), "no device is left"),
        (&format!("{tcp}eth0"), "beside btl_tcp_if_exclude"),
        ("OMPI_MCA_btl=self,openib", "names openib"),
        ("OMPI_MCA_btl=^openib", ""),
        ("OMPI_MCA_pml=ucx", "names ucx"),
    ]);
    Job::new(Transport::Infiniband, Library::OpenMpi, 2, ucx_build("1.18.0"))
        .expect(&[("OMPI_MCA_pml=ucx", ""), ("OMPI_MCA_pml=ucx UCX_TLS=^ib", "aborts")]);
}

#[test]
fn libfabric_takes_lists_only_where_it_has_them() {
    let build = |version| json!({"libfabric": {"version": version, "providers": ["tcp", "verbs"]}});
    let both = "FI_PROVIDER=verbs FI_VERBS_IFACE=ens1,ens10";
    Job::new(Transport::Roce, Library::Libfabric, 2, build("2.6.0")).expect(&[
        (both, ""),
        ("FI_PROVIDER=verbs FI_VERBS_IFACE=ens1", "claims 2 rails"),
        ("FI_PROVIDER=efa", "has no provider efa"),
    ]);
    Job::new(Transport::Roce, Library::Libfabric, 2, build("1.17.0"))
        .expect(&[(both, "no device")]);
    Job::new(Transport::Roce, Library::IntelMpi, 0, json!({})).expect(&[
        ("I_MPI_OFI_PROVIDER=tcp FI_TCP_IFACE=eth0", ""),
        ("I_MPI_OFI_PROVIDER=tcp FI_TCP_IFACE=eth0,ens1", "is not one interface"),
        ("I_MPI_OFI_PROVIDER=mlx", "claims TCP, but it takes RoCE"),
    ]);
}

#[test]
fn nvshmem_names_are_exact_without_an_equals_sign() {
    Job::new(Transport::Roce, Library::Nvshmem, 1, json!({})).expect(&[
        ("NVSHMEM_HCA_LIST=mlx5_1:1", ""),
        ("NVSHMEM_HCA_LIST==mlx5_1:1", "no device is left"),
        ("NVSHMEM_HCA_LIST=mlx5_1:1 NVSHMEM_IB_GID_INDEX=0", "link-local"),
    ]);
}

#[test]
fn byteps_needs_a_build_and_addresses_for_rdma() {
    let mut job = Job::new(Transport::Infiniband, Library::Byteps, 1, json!({}));
    job.nodes[0].context.env.insert("DMLC_ROLE".into(), "scheduler".into());
    let rdma = "DMLC_ENABLE_RDMA=1 DMLC_NODE_HOST=10.1.0.# DMLC_PS_ROOT_URI=10.1.0.1";
    job.expect(&[
        (rdma, ""),
        (&format!("{rdma} DMLC_PS_ROOT_URI=10.0.0.1"), "10.0.0.1 is on no RDMA port"),
        (&format!("{rdma} n2:DMLC_PS_ROOT_URI=10.1.0.2"), "the scheduler at 10.1.0.2"),
        (&format!("{rdma} n2:DMLC_NODE_HOST=10.1.0.1"), "is not one of its addresses"),
    ]);
    job.nodes[1].context.byteps = Some(railcheck_model::Byteps { rdma: false });
    job.expect(&[(rdma, "n2: DMLC_ENABLE_RDMA=1 is fatal")]);
}

#[test]
fn a_plan_must_cover_the_job_with_what_its_nodes_have() {
    let broken = |change: fn(&mut Job), expected| {
        let mut job = Job::new(Transport::Roce, Library::Vllm, 0, json!({}));
        change(&mut job);
        job.expect(&[("VLLM_HOST_IP=10.0.0.#", expected)]);
    };
    broken(|_| {}, "");
    broken(|job| drop(job.plan.nodes.pop()), "n2: it has no entry");
    broken(|job| drop(job.nodes.pop()), "n2: it is planned twice, or is not in the job");
    broken(|job| job.plan.nodes[1].rails.clear(), "it has 0 rails, and others have 1");
    broken(|job| job.plan.nodes[1].rails[0].gid_index = Some(2), "RoCE v1");
    broken(|job| job.nodes[1].rdma[0].unusable = Some("denied".into()), "not an active port");
    broken(|job| job.nodes[1].interfaces[1].up = false, "eth0, which is down");
    broken(|job| job.plan.transport = Transport::Infiniband, "its rail mlx5_1:1 is RoCE");
    broken(|job| job.plan.nodes[0].unset.push("PATH".into()), "\"PATH\" is not one of");
}

#[test]
fn one_node_needs_only_settings_that_let_its_libraries_start() {
    let mut job = nccl(Transport::Roce, 0, "2.18.5");
    job.plan.transport = Transport::Local;
    job.plan.nodes.pop();
    job.nodes.pop();
    job.expect(&[
        ("NCCL_SOCKET_IFNAME=lo", ""),
        ("NCCL_SOCKET_IFNAME=ib0", "matches no interface"),
    ]);
}

#[test]
fn a_stated_version_stands_in_for_one_that_was_not_seen() {
    let job = Job::new(Transport::Roce, Library::Nccl, 2, json!({}));
    job.expect(&[("", "")]);
    let lib_versions = [(Library::Nccl, Version(2, 18, 5))].into();
    let policy = Policy { lib_versions, ..Policy::default() };
    let violations = check(&job.nodes.iter().collect_vec(), &policy, &job.plan);
    assert_eq!(violations.iter().map(|it| it.library).collect_vec(), [Some(Library::Nccl)]);
}
