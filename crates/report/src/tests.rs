use insta::assert_snapshot;
use itertools::Itertools;
use railcheck_model::{
    Alternative, Code, Control, Coverage, Evidence, Finding, Inventory, Library, LibraryShare,
    NodePlan, Outcome, Plan, Policy, RailPort, Rate, Severity, Text, Transport, hostlist,
};
use serde_json::json;

use super::*;

pub(crate) fn plain(styled: String) -> String {
    anstream::adapter::strip_str(&styled).to_string()
}

pub(crate) fn finding(severity: Severity, code: Code, message: &str) -> Finding {
    Finding {
        code,
        severity,
        nodes: hostlist::expand("gpu[17,42]").unwrap(),
        more_nodes: 0,
        message: message.into(),
        evidence: vec!["gpu17  mlx5_[0-7]:1 are down (Polling)".into(), "gpu42  no device".into()],
        remedy: Some("mend the links, or pass --transport any to agree on TCP".into()),
    }
}

pub(crate) fn refusal(exclude: Vec<Text>, nodes: usize) -> Outcome {
    let message = "gpu[17,42] have no active InfiniBand port; the other 62 have 8";
    let findings = vec![finding(Severity::Error, Code::MixedFabric, message)];
    let alternative = Alternative {
        exclude,
        more_nodes: 0,
        excludes_pods: false,
        transport: Transport::Infiniband,
        rails: 8,
        rail_rate: Rate::from_gbps(400.0),
    };
    let outcome = Outcome::new(Policy::default(), nodes, findings, None);
    Outcome { alternative: Some(alternative), ..outcome }
}

pub(crate) fn agreement(nodes: u16) -> Outcome {
    let node = |n: u16| {
        let interface = Text::from(if n == 3 { "eno1" } else { "bond0" });
        let address = [10, 0, (n / 256) as u8, n as u8].into();
        NodePlan {
            name: format!("gpu{n}").into(),
            rails: vec![
                RailPort { device: "mlx5_0".into(), port: 1, gid_index: None, gpu: None };
                2
            ]
            .into(),
            env: [
                ("NCCL_IB_HCA".into(), "=mlx5_0:1,mlx5_1:1".into()),
                ("GLOO_SOCKET_IFNAME".into(), interface.clone()),
                ("VLLM_HOST_IP".into(), format!("{address}").into()),
            ]
            .into(),
            unset: vec!["NCCL_COMM_ID".into()],
            control: Some(Control { interface, address }),
        }
    };
    let share = |transport, rails| LibraryShare { transport, rails };
    let plan = Plan {
        transport: Transport::Infiniband,
        rail_rate: Rate::from_gbps(400.0),
        control_rate: Rate::from_gbps(25.0),
        evidence: Evidence::Probed,
        coverage: Some(Coverage::Sampled),
        digest: "d".into(),
        libraries: [
            (Library::Nccl, share(Transport::Infiniband, 2)),
            (Library::Vllm, share(Transport::Tcp, 0)),
        ]
        .into(),
        head: None,
        nodes: (1..=nodes).map(node).collect(),
        launcher_env: [("PRTE_MCA_prte_if_include".into(), "10.0.0.0/16".into())].into(),
    };
    let note = finding(Severity::Info, Code::VersionAssumed, "NCCL was not seen");
    Outcome::new(Policy::default(), nodes.into(), vec![note], Some(plan))
}

#[test]
fn a_refusal_gives_the_cause_the_evidence_and_the_way_out() {
    let outcome = refusal(hostlist::expand("gpu[17,42]").unwrap(), 64);
    assert!(!is_all_well(&outcome));
    assert_snapshot!(plain(report_with_settings(&outcome) + &one_line(&outcome)));
}

#[test]
fn an_agreement_of_16384_nodes_fits_a_screen() {
    let outcome = agreement(16384);
    assert!(is_all_well(&outcome));
    assert_snapshot!(plain(report_with_settings(&outcome)));
}

#[test]
fn one_nodes_part_of_the_verdict_is_enough_for_one_line() {
    let mut outcome = agreement(64).split().for_node("gpu1");
    let line = "railcheck: agreed: 64 nodes on InfiniBand, 2 x 400 Gb/s; a sample of pairs probed";
    assert_eq!(plain(one_line(&outcome)), format!("{line}\n"));
    let mut disabled = outcome.clone();
    let tcp = LibraryShare { transport: Transport::Tcp, rails: 0 };
    disabled.plan.as_mut().unwrap().libraries.insert(Library::Nccl, tcp);
    let slow = format!("{line}; NCCL gets TCP over the interfaces that it inherits\n");
    assert_eq!(plain(one_line(&disabled)), slow);
    outcome.findings = [Code::LinkSlow, Code::ArpFlux]
        .map(|code| finding(Severity::Warning, code, "gpu17 is odd"))
        .into();
    let warned = format!("{line}; warning[link-slow]: gpu17 is odd (also: arp-flux)\n");
    assert_eq!(plain(one_line(&outcome)), warned);
}

#[test]
fn a_list_that_was_cut_is_never_offered_to_slurm() {
    let scattered = |count| (0..count).map(|n| Text::from(format!("gpu{}", n * 3))).collect_vec();
    assert!(report(&refusal(scattered(40), 16384)).contains("--exclude=gpu[0,3,"));
    for outcome in [refusal(scattered(40), 16384).split().shared, refusal(scattered(4000), 16384)] {
        let text = report(&outcome);
        assert!(!text.contains("--exclude") && text.len() < 600, "{text}");
    }
}

#[test]
fn many_findings_are_cut_short_and_counted() {
    let mut noisy = finding(Severity::Error, Code::RailMissing, "a rail is missing");
    noisy.evidence = vec!["gpu1  down".into(); 500];
    let text = plain(report(&Outcome::new(Policy::default(), 999, vec![noisy; 300], None)));
    assert!(text.lines().count() < 90, "{text}");
    assert!(text.contains("and 492 more lines") && text.contains("and 280 more findings"));
}

fn rich_inventory(name: &str) -> Inventory {
    let gid =
        |index, gid, kind| json!({"index": index, "gid": gid, "type": kind, "interface": name});
    let inventory = json!({
        "format": 1, "node": "gpu1",
        "interfaces": [
            {"name": "eno2", "kind": "ethernet", "up": false, "mtu": 1500},
            {"name": name, "kind": "ethernet", "up": true, "mtu": 9000, "speed_mbps": 200000,
             "addresses": ["10.1.0.1/24"]},
        ],
        "routes": [{"to": "0.0.0.0/0", "interface": name, "via": "10.1.0.254", "metric": 100}],
        "rdma": [
            {"name": "mlx5_0", "gpu": 0, "ports": [{"port": 1, "link": "roce", "state": "active",
             "rate_gbps": 200, "mtu": 4096, "gids": [gid(0, "fe80::1", "v2"),
             gid(2, "::ffff:10.1.0.1", "v1"), gid(3, "::ffff:10.1.0.1", "v2")]}]},
            {"name": "mlx5_1", "ports": [{"port": 1, "link": "infiniband", "state": "down",
             "physical": "Polling", "lid": 7, "pkeys": [{"index": 0, "key": "0xffff"}]}]},
        ],
        "gaps": [{"what": "ucx_info -d", "why": "timed out"}],
        "context": {
            "env": {"NCCL_SOCKET_IFNAME": name}, "memlock_bytes": 65536, "hostname_addresses": [],
            "nccl": {"version": "2.27.7", "conf": {"NCCL_IB_GID_INDEX": "3"}},
            "ucx": {"version": "1.18.0", "verbs": false},
        },
    });
    serde_json::from_value(inventory).unwrap()
}

#[test]
fn an_inventory_shows_what_a_plan_would_rest_on() {
    assert_snapshot!(plain(inventory(&rich_inventory("ens1"))));
}

#[test]
fn control_characters_from_nodes_are_escaped_everywhere() {
    let hostile = "a\u{1b}]0;x\u{7}\r\nFORGED\u{9b}\u{202e}\u{2028}";
    let mut agreed = agreement(2);
    let mut warning = finding(Severity::Warning, Code::LinkSlow, hostile);
    (warning.evidence, warning.remedy) = (vec![hostile.into()], Some(hostile.into()));
    agreed.findings.push(warning);
    let node = &mut agreed.plan.as_mut().unwrap().nodes[0];
    node.name = hostile.into();
    node.control.as_mut().unwrap().interface = hostile.into();
    node.env.insert(hostile.into(), hostile.into());
    let texts = [
        report_with_settings(&agreed),
        one_line(&agreed),
        report(&refusal(vec![hostile.into()], 3)),
        inventory(&rich_inventory(hostile)),
    ];
    for text in texts {
        assert!(text.contains(r"a\u{1b}]0;x\u{7}\r\nFORGED\u{9b}\u{202e}\u{2028}"), "{text}");
        assert!(!text.contains(['\u{7}', '\r', '\u{9b}', '\u{202e}', '\u{2028}']), "{text}");
        assert!(!text.contains("\u{1b}]") && !text.contains("\nFORGED"), "{text}");
    }
}
