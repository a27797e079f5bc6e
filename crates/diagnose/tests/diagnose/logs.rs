//! Whole logs: real ones, and some that are written after the libraries' sources.

use itertools::Itertools;
use railcheck_model::{Code, Conclusion, Severity};

use crate::{of_files, of_log, report, sample, summary};

pub(crate) const SAMPLES: [(&str, &str); 15] = [
    ("healthy-roce-2.21.log", "no-fault-seen"),
    ("healthy-infiniband-2.32.log", "no-fault-seen"),
    ("no-device-on-one-2.21.log", "mixed-fabric host1"),
    ("disabled-on-one-2.32.log", "settings-differ host1"),
    ("port-missing-2.21.log", "rail-missing host1"),
    ("swapped-cables-2.21.log", "rails-crossed host0,host1"),
    ("empty-gid-2.21.log", "gid-unusable g1"),
    ("empty-gid-2.32.log", "gid-unusable g1"),
    ("vlan-gid-2.32.log", "gid-unusable g3"),
    ("vlan-gid-2.21.log", "probe-failed g3"),
    ("crossed-rails-2.21.log", "rails-crossed g3"),
    ("cut-rail-2.32.log", "probe-failed g3"),
    ("small-switch-mtu-2.32.log", "probe-failed g1"),
    ("silent-stall-2.21.log", "unclear"),
    ("peer-left-2.32.log", "unclear"),
];

/// A host's lines, each with NCCL's prefix.
fn said(host: &str, lines: &[&str]) -> String {
    lines.iter().map(|line| format!("{host}:70:70 [0] NCCL {line}\n")).collect()
}

const ON_IB: &str = "INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:10.0.0.";
const STARTED: &str = "INFO comm 0x1 rank 0 nranks 2 cudaDev 0 busId 7000 commId 0x2 - Init START";
const MET: &str = "INFO comm 0x1 rank 0 nRanks 2 nNodes 2 localRanks 1 localRank 0 MNNVL 0";
const DONE: &str = "INFO comm 0x1 rank 0 nranks 2 cudaDev 0 busId 7000 commId 0x2 - Init COMPLETE";

/// Host `nN` on InfiniBand, with these lines in the middle of its start-up.
fn healthy(number: u32, middle: &[&str]) -> String {
    let ports = format!("{ON_IB}{number}<0>");
    said(&format!("n{number}"), &[&[&ports, STARTED, MET], middle, &[DONE]].concat())
}

#[test]
fn real_logs_give_their_cause() {
    for (name, expected) in SAMPLES {
        assert_eq!(summary(&of_log(sample(name))), expected, "{name}");
    }
}

#[test]
fn real_logs_of_byteps_name_the_address_at_fault() {
    for (name, whose) in [
        ("byteps-root-on-ethernet.log", "DMLC_PS_ROOT_URI"),
        ("byteps-root-unrouted.log", "DMLC_PS_ROOT_URI"),
        ("byteps-node-on-ethernet.log", "its own address"),
    ] {
        let diagnosis = of_log(sample(name));
        let finding = &diagnosis.findings.iter().exactly_one().expect(name).finding;
        assert_eq!(finding.code, Code::SettingOverridden);
        assert!(finding.message.contains(whose), "{name}: {}", finding.message);
    }
}

#[test]
fn the_report_shows_who_differs_and_what_to_run() {
    insta::assert_snapshot!(report(&of_log(sample("no-device-on-one-2.21.log"))));
}

#[test]
fn causes_that_a_log_cannot_tell_apart_are_all_named() {
    insta::assert_snapshot!(report(&of_log(sample("small-switch-mtu-2.32.log"))));
}

#[test]
fn a_log_without_choices_says_what_to_rerun_with() {
    for log in [sample("peer-left-2.32.log"), "step 1 loss 2.5\n".into(), String::new()] {
        let diagnosis = of_log(log);
        assert_eq!(diagnosis.conclusion, Conclusion::Unclear);
        assert!(diagnosis.next.unwrap().starts_with("export NCCL_DEBUG=INFO"));
    }
}

#[test]
fn each_hosts_choices_are_read() {
    let hosts = of_log(sample("healthy-roce-2.21.log")).hosts;
    let device = |number| {
        serde_json::json!({"name": format!("mlx5_{number}:1"), "kind": "RoCE", "gid_index": 3,
            "address": format!("10.0.{number}.2")})
    };
    let expected = serde_json::json!({"name": "host1", "interface": "lo", "address": "127.0.0.1",
        "transports": ["IB"], "devices": [device(0), device(1)]});
    assert_eq!(serde_json::to_value(&hosts[1]).unwrap(), expected);
}

#[test]
fn no_part_of_a_healthy_log_draws_a_finding() {
    for name in ["healthy-roce-2.21.log", "healthy-infiniband-2.32.log"] {
        let log = sample(name);
        for end in (0..log.len()).step_by(97) {
            for part in [&log[..end], &log[end..]] {
                assert_eq!(of_log(part).findings, [], "{name} cut at {end}");
            }
        }
    }
}

#[test]
fn the_log_of_one_host_in_two_is_not_called_healthy() {
    let diagnosis = of_log(healthy(1, &[]));
    assert_eq!(summary(&diagnosis), "unclear");
    assert!(diagnosis.unknown[0].contains("the job has 2 hosts"), "{diagnosis:?}");
    let waiting = of_log(said("n1", &[&format!("{ON_IB}1<0>"), STARTED]));
    assert!(waiting.unknown[0].contains("1 of the job's 2 ranks"), "{waiting:?}");
}

#[test]
fn what_working_jobs_log_is_no_fault() {
    for line in [
        "WARN NET/IB : Unable to open device mlx5_4",
        "WARN NET/IB : mlx5_0:1 Got async event : client reregistration",
        "WARN NET/IB : mlx5_1:1 Got non-fatal async event: port error(10)",
        "WARN socketFinalizeAccept: wrong type 1 != 2",
        "INFO socketPollConnect: connect to 10.0.0.1<4100> returned Connection refused, retrying (9/34) after sleep for 900 msec",
        "INFO Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1, retrying 4/35 after 400 msec of sleep",
        "INFO Call to ibv_reg_dmabuf_mr failed with error Cannot allocate memory",
        "INFO NCCL version 2.19.3+cuda12.3",
        "INFO NCCL_PROTO set by environment to Simple",
        "INFO Using network IBext_v8",
        "INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [2]mlx5_9:1/RoCE [RO]; OOB eth0:10.0.0.3<0>",
    ] {
        let usual = ["INFO NCCL version 2.19.4+cuda12.3", "INFO Using network IB"];
        let log = healthy(1, &usual) + &healthy(2, &usual) + &healthy(3, &[line]);
        assert_eq!(summary(&of_log(log)), "no-fault-seen", "{line}");
    }
    for line in [
        "[W socket.cpp:697] [c10d] The client socket has failed to connect to [n1]:29500 (errno: 97 - Address family not supported by protocol).",
        "[E socket.cpp:1019] [c10d] The client socket has timed out after 60000ms while trying to connect to (n1, 29500).",
        "[1.2] [n1:70   :0]  ucp_context.c:1100 UCX  WARN  transports 'cuda_copy','gdr_copy' are not available, please use one or more of: rc, tcp",
        "[1.2] [n1:70   :0]  ucp_context.c:1100 UCX  WARN  transport 'dc' is not available, please use one or more of: rc, tcp",
        "[1.2] [n1:70   :0]  sock.c:333  UCX  DEBUG connect(fd=9, dest_addr=172.17.0.1:4000) failed: Connection refused",
        "warning: this kernel needs NCCL version 2.28.3 or later",
        "wandb: could not connect to api.example:443 failed, retry count exceeded",
    ] {
        let log = format!("{line}\n{}{}", healthy(1, &[]), healthy(2, &[]));
        assert_eq!(summary(&of_log(log)), "no-fault-seen", "{line}");
    }
}

#[test]
fn a_job_on_sockets_everywhere_is_healthy_unless_devices_would_not_open() {
    let job = |why: &str| {
        let host = |number: u32| {
            let sockets = format!("INFO NET/Socket : Using [0]eth0:10.0.0.{number}<0>");
            let lines = [why, &sockets, "INFO Using network Socket", STARTED, MET, DONE];
            said(&format!("n{number}"), &lines)
        };
        summary(&of_log(host(1) + &host(2)))
    };
    assert_eq!(job("INFO NET/IB : No device found."), "no-fault-seen");
    assert_eq!(job("INFO Failed to open libibverbs.so[.1]"), "no-fault-seen");
    assert_eq!(job("WARN NET/IB : Unable to open device mlx5_0"), "rdma-unusable n1,n2");
}

#[test]
fn hosts_that_each_work_alone_may_differ() {
    let alone = MET.replace("nNodes 2", "nNodes 1");
    let host = |name, network| said(name, &[network, STARTED, STARTED, &alone, DONE, DONE]);
    let log = host("n1", "INFO Using network IB") + &host("n2", "INFO Using network Socket");
    assert_eq!(summary(&of_log(log)), "no-fault-seen");
}

#[test]
fn differences_count_once_the_job_has_stalled() {
    let stalled = |usual: &str, odd: &str| {
        let host = |name, line| said(name, &[line, STARTED]);
        summary(&of_log(host("n1", usual) + &host("n2", usual) + &host("n3", odd)))
    };
    let version = |patch| format!("INFO NCCL version 2.22.{patch}+cuda12.5");
    assert_eq!(stalled(&version(3), &version(4)), "library-mismatch n3");
    assert_eq!(
        stalled("INFO Using network AWS Libfabric", "INFO Using network IB"),
        "library-mismatch n3"
    );
    let protocol = |name| format!("INFO NCCL_PROTO set by environment to {name}");
    assert_eq!(stalled(&protocol("LL"), &protocol("Simple")), "settings-differ n3");
    assert_eq!(stalled(&protocol("SIMPLE"), &protocol("Simple")), "unclear");
    let bootstrap = |socket| format!("INFO Bootstrap : Using {socket}<0>");
    let shared = stalled(&bootstrap("br-7:172.18.0.1"), &bootstrap("eth0:10.0.0.3"));
    assert_eq!(shared, "wrong-interface n1,n2");
}

#[test]
fn a_difference_that_accounts_for_an_error_takes_its_place() {
    let connection = |mtu| format!("INFO NET/IB: Dev 0 Port 1 qpn 7 mtu {mtu} LID 4");
    let error = "WARN NET/IB : Got completion from peer 10.0.0.3<4100> with error 12, opcode 0, len 0, vendor err 129";
    let job = |odd: &str| {
        let usual = connection(5);
        of_log(healthy(1, &[&usual, error]) + &healthy(2, &[&usual]) + &healthy(3, &[odd]))
    };
    assert_eq!(summary(&job(&connection(5))), "probe-failed n1");
    assert_eq!(summary(&job(&connection(3))), "mtu-mismatch n3");
    let down = job("WARN NET/IB : mlx5_1:1 Got async event : port error");
    assert_eq!(summary(&down), "rail-missing n3");
    assert_eq!(down.findings[0].finding.severity, Severity::Error);
    assert_eq!(down.findings[0].could_also_be, [Code::ProbeFailed]);
}

#[test]
fn on_routed_rails_a_peer_in_another_subnet_is_not_taken_for_crossing() {
    let host = |number: u32, last: &str| {
        let gid = |device| {
            format!(
                "INFO NET/IB: Dev {device} Port 1 qpn 7 mtu 5 GID 3 (0/10{number}0{device}0AFFFF0000)"
            )
        };
        healthy(number, &[&gid(0), &gid(1), last])
    };
    let error = "WARN NET/IB: Got completion from peer 10.0.0.2<4100> with status=12 opcode=0 len=0 vendor err 129 (Recv) localGid ::ffff:10.0.1.1 remoteGids::ffff:10.0.2.1 hca mlx5_0";
    assert_eq!(summary(&of_log(host(1, error) + &host(2, MET))), "probe-failed n1");
}

#[test]
fn a_closed_connection_points_at_the_host_that_closed_it() {
    let closed = "WARN socketProgress: Connection closed by remote peer 10.0.0.2<4100>";
    let diagnosis = of_log(healthy(1, &[closed]) + &healthy(2, &[]) + &healthy(3, &[closed]));
    assert_eq!(summary(&diagnosis), "unclear");
    assert!(diagnosis.unknown[0].ends_with("the output of n2."), "{diagnosis:?}");
}

#[test]
fn a_peer_on_another_interface_is_suspected_before_a_firewall() {
    let error =
        "WARN socketStartConnect: Connect to 100.64.0.2<4100> failed : Connection timed out";
    let caller = said("n1", &["INFO Bootstrap : Using eth0:10.0.0.1<0>", error]);
    assert_eq!(summary(&of_log(&caller)), "probe-failed n1");
    let peer = said("n2", &["INFO Bootstrap : Using tailscale0:100.64.0.2<0>"]);
    assert_eq!(summary(&of_log(caller + &peer)), "wrong-interface n1");
}

#[test]
fn a_refusal_by_a_rank_that_a_sure_fault_has_ended_is_no_second_finding() {
    let refused = |host, address| {
        format!(
            "[1798743326.567953] [{host}:95   :0]  sock.c:325  UCX  ERROR   connect(fd=30, \
             dest_addr={address}:60711) failed: Connection refused\n"
        )
    };
    let echo = refused("n2", "10.1.0.1");
    assert_eq!(summary(&of_log(&echo)), "node-missing n2");
    assert_eq!(summary(&of_log(refused("n1", "172.17.0.1") + &echo)), "wrong-interface n1");
    // With one host in the log, docker0's address may have been good enough.
    let unsure = of_log(refused("n2", "172.17.0.1") + &echo);
    assert_eq!(summary(&unsure), "wrong-interface n2; node-missing n2");
}

#[test]
fn a_file_for_each_rank_gives_the_same_as_one_for_all() {
    for (name, expected) in SAMPLES {
        let log = sample(name);
        let rank = |line: &&str| {
            line.split(' ')
                .find(|word| word.contains(':') && !word.ends_with(']'))
                .map(|word| word.split(':').take(2).join("."))
        };
        let files = log.lines().into_group_map_by(rank).into_iter().sorted();
        let files = files.map(|(rank, lines)| (format!("{rank:?}.log"), lines.join("\n")));
        assert_eq!(summary(&of_files(&files.collect_vec())), expected, "{name}");
    }
}

#[test]
fn a_version_without_a_prefix_is_that_of_its_files_one_host() {
    let file =
        |host, patch| format!("NCCL version 2.18.{patch}+cuda12.1\n{}", said(host, &[STARTED]));
    let apart = of_files(&[("a", file("n1", 1)), ("b", file("n2", 5))]);
    assert_eq!(summary(&apart), "library-mismatch n1,n2");
    let together = of_log(file("n1", 1) + &file("n2", 5));
    assert!(together.hosts.iter().all(|host| host.versions.is_empty()));
    assert_eq!(together.notes, ["lines that name no host show NCCL 2.18.1, NCCL 2.18.5."]);
}
