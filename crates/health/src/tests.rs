use itertools::Itertools;
use railcheck_model::{
    Counters, FaultKind, Inventory, Pcie, PortState, Rate, Selector, parse_inventories,
};
use serde_json::json;

use crate::{CounterHistory, Layout, judge, write_layout};

/// Two rails, a spare port, a bridge to the NVSwitches, and the usual clutter.
fn good() -> Inventory {
    let device = |name: &str, gpu: u16, state: &str| {
        json!({"name": name, "gpu": gpu, "firmware": "28.39.1002",
            "pcie": {"now": "5.0 x16", "best": "5.0 x16"}, "manages_nvswitch": name == "mlx5_9",
            "ports": [{"port": 1, "link": "infiniband", "state": state, "rate_gbps": 400, "mtu": 4096}]})
    };
    let interface = |name: &str, kind: &str, up: bool, address: &str| {
        json!({"name": name, "kind": kind, "up": up, "mtu": 1500, "speed_mbps": 2500,
            "addresses": [address]})
    };
    let node = json!({"format": 1, "node": "gpu07", "context": {"peer_memory": true},
        "rdma": [device("mlx5_0", 0, "active"), device("mlx5_1", 1, "active"),
            device("mlx5_2", 1, "down"), device("mlx5_9", 0, "active")],
        "interfaces": [interface("eth0.7", "vlan", true, "10.0.0.7/24"),
            interface("usb0", "ethernet", true, "169.254.0.2/16"),
            interface("docker0", "bridge", false, "172.17.0.1/16")]});
    parse_inventories(&node.to_string()).unwrap().remove(0)
}

fn faults_despite(node: &Inventory, layout: &Layout, exclude: &[Selector]) -> String {
    let faults = judge(node, layout, exclude).faults;
    let line = |fault: &railcheck_model::Fault| {
        format!("{} {} {}", fault.severity, fault.kind.code(), fault.port)
    };
    faults.iter().map(line).join("; ")
}

fn faults(node: &Inventory, layout: &Layout) -> String {
    faults_despite(node, layout, &[])
}

fn saved() -> Layout {
    write_layout(&good(), &[]).parse().unwrap()
}

fn pcie(now: &str) -> Option<Pcie> {
    Some(Pcie { now: now.parse().unwrap(), best: "5.0 x16".parse().unwrap() })
}

#[test]
fn a_saved_layout_is_short_and_holds_only_what_jobs_use() {
    let text = write_layout(&good(), &[]);
    assert_eq!(
        text.lines().filter(|line| !line.starts_with('#')).collect_vec(),
        [
            r#"["gpu*"]"#,
            r#"ports."mlx5_[0-1]" = { link = "infiniband", gbps = 400, mtu = 4096, pcie = "5.0 x16", firmware = "28.39.1002" }"#,
            r#"interfaces."eth0.7" = { gbps = 2.5, mtu = 1500 }"#,
            "peer-memory = true",
        ]
    );
    assert_eq!(faults(&good(), &saved()), "");
    assert_eq!(faults(&good(), &Layout::default()), "");
}

#[test]
fn each_fault_is_an_error_only_where_it_is_certain() {
    type Case = (fn(&mut Inventory), &'static str, &'static str);
    // A change, what it is under the saved layout, and what it is under none.
    let cases: [Case; 16] = [
        (|node| drop(node.rdma.remove(0)), "error link-down mlx5_0", ""),
        (
            |node| node.rdma[0].ports[0].state = PortState::Init,
            "error link-down mlx5_0",
            "warning link-down mlx5_0",
        ),
        (|node| node.rdma[1].unusable = Some("EPERM".into()), "error link-down mlx5_1", ""),
        (
            |node| node.rdma[1].ports[0].rate = Rate::from_gbps(200.0),
            "error layout-mismatch mlx5_1",
            "",
        ),
        (|node| node.rdma[1].ports[0].rate = Rate::from_gbps(800.0), "", ""),
        (|node| node.rdma[1].ports[0].mtu = Some(1024), "error layout-mismatch mlx5_1", ""),
        (
            |node| node.rdma[0].pcie = pcie("5.0 x8"),
            "error pcie-degraded mlx5_0",
            "error pcie-degraded mlx5_0",
        ),
        (
            |node| node.interfaces[0].pcie = pcie("3.0 x4"),
            "warning pcie-degraded eth0.7",
            "warning pcie-degraded eth0.7",
        ),
        (|node| node.rdma[2].pcie = pcie("1.0 x1"), "", ""),
        (|node| node.rdma[3].pcie = pcie("1.0 x1"), "", ""),
        (
            |node| node.rdma[0].firmware = Some("28.9.1002".into()),
            "warning layout-mismatch mlx5_0",
            "",
        ),
        (|node| node.rdma[0].firmware = Some("28.100.4".into()), "", ""),
        (|node| node.context.peer_memory = Some(false), "error layout-mismatch ", ""),
        (
            |node| node.interfaces[0].up = false,
            "error link-down eth0.7",
            "error link-down ; warning link-down eth0.7",
        ),
        (|node| node.interfaces[0].addresses.clear(), "error link-down eth0.7", "error link-down "),
        (|node| node.interfaces.clear(), "", ""),
    ];
    for (at, (change, declared, alone)) in cases.into_iter().enumerate() {
        let mut node = good();
        change(&mut node);
        assert_eq!(faults(&node, &saved()), declared, "case {at}");
        assert_eq!(faults(&node, &Layout::default()), alone, "case {at}");
    }
}

#[test]
fn what_is_excluded_is_neither_saved_nor_judged() {
    let exclude = ["mlx5_0", "10.0.0.0/8"].map(|text| text.parse().unwrap());
    let text = write_layout(&good(), &exclude);
    assert!(text.contains("\"mlx5_1\"") && !text.contains("eth0"), "{text}");
    let mut node = good();
    (node.rdma[0].pcie, node.interfaces[0].mtu) = (pcie("1.0 x1"), 9000);
    assert_eq!(faults_despite(&node, &saved(), &exclude), "");
    assert_eq!(faults_despite(&node, &Layout::default(), &exclude), "");
}

#[test]
fn a_name_beats_a_pattern_and_a_longer_pattern_a_shorter() {
    let layout: Layout = "['*']\n['gpu*']\n['GPU[07-08], login']".parse().unwrap();
    let section = |node| layout.section_of(node).unwrap().hosts.as_str();
    assert_eq!(["cpu1", "gpu09"].map(section), ["*", "gpu*"]);
    assert_eq!(["gpu07", "Gpu08.site.example"].map(section), ["GPU[07-08], login"; 2]);
    assert_eq!(judge(&good(), &"[cpu1]".parse().unwrap(), &[]).section, None);
}

#[test]
fn a_layout_reads_as_people_type_it() {
    let typed = "[gpu07]\r\nPeer_Memory = 'yes'\r\n[gpu07.Ports.'mlx5_0:1, mlx5_1']\r\n\
        Link = 'IB'\r\nGbps = '800 Gb/s'\r\nMTU = '4096'\r\nPCIe = 'Gen5 x16'\r\n";
    let health = judge(&good(), &typed.parse().unwrap(), &[]);
    let slow = FaultKind::Slow { has: Rate { mbps: 400_000 }, declared: Rate { mbps: 800_000 } };
    assert_eq!(health.faults.iter().map(|fault| &fault.kind).collect_vec(), [&slow; 2]);
}

#[test]
fn a_layout_that_would_be_misread_names_its_fault() {
    for (text, cause) in [
        ("# nothing", "declares nothing"),
        ("[gpu[1-4]]", "needs quotes"),
        ("[gpu*]", "needs quotes"),
        ("[a]\nports.mlx5_[0-7] = {}", "needs quotes"),
        ("[gpu1.example]", "needs quotes"),
        ("[a]\ninterfaces.eth0.7 = {}", "needs quotes"),
        ("peer-memory = true", "must come under a section's heading"),
        ("['a[1-4]']\n['a[4-5]']", "a4 is in two sections"),
        ("[a]\nports.m0 = {}\nports.'m[0-1]' = {}", "ports: m0: is listed twice"),
        ("[a]\nports.'mlx5_*' = {}", "list them"),
        ("[a]\nports = ['m0']", "write a line for each"),
        ("[a]\nports.'m[0-999]' = {}", "has over 512 entries"),
        ("[a]\nports.m = { rate = 400 }", r#"["a"]: ports: m: rate: is not one of link, gbps"#),
        ("[a]\nports.m = { gbps = 400000 }", "is not a rate in Gb/s"),
        ("[a]\nports.m = { gbps = '50 GB/s' }", "GB is bytes"),
        ("[a]\nports.m = { mtu = 9000 }", "can only be an interface's"),
        ("[a]\nports.m = { link = 'infinband' }", "is not one of infiniband, roce"),
        ("[a]\nports.m = { firmware = 28.40 }", "in quotes"),
        ("[a]\nports.m = { mtu = 4096, MTU = 1024 }", "two spellings"),
    ] {
        let error = format!("{:#}", text.parse::<Layout>().unwrap_err());
        assert!(error.contains(cause), "{text}: {error}");
    }
}

/// The faults after the last of these readings of mlx5_0, each a boot, a second and a total.
fn after(counter: &str, readings: &[(&str, u64, u64)]) -> String {
    let (mut history, mut node) = (CounterHistory::default(), good());
    for &(boot, second, total) in readings {
        let counters = Counters { totals: [(counter.into(), total)].into(), ..Counters::default() };
        // The last is a bridge to the NVSwitches, and the one before is down.
        for device in [0, 2, 3] {
            node.rdma[device].ports[0].counters = Some(counters.clone().into());
        }
        history.record(&mut node, boot, second);
        history = serde_json::from_value(json!(history)).unwrap();
        history.mark(&mut node);
    }
    assert_eq!(faults(&node, &saved()), faults(&node, &Layout::default()));
    faults(&node, &saved())
}

#[test]
fn counters_are_judged_by_their_growth_within_an_hour() {
    const FAULT: &str = "error link-errors mlx5_0";
    let symbols = |readings: &[_]| after("symbol_error", readings);
    assert_eq!(symbols(&[("a", 10, 50_000)]), "");
    assert_eq!(symbols(&[("a", 10, 50_000), ("a", 20, 50_119)]), "");
    assert_eq!(symbols(&[("a", 10, 50_000), ("a", 20, 50_060), ("a", 3000, 50_120)]), FAULT);
    assert_eq!(symbols(&[("a", 10, 0), ("a", 20, 60), ("a", 3000, 120), ("a", 3620, 120)]), "");
    assert_eq!(symbols(&[("a", 0, 0), ("a", 36_000, 1000)]), "");
    assert_eq!(symbols(&[("a", 0, 0), ("a", 36_000, 1200)]), FAULT);
    assert_eq!(after("link_downed", &[("a", 0, 7), ("a", 9, 9)]), "");
    assert_eq!(after("link_downed", &[("a", 0, 7), ("a", 9, 10)]), "error link-flapping mlx5_0");
    assert_eq!(
        after("port_rcv_errors", &[("a", 0, 0), ("a", 9, 999)]),
        "warning link-errors mlx5_0"
    );
}

#[test]
fn a_reset_a_wrap_and_a_reboot_count_only_what_is_new() {
    const FAULT: &str = "error link-errors mlx5_0";
    let symbols = |readings: &[_]| after("symbol_error", readings);
    assert_eq!(symbols(&[("a", 10, 65_000), ("a", 20, 5)]), "");
    assert_eq!(symbols(&[("a", 10, 65_000), ("a", 20, 500)]), FAULT);
    assert_eq!(symbols(&[("a", 10, 0), ("a", 20, 500), ("a", 30, 0)]), FAULT);
    for end in [u32::MAX.into(), u64::MAX] {
        assert_eq!(symbols(&[("a", 10, end - 59), ("a", 20, 59)]), "");
        assert_eq!(symbols(&[("a", 10, end - 59), ("a", 20, 60)]), FAULT);
    }
    assert_eq!(symbols(&[("a", 10, 0), ("a", 20, 500), ("b", 30, 900)]), "");
    assert_eq!(symbols(&[("a", 500, 0), ("a", 20, 900)]), "");
    assert_eq!(symbols(&[("a", 10, 65_535), ("a", 20, 65_535)]), "warning link-errors mlx5_0");
}
