#!/usr/bin/env python3
"""Times `tutti inspect` on a made-up profiler trace against a baseline, and checks its memory and growth.

The baseline is another build of tutti, or else Python's json.load, which needs about five times the trace's size in
memory. Times are of the CPU, so that other work on the machine matters less.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from runs import TUTTI

MOST_MIB = 100
ROUNDS = 3
GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64"
OPERATORS_PER_CALL = 20
LOAD = "import json, os, sys; trace = json.load(open(sys.argv[1])); os._exit(0)"  # Freeing is not timed.


def event(category: str, name: str, start_us: int, duration_us: float, args: dict[str, object]) -> str:
    """Laid out as PyTorch writes it. `@` stands for the digits that tell one repetition from the next."""
    head = f'"ph": "X", "cat": "{category}", "name": "{name}", "pid": 4321, "tid": 7'
    times = f'"ts": @{start_us:04}.125, "dur": {duration_us}'
    arguments = re.sub(r'"(@\d+)"', r"\1", json.dumps(args)[1:-1])
    return f'  {{\n    {head},\n    {times},\n    "args": {{\n      {arguments}\n    }}\n  }},\n'


def repeated_events(ranks: int = 8) -> str:
    """Some operators with their launches and kernels, then an all-reduce in its four events."""
    shapes: dict[str, object] = {"Input type": ["c10::BFloat16"] * 2, "Input Dims": [[8192, 4096], [4096, 4096]]}
    launch: dict[str, object] = {"External id": "@1", "device": 0, "stream": 7, "correlation": 9, "grid": [132, 1, 1]}
    text = ""
    for start in range(0, 400 * OPERATORS_PER_CALL, 400):
        text += event("cpu_op", "aten::mm", start, 30.5, {"External id": "@1", **shapes})
        joined: dict[str, object] = {"External id": "@1", "correlation": f"@{start:04}"}
        text += event("cuda_runtime", "cudaLaunchKernel", start + 10, 6.25, joined | {"cbid": 211})
        text += event("kernel", GEMM, start + 40, 350, launch | joined)
    call: dict[str, object] = {"External id": "@2", "Collective name": "allreduce", "dtype": "BFloat16"}
    call |= {"In msg nelems": 2**25, "Out msg nelems": 2**25, "Group size": ranks, "Process Group Name": "0"}
    call |= {"Process Group Ranks": str(list(range(ranks))), "In split size": "[]", "Out split size": "[]"}
    text += event("cpu_op", "c10d::allreduce_", 9000, 90, {"External id": "@1"})
    text += event("cpu_op", "record_param_comms", 9010, 70, call)
    text += event("user_annotation", "nccl:all_reduce", 9020, 40, {"External id": "@1"})
    return text + event("kernel", "ncclDevKernel_AllReduce_Sum_bf16_RING_LL", 9100, 800, launch | call)


def write_trace(path: Path, size: float) -> int:
    """Gives the number of all-reduces."""
    events = repeated_events()
    calls = 0
    with path.open("w") as out:
        written = out.write('{"distributedInfo": {"rank": 0, "world_size": 8}, "traceEvents": [\n')
        while written < size:
            calls += 1
            written += out.write(events.replace("@", str(100_000_000 + calls)))
        out.write('  {"ph": "i", "name": "Record Window End"}\n]}\n')
    return calls


def measured(*command: str) -> tuple[float, float, bytes]:
    """CPU seconds, peak MiB and output."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output


def inspected(program: Path, path: Path, calls: int) -> tuple[float, float]:
    seconds, mib, output = measured(str(program), "inspect", str(path), "--format", "json")
    found = json.loads(output)
    if found["calls"] != {"all_reduce": calls} or not found["runnable"]:
        sys.exit(f"wrote {calls} all-reduces, but {program} found {found}")
    return seconds, mib


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--baseline", type=Path, help="another tutti, such as the last release's")
    arguments = parser.parse_args()
    size = arguments.megabytes * 1e6
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trace.json"
        calls = write_trace(path, size / 4)
        quarter_s, _ = min(inspected(TUTTI, path, calls) for _ in range(ROUNDS))
        calls = write_trace(path, size)
        for _ in range(ROUNDS):
            ours.append(inspected(TUTTI, path, calls))
            if arguments.baseline:
                theirs.append(inspected(arguments.baseline, path, calls))
        baseline_s, baseline_mib = min(theirs) if theirs else measured(sys.executable, "-c", LOAD, str(path))[:2]
    whole_s, mib = min(ours)
    print(f"tutti inspect, {size / 1e6:.0f} MB, {calls} calls: {whole_s:.2f} s, {mib:.0f} MiB")
    print(f"{arguments.baseline or 'json.load'}: {baseline_s:.2f} s, {baseline_mib:.0f} MiB")
    print(f"{baseline_s / whole_s:.2f} times as fast; 4 times the size takes {whole_s / quarter_s:.1f} times as long")
    return 0 if whole_s <= baseline_s and mib < MOST_MIB and whole_s < 6 * quarter_s else 1


if __name__ == "__main__":
    sys.exit(main())
