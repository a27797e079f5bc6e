//! The probe schedule and the blame logic, against simulated wiring with planted faults.
#![allow(clippy::unwrap_used)]

mod speed;
mod world;

use railcheck_model::{
    Code::{MtuMismatch, ProbeFailed, ProbeIncomplete, RailMissing, RailsCrossed, RouteMismatch},
    Coverage, ProbeMode,
    probe::Observation::{Detoured, LargePacketsLost, NotRun, TimedOut},
};
use world::{World, all};

const LARGEST: usize = 16_384;

#[test]
fn a_healthy_job_takes_one_pass() {
    for (size, coverage) in
        [(2, Coverage::AllPairs), (8, Coverage::AllPairs), (9, Coverage::Sampled)]
    {
        let run = World::new(size, 2).run();
        assert_eq!(
            (run.summary().as_str(), run.passes),
            ("infiniband x2, control fast, probed", 1)
        );
        assert_eq!(run.outcome.plan.unwrap().coverage, Some(coverage));
        assert_eq!(run.outcome.findings, []);
    }
}

#[test]
fn off_probes_nothing_and_full_probes_every_pair() {
    let mut world = World::new(20, 0).cut([3], "fast");
    world.policy.probe = ProbeMode::Off;
    assert_eq!(
        (world.run().summary().as_str(), world.run().passes),
        ("tcp x0, control fast, inferred", 0)
    );
    world.policy.probe = ProbeMode::Full;
    assert_eq!(world.run().outcome.plan.unwrap().coverage, Some(Coverage::AllPairs));
}

#[test]
fn a_dead_interface_moves_the_job_to_the_next_network() {
    let run = World::new(3, 0).cut([2], "fast").run();
    assert_eq!(run.summary(), "tcp x0, control mgmt, probed");
    assert_eq!(run.alarms(), [(ProbeFailed, vec![2])]);
}

#[test]
fn a_dead_spare_network_is_not_retried_or_reported() {
    let run = World::new(3, 0).cut([2], "mgmt").run();
    assert_eq!((run.summary().as_str(), run.passes), ("tcp x0, control fast, probed", 1));
    assert_eq!(run.outcome.findings, []);
}

#[test]
fn a_node_with_no_working_network_is_refused_by_name() {
    let run = World::new(4, 0).cut([0], "fast").cut([0], "mgmt").run();
    assert_eq!(run.summary(), "refused");
    assert_eq!(run.alarms(), [(ProbeFailed, vec![0])]);
    assert_eq!(run.outcome.alternative.unwrap().exclude, ["n0"]);
}

#[test]
fn a_one_way_block_says_which_way() {
    let run = World::new(3, 0)
        .interfere(|_, _, to, name| (to == 1 && name == "fast").then_some(TimedOut))
        .run();
    assert_eq!(run.alarms(), [(ProbeFailed, vec![1])]);
    assert_eq!(
        run.outcome.findings[0].evidence,
        ["n1  fast can connect out, but not be reached by its peers (timed out)"]
    );
}

#[test]
fn a_block_between_two_nodes_names_both() {
    let run = World::new(5, 0)
        .interfere(|_, from, to, name| ((from, to, name) == (1, 3, "fast")).then_some(TimedOut))
        .run();
    assert_eq!(run.summary(), "tcp x0, control mgmt, probed");
    assert_eq!(run.alarms(), [(ProbeFailed, vec![1, 3])]);
}

#[test]
fn in_a_tie_everyone_is_named() {
    let run = World::new(4, 0).plug([2, 3], "fast", "other").run();
    assert_eq!(run.alarms(), [(ProbeFailed, all(0..4))]);
}

#[test]
fn a_black_hole_is_believed_the_second_time() {
    let run = World::new(3, 0)
        .interfere(|_, from, to, name| {
            (name == "fast" && (from == 0 || to == 0)).then_some(LargePacketsLost)
        })
        .run();
    assert_eq!((run.summary().as_str(), run.passes), ("tcp x0, control mgmt, probed", 2));
    assert_eq!(run.alarms(), [(MtuMismatch, vec![0])]);
}

#[test]
fn a_node_that_stalls_for_two_passes_changes_nothing() {
    let run = World::new(12, 2)
        .interfere(|pass, from, to, _| (pass < 2 && (from == 4 || to == 4)).then_some(TimedOut))
        .run();
    assert_eq!(run.summary(), "infiniband x2, control fast, probed");
    assert_eq!(run.outcome.plan, World::new(12, 2).run().outcome.plan);
    assert_eq!(run.outcome.findings, []);
}

#[test]
fn a_probe_that_could_not_run_is_no_pass_and_no_fault() {
    let run = World::new(3, 1)
        .interfere(|_, from, _, name| {
            (from == 2 && name == "ib0").then(|| NotRun("no memory".into()))
        })
        .run();
    assert_eq!(run.summary(), "infiniband x1, control fast, inferred");
    assert_eq!(run.alarms(), []);
    assert_eq!(
        (run.outcome.findings[0].code, &run.outcome.findings[0].nodes[..]),
        (ProbeIncomplete, &["n2".into()][..])
    );
}

#[test]
fn traffic_on_another_interface_is_reported_and_kept() {
    let run = World::new(3, 0)
        .interfere(|_, from, _, name| {
            (from == 1 && name == "fast").then(|| Detoured("mgmt".into()))
        })
        .run();
    assert_eq!(run.summary(), "tcp x0, control fast, probed");
    assert_eq!(run.alarms(), [(RouteMismatch, vec![1])]);
}

#[test]
fn detours_both_ways_are_blamed_on_the_node_that_they_share() {
    for size in [3, 30] {
        let run = World::new(size, 0)
            .interfere(|_, from, to, name| {
                ((from == 1 || to == 1) && name == "fast").then(|| Detoured("mgmt".into()))
            })
            .run();
        assert_eq!(run.alarms(), [(RouteMismatch, vec![1])]);
    }
}

#[test]
fn ports_cut_on_one_fabric_cost_only_the_poorest_nodes_loss() {
    let run = World::new(5, 4).cut([1], "ib1").cut([3], "ib2").run();
    assert_eq!(run.summary(), "infiniband x3, control fast, probed");
    assert_eq!(run.alarms(), [(ProbeFailed, vec![1, 3])]);
    assert_eq!(run.variable(1, "NCCL_IB_HCA"), Some("=ib0:1,ib2:1,ib3:1"));
    assert_eq!(run.outcome.alternative.unwrap().rails, 4);
}

#[test]
fn a_twin_fabric_with_the_same_prefix_is_found() {
    let run = World::new(5, 4)
        .plug([4], "ib0", "twin")
        .plug([4], "ib1", "twin")
        .plug([4], "ib2", "twin")
        .plug([4], "ib3", "twin")
        .run();
    assert_eq!(run.summary(), "refused");
    assert_eq!(run.alarms(), [(ProbeFailed, vec![4])]);
}

#[test]
fn rails_that_look_like_one_fabric_are_kept_apart() {
    for size in [2, 30] {
        let run = World::new(size, 4).isolated().run();
        assert_eq!(
            (run.summary().as_str(), run.passes),
            ("infiniband x4, control fast, probed", 1)
        );
        assert_eq!(run.variable(0, "NCCL_CROSS_NIC"), Some("0"));
        assert_eq!(run.alarms(), []);
    }
    assert_eq!(World::new(30, 4).run().variable(0, "NCCL_CROSS_NIC"), None);
}

#[test]
fn rails_that_only_look_isolated_keep_the_users_cross_nic() {
    for size in [2, 30] {
        let world = World::roce(size, 4).inheriting("NCCL_CROSS_NIC", "1");
        let run = world.run();
        assert_eq!((run.summary().as_str(), run.passes), ("roce x4, control fast, probed", 1));
        assert!(matches!(run.variable(0, "NCCL_CROSS_NIC"), None | Some("1")));
        assert!(!run.unsets(0, "NCCL_CROSS_NIC"));
        assert_eq!(run.outcome.findings, []);
        assert_eq!(world.isolated().run().variable(0, "NCCL_CROSS_NIC"), Some("0"));
        assert_eq!(World::roce(size, 4).run().variable(0, "NCCL_CROSS_NIC"), None);
    }
}

#[test]
fn a_rail_that_only_a_library_uses_is_probed_for_isolation_too() {
    let mut world = World::roce(2, 2);
    world.nodes[0].rdma[0].ports[0].rate = Some(railcheck_model::Rate { mbps: 1_600_000 });
    let run = world.run();
    assert_eq!(run.variable(0, "NCCL_IB_HCA"), Some("=roce0:1,roce1:1"));
    assert_eq!(run.variable(0, "NCCL_CROSS_NIC"), None);
    assert_eq!(world.isolated().run().variable(0, "NCCL_CROSS_NIC"), Some("0"));
}

#[test]
fn a_fabric_that_carries_only_the_link_local_gid_gets_it() {
    for world in [World::roce(2, 2), World::roce(12, 2), World::roce(3, 2).isolated()] {
        assert_eq!(world.run().rails(0), [("roce0", Some(1)), ("roce1", Some(1))]);
        let is_isolated = world.run().variable(0, "NCCL_CROSS_NIC").is_some();
        let run = world.carrying_only_gid(0).run();
        assert_eq!(run.summary(), "roce x2, control fast, probed");
        assert_eq!(run.rails(0), [("roce0", Some(0)), ("roce1", Some(0))]);
        assert_eq!(run.variable(0, "NCCL_IB_GID_INDEX"), Some("0"));
        let evidence = &run.outcome.findings[0].evidence[0];
        assert!(evidence.contains("has no path to its peers with GID index 1"), "{evidence}");
        assert_eq!(run.variable(0, "NCCL_CROSS_NIC"), is_isolated.then_some("0"));
    }
}

#[test]
fn a_users_link_local_gid_is_probed_and_kept() {
    let run = World::roce(3, 2).carrying_only_gid(0).inheriting("NCCL_IB_GID_INDEX", "0").run();
    assert_eq!((run.summary().as_str(), run.passes), ("roce x2, control fast, probed", 1));
    assert_eq!(run.rails(0), [("roce0", Some(0)), ("roce1", Some(0))]);
    assert_eq!(run.alarms(), []);
}

#[test]
fn a_fabric_that_carries_no_gid_is_left_for_tcp_with_a_warning() {
    let run = World::roce(3, 2).carrying_only_gid(9).run();
    assert_eq!(run.summary(), "tcp x0, control rail0, probed");
    assert_eq!(run.alarms(), [(ProbeFailed, all(0..3))]);
}

#[test]
fn a_port_in_a_stray_subnet_is_used_if_a_probe_gets_through() {
    let mut world = World::roce(3, 2);
    world.nodes[1].interfaces[3].addresses = vec!["10.99.0.2/24".parse().unwrap()];
    world.nodes[1].rdma[1].ports[0].gids[1].gid = "::ffff:10.99.0.2".parse().unwrap();
    let run = world.run();
    assert_eq!((run.summary().as_str(), run.passes), ("roce x2, control fast, probed", 1));
    assert_eq!(run.alarms(), []);
    let run = world.cut([1], "roce1").run();
    assert_eq!(run.summary(), "roce x1, control fast, probed");
    assert_eq!(run.alarms(), [(RailMissing, vec![1])]);
}

#[test]
fn ports_without_an_address_are_used_if_a_probe_gets_through() {
    let mut world = World::roce(3, 2);
    for node in &mut world.nodes {
        node.interfaces[3].addresses.clear();
        node.rdma[1].ports[0].gids.truncate(1);
    }
    let run = world.run();
    assert_eq!(run.summary(), "roce x2, control fast, probed");
    assert_eq!(run.alarms(), []);
    assert_eq!(world.cut(0..3, "roce1").run().summary(), "roce x1, control fast, probed");
}

#[test]
fn swapped_cables_are_traced() {
    let run = World::new(6, 4).isolated().plug([2], "ib1", "ib3").plug([2], "ib3", "ib1").run();
    assert_eq!(run.summary(), "infiniband x2, control fast, probed");
    assert_eq!(run.alarms(), [(RailsCrossed, vec![2])]);
    assert!(
        run.outcome.findings[0].evidence.contains(&"n2  ib1 leads to the rail of ib3 on n0".into())
    );
}

#[test]
fn a_probe_overrules_a_differing_subnet_manager() {
    let mut world = World::new(3, 2);
    world.nodes[1].rdma.iter_mut().for_each(|device| device.ports[0].sm_lid = Some(7));
    let run = world.run();
    assert_eq!(run.summary(), "infiniband x2, control fast, probed");
    assert_eq!((run.alarms(), run.variable(1, "NCCL_CROSS_NIC")), (vec![], None));
}

#[test]
fn a_probe_finds_a_network_that_the_routes_hide() {
    let mut world = World::new(3, 0);
    for (network, interface) in world.nodes[2].interfaces.iter_mut().enumerate() {
        interface.addresses = vec![format!("192.0.{network}.9/24").parse().unwrap()];
    }
    assert_eq!(world.run().summary(), "tcp x0, control fast, probed");
    let run = world.cut([2], "fast").cut([2], "mgmt").run();
    assert_eq!(run.alarms(), [(railcheck_model::Code::NoCommonNetwork, vec![2])]);
}

#[test]
fn among_16384_nodes_each_planted_fault_is_blamed_on_its_own_node() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut some = |count| {
        let mut nodes = random.choose_multiple(0..LARGEST, count);
        nodes.sort_unstable();
        nodes
    };
    let (unplugged, small_mtu) = (some(160), some(3));
    let losing = small_mtu.clone();
    let run = World::new(LARGEST, 2)
        .cut(unplugged.clone(), "ib1")
        .interfere(move |pass, from, to, name| {
            let is_black_hole = name == "fast" && (losing.contains(&from) || losing.contains(&to));
            // One probe in a thousand is lost by chance.
            let is_unlucky =
                fastrand::Rng::with_seed((pass << 40 | from << 20 | to) as u64).u32(..1000) == 0;
            is_black_hole.then_some(LargePacketsLost).or(is_unlucky.then_some(TimedOut))
        })
        .run();
    assert_eq!(run.summary(), "infiniband x1, control mgmt, probed");
    assert_eq!(run.alarms(), [(MtuMismatch, small_mtu), (ProbeFailed, unplugged)]);
    assert!(run.busiest <= 64, "{}", run.busiest);
}

#[test]
fn among_16384_nodes_a_partition_is_seen_whatever_its_pattern() {
    let one_rack = all(4096..4128);
    let every_third: Vec<_> = (0..LARGEST).step_by(3).collect();
    for side in [one_rack, every_third] {
        let run = World::new(LARGEST, 0).plug(side.clone(), "fast", "other").run();
        assert_eq!(run.summary(), "tcp x0, control mgmt, probed");
        assert_eq!(run.alarms(), [(ProbeFailed, side)]);
        assert!(run.busiest <= 64, "{}", run.busiest);
    }
}
