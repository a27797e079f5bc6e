//! `nodes`, `--format html`, and the coordinator's pages.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use crate::{
    check::agent,
    support::{Process, Site, inventory, wait_until},
};

/// n0 to n2, of which n2 lacks InfiniBand.
fn agents(site: &Site, address: &str) -> [Process; 3] {
    [0, 1, 2].map(|n| {
        site.write(&format!("n{n}.json"), inventory(n, n < 2).to_string());
        agent(site, address, &format!("--inventory n{n}.json"))
    })
}

pub(crate) fn ask(address: &str, request: &str, host: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    write!(stream, "{request} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn nodes_names_the_odd_the_gone_and_the_unknown() {
    let site = Site::new();
    let (_coordinator, address) = site.coordinator("");
    let nodes =
        |flags: &str| site.run(&format!("railcheck nodes --coordinator {address} {flags}"), 0);
    // The fixtures' interfaces are named for their nodes, and like nodes must be named alike.
    let mut agents = [0, 1, 2, 3].map(|n| {
        let alike = inventory(n, n != 2).to_string().replace(&format!("eth{n}"), "eth0");
        site.write(&format!("n{n}.json"), alike);
        Some(agent(&site, &address, &format!("--inventory n{n}.json")))
    });
    assert!(nodes("").stdout().contains("odd: n2\n  mlx5_0  absent"));
    assert_eq!(nodes("--odd").stdout(), "n2\n");
    assert_eq!(nodes("--odd n0").stdout(), "");
    assert_eq!(nodes("--odd n0,n9").stdout(), "n9\n");
    assert_eq!(nodes("--format json").json()["groups"][0]["nodes"][2], "n3");
    agents[3] = None;
    wait_until("n3 to be gone", || (nodes("--odd").stdout() == "n[2-3]\n").then_some(()));
}

#[test]
fn plan_check_and_show_draw_the_same_map() {
    let site = Site::new();
    let (_coordinator, address) = site.coordinator("");
    let _agents = agents(&site, &address);
    let maps = [
        "plan n0.json n1.json n2.json".into(),
        format!("check 'n[0-2]' --job j --coordinator {address}"),
        format!("show j --coordinator {address}"),
    ];
    let maps = maps.map(|command: String| {
        let page = site.run(&format!("railcheck {command} --format html"), 3).stdout();
        page.split_once("<section id=\"map\">").unwrap().1.to_owned()
    });
    assert!(maps[0].contains("✕ absent") && maps.iter().all(|map| *map == maps[0]), "{maps:?}");
}

#[test]
fn the_coordinator_serves_pages_and_metrics_only_to_be_read_on_loopback() {
    let site = Site::new();
    let (coordinator, address) = site.coordinator("--http 0");
    let web = coordinator.wait_for("pages at http://").replace('/', "");
    assert!(web.starts_with("127.0.0.1:"));
    let _agents = agents(&site, &address);
    site.run(&format!("railcheck check 'n[0-2]' --job j --coordinator {address}"), 3);
    site.run(&format!("railcheck check 'n[0-1]' --coordinator {address}"), 0);

    let metrics = ask(&web, "GET /metrics", &web);
    for line in [
        "railcheck_leader 1",
        "railcheck_nodes{state=\"gone\"} 0",
        "railcheck_verdicts_total{verdict=\"agreed\"} 1",
        "railcheck_verdicts_total{verdict=\"refused\"} 1",
        "railcheck_findings_total{code=\"mixed-fabric\",severity=\"error\"} 1",
    ] {
        assert!(metrics.lines().any(|sample| sample == line), "no {line} in {metrics}");
    }
    for (request, host, status) in [
        ("GET /", "localhost:1", 200),
        ("GET /job?job=j", &web, 200),
        ("GET /job?job=other", &web, 404),
        ("GET /else", &web, 404),
        ("POST /", &web, 405),
        ("GET /", "rebound.example", 403),
    ] {
        let response = ask(&web, request, host);
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{request}: {response}");
    }
    site.run("railcheck coordinator --http head", 2).said("a port, or IP:PORT");
}
