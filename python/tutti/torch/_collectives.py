"""The calls that a training loop makes itself."""

import operator
import warnings
from collections.abc import Iterable, Mapping
from typing import TypeVar

import torch
import torch.distributed as dist

from .. import _core
from .._errors import InputError, OverflowWarning, TuttiWarning
from . import _device, _plans
from ._record import recorded_as
from ._session import resolve, session_of

_Gradient = TypeVar("_Gradient", bound=torch.Tensor | None)


def warn_of_overflow(plan: _core.Plan, tensor: int | None) -> None:
    if tensor is not None:
        message = f"{plan.name(tensor)} overflowed fp16 and now holds inf or NaN; lower the loss scale, or use bf16"
        warnings.warn(message, OverflowWarning, stacklevel=3)


def _listed(tensors: Iterable[_Gradient]) -> list[_Gradient]:
    if isinstance(tensors, torch.Tensor):
        raise InputError("tensors: must be a list of tensors, not one tensor")
    return tensors if isinstance(tensors, list) else list(tensors)


def group_allreduce(
    tensors: Iterable[_Gradient],
    names: Iterable[str] | None = None,
    groups: _plans.Match | Iterable[_plans.Group] | None = None,
    cast: _plans.Cast = None,
    average: bool = False,
    process_group: dist.ProcessGroup | None = None,
    *,
    bucket_bytes: int = 0,
    presum: bool = False,
) -> list[_Gradient]:
    """Sums or averages tensors over the ranks, in place, and returns them. Every rank gets the same bits.

    Args:
        tensors: float32, bfloat16 or float16, on the CPU or on one GPU. None is skipped if every rank has it.
        names: one for each tensor, for `groups` and for messages.
        groups: each a substring, a compiled regular expression or a list of those. A tensor joins the first group
            that matches its name, and the last group takes the rest.
        cast: the type on the wire: one for all, a list with one for each group, or a mapping from a group's substring
            or expression. By default each tensor's own. Sums are made in float32 whatever it is.
        average: divide the sum by the number of ranks.
        process_group: by default, the world.
        bucket_bytes: the most wire bytes in a bucket, or 0 for no limit.
        presum: sum within each node before sending. It saves traffic, but the last bits then depend on placement.

    Raises:
        TransportError: the ranks' tensors differ, in which case none was changed, or a rank died or is late.
    """
    group = resolve(process_group)
    session = session_of(group)
    with session.declining():
        listed = _listed(tensors)
        named = _plans.checked_names(names, len(listed))
        rules = _plans.rules_of(groups, cast, bucket_bytes, average, presum)
        addresses = _plans.addresses_of(listed, named)
        device = _plans.device_of(listed, named)
        if device is not None:
            _device.check_rules(rules)
        plan = _plans.plan_of(_plans.shapes_of(listed), named, rules)
        of_traffic = session.reducer.warnings(plan) if device is None else []
        for message in plan.warnings() + of_traffic if listed else ():
            warnings.warn(message, TuttiWarning, stacklevel=2)
    with recorded_as("all_reduce", group, plan), session.naming_lost_ranks():
        if device is None:
            overflowed = session.reducer.run(plan, addresses, _plans.strides_of(listed))
        else:
            with torch.cuda.device(device):
                mark = _device.queue_reduction(session, group, plan, listed, device)
            overflowed = _device.overflowed_tensor(plan, mark)
    warn_of_overflow(plan, overflowed)
    return listed


def _as_known_type(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory, in a type that the reducer has a name for."""
    plain = torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()
    if plain.dtype in _plans.DTYPE_NAMES:
        return plain
    return plain.view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[plain.element_size()])


def broadcast_variables(
    variables: torch.nn.Module | Mapping[str, torch.Tensor] | Iterable[torch.Tensor],
    root: int = 0,
    process_group: dist.ProcessGroup | None = None,
) -> None:
    """Gives every rank the root's values of a module's parameters and buffers, or of any tensors, in place.

    `root` is a rank of the group. Raises TransportError, naming the tensor, if the ranks' shapes or types differ.
    """
    group = resolve(process_group)
    session = session_of(group)
    with session.declining():
        if isinstance(variables, torch.nn.Module):
            variables = dict([*variables.named_parameters(), *variables.named_buffers()])
        if not isinstance(variables, Mapping):
            variables = {f"tensor {index}": tensor for index, tensor in enumerate(_listed(variables))}
        _plans.addresses_of(list(variables.values()), list(variables))
        known = {name: _as_known_type(tensor) for name, tensor in variables.items()}
        parts = [{name: tensor for name, tensor in known.items() if tensor.is_cpu == host} for host in (False, True)]
        specs = [[(name, _plans.DTYPE_NAMES[t.dtype], tuple(t.shape)) for name, t in part.items()] for part in parts]
        on_device, on_host = (list(part.values()) for part in parts)
        device_plan, host_plan = (_core.Plan.broadcast(part, operator.index(root)) for part in specs)
    with recorded_as("broadcast", group, host_plan, root=root), session.naming_lost_ranks():
        session.reducer.run(device_plan.device_agreement(), _plans.addresses_of(on_device, None), [])
        session.reducer.run(host_plan, _plans.addresses_of(on_host, None), _plans.strides_of(on_host))
    for tensor in on_device:
        dense = tensor.contiguous()
        group.broadcast(dense.view(-1).view(torch.uint8), root).wait()
        tensor.copy_(dense)
