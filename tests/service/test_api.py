"""The API as another gRPC implementation sees it, generated from the .proto alone."""

import asyncio
import importlib
import itertools
import queue
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_tools import protoc

from harness.workloads import ROOT

SERVICE = b"railcheck.v1.Coordinator"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """The messages, and the stubs."""
    out = tmp_path_factory.mktemp("generated")
    flags = [f"-I{ROOT}/proto/railcheck/v1", f"--python_out={out}", f"--grpc_python_out={out}"]
    assert protoc.main(["protoc", *flags, "railcheck.proto"]) == 0
    sys.path.insert(0, str(out))
    yield importlib.import_module("railcheck_pb2"), importlib.import_module("railcheck_pb2_grpc")
    sys.path.remove(str(out))


def serve(start, tmp_path, *flags):
    coordinator = start(
        "coordinator", "--listen=127.0.0.1:0", f"--state-dir={tmp_path}/state", *flags
    )
    return re.search(r"listening on (\S+)", coordinator.wait_for("listening on").stderr)[1]


@pytest.fixture
def channel(start, tmp_path):
    with grpc.insecure_channel(serve(start, tmp_path)) as channel:
        yield channel


def inventory(pb, rank, address=None):
    addresses = [address or f"10.9.0.{rank + 1}/24"]
    kind = pb.INTERFACE_KIND_ETHERNET
    interface = pb.Interface(name=f"eth{rank}", kind=kind, up=True, mtu=1500, addresses=addresses)
    return pb.Inventory(node=f"n{rank}", interfaces=[interface])


def joining(pb, rank, **changes):
    fields = {"job": "j", "nonce": bytes([rank]) * 16, "node_count": 2, "node_rank": rank}
    fields |= {"inventory": inventory(pb, rank)} | changes
    return iter([pb.JoinRequest(join=pb.Joining(**fields))])


def failure(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    return raised.value.code().name, raised.value.details()


def test_broken_requests_are_named_and_then_a_minimal_client_gets_its_verdict(api, channel):
    pb, stub = api[0], api[1].CoordinatorStub(channel)
    for changes, cause in [
        (
            {"inventory": inventory(pb, 0, "10.0.0.1/33")},
            "join.inventory.interfaces[0].addresses[0]",
        ),
        ({"node_count": 0}, "join.node_count: is needed"),
        ({"policy": pb.Policy(libs=["mpi"])}, 'join.policy.libs[0]: "mpi" is not one of'),
        ({"inventory": pb.Inventory(node="n", interfaces=[{}] * 4097)}, "the limit is 4096"),
    ]:
        code, details = failure(
            lambda it=changes: list(stub.Join(joining(pb, 0, **it), timeout=60))
        )
        assert code == "INVALID_ARGUMENT" and cause in details
    for nodes in ["", "n1,n1", "n[0-99999999999]"]:
        request = pb.CheckRequest(nodes=nodes)
        assert failure(lambda it=request: stub.Check(it, timeout=60))[0] == "INVALID_ARGUMENT"
    huge = pb.CheckRequest(nodes="n" * (3 << 20))
    assert failure(lambda: stub.Check(huge, timeout=60))[0] == "OUT_OF_RANGE"

    # The second time, the same nonces get the same round.
    for _ in range(2):
        calls = [stub.Join(joining(pb, rank), timeout=60) for rank in range(2)]
        outcomes = [list(call)[-1].verdict.outcome for call in calls]
        given = [(it.round, it.plan.nodes[0].env["GLOO_SOCKET_IFNAME"]) for it in outcomes]
        assert given == [(1, "eth0"), (1, "eth1")]


def test_a_node_that_would_reject_the_plan_refuses_the_round_for_all(api, channel):
    pb, stub = api[0], api[1].CoordinatorStub(channel)
    old = pb.Abilities(version="0.0.1", variables=["NCCL_SOCKET_IFNAME"])
    calls = [stub.Join(it, timeout=60) for it in [joining(pb, 0), joining(pb, 1, abilities=old)]]
    for call in calls:
        [finding] = list(call)[-1].verdict.outcome.findings
        assert (finding.code, finding.nodes) == ("job-mismatch", ["n1"])
        assert "railcheck 0.0.1 does not take GLOO_SOCKET_IFNAME" in finding.evidence[0]


def test_health_and_reflection(channel):
    health = channel.unary_unary("/grpc.health.v1.Health/Check")
    serving = b"\x08\x01"
    assert health(b"", timeout=60) == health(b"\x0a\x18" + SERVICE, timeout=60) == serving
    for version in ["v1", "v1alpha"]:
        reflect = channel.stream_stream(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        )
        list_services, find_symbol = b"\x3a\x00", b"\x22\x18" + SERVICE
        services, descriptor = reflect(iter([list_services, find_symbol]), timeout=60)
        assert SERVICE in services and b"CheckRequest" in descriptor


def serve_with_tls(start, tmp_path):
    start("certs", "n0", "--coordinator=127.0.0.1", f"--out={tmp_path}").expect(0)
    (tmp_path / "tokens").write_text("ada 0123456789abcdef\nbob fedcba9876543210")
    files = {
        "ca": "ca.pem",
        "cert": "coordinator.pem",
        "key": "coordinator.key",
        "tokens": "tokens",
    }
    return serve(start, tmp_path, *(f"--{flag}={tmp_path / name}" for flag, name in files.items()))


def test_one_user_cannot_take_every_place_for_a_waiting_job(api, start, tmp_path):
    pb, stubs = api
    address = serve_with_tls(start, tmp_path)
    tls = grpc.ssl_channel_credentials((tmp_path / "ca.pem").read_bytes())
    calls = []

    async def wait_on_one_connection(token, jobs):
        """What each of these jobs is told first."""
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        stub = stubs.CoordinatorStub(grpc.aio.secure_channel(address, tls, own_connection))
        metadata = [("authorization", f"Bearer {token}")]
        new = [stub.Join(joining(pb, 0, job=str(job)), metadata=metadata) for job in jobs]
        calls.extend(new)
        answers = await asyncio.gather(*(call.read() for call in new), return_exceptions=True)
        return [
            answer.details() if isinstance(answer, Exception) else "seated" for answer in answers
        ]

    async def ada_then_bob():
        told = []
        for first in range(0, 16_384, 256):
            told += await wait_on_one_connection("0123456789abcdef", range(first, first + 256))
        bobs = await wait_on_one_connection("fedcba9876543210", [0])
        for call in calls:
            call.cancel()
        return told, bobs

    adas, bobs = asyncio.run(asyncio.wait_for(ada_then_bob(), 240))
    assert bobs == ["seated"]
    assert adas.count("seated") == 16_384 * 7 // 8
    assert "your full share" in adas[-1]


def test_a_user_cannot_publish_and_a_node_speaks_only_for_itself(api, start, tmp_path):
    pb, stubs = api
    address = serve_with_tls(start, tmp_path)

    def connect(*names):
        credentials = grpc.ssl_channel_credentials(*((tmp_path / it).read_bytes() for it in names))
        return stubs.CoordinatorStub(grpc.secure_channel(address, credentials))

    user, node = connect("ca.pem"), connect("ca.pem", "nodes/n0.key", "nodes/n0.pem")
    token = [("authorization", "Bearer 0123456789abcdef")]
    own, other = (pb.Publication(inventory=inventory(pb, rank)) for rank in range(2))
    hello = pb.AttendRequest(hello=pb.Hello(instance=bytes(16), inventory=own))
    check = pb.CheckRequest(nodes="n0")
    publish_as_user = user.Attend(iter([hello]), metadata=token, timeout=60)
    assert failure(lambda: list(publish_as_user))[0] == "PERMISSION_DENIED"
    assert failure(lambda: node.Check(check, timeout=60))[0] == "PERMISSION_DENIED"

    later = queue.Queue()
    agent_stream = node.Attend(itertools.chain([hello], iter(later.get, None)), timeout=60)
    assert next(agent_stream).lease.lease_ms == 15_000
    assert user.Check(check, metadata=token, timeout=60).outcome.verdict == pb.VERDICT_AGREED
    later.put(pb.AttendRequest(inventory=other))
    assert failure(lambda: list(agent_stream)) == (
        "PERMISSION_DENIED",
        "n0 may speak only for itself",
    )
    later.put(None)


@pytest.mark.parametrize(
    "order",
    [
        {"env": {"LD_PRELOAD": "evil.so"}},
        {"env": {"NCCL_NET_PLUGIN": "/tmp/evil.so"}},
        {"env": {"GLOO_SOCKET_IFNAME": "eth0\nexport PATH=/tmp"}},
        {"unset": ["PATH"]},
    ],
)
def test_a_forbidden_variable_from_a_coordinator_starts_nothing(api, start, order):
    pb, stubs = api

    class Rogue(stubs.CoordinatorServicer):
        def Join(self, requests, context):
            context.send_initial_metadata([])
            node = pb.NodePlan(name=next(requests).join.inventory.node, **order)
            plan = pb.Plan(transport=pb.TRANSPORT_TCP, nodes=[node])
            outcome = pb.Outcome(verdict=pb.VERDICT_AGREED, plan=plan)
            yield pb.JoinResponse(verdict=pb.NodeVerdict(outcome=outcome))

    server = grpc.server(ThreadPoolExecutor(1))
    stubs.add_CoordinatorServicer_to_server(Rogue(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    flags = [f"--coordinator={address}", "--job=j", "--nnodes=2", "--timeout=60s"]
    node = start("run", *flags, "--", "/bin/echo", "started").expect(4)
    server.stop(0)
    assert "plan was rejected" in node.stderr and not node.stdout


@pytest.mark.parametrize(
    "command", [["check", "n0"], ["run", "--job=j", "--nnodes=2", "--", "/bin/echo", "started"]]
)
def test_a_newer_coordinators_warning_is_shown_and_can_be_denied(api, start, command):
    pb, stubs = api

    def outcome(node):
        warning = pb.Finding(
            code="optics-dim", severity=pb.SEVERITY_WARNING, nodes=[node], message="dim light"
        )
        plan = pb.Plan(transport=pb.TRANSPORT_TCP, nodes=[pb.NodePlan(name=node)])
        return pb.Outcome(verdict=pb.VERDICT_AGREED, node_count=2, findings=[warning], plan=plan)

    class Newer(stubs.CoordinatorServicer):
        def Check(self, request, context):
            return pb.CheckResponse(outcome=outcome(request.nodes))

        def Join(self, requests, context):
            context.send_initial_metadata([])
            given = outcome(next(requests).join.inventory.node)
            yield pb.JoinResponse(verdict=pb.NodeVerdict(outcome=given, reports=True))

    server = grpc.server(ThreadPoolExecutor(1))
    stubs.add_CoordinatorServicer_to_server(Newer(), server)
    flag = f"--coordinator=127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    warned = start(command[0], flag, *command[1:]).expect(0)
    denied = start(command[0], flag, "--deny=warnings", *command[1:]).expect(3)
    server.stop(0)
    assert "warning[optics-dim]: dim light" in warned.stdout + warned.stderr
    assert "error[optics-dim]: dim light" in denied.stdout + denied.stderr
    assert "started" not in denied.stdout


def test_a_nonce_repeats_a_verdict_only_for_the_same_question(api, channel):
    pb, stub = api[0], api[1].CoordinatorStub(channel)
    ended = queue.Queue()
    hellos = [
        pb.Hello(instance=bytes(16), inventory=pb.Publication(inventory=inventory(pb, rank)))
        for rank in range(3)
    ]
    streams = [
        itertools.chain([pb.AttendRequest(hello=it)], iter(ended.get, None)) for it in hellos
    ]
    agents = [stub.Attend(stream, timeout=60) for stream in streams]
    assert all(next(agent).HasField("lease") for agent in agents)

    def check(nodes, **policy):
        request = pb.CheckRequest(nodes=nodes, job="j", nonce=bytes(16), policy=pb.Policy(**policy))
        outcome = stub.Check(request, timeout=60).outcome
        return outcome.round, [node.name for node in outcome.plan.nodes]

    for _ in range(2):
        assert check("n[0-1]") == check("n0,n1") == (1, ["n0", "n1"])
        assert check("n[1-2]") == (2, ["n1", "n2"])
        assert check("n[0-1]", min_rails=1) == (3, [])
    for _ in agents:
        ended.put(None)
