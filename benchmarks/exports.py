#!/usr/bin/env python3
"""Writes one job in each format of workloads on 512 and on 4,096 ranks, reads it back, and compares the costs.

Eight times the ranks may take at most twelve times the CPU time, the memory and the bytes.
"""

import shlex
import sys
import tempfile
from pathlib import Path

from runs import TUTTI
from trace_import import measured

JOB = shlex.split(
    "--layers 2 --hidden 64 --ffn 64 --heads 4 --vocab 128 --seq-len 16 --experts 8 --top-k 2 "
    "--tp 2 --pp 2 --ep 4 --sequence-parallel --zero-stage 1"
)
FEW, MANY = 512, 4096
MOST_RATIO = 12
COLUMNS = ("write s", "write MiB", "file MiB", "read s", "read MiB")


def costs(form: str, ranks: int) -> list[float]:
    # On a disk, creating thousands of files takes ten times as long as tutti's own work, and varies threefold.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = str(Path(folder) / "export")
        written = measured(str(TUTTI), "workload", *JOB, "--gpus", str(ranks), "--to", form, "--output", path)
        size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
        read = measured(str(TUTTI), "workload", path, "--check")
    return [*written[:2], size / 2**20, *read[:2]]


def main() -> int:
    worst = 0.0
    for form in ("chakra", "param", "aicb", "simai", "tutti"):
        few, many = costs(form, FEW), costs(form, MANY)
        ratios = [after / before for before, after in zip(few, many, strict=True)]
        cells = [f"{name} {value:.2f} (x{ratio:.1f})" for name, value, ratio in zip(COLUMNS, many, ratios, strict=True)]
        print(f"{form} on {MANY} ranks: {', '.join(cells)}", flush=True)
        worst = max(worst, *ratios)
    return 0 if worst <= MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
