use std::{fmt::Debug, sync::Arc, time::Duration};

use railcheck_model::{
    Code, Inventory, Link, Outcome, Rate, Severity, parse_inventories,
    probe::{
        Endpoint, Observation, Order, RdmaEndpoint, RemoteBuffer, Reply, TcpEndpoint, Ticket,
        Transfer,
    },
    speed::{Load, Measurement, Stream, Throughput},
};

use super::Wire;
use crate::{
    pb,
    protocol::{Abilities, Answer, Answered, Ask, FromMember, Joining, Request},
};

const INVENTORY: &str = r#"{"format": 1, "node": "n1",
  "interfaces": [{"name": "eth0", "kind": "bond", "up": true, "mtu": 9000, "speed_mbps": 25000, "bridge": "br0",
    "pcie": {"now": "3.0 x8", "best": "4.0 x8"}, "counters": {"rising": ["carrier_down_count"]},
    "addresses": ["10.0.0.1/24", "fd00::1/64"], "arp": {"ignore": 1, "announce": 2, "filter": true}}],
  "routes": [{"to": "0.0.0.0/0", "interface": "eth0", "via": "10.0.0.254", "metric": 5, "from": "10.0.0.1/32"}],
  "rdma": [{"name": "mlx5_0", "driver": "mlx5_core", "pci": "0000:18:00.0", "pci_id": "15b3:1021",
    "gpu": 0, "gpu_path": "pxb", "manages_nvswitch": true, "unusable": "EPERM",
    "firmware": "28.1", "pcie": {"now": "5.0 x8", "best": "5.0 x16"},
    "ports": [{"port": 1, "link": "roce", "state": "init",
      "physical": "Polling", "rate_gbps": 2.5, "mtu": 4096, "lid": 0, "sm_lid": 1, "interface": "ib0",
      "pkeys": [{"index": 0, "key": "0xffff"}], "unreadable_gids": [1, 2], "rate_is_nominal": true,
      "counters": {"totals": {"symbol_error": 7}, "rising": ["link_downed"]},
      "gids": [{"index": 0, "gid": "fe80::1:2", "type": "v1"}, {"index": 3, "gid": "::ffff:10.0.0.1", "type": "v2", "interface": "eth0"}]}]}],
  "gaps": [{"what": "a", "why": "b"}],
  "context": {"env": {"NCCL_NET": "IB"}, "memlock_bytes": 0, "hostname_addresses": [], "peer_memory": false,
    "nvlink_domain": "0a-1b.7",
    "gpus": {"nvlink": false, "pcie_speed": 32, "cpu": "zen3", "takes_topology_file": true,
        "cards": [{"number": 1, "pix": 2, "pxb": 3, "phb": 4, "socket": 5}]},
    "nccl": {"version": "2.27.7", "path": "/l", "rccl": true, "plugin": "IBext", "conf": {"A": "b"},
      "topology": {"path": "/t", "nics": [{"device": "mlx5_0", "gpu": 1, "gpu_path": "pix"}]}},
    "ucx": {"version": "1.18.0", "path": "/u", "verbs": true, "transports": ["tcp"], "conf": {"C": "d"}},
    "openmpi": {"version": "5.0.1", "components": ["pml/ucx"], "conf": {"E": "f"}},
    "intelmpi": {}, "libfabric": {"version": "1.22.0", "providers": ["verbs"]},
    "nvshmem": {"version": "3.1.0"}, "byteps": {"rdma": false}, "vllm": {}, "sglang": {}}}"#;

const OUTCOME: &str = r#"{"format": 1, "verdict": "agreed", "version": "9", "job": "j", "round": 2,
  "node_count": 3, "policy": {"transport": "roce", "min_rails": 2, "libs": ["ucx"],
    "lib_versions": {"nccl": "2.27.7"}, "include": ["ens*"], "exclude": ["10.0.0.0/8"],
    "deny": ["warnings"], "allow": ["link-slow"], "probe": "full"},
  "findings": [{"code": "link-slow", "severity": "warning", "nodes": ["n1"], "more_nodes": 1,
    "message": "m", "evidence": ["e"], "remedy": "r"}],
  "alternative": {"exclude": ["n1"], "more_nodes": 1, "transport": "efa", "rails": 4, "rail_gbps": 100},
  "bandwidth": [{"node": "n1", "network": "rail 0", "device": "d", "port": 1, "send_gbps": 0,
    "receive_gbps": 2.5, "link_gbps": 400, "slow": true, "unmeasured": "u"}],
  "transport": "roce", "rail_gbps": 400, "control_gbps": 25, "evidence": "probed", "coverage": "all-pairs",
  "digest": "d", "libraries": {"nccl": {"transport": "tcp", "rails": 0}},
  "head": {"node": "n1", "address": "10.0.0.1"}, "launcher_env": {"A": "b"},
  "nodes": [{"name": "n1", "control": {"interface": "eth0", "address": "10.0.0.1"},
    "rails": [{"device": "d", "port": 1, "gid_index": 0}], "env": {"C": "d"}, "unset": ["E"]}],
    "reasons": [{"nodes": ["n1"], "absent_ports": 1, "ports": [
      {"device": "d", "port": 1, "link": "roce", "gpu": 0, "rate_gbps": 2.5, "rail": 0,
       "basis": "probed", "libraries": ["nccl"], "left_out_by": {"ucx": "too-many"}},
      {"device": "e", "port": 2, "link": "efa", "unused": "down", "basis": "certain", "flaw": "lost"}],
    "variables": [{"name": "C", "value": "", "purpose": "gid", "basis": "guessed"},
      {"name": "E", "inherited": "", "purpose": "unusable", "basis": "certain"}]}]}"#;

fn inventory() -> Inventory {
    parse_inventories(INVENTORY).unwrap().remove(0)
}

fn outcome() -> Outcome {
    serde_json::from_str(OUTCOME).unwrap()
}

fn joining() -> Joining {
    Joining {
        job: "j".into(),
        nonce: 7,
        round: Some(2),
        node_count: Some(4),
        node_rank: Some(0),
        world_size: Some(8),
        local_size: Some(2),
        nodes: Some("n[1-4]".into()),
        policy: outcome().policy,
        report_only: true,
        most_nodes: Some(6),
        command: Some("c0ffee".into()),
        runs_under: None,
        timeout: Duration::from_secs(3),
        probe_timeout: Duration::from_secs(2),
        inventory: Arc::new(inventory()),
        inventory_age: Duration::from_secs(1),
        origin: [("Slurm job".into(), "slurm-7".into())].into(),
        machine: Some("m".into()),
        waits_elsewhere: true,
        is_head: true,
        route_to_head: Some(crate::protocol::RouteToHead {
            source: [10, 0, 0, 2].into(),
            head: [10, 0, 0, 1].into(),
        }),
        abilities: Abilities {
            lacks_variables: vec!["UCX_TLS"],
            ..Abilities::of_this_build(false)
        },
    }
}

fn survives<W, T: Wire<W> + PartialEq + Debug>(value: T) {
    assert_eq!(T::read(value.write()), Ok(value));
}

#[test]
fn every_field_survives_the_wire() {
    survives::<pb::JoinRequest, _>(FromMember::Join(Box::new(joining())));
    survives::<pb::Outcome, _>(outcome());
}

#[test]
fn every_order_and_reply_survives_the_wire() {
    let tcp = TcpEndpoint { interface: "e".into(), address: [10, 0, 0, 1].into(), mtu: 1500 };
    let (gid, link) = ("fe80::1".parse().unwrap(), Link::Infiniband);
    let device = "d".into();
    let rdma = RdmaEndpoint {
        device,
        port: 1,
        link,
        gid_index: 2,
        gid,
        lid: 3,
        pkey_index: 4,
        mtu: 5,
        traffic_class: 106,
        service_level: 3,
    };
    let ticket = Ticket::Rdma {
        queue_pair: 6,
        sequence: 7,
        buffer: Some(RemoteBuffer { address: u64::MAX, key: 8 }),
    };
    let load = Load::Stream(Stream { millis: 9, enough: Some(Rate { mbps: 10 }) });
    let transfers = vec![
        Transfer { probe: 1, load, sends: true },
        Transfer { probe: 1, load: Load::Sample, sends: false },
    ];
    for order in [
        Order::Prepare { nonce: u128::MAX - 1, ends: vec![(1, Endpoint::Tcp(tcp))], transfers },
        Order::Connect { peers: vec![(2, Endpoint::Rdma(rdma), ticket)] },
        Order::Run { deadline: Duration::from_millis(8), limit: Duration::from_millis(9) },
    ] {
        survives::<pb::Request, _>(Request { id: 1, session: 2, ask: Ask::Probe(order) });
    }
    let seen = [
        Observation::Passed,
        Observation::Detoured("e".into()),
        Observation::LargePacketsLost,
        Observation::TimedOut,
        Observation::Failed("f".into()),
        Observation::NotRun("n".into()),
    ];
    let (rate, peak) = (Rate { mbps: 1 }, Rate { mbps: 2 });
    let throughput = Throughput { rate, peak, is_network_bound: true, packets: 4, lost: 3 };
    for reply in [
        Reply::Prepared(vec![(0, Ok(Ticket::Tcp { port: 9 })), (1, Err("no".into()))]),
        Reply::Connected,
        Reply::Ran(
            (0..).zip(seen).collect(),
            vec![(1, Measurement::Made(throughput)), (2, Measurement::NotMade("n".into()))],
        ),
    ] {
        survives::<pb::Answer, _>(Answer { id: 1, result: Answered::Probed(reply) });
    }
}

#[test]
fn a_broken_join_names_the_field_and_the_cause() {
    fn port(join: &mut pb::Joining) -> &mut pb::Port {
        &mut join.inventory.as_mut().unwrap().rdma[0].ports[0]
    }
    type Damage = fn(&mut pb::Joining);
    let cases: [(Damage, &str); 9] = [
        (|join| join.job.clear(), "job: must have 1 to 512 bytes"),
        (|join| join.nonce.truncate(3), "nonce: has 3 bytes, not 16"),
        (|join| join.node_rank = Some(4), "node_rank: must be below 4"),
        (|join| join.node_count = u32::MAX, "node_count: is over the limit of 262144"),
        (|join| join.timeout_ms = u32::MAX, "timeout_ms: is over the limit of 86400 s"),
        (|join| join.inventory = None, "inventory: is missing"),
        (|join| port(join).port = 256, "inventory.rdma[0].ports[0].port: 256 is over 255"),
        (
            |join| join.inventory.as_mut().unwrap().routes[0].to = "x".into(),
            "inventory.routes[0].to: invalid",
        ),
        (|join| join.policy.as_mut().unwrap().transport = 99, "policy.transport: 99 is not a"),
    ];
    for (damage, expected) in cases {
        let mut wire = joining().write();
        damage(&mut wire);
        let error = Joining::read(wire).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_newer_coordinators_words_do_not_fail_a_node() {
    let mut wire: pb::Outcome = outcome().write();
    wire.findings[0].code = "from-the-future".into();
    wire.findings.push(pb::Finding { severity: 1, ..wire.findings[0].clone() });
    wire.plan.as_mut().unwrap().libraries.insert("newlib".into(), Default::default());
    wire.policy.as_mut().unwrap().allow.push("from-the-future".into());
    let port = &mut wire.reasons[0].ports[0];
    port.libraries.push("newlib".into());
    port.left_out_by.insert("newlib".into(), "down".into());
    wire.reasons[0].ports[1].unused = Some("from-the-future".into());
    let read = Outcome::read(Some(wire)).unwrap();
    let mut reasons = outcome().reasons;
    reasons[0].ports[1].unused = Some(railcheck_model::Unused::Other);
    assert_eq!(read.reasons, reasons);
    assert_eq!(read.plan, outcome().plan);
    let findings: Vec<_> = read.findings.iter().map(|found| (found.code, found.severity)).collect();
    let code = Code::Newer("from-the-future");
    assert_eq!(findings, [(code, Severity::Warning), (code, Severity::Error)]);
    // The ranks of a node hand the verdict on as JSON.
    let json = serde_json::to_string(&read).unwrap();
    assert_eq!(serde_json::from_str::<Outcome>(&json).unwrap(), read);
    assert!("from-the-future".parse::<Code>().is_err());
}
