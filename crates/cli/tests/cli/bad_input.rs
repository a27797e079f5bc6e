//! Files and arguments as people really give them, and broken ones.

use std::fs::File;

use crate::{
    check::agent,
    support::{Site, inventory},
};

#[test]
fn files_folders_and_standard_input_read_alike() {
    let site = Site::new();
    let plan = |input: &str| site.run(&format!("railcheck plan --format json {input}"), 0).stdout();
    let clean = plan("n0.json n1.json n2.json n3.json");
    assert_eq!(plan("."), clean);
    let all: Vec<_> = (0..4).map(|n| inventory(n, false)).collect();
    let windows = format!("\u{feff}{:#}\n\n", serde_json::json!(all)).replace('\n', "\r\n");
    site.write("utf8", &windows);
    site.write("utf16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!([plan("- <utf8"), plan("utf16")], [clean.as_str(); 2]);
}

#[test]
fn a_node_file_from_windows_names_the_same_nodes() {
    let site = Site::new();
    let (_coordinator, address) = site.coordinator("");
    let _agents = [0, 1].map(|n| agent(&site, &address, &format!("--inventory n{n}.json")));
    let text = "\u{feff}n0\r\nn0\r\n\r\nn1\r\n";
    site.write("utf8", text);
    site.write("utf16", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for file in ["utf8", "utf16"] {
        let check = format!("PBS_NODEFILE={file} railcheck check --coordinator {address}");
        assert!(site.run(&check, 0).stdout().starts_with("agreed: 2 nodes"));
    }
}

#[test]
fn bad_input_exits_2_with_the_file_the_field_and_the_cause() {
    let site = Site::new();
    site.write("mtu", inventory(0, false).to_string().replace("1500", "\"big\""));
    site.write("escape", r#"{"format": 1, "node": "a", "interfaces": "\u001b[2J"}"#);
    for (line, expected) in [
        ("plan mtu", "mtu: inventory 1: interfaces[0].mtu: invalid type"),
        ("plan escape", "escape: inventory 1: interfaces: invalid type"),
        ("plan absent", "absent: No such file"),
        ("plan n0.json .", "n0 is given twice, first in n0.json"),
        ("plan - ", "standard input: holds no inventory"),
        ("plan n0.json --lib nccl,mpi", "\"mpi\" is not one of nccl,"),
        ("plan n0.json --lib-version nccl", "nccl=2.27.7"),
        ("plan n0.json --lib-version nccl=1,nccl=2", "two versions"),
        ("agent --coordinator localhost --inventory mtu", "mtu: inventory 1: interfaces[0].mtu"),
        ("agent", "--coordinator"),
        ("check 'n[3-1]' --coordinator localhost", "\"3-1\" is not a number or a rising range"),
        ("check n1,n1 --coordinator localhost", "names n1 twice"),
        ("check n1 --coordinator http://localhost", "HOST:PORT"),
        ("check n1 --coordinator localhost --timeout soon", "such as 500ms"),
        ("jobs --timeout 18446744073709551615s1000000000ns", "such as 500ms"),
        ("run --nnodes 0 -- true", "--nnodes"),
        ("run --nnodes 2 --node-rank 2 --rendezvous localhost -- true", "node rank 2 is outside"),
        ("run --nnodes 2 --rendezvous localhost:0 -- true", "could not know the port"),
        ("run", "COMMAND"),
        ("explain mixed-fabrics", "mixed-fabric,"),
    ] {
        let failed = site.run(&format!("railcheck {line}"), 2).said(expected);
        assert_eq!((failed.stdout().as_str(), failed.stderr().contains('\x1b')), ("", false));
    }
}

#[test]
fn huge_input_is_refused_within_a_gibibyte() {
    let site = Site::new();
    File::create(site.path("sparse")).unwrap().set_len(4 << 30).unwrap();
    site.write("deep", "[".repeat(1 << 20));
    site.write("deep-field", format!(r#"{{"format": 1, "new": {}"#, "[".repeat(1 << 20)));
    let devices = r#"{"name":"","ports":[]},"#.repeat(100_000);
    site.write("wide", format!(r#"{{"format": 1, "rdma": [{devices} never read"#));
    for (line, expected) in [
        ("plan wide", "wide: inventory 1: rdma: has too many entries; the limit is 512"),
        ("plan sparse", "larger than the limit of 512 MiB"),
        ("plan deep", "deep: "),
        ("plan deep-field", "deep-field: "),
        ("plan n0.json --config /dev/zero", "larger than the limit of 16 MiB"),
        ("check n[0-99999999999] --coordinator localhost", "more than 262144 nodes"),
    ] {
        site.run(&format!("sh -c 'ulimit -v 1048576; exec railcheck {line}'"), 2).said(expected);
    }
}

#[test]
fn this_nodes_inventory_can_be_planned() {
    let site = Site::new();
    site.write("own", site.run("railcheck inventory --node own --format json", 0).stdout());
    assert_eq!(site.run("railcheck plan own --format json", 0).json()["nodes"][0]["name"], "own");
}
