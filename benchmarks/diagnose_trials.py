#!/usr/bin/env python3
"""Runs `tutti diagnose` on a small switched network, healthy and with one rank harmed from outside.

Each rank has a network namespace and a shaped link to a bridge. A trial is right if the suspects are exactly the
harmed rank, or nobody, and the exit status says the same. Fails unless 19 in 20 of each kind are right.
"""

import argparse
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runs import TUTTI, enter_own_network, output, shaping

RANKS = 4
MBIT_PER_S, THROTTLED_MBIT_PER_S = 1000, 400
STOPPED_S, RUNNING_S = 0.010, 0.010
KINDS = ["healthy", "slowed", "throttled"]


def inside(holder: int) -> list[str]:
    return ["nsenter", "--target", str(holder), "--net"]


def set_rate(holders: list[int], rank: int, mbit_per_s: int) -> None:
    output(*shaping(f"port{rank}", mbit_per_s))
    output(*inside(holders[rank]), *shaping("nic", mbit_per_s))


@contextmanager
def switched_network() -> Iterator[list[int]]:
    """Gives, for each rank, a process that holds its namespace."""
    command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(RANKS)]
    try:
        output(*shlex.split("ip link add switch up type bridge"))
        holders = [process.pid for process in processes]
        for rank, process in enumerate(processes):
            assert process.stdout is not None
            process.stdout.readline()
            output(*f"ip link add port{rank} up master switch type veth peer nic netns {process.pid}".split())
            for change in ("link set lo up", "link set nic up", f"address add 10.0.0.{rank + 1}/24 dev nic"):
                output(*inside(process.pid), "ip", *change.split())
            set_rate(holders, rank, MBIT_PER_S)
        yield holders
    finally:
        for process in processes:
            process.communicate()


def diagnose(holders: list[int], port: int, slowed: int | None) -> tuple[Any, int]:
    command = [
        str(TUTTI),
        "diagnose",
        "--transport",
        "gloo",
        "--compute-seconds",
        "0.06",
        "--link-bytes",
        "1M",
        "--timeout",
        "20",
        "--format",
        "json",
    ]
    world = {**os.environ, "WORLD_SIZE": str(RANKS), "MASTER_ADDR": "10.0.0.1", "MASTER_PORT": str(port)}
    ranks = [
        subprocess.Popen(
            inside(holder) + command, env={**world, "RANK": str(rank), "LOCAL_RANK": str(rank)}, stdout=subprocess.PIPE
        )
        for rank, holder in enumerate(holders)
    ]
    while slowed is not None and ranks[slowed].poll() is None:
        ranks[slowed].send_signal(signal.SIGSTOP)
        try:
            time.sleep(STOPPED_S)
        finally:
            ranks[slowed].send_signal(signal.SIGCONT)
        time.sleep(RUNNING_S)
    reports = [rank.communicate()[0] for rank in ranks]
    return json.loads(reports[0]), ranks[0].returncode


def is_right(holders: list[int], kind: str, victim: int, port: int) -> bool:
    if kind == "throttled":
        set_rate(holders, victim, THROTTLED_MBIT_PER_S)
    report, status = diagnose(holders, port, victim if kind == "slowed" else None)
    found = ([suspect["rank"] for suspect in report["suspects"]], status)
    set_rate(holders, victim, MBIT_PER_S)
    wanted = ([], 0) if kind == "healthy" else ([victim], 1)
    if found != wanted:
        print(f"  {kind}: suspects and status were {found}, not {wanted}, after {report['passes']} passes")
        for part, key in (("devices", "matmul_gflops"), ("devices", "memory_gbs"), ("links", "gbs")):
            print(f"    {key}:", *(f"{item[key]:.3g}" for item in report[part]), flush=True)
    return found == wanted


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=KINDS, action="append")
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    enter_own_network()
    victims = random.Random(1)
    ports = iter(range(20000, 30000, 10))
    passed = True
    with switched_network() as holders:
        for kind in arguments.kind or KINDS:
            start = time.monotonic()
            right = sum(is_right(holders, kind, victims.randrange(RANKS), next(ports)) for _ in range(arguments.trials))
            each_s = (time.monotonic() - start) / arguments.trials
            print(f"{kind}: right in {right} of {arguments.trials} trials, {each_s:.1f} s each", flush=True)
            passed = passed and 20 * right >= 19 * arguments.trials
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
