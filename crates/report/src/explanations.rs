//! What each finding means: the one source of `railcheck explain` and of `docs/findings.md`.

use railcheck_model::Code;

pub(crate) struct Explanation {
    pub summary: &'static str,
    pub cause: &'static str,
    /// What the job does without railcheck.
    pub symptom: &'static str,
    pub errors: &'static [Quote],
    pub fix: &'static str,
}

/// A library and its own words, with `...` where it fills in a value.
pub(crate) type Quote = (&'static str, &'static str);

const NCCL_RETRIES: Quote = ("NCCL", "NET/IB: Got completion from peer ... with status=...");
const NCCL_MODIFY_QP: Quote = ("NCCL", "Call to ibv_modify_qp failed with ...");
const NCCL_CONNECT: Quote = ("NCCL", "socketPollConnect to ... failed with error ...");
const NCCL_WRONG_TYPE: Quote = ("NCCL", "socketFinalizeAccept from ...: wrong type ... != ...");
const NCCL_NO_DEVICE: Quote = ("NCCL", "NET/IB : No device found.");
const GLOO_MESH: Quote = ("Gloo", "Gloo connectFullMesh failed with ...");
const UCX_UNREACHABLE: Quote = ("UCX", "no ... transport to ...");
const UCX_RETRIES: Quote = ("UCX", "Transport retry count exceeded");
const UCX_ABSENT: Quote = ("UCX", "... not available, please use one or more of: ...");
const VERBS_RETRIES: Quote = ("libibverbs", "transport retry counter exceeded");
const MPI_CONNECT: Quote = ("Open MPI", "Open MPI failed to TCP connect to a peer MPI process");

pub(crate) fn of(code: Code) -> Explanation {
    match code {
        Code::Newer(_) => Explanation {
            summary: "a finding of a newer railcheck",
            cause: "The coordinator knows a fault that this version does not.",
            symptom: "The finding's own message says.",
            errors: &[],
            fix: "Run `railcheck explain` on the coordinator's host.",
        },
        Code::NodeMissing => Explanation {
            summary: "a node did not join in time, or has no live agent",
            cause: "Under `run` and `env`, the node's process had not reached the coordinator by \
                the deadline: it never started, is still pulling its image, or was given another \
                job id or address. Under `check`, no agent of that name has a live lease. \
                Over ssh, the login failed or railcheck cannot run there, and the evidence says why.",
            symptom: "The other ranks wait for it until the launcher gives up.",
            errors: &[(
                "PyTorch",
                "Timed out after ... seconds waiting for clients. .../... clients joined.",
            )],
            fix: "Read that node's log, or check its agent with `systemctl status \
                railcheck-agent`. `railcheck nodes` shows the names that the agents go by. If the \
                node is only slow to start, raise `--timeout`.",
        },
        Code::JobMismatch => Explanation {
            summary: "nodes disagree on the job's size or policy, or two claim one place",
            cause: "Nodes joined one job with different node counts or policy flags, or two gave \
                the same name or node rank. Often two jobs share an id, or one node has a config \
                file or a `RAILCHECK_` variable that the others lack.",
            symptom: "The job waits for ranks that never come, or mixes the ranks of two jobs.",
            errors: &[
                ("NCCL", "Bootstrap Root : rank ... of ... ranks has already checked in"),
                ("NCCL", "Bootstrap Root : mismatch in info from procs"),
            ],
            fix: "Give each job its own `--job`, each node its own `--node` and `--node-rank`, and \
                all nodes the same `--nnodes` and policy.",
        },
        Code::NoCommonNetwork => Explanation {
            summary: "no IP network joins all nodes",
            cause: "No choice of one interface a node lets every node reach every other, by a \
                shared subnet or by routes. An address that several nodes own, as on docker0, \
                leads nowhere. RDMA jobs need such a network too, to set up their connections.",
            symptom: "Some ranks fail to connect at start-up, and the rest hang.",
            errors: &[NCCL_CONNECT, GLOO_MESH, MPI_CONNECT],
            fix: "Bring up the interface, or add the address or route, that the named nodes lack. \
                Check that `--include` and `--exclude` leave a network that all nodes have.",
        },
        Code::MixedFabric => Explanation {
            summary: "some nodes lack the RDMA fabric that the others have",
            cause: "Some nodes have no active port of the others' kind: it is down, its driver is \
                not loaded, or the node is of another type. Each rank picks its transport alone, \
                so some would take RDMA and some TCP, and no library falls back to a common one.",
            symptom: "NCCL fails with the first error below up to 2.30.4. Later releases wait in \
                silence.",
            errors: &[
                NCCL_WRONG_TYPE,
                ("NCCL", "NET/IB : Remote ... device is incompatible with the local ..."),
                UCX_UNREACHABLE,
            ],
            fix: "Mend the named nodes' ports (`ibstat` shows their state), or run without those \
                nodes. `--transport any` agrees on TCP instead, however slow that is.",
        },
        Code::RequirementUnmet => Explanation {
            summary: "`--transport` or `--min-rails` cannot be met",
            cause: "The job demands a transport or a number of rails that the nodes, or one of the \
                job's libraries, cannot provide. The other findings say what is lacking.",
            symptom: "The job starts on fewer rails or on TCP, and is slow with no error. With \
                `NCCL_DEBUG=INFO`, NCCL logs:",
            errors: &[NCCL_NO_DEVICE, ("NCCL", "NET/Socket : Using ...")],
            fix: "Mend what the other findings name, run without those nodes, or lower the demand. \
                `--lib` limits it to the libraries that the job really uses.",
        },
        Code::FabricSplit => Explanation {
            summary: "ports of one kind sit on fabrics that do not connect",
            cause: "The nodes' InfiniBand ports have different subnet managers or prefixes, or \
                their RoCE ports are in subnets with no route between them. Libraries cannot tell \
                two InfiniBand fabrics apart when both keep the default prefix.",
            symptom: "Start-up succeeds. The first collective stalls until RDMA runs out of \
                retries, which is status 12.",
            errors: &[NCCL_RETRIES, UCX_RETRIES, VERBS_RETRIES],
            fix: "Keep a job within one fabric, with a scheduler partition or constraint. If the \
                fabrics should be one, compare `sminfo` or the routes on a node of each side.",
        },
        Code::RailMissing => Explanation {
            summary: "some nodes lack a rail that the others have",
            cause: "A port that at least half the nodes have is down, absent or without an \
                address on the others. NCCL pairs ports by position, so a gap shifts the later \
                ones onto the wrong peers. The plan uses the rails that all nodes have.",
            symptom: "On one flat fabric the job is slower. On isolated rails it stalls at the \
                first collective.",
            errors: &[NCCL_RETRIES, NCCL_MODIFY_QP],
            fix: "A port that is `Polling` has no link: check its cable and switch port. One in \
                `init` has no subnet manager. A RoCE port needs an IP address. Until it is mended, \
                run without the node to keep all rails; `--min-rails` refuses a job that has fewer.",
        },
        Code::RailsCrossed => Explanation {
            summary: "isolated rails sit at different positions on some nodes",
            cause: "The NIC beside a given GPU is on another network than on the other nodes, \
                usually because two cables were swapped. NCCL pairs NICs by position and ignores \
                the order of `NCCL_IB_HCA`, so no list repairs this. Within a CPU socket the plan \
                makes up for it, by a topology file or by subnet routing. Otherwise it keeps the \
                rails that line up. A job that holds different GPUs on different nodes crosses \
                rails in the same way, and gets one rail.",
            symptom: "Every port is up and every address answers a ping, but the first collective \
                stalls.",
            errors: &[NCCL_MODIFY_QP, NCCL_RETRIES, UCX_RETRIES],
            fix: "Swap the cables and addresses of the ports that the evidence names. If it names \
                GPUs, ask for whole nodes, or for the same GPUs on each.",
        },
        Code::LinkSlow => Explanation {
            summary: "a port runs below its rail's rate",
            cause: "The link came up with fewer lanes or at a lower speed than its peers, because \
                of a bad cable, a dirty connector, a switch setting or an older card.",
            symptom: "No library prints anything. A collective runs at the pace of its slowest link.",
            errors: &[],
            fix: "Reseat or replace the cable, and compare the port with a good one in `ibstat` or \
                `ethtool`. `--deny link-slow` refuses such jobs.",
        },
        Code::SlowPath => Explanation {
            summary: "a path was measured far slower than the others or its link, or loses packets",
            cause: "A bad cable or optic, a card in a narrow PCIe slot, a rate limit, or other \
                traffic on the link. The path was measured again, and with good partners where the \
                job has any. Busy cores do not count as a slow path.",
            symptom: "No library prints anything. A collective runs at the pace of its slowest link.",
            errors: &[],
            fix: "Check the named port, or leave its node out. `--probe bandwidth` measures every \
                port. The plan does not change, and `--deny slow-path` refuses such jobs.",
        },
        Code::MtuMismatch => Explanation {
            summary: "MTUs differ on one network, or full-size packets are lost",
            cause: "Interfaces or RDMA ports on one network have different MTUs, or a switch \
                between them has a smaller one. A RoCE port's MTU follows its interface's: 1500 \
                gives 1024, and 4096 needs at least 4192. The plan avoids that network if it can.",
            symptom: "Small messages pass, so start-up succeeds. The first large one hangs or fails.",
            errors: &[NCCL_RETRIES, ("Gloo", "Timed out waiting ...")],
            fix: "Set one MTU on every node (`ip link set DEVICE mtu 9000`), and at least that on \
                each switch port between them.",
        },
        Code::GidUnusable => Explanation {
            summary: "a RoCE port has no GID that fits its peers, or the library cannot select it",
            cause: "All nodes need a GID of one RoCE version and address family, whose address is \
                on one of their own interfaces. The port has only link-local GIDs, those of another \
                container, or those of another version. Or the right index differs between a \
                node's ports, and the library takes one for all, as NCCL does before 2.21.5.",
            symptom: "Connections fail as they are set up, on some nodes or in some containers only.",
            errors: &[NCCL_MODIFY_QP, ("UCX", "ibv_create_ah(...) for ... on ... failed: ...")],
            fix: "Give the port's interface an IP address in the job's network namespace; \
                `railcheck inventory` lists the GIDs. Where indexes differ, use NCCL 2.21.5 or \
                later, which chooses for each port.",
        },
        Code::PkeyMismatch => Explanation {
            summary: "no InfiniBand partition joins all nodes",
            cause: "Two ports can talk only in a partition that both are in and of which one is a \
                full member. The nodes share none, or several are limited members of it.",
            symptom: "The ports are active, but their packets are dropped.",
            errors: &[NCCL_RETRIES, ("UCX", "unable to find specified pkey ... on ...")],
            fix: "In the subnet manager (OpenSM's `partitions.conf`, or UFM), make the job's nodes \
                full members of one partition.",
        },
        Code::RdmaUnusable => Explanation {
            summary: "the device exists but the job cannot open or use it",
            cause: "sysfs shows the device, but the job lacks `/dev/infiniband`, the right to open \
                it, libibverbs or the card's provider library. That is common in containers. It \
                also covers GPUDirect support that only some nodes have.",
            symptom: "The library takes TCP on that node. The job is slow if all nodes do so, and \
                fails or hangs if only some do.",
            errors: &[
                ("NCCL", "NET/IB : Unable to open device ..."),
                NCCL_NO_DEVICE,
                ("UCX", "ibv_open_device(...) failed: ..."),
                ("libibverbs", "no userspace device-specific driver found for ..."),
            ],
            fix: "Pass the devices in (`docker run --device /dev/infiniband`, or an RDMA device \
                plugin in Kubernetes), and install rdma-core's libraries and providers in the image.",
        },
        Code::MemlockLow => Explanation {
            summary: "the locked-memory limit is too low for RDMA",
            cause: "RDMA pins the memory that it sends from. The job's hard limit is 8 MiB or less \
                and it lacks `CAP_IPC_LOCK`. A soft limit is no obstacle to `run`, which raises it.",
            symptom: "The devices open, and registering memory then fails with `Cannot allocate \
                memory`.",
            errors: &[
                ("NCCL", "Call to ibv_reg_mr_iova2 failed with error ..."),
                ("NCCL", "Call to ibv_create_cq failed with error ..."),
                ("UCX", "Please set max locked memory (ulimit -l) to 'unlimited'"),
            ],
            fix: "Use `docker run --ulimit memlock=-1`, or `LimitMEMLOCK=infinity` in the unit \
                that starts the job (slurmd, containerd). In Slurm, also set \
                `PropagateResourceLimitsExcept=MEMLOCK`. In Kubernetes, add `IPC_LOCK` to the capabilities of a container that runs as root.",
        },
        Code::LibraryLacksRdma => Explanation {
            summary: "a library was built without the transport",
            cause: "The fabric is sound, but the build that the job loads has no RDMA support. UCX \
                and BytePS leave it out, and still build, when the rdma-core headers are absent.",
            symptom: "UCX offers only TCP devices, so an IPoIB name such as `ib0` works, slowly, \
                and `mlx5_0:1` does not. BytePS stops at start-up.",
            errors: &[UCX_ABSENT, ("BytePS", "unsupported van type: ...")],
            fix: "Install `libibverbs-dev` and `librdmacm-dev` (or `rdma-core-devel`) and build \
                again, UCX with `--with-verbs`. `ucx_info -d` should then list `rc_verbs`.",
        },
        Code::LibraryMismatch => Explanation {
            summary: "versions, plugins or capabilities of a library differ",
            cause: "The nodes would load different releases of a library, or only some have a \
                network plugin or a transport such as UCX's `dc`. The plan turns off what not all \
                have. It cannot mend differing NCCL versions, an error under `--lib nccl`.",
            symptom: "NCCL checks its version from 2.23.4 on. Other differences fail or hang as \
                connections are made.",
            errors: &[
                ("NCCL", "Mismatched NCCL version detected : rank ... version ..."),
                UCX_UNREACHABLE,
            ],
            fix: "Use one image or environment on all nodes. `railcheck inventory`, run as the \
                job is, shows what a node would load.",
        },
        Code::SettingsDiffer => Explanation {
            summary: "an inherited setting that must agree does not",
            cause: "A variable that has to be the same on every rank, such as `NCCL_IB_DISABLE` \
                or `NCCL_PROTO`, differs between nodes. Often one node has an old `/etc/nccl.conf` \
                or `~/.nccl.conf`.",
            symptom: "Libraries do not compare their settings. Ranks misread each other, and fail \
                or hang.",
            errors: &[
                NCCL_WRONG_TYPE,
                ("NCCL", "message truncated : receiving ... bytes instead of ..."),
            ],
            fix: "Remove the setting from the named nodes, or give it to all.",
        },
        Code::SettingOverridden => Explanation {
            summary: "an inherited setting cannot work on a node",
            cause: "A variable names an interface, device, GID index or address that cannot work \
                on this node. It was usually written for another cluster, or copied from the head \
                node by the launcher. A plan replaces it.",
            symptom: "The library stops at start-up, or takes a slower transport in silence.",
            errors: &[
                ("NCCL", "Bootstrap : no socket interface found"),
                ("Gloo", "Unable to find address for: ..."),
                UCX_ABSENT,
            ],
            fix: "Remove the setting from the job script, image or config file. To steer the \
                choice, use `--include` or `--exclude`, which hold for every library.",
        },
        Code::HostnameUnreachable => Explanation {
            summary: "a node's own name resolves to loopback or to nothing",
            cause: "Debian and Ubuntu map the hostname to 127.0.1.1 in `/etc/hosts`. Gloo and \
                torchrun give the hostname's address to their peers, who then dial themselves. \
                The plan names an interface for Gloo; a launcher's own rendezvous may still fail.",
            symptom: "One rank has its connection refused, and the others hang.",
            errors: &[
                GLOO_MESH,
                ("Gloo", "Unable to resolve hostname to a (local) address."),
                ("PyTorch", "The client socket has timed out after ... while trying to connect to"),
            ],
            fix: "Map the hostname to the node's address on the control network, in `/etc/hosts` \
                or DNS.",
        },
        Code::WrongInterface => Explanation {
            summary: "a library gave its peers an address that does not lead to it",
            cause: "Left to choose, libraries also take interfaces that lead to no other node, \
                such as `docker0`, whose address is the same everywhere. Only `diagnose` reports \
                this, since a plan always names an interface that works.",
            symptom: "Connections are refused, time out, or reach another rank on the caller's \
                own node.",
            errors: &[
                NCCL_CONNECT,
                ("UCX", "connect(fd=..., dest_addr=...) failed: ..."),
                ("Open MPI", "received unexpected process identifier ..."),
            ],
            fix: "Start the job through `railcheck run`. Or name the interface yourself, in \
                `NCCL_SOCKET_IFNAME`, `GLOO_SOCKET_IFNAME`, `UCX_NET_DEVICES`, `FI_TCP_IFACE` or \
                `OMPI_MCA_btl_tcp_if_include`.",
        },
        Code::RouteMismatch => Explanation {
            summary: "traffic for the chosen network leaves by another interface",
            cause: "A library's interface variable picks the address that it listens on, but the \
                routing table picks the way out. A more specific route, or one with a lower metric, \
                sends that network's traffic elsewhere: often into a VPN or a container bridge \
                whose subnet overlaps it.",
            symptom: "Connections time out, or run at the other interface's speed.",
            errors: &[NCCL_CONNECT, GLOO_MESH, UCX_UNREACHABLE],
            fix: "Run `ip route get PEER` on the named node. Remove that route, or move the bridge \
                to another subnet (`bip` and `default-address-pools` in Docker's `daemon.json`).",
        },
        Code::ProbeFailed => Explanation {
            summary: "a path that should work did not",
            cause: "Addresses and routes say that two nodes connect, but a test message, or in a \
                log the library's own, did not get through. The fault lies where no inventory \
                shows it: in a firewall, a security group, a VLAN or the cabling.",
            symptom: "The job hangs at start-up or in its first collective.",
            errors: &[NCCL_CONNECT, NCCL_RETRIES, GLOO_MESH, MPI_CONNECT],
            fix: "Open all TCP ports between the job's nodes, since libraries listen on random \
                ones, and UDP 4791 for RoCE v2. Check the named nodes' switch ports. `--probe full` \
                tests every pair.",
        },
        Code::ProbeIncomplete => Explanation {
            summary: "a probe could not run, so the evidence stays inferred",
            cause: "A node could not listen, could not open a device or did not answer in time. \
                That says nothing against the path, so the plan rests on the inventories there.",
            symptom: "None. The job may well work, but a fault that only a probe shows would be \
                missed.",
            errors: &[],
            fix: "Mend what the evidence names, or raise `--timeout`. `--probe off` turns probes \
                off, and `--deny probe-incomplete` insists on them.",
        },
        Code::ArpFlux => Explanation {
            summary: "several RoCE NICs share a subnet with nothing to keep them apart",
            cause: "By default Linux answers ARP for any of its addresses on every interface, and \
                sends a subnet's traffic out of one. A peer can then learn the wrong NIC's MAC \
                address. TCP survives that, but RoCE arrives at a port that lacks the GID.",
            symptom: "Some pairs of ports stall, and not the same ones each time. Ping works.",
            errors: &[NCCL_RETRIES, NCCL_MODIFY_QP, UCX_RETRIES],
            fix: "Set `net.ipv4.conf.all.arp_ignore=1` and `arp_announce=2`, and give each NIC a \
                routing table chosen by source address (`ip rule add from ADDRESS table N`). Or \
                give each rail its own subnet.",
        },
        Code::Switchless => Explanation {
            summary: "nodes are cabled in a ring, and some pairs share no cable",
            cause: "The RDMA ports are cabled from node to node, with a subnet for each cable. \
                RDMA reaches only a node's neighbours, so the job works only while it sends along \
                the ring.",
            symptom: "Ring collectives can work. Trees, all-to-all and other sends between nodes \
                that are not neighbours stall.",
            errors: &[NCCL_MODIFY_QP, NCCL_RETRIES],
            fix: "Cable every pair, or add a switch. Or keep ranks in the order of the cables, \
                with `NCCL_ALGO=Ring` and `NCCL_IB_SUBNET_AWARE_ROUTING=1` (NCCL 2.30.7 or later).",
        },
        Code::VersionAssumed => Explanation {
            summary: "the plan relies on a version or a patch that was not seen",
            cause: "An agent cannot see a job's libraries, and `run` cannot see into a container \
                that it starts. Settings that suit every version would have cost rails here, so \
                the plan relies on a recent one. The same goes for a feature that you turned on \
                in a release which has it only if patched.",
            symptom: "None with a recent library. An older one may take the wrong GID:",
            errors: &[NCCL_MODIFY_QP],
            fix: "State the library's version with `--lib-version`, or put `railcheck run` inside \
                the container.",
        },
        Code::PlanWithheld => Explanation {
            summary: "railcheck has no settings that improve on a library's own",
            cause: "railcheck works out what each library would do alone, and again under the \
                plan. If the plan would give it less, its variables stay as they are, and this is \
                a note. If it may fail either way, this is a warning that says why.",
            symptom: "None for the note. After the warning, the library may fail or hang just as \
                it would without railcheck.",
            errors: &[],
            fix: "Mend the other findings. If there are none, please report the warning, with the \
                command line and each node's `railcheck inventory --format json`.",
        },
        Code::InventoryIncomplete => Explanation {
            summary: "a node's interfaces are not known",
            cause: "Its inventory lists no interfaces, because they could not be read or because \
                another program wrote the file. That says nothing against the node, so the plan \
                names no interface for any library.",
            symptom: "None, unless the libraries' own choice of interface is wrong.",
            errors: &[],
            fix: "Run `railcheck inventory` on the node, and mend what it could not read.",
        },
        Code::LinkDown => Explanation {
            summary: "a port or interface that should work is absent, down or without an address",
            cause: "The site's layout declares it, or the node's peers have it. Where neither \
                says so, `railcheck health` only warns of a port that looks cabled.",
            symptom: "Jobs on the node get fewer rails, fall back to TCP, or cannot connect.",
            errors: &[],
            fix: "Check the cable, the switch's port and the driver. If it was taken away on \
                purpose, take it out of the layout.",
        },
        Code::LinkFlapping => Explanation {
            summary: "a link keeps going down and coming back",
            cause: "It went down three times or more within an hour, most often through a loose \
                or failing cable or transceiver.",
            symptom: "A job starts well, and stalls or fails when the link next drops.",
            errors: &[],
            fix: "Reseat or replace the cable and its transceivers. The fault clears once fewer \
                than three drops lie within the last hour.",
        },
        Code::LinkErrors => Explanation {
            summary: "a link's error counters are rising",
            cause: "A counter grew by its limit within an hour. What it counted earlier does not \
                matter. Counters that a peer or a switch can raise never make a node sick.",
            symptom: "Damaged packets are sent again, so collectives are slow at random.",
            errors: &[],
            fix: "Clean or replace the cable and its transceivers. A counter that has stopped at \
                its maximum shows nothing until `perfquery -R` resets it.",
        },
        Code::PcieDegraded => Explanation {
            summary: "a card's PCIe link is slower or narrower than it should be",
            cause: "The link trained below what both of its ends can do, or below what the \
                layout declares. The port still shows its full rate.",
            symptom: "One rail gives half its bandwidth or less, and the whole job waits for it.",
            errors: &[],
            fix: "Power the node off and on, and if that does not help, reseat the card. If the \
                link is meant to be so, declare it with `pcie` in the layout.",
        },
        Code::LayoutMismatch => Explanation {
            summary: "a node is not set up as the site declares",
            cause: "A port's rate, MTU, kind or firmware, or the GPUs' peer-memory module, is not \
                what the layout of `--expect` says. With no layout, it is worse than its peers'.",
            symptom: "Jobs run, but slower than on other nodes. A whole rack can be so, and then \
                its nodes agree with each other.",
            errors: &[],
            fix: "Set the node up like the others of its kind, or give it a section of its own \
                in the layout.",
        },
    }
}
