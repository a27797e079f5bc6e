"""The HTML pages, in real Chromium. Screenshots are left in each test's temporary folder."""

import ipaddress
import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

from harness.workloads import ROOT

MARKUP = "<img/src=x/onerror=alert(1)></title><script>alert(2)</script>\"'&amp;"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page with the network cut off, and checks that it needs none and fits its window."""

    def show(html, width=1280):
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.set_content(html)
        page.screenshot(path=tmp_path / f"{width}.png", full_page=True)
        assert not requests
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    return show


def roce_nodes(count):
    """Sound nodes with four isolated rails, after the first node of a scenario."""
    first = json.loads((ROOT / "tests/scenarios/roce-isolated-rails.json").read_text())["nodes"][0]
    del first["routes"]
    text = json.dumps(first).replace("/24", "/16")

    def node(number):
        def own(match):
            return str(ipaddress.ip_address(f"{match[1]}.0.0") + number)

        numbered = re.sub(r"\b(10\.\d+)\.\d+\.\d+", own, text)
        return json.loads(numbered) | {"node": f"gpu{number:04}"}

    return [node(number) for number in range(1, count + 1)]


def plant_faults(down, slow, crossed):
    down["rdma"][0]["ports"][0]["state"] = "down"
    slow["rdma"][1]["ports"][0]["rate_gbps"] = 100
    one, other = crossed["rdma"][2:]
    one["ports"], other["ports"] = other["ports"], one["ports"]


def plan(railcheck, nodes, *flags, code=0):
    command = [railcheck, "plan", "--format=html", *flags, "-"]
    done = subprocess.run(
        command, input=json.dumps(nodes), capture_output=True, text=True, timeout=120
    )
    assert done.returncode == code, done.stderr
    return done.stdout


def marked(page, node):
    """Each faulty cell of a node's row, by its column, as a reader without colour sees it."""
    cells = page.locator(".map tbody tr", has=page.get_by_role("rowheader", name=node, exact=True))
    texts = enumerate(cells.locator("td:not(.note)").all_inner_texts())
    return {column: text for column, text in texts if text[0] in "✕▼⇄!"}


@pytest.mark.parametrize("count", [4, 4000])
@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--min-rails=4"], 3)])
def test_down_slow_and_crossed_ports_stand_out(railcheck, show, count, flags, code):
    nodes = roce_nodes(count)
    down, slow, crossed = faulty = [nodes[count * quarter // 4 - 1] for quarter in (1, 2, 3)]
    plant_faults(*faulty)
    page = show(plan(railcheck, nodes, *flags, code=code))

    assert page.inner_text("h1").startswith(f"{'refused' if code else 'agreed'} {count} nodes")
    assert marked(page, down["node"]) == {0: "✕ down"}
    assert marked(page, slow["node"]) == {1: "▼ 100"}
    assert marked(page, crossed["node"]) == {2: "⇄ crossed", 3: "⇄ crossed"}
    assert page.locator(".map tbody tr").count() == 4
    assert page.locator(".squares i:not(.sound)").all_inner_texts() == (
        ["✕", "▼", "⇄"] if count > 4 else []
    )
    assert page.evaluate("document.documentElement.scrollHeight") < 2200


def test_the_map_in_the_docs_shows_each_kind_of_fault(railcheck, show, tmp_path):
    """To renew docs/rail-map.png, copy it from this test's folder."""
    nodes = roce_nodes(6)
    plant_faults(nodes[1], nodes[3], nodes[4])
    page = show(plan(railcheck, nodes), width=680)
    page.locator("#map").screenshot(path=tmp_path / "rail-map.png")
    assert [len(marked(page, node["node"])) for node in nodes] == [0, 1, 0, 1, 2, 0]


def test_a_page_fits_a_phone(railcheck, show):
    nodes = roce_nodes(64)
    plant_faults(*nodes[:3])
    assert show(plan(railcheck, nodes), width=390).locator(".squares i").count() == 64


def test_names_from_nodes_stay_text(railcheck, show):
    nodes = roce_nodes(20)
    plant_faults(*nodes[:3])
    name = MARKUP.replace("=", "")  # A node's name cannot hold one.
    nodes[0]["node"] = name
    for node in nodes:
        node["rdma"][1]["name"] = MARKUP
    page = show(plan(railcheck, nodes))

    assert page.locator("img, script").count() == 0
    assert marked(page, name) == {0: "✕ down"}
    assert MARKUP in page.inner_text(".map thead")
    assert page.get_attribute(".squares .down", "title") == name


def test_the_coordinators_page_leads_to_a_jobs_verdict(start, browser, tmp_path):
    nodes = roce_nodes(4)
    nodes[1]["rdma"][0]["ports"][0]["state"] = "down"
    flags = ["--listen=127.0.0.1:0", "--http=0", f"--state-dir={tmp_path}/state"]
    log = start("coordinator", *flags).wait_for("listening on").output
    url = re.search(r"pages at (\S+)", log)[1]
    address = "--coordinator=" + re.search(r"listening on (\S+)", log)[1]
    for node in nodes:
        file = tmp_path / f"{node['node']}.json"
        file.write_text(json.dumps(node))
        start("agent", address, f"--inventory={file}").wait_for("connected")
    start("check", "gpu[0001-0004]", "--job=a&b=<i>", address).expect(0)

    page = browser.new_page()
    page.goto(url)
    page.screenshot(path=tmp_path / "fleet.png", full_page=True)
    assert page.inner_text("h1") == "4 nodes, 1 odd"
    assert marked(page, "gpu0002") == {0: "✕ down"}
    page.get_by_role("link", name="a&b=<i>").click()
    page.wait_for_url("**/job?*")
    assert page.inner_text("h1").startswith("agreed 4 nodes on RoCE, 3 x")


def measured(nodes, gbps):
    """Makes an export of the nodes, as if each rail had been measured. `gbps` gives what a node's
    port on a rail carries. Rail `None` is the control network."""

    def end(at, rail):
        node = nodes[at % len(nodes)]
        if rail is None:
            address = node["interfaces"][1]["addresses"][0].split("/")[0]
            own = {"tcp": {"interface": "eth0", "address": address, "mtu": 1500}}
        else:
            device = node["rdma"][rail]
            gid = {"gid_index": 3, "gid": device["ports"][0]["gids"][3]["gid"]}
            port = {"port": 1, "link": "roce", "lid": 0, "pkey_index": 0, "mtu": 4096}
            own = {"rdma": {"device": device["name"], **port, **gid}}
        return {"node": node["node"], "endpoint": own}

    def probe(at, step, rail):
        return {"probe": {"ends": [end(at, rail), end(at + step, rail)]}, "seen": ["passed"] * 2}

    def stream(at, step, rail):
        rate = min(gbps(at, rail), gbps((at + step) % len(nodes), rail))
        made = {"gbps": rate, "peak_gbps": rate, "is_network_bound": True, "packets": 0, "lost": 0}
        result = probe(at, step, rail) | {"measured": [{"made": made}, None]}
        result["probe"]["loads"] = [{"stream": {"millis": 500}}, None]
        return result

    ports = [(at, rail) for at in range(len(nodes)) for rail in (None, 0, 1, 2, 3)]
    passes = [[probe(at, 1, rail) for at, rail in ports]]
    passes += [[stream(at, step, rail) for at, rail in ports] for step in (1, 3)]
    return [nodes[0] | {"replay": {"policy": {"probe": "bandwidth"}, "probes": passes}}, *nodes[1:]]


@pytest.mark.parametrize(("count", "width"), [(8, 1280), (1024, 1280), (1024, 390)])
def test_the_heat_map_shows_a_slow_port_and_a_lagging_rack(railcheck, show, count, width):
    slow, rack = count * 5 // 8, range(count // 8, count // 8 + max(count // 32, 1))

    def gbps(at, rail):
        if rail is None:
            return 9.4
        return 19 if (at, rail) == (slow, 1) else 160 if at in rack and rail == 3 else 195 - at % 5

    nodes = roce_nodes(count)
    name = nodes[slow]["node"]
    page = show(plan(railcheck, measured(nodes, gbps)), width)

    assert f"{name} has a slow or lossy RDMA link" in page.inner_text("article.warning")
    rows = page.locator(".heat tbody tr")
    assert rows.count() == min(count, 16)
    assert page.locator(".heat .heat4").all_inner_texts() == ["▼ 19.0 / 19.0"]
    cells = rows.filter(has_text=name).locator("td")
    assert cells.nth(2).get_attribute("title") == f"{name} mlx5_1: 19.0 / 19.0"
    colours = cells.evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")
    assert [colour != colours[0] for colour in colours] == [False, False, True, False, False]
    if count > 16:
        panels = page.locator(".panels figure")
        assert [panel.locator("i").count() for panel in panels.all()] == [count] * 5
        assert page.get_attribute(".panels .heat4", "title").startswith(name)
        # The rack is not slow enough for its two neighbours to be tried with other partners.
        assert panels.nth(4).locator(".heat1").count() == len(rack) + 2
        assert page.locator(".panels i:not(.heat0)").count() == len(rack) + 3
