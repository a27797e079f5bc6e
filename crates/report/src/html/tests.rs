use itertools::Itertools;
use railcheck_model::{Code, Inventory, Rate};

use super::grid::{Mark, Subject, lay_out};
use crate::fleet::tests::{nodes, take_down};

/// The faulty cells of the first node, when it is blamed for `codes`.
fn faults(nodes: &[Inventory], codes: &[Code]) -> String {
    let subject = |inventory| Subject { inventory, planned: None, codes: Vec::new() };
    let mut subjects = nodes.iter().map(subject).collect_vec();
    subjects[0].codes = codes.into();
    let grid = lay_out(&subjects);
    let cells = grid.headings.iter().zip(&grid.rows[0]).filter(|(_, cell)| cell.mark < Mark::Sound);
    cells.map(|((name, _), cell)| format!("{name} {:?} {}", cell.mark, cell.text)).join(", ")
}

#[test]
fn a_port_is_marked_only_for_what_its_node_is_blamed_for() {
    let mut all = nodes("n[1-3]");
    take_down(&mut all[0], 0);
    all[0].rdma[1].ports[0].rate = Rate::from_gbps(200.0);
    all[0].rdma[2].ports[0].sm_lid = Some(4);
    all[0].rdma[3].ports[0].sm_lid = Some(3);
    assert_eq!(faults(&all, &[]), "");
    assert_eq!(faults(&all, &[Code::RailMissing]), "mlx5_0 Down down");
    assert_eq!(faults(&all, &[Code::LinkSlow]), "mlx5_1 Slow 200");
    let crossed = "mlx5_2 Crossed crossed, mlx5_3 Crossed crossed";
    assert_eq!(faults(&all, &[Code::RailsCrossed]), crossed);
}

#[test]
fn a_missing_device_leaves_a_gap_in_its_own_column() {
    let mut all = nodes("n[1-3]");
    all.iter_mut().flat_map(|node| &mut node.rdma).for_each(|device| device.gpu = None);
    all[0].rdma.remove(1);
    assert_eq!(faults(&all, &[Code::RailMissing]), "mlx5_1 Down absent");
}

#[test]
fn a_port_that_no_node_uses_is_no_fault() {
    let mut all = nodes("n[1-3]");
    all.iter_mut().for_each(|node| take_down(node, 3));
    assert_eq!(faults(&all, &[Code::RailMissing]), "");
}
