"""The reducer, its DDP hook and the recorder on CUDA tensors, over NCCL. One GPU is enough."""

import functools
import os

import pytest
import torch
import torch.distributed as dist
import tutti
from conftest import RANKS
from test_allreduce import BF16, FP16, FP32, assert_reduced, gradients
from test_ddp import losses
from test_record import check_ddp_recording, ops_of
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformer import make_model
from tutti.torch import HookState, allreduce_hook, group_allreduce, record

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@functools.cache
def nccl_group(rank: int) -> dist.ProcessGroup:
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    if torch.cuda.device_count() < RANKS:
        os.environ["NCCL_HOSTID"] = f"host-{rank}"  # NCCL lets ranks share a GPU only if it takes them for two hosts.
    torch.cuda.set_device(rank % torch.cuda.device_count())
    group: dist.ProcessGroup = dist.new_group(backend="nccl")
    return group


def ddp_on_gpu(rank: int) -> DistributedDataParallel:
    group = nccl_group(rank)
    return DistributedDataParallel(make_model().cuda(), process_group=group, bucket_cap_mb=0.02)


@pytest.mark.parametrize("wire", [FP32, BF16, FP16])
def test_the_kernels_give_the_bits_of_the_cpu(rank: int, wire: torch.dtype) -> None:
    group = nccl_group(rank)
    own = [None if tensor is None else tensor.cuda() for tensor in gradients(rank)]
    group_allreduce(own, cast=wire, average=True, process_group=group)
    assert_reduced([None if tensor is None else tensor.cpu() for tensor in own], [wire] * len(own), RANKS)


def test_an_overflow_is_warned_of_on_every_rank(rank: int) -> None:
    group = nccl_group(rank)
    tensors = [torch.ones(5).cuda(), torch.full((5,), 1e5 * (rank == 1)).cuda()]
    with pytest.warns(tutti.TuttiWarning, match="large"):
        group_allreduce(tensors, ["small", "large"], cast=FP16, process_group=group)


def test_training_follows_stock_ddp(rank: int) -> None:
    stock, hooked = ddp_on_gpu(rank), ddp_on_gpu(rank)
    hooked.register_comm_hook(HookState(hooked), allreduce_hook)
    expected, found = losses(stock, rank), losses(hooked, rank)
    assert expected[-1] < expected[0] / 10
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("hooked", [False, True])
def test_a_step_is_recorded(rank: int, hooked: bool) -> None:
    check_ddp_recording(ddp_on_gpu(rank), rank, hooked)


def test_fsdp_reduces_beside_the_backward_pass(rank: int) -> None:
    mesh = DeviceMesh.from_group(nccl_group(rank), "cuda")
    model = torch.nn.Sequential(*(torch.nn.Linear(96, 96, bias=False) for _ in range(3))).cuda()
    for module in (*model, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=False)
    model(torch.ones(2, 96).cuda()).sum().backward()
    with record() as recording:
        model(torch.ones(2, 96).cuda()).sum().backward()
    ops = ops_of(recording, rank)
    first = next(index for index, op in enumerate(ops) if op["op"] == "reduce_scatter")
    assert "slot" in ops[first], ops
    after = [op["op"] for op in ops[first + 1 :] if op["op"] == "matmul" or op.get("slot") == ops[first]["slot"]]
    assert after[0] == "matmul", ops
