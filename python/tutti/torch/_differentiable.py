"""An all-gather and a reduce-scatter that autograd goes through. Each is the other's gradient."""

import hashlib
import operator
from typing import Any

import torch
import torch.distributed as dist

from .._errors import InputError, TransportError
from ._record import unrecorded
from ._session import resolve

# PyTorch 2.13 renamed these.
_all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def _apply(function: Any, *arguments: object) -> torch.Tensor:
    result: torch.Tensor = function.apply(*arguments)
    return result


class _AllGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, dim: int, group: dist.ProcessGroup, shared_loss: bool) -> torch.Tensor:
        ctx.dim, ctx.group, ctx.shared_loss = dim, group, shared_loss
        slices = tensor.new_empty((group.size(), *tensor.shape))
        _all_gather_single(slices.view(-1), tensor.contiguous().view(-1), group)
        return torch.cat(slices.unbind(), dim) if dim > 0 else slices.flatten(0, 1).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inverse = _OwnSlice if ctx.shared_loss else _ReduceScatter
        return _apply(inverse, gradients[0], ctx.dim, ctx.group), None, None, None


def _slices(tensor: torch.Tensor, dim: int, ranks: int) -> torch.Tensor:
    """A view with one slice for each rank along a new first dimension."""
    return torch.unflatten(tensor, dim, (ranks, tensor.size(dim) // ranks)).movedim(dim, 0)


class _ReduceScatter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, dim: int, group: dist.ProcessGroup) -> torch.Tensor:
        ctx.dim, ctx.group = dim, group
        slices = _slices(tensor, dim, group.size()).contiguous()
        own = tensor.new_empty(slices.shape[1:])
        _reduce_scatter_single(own.view(-1), slices.view(-1), group=group)
        return own

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return _apply(_AllGather, gradients[0], ctx.dim, ctx.group, False), None, None


class _OwnSlice(torch.autograd.Function):
    """Of a tensor that is the same on all ranks."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, dim: int, group: dist.ProcessGroup) -> torch.Tensor:
        ctx.dim, ctx.group = dim, group
        return _slices(tensor, dim, group.size())[group.rank()].clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return _apply(_AllGather, gradients[0], ctx.dim, ctx.group, True), None, None


def _dimension(tensor: object, dim: Any, parts: int) -> int:
    """`dim` counted from the front. Its size must divide into so many parts."""
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        raise InputError(f"tensor: must be a dense tensor, not {getattr(tensor, 'layout', type(tensor).__name__)}")
    shape = tuple(tensor.shape)
    if not hasattr(dim, "__index__") or not -tensor.dim() <= dim < tensor.dim():
        raise InputError(f"dim {dim!r}: must be a dimension of the tensor, whose shape is {shape}")
    if shape[dim] % parts != 0:
        raise InputError(f"dim {dim} of shape {shape}: its size, {shape[dim]}, does not divide among {parts} ranks")
    return operator.index(dim) % tensor.dim()


def _require_same(call: str, group: dist.ProcessGroup) -> None:
    """Every rank sends eight bytes whatever its call is, and the texts travel only if those differ."""
    digest = int.from_bytes(hashlib.blake2b(call.encode(), digest_size=8).digest(), "little", signed=True)
    device = "cpu" if "cpu:" in dist.get_backend_config(group) else "cuda"
    with unrecorded():
        digests = torch.empty(group.size(), dtype=torch.int64, device=device)
        _all_gather_single(digests, torch.tensor([digest], device=device), group)
        if set(digests.tolist()) == {digest}:
            return
        calls = [""] * group.size()
        dist.all_gather_object(calls, call, group)
    ranks = dist.get_process_group_ranks(group)
    listed = "; ".join(f"rank {ranks[calls.index(each)]}: {each}" for each in dict.fromkeys(calls))
    raise TransportError(f"the ranks' calls differ: {listed}")


def _agreed_dimension(
    name: str, tensor: torch.Tensor, dim: int, parts: int, group: dist.ProcessGroup, check: bool
) -> int:
    try:
        dim = _dimension(tensor, dim, parts)
    except InputError as error:
        if check:
            _require_same(f"{name}, refused ({error})", group)
        raise
    if check:
        # A rank without a gradient would leave the others waiting in backward.
        gradient = "with" if tensor.requires_grad and torch.is_grad_enabled() else "without"
        described = f"{tensor.dtype} {tuple(tensor.shape)} on {tensor.device.type}"
        _require_same(f"{name} of {described} along dim {dim}, {gradient} a gradient", group)
    return dim


def all_gather(
    tensor: torch.Tensor,
    dim: int = 0,
    process_group: dist.ProcessGroup | None = None,
    *,
    shared_loss: bool = False,
    check: bool = True,
) -> torch.Tensor:
    """Joins the ranks' tensors along `dim`, in the group's order. Its gradient is `reduce_scatter`.

    Args:
        process_group: by default, the world.
        shared_loss: all ranks go on to compute the same loss from the result. The gradient is then this rank's slice
            alone, since the sum would count that loss once for each rank.
        check: first compare the ranks' calls, which takes a small all-gather that the host waits for.

    Raises:
        InputError: on every rank, if they all made the same mistake.
        TransportError: on every rank, if their calls differ.
    """
    group = resolve(process_group)
    name = "all_gather for a shared loss" if shared_loss else "all_gather"
    dim = _agreed_dimension(name, tensor, dim, 1, group, check)
    return _apply(_AllGather, tensor, dim, group, shared_loss)


def reduce_scatter(
    tensor: torch.Tensor, dim: int = 0, process_group: dist.ProcessGroup | None = None, *, check: bool = True
) -> torch.Tensor:
    """Sums the ranks' tensors, and gives this rank's slice of the sum along `dim`. Its gradient is `all_gather`.

    The size of `dim` must divide among the ranks. The other arguments and the errors are those of `all_gather`.
    """
    group = resolve(process_group)
    dim = _agreed_dimension("reduce_scatter", tensor, dim, group.size(), group, check)
    return _apply(_ReduceScatter, tensor, dim, group)
