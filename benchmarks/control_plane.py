#!/usr/bin/env python3
"""Runs the real control plane on mock ranks over loopback, and fails if start-up, a barrier or memory costs too much.

usage: control_plane.py [RANKS...]
"""

import itertools
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

from runs import TUTTI, enter_own_network

RANKS_PER_PROCESS = 128
LIMITS = {"start_cpu_s": 10, "barrier_s": 0.5, "peak_mib": 200}


def measure(ranks: int) -> bool:
    # Rank 0 and its deputy, the last, have a process each, so that what they use shows.
    bounds = sorted({0, 1, *range(0, ranks, RANKS_PER_PROCESS), ranks - 1, ranks})
    processes = [
        subprocess.Popen(
            [TUTTI.with_name("mock_ranks"), *map(str, (first, end - first, ranks, 1000))], stdout=subprocess.PIPE
        )
        for first, end in itertools.pairwise(bounds)
    ]
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit(f"the {ranks} mock ranks failed")
    each = [json.loads(output) for output in outputs]
    whole = {
        "start_cpu_s": sum(used["start_cpu_s"] for used in each),
        "barrier_s": each[0]["barrier_s"],
        "peak_mib": max(used["peak_mib"] for used in each),
    }
    print(
        f"{ranks:6} ranks: start-up {whole['start_cpu_s']:.2f} s of CPU in all "
        f"and {each[0]['start_cpu_s']:.2f} s on rank 0, "
        f"barrier {whole['barrier_s']:.3f} s, gather {each[0]['gather_s']:.3f} s, "
        f"at most {whole['peak_mib']:.0f} MiB in a process and {each[0]['peak_mib']:.0f} MiB on rank 0"
    )
    return all(whole[name] < limit for name, limit in LIMITS.items())


def main() -> int:
    enter_own_network()
    # The ports and descriptors of one machine must do for all hosts.
    Path("/proc/sys/net/ipv4/ip_local_port_range").write_text("1024 65535")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Real ranks have a core each. Here a thread that is woken must not take the core from the one that woke it.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    within = [measure(int(ranks)) for ranks in sys.argv[1:] or (1024, 16384)]
    print(f"{'within' if all(within) else 'OVER'} the limits: {LIMITS}")
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
