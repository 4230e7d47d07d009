#!/usr/bin/env python3
"""Times `tutti sweep status` on 1,000 and 10,000 queued runs, and fails unless it is linear and asks Slurm once."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runs import TUTTI

JOB = "--model llama-3-8b --cluster h100 --gpus 8 --seq-len 4096 --global-batch 8 --top 1 --template replay"
SIZES = (1_000, 10_000)
ROUNDS = 5
# In place of Slurm, which lists every task that was submitted as pending.
STAND_INS = {
    "scontrol": "echo 'MaxArraySize = 1001'",
    "squeue": "cat queue",
    "sbatch": """for word; do case $word in --job-name=*) name=${word#*=};; --array=*) last=${word#*=0-};; esac; done
seq -f "$name|%g|$$|PENDING|Priority" 0 "$last" >>queue; echo $$""",
}


def tutti(folder: Path, line: str) -> str:
    variables = os.environ | {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.check_output([str(TUTTI), "sweep", *line.split()], cwd=folder, env=variables, text=True)


def measure(folder: Path, runs: int) -> tuple[float, float]:
    """The least seconds of a status, and its calls to Slurm."""
    for name, text in STAND_INS.items():
        (folder / name).write_text(f"#!/bin/bash\necho {name} >>calls\n{text}\n")
        (folder / name).chmod(0o755)
    tutti(folder, f"create runs {JOB}")
    [first] = folder.glob("runs/001-*")
    for number in range(2, runs + 1):
        shutil.copytree(first, first.with_name(f"{number:03}-copy"), copy_function=os.link)
    tutti(folder, "submit runs")
    (folder / "calls").write_text("")
    seconds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        listing = tutti(folder, "status runs")
        seconds.append(time.perf_counter() - start)
        if not listing.endswith(f"\n{runs:,} pending.\n"):
            sys.exit(f"status ends with: {listing[-200:]}")
    return min(seconds), len((folder / "calls").read_text().split()) / ROUNDS


def main() -> int:
    each_s, calls = [], []
    for runs in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            seconds, made = measure(Path(scratch), runs)
        each_s.append(seconds / runs)
        calls.append(made)
        print(f"{runs:6,} runs: {seconds:.3f} s, {1e6 * seconds / runs:.0f} us a run, {made:g} call to Slurm")
    growth = each_s[1] / each_s[0]
    print(f"A run costs {growth:.2f} times as much in the larger sweep; at most 2 is allowed.")
    return 0 if growth <= 2 and calls == [1, 1] else 1


if __name__ == "__main__":
    sys.exit(main())
