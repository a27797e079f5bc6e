import pytest

from harness.service import save_nodes


@pytest.fixture
def box(cluster):
    """A host with only loopback, three saved nodes, and clients that call its default port."""
    box = cluster.add_host("box")
    save_nodes(box, 3)
    box.env["RAILCHECK_COORDINATOR"] = "127.0.0.1"
    return box
