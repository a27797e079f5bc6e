"""A 4 MiB all-reduce over Gloo, as a rank of torchrun or srun."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
size = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])

dist.init_process_group("gloo", rank=rank, world_size=size, timeout=timedelta(minutes=5))
numbers = torch.full((1 << 20,), float(rank + 1))
dist.all_reduce(numbers)
# In one write, since ranks share a stream.
os.write(1, f"sum {int(numbers.min())} to {int(numbers.max())}\n".encode())
dist.destroy_process_group()
