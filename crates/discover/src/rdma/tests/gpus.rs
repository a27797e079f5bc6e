//! How far each device is from a GPU, by the PCI tree and by a topology file.

use railcheck_model::{Context, Nccl};

use super::*;

const LEFT: &str = "pci0000:10/0000:10:01.0/0000:11:00.0";
const RIGHT: &str = "pci0000:20/0000:20:01.0/0000:21:00.0";

/// GPU 0 and `a` under one switch, and GPU 1 and `b` under another on the other NUMA node.
fn two_rails() -> Tree {
    let tree = Tree::new();
    for (switch, bus, name, numa_node) in [(LEFT, 1, "a", "0"), (RIGHT, 2, "b", "1")] {
        tree.function(switch, "pcieport", numa_node);
        tree.function(&format!("{switch}/0000:{bus}2:00.0/0000:{bus}3:00.0"), "nvidia", numa_node);
        tree.card(
            name,
            &format!("{switch}/0000:{bus}2:01.0/0000:{bus}4:00.0"),
            "mlx5_core",
            numa_node,
        );
    }
    tree
}

fn nearest(tree: &Tree) -> String {
    let place = |device: Device| {
        format!("{} {} {}", device.name, device.gpu.unwrap(), device.gpu_path.unwrap())
    };
    tree.devices().into_iter().map(place).join(", ")
}

#[test]
fn paths_are_ranked_as_nccl_ranks_them() {
    let tree = two_rails();
    let lower = format!("{RIGHT}/0000:22:02.0/0000:25:00.0");
    tree.card("c", &format!("{lower}/0000:26:00.0/0000:27:00.0"), "mlx5_core", "1");
    tree.card("d", "pci0000:20/0000:20:02.0/0000:30:00.0", "mlx5_core", "1");
    tree.card("e", "pci0000:c0/0000:c0:01.0/0000:c1:00.0", "mlx5_core", "2");
    assert_eq!(nearest(&tree), "a 0 pix, b 1 pix, c 1 pxb, d 1 phb, e 0 sys");
}

#[test]
fn equally_near_devices_name_the_same_gpu_whatever_root_complex_they_share() {
    let tree = Tree::new();
    for (bus, name) in [(1, "a"), (2, "b")] {
        let root = format!("pci0000:{bus}0/0000:{bus}0");
        tree.function(&format!("{root}:01.0/0000:{bus}1:00.0"), "nvidia", "0");
        tree.card(name, &format!("{root}:02.0/0000:{bus}2:00.0"), "mlx5_core", "0");
    }
    assert_eq!(nearest(&tree), "a 0 phb, b 0 phb");
}

#[test]
fn the_two_levels_of_one_broadcom_chip_are_one_switch() {
    let tree = Tree::new();
    let lower = |bus| format!("{LEFT}/0000:12:0{bus}.0/0000:{bus}0:00.0");
    for (bus, name) in [(3, "a"), (4, "b")] {
        tree.function(&format!("{}/0000:{bus}1:00.0/0000:{bus}2:00.0", lower(bus)), "nvidia", "0");
        tree.card(
            name,
            &format!("{}/0000:{bus}1:01.0/0000:{bus}3:00.0", lower(bus)),
            "mlx5_core",
            "0",
        );
    }
    assert_eq!(nearest(&tree), "a 0 pix, b 1 pix");
    for (switch, subsystem) in [(LEFT.into(), "0x0072"), (lower(3), "0x1003"), (lower(4), "0x1003")]
    {
        let ids = [
            ("vendor", "0x1000"),
            ("device", "0xc030"),
            ("subsystem_vendor", "0x1000"),
            ("subsystem_device", subsystem),
        ];
        tree.write(&format!("devices/{switch}"), &ids);
    }
    assert_eq!(nearest(&tree), "a 0 pix, b 0 pix");
}

/// The places that this file gives, or else the gap.
fn under_file(tree: &Tree, text: &str, settings: &[(&str, &str)]) -> String {
    let file = tree.make_room("topo.xml");
    fs::write(&file, text).unwrap();
    let conf = [("NCCL_TOPO_FILE".into(), file.to_str().unwrap().into())].into();
    let env = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let nccl = Some(Nccl { conf, ..Nccl::default() });
    let (mut context, mut gaps) = (Context { env, nccl, ..Context::default() }, Gaps::default());
    crate::topology::add_to(&mut context, tree.0.path(), &tree.devices(), &mut gaps);
    let nics = context.nccl.unwrap().topology.into_iter().flat_map(|topology| topology.nics);
    let places = nics.map(|nic| format!("{} {} {}", nic.device, nic.gpu, nic.gpu_path));
    places.chain(gaps.into_list().into_iter().map(|gap| gap.why)).join(", ")
}

const SWAPPED: &str = r#"<!-- Two cables are swapped. -->
<system version="1">
  <cpu numaid="0"><pci busid="0000:11:00.0"><pci busid="0000:24:00.0"/></pci></cpu>
  <cpu numaid="1"><pci busid="0000:21:00.0"><pci busid="0000:14:00.0"/></pci></cpu>
</system>
"#;

#[test]
fn a_partial_file_moves_devices_beside_gpus_that_it_does_not_list() {
    let tree = two_rails();
    assert_eq!(under_file(&tree, SWAPPED, &[]), "b 0 pix, a 1 pix");
    assert_eq!(under_file(&tree, &SWAPPED.replace('\n', "\r\n"), &[]), "b 0 pix, a 1 pix");
    assert_eq!(under_file(&tree, "<system version=\"1\"/>", &[]), "a 0 pix, b 1 pix");
}

#[test]
fn a_name_in_the_file_comes_before_an_address() {
    let named = SWAPPED
        .replace(r#""0000:24:00.0"/>"#, r#""0000:24:00.0"><nic><net name="a"/></nic></pci>"#);
    assert_eq!(under_file(&two_rails(), &named, &[]), "b 0 pix, a 0 pix");
}

#[test]
fn a_virtual_machines_file_is_followed_only_where_nccl_keeps_its_functions_apart() {
    let tree = Tree::new();
    tree.function("pci0000:00/0000:00:00.0", "host-bridge", "-1");
    let mut switches = String::new();
    for (rail, name) in [(1, "a"), (2, "b")] {
        let (gpu, card) = (format!("0000:00:0{rail}.0"), format!("0000:00:1{rail}.0"));
        tree.function(&format!("pci0000:00/{gpu}"), "nvidia", "-1");
        tree.card(name, &format!("pci0000:00/{card}"), "mlx5_core", "-1");
        switches += &format!(
            r#"<pci busid="ffff:ff:0{rail}.0"><pci busid="{gpu}"/><pci busid="{card}"/></pci>"#
        );
    }
    let file = format!(r#"<system version="1"><cpu numaid="0">{switches}</cpu></system>"#);
    assert_eq!(nearest(&tree), "a 0 phb, b 0 phb");
    assert_eq!(under_file(&tree, &file, &[("NCCL_IB_MERGE_VFS", "0")]), "a 0 pix, b 1 pix");
    assert_eq!(under_file(&tree, &file, &[]), "a 0 sys, b 0 sys");
}

#[test]
fn the_environment_overrules_nccl_conf_and_an_empty_name_means_no_file() {
    let tree = two_rails();
    assert_eq!(under_file(&tree, SWAPPED, &[("NCCL_TOPO_FILE", "")]), "");
    assert!(
        under_file(&tree, SWAPPED, &[("NCCL_TOPO_FILE", "/nonexistent")])
            .starts_with("No such file")
    );
    assert_eq!(
        under_file(&tree, SWAPPED, &[("NCCL_TOPO_FILE", "/dev/zero")]),
        "it is not a regular file"
    );
}

#[test]
fn a_file_that_nccl_cannot_read_is_a_gap_that_names_the_cause() {
    let tree = two_rails();
    for (text, cause) in [
        (format!("\u{feff}{SWAPPED}"), "a byte order mark"),
        (format!("<?xml version=\"1.0\"?>\n{SWAPPED}"), "<?xml"),
        (SWAPPED.replace("  ", "\t"), "tabs"),
        (SWAPPED.replace("system", "graphs"), "<system>"),
        (SWAPPED.replace("</system>", ""), "not a topology in XML"),
        ("<pci>".repeat(100_000), "limit"),
        (" ".repeat(2 << 20), "larger than 1 MiB"),
    ] {
        let gap = under_file(&tree, &text, &[]);
        assert!(gap.contains(cause), "{gap}");
    }
}

fn rearranged(tree: &Tree, wanted: &str) -> Result<String, String> {
    let mut node = railcheck_model::parse_inventories(r#"{"format": 1, "node": "n"}"#).unwrap();
    node[0].rdma = tree.devices();
    crate::topology::rearranged(tree.0.path(), &node[0], &wanted.parse().unwrap())
}

#[test]
fn nics_change_places_only_where_two_numa_nodes_are_known_to_be_one_socket() {
    let tree = two_rails();
    let refusal = rearranged(&tree, "b=0,a=1").unwrap_err();
    assert_eq!(refusal, "b is not known to be on the socket of GPU 0");
    for node in 0..2 {
        let cpus = tree.make_room(&format!("devices/system/node/node{node}/cpulist"));
        fs::write(cpus, format!("{node}0-{node}7")).unwrap();
        let package = format!("devices/system/cpu/cpu{node}0/topology/physical_package_id");
        fs::write(tree.make_room(&package), "0").unwrap();
    }
    let text = rearranged(&tree, "b=0,a=1").unwrap();
    assert_eq!(under_file(&tree, &text, &[]), "b 0 pix, a 1 pix");
    assert_eq!(rearranged(&tree, "c=0").unwrap_err(), "no PCI device is called c");
    assert_eq!(rearranged(&tree, "a=2").unwrap_err(), "GPU 2 has no NIC beside it");
}
