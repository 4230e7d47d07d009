#!/usr/bin/env python3
"""Measures what listing GPT-175B's calls costs: one rank against starting the program, and all ranks against one."""

import subprocess
import sys

from runs import TUTTI

JOB = "workload --model gpt3-175b --gpus 512 --tp 8 --pp 8 --seq-len 2048 --global-batch 1536 --sequence-parallel"


def cost(words: str) -> tuple[float, float]:
    """Seconds of CPU and peak MiB. GNU time reports the memory, since a child of Python inherits Python's peak."""
    command = ["time", "--format", "%U %S %M", str(TUTTI), *words.split()]
    report = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True).stderr
    user_s, system_s, peak_kib = map(float, report.splitlines()[-1].split())
    return user_s + system_s, peak_kib / 1024


_, start_mib = cost("--version")
one_s, one_mib = cost(f"{JOB} --format csv --show-ranks 0")
all_s, all_mib = cost(f"{JOB} --format csv --show-ranks all")
print(f"one rank: {one_s:.2f} s, {one_mib:.1f} MiB ({one_mib / start_mib:.2f} of start-up)")
print(f"all 512: {all_s:.1f} s, {all_mib:.1f} MiB ({all_mib / one_mib:.2f} of one rank)")
sys.exit(0 if one_s < 0.1 and one_mib < 30 and all_mib < 1.2 * one_mib else 1)
