//! Single messages, in the forms that the libraries' sources give them.

use railcheck_diagnose::explain;
use railcheck_model::Code;

use crate::{of_log, summary};

/// A code, and then messages for which it comes first. `-` is for those that give no cause.
const MESSAGES: &str = r#"
mixed-fabric
    socketFinalizeAccept: wrong type 3 != 4
    socketFinalizeAccept from 10.0.0.2<41000>: wrong type 4 != 3
    socketFinalizeAccept from 10.0.0.2<41000>: wrong socket type (peer 4 != expected 3 -- peer connected to wrong NCCL socket)
    NET/IB : Remote RoCE device is incompatible with the local [0]mlx5_0:1/IB. Try selecting NICs of only one link type
    NET/IB : Attempted to connect incompatible devices: [0]mlx5_0:1/IB and [1]mlx5_1:1/RoCE.
    NET/IB : Can't connect net devices with different link_layer. i=1 remMeta.ndevs=2
    [n2:311] [[7,1],1] selected pml ob1, but peer [[7,1],0] on n1 selected pml ucx
gid-unusable
    ibv_modify_qp failed with error No such device
    Call to ibv_modify_qp failed with error Invalid argument errno 22
    Call to ibv_modify_qp failed with 61 No data available, on dev mlx5_0:1, curr state INIT, next state RTR, local GID index 3, local GID ::, remote GID ::ffff:10.0.0.2
    Call to ibv_modify_qp failed with 101 Network is unreachable, on dev mlx5_0:1, local GID index 0, local GID fe80::1, remote GID ::ffff:10.0.0.2
    NET/IB: read failed in ncclIbRoceGetVersionNum: Invalid argument
    UCX  ERROR ibv_create_ah(dlid=49152 sl=0 port=1 dgid=::ffff:10.0.0.2 sgid_index=3) for UD mlx5 connect on mlx5_0 failed: No such device
probe-failed
    Call to ibv_modify_qp failed with error Connection timed out
    NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129
    NET/IB : Got completion from peer 10.0.0.2<41000> with status=12 opcode=129 len=0 vendor err 129 (Recv)
    UCX  ERROR Transport retry count exceeded on mlx5_0:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)
    UCX  ERROR send completion with error: transport retry counter exceeded [qpn 0x11]
    Fatal: UD endpoint 0x5 to <no debug data>: unhandled timeout error
    Connect to 10.0.0.2<41000> failed : No route to host
    socketPollConnect: Connect to 10.0.0.2<41000> returned 113(No route to host) errno 115(Operation now in progress)
    socketStartConnect: exceeded timeouts (3)
    Message:    connect() to 10.0.0.2:1024 failed
    A process or daemon was unable to complete a TCP connection
    [../gloo/transport/tcp/pair.cc:799] connect [10.0.0.2]:4100: Connection timed out
    Gloo connectFullMesh failed with [../gloo/transport/tcp/pair.h:311] Connect timeout [none]
    [../gloo/transport/tcp/pair.cc:339] writev [10.0.0.2]:4100: Connection timed out
rails-crossed
    UCX  ERROR   no active messages transport to <no debug data>: tcp/eth0 - not available, rc_verbs/rxe0:1 - no route to 10.10.1.3:0 from rail0 (idx 3), lo (idx 1), or local route
node-missing
    socketPollConnect: connect to 10.0.0.2<41000> returned Connection refused, exceeded error retry count after 35 attempts
    DistStoreError: Timed out after 601 seconds waiting for clients. 1/2 clients joined.
    DistNetworkError: The client socket has timed out after 60000ms while trying to connect to (n1, 29500).
wrong-interface
    another Open MPI process but cannot find a corresponding process
    socketStartConnect: Connect to 172.17.0.1<41000> failed : Software caused connection abort
    Message:    connect() to 192.168.122.1:1024 failed
    Unable to connect to the peer 172.17.0.1 on port 1024: Connection refused
    Gloo connectFullMesh failed with [../gloo/transport/tcp/pair.cc:144] no error
no-common-network
    Connect to fd00::2<41000> failed : Network is unreachable
    At least one pair of MPI processes are unable to reach each other for
    UCX  ERROR   no active messages transport to n2:70: self/memory - Destination is unreachable, rc_verbs/mlx5_0:1 - Destination is unreachable
hostname-unreachable
    [../gloo/transport/tcp/pair.cc:799] connect [127.0.1.1]:4100: Connection refused
job-mismatch
    Bootstrap Root : rank 0 of 16 ranks has already checked in
    Bootstrap Root : mismatch in rank count from procs 16 : 8
library-mismatch
    Mismatched NCCL version detected : rank 8 version 22705 rank 0 version 22707
settings-differ
    NET/Socket : peer 10.0.0.2<41000> message truncated : receiving 1048576 bytes instead of 524288
    Message truncated : received 128 bytes instead of 4
mtu-mismatch
    NET/IB: Got completion from peer 10.0.0.2<41000> with status=IBV_WC_REM_INV_REQ_ERR(9) opcode=IBV_WC_SEND(0)
memlock-low
    Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory
    Call to ibv_create_cq failed with error Cannot allocate memory
    Check failed: mr ibv_reg_mr failed: Cannot allocate memory
    Please set max locked memory (ulimit -l) to 'unlimited' (current: 64 kbytes)
pkey-mismatch
    UCX  ERROR unable to find specified pkey 0x5 on mlx5_0:1/IB
library-lacks-rdma
    UCX  WARN  network device 'mlx5_0:1' is not available, please use one or more of: 'eth0'(tcp), 'ib0'(tcp)
    UCX  WARN  transports 'rc','ud' are not available, please use one or more of: cma, mm, posix, self, tcp
    No components were able to be opened in the pml framework.
    src/van.cc:97: unsupported van type: 1
setting-overridden
    Bootstrap : no socket interface found
    Error: network IB not found.
    Failed to initialize any NET plugin
    ifa != nullptr. Unable to find address for: eth7
    UCX  WARN  network device 'mlx5_7:1' is not available, please use one or more of: 'mlx5_0:1'(ib), 'ib0'(tcp)
    UCX  ERROR   no active messages transport to <no debug data>: posix/memory - Destination is unreachable
    find_provider(3004)..........: OFI fi_getinfo() failed (ofi_init.c:3004:find_provider:No data available)
    src/van.cc:97: unsupported van type: rdma
    what():  [08:00:00] src/./rdma_van.h:747: Check failed: 0 OnEvent: unknown event 1 (RDMA_CM_EVENT_ADDR_ERROR)
-
    socketProgressOpt: Call to recv from 10.0.0.2<41000> failed : Connection reset by peer
    NET/IB : Got completion from peer 10.0.0.2<41000> with error 5, opcode 0, len 0, vendor err 249
    NET/IB : Got completion from peer 10.0.0.2<41000> with error 4, opcode 0, len 0, vendor err 81
    [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.1.1]:4100
    Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, OpType=ALLREDUCE)
    DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error, NCCL version 2.21.5
    Timed out waiting 1800000ms for recv operation to complete
"#;

#[test]
fn each_message_gives_its_cause_alone_and_in_a_log() {
    let mut code = "";
    for line in MESSAGES.lines() {
        let Some(message) = line.strip_prefix("    ") else {
            code = line;
            continue;
        };
        let diagnosis = explain(message);
        let found: Vec<_> =
            diagnosis.findings.iter().map(|own| own.finding.code.as_str()).collect();
        let logged = summary(&of_log(format!("n1:70:70 [0] a.cc:1 NCCL WARN {message}\n")));
        if code == "-" {
            assert_eq!((found, diagnosis.unknown.len()), (vec![], 1), "{message}");
            assert_eq!(logged, "unclear", "{message}");
        } else {
            assert_eq!(found, [code], "{message}");
            assert_eq!(logged, format!("{code} n1"), "{message}");
        }
    }
}

#[test]
fn a_message_that_a_terminal_wrapped_is_still_known() {
    let diagnosis = explain("Call to ibv_modify_qp\n   failed with error No such\r\n device");
    assert_eq!(diagnosis.findings[0].finding.code, Code::GidUnusable);
}

#[test]
fn a_part_of_a_quoted_message_finds_the_findings_that_quote_it() {
    let quoting = railcheck_report::codes_that_quote;
    assert_eq!(quoting("Unable to resolve hostname"), [Code::HostnameUnreachable]);
    assert_eq!(quoting("n1 NET/IB : Unable to open device mlx5_0"), [Code::RdmaUnusable]);
    assert_eq!([quoting("failed"), quoting("CUDA out of memory")], [[], []]);
}
