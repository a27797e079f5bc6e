"""meet_once.py NODES RANK: meets at n1's port 29500, as the most brittle launcher would.

A caller tries again while it is refused. A connection that is taken and then closed ends it.
"""

import socket
import sys
import time

nodes, rank = map(int, sys.argv[1:])
if rank == 0:
    server = socket.create_server(("", 29500))
    callers = []
    while len(callers) < nodes - 1:
        caller, _ = server.accept()
        if caller.recv(1):
            callers.append(caller)
    for caller in callers:
        caller.send(b"!")
else:
    for _ in range(1200):
        try:
            head = socket.create_connection(("n1", 29500))
            break
        except ConnectionRefusedError:
            time.sleep(0.1)
    head.send(b"?")
    sys.exit(head.recv(1) != b"!")
