"""Starts the ranks of PyTorch and of tutti alike: one process on each of two cores."""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from settings import RANKS, Setting

TIMEOUT_S = 120
Process = subprocess.Popen[str]


def cores() -> list[int]:
    """Two that are not two threads of one core, whichever way Linux numbers them."""
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < RANKS:
        sys.exit(f"the proof needs {RANKS} cores, and has {len(allowed)}")
    return [allowed[0], allowed[-1]]


def environment() -> dict[str, str]:
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None or importlib.util.find_spec("transformers") is None:
        sys.exit(f"{sys.executable} lacks PyTorch or Transformers: pip install torch transformers")
    return {
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "TORCH_CPP_LOG_LEVEL": "ERROR",
        "TUTTI_BLAS": str(Path(torch.origin).parent / "lib/libtorch_cpu.so"),
        # Freed memory stays with the process, as it does in PyTorch's allocator for GPUs.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**32),
    }


@contextmanager
def started(port: int, *command: object) -> Iterator[list[Process]]:
    """A rank's messages go to this script's standard error."""
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(RANKS)}
    processes = [
        subprocess.Popen(
            ["taskset", "--cpu-list", str(core), *map(str, command)],
            env=os.environ | rendezvous | {"RANK": str(rank), "LOCAL_WORLD_SIZE": str(RANKS)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank, core in enumerate(cores())
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def output_of_ranks(*command: object) -> str:
    with started(29600, *command) as processes:
        outputs = [process.communicate(timeout=TIMEOUT_S)[0] for process in processes]
        if any(process.returncode != 0 for process in processes):
            sys.exit(f"failed: {' '.join(map(str, command))}")
        return outputs[0]


class Trainers:
    """The ranks of train.py, which stay for all settings because PyTorch is slow to load."""

    def __init__(self, processes: list[Process]) -> None:
        self.processes = processes

    def step_times(self, setting: Setting, warmups: int, steps: int) -> list[float]:
        order = json.dumps({"setting": asdict(setting), "warmups": warmups, "steps": steps})
        for process in self.processes:
            print(order, file=process.stdin, flush=True)
        return [float(seconds) for seconds in json.loads(self.answer())]

    def answer(self) -> str:
        """The first rank's next line, once every rank has written one."""
        answers = [process.stdout.readline() if process.stdout else "" for process in self.processes]
        if not all(answers):
            sys.exit("a rank of the training failed")
        return answers[0]
