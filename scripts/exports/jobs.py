"""Seeded jobs, and the files that tutti writes for them."""

import os
import random
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

TUTTI = Path(os.environ.get("TUTTI", Path(__file__).parents[2] / "build/bin/tutti")).resolve()
PLAN_EVERY = 5
MOST_MISSES = 2000

# Of each row, one entry is drawn. A row of features is mostly passed over.
Rows = Sequence[Sequence[str]]


@dataclass(frozen=True)
class Case:
    command: str
    load: Callable[[], object]  # Raises what the framework raises.


@dataclass(frozen=True)
class Export:
    command: str
    text: str
    gpus: int


def exported(command: str) -> str | None:
    """Nothing if tutti refuses the job, or warns that the framework would."""
    done = subprocess.run([TUTTI, *shlex.split(command)], capture_output=True, text=True, timeout=600, check=False)
    if done.returncode not in (0, 1, 2):
        sys.exit(f"tutti {command} ended with status {done.returncode}")
    header = [line for line in done.stdout.splitlines() if line.startswith("# Warning:")]
    warned = any(" refuses " in line or "the script is for" in line for line in header)
    # A plan must not end in such a warning, so its file is checked all the same.
    return None if done.returncode != 0 or (warned and not command.startswith("plan")) else done.stdout


def exports(rng: random.Random, form: str, jobs: Rows, layouts: Rows, features: Rows) -> Iterator[Export]:
    """Plans' winners, and between them jobs with a layout that is drawn too."""
    found = misses = 0
    while misses < MOST_MISSES:
        gpus = rng.choice([8, 16, 32, 64])
        plans = found % PLAN_EVERY == 0
        words = ["plan --top 3 --cluster " + rng.choice(["h100", "h200", "b200", "gb200"]) if plans else "workload"]
        words += [rng.choice(row) for row in (jobs if plans else [*jobs, *layouts])]
        words += [rng.choice(row) for row in rng.sample(features, rng.randint(0, 4))]
        words.append(f"--gpus {gpus} --global-batch {gpus * rng.choice([2, 4])} --seq-len 4096 --to {form}")
        command = " ".join(word for word in words if word)
        text = exported(command)
        if text is None:
            misses += 1
        else:
            found, misses = found + 1, 0
            yield Export(command, text, gpus)


def pretend_ranks(ranks: int, rank: int = 0) -> None:
    """Makes this process one of so many, on PyTorch's fake process group."""
    distributed = import_module("torch.distributed")
    if distributed.is_initialized():
        distributed.destroy_process_group()
    store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
    distributed.init_process_group("fake", store=store, rank=rank, world_size=ranks)
