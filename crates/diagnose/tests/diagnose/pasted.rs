//! The tools' output, real and printed from the planner's scenarios.

use std::fs;

use fastrand::Rng;
use itertools::Itertools;
use railcheck_model::{
    Conclusion, Diagnosis, Inventory, Link, Policy, Severity, parse_inventories,
};

use crate::{
    of_files, of_log,
    printing::{self, TOOLS, Tool},
    report, sample, summary,
};

const SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/scenarios");

fn scenario(name: &str) -> Vec<Inventory> {
    let text = fs::read_to_string(format!("{SCENARIOS}/{name}")).unwrap();
    let scenario: serde_json::Value = serde_json::from_str(&text).unwrap();
    parse_inventories(&scenario["nodes"].to_string()).unwrap()
}

fn printed(nodes: &[Inventory], mut print: impl FnMut(&Inventory) -> String) -> Diagnosis {
    of_files(&nodes.iter().map(|node| (format!("{}.txt", node.node), print(node))).collect_vec())
}

fn all_tools(node: &Inventory) -> String {
    TOOLS.map(|tool| tool(node)).concat()
}

fn beside_healthy(odd: &str) -> Diagnosis {
    of_files(&[("a.txt", sample("healthy-g1.txt")), ("b.txt", sample(odd))])
}

#[test]
fn real_output_gives_its_cause() {
    assert_eq!(summary(&beside_healthy("healthy-g3.txt")), "no-fault-seen");
    assert_eq!(summary(&beside_healthy("no-device-g3.txt")), "mixed-fabric g3");
    assert_eq!(summary(&beside_healthy("crossed-g3.txt")), "rails-crossed g1,g3");
    assert_eq!(summary(&beside_healthy("vlan-gid-g3.txt")), "gid-unusable g3");
}

#[test]
fn it_settles_what_a_log_leaves_open() {
    let files = ["vlan-gid-2.21.log", "healthy-g1.txt", "vlan-gid-g3.txt"];
    insta::assert_snapshot!(report(&of_files(&files.map(|name| (name, sample(name))))));
}

#[test]
fn each_real_tool_alone_shows_the_ports_or_says_what_is_unknown() {
    let sections =
        |name| sample(name).split("root@").skip(1).map(|own| format!("root@{own}")).collect_vec();
    for (one, other) in sections("healthy-g1.txt").into_iter().zip(sections("healthy-g3.txt")) {
        let command = one.lines().next().unwrap().split_once("# ").unwrap().1.to_owned();
        let diagnosis = of_log(one + &other);
        let ports = diagnosis.hosts.iter().map(|host| host.devices.len()).collect_vec();
        let expected: &[usize] = match command.as_str() {
            "ibv_devices" | "ip route" => &[],
            "ip addr" | "ip -br addr" | "ip -o addr" => &[0, 0],
            _ => &[2, 2],
        };
        assert_eq!((summary(&diagnosis).as_str(), &ports[..]), ("unclear", expected), "{command}");
    }
}

#[test]
fn the_planners_faults_show_in_the_tools_that_can_show_them() {
    use printing::{ibstat, ibv_devinfo, rdma_link, show_gids};
    let cases: [(&str, Tool, &str); 9] = [
        ("port-down.json", ibstat, "rail-missing"),
        ("port-down.json", rdma_link, "rail-missing"),
        ("one-slow-link.json", ibstat, "link-slow"),
        ("two-ib-fabrics.json", ibv_devinfo, "fabric-split"),
        ("ib-missing-on-one.json", ibv_devinfo, "mixed-fabric"),
        ("mtu-differs-on-one-rail.json", ibv_devinfo, "mtu-mismatch"),
        ("rails-crossed.json", show_gids, "rails-crossed"),
        ("rails-crossed.json", all_tools, "rails-crossed"),
        ("roce-v1-only-on-one.json", all_tools, "gid-unusable n1"),
    ];
    for (name, tool, code) in cases {
        let diagnosis = printed(&scenario(name), tool);
        let found = summary(&diagnosis);
        assert!(found.starts_with(code) && !found.contains(';'), "{name}: {}", report(&diagnosis));
    }
}

/// Those in which the planner, knowing everything but the job, finds no fault.
fn healthy_scenarios() -> impl Iterator<Item = (String, Vec<Inventory>)> {
    let names = fs::read_dir(SCENARIOS).unwrap().map(|entry| entry.unwrap().file_name());
    let names =
        names.map(|name| name.into_string().unwrap()).filter(|name| name.ends_with(".json"));
    names.sorted().map(|name| (name.clone(), scenario(&name))).filter(|(_, nodes)| {
        let decision = railcheck_planner::plan(&Vec::from_iter(nodes), &Policy::default());
        let mut links = nodes.iter().flat_map(Inventory::ports).map(|(_, port)| port.link);
        links.all(|link| matches!(link, Link::Infiniband | Link::Roce))
            && decision.causes.iter().all(|(grade, _)| grade.severity == Severity::Info)
    })
}

#[test]
fn no_choice_of_tools_and_no_cut_makes_a_healthy_cluster_faulty() {
    let (mut count, mut wrong) = (0, Vec::new());
    for (name, nodes) in healthy_scenarios() {
        count += 1;
        for seed in 0..12 {
            let mut rng = Rng::with_seed(seed);
            let diagnosis = printed(&nodes, |node| {
                let tools = TOOLS.into_iter().filter(|_| seed == 0 || rng.bool());
                let mut outputs = tools.map(|tool| tool(node)).collect_vec();
                rng.shuffle(&mut outputs);
                let text = outputs.concat();
                let end = if seed % 2 == 0 { text.len() } else { rng.usize(..=text.len()) };
                text[..end].to_owned()
            });
            if !diagnosis.findings.is_empty() {
                wrong.push(format!("{name}, seed {seed}: {}", report(&diagnosis)));
            }
        }
    }
    assert!(count > 30, "only {count} scenarios");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_device_that_is_not_listed_is_unknown_and_not_broken() {
    let mut nodes = scenario("ib-uniform.json");
    assert_eq!(summary(&printed(&nodes, all_tools)), "no-fault-seen");
    nodes[1].rdma.pop();
    let diagnosis = printed(&nodes, all_tools);
    assert_eq!(diagnosis.conclusion, Conclusion::Unclear);
    assert!(
        diagnosis.unknown[0].starts_with("if the output lists every device, this is rail-missing")
    );
}

#[test]
fn subnets_that_differ_are_no_fault_while_the_routes_are_unknown() {
    let diagnosis = printed(&scenario("no-common-network.json"), all_tools);
    assert_eq!(diagnosis.conclusion, Conclusion::Unclear);
    assert!(diagnosis.unknown[0].contains("this is no-common-network"), "{diagnosis:?}");
}

#[test]
fn hosts_are_named_by_prompt_by_label_or_by_file() {
    let nodes = scenario("port-down.json");
    let expected = printed(&nodes, printing::ibstat);
    let in_one_file = |decorate: fn(&str, String) -> String| {
        of_log(nodes.iter().map(|node| decorate(&node.node, printing::ibstat(node))).join(""))
    };
    let forms: [fn(&str, String) -> String; 5] = [
        |host, text| format!("[me@{host} ~]$ ibstat\n{text}"),
        |host, text| format!("(base) me@{host}.example:~/work$ ibstat\n{}", text.replace('\t', "")),
        |host, text| {
            format!("```\nroot@{host}:/# ibstat\n{}```\n", text.replace(['\t', ' '], "\u{a0}"))
        },
        |host, text| text.lines().map(|line| format!("{host}: {line}\r\n")).collect(),
        |host, text| {
            format!("me@{host}:~$ ibstat\n{text}")
                .lines()
                .map(|line| format!("> {line}\n"))
                .collect()
        },
    ];
    for (number, form) in forms.into_iter().enumerate() {
        assert_eq!(in_one_file(form), expected, "form {number}");
    }
    for pattern in ["out/HOST.ibstat", "HOST-ibstat.txt", "ibstat_HOST.txt", "HOST/ibstat.txt"] {
        let file = |node: &Inventory| (pattern.replace("HOST", &node.node), printing::ibstat(node));
        assert_eq!(of_files(&nodes.iter().map(file).collect_vec()), expected, "{pattern}");
    }
    let names = ["ip-10-0-0-1", "host-a", "my node", "10.0.0.7"].map(|name| {
        of_files(&[(format!("{name}.txt"), "No IB devices found")]).hosts[0].name.clone()
    });
    assert_eq!(names, ["ip-10-0-0-1", "host-a", "my_node", "10.0.0.7"]);
}

#[test]
fn two_hosts_in_one_file_with_nothing_between_are_not_taken_for_one() {
    let bare = |name| sample(name).lines().filter(|line| !line.contains("root@")).join("\n") + "\n";
    let diagnosis = of_log(bare("healthy-g1.txt") + &bare("crossed-g3.txt"));
    assert_eq!(diagnosis.hosts, []);
    assert!(diagnosis.unknown[0].contains("seems to be of several hosts"), "{diagnosis:?}");
}

#[test]
fn one_hosts_ports_at_the_top_of_a_healthy_log_leave_it_healthy() {
    let log = printing::ibstat(&scenario("port-down.json")[0]) + &sample("healthy-roce-2.21.log");
    let diagnosis = of_log(log);
    assert_eq!((summary(&diagnosis).as_str(), diagnosis.hosts.len()), ("no-fault-seen", 2));
}

#[test]
fn devices_that_only_sysfs_shows_cannot_be_opened() {
    let diagnosis = printed(&scenario("ib-uniform.json"), |node| {
        let verbs = if node.node == "n2" { "No IB devices found\n" } else { "" };
        printing::ibstat(node) + verbs
    });
    assert_eq!(summary(&diagnosis), "rdma-unusable n2");
}

#[test]
fn gid_indexes_that_differ_are_shown_and_are_no_fault_in_themselves() {
    let text = report(&printed(&scenario("gid-index-differs-by-node.json"), printing::show_gids));
    assert!(text.starts_with("unclear") && text.contains("<- differs in GID index"), "{text}");
    assert!(text.contains("no one NCCL_IB_GID_INDEX"), "{text}");
}

#[test]
fn other_forms_of_the_tools_are_read() {
    let output = "0000:17:00.0 mlx5_0 (MT4129 - CX7) fw 28.1 port 1 (ACTIVE) ==> ibp23s0 (Down)
        3/1: mlx5_1/1: state DOWN physical_state DISABLED netdev ens2
        mlx5_2 port 1 ==> ib2 (Down)
        mlx5_3 port 1 ==> ens3 (Down)
        hca_id: irdma0
        transport: iWARP (1)
        port: 1
        link_layer: Ethernet
        active_width: 4X (2)
        active_speed: 25.0 Gbps (32)";
    let devices = of_log(output).hosts.remove(0).devices;
    let kinds = devices.iter().map(|device| device.kind.as_deref().unwrap()).collect_vec();
    assert_eq!(kinds, ["iWARP, 100 Gb/s", "InfiniBand", "RoCE, down", "InfiniBand", "RoCE, down"]);
}
