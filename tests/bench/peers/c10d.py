"""c10d.py HOST NODES: one node's part in torchrun's rendezvous, timed from the gate's opening."""

import fcntl
import sys
import time

from torch.distributed.elastic.rendezvous import RendezvousParameters, registry

nodes = int(sys.argv[2])
parameters = RendezvousParameters("c10d", f"{sys.argv[1]}:29400", "bench", nodes, nodes)
print("ready", flush=True)
with open("../gate") as gate:
    fcntl.flock(gate, fcntl.LOCK_SH)
handler = registry.get_rendezvous_handler(parameters)
handler.next_rendezvous()
print(time.time(), flush=True)
# The host's store must outlast the others' last calls.
time.sleep(3)
