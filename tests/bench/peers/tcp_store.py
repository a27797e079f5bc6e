"""tcp_store.py NODES REPEATS: connected clients each put 4 KiB, and each gets one result."""

import json
import sys
import time
from datetime import timedelta

from torch.distributed import TCPStore

nodes, repeats = int(sys.argv[1]), int(sys.argv[2])
patience = timedelta(seconds=120)
server = TCPStore(
    "127.0.0.1", 29500, is_master=True, timeout=patience, wait_for_workers=False, use_libuv=True
)
clients = [TCPStore("127.0.0.1", 29500, timeout=patience) for _ in range(nodes)]
record, seconds = "x" * 4096, []
for repeat in range(repeats):
    started = time.monotonic()
    keys = [f"{repeat}/{node}" for node in range(nodes)]
    for client, key in zip(clients, keys, strict=True):
        client.set(key, record)
    assert len(server.multi_get(keys)) == nodes
    server.set(f"{repeat}/result", "x" * 1024)
    for client in clients:
        client.get(f"{repeat}/result")
    seconds.append(time.monotonic() - started)
print(json.dumps(seconds))
