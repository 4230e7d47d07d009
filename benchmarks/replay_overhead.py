#!/usr/bin/env python3
"""Times `tutti replay` beside a bare MPI loop over the same calls, turn by turn, and fails if it is 10% slower."""

import csv
import json
import shlex
import sys
import tempfile
from pathlib import Path
from statistics import median

from runs import MPIRUN, OVER_SHARED_MEMORY, TUTTI, output

ROUNDS = 7
# In fp32, which MPI can add by itself.
JOB = shlex.split("--layers 8 --heads 8 --vocab 1024 --global-batch 2 --gpus 2 --tp 2 --sequence-parallel --dtype fp32")
SHAPES = {
    "32 KiB messages": (shlex.split("--hidden 128 --ffn 256 --seq-len 64"), 300),
    "1 MiB messages": (shlex.split("--hidden 512 --ffn 1024 --seq-len 512"), 10),
}


def write_calls(job: list[str], path: Path) -> int:
    rows = csv.DictReader(output(TUTTI, "workload", *job, "--show-ranks", 0, "--format", "csv").splitlines())
    lines = ["{op} {dtype} {in_elems} {out_elems}".format(**row) for row in rows if row["phase"] == "step"]
    path.write_text("\n".join(lines))
    return len(lines)


def ratio(job: list[str], bare: Path, calls: Path, steps: int) -> float:
    ranks = [*MPIRUN, *OVER_SHARED_MEMORY]
    ours = output(*ranks, TUTTI, "replay", *job, "--transport", "mpi", "--steps", steps, "--format", "json")
    return float(json.loads(ours)["step_time_s"]) / float(output(*ranks, bare, calls, steps))


def main() -> int:
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        bare, calls = Path(scratch, "bare_replay"), Path(scratch, "calls.txt")
        output("mpicxx", "-O2", "-DOMPI_SKIP_MPICXX", Path(__file__).with_name("bare_replay.cpp"), "-o", bare)
        for name, (shape, steps) in SHAPES.items():
            count = write_calls(JOB + shape, calls)
            ratios.append(median(ratio(JOB + shape, bare, calls, steps) for _ in range(ROUNDS)))
            print(f"{name}, {count} calls a step: replay / bare MPI = {ratios[-1]:.2f} (limit 1.10)")
    return 0 if max(ratios) <= 1.10 else 1


if __name__ == "__main__":
    sys.exit(main())
