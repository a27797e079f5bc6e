use insta::assert_snapshot;
use railcheck_model::{
    Basis, Flaw, Library, Link, PortUse, Purpose, Rate, Reasons, Severity, Unused, VariableChange,
};

use super::*;
use crate::tests::{agreement, finding, plain, refusal};

fn change(name: &str, value: Option<&str>, purpose: Purpose) -> VariableChange {
    let (name, value) = (name.into(), value.map(Into::into));
    VariableChange { name, value, inherited: None, purpose, basis: Basis::Probed }
}

/// A sound node with `count` rails.
pub(crate) fn on_rails(node: &str, count: u16) -> Reasons {
    let port = |gpu: u16| PortUse {
        device: format!("mlx5_{gpu}").into(),
        port: 1,
        link: Link::Infiniband,
        gpu: Some(gpu),
        rate: Rate::from_gbps(400.0),
        rail: Some(gpu.into()),
        unused: None,
        basis: Basis::Probed,
        libraries: vec![Library::Nccl],
        left_out_by: [].into(),
        flaw: None,
    };
    Reasons {
        nodes: vec![node.into()],
        ports: (0..count).map(port).collect(),
        ..Reasons::default()
    }
}

pub(crate) fn leave_out(port: &mut PortUse, why: Unused, flaw: Option<Flaw>) {
    (port.rail, port.unused, port.flaw, port.basis) = (None, Some(why), flaw, Basis::Certain);
    port.libraries.clear();
    port.left_out_by.clear();
}

/// Each node has an address of its own, and so a group of its own.
fn explained(count: u16) -> Outcome {
    let node = |number: u16| {
        let mut own = on_rails(&format!("gpu{number}"), 10);
        own.ports[7].left_out_by.insert(Library::Ucx, Unused::TooMany);
        for storage in &mut own.ports[8..] {
            leave_out(storage, Unused::Slower, None);
            (storage.rate, storage.basis) = (Rate::from_gbps(100.0), Basis::Guessed);
        }
        let stale = change("NCCL_COMM_ID", None, Purpose::Unusable);
        let address = format!("10.0.{}.{}", number / 256, number % 256);
        own.variables = vec![
            VariableChange { inherited: Some("old:1".into()), basis: Basis::Certain, ..stale },
            change("GLOO_SOCKET_IFNAME", Some("bond0"), Purpose::Pin),
            change("VLLM_HOST_IP", Some(&address), Purpose::CommonNetwork),
        ];
        own
    };
    Outcome { reasons: (1..=count).map(node).collect(), ..agreement(count) }
}

#[test]
fn the_reasons_of_a_large_job_fit_a_screen() {
    let mut outcome = explained(4096);
    leave_out(&mut outcome.reasons[16].ports[3], Unused::Down, Some(Flaw::Lost));
    outcome.reasons[2].variables[1] =
        change("GLOO_SOCKET_IFNAME", Some("eno1"), Purpose::CommonNetwork);
    assert_snapshot!(plain(report_with_reasons(&outcome)));
}

#[test]
fn no_kind_of_fault_is_hidden_among_hundreds_of_unlike_nodes() {
    let mut outcome = explained(1000);
    for (at, own) in outcome.reasons.iter_mut().enumerate().take(600) {
        own.ports[0].device = format!("ibp{at}").into();
        own.variables[1].value = Some(format!("ens{at}").into());
        if at >= 300 {
            leave_out(&mut own.ports[at % 8], Unused::Down, Some(Flaw::Lost));
        }
    }
    outcome.reasons[997].ports[2].flaw = Some(Flaw::Slow);
    outcome.reasons[998].absent_ports = 2;
    outcome.reasons[999].variables[1].purpose = Purpose::CommonNetwork;
    let text = plain(report_with_reasons(&outcome));
    for part in [
        "RDMA ports of gpu301:",
        "  gpu[305-600]  ibp[304,",
        "  gpu998  mlx5_2\n      used by NCCL (probed); fault: it is slower",
        "  gpu999\n      fault: devices missing",
        "and 300 more nodes with no faulty port",
        "settings for gpu1000:\n  GLOO_SOCKET_IFNAME=bond0\n      puts the library on",
    ] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
    assert!(text.lines().count() < 80, "{text}");
}

#[test]
fn a_node_says_where_it_departs_from_the_plan() {
    let mut own = explained(64).split().for_node("gpu7");
    own.reasons[0].ports[9].libraries.push(Library::Ucx);
    let departures = Departures {
        is_report_only: true,
        spared: vec!["NCCL_IB_HCA".into()],
        launcher_options: vec!["--node_rank=6".into()],
    };
    assert_snapshot!(plain(own_reasons(&own, &departures)));
}

#[test]
fn a_refusal_says_what_would_have_become_of_the_ports() {
    let bare = Reasons { absent_ports: 2, ..on_rails("b", 0) };
    let reasons = vec![on_rails("a", 2), bare, on_rails("c", 0)];
    let text = plain(report_with_reasons(&Outcome { reasons, ..refusal(vec!["b".into()], 3) }));
    let ports = "what would have become of each port\n\
        RDMA ports of a:\n  mlx5_[0-1]  InfiniBand, 400 Gb/s  rails 0-1  used by NCCL (probed)\n\
        RDMA ports of b:\n  fault: 2 devices missing\n\
        RDMA ports of c:\n  none\n";
    assert!(text.ends_with(ports), "{text}");
}

#[test]
fn a_verdict_without_reasons_says_why_in_one_line() {
    let stored = agreement(2);
    let line = "there are no reasons to show, since railcheck 0.1.0 did not record them\n";
    assert_eq!(plain(report_with_reasons(&stored)), plain(report_with_settings(&stored)) + line);
    let findings = vec![finding(Severity::Error, Code::NodeMissing, "b did not join")];
    let unplanned = Outcome { findings, ..refusal(vec!["b".into()], 3) };
    let text = plain(own_reasons(&unplanned, &Departures::default()));
    assert!(text.lines().exactly_one().ok().unwrap().ends_with("before ports were chosen"));
}

#[test]
fn control_characters_in_reasons_are_escaped() {
    let hostile = Text::from("a\u{7}\nexport FORGED=1");
    let mut outcome = explained(1);
    let own = &mut outcome.reasons[0];
    (own.nodes[0], own.ports[0].device) = (hostile.clone(), hostile.clone());
    (own.variables[0].inherited, own.variables[1].value) = (Some(hostile.clone()), Some(hostile));
    let text = own_reasons(&outcome, &Departures::default());
    assert_eq!(text.matches(r"a\u{7}\nexport FORGED=1").count(), 6, "{text}");
    assert!(!text.contains('\u{7}') && !text.contains("\nexport"), "{text}");
}

#[test]
fn the_manual_gives_every_word() {
    let manual = include_str!("../../../../docs/formats.md");
    let words = itertools::chain!(
        Basis::ALL.iter().map(|word| word.as_str()),
        Unused::ALL.iter().map(|word| word.as_str()),
        Flaw::ALL.iter().map(|word| word.as_str()),
        Purpose::ALL.iter().map(|word| word.as_str()),
    );
    let missing = words.filter(|word| !manual.contains(&format!("| `{word}` |"))).collect_vec();
    assert_eq!(missing, [""; 0]);
}
