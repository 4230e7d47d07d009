import csv
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import tutti
from conftest import RANKS
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformer import loss_of, make_model
from tutti.torch import HookState, Recording, allreduce_hook, group_allreduce, record


def ops_of(recording: Recording, rank: int) -> list[dict[str, Any]]:
    return list(recording.workload["blocks"][rank]["ops"])


def outline(recording: Recording, rank: int) -> list[str]:
    return [op["op"] + ("@" + str(op["slot"]) if "slot" in op else "") for op in ops_of(recording, rank)]


def check_ddp_recording(model: DistributedDataParallel, rank: int, hooked: bool) -> list[str]:
    """Records and checks the third step. Returns the kinds of its operations."""
    if hooked:
        model.register_comm_hook(HookState(model), allreduce_hook)
    for step in range(2):
        loss_of(model, rank, step).backward()
    with record() as recording:
        loss_of(model, rank, 2).backward()
    ops = ops_of(recording, rank)
    assert sum(op["in_elems"] for op in ops if op["op"] == "all_reduce") == sum(p.numel() for p in model.parameters())
    kinds = [op["op"] for op in ops]
    assert "matmul" in kinds[kinds.index("all_reduce") : kinds.index("wait")]
    assert kinds.count("attention") == 4
    return kinds


def test_each_kind_of_call_is_listed_by_tutti(rank: int, tmp_path: Path) -> None:
    pair = dist.new_group([0, 2])
    path = tmp_path / "step.json"
    four = torch.ones(4)
    with record(path, compute=False):
        dist.all_reduce(four)
        dist.broadcast(four.long(), 1)
        dist.all_gather([torch.empty(4) for _ in range(RANKS)], four)
        dist.gather(four, [torch.empty(4) for _ in range(RANKS)] if rank == 0 else None)
        dist.scatter(four, [torch.ones(4)] * RANKS if rank == 1 else None, 1)
        dist.all_to_all_single(torch.empty(3 * (rank + 1), 2), torch.ones(6, 2), [rank + 1] * RANKS, [1, 2, 3])
        functional.wait_tensor(functional.all_reduce(four.bfloat16(), "sum", init_device_mesh("cpu", (RANKS,))))
        if rank != 1:
            dist.send(four, 2, pair) if rank == 0 else dist.recv(four, 0, pair)
        group_allreduce([four, torch.ones(3)], cast=torch.float16)
        dist.barrier()
    if rank != 0:
        return
    words = [sys.executable, "-m", "tutti", "workload", str(path), "--check", "--show-ranks", "2", "--format", "csv"]
    rows = csv.DictReader(subprocess.check_output(words, text=True).splitlines())
    assert [[row[key] for key in ("op", "group", "dtype", "in_elems", "out_elems")] for row in rows][:-1] == [
        ["all_reduce", "0 1 2", "fp32", "4", "4"],
        ["broadcast", "0 1 2", "int64", "4", "4"],
        ["all_gather", "0 1 2", "fp32", "4", "12"],
        ["gather", "0 1 2", "fp32", "4", "0"],
        ["scatter", "0 1 2", "fp32", "0", "4"],
        ["all_to_all", "0 1 2", "fp32", "12", "18"],
        ["all_reduce", "0 1 2", "bf16", "4", "4"],
        ["recv", "0 2", "fp32", "0", "4"],
        ["all_reduce", "0 1 2", "fp16", "7", "7"],
    ]


def test_overlap_and_batches_are_kept(rank: int) -> None:
    sent, received, left, right = torch.ones(4), torch.empty(4), torch.ones(2, 3), torch.ones(3, 5)
    ring = [dist.P2POp(dist.isend, sent, (rank + 1) % RANKS), dist.P2POp(dist.irecv, received, (rank - 1) % RANKS)]
    with record() as recording:
        work = dist.all_reduce(sent, async_op=True)
        left @ right
        assert work is not None
        work.wait()
        for work in dist.batch_isend_irecv(ring):
            work.wait()
    assert outline(recording, rank) == ["all_reduce@0", "matmul", "wait@0", "send@0", "recv@0", "wait@0"]
    assert ops_of(recording, rank)[1] == {"op": "matmul", "m": 2, "n": 5, "k": 3, "batch": 1, "dtype": "fp32"}
    assert ops_of(recording, rank)[3]["batch_continues"]


@pytest.mark.parametrize("hooked", [False, True])
def test_ddp_sends_each_gradient_once_beside_the_backward_pass(rank: int, hooked: bool) -> None:
    kinds = check_ddp_recording(DistributedDataParallel(make_model(), bucket_cap_mb=0.02), rank, hooked)
    assert kinds.count("wait") == kinds.count("all_reduce") > 1


def test_fsdp_gathers_twice_and_scatters_once(rank: int) -> None:
    mesh = init_device_mesh("cpu", (RANKS,))
    model = torch.nn.Sequential(torch.nn.Linear(6, 6, bias=False), torch.nn.Linear(6, 6, bias=False))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    with record() as recording:
        model(torch.ones(2, 6)).sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    calls = sorted((op["op"], op["in_elems"], op["out_elems"]) for op in ops_of(recording, rank) if "group" in op)
    assert calls.pop(4)[0] == "all_reduce", calls  # Of the norm, whose size depends on PyTorch's version.
    assert calls == [("all_gather", 12, 36)] * 4 + [("reduce_scatter", 36, 12)] * 2, calls
    with pytest.raises(tutti.InputError, match="to_local"):
        group_allreduce([parameter.grad for parameter in model.parameters()])


def test_a_step_that_fails_writes_nothing(rank: int, tmp_path: Path) -> None:
    plain_wait = dist.Work.wait
    with pytest.raises(ZeroDivisionError), record(tmp_path / "step.json"):
        _ = rank / 0
    assert not list(tmp_path.iterdir())
    assert dist.Work.wait == plain_wait


def test_arithmetic_without_a_known_shape_is_warned_of(rank: int) -> None:
    @torch.library.custom_op("tests::packed_attention", mutates_args=())
    def packed_attention(tokens: torch.Tensor) -> torch.Tensor:
        return tokens.clone()

    square, batch = torch.ones(4, 4), torch.ones(2, 4, 4)
    with pytest.warns(tutti.TuttiWarning, match="understates them: addbmm, packed_attention$"), record():
        packed_attention(torch.addbmm(square @ square, batch, batch))
