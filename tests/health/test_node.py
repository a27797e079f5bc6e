"""`railcheck health` and the agent, on a host whose cards are a sysfs tree."""

import json
import re

from harness.process import wait_until
from harness.recipes import recipe
from harness.service import ask, serve

# NHC is in no distribution. These are the options of its check that the docs use.
NHC = """
check_cmd_output() {
    while getopts t:M:m: option; do declare "$option=$OPTARG"; done
    output=$(timeout "$t" "${@:OPTIND}"); status=$?
    [[ $m == '!/'*/ ]] || exit 9
    if line=$(grep -Em1 "${m:2:-1}" <<<"$output"); then echo "${M/'%L'/$line}"; exit 1; fi
    exit $status
}
eval "${1#'* || '}"
"""


def faults(node, code, *flags):
    result = node.start("railcheck", "health", "--format=json", *flags).expect(code)
    found = json.loads(result.stdout)["faults"]
    return [f"{fault['severity']} {fault['code']} {fault['port']}" for fault in found]


def flap(cluster):
    cluster.switch.sh("""
        ip link set gpu1-eth0 down; ip link set gpu1-eth0 up
        until ip link show gpu1-eth0 | grep -q 'state UP'; do sleep 0.05; done
    """)


def test_the_inventory_shows_counters_pcie_and_firmware(node, cards):
    cards.set_port(1, {"counters/symbol_error": "7", "counters/link_downed": "N/A (no PMA)"})
    cards.set(1, {"device/current_link_width": "8"})
    inventory = ask(node, "inventory")
    card = inventory["rdma"][1]
    assert (card["firmware"], card["pcie"]) == ("28.39.1002", {"now": "5.0 x8", "best": "5.0 x16"})
    totals = card["ports"][0]["counters"]["totals"]
    assert totals["symbol_error"] == 7 and "link_downed" not in totals
    shown = node.run("railcheck", "inventory")
    assert re.search(r"mlx5_1 +PCIe 5.0 x8 of 5.0 x16 +firmware 28.39.1002 +symbol_error 7", shown)


def test_a_job_reads_no_counter(node, cards):
    serve(node, "--state-dir=state")
    node.env["RAILCHECK_COORDINATOR"] = "127.0.0.1"
    serve_job = ["--job=j", "--nnodes=2", "--probe=off", "--transport=any"]
    (node.folder / "other.json").write_text(json.dumps({"format": 1, "node": "other"}))
    other = node.start("railcheck", "env", *serve_job, "--node-rank=1", "--inventory=other.json")
    node.start("railcheck", "env", *serve_job, "--node-rank=0").wait()
    other.wait()
    stored = node.start("railcheck", "show", "j", "--export").wait().stdout
    assert "mlx5_3" in stored and "counters" not in stored and "pcie" not in stored


def test_counters_are_judged_by_their_growth_through_a_reset_and_a_wrap(node, cards):
    cards.set_port(0, {"counters/symbol_error": "60000", "counters/link_downed": "40"})
    cards.set_port(1, {"hw_counters/local_ack_timeout_err": str(2**32 - 3000)})
    cards.set_port(3, {"state": "1: DOWN", "phys_state": "3: Disabled"})
    assert "from the next run on" in node.run("railcheck", "health")
    assert faults(node, 0) == []

    cards.set_port(0, {"counters/symbol_error": "100", "counters/link_downed": "1"})
    cards.set_port(1, {"hw_counters/local_ack_timeout_err": "599"})
    cards.set_port(3, {"counters/symbol_error": "9000"})
    assert faults(node, 0) == []

    cards.set_port(0, {"counters/symbol_error": "120", "counters/link_downed": "3"})
    cards.set_port(1, {"hw_counters/local_ack_timeout_err": "600"})
    rising = ["error link-flapping mlx5_0", "error link-errors mlx5_0"]
    assert faults(node, 3) == [*rising, "warning link-errors mlx5_1"]
    assert faults(node, 0, "--exclude=mlx5_0,mlx5_1") == []

    node.sh("echo another >/run/boot; mount --bind /run/boot /proc/sys/kernel/random/boot_id")
    cards.set_port(0, {"counters/symbol_error": "500"})
    assert faults(node, 0) == []


def test_the_counters_file_may_be_damaged_or_closed_but_is_never_someone_elses(cluster, node):
    node.sh("umask 077; railcheck health")
    for _ in range(3):
        flap(cluster)
    binary = node.sh("cp $(command -v railcheck) /run/tmp/; echo /run/tmp/railcheck").strip()
    as_user = node.start("setpriv", "--reuid=65534", binary, "health").expect(3)
    assert "cannot keep the error counters" in as_user.stdout
    node.sh("truncate -s 40 /run/railcheck-counters.json")
    assert faults(node, 0) == []

    node.sh("echo mine >notes")
    refused = node.start("railcheck", "health", "--counters-file=notes").expect(2)
    assert "is not a file of railcheck's" in refused.stderr and node.sh("cat notes") == "mine\n"


def test_a_real_interface_that_flaps_makes_the_node_sick(cluster, node):
    assert faults(node, 0) == []
    for drop in range(3):
        assert faults(node, 0) == [], drop
        flap(cluster)
    assert faults(node, 3) == ["error link-flapping eth0"]


def test_the_recipes_of_a_layout_and_of_nhc_work_as_written(node, cards):
    node.sh("""
        mkdir /run/etc /run/work
        mount -t overlay etc /etc -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work
        mkdir -p /etc/railcheck
    """)
    save, example, setting = recipe("Declare a layout", "health")
    node.sh(save)
    assert "File exists" in node.start("sh", "-c", save).expect(2).stderr
    node.run("sh", "-c", 'printf %s "$0" >/etc/railcheck/config.toml', setting)
    (check,) = recipe("NHC", "health")
    node.run("bash", "-c", NHC, "nhc", check)

    cards.set_port(2, {"rate": "200 Gb/sec (2X NDR)"})
    cards.set(3, {"device/current_link_speed": "16.0 GT/s PCIe"})
    assert faults(node, 3) == ["error pcie-degraded mlx5_3", "error layout-mismatch mlx5_2"]
    failed = node.start("bash", "-c", NHC, "nhc", check).expect(1)
    assert failed.stdout == "sick: gpu1: mlx5_3 is on PCIe 4.0 x16, not 5.0 x16; and 1 more\n"

    (node.folder / "example.toml").write_text(example)
    assert "error link-down mlx5_7" in faults(node, 3, "--expect=example.toml", "--node=gpu01")


def test_an_agent_publishes_a_fault_once_however_its_counters_run(node, cards):
    node.env["RAILCHECK_COORDINATOR"] = "127.0.0.1"
    serve(node, "--state-dir=state")
    agent = node.start("railcheck", "agent").wait_for("connected")
    node.sh("until ! ip address show tentative | grep -q .; do sleep 0.1; done; sleep 2")
    published, errors = agent.output.count("the inventory changed"), iter(range(200, 10**6, 200))

    def faults_as_errors_come():
        cards.set_port(2, {"counters/symbol_error": str(next(errors))})
        return ask(node, "nodes")["faults"]

    (fault,) = wait_until(faults_as_errors_come, "the agent's next reading")
    assert (fault["port"], fault["code"]) == ("mlx5_2", "link-errors")
    for number in range(3):
        faults_as_errors_come()
        # A change that has the agent look again, and leaves the inventory as it was.
        node.sh(f"ip link set eth0 alias {number}; sleep 1.5")
    assert agent.output.count("the inventory changed") == published + 1
    assert "mlx5_2 now counts symbol_error" in node.run("railcheck", "nodes", "--since=1h")
    assert node.run("railcheck", "nodes", "--odd") == "gpu1\n"
