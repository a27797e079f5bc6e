"""hasty_gloo.py HEAD RANK: an all-reduce of two ranks, which soon gives up on a broken network."""

import os
import sys
import traceback
from datetime import timedelta

import torch
import torch.distributed as dist

head, rank = sys.argv[1], int(sys.argv[2])
# It returns when both have come, so the short timeout covers only the network.
store = dist.TCPStore(head, 29500, world_size=2, is_master=rank == 0)
try:
    group = dist.ProcessGroupGloo(store, rank, 2, timedelta(seconds=5))
    group.allreduce([torch.ones(1 << 20)]).wait()
except RuntimeError:
    traceback.print_exc()
    # Gloo's threads sometimes abort a Python that shuts down around them.
    os._exit(1)
