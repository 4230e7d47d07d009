import functools
import multiprocessing
import re
import threading
import time
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import tutti
from conftest import RANKS
from torch.multiprocessing.spawn import start_processes
from torch.nn.parallel import DistributedDataParallel
from tutti.torch import (
    HookState,
    _device,
    _network,
    _plans,
    _session,
    allreduce_hook,
    broadcast_variables,
    connect,
    group_allreduce,
)

FP32, BF16, FP16 = torch.float32, torch.bfloat16, torch.float16
NAMES = ["embed.weight", "l1.bias", "l1.weight", "l10.weight", "unused", "empty", "conv.weight", "scale"]


def gradients(rank: int) -> list[torch.Tensor | None]:
    random = functools.partial(torch.randn, generator=torch.Generator().manual_seed(rank))
    matrix = random(300, 500)
    return [
        matrix.t().contiguous().t() if rank == 1 else matrix,
        random(7).to(BF16),
        random(40, 6)[:, ::2],
        random(5).to(FP16),
        None,
        torch.empty(0, 3),
        random(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        random(()),
    ]


def assert_reduced(found: list[torch.Tensor | None], wires: list[torch.dtype | None], divisor: int) -> None:
    for result, wire, *parts in zip(found, wires, *map(gradients, range(RANKS)), strict=True):
        if result is not None:
            total = functools.reduce(torch.add, [part.to(wire or result.dtype).float() for part in parts])
            assert torch.equal(
                result,
                (total / torch.tensor([float(divisor)])).to(wire or result.dtype).to(result.dtype).view_as(result),
            )


@pytest.mark.parametrize("nodes", ["abc", "aba", "aaa"])
def test_the_bits_do_not_depend_on_placement(rank: int, nodes: str) -> None:
    connect(node=nodes[rank])
    for cast in (None, FP32, BF16, FP16):
        own = gradients(rank)
        assert group_allreduce(own, cast=cast, average=cast is not None) is own
        assert_reduced(own, [cast] * len(own), RANKS if cast else 1)


def test_groups_have_their_own_wires(rank: int) -> None:
    layer = re.compile(r"^l1\.")
    groups: list[_plans.Group] = [["bias", "scale"], layer, "rest"]
    casts: list[_plans.Cast] = [[FP32, "fp16", BF16], {"bias": FP32, layer: FP16, "rest": "bfloat16"}]
    for cast in casts:
        found = group_allreduce(gradients(rank), NAMES, groups, cast, bucket_bytes=100)
        assert_reduced(found, [BF16, FP32, FP16, BF16, None, None, BF16, FP32], 1)
    for one_group in ("weight", ()):
        assert_reduced(group_allreduce(gradients(rank), NAMES, one_group), [None] * len(NAMES), 1)
    with pytest.warns(tutti.TuttiWarning, match=r"group 0 \(attention\) has no tensors"):
        group_allreduce(gradients(rank), NAMES, ["attention", ""])


def test_ranks_that_differ_are_told_which_tensor(rank: int) -> None:
    group_allreduce([torch.ones(4)], ["w"])  # So that two of them already have their plan.
    with pytest.raises(tutti.TransportError, match=r"rank 2 has w as fp32\[2, 2\] where rank 0 has w as fp32\[4\]"):
        group_allreduce([torch.ones(2, 2) if rank == 2 else torch.ones(4)], ["w"])
    with pytest.raises(tutti.TransportError, match="rank 1 has w missing"):
        group_allreduce([None if rank == 1 else torch.ones(4)], ["w"])
    with pytest.raises(tutti.InputError if rank == 1 else tutti.TransportError, match="w is sparse"):
        group_allreduce([torch.ones(4).to_sparse() if rank == 1 else torch.ones(4)], ["w"])
    assert group_allreduce([torch.ones(1)])[0].item() == RANKS


def test_bad_arguments_are_refused(rank: int) -> None:
    one = torch.ones(4)
    cases: list[tuple[str, Any, dict[str, Any]]] = [
        ("needs their names", [one], {"groups": ["a", "b"]}),
        ("there are 2 for 1", [one], {"names": ["a", "b"]}),
        ("cast torch.int8", [one], {"cast": torch.int8}),
        ("2 types for 1 groups", [one], {"cast": [BF16, FP16]}),
        ("in none of the groups", [one], {"cast": {"bias": BF16}}),
        ("tensor 0 is torch.float64", [one.double()], {}),
        ("tensor 1 is a float", [one, 1.0], {}),
        ("no memory of its own", [one.to("meta")], {}),
        ("not one tensor", one, {}),
        ("reduced twice", [one, one[1:]], {}),
        ("share memory", [one[:1].expand(3)], {}),
    ]
    for message, tensors, keywords in cases:
        with pytest.raises(tutti.InputError, match=message):
            group_allreduce(tensors, **keywords)
    assert one.tolist() == [1] * 4


def test_fp16_overflow_is_reported_on_every_rank(rank: int) -> None:
    tensors = [torch.ones(3), torch.full((3,), 1e5 * (rank == 2))]
    with pytest.warns(tutti.OverflowWarning, match="large overflowed fp16"):
        group_allreduce(tensors, ["small", "large"], cast=FP16)
    assert tensors[1].isinf().all()


@pytest.mark.parametrize("has_cpu_backend", [True, False])
def test_a_subgroup(rank: int, has_cpu_backend: bool) -> None:
    group = dist.new_group([0, 2])
    if rank == 1:
        with pytest.raises(tutti.InputError, match="member"):
            group_allreduce([], process_group=group)
        return
    with mock.patch.object(_network, "has_cpu_backend", return_value=has_cpu_backend):
        connect(group, node=str(rank))
    assert group_allreduce([torch.full((9,), float(rank))], average=True, process_group=group)[0].tolist() == [1] * 9


@pytest.mark.parametrize("apart", [True, False])
def test_a_late_rank_is_named(rank: int, apart: bool) -> None:
    group = dist.new_group([0, 1])
    if rank < 2:
        dist.barrier(group)
        connect(group, node=str(rank * apart), timeout=2)
    if rank == 0:
        with pytest.raises(tutti.RankTimeoutError, match=r"rank 1 \(on \S+\) did not take part .* within 2 s"):
            group_allreduce([torch.ones(1)], process_group=group)
    dist.barrier()


def test_the_late_rank_is_named_and_not_the_one_that_waited_for_it(rank: int) -> None:
    group = dist.new_group([0, 1, 2])
    dist.barrier()
    connect(group, node=str(rank // 2), timeout=2)
    if rank < 2:
        with pytest.raises(tutti.TransportError, match=r"^rank 2 \(on \S+\) did not take part"):
            group_allreduce([torch.ones(1)], process_group=group)
    dist.barrier()


# The others join only after a thread of rank 0 has run, which it can only do if the waiting call let go of the GIL.
def test_other_threads_run_meanwhile(rank: int) -> None:
    connect(timeout=20)

    def release_the_others() -> None:
        time.sleep(0.2)
        dist.barrier()

    thread = threading.Thread(target=release_the_others)
    thread.start()
    if rank != 0:
        thread.join()
    assert group_allreduce([torch.ones(1)])[0].item() == RANKS
    thread.join()


def test_broadcast_takes_a_module_or_any_tensors(rank: int) -> None:
    def variables(seed: int) -> tuple[torch.nn.Module, list[torch.Tensor]]:
        torch.manual_seed(seed)
        module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
        for _ in range(seed):
            module(torch.randn(2, 3))
        return module, [torch.randn(3, 2, dtype=torch.complex64).t(), torch.rand(9) > 0.5]

    connect(node="aab"[rank])
    (module, others), (root_module, root_others) = variables(rank), variables(1)
    broadcast_variables(module, root=1)
    broadcast_variables(others, root=1)
    torch.testing.assert_close(module.state_dict(), root_module.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(others, root_others, rtol=0, atol=0)


def test_the_path_for_gpus_gives_the_same_bits_on_the_host(rank: int) -> None:
    group = _session.resolve(None)

    def reduce(tensors: list[torch.Tensor | None], wire: torch.dtype) -> int | None:
        plan = _plans.plan_of(_plans.shapes_of(tensors), None, _plans.rules_of(None, wire, 0, True, False))
        mark = _device.queue_reduction(_session.session_of(group), group, plan, tensors, torch.device("cpu"))
        return _device.overflowed_tensor(plan, mark)

    for wire in (FP32, BF16, FP16):
        own = gradients(rank)
        assert reduce(own, wire) is None
        assert_reduced(own, [wire] * len(own), RANKS)
    assert reduce([torch.ones(5), torch.full((5,), 1e5 * (rank == 1))], FP16) == 1


def warn_of_traffic_on_seven_ranks(rank: int, store: str) -> None:
    dist.init_process_group("gloo", store, rank=rank, world_size=7)
    model = DistributedDataParallel(torch.nn.Linear(2, 2))
    model.register_comm_hook(HookState(model), allreduce_hook)
    for reduce in (lambda: group_allreduce([torch.ones(3)]), lambda: model(torch.ones(2)).sum().backward()):
        connect(node="small" if rank == 0 else "large")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", tutti.TuttiWarning)
            group_allreduce([torch.ones(3)], presum=True)
            assert not caught
            reduce()
            reduce()
        assert [(each.category, "presum" in str(each.message)) for each in caught] == [(tutti.TuttiWarning, True)]
    dist.destroy_process_group()


def test_traffic_over_twice_a_rings_is_warned_of_once(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    multiprocessing.set_forkserver_preload(["torch", "torch._dynamo"])  # Which the ranks then need not import.
    store = (tmp_path / "store").as_uri()
    start_processes(warn_of_traffic_on_seven_ranks, (store,), 7, start_method="forkserver")
