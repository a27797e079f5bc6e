"""A 4 MiB all-reduce over Gloo, by a Lightning Trainer on two nodes, or under `fabric run`."""

import os

import lightning
import torch
import torch.distributed as dist


def all_reduce() -> None:
    numbers = torch.full((1 << 20,), float(dist.get_rank() + 1))
    dist.all_reduce(numbers)
    os.write(1, f"sum {int(numbers.min())} to {int(numbers.max())}\n".encode())


class Model(lightning.LightningModule):
    def predict_step(self, batch: object) -> None:
        all_reduce()


if "LT_CLI_USED" in os.environ:
    lightning.Fabric()
    all_reduce()
else:
    trainer = lightning.Trainer(devices=1, num_nodes=2, logger=False, enable_progress_bar=False)
    trainer.predict(Model(), [0])
