"""Jobs that are known only from their command or their variables, with stand-ins for launchers."""

import json
import sys

import pytest

from harness.daemons import client_env, start_coordinator
from harness.process import expect_all
from harness.recipes import assert_ran, give_files, give_light_job, on_each, recipe, stand_in
from harness.workloads import FOLDER, torch_place, wrapped

RUN = ["railcheck", "run", "--"]
# Far longer than a test may take, so that only another sign can end the wait.
PATIENT = {"RAILCHECK_MAX_DELAY": "20m"}
HASTY = {"RAILCHECK_MAX_DELAY": "1s"}


@pytest.fixture(autouse=True)
def light_job(cluster, hosts):
    give_light_job(cluster)


def output(processes):
    return "".join(process.output for process in expect_all(processes))


def accelerate(rank, nodes=2):
    place = [f"--num_machines={nodes}", f"--machine_rank={rank}", "--main_process_ip=n1"]
    return ["accelerate", "launch", *place, "train.py"]


@pytest.fixture
def meets_at_its_port(cluster):
    meet = f"{sys.executable} {FOLDER}/meet_once.py"
    stand_in(cluster, "accelerate", f'{meet} "${{2#*=}}" "${{3#*=}}" && python train.py')


def skypilot(rank):
    addresses = "10.1.0.1\n10.1.0.2\n10.1.0.3"
    return {"SKYPILOT_NODE_RANK": rank, "SKYPILOT_NODE_IPS": addresses, "SKYPILOT_TASK_ID": "t-7"}


def sagemaker(rank):
    return {"SM_HOSTS": '["n1","n2","n3"]', "SM_CURRENT_HOST": f"n{rank + 1}"}


def leader_worker_set(rank):
    return {"LWS_LEADER_ADDRESS": "n1", "LWS_GROUP_SIZE": 3, "LWS_WORKER_INDEX": rank}


@pytest.mark.parametrize("platform", [skypilot, sagemaker, leader_worker_set])
def test_a_platforms_variables_need_no_flags(hosts, platform):
    (script,) = recipe("SkyPilot and SageMaker")
    said = output(
        host.start("sh", "-c", script, env=platform(rank) | PATIENT)
        for rank, host in enumerate(hosts)
    )
    assert_ran(said, hosts)
    assert said.count("agreed: 3 nodes") == 1


def test_serving_engines_get_their_addresses(cluster, hosts):
    stand_in(cluster, "vllm", "echo $VLLM_HOST_IP $SGLANG_HOST_IP")
    show = "import os; print(os.getenv('VLLM_HOST_IP', ''), os.getenv('SGLANG_HOST_IP'))"
    give_files(cluster, {"sglang/launch_server.py": show})
    for script in recipe("vLLM and SGLang"):
        servers = expect_all(on_each(hosts[:2], script))
        assert [server.stdout.split() for server in servers] == [["10.1.0.1"], ["10.1.0.2"]]


def test_several_ranks_a_node_count_as_one_node(hosts):
    job = torch_place(hosts, hosts[0]) | PATIENT | {"WORLD_SIZE": 4}
    said = output(
        hosts[rank // 2].start(*RUN, "./app", env=job | {"RANK": rank}) for rank in range(4)
    )
    assert_ran(said, hosts[:2], ranks_each=2)
    assert "agreed: 2 nodes" in said


@pytest.mark.usefixtures("meets_at_its_port")
@pytest.mark.parametrize("at_a_site", [False, True])
def test_a_launcher_that_would_wait_is_waited_for(hosts, login, at_a_site):
    if at_a_site:
        start_coordinator(login)
    env = HASTY | (client_env(login) if at_a_site else {})
    early = [hosts[rank].start(*RUN, *accelerate(rank, 3), env=env) for rank in (0, 1)]
    assert not early[0].has_ended_within(7)
    said = output([*early, hosts[2].start(*RUN, *accelerate(2, 3), env=env)])
    assert_ran(said, hosts)


@pytest.mark.usefixtures("meets_at_its_port")
@pytest.mark.parametrize("ranks", [{0}, {1}, {0, 1}, {1, 2}], ids=str)
def test_a_job_that_is_wrapped_on_some_nodes_only_is_not_held(hosts, ranks):
    said = output(
        host.start(*RUN * (rank in ranks), *accelerate(rank, 3), env=PATIENT)
        for rank, host in enumerate(hosts)
    )
    assert said.count("nothing was checked") == len(ranks)
    assert said.count(" None\n") == 3
    assert "agreed" not in said and "refused" not in said


def test_a_lone_process_with_a_world_size_starts(hosts):
    lone = {"RANK": 0, "WORLD_SIZE": 8, "MASTER_PORT": 29500}
    local = hosts[0].start(*RUN, "./app", env=lone | PATIENT | {"MASTER_ADDR": "localhost"})
    assert "agreed: 1 node" in local.expect(0).stderr
    named = hosts[0].start(*RUN, "./app", env=lone | HASTY | {"MASTER_ADDR": "n1"}).expect(0)
    assert named.stdout == "ran n1 None\n"
    assert "nothing was checked" in named.stderr and "--nnodes N" in named.stderr


def test_nodes_that_contradict_each_other_start_unchanged(hosts):
    job = torch_place(hosts[:2], hosts[0]) | PATIENT
    twins = [hosts[0].start(*RUN, "./app", env=job) for _ in range(2)]
    said = output(twins)
    assert said.count("ran n1 None") == 2
    assert "claims the same place" in said and "refused" not in said


def test_a_network_that_cannot_work_still_refuses_an_inferred_job(hosts):
    hosts[2].firewall("ip saddr 10.1.0.2 drop")
    for run in expect_all(
        (host.start(*RUN, "./app", env=torch_place(hosts, host) | PATIENT) for host in hosts), 3
    ):
        assert run.stdout == ""


def test_a_setting_that_cannot_be_read_is_not_grounds_for_a_refusal(hosts):
    hosts[2].firewall("ip saddr 10.1.0.2 drop")
    command = [*RUN, "sh", "-c", "NCCL_SOCKET_IFNAME=$(echo lo) python train.py"]
    said = output(host.start(*command, env=torch_place(hosts, host) | PATIENT) for host in hosts)
    assert said.count("nothing was checked: the NCCL_SOCKET_IFNAME that the command sets") == 3


@pytest.mark.parametrize("demand", ["--transport=rdma", "--min-rails=1", "--deny=warnings"])
def test_a_job_that_cannot_be_identified_starts_unless_something_is_demanded(hosts, demand):
    command = ["sh", "-c", "./app; false && torchrun --nnodes=$(wc -l <hosts) train.py; true"]
    started = hosts[0].start(*RUN, *command).expect(0)
    assert started.stdout == "ran n1 None\n"
    assert "nothing was checked" in started.stderr and "--nnodes N" in started.stderr
    assert "agreed" not in started.stderr
    stopped = hosts[0].start("railcheck", "run", demand, "--", *command).expect(4)
    assert stopped.stdout == ""
    assert f"{demand.split('=')[0]} cannot be judged" in stopped.stderr


def test_a_demand_makes_an_absent_node_an_error(hosts):
    flags = ["--transport=tcp", "--timeout=3s"]
    job = torch_place(hosts, hosts[0]) | HASTY
    run = hosts[0].start("railcheck", "run", *flags, "--", "./app", env=job).expect(3)
    assert "error[node-missing]" in run.stderr


def test_env_says_unchecked_and_changes_nothing(hosts):
    pod = {"JOB_COMPLETION_INDEX": 1}
    assert hosts[0].run("railcheck", "env", env=pod) == ""
    result = json.loads(hosts[0].run("railcheck", "env", "--format=json", env=pod))
    assert (result["verdict"], result["nodes"][0]["env"]) == ("unchecked", {})


def test_what_a_script_sets_and_hides_is_told(cluster, hosts):
    script = "module load nccl 2>/dev/null\nexport GLOO_SOCKET_IFNAME=docker0\npython train.py\n"
    give_files(cluster, {"train.sh": script})
    said = output(
        host.start(*RUN, "sh", "train.sh", env=torch_place(hosts, host) | PATIENT) for host in hosts
    )
    assert said.count("the command itself overrules the plan's GLOO_SOCKET_IFNAME") == 3
    assert said.count("the libraries that come with `module load nccl` were not seen") == 1


@pytest.mark.parametrize(("option", "warnings"), [("--rm", 1), ("--env=GLOO_SOCKET_IFNAME", 0)])
def test_a_container_that_misses_the_plan_is_warned_of(cluster, hosts, option, warnings):
    stand_in(cluster, "docker", "true")
    said = output(host.start(*wrapped(hosts, host), "docker", "run", option, "a") for host in hosts)
    assert said.count("the container gets none of the plan's variables") == warnings


def test_a_script_on_a_pipe_is_left_for_the_shell(hosts):
    assert hosts[0].sh("echo 'echo whole' | railcheck run -- sh /dev/stdin") == "whole\n"
