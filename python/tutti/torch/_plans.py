"""Turns a call's arguments into a plan, once, and its tensors into addresses."""

import functools
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch

from .. import _core
from .._errors import InputError

Match: TypeAlias = str | re.Pattern[str]
Group: TypeAlias = Match | Sequence[Match]
Wire: TypeAlias = torch.dtype | str | None
Cast: TypeAlias = Wire | Sequence[Wire] | Mapping[Match, Wire]
Tensors: TypeAlias = Sequence[torch.Tensor | None]
Shapes: TypeAlias = tuple[tuple[torch.dtype, torch.Size] | None, ...]

DTYPE_NAMES = {
    torch.float64: "fp64",
    torch.float32: "fp32",
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
    torch.float8_e4m3fn: "fp8",
    torch.int64: "int64",
    torch.int32: "int32",
    torch.int16: "int16",
    torch.int8: "int8",
    torch.uint8: "uint8",
    torch.bool: "bool",
}
_WIRE_TYPES = (torch.float32, torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class Rules:
    """How gradients are grouped and sent."""

    groups: tuple[tuple[Match, ...], ...]
    wires: tuple[str | None, ...]
    bucket_bytes: int
    average: bool
    presum: bool


def _matches_of(group: Group) -> tuple[Match, ...]:
    matches = tuple(group) if isinstance(group, Iterable) and not isinstance(group, str) else (group,)
    if not all(isinstance(match, str | re.Pattern) for match in matches):
        raise InputError(f"groups: {group!r} is not a substring, a compiled regular expression or a list of those")
    return matches


def _wire_name(wire: object) -> str | None:
    if wire is None:
        return None
    for dtype in _WIRE_TYPES:
        if wire in (dtype, DTYPE_NAMES[dtype], str(dtype).removeprefix("torch.")):
            return DTYPE_NAMES[dtype]
    raise InputError(f"cast {wire!r}: must be torch.float32, torch.bfloat16 or torch.float16")


def _wires_of(cast: Cast, groups: Sequence[tuple[Match, ...]]) -> Sequence[Wire]:
    if isinstance(cast, Mapping):
        for key in cast:
            if not any(key in group for group in groups):
                raise InputError(f"cast: {key!r} is in none of the groups")
        chosen = [{_wire_name(cast[match]) for match in group if match in cast} for group in groups]
        if any(len(wires) > 1 for wires in chosen):
            raise InputError("cast: gives one group two different types")
        return [next(iter(wires), None) for wires in chosen]
    if isinstance(cast, Sequence) and not isinstance(cast, str):
        if len(cast) != len(groups):
            raise InputError(f"cast: has {len(cast)} types for {len(groups)} groups")
        return cast
    return [cast] * len(groups)


def rules_of(
    groups: Match | Iterable[Group] | None, cast: Cast, bucket_bytes: int, average: bool, presum: bool
) -> Rules:
    listed = [groups] if isinstance(groups, str | re.Pattern) else groups or []
    matches = tuple(map(_matches_of, listed)) or ((),)
    wires = tuple(map(_wire_name, _wires_of(cast, matches)))
    return Rules(matches, wires, operator.index(bucket_bytes), bool(average), bool(presum))


def name_at(names: Sequence[str] | None, index: int) -> str:
    return f"tensor {index}" if names is None else names[index]


def _searcher(group: tuple[Match, ...]) -> Callable[[str], bool] | None:
    patterns = [match for match in group if not isinstance(match, str)]
    return (lambda name: any(pattern.search(name) for pattern in patterns)) if patterns else None


@functools.lru_cache(maxsize=256)
def plan_of(shapes: Shapes, names: tuple[str, ...] | None, rules: Rules) -> _core.Plan:
    if names is None and len(rules.groups) > 1:
        raise InputError("groups: sorting tensors into groups needs their names")
    specs = []
    for index, described in enumerate(shapes):
        dtype, shape = described or (torch.float32, (0,))
        if dtype not in _WIRE_TYPES:
            raise InputError(f"{name_at(names, index)} is {dtype}: a gradient must be float32, bfloat16 or float16")
        specs.append((name_at(names, index), DTYPE_NAMES[dtype], tuple(shape)))
    groups = [
        ([match for match in group if isinstance(match, str)], _searcher(group), wire)
        for group, wire in zip(rules.groups, rules.wires, strict=True)
    ]
    return _core.Plan.reduce(specs, groups, rules.bucket_bytes, rules.average, rules.presum)


def checked_names(names: Iterable[str] | None, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = tuple(names)
    if isinstance(names, str) or not set(map(type, listed)) <= {str}:
        raise InputError("names: must be a list of strings")
    if len(listed) != count:
        raise InputError(f"names: there are {len(listed)} for {count} tensors")
    return listed


def _address_of(name: str, tensor: object) -> int:
    if tensor is None:
        return 0
    if not isinstance(tensor, torch.Tensor):
        raise InputError(f"{name} is a {type(tensor).__name__}, not a tensor")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise InputError(f"{name} is sparse or nested, but must be dense")
    if tensor.numel() > 0 and (
        type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or not tensor.data_ptr()
    ):
        raise InputError(f"{name} has no memory of its own; of a DTensor, give to_local()")
    return tensor.data_ptr()


def addresses_of(tensors: Tensors, names: Sequence[str] | None) -> list[int]:
    """Refuses what is not a dense tensor or None."""
    try:
        addresses = list(map(torch.Tensor.data_ptr, tensors))  # type: ignore[arg-type]
        if all(addresses) and set(map(type, tensors)) <= {torch.Tensor, torch.nn.Parameter}:
            return addresses
    except (TypeError, RuntimeError):
        pass  # The slower way tells None from what must be refused.
    return [_address_of(name_at(names, index), tensor) for index, tensor in enumerate(tensors)]


def shapes_of(tensors: Tensors) -> Shapes:
    return tuple([None if tensor is None else (tensor.dtype, tensor.shape) for tensor in tensors])


def strides_of(tensors: Tensors) -> list[tuple[int, tuple[int, ...]]]:
    return [(index, t.stride()) for index, t in enumerate(tensors) if t is not None and not t.is_contiguous()]


def device_of(tensors: Tensors, names: Sequence[str] | None) -> torch.device | None:
    """The one GPU that holds the tensors, or None if they are in host memory."""
    if all([tensor is None or tensor.is_cpu for tensor in tensors]):
        return None
    places = {tensor.device: index for index, tensor in enumerate(tensors) if tensor is not None}
    device, *others = places
    if others or device.type != "cuda":
        found = " and ".join(f"{name_at(names, index)} is on {place}" for place, index in places.items())
        raise InputError(f"{found}: the tensors must all be on the CPU, or all on one CUDA device")
    return device
