"""Reduces tensors on a GPU: tutti's kernels pack and sum, and the process group moves the bytes."""

import torch
import torch.distributed as dist

from .. import _core
from .._errors import InputError
from ._plans import Rules, Tensors, addresses_of, strides_of
from ._session import Session


def check_rules(rules: Rules) -> None:
    if rules.presum:
        raise InputError("presum: is only for tensors on the CPU")


def queue_reduction(
    session: Session, group: dist.ProcessGroup, plan: _core.Plan, tensors: Tensors, device: torch.device
) -> torch.Tensor | None:
    """Queues all of it on the current stream. If fp16 is used, gives the mark that `overflowed_tensor` reads.

    With the CPU as `device`, the kernels' threads run on the host, which tests this path where there is no GPU.
    """
    session.reducer.run(plan.device_agreement(), addresses_of(tensors, None), strides_of(tensors))
    dense = [None if tensor is None else tensor.detach().contiguous() for tensor in tensors]
    ranks = group.size()
    scratch = torch.empty(plan.device_scratch_bytes(ranks), dtype=torch.uint8, device=device)
    mark = torch.full((1,), _core.no_overflow_mark, dtype=torch.int64, device=device)

    def all_to_all(source: int, target: int, share: int) -> None:
        whole = share * ranks
        dist.all_to_all_single(scratch.narrow(0, target, whole), scratch.narrow(0, source, whole), group=group)

    def all_gather(source: int, target: int, share: int) -> None:
        group._allgather_base(scratch.narrow(0, target, share * ranks), scratch.narrow(0, source, share)).wait()

    on_host = device.type == "cpu"
    stream = 0 if on_host else torch.cuda.current_stream(device).cuda_stream
    memory = scratch.data_ptr(), mark.data_ptr()
    plan.queue_on_device(
        addresses_of(dense, None), on_host, stream, group.rank(), ranks, *memory, all_to_all, all_gather
    )
    for tensor, copy in zip(tensors, dense, strict=True):
        if tensor is not None and copy is not None and not tensor.is_contiguous():
            tensor.detach().copy_(copy)
    if not plan.rounds_to_fp16():
        return None
    dist.all_reduce(mark, dist.ReduceOp.MIN, group)
    return mark


def overflowed_tensor(plan: _core.Plan, mark: torch.Tensor | None) -> int | None:
    """With a mark, this waits for the device."""
    return None if mark is None else plan.tensor_at_mark(int(mark.item()))
