"""c10d.py HOST PID...: times torchrun's rendezvous among the hosts in which these processes live.

PyTorch is imported once, and each node is a fork that enters its host.
"""

import ctypes
import multiprocessing
import sys
import time

from torch.distributed.elastic.rendezvous import RendezvousParameters, registry

PATIENCE = 100
head, *pids = sys.argv[1:]
forks = multiprocessing.get_context("fork")
together, finished = forks.Barrier(len(pids) + 1, timeout=PATIENCE), forks.Queue()


def node(pid: str) -> None:
    for kind in ("net", "uts", "mnt"):
        with open(f"/proc/{pid}/ns/{kind}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    parameters = RendezvousParameters("c10d", f"{head}:29400", "bench", len(pids), len(pids))
    together.wait()
    handler = registry.get_rendezvous_handler(parameters)
    handler.next_rendezvous()
    finished.put(time.time())
    # The host's store must outlast the others' last calls.
    together.wait()


for pid in pids:
    forks.Process(target=node, args=[pid], daemon=True).start()
together.wait()
began = time.time()
print(max(finished.get(timeout=PATIENCE) for _ in pids) - began)
