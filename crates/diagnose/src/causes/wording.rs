//! What each fault that a log can show is called, what else would look the same, and the remedy.

use railcheck_model::Code::{self, *};

#[derive(PartialEq, Eq)]
pub(super) struct Wording {
    pub(super) code: Code,
    pub(super) could_also_be: &'static [Code],
    pub(super) message: &'static str,
    pub(super) remedy: &'static str,
    /// A command to run on a host that is named. Without one, `railcheck check` tells the most.
    pub(super) next: Option<&'static str>,
}

const UCX_TRANSPORTS: Option<&str> = Some("ucx_info -d | grep Transport");
const INVENTORY: Option<&str> = Some("railcheck inventory");

pub(super) const SOCKETS_AMONG_RDMA: Wording = Wording {
    code: MixedFabric,
    could_also_be: &[],
    message: "NCCL took TCP sockets, and on the other hosts RDMA",
    remedy: "Mend the RDMA ports of these hosts (`ibstat` shows their state), or run without \
        them. To use TCP everywhere, set NCCL_NET=Socket on all hosts.",
    next: None,
};
pub(super) const SOCKETS_UNDER_A_LIST: Wording =
    Wording { could_also_be: &[SettingOverridden], ..SOCKETS_AMONG_RDMA };
pub(super) const TRANSPORTS_DIFFER: Wording = Wording {
    could_also_be: &[SettingsDiffer, RdmaUnusable],
    message: "an RDMA end of an NCCL connection met a TCP end",
    remedy: "Some hosts have no RDMA port that NCCL can use. Mend those, or set NCCL_NET=Socket \
        on all hosts. With NCCL_DEBUG=INFO, the log says which they are.",
    ..SOCKETS_AMONG_RDMA
};
pub(super) const RDMA_TURNED_OFF: Wording = Wording {
    code: SettingsDiffer,
    could_also_be: &[],
    message: "a setting turns NCCL's RDMA off, while the other hosts use it",
    remedy: "Remove the setting from these hosts, or give it to all. It may come from \
        /etc/nccl.conf or ~/.nccl.conf.",
    next: INVENTORY,
};
pub(super) const CANNOT_OPEN: Wording = Wording {
    code: RdmaUnusable,
    could_also_be: &[],
    message: "NCCL could not open the RDMA devices, and took TCP sockets",
    remedy: "Give the job /dev/infiniband, and install rdma-core's libraries and providers in \
        its image.",
    next: INVENTORY,
};
pub(super) const LINK_LAYERS_DIFFER: Wording = Wording {
    code: MixedFabric,
    could_also_be: &[],
    message: "NCCL tried to connect an InfiniBand port to a RoCE port",
    remedy: "Keep NCCL to one kind of port with NCCL_IB_HCA, or start the job through \
        `railcheck run`, which does so on each host.",
    next: None,
};
pub(super) const PMLS_DIFFER: Wording = Wording {
    code: MixedFabric,
    could_also_be: &[LibraryMismatch, RdmaUnusable],
    message: "Open MPI chose different transports on different hosts",
    remedy: "Mend the hosts on which it did not choose UCX, or pass `--mca pml ob1` to use TCP.",
    next: None,
};
pub(super) const VERSIONS_DIFFER: Wording = Wording {
    code: LibraryMismatch,
    could_also_be: &[],
    message: "the ranks run different releases of NCCL",
    remedy: "Use one image or environment on all hosts.",
    next: INVENTORY,
};
pub(super) const PLUGINS_DIFFER: Wording =
    Wording { message: "NCCL took different network plugins", ..VERSIONS_DIFFER };
pub(super) const SETTINGS_DIFFER: Wording =
    Wording { message: "a setting that must agree differs", ..RDMA_TURNED_OFF };
pub(super) const MESSAGE_SIZES_DIFFER: Wording = Wording {
    code: SettingsDiffer,
    could_also_be: &[LibraryMismatch],
    message: "NCCL received a message of another size than it expected",
    remedy: "Give all hosts the same NCCL release and NCCL_ variables. If they have, the ranks \
        called different collectives, or one with different sizes, and the network is not at fault.",
    next: INVENTORY,
};
pub(super) const RANKS_CLASH: Wording = Wording {
    code: JobMismatch,
    could_also_be: &[],
    message: "two processes claim one rank, or disagree on the job's size",
    remedy: "Give each host its own node rank, and each job its own rendezvous port.",
    next: None,
};
pub(super) const RANKS_ABSENT: Wording = Wording {
    code: NodeMissing,
    could_also_be: &[ProbeFailed, HostnameUnreachable, JobMismatch],
    message: "some ranks never joined PyTorch's store",
    remedy: "Read the logs of the other hosts. If their ranks started, they could not reach \
        the master's address and port.",
    next: None,
};

pub(super) const FEWER_PORTS: Wording = Wording {
    code: RailMissing,
    could_also_be: &[],
    message: "NCCL found fewer RDMA ports than on the other hosts",
    remedy: "NCCL pairs ports by position, so a gap shifts the rest. Mend the port that is down \
        (`ibstat`), or give all hosts the same ports in NCCL_IB_HCA.",
    next: None,
};
pub(super) const PORT_WENT_DOWN: Wording = Wording {
    code: RailMissing,
    could_also_be: &[],
    message: "an RDMA port went down while the job ran",
    remedy: "Check that port's cable and switch port.",
    next: Some("ibstat"),
};
pub(super) const CROSSED: Wording = Wording {
    code: RailsCrossed,
    could_also_be: &[],
    message: "the RoCE ports are in the same subnets as on the other hosts, in another order",
    remedy: "NCCL pairs ports by position, which fails unless a router joins the rails. Swap \
        those ports' cables and addresses, or start the job through `railcheck run`.",
    next: None,
};
pub(super) const MTUS_DIFFER: Wording = Wording {
    code: MtuMismatch,
    could_also_be: &[],
    message: "the RDMA ports have another MTU than on the other hosts",
    remedy: "Set one MTU on every host's RoCE interfaces, and at least that on the switches.",
    next: None,
};
pub(super) const BAD_LENGTH: Wording = Wording {
    could_also_be: &[SettingsDiffer],
    message: "an RDMA port rejected a packet for its length",
    ..MTUS_DIFFER
};
pub(super) const NO_RDMA_PATH: Wording = Wording {
    code: ProbeFailed,
    could_also_be: &[GidUnusable, RailsCrossed, FabricSplit, RailMissing],
    message: "a RoCE port got no answer from its peer's address",
    remedy: "Check the cable, the VLAN and the routes between the two ports, and that both \
        use the GID of that network. `railcheck check` probes each rail, and tells these apart.",
    next: None,
};
pub(super) const NO_PATH_IN_SUBNET: Wording = Wording {
    could_also_be: &[RailsCrossed, RailMissing, ArpFlux],
    message: "a RoCE port got no answer from a peer in its own subnet",
    remedy: "Check the cables, switch ports and VLANs of the two ports. `railcheck check` probes \
        each rail, and says which end is at fault.",
    ..NO_RDMA_PATH
};
pub(super) const UNACKNOWLEDGED: Wording = Wording {
    code: ProbeFailed,
    could_also_be: &[
        MtuMismatch,
        RailsCrossed,
        RailMissing,
        FabricSplit,
        GidUnusable,
        PkeyMismatch,
    ],
    message: "RDMA packets were sent and never acknowledged",
    remedy: "A log does not say where packets are lost, and a peer that has died looks the same. \
        `railcheck check` probes each rail with small and full-size packets, and tells these apart.",
    next: None,
};
pub(super) const UNACKNOWLEDGED_IN_SUBNET: Wording =
    Wording { could_also_be: &[MtuMismatch, RailsCrossed, RailMissing, ArpFlux], ..UNACKNOWLEDGED };
pub(super) const ACROSS_SUBNETS: Wording = Wording {
    code: RailsCrossed,
    could_also_be: &[GidUnusable, FabricSplit, RailMissing, ProbeFailed, MtuMismatch],
    message: "a RoCE port was paired with a peer in what looks like another subnet, and failed",
    remedy: "If no router joins the rails, NCCL must stay on each: check that every host has \
        them in the same order, and set NCCL_CROSS_NIC=0. `railcheck check` probes each rail.",
    next: None,
};
pub(super) const UNROUTED_RAIL: Wording = Wording {
    could_also_be: &[GidUnusable, FabricSplit, RailMissing],
    message: "UCX paired a RoCE port with a peer's address to which that port has no route",
    remedy: "Check that every host has its rails in the same order, or start the job through \
        `railcheck run`, which matches them by network.",
    ..ACROSS_SUBNETS
};
pub(super) const UNLIKE_GIDS: Wording = Wording {
    code: GidUnusable,
    could_also_be: &[FabricSplit, RailsCrossed],
    message: "the two ends of a RoCE connection took GIDs of unrelated networks",
    remedy: "The index of the right GID can differ by host, pod and port. From NCCL 2.21.5, unset \
        NCCL_IB_GID_INDEX and name the rails' network in NCCL_IB_ADDR_RANGE. Or start the job \
        through `railcheck run`, which finds each port's index.",
    next: None,
};
pub(super) const EMPTY_GID: Wording = Wording {
    could_also_be: &[],
    message: "a RoCE connection was given a GID index whose slot is empty",
    ..UNLIKE_GIDS
};
pub(super) const BAD_GID: Wording = Wording {
    could_also_be: &[MixedFabric],
    message: "a connection was refused by the RDMA driver, as it is for a GID that does not fit",
    ..UNLIKE_GIDS
};
pub(super) const GID_TYPE_UNREADABLE: Wording = Wording {
    could_also_be: &[],
    message: "NCCL met a GID slot that this container may not read",
    remedy: "Use NCCL 2.26.2 or later, or start the job through `railcheck run`, which sets \
        each pod's own index.",
    ..UNLIKE_GIDS
};
pub(super) const MEMLOCK: Wording = Wording {
    code: MemlockLow,
    could_also_be: &[],
    message: "memory could not be pinned for RDMA",
    remedy: "Lift the job's locked-memory limit: `docker run --ulimit memlock=-1`, or \
        LimitMEMLOCK=infinity in the unit that starts it. If it is unlimited inside the job, the \
        host or the card is out of memory.",
    next: Some("ulimit -Hl"),
};
pub(super) const NO_PARTITION: Wording = Wording {
    code: PkeyMismatch,
    could_also_be: &[SettingOverridden],
    message: "a port is not in the InfiniBand partition that UCX was told to use",
    remedy: "Correct UCX_IB_PKEY, or add the host to the partition in the subnet manager.",
    next: INVENTORY,
};

const NAME_AN_INTERFACE: &str = "Start the job through `railcheck run`, or name an interface \
    that joins all hosts: in NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME, UCX_NET_DEVICES, FI_TCP_IFACE \
    or OMPI_MCA_btl_tcp_if_include.";

pub(super) const LOCAL_ADDRESS: Wording = Wording {
    code: WrongInterface,
    could_also_be: &[],
    message: "a peer was dialled at an address that leads to no other host, such as docker0's",
    remedy: NAME_AN_INTERFACE,
    next: None,
};
/// In a job of one host, any address will do.
pub(super) const LOCAL_ADDRESS_OR_ONE_HOST: Wording =
    Wording { could_also_be: &[NodeMissing], ..LOCAL_ADDRESS };
pub(super) const LOCAL_BOOTSTRAP: Wording = Wording {
    message: "NCCL listens on an address that is loopback, or that several hosts have",
    ..LOCAL_ADDRESS
};
pub(super) const WRONG_PROCESS: Wording = Wording {
    message: "Open MPI dialled one rank and reached another, as when hosts share docker0's address",
    ..LOCAL_ADDRESS
};
pub(super) const ODD_INTERFACE: Wording = Wording {
    could_also_be: &[ProbeFailed, NoCommonNetwork],
    message: "a peer that listens on another interface and network could not be reached",
    ..LOCAL_ADDRESS
};
pub(super) const REFUSED_SOMEWHERE: Wording = Wording {
    could_also_be: &[NodeMissing, ProbeFailed, HostnameUnreachable],
    message: "a connection to a peer was refused, at an address that the log does not give",
    ..LOCAL_ADDRESS
};
pub(super) const REFUSED: Wording = Wording {
    code: NodeMissing,
    could_also_be: &[WrongInterface, ProbeFailed],
    message: "nothing listened where a peer should have been",
    remedy: "Read the log of the host that has this address, since its rank may have ended. If \
        it was running, the address leads elsewhere or a firewall rejects the connection.",
    next: None,
};
pub(super) const NO_ROUTE: Wording = Wording {
    code: NoCommonNetwork,
    could_also_be: &[WrongInterface],
    message: "there is no route to a peer's address",
    remedy: NAME_AN_INTERFACE,
    next: None,
};
pub(super) const NO_ANSWER: Wording = Wording {
    code: ProbeFailed,
    could_also_be: &[WrongInterface, NoCommonNetwork, RouteMismatch],
    message: "a TCP connection to a peer did not get through",
    remedy: "Open all TCP ports between the job's hosts, since libraries listen on random ones. \
        `railcheck check` probes each network, and tells these causes apart.",
    next: None,
};
pub(super) const NEVER_CONNECTED: Wording = Wording {
    could_also_be: &[WrongInterface, HostnameUnreachable, NodeMissing],
    message: "Gloo's ranks had met, and then could not connect to each other in time",
    ..NO_ANSWER
};
pub(super) const STREAM_STALLED: Wording = Wording {
    code: ProbeFailed,
    could_also_be: &[MtuMismatch, NodeMissing],
    message: "a TCP connection was made, and its data then went unacknowledged",
    remedy: "If that was the job's first large message, a switch drops full-size packets: raise \
        its MTU, or lower the hosts'. If the job had been running, a link or a host went down.",
    next: None,
};
pub(super) const LOOPBACK_NAME: Wording = Wording {
    code: HostnameUnreachable,
    could_also_be: &[],
    message: "a peer was dialled at a loopback address, to which its name resolves",
    remedy: "Map each hostname to its real address in /etc/hosts, or start the job through \
        `railcheck run`. GLOO_SOCKET_IFNAME also keeps Gloo from using the name.",
    next: Some("getent hosts \"$(hostname)\""),
};
pub(super) const NO_STORE: Wording = Wording {
    code: NodeMissing,
    could_also_be: &[HostnameUnreachable, ProbeFailed],
    message: "PyTorch found no store at the master's address",
    remedy: "Check that the first host has started, and that no firewall blocks the port. With \
        c10d, nobody starts the store unless that host's name resolves to the endpoint: pass it \
        `--rdzv-conf is_host=1`, or start the job through `railcheck run`.",
    next: None,
};
pub(super) const NO_TRANSPORT_TO_PEER: Wording = Wording {
    code: NoCommonNetwork,
    could_also_be: &[MixedFabric, FabricSplit, SettingOverridden, LibraryMismatch],
    message: "none of the library's transports reaches a peer",
    remedy: "Compare the hosts' RDMA ports and subnets, and any UCX_TLS, UCX_NET_DEVICES or \
        `--mca btl` that limits them. `railcheck check` compares them all.",
    next: None,
};

pub(super) const NO_DC: Wording = Wording {
    code: LibraryMismatch,
    could_also_be: &[LibraryLacksRdma, RdmaUnusable, SettingOverridden],
    message: "Intel MPI left UCX with no network transport, as it does on cards without dc",
    remedy: "If UCX lists rc and no dc, set UCX_TLS=rc,ud,sm,self, or start the ranks through \
        `railcheck run`. If it lists neither, it has no RDMA at all: FI_PROVIDER=tcp gets the job \
        running.",
    next: UCX_TRANSPORTS,
};
pub(super) const DC_MISSING: Wording = Wording {
    could_also_be: &[],
    message: "UCX was asked for its dc transport, which these cards lack",
    remedy: "Set UCX_TLS=rc,ud,sm,self, with cuda or rocm if the job uses GPUs.",
    ..NO_DC
};
pub(super) const ONLY_SHARED_MEMORY: Wording = Wording {
    code: SettingOverridden,
    could_also_be: &[LibraryLacksRdma, RdmaUnusable, LibraryMismatch],
    message: "UCX has only shared memory, and so reaches no other host",
    remedy: "UCX_TLS or UCX_NET_DEVICES leaves out every network that UCX has here. Unset them, \
        or name what it lists.",
    next: UCX_TRANSPORTS,
};
pub(super) const UCX_WITHOUT_RDMA: Wording = Wording {
    code: LibraryLacksRdma,
    could_also_be: &[RdmaUnusable, SettingOverridden],
    message: "UCX was asked for RDMA and offers none, as when it is built without verbs",
    remedy: "If the build has no HAVE_IB, install libibverbs-dev and librdmacm-dev and build UCX \
        with --with-verbs. If it has, `ibv_devinfo` says whether the job has a working port.",
    next: Some("ucx_info -b | grep -w HAVE_IB"),
};
pub(super) const NO_UCX_PML: Wording = Wording {
    message: "Open MPI could not start the transport that it was told to use",
    remedy: "`--mca pml ucx` needs an Open MPI built with UCX, and a UCX that has RDMA here. \
        Leave the option out to let it choose.",
    next: UCX_TRANSPORTS,
    ..UCX_WITHOUT_RDMA
};
pub(super) const NO_SUCH_DEVICE: Wording = Wording {
    code: SettingOverridden,
    could_also_be: &[],
    message: "a setting names an interface, a device or a transport that is not there",
    remedy: "Names differ between hosts. Correct the library's variable for each, or start the \
        job through `railcheck run`, which does.",
    next: INVENTORY,
};
pub(super) const NO_SUCH_TRANSPORT: Wording = Wording {
    could_also_be: &[RdmaUnusable, MixedFabric, LibraryLacksRdma],
    message: "the transport that was demanded could not start",
    remedy: "Unset NCCL_NET, FI_PROVIDER or I_MPI_OFI_PROVIDER, or give the job the devices and \
        the plugin that it names.",
    ..NO_SUCH_DEVICE
};
pub(super) const NO_RDMA_VAN: Wording = Wording {
    code: LibraryLacksRdma,
    could_also_be: &[],
    message: "BytePS was built without the transport that it was told to use",
    remedy: "Install librdmacm-dev and libibverbs-dev and build BytePS again, or set \
        DMLC_ENABLE_RDMA=0 for every role.",
    next: INVENTORY,
};
pub(super) const UNKNOWN_VAN: Wording = Wording {
    message: "DMLC_ENABLE_RDMA has a value that BytePS does not know",
    remedy: "Set it to 1 or 0, which every release knows.",
    ..NO_SUCH_DEVICE
};
pub(super) const ROOT_ADDRESS: Wording = Wording {
    code: SettingOverridden,
    could_also_be: &[FabricSplit, RdmaUnusable],
    message: "BytePS could not reach an address over RDMA, usually that in DMLC_PS_ROOT_URI",
    remedy: "DMLC_PS_ROOT_URI must be the scheduler's IPoIB or RoCE address, and DMLC_NODE_HOST \
        each host's own. `railcheck run` sets both.",
    next: INVENTORY,
};
pub(super) const OWN_ADDRESS: Wording = Wording {
    could_also_be: &[],
    message: "BytePS could not listen at its own address",
    remedy: "With RDMA, DMLC_NODE_HOST must be the host's IPoIB or RoCE address, which `railcheck \
        run` sets. On the scheduler, DMLC_PS_ROOT_PORT must also be free.",
    ..ROOT_ADDRESS
};
