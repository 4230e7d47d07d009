#!/usr/bin/env python3
"""Times tutti.torch.group_allreduce against PyTorch's gloo on two ranks, turn by turn, and checks its memory.

Run it with a Python that has torch and tutti. `shaped` needs unshare, ip and tc: it makes a network namespace of its
own, whose loopback carries 1 Gbit/s, and treats each rank as a node.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from statistics import median

import torch
import torch.distributed as dist
import tutti.torch
from runs import enter_own_network, output, shaping
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors
from torch.multiprocessing.spawn import spawn

MIB = 2**20


def median_seconds(rounds: int, *ways: Callable[[], object]) -> list[float]:
    def seconds(way: Callable[[], object]) -> float:
        dist.barrier()
        start = time.perf_counter()
        way()
        slowest = torch.tensor(time.perf_counter() - start)
        dist.all_reduce(slowest, dist.ReduceOp.MAX)
        return slowest.item()

    table = [[seconds(way) for way in ways] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*table[1:], strict=True)]


def tiny() -> tuple[str, bool]:
    tensors = [torch.randn(16 + index % 100) for index in range(1000)]

    def concatenated() -> None:
        flat = _flatten_dense_tensors(tensors)
        dist.all_reduce(flat)
        torch._foreach_copy_(tensors, _unflatten_dense_tensors(flat.div_(2), tensors))

    def coalesced() -> None:
        dist.all_reduce_coalesced(tensors)
        torch._foreach_div_(tensors, 2)

    warnings.simplefilter("ignore", FutureWarning)
    ours, *theirs = median_seconds(
        200, lambda: tutti.torch.group_allreduce(tensors, average=True), concatenated, coalesced
    )
    ratio = min(theirs) / ours
    return f"1,000 tiny tensors: {ours * 1e3:.2f} ms, {ratio:.2f}x gloo's better way (least 1)", ratio >= 1


def shaped() -> tuple[str, bool]:
    tutti.torch.connect(node=str(dist.get_rank()))
    flat = torch.randn(8 * MIB)
    tensors = [part.clone() for part in flat.split(MIB // 4)]

    def in_fp32() -> None:
        dist.all_reduce(flat.div_(2))

    ours, theirs = median_seconds(5, lambda: tutti.torch.group_allreduce(tensors, cast="bf16", average=True), in_fp32)
    ratio = theirs / ours
    return f"32 MiB as bf16 at 1 Gbit/s: {ours * 1e3:.0f} ms, {ratio:.2f}x gloo in fp32 (least 1.8)", ratio >= 1.8


def large() -> tuple[str, bool]:
    tensors = [torch.ones(MIB) for _ in range(64)]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    fp32, bf16, floor = median_seconds(
        15,
        lambda: tutti.torch.group_allreduce(tensors, average=True),
        lambda: tutti.torch.group_allreduce(tensors, cast="bf16", average=True),
        lambda: [tensor.mul_(-1) for tensor in tensors],
    )
    extra = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    buckets = torch.ones(64 * MIB).split(25 * MIB // 4)

    def as_ddp() -> None:
        for pending in [dist.all_reduce(bucket.div_(2), async_op=True) for bucket in buckets]:
            pending.wait()

    ours, theirs = median_seconds(9, lambda: tutti.torch.group_allreduce(tensors, average=True), as_ddp)
    times = f"{fp32 * 1e3:.1f} ms, as bf16 {bf16 * 1e3:.1f} ms, one pass over the memory {floor * 1e3:.1f} ms"
    times += f" ({fp32 / floor:.2f}x)"
    ratio = theirs / ours
    line = f"256 MiB: {times}; {ratio:.1f}x gloo (least 4); {extra:.1f} MiB of extra memory (most 64)"
    return line, ratio >= 4 and extra < 64


CASES = {"large": large, "tiny": tiny, "shaped": shaped}


def run_rank(rank: int, store: str, case: str, verdict: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    line, passed = CASES[case]()
    if rank == 0:
        print(line, flush=True)
        if passed:
            os.mkdir(verdict)
    dist.destroy_process_group()


def passes(case: str) -> bool:
    if case == "shaped":  # It comes last, so the link stays as it is.
        output(*shaping("lo", 1000))
    with tempfile.TemporaryDirectory() as scratch:
        spawn(run_rank, args=(f"{scratch}/store", case, f"{scratch}/passed"), nprocs=2)
        return os.path.exists(f"{scratch}/passed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", choices=CASES, help="by default, all")
    chosen = parser.parse_args().case
    cases = [chosen] if chosen else list(CASES)
    if "shaped" in cases:
        enter_own_network()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    verdicts = [passes(case) for case in cases]
    sys.exit(0 if all(verdicts) else 1)
