#!/usr/bin/env python3
"""Times tutti.torch.group_allreduce against PyTorch's gloo between hosts of two ranks each, turn by turn.

The hosts are network namespaces on shaped links. It fails unless `presum` beats gloo with the same type on the wire.
Run it with a Python that has torch and tutti.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import tutti.torch
from reducer import MIB, median_seconds

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from hosts import ETHERNET, Cluster

MBIT_PER_S = 1000
ELEMENTS = 8 * MIB


def run_rank() -> int:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    ranks = dist.get_world_size()
    flat = torch.full((ELEMENTS,), 2.0 * dist.get_rank())
    tensors = [part.clone() for part in flat.split(MIB // 4)]
    average = partial(tutti.torch.group_allreduce, tensors, average=True)
    ways: dict[str, Callable[[], object]] = {
        "gloo": lambda: dist.all_reduce(flat.div_(ranks)),
        "presum": partial(average, presum=True),
        "default": average,
        "presum as bf16": partial(average, presum=True, cast="bf16"),
    }
    times = dict(zip(ways, median_seconds(5, *ways.values()), strict=True))
    if not torch.cat(tensors).eq(ranks - 1).all():
        sys.exit("the average is wrong")
    if dist.get_rank() == 0:
        each = ", ".join(f"{way} {time * 1e3:.0f} ms ({times['gloo'] / time:.2f}x)" for way, time in times.items())
        print(f"{flat.nbytes // MIB} MiB on {ranks // 2} hosts at {MBIT_PER_S} Mbit/s: {each}")
    dist.destroy_process_group()
    return 0 if times["presum"] < times["gloo"] else 1


def passes(hosts: int) -> bool:
    with Cluster(hosts) as cluster:
        for host in cluster.hosts:
            host.shape(MBIT_PER_S)
        ranks = cluster.start_ranks([sys.executable, __file__, "--rank"], env={"GLOO_SOCKET_IFNAME": ETHERNET})
        statuses = [rank.wait(300) for rank in ranks]
        print(ranks[0].stdout, end="", flush=True)
        if any(statuses):
            print(*(rank.stderr for rank in ranks), sep="", end="", file=sys.stderr)
        return not any(statuses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", nargs="*", type=int, default=[2, 4], help="by default, 2 and 4")
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    sys.exit(run_rank() if options.rank else 0 if all(list(map(passes, options.hosts))) else 1)
