import pytest

from harness.cards import Cards


@pytest.fixture
def node(cluster):
    node = cluster.add_host("gpu1")
    node.attach(cluster.add_network("lan"), "eth0", "10.1.0.1/24")
    return node


@pytest.fixture
def cards(node):
    return Cards(node, 4)
