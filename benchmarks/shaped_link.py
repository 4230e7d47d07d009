#!/usr/bin/env python3
"""Shapes a loopback link to a known rate, and fails unless `tutti bench` reports that rate within 5%."""

import json
import sys
from typing import Any

from runs import MPIRUN, OVER_LOOPBACK, TUTTI, enter_own_network, output, shaping

MBIT_PER_S = 1000
LAUNCHES: dict[str, tuple[list[str], list[str]]] = {
    "mpi": ([*MPIRUN, *OVER_LOOPBACK], []),
    "gloo": ([], ["--ranks", "2"]),
}


def bench(transport: str, *flags: str) -> Any:
    launcher, ranks = LAUNCHES[transport]
    sizes = ["-b", "16M", "-e", "16M", "-n", "4", "-w", "1", "--format", "json"]
    return json.loads(output(*launcher, TUTTI, "bench", *flags, "--transport", transport, *ranks, *sizes))["results"][0]


def main() -> int:
    enter_own_network()
    output(*shaping("lo", MBIT_PER_S))
    worst = 0.0
    for transport in sys.argv[1:] or LAUNCHES:
        pair = bench(transport, "pt2pt", "--window", "1")["pair"]
        # The link is one bus, which the two ranks of an all-reduce share.
        rates_gbs = {
            "all_reduce": 2 * bench(transport, "all_reduce")["busbw_gbs"],
            "pt2pt, one way": pair["one_way_gbs"],
            "pt2pt, two ways": pair["two_way_gbs"],
        }
        for name, gbs in rates_gbs.items():
            error = gbs * 8000 / MBIT_PER_S - 1
            worst = max(worst, abs(error))
            print(f"{transport:5} {name:16} {gbs * 8000:5.0f} Mbit/s  {error:+.1%}")
    print(f"largest error on a link of {MBIT_PER_S} Mbit/s: {worst:.1%} (limit 5%)")
    return 0 if worst <= 0.05 else 1


if __name__ == "__main__":
    sys.exit(main())
