//! A declared layout at the coordinator, `--pick`, `--since` and `jobs --node`.

use serde_json::{Value, json};

use crate::{
    check::agent,
    fleet::ask,
    support::{Process, Site, inventory, wait_until},
};

fn node(index: u32, gbps: u32) -> Value {
    let mut node = inventory(index, gbps > 0);
    node["interfaces"][0]["name"] = json!("eth0");
    if gbps > 0 {
        node["rdma"][0]["ports"][0]["rate_gbps"] = json!(gbps);
    }
    node
}

fn start(site: &Site, address: &str, node: &Value) -> Process {
    let file = format!("{}.json", node["node"].as_str().unwrap());
    site.write(&file, node.to_string());
    agent(site, address, &format!("--inventory {file}"))
}

#[test]
fn a_slow_majority_is_odd_by_the_layout_and_refused_only_on_demand() {
    let site = Site::new();
    site.write("good.json", node(0, 400).to_string());
    site.run("railcheck health --inventory good.json --save layout.toml", 0);
    let (coordinator, address) = site.coordinator("--expect layout.toml --http 0");
    let _agents =
        [0, 1, 2, 3].map(|n| start(&site, &address, &node(n, if n == 0 { 400 } else { 200 })));
    let run =
        |line: &str, code| site.run(&format!("railcheck {line} --coordinator {address}"), code);

    let listing = run("nodes", 0).stdout();
    assert!(
        listing.contains("odd: n[1-3] (3 nodes)\n  mlx5_0  runs at 200 Gb/s, not 400 Gb/s"),
        "{listing}"
    );
    assert_eq!(run("nodes --odd", 0).stdout(), "n[1-3]\n");
    let warning = "warning[layout-mismatch]: n[1-3]: mlx5_0 runs at 200 Gb/s, not 400 Gb/s";
    assert!(run("check 'n[1-3]'", 0).stdout().contains(warning));
    run("check 'n[1-3]' --deny warnings --allow layout-mismatch", 0);
    let refused = run("check 'n[1-3]' --deny warnings --job j --format json", 3).json();
    assert_eq!(refused["alternative"], Value::Null);
    site.write("export.json", run("show j --export", 0).stdout());
    let again = site.run("railcheck plan export.json --expect layout.toml --format json", 3);
    assert_eq!(again.json()["findings"], refused["findings"]);
    site.run("railcheck health --inventory n1.json --expect layout.toml", 3);
    let elsewhere =
        site.run("railcheck health --inventory n1.json --node x --expect layout.toml", 0);
    assert!(elsewhere.stdout().contains("no section of layout.toml names x"));

    let web = coordinator.wait_for("pages at http://").replace('/', "");
    assert!(ask(&web, "GET /", &web).contains("runs at 200 Gb/s, not 400 Gb/s"));
    let metrics = ask(&web, "GET /metrics", &web);
    let mut named =
        Vec::from_iter(metrics.lines().filter(|line| line.starts_with("railcheck_fault")));
    named.sort_unstable();
    let labels = r#"port="mlx5_0",code="layout-mismatch",severity="error""#;
    assert_eq!(named, [1, 2, 3].map(|n| format!("railcheck_fault{{node=\"n{n}\",{labels}}} 1")));
    site.write("layout.toml", "[n1]\nport.a = {}");
    site.run("railcheck coordinator --expect layout.toml", 2).said(r#"layout.toml: ["n1"]: port"#);
}

#[test]
fn a_verdict_tells_only_of_errors_on_the_ports_that_the_job_uses() {
    let site = Site::new();
    let mut sick = node(1, 400);
    sick["rdma"][0]["ports"][0]["counters"] = json!({"rising": ["link_downed"]});
    site.write("n0.json", node(0, 400).to_string());
    site.write("n1.json", sick.to_string());
    let plan = |flags: &str| site.run(&format!("railcheck plan n0.json n1.json {flags}"), 0);
    assert!(plan("").stdout().contains("warning[link-flapping]: n1: mlx5_0 went down"));
    assert!(!plan("--transport tcp").stdout().contains("link-flapping"));
}

#[test]
fn pick_takes_the_fastest_sound_nodes_that_share_a_fabric() {
    let site = Site::new();
    let (_coordinator, address) = site.coordinator("");
    // n0 has no RDMA, n1 is slow, n2 flaps, n3 is on another fabric, and n7 has no agent.
    let mut nodes = [0, 200, 400, 400, 400, 400, 400]
        .into_iter()
        .zip(0..)
        .map(|(gbps, n)| node(n, gbps))
        .collect::<Vec<_>>();
    nodes[2]["rdma"][0]["ports"][0]["counters"] = json!({"rising": ["link_downed"]});
    nodes[3]["rdma"][0]["ports"][0]["sm_lid"] = json!(77);
    let _agents = Vec::from_iter(nodes.iter().map(|node| start(&site, &address, node)));
    let pick = |flags: &str, code| {
        site.run(&format!("railcheck check 'n[0-7]' --coordinator {address} --pick {flags}"), code)
    };
    assert_eq!(pick("2", 0).stdout(), "n[4-5]\n");
    assert_eq!(pick("3", 0).stdout(), "n[4-6]\n");
    assert_eq!(pick("4", 0).stdout(), "n[1,4-6]\n");
    assert_eq!(pick("5", 0).said("link-flapping").stdout(), "n[1-2,4-6]\n");
    assert_eq!(pick("3 --format json", 0).json()["nodes"][0]["name"], "n4");
    assert_eq!(pick("6 --transport rdma", 3).said("found no 6 nodes").stdout(), "");
    pick("8", 3).said("8 nodes are wanted, and 7 of these answer");
    pick("0", 2);
}

#[test]
fn a_nodes_changes_and_jobs_outlast_the_coordinator() {
    let site = Site::new();
    let (coordinator, address) = site.coordinator("");
    let run =
        |line: &str, code| site.run(&format!("railcheck {line} --coordinator {address}"), code);
    let others = [0, 10].map(|n| start(&site, &address, &node(n, 400)));
    for gbps in [400, 200, 100] {
        let _agent = start(&site, &address, &node(1, gbps));
        run(&format!("check n0,n1 --job at{gbps}"), 0);
    }
    run("check n0,n10 --job other", 0);
    run("check n0,n9 --job refused --timeout 1s", 3);
    drop((coordinator, others));

    let (_coordinator, address) = site.coordinator("");
    let run = |line: &str| {
        site.run(&format!("RAILCHECK_NODE=n0 railcheck {line} --coordinator {address}"), 0)
    };
    let jobs = |flags: &str| {
        let listing = run(&format!("jobs --format json {flags}")).json();
        let rounds = listing["rounds"].as_array().unwrap().iter();
        Vec::from_iter(rounds.map(|round| round["job"].as_str().unwrap())).join(" ")
    };
    assert_eq!(jobs("--node n1"), "at100 at200 at400");
    assert_eq!(jobs("--node n1 --limit 1"), "at100");
    assert_eq!(jobs("--node n9"), "refused");
    assert_eq!(run("jobs --node n2").stdout(), "no verdict is stored for n2\n");

    let changes = run("nodes --since 2d").stdout();
    let lines = Vec::from_iter(changes.lines());
    assert_eq!(lines[0], "2 changes on 1 node");
    assert!(lines[1].contains("100 Gb/s") && lines[2].contains("200 Gb/s"), "{changes}");
    assert_eq!(run("nodes n0 --since 2d").stdout(), "no node changed in that time\n");
    wait_until("the changes to age", || {
        run("nodes --since 1s").stdout().starts_with("no node changed").then_some(())
    });
}
