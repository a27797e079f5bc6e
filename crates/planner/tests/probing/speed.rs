//! Slow paths, and `--probe bandwidth`.

use itertools::Itertools;
use railcheck_model::{
    Code, Deny, ProbeMode, Rate,
    speed::{Load, Throughput},
};

use crate::world::{Run, World, all};

const MODES: [ProbeMode; 2] = [ProbeMode::Auto, ProbeMode::Bandwidth];

fn at(mbps: u32) -> Throughput {
    let rate = Rate { mbps };
    Throughput { rate, peak: rate, is_network_bound: true, packets: 1000, lost: 0 }
}

fn healthy(name: &str) -> Throughput {
    at(if name.starts_with("ib") { 380_000 } else { 9400 })
}

/// Two rails of real cards. `odd` gives what is not healthy.
fn world(
    size: usize,
    mode: ProbeMode,
    odd: impl Fn(usize, usize, &str, Load) -> Option<Throughput> + 'static,
) -> World {
    let mut world = World::new(size, 2)
        .carrying(move |from, to, name, load| odd(from, to, name, load).or(Some(healthy(name))));
    world.policy.probe = mode;
    for device in world.nodes.iter_mut().flat_map(|node| &mut node.rdma) {
        device.pci = Some(format!("0000:1{}:00.0", device.gpu.unwrap()).into());
    }
    world
}

fn evidence(run: &Run) -> Vec<&str> {
    let slow = run.outcome.findings.iter().filter(|finding| finding.code == Code::SlowPath);
    slow.flat_map(|finding| &finding.evidence).map(String::as_str).collect()
}

#[test]
fn a_healthy_job_is_not_measured_again() {
    let run = world(40, ProbeMode::Auto, |_, _, _, _| None).run();
    assert_eq!((run.alarms(), run.passes, run.rounds.len()), (vec![], 1, 0));
    assert_eq!(run.outcome.bandwidth, []);
}

#[test]
fn the_slow_port_is_blamed_and_never_its_partner_and_the_plan_stays() {
    let directions = [(true, true), (true, false), (false, true)];
    for (size, mode, (sends, receives)) in itertools::iproduct!([3, 4, 5, 12], MODES, directions) {
        let plan = world(size, mode, |_, _, _, _| None).run().outcome.plan;
        for slow in [0, 1, size - 1] {
            let run = world(size, mode, move |from, to, name, _| {
                (name == "ib1" && (sends && from == slow || receives && to == slow))
                    .then(|| at(38_000))
            })
            .run();
            assert_eq!(run.alarms(), [(Code::SlowPath, vec![slow])], "{size} {mode}");
            let verbs =
                [(receives, "receives"), (sends, "sends")].into_iter().filter(|verb| verb.0);
            let lines = verbs.map(|(_, verb)| {
                format!("n{slow}  ib1 {verb} 38.0 Gb/s, where others reach 380 Gb/s")
            });
            assert_eq!(evidence(&run), lines.collect_vec());
            assert_eq!(run.outcome.plan, plan);
        }
    }
}

#[test]
fn scattered_slow_ports_are_each_found() {
    for (seed, mode) in (0..8).cartesian_product(MODES) {
        let mut dice = fastrand::Rng::with_seed(seed);
        let size = dice.usize(12..60);
        let slow = (0..size / 6).map(|_| dice.usize(..size)).sorted().dedup().collect_vec();
        let planted = slow.clone();
        let run = world(size, mode, move |from, to, name, _| {
            (name == "ib0" && (planted.contains(&from) || planted.contains(&to)))
                .then(|| at(30_000))
        })
        .run();
        assert_eq!(run.alarms(), [(Code::SlowPath, slow)], "seed {seed}, {mode}");
    }
}

#[test]
fn loss_is_blamed_at_any_rate_and_can_be_denied() {
    let lossy = |_, to, name: &str, _| {
        (to == 2 && name == "fast").then(|| Throughput { lost: 200, ..healthy(name) })
    };
    let mut world = world(4, ProbeMode::Auto, lossy);
    assert_eq!(evidence(&world.run()), ["n2  fast receives 9.40 Gb/s and loses 20% of packets"]);
    world.policy.deny.insert(Deny::Code(Code::SlowPath));
    assert_eq!(world.run().summary(), "refused");
}

#[test]
fn a_slow_sample_or_a_busy_node_raises_nothing() {
    let hiccup = |from, _, _: &str, load| (from == 1 && load == Load::Sample).then(|| at(10));
    let run = world(8, ProbeMode::Auto, hiccup).run();
    assert_eq!((run.alarms(), run.rounds.len()), (vec![], 1));
    for mode in MODES {
        let busy = |from, to, _: &str, load| {
            (from == 1 || to == 1)
                .then(|| Throughput { is_network_bound: load == Load::Sample, ..at(10) })
        };
        assert_eq!(world(8, mode, busy).run().alarms(), []);
    }
}

#[test]
fn a_shaper_that_lets_samples_through_does_not_make_all_streams_look_slow() {
    let shaped = |from, _, name: &str, load| {
        (name == "fast" && (from == 1 || load != Load::Sample)).then(|| at(1000))
    };
    let run = world(6, ProbeMode::Auto, shaped).run();
    assert!(!run.rounds.is_empty());
    assert_eq!(run.alarms(), []);
}

#[test]
fn a_rate_that_no_stream_has_kept_up_is_no_yardstick() {
    let shaped = |from, to, name: &str, load| {
        (name == "fast").then(|| match load {
            _ if from == 1 || to == 1 => at(100),
            Load::Sample => at(7000),
            _ if from == 2 && to == 3 => Throughput { is_network_bound: false, ..at(800) },
            _ if from == 3 && to == 0 => Throughput { peak: Rate { mbps: 6000 }, ..at(800) },
            _ => at(800),
        })
    };
    assert_eq!(world(4, ProbeMode::Auto, shaped).run().alarms(), [(Code::SlowPath, vec![1])]);
}

#[test]
fn a_pair_or_a_whole_rail_is_named_where_no_port_stands_out() {
    for mode in MODES {
        let one_way =
            |from, to, name: &str, _| (name == "ib0" && (from, to) == (0, 1)).then(|| at(40_000));
        for size in [2, 9] {
            let run = world(size, mode, one_way).run();
            assert_eq!(run.alarms(), [(Code::SlowPath, vec![0, 1])]);
            assert_eq!(
                evidence(&run),
                ["n0  ib0 sends 40.0 Gb/s to n1, where others reach 380 Gb/s"]
            );
        }
        let run = world(9, mode, |_, _, name, _| (name == "ib0").then(|| at(20_000))).run();
        assert_eq!(run.alarms(), [(Code::SlowPath, all(0..9))]);
        assert!(evidence(&run)[0].ends_with("on a link of 400 Gb/s"));
    }
}

#[test]
fn a_link_that_is_known_to_be_slower_is_held_to_its_own_rate() {
    let mut world = world(5, ProbeMode::Bandwidth, |from, to, name, _| {
        (!name.starts_with("ib") && (from == 3 || to == 3)).then(|| at(940))
    });
    world.nodes[3].interfaces.iter_mut().for_each(|interface| interface.speed_mbps = Some(1000));
    assert_eq!(evidence(&world.run()), [""; 0]);
}

#[test]
fn bandwidth_takes_as_many_rounds_in_a_large_job_and_a_node_has_one_stream_at_a_time() {
    for size in [2, 8, 128, 9, 127] {
        let run = world(size, ProbeMode::Bandwidth, |_, _, _, _| None).run();
        assert!(run.rounds.len() <= 3 * (2 + size % 2), "{size}: {}", run.rounds.len());
        for round in &run.rounds {
            assert!(round.iter().flat_map(|probe| &probe.ends).map(|end| &end.node).all_unique());
        }
        let table = &run.outcome.bandwidth;
        let networks = table
            .iter()
            .map(|port| (port.network.as_str(), port.device.as_str()))
            .dedup_with_count();
        let expected = [("control", "fast"), ("rail 0", "ib0"), ("rail 1", "ib1")];
        assert_eq!(networks.collect_vec(), expected.map(|network| (size, network)));
        let rate = |name: &str| Some(healthy(name).rate);
        assert!(table.iter().all(|port| [port.send, port.receive] == [rate(&port.device); 2]));
    }
}

#[test]
fn only_bandwidth_finds_a_card_at_half_speed() {
    let half =
        |from, to, name: &str, _| (name == "ib0" && (from == 2 || to == 2)).then(|| at(195_000));
    assert_eq!(world(8, ProbeMode::Auto, half).run().alarms(), []);
    let run = world(8, ProbeMode::Bandwidth, half).run();
    let slow = run
        .outcome
        .bandwidth
        .iter()
        .filter(|port| port.slow || port.send < Some(healthy(&port.device).rate));
    assert_eq!(
        slow.map(|port| (port.node.as_str(), port.device.as_str())).collect_vec(),
        [("n2", "ib0")]
    );
}

#[test]
fn a_node_that_cannot_measure_is_unmeasured_and_its_neighbours_are_not() {
    for (size, mode) in [3, 8].into_iter().cartesian_product(MODES) {
        let old = |from, to, name: &str, _| (from != 1 && to != 1).then(|| healthy(name));
        let run = world(size, mode, |_, _, _, _| None).carrying(old).run();
        let expected = (mode == ProbeMode::Bandwidth).then(|| (Code::ProbeIncomplete, vec![1]));
        assert_eq!(run.alarms(), Vec::from_iter(expected));
    }
}
