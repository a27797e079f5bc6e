"""Finding the libraries that a command would load: real ones, and small stand-ins built here."""

import re
import shutil
import subprocess
import sys

import pytest

from harness import downloads
from harness.verdicts import inventory
from harness.workloads import build_mpi_sum

PYTHON = f"python3.{sys.version_info.minor}"


@pytest.fixture
def host(cluster):
    return cluster.add_host("n1")


def libraries(host, *command, **env):
    context = inventory(host, *command, env=env)["context"]
    return {name: it for name, it in context.items() if isinstance(it, dict) and name != "env"}


def build(path, *flags, text="", main=""):
    """A library or, given `main`, a program, that holds `text`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = [] if main else ["-shared", f"-Wl,-soname,{path.name}"]
    command = ["gcc", *kind, "-o", path, "-xc", "-", "-xnone", "-Wl,--no-as-needed", *flags]
    source = f'const char text[] = "{text}"; {main}'
    subprocess.run(command, input=source, text=True, check=True, timeout=60)
    return path


def fake_nccl(folder, version):
    number = f"int version(void) {{ return {version.replace('.', '')}; }}"
    return build(
        folder / "libnccl.so.2", text=f'NCCL version {version}+cuda"; {number} char *_ = "'
    )


@pytest.fixture
def venv(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    return tmp_path / "venv"


@pytest.fixture
def site(venv):
    return venv / "lib" / PYTHON / "site-packages"


@pytest.mark.parametrize("version", downloads.NCCL_VERSIONS)
def test_real_nccl_is_known_by_its_wheel_and_outside_it_by_its_bytes(host, venv, version):
    real = downloads.nccl(version)
    by_wheel = libraries(host, venv / "bin/python", PYTHONPATH=real.parents[3])
    assert by_wheel == {"nccl": {"version": version, "path": str(real)}}
    host.sh(f"touch libnccl.so.2; mount --bind {real} libnccl.so.2")
    assert libraries(host, "true", LD_LIBRARY_PATH=host.folder)["nccl"]["version"] == version


@pytest.mark.parametrize("tag", ["--disable-new-dtags", "--enable-new-dtags"])
@pytest.mark.parametrize("variable", ["UNRELATED", "LD_LIBRARY_PATH", "LD_PRELOAD"])
def test_the_copy_found_is_the_one_that_the_loader_loads(host, tmp_path, tag, variable):
    own, other = fake_nccl(tmp_path / "own", "2.20.1"), fake_nccl(tmp_path / "other", "2.20.2")
    main = 'int version(), printf(const char *, ...); int main() { printf("%d", version()); }'
    program = build(tmp_path / "bin/job", own, f"-Wl,{tag},-rpath,$ORIGIN/../own", main=main)
    env = {variable: other if variable == "LD_PRELOAD" else other.parent}
    found = libraries(host, "nice", "-n", "1", program, **env)["nccl"]["version"]
    assert found.replace(".", "") == host.run(program, env=env)


def test_the_loaders_cache_counts_for_python_but_not_for_a_script(host, tmp_path, venv):
    fake_nccl(tmp_path / "system", "2.18.5")
    host.sh(
        f"ldconfig -X -C ld.so.cache {tmp_path}/system; mount --bind ld.so.cache /etc/ld.so.cache"
    )
    assert libraries(host, venv / "bin/python")["nccl"]["version"] == "2.18.5"
    assert libraries(host, "sh", "train.sh") == {}


def test_pytorch_decides_which_nccl_loads(host, tmp_path, venv, site):
    wheel = fake_nccl(site / "nvidia/nccl/lib", "2.27.7")
    module = fake_nccl(tmp_path / "module", "2.18.5").parent
    torchrun = venv / "bin/torchrun"
    torchrun.write_text(f"#!{venv}/bin/python\n")
    torchrun.chmod(0o755)
    torch = site / "torch/lib/libtorch_cuda.so"

    build(torch, wheel, "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../../nvidia/nccl/lib")
    assert libraries(host, torchrun, LD_LIBRARY_PATH=module)["nccl"]["version"] == "2.27.7"
    in_use = {"PATH": f"{venv}/bin:{host.env['PATH']}"}
    assert libraries(host, "sh", "train.sh", **in_use)["nccl"]["version"] == "2.27.7"
    assert libraries(host, torchrun, LD_PRELOAD=module / wheel.name)["nccl"]["version"] == "2.18.5"

    build(torch)
    assert libraries(host, torchrun, LD_LIBRARY_PATH=module) == {}


def test_nccls_plugin_and_config_files(host, tmp_path):
    folder = fake_nccl(tmp_path / "lib", "2.30.7").parent
    build(folder / "libnccl-net.so", text="IBext_v8")
    build(folder / "libnccl-net-ofi.so", text="AWS Libfabric")

    def nccl(**env):
        return libraries(host, "true", LD_LIBRARY_PATH=folder, **env)["nccl"]

    assert nccl()["plugin"] == "IBext"
    (host.folder / ".nccl.conf").write_text("NCCL_NET_PLUGIN=ofi\nNCCL_DEBUG=INFO\n")
    assert (nccl()["plugin"], nccl()["conf"]) == ("Libfabric", {"NCCL_NET_PLUGIN": "ofi"})
    assert "plugin" not in nccl(NCCL_NET_PLUGIN="none")
    (host.folder / "job.conf").write_text("NCCL_IB_DISABLE=1\n")
    assert nccl(NCCL_CONF_FILE="job.conf")["conf"] == {"NCCL_IB_DISABLE": "1"}


def test_rccl_has_its_own_names(host, tmp_path):
    library = build(tmp_path / "lib/librccl.so.1", text="RCCL version : 2.30.4-HEAD")
    (host.folder / ".rccl.conf").write_text("NCCL_IB_HCA=bnxt_re\n")
    assert libraries(host, "true", LD_LIBRARY_PATH=library.parent)["nccl"] == {
        "version": "2.30.4",
        "path": str(library),
        "rccl": True,
        "conf": {"NCCL_IB_HCA": "bnxt_re"},
    }


def test_what_is_installed_but_not_used_is_not_found(host, venv, site):
    build(site / "nvidia/nvshmem/lib/libnvshmem_host.so.3")
    (site / "nvidia_nvshmem_cu12-3.4.5.dist-info").mkdir()
    assert {"ucx", "openmpi", "libfabric"} <= set(libraries(host))
    assert libraries(host, venv / "bin/python", "train.py") == {}
    assert list(libraries(host, venv / "bin/python", UCX_NET_DEVICES="lo")) == ["ucx"]
    (site / "deep_ep").mkdir()
    assert libraries(host, venv / "bin/python") == {"nvshmem": {"version": "3.4.5"}}


def test_real_open_mpi_agrees_with_ompi_info(host, tmp_path):
    program = build_mpi_sum("mpicc.openmpi", tmp_path)
    listing = host.run("ompi_info", "--parsable")
    components = set(re.findall(r"^mca:(pml|btl|mtl):(\w+):", listing, re.MULTILINE))
    found = libraries(host, program)
    assert f"ompi:version:full:{found['openmpi']['version']}\n" in listing
    assert {tuple(name.split("/")) for name in found["openmpi"]["components"]} <= components
    assert "pml/ucx" in found["openmpi"]["components"]
    assert (found["openmpi"]["conf"]["OMPI_MCA_pml"], list(found)) == ("^ucx", ["openmpi"])
    assert "ucx" in libraries(host, program, OMPI_MCA_pml="ucx")


def test_real_ucx_agrees_with_ucx_info(host, tmp_path):
    (host.folder / "ucx.conf").write_text("UCX_TLS=tcp,self\n")
    found = libraries(host, build_mpi_sum("mpicc.mpich", tmp_path))
    assert list(found) == ["ucx"]
    ucx = found["ucx"]
    assert host.run("ucx_info", "-v").splitlines()[0].endswith(f" {ucx['version']}")
    assert set(ucx["transports"]) == set(
        re.findall(r"Transport: (\w+)", host.run("ucx_info", "-d"))
    )
    assert (ucx["verbs"], ucx["conf"]) == (True, {"UCX_TLS": "tcp,self"})


def test_a_ucx_without_its_verbs_module_and_with_a_tool_that_hangs(host, tmp_path):
    (tmp_path / "ucx/lib").mkdir(parents=True)
    shutil.copy(libraries(host)["ucx"]["path"], tmp_path / "ucx/lib/libucp.so.0")
    build(tmp_path / "ucx/bin/ucx_info", main="int pause(); int main() { pause(); }")
    found = inventory(host, "true", env={"LD_LIBRARY_PATH": tmp_path / "ucx/lib", "UCX_TLS": "rc"})
    assert (found["context"]["ucx"]["verbs"], found["context"]["ucx"]["transports"]) == (False, [])
    assert found["gaps"] == [
        {"what": f"{tmp_path}/ucx/bin/ucx_info -d", "why": "no answer within 2s"}
    ]
    assert "ucx_info" not in host.sh("cat /proc/[0-9]*/comm")


def test_real_libfabric_agrees_with_fi_info(host):
    libfabric = libraries(host, "fi_pingpong", FI_PROVIDER="udp")["libfabric"]
    assert f"libfabric: {libfabric['version']}\n" in host.run("fi_info", "--version")
    assert {"tcp", "udp"} <= set(libfabric["providers"])


def test_intel_mpi_is_told_from_mpich_and_brings_ucx(host, tmp_path):
    def program(text):
        mpi = build(tmp_path / "lib/libmpi.so.12", text=text)
        return build(tmp_path / "job", mpi, f"-Wl,-rpath,{mpi.parent}", main="int main() {}")

    assert libraries(host, program("MPICH")) == {}
    found = libraries(host, program(r"Intel(R) MPI Library %s\0002021.19.2"))
    assert found["intelmpi"] == {"version": "2021.19.2"}
    assert "tcp" in found["ucx"]["transports"]


@pytest.mark.parametrize(("flags", "rdma"), [(["-lrdmacm"], True), ([], False)])
def test_byteps_has_rdma_if_it_links_it(host, venv, site, flags, rdma):
    build(site / "byteps/server/c_lib.cpython-311-x86_64-linux-gnu.so", *flags)
    assert libraries(host, venv / "bin/python", DMLC_ROLE="server") == {"byteps": {"rdma": rdma}}


def test_only_network_variables_are_published(host):
    env = {"NCCL_IB_HCA": "", "NCCL_DEBUG": "INFO", "HF_TOKEN": "secret"}
    assert inventory(host, "true", env=env)["context"]["env"] == {"NCCL_IB_HCA": ""}


def test_the_hosts_libraries_are_not_taken_for_a_containers(host, tmp_path):
    runtime = build(tmp_path / "apptainer", main="int main() {}")
    found = inventory(host, runtime, "exec", "image.sif", "ucx_perftest")
    assert "ucx" not in found["context"]
    assert "in a container" in found["gaps"][0]["why"]
