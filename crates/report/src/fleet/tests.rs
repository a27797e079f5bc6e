use railcheck_model::{PortState, Rate};
use serde_json::json;

use super::*;
use crate::tests::plain;

/// Nodes with a management port and four InfiniBand ports.
pub(crate) fn nodes(list: &str) -> Vec<Inventory> {
    let device = |n| {
        json!({"name": format!("mlx5_{n}"), "gpu": n, "ports": [{"port": 1, "link": "infiniband",
            "state": "active", "rate_gbps": 400, "mtu": 4096, "sm_lid": 1 + n}]})
    };
    let interface = |name, kind, address| json!({"name": name, "kind": kind, "up": true, "mtu": 1500, "addresses": [address]});
    let first: Inventory = serde_json::from_value(json!({
        "format": 1, "node": "", "rdma": (0..4).map(device).collect_vec(),
        "interfaces": [
            interface("eno1", "ethernet", "10.0.0.1/16"),
            interface("docker0", "bridge", "172.17.0.1/16"),
            interface("veth12", "veth", "fe80::1/64"),
        ],
    }))
    .unwrap();
    let names = hostlist::expand(list).unwrap();
    names.into_iter().map(|node| Inventory { node, ..first.clone() }).collect()
}

pub(crate) fn take_down(node: &mut Inventory, device: usize) {
    let port = &mut node.rdma[device].ports[0];
    (port.state, port.physical) = (PortState::Down, Some("Polling".into()));
}

fn survey(nodes: &[Inventory], gone: &[&str]) -> Fleet {
    let gone = gone.iter().copied().map_into().collect();
    survey_fleet(&nodes.iter().map(|node| (node, Default::default())).collect_vec(), gone)
}

fn odd(nodes: &[Inventory]) -> String {
    hostlist::fold(survey(nodes, &[]).odd_nodes())
}

#[test]
fn three_odd_nodes_in_a_thousand_stand_out() {
    let mut all = nodes("gpu[0001-1000],login[1-2]");
    all[1000..].iter_mut().for_each(|login| login.rdma.clear());
    let before = all[16].clone();
    take_down(&mut all[16], 3);
    all[41].rdma[1].ports[0].rate = Rate::from_gbps(200.0);
    all[899].rdma.truncate(2);
    let what = describe_change(&before, &all[16]).unwrap();
    let mut survey = survey(&all, &["cpu7"]);
    survey.changes.push(NodeChange { node: before.node, at_unix_seconds: 800, what, streak: 14 });
    insta::assert_snapshot!(plain(fleet(&survey, 1000)));
}

#[test]
fn other_names_and_better_hardware_are_not_odd() {
    let mut all = nodes("n[1-9]");
    all[0].rdma[0].name = "ibp24s0".into();
    all[1].rdma[2].ports[0].rate = Rate::from_gbps(800.0);
    let extra = railcheck_model::Device { name: "mlx5_9".into(), ..all[2].rdma[0].clone() };
    all[2].rdma.push(extra);
    assert_eq!(odd(&all), "");
}

#[test]
fn many_nodes_are_odd_by_a_failure_but_not_by_their_hardware() {
    let mut all = nodes("n[1-100]");
    all[..30].iter_mut().for_each(|node| node.rdma.clear());
    assert_eq!(odd(&all), "");
    all[80..].iter_mut().for_each(|node| take_down(node, 0));
    all[0].interfaces[0].mtu = 9000;
    assert_eq!(odd(&all), "n[1,81-100]");
}

fn halve_rate(node: &mut Inventory, device: usize) {
    node.rdma[device].ports[0].rate = Rate::from_gbps(200.0);
}

/// The odd ones, once `change` has been made to the first `count` of `list`.
fn odd_after(list: &str, count: usize, change: fn(&mut Inventory)) -> String {
    let mut all = nodes(list);
    all[..count].iter_mut().for_each(change);
    odd(&all)
}

#[test]
fn a_few_nodes_that_are_degraded_alike_are_odd_and_a_batch_of_them_is_a_kind() {
    let degradations: [fn(&mut Inventory); 4] = [
        |node| node.rdma.truncate(3),
        |node| node.rdma[0].ports[0].mtu = Some(1024),
        |node| node.rdma[0].ports[0].sm_lid = Some(77),
        |node| node.interfaces[0].addresses.clear(),
    ];
    for degrade in degradations {
        assert_eq!(odd_after("n[1-14]", 2, degrade), "n[1-2]");
        assert_eq!(odd_after("n[1-100]", 16, degrade), "");
    }
}

#[test]
fn a_batch_whose_ports_are_slow_or_whose_gpus_have_lost_all_rdma_is_odd() {
    let degradations: [fn(&mut Inventory); 3] = [
        |node| halve_rate(node, 1),
        |node| (0..4).for_each(|device| halve_rate(node, device)),
        |node| (node.rdma, node.context.peer_memory) = (Vec::new(), Some(false)),
    ];
    for degrade in degradations {
        assert_eq!(odd_after("n[1-14]", 2, degrade), "n[1-2]");
        assert_eq!(odd_after("n[1-100]", 16, degrade), "n[1-16]");
        assert_eq!(odd_after("n[1-100]", 33, degrade), "n[1-33]");
    }
}

#[test]
fn where_no_node_has_gpus_a_few_without_rdma_are_odd() {
    let mut all = nodes("n[1-14]");
    all.iter_mut().flat_map(|node| &mut node.rdma).for_each(|device| device.gpu = None);
    all[..2].iter_mut().for_each(|node| node.rdma.clear());
    assert_eq!(odd(&all), "n[1-2]");
}

#[test]
fn a_few_nodes_with_other_adapters_or_without_gpus_are_a_kind() {
    let older = |node: &mut Inventory| {
        (0..4).for_each(|device| halve_rate(node, device));
        node.rdma.iter_mut().for_each(|device| device.pci_id = Some("15b3:101b".into()));
    };
    assert_eq!(odd_after("n[1-14]", 2, older), "");
    assert_eq!(odd_after("n[1-14]", 2, |node| node.rdma.clear()), "");
}

#[test]
fn containers_that_come_and_go_are_no_change() {
    let [before, mut after] = nodes("n[1-2]").try_into().unwrap();
    after.interfaces.pop();
    after.interfaces[1].up = false;
    assert_eq!(describe_change(&before, &after), None);
}
