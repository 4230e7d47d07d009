#!/usr/bin/env python3
"""Checks the memory of `tutti explain` on the made-up traces of many ranks, and that its time grows with their size.

The baseline is `tutti inspect` on one rank's trace. Times are of the CPU, so that other work on the machine matters
less. The ranks' files are links to one, so that the benchmark needs little disk.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from runs import TUTTI
from trace_import import event, measured, repeated_events

MOST_MIB = 1024
STEPS = 5


def write_ranks(folder: Path, ranks: int, size: float) -> int:
    """Gives the all-reduces of a step. A file does not state its rank, so its name does."""
    events = repeated_events(ranks)
    calls = max(1, round(size / STEPS / len(events.replace("@", str(10**8)))))
    folder.mkdir()
    with (folder / "rank0.json").open("w") as out:
        out.write(f'{{"distributedInfo": {{"world_size": {ranks}}}, "traceEvents": [\n')
        for step in range(STEPS):
            first = 10**8 + step * calls
            out.write(event("user_annotation", f"ProfilerStep#{step}", 0, calls * 10_000, {}).replace("@", str(first)))
            out.writelines(events.replace("@", str(call)) for call in range(first, first + calls))
        out.write('  {"ph": "i", "name": "Record Window End"}\n]}\n')
    for rank in range(1, ranks):
        (folder / f"rank{rank}.json").symlink_to("rank0.json")
    return calls


def explained(folder: Path, ranks: int, size: float) -> tuple[float, float, float]:
    """CPU seconds, peak MiB and seconds on the clock."""
    calls = write_ranks(folder, ranks, size)
    start = time.perf_counter()
    seconds, mib, output = measured(str(TUTTI), "explain", str(folder), "--format", "json")
    found = json.loads(output)
    if len(found["workers"]) != ranks or round(found["calls"][0]["calls"]) != calls:
        sys.exit(f"wrote {ranks} ranks with {calls} calls a step, but explain found {found['calls']}")
    return seconds, mib, time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--megabytes", type=float, default=100, help="of each rank")
    arguments = parser.parse_args()
    ranks, size = arguments.ranks, arguments.megabytes * 1e6
    with tempfile.TemporaryDirectory() as scratch:
        quarter_s, _, _ = explained(Path(scratch, "quarter"), ranks, size / 4)
        whole_s, mib, clock_s = explained(Path(scratch, "whole"), ranks, size)
        one_s = min(measured(str(TUTTI), "inspect", f"{scratch}/whole/rank0.json")[0] for _ in range(3))
    print(
        f"tutti explain, {ranks} ranks of {size / 1e6:.0f} MB: {whole_s:.1f} s of CPU in {clock_s:.1f} s, {mib:.0f} MiB"
    )
    print(f"{whole_s / ranks / one_s:.2f} times as long for each rank as tutti inspect")
    print(f"4 times the size takes {whole_s / quarter_s:.1f} times as long")
    return 0 if mib < MOST_MIB and whole_s < 6 * quarter_s else 1


if __name__ == "__main__":
    sys.exit(main())
