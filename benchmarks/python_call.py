"""What a call of predict costs from Python, beside the same call in C++. Fails at 1.2 times.

usage: PYTHONPATH=build/python .cache/python/bin/python benchmarks/python_call.py
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import tutti

BASELINE = Path(tutti.__file__).parent / "bin" / "benchmark_library_call"
CALLS, BATCHES, ROUNDS, LIMIT = 10, 30, 20, 1.2
JOBS: dict[str, dict[str, Any]] = {
    "GPT-2 on one GPU": {"model": "gpt2", "seq_len": 1024},
    "Llama-3-8B under FSDP2 on 64": {"model": "llama-3-8b", "framework": "fsdp2", "gpus": 64, "seq_len": 8192},
    "Llama-3-70B on 512": {
        "model": "llama-3-70b",
        "gpus": 512,
        "tp": 8,
        "pp": 4,
        "seq_len": 8192,
        "global_batch": 1024,
    },
}


def python_seconds(job: dict[str, Any]) -> float:
    times = []
    for _ in range(BATCHES):
        start = time.process_time()
        for _ in range(CALLS):
            tutti.predict(**job)
        times.append(time.process_time() - start)
    return min(times) / CALLS


def cpp_seconds(job: dict[str, Any]) -> float:
    return float(subprocess.check_output([BASELINE, json.dumps(job), str(BATCHES), str(CALLS)]))


def main() -> int:
    ratios = []
    for name, keywords in JOBS.items():
        job = keywords | {"cluster": "h100"}
        # The least of alternating rounds leaves out what else the machine does.
        rounds = [(python_seconds(job), cpp_seconds(job)) for _ in range(ROUNDS)]
        python_s, cpp_s = (min(times) for times in zip(*rounds, strict=True))
        ratios.append(python_s / cpp_s)
        print(f"{name}: {python_s * 1e6:.0f} us from Python, {cpp_s * 1e6:.0f} us in C++, {ratios[-1]:.2f} times")
    return int(max(ratios) >= LIMIT)


if __name__ == "__main__":
    sys.exit(main())
