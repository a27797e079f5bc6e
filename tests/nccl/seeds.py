"""Jobs made from seeds. Their rails are isolated, so any connection between two of them is bad."""

import copy
import random

from nccl.rig.machine import STORAGE, Machine

# Small ones come more often, since a rank costs time.
GPU_COUNTS = {1: 4, 2: 14, 3: 4, 4: 7, 5: 1, 6: 1, 7: 1, 8: 4}
MOST_RANKS = 9


def job(seed: int) -> list[Machine]:
    chance = random.Random(seed)
    model = _model(chance)
    if model.gpus > 1 and chance.random() < (0.7 if model.gpus > 4 else 0.3):
        model.held = _some_gpus(chance, model, chance.randint(1, min(model.gpus - 1, 3)))
        model.hides_other_gpus = chance.random() < 0.5
    most = max(2, MOST_RANKS // len(model.job_gpus))
    machines = [
        copy.deepcopy(model) for _ in range(min(most, chance.choice([2, 2, 2, 2, 3, 3, 4])))
    ]
    for _ in range(chance.choice([0, 0, 1, 1, 1, 2])):
        _spoil(chance, chance.choice(machines))
    return machines


def _model(chance: random.Random) -> Machine:
    gpus = chance.choices(list(GPU_COUNTS), list(GPU_COUNTS.values()))[0]
    model = Machine(
        gpus,
        gpus_a_switch=chance.choice([1, 1, 2]),
        is_nested=chance.random() < 0.2,
        sockets=chance.choice([1, 2, 2]),
        has_nvlink=chance.random() < 0.65,
        is_infiniband=chance.random() < 0.5,
        is_hopper=chance.random() < 0.7,
    )
    cards, ports = chance.choice([(1, 1), (1, 1), (model.gpus_a_switch, 1), (2, 1), (1, 2)])
    model.with_rails(cards, ports)
    if chance.random() < 0.25:
        model.with_storage(model.nics[0].gbps // chance.choice([1, 2]))
    settings = [
        {"NCCL_CROSS_NIC": "0"},
        {"NCCL_CROSS_NIC": "0", "NCCL_NET_DISABLE_INTRA": "1"},
        {"NCCL_CROSS_NIC": "1"},
        {"NCCL_PXN_DISABLE": "1"},
        {"NCCL_IB_MERGE_NICS": "0"},
        {"NCCL_IB_HCA": "=" + ",".join(nic.name for nic in model.nics[::2])},
        {"NCCL_IB_HCA": "^=" + model.nics[-1].name} if len(model.nics) > 1 else {},
    ]
    for _ in range(chance.choice([0, 0, 1, 1, 2])):
        model.env |= chance.choice(settings)
    return model


def _some_gpus(chance: random.Random, machine: Machine, count: int) -> list[int]:
    return sorted(chance.sample(range(machine.gpus), count))


def _spoil(chance: random.Random, machine: Machine) -> None:
    nics = [nic for nic in machine.nics if nic.rail != STORAGE]
    fault = chance.choice(["swap", "swap", "shuffle", "missing", "names", "gpus", "gpus"])
    if fault == "gpus" and machine.held is not None:
        machine.held = _some_gpus(chance, machine, len(machine.held))
    elif len(nics) < 2:
        return
    elif fault == "missing":
        machine.nics.remove(chance.choice(nics))
    elif fault == "names":
        a, b = chance.sample(nics, 2)
        a.name, b.name = b.name, a.name
    elif fault == "shuffle":
        machine.recable(chance.sample([nic.rail for nic in nics], len(nics)))
    else:
        a, b = chance.sample(nics, 2)
        a.rail, b.rail = b.rail, a.rail
