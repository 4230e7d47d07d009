"""What PyTorch's operators mean to a workload: a communication call, or the shape of some compute."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist

from .._errors import InputError
from ._plans import DTYPE_NAMES


@dataclass
class Call:
    """One rank's part in a communication call, with the fields of a workload file."""

    op: str
    members: tuple[int, ...]
    dtype: str
    in_elems: int
    out_elems: int
    label: str
    peer: int = 0
    slot: int | None = None
    # The elements for each member, where PyTorch lets them differ.
    send: list[int] = field(default_factory=list)
    recv: list[int] = field(default_factory=list)


# The operation, and the positions of the arguments that it reads and writes.
_COLLECTIVES: dict[str, tuple[str, int | None, int | None]] = {
    "allreduce_": ("all_reduce", 0, 0),
    "allreduce_coalesced_": ("all_reduce", 0, 0),
    "broadcast_": ("broadcast", 0, 0),
    "reduce_": ("reduce", 0, 0),
    "allgather_": ("all_gather", 1, 0),
    "_allgather_base_": ("all_gather", 1, 0),
    "allgather_coalesced_": ("all_gather", 1, 0),
    "allgather_into_tensor_coalesced_": ("all_gather", 1, 0),
    "reduce_scatter_": ("reduce_scatter", 1, 0),
    "_reduce_scatter_base_": ("reduce_scatter", 1, 0),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter", 1, 0),
    "alltoall_": ("all_to_all", 1, 0),
    "alltoall_base_": ("all_to_all", 1, 0),
    "gather_": ("gather", 1, 0),
    "gather_into_tensor_": ("gather", 1, 0),
    "scatter_": ("scatter", 1, 0),
    "send": ("send", 0, None),
    "recv_": ("recv", None, 0),
    "barrier": ("barrier", None, None),
    "monitored_barrier_": ("barrier", None, None),
}
_ARITHMETIC = re.compile(r"convolution|rnn|lstm|attention|attn|matmul|mm(_|$)")
_ROW_LOOKUPS = {"embedding", "index", "index_select", "gather"}
_NO_WORK = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "record_stream"}


def tensors_in(value: object) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []


def members_of(group: dist.ProcessGroup) -> tuple[int, ...]:
    return tuple(dist.get_process_group_ranks(group))


def _shares(tensor: torch.Tensor, rows: list[int], members: int) -> list[int]:
    return [count * math.prod(tensor.shape[1:]) for count in rows] or [tensor.numel() // members] * members


def call_of(name: str, arguments: dict[str, Any]) -> tuple[Call, list[torch.Tensor]]:
    """The call that an operator of c10d makes, and the tensors that it writes."""
    if name not in _COLLECTIVES:
        raise InputError(f"c10d::{name} cannot be recorded: a workload has no such call")
    op, reads, writes = _COLLECTIVES[name]
    values = list(arguments.values())
    inputs, outputs = ([] if place is None else tensors_in(values[place]) for place in (reads, writes))
    group = dist.ProcessGroup.unbox(arguments["process_group"])
    members = members_of(group)

    # A call of mixed types, or of one that tutti has no name for, is counted in bytes.
    types = {tensor.dtype for tensor in inputs + outputs}
    dtype = DTYPE_NAMES.get(types.pop()) if len(types) == 1 else None
    sent, received = ([t.numel() if dtype else t.nbytes for t in tensors] for tensors in (inputs, outputs))
    call = Call(op, members, dtype or "uint8", sum(sent), sum(received), f"c10d::{name}", arguments.get("root_rank", 0))
    if op in ("send", "recv"):
        call.peer = arguments["dst" if op == "send" else "src"] - group.rank()
    if op == "gather" and group.rank() != call.peer:
        call.out_elems = 0
    if name in ("alltoall_", "reduce_scatter_"):
        call.send = sent
    if name in ("alltoall_", "allgather_"):
        call.recv = received
    if name == "alltoall_base_":
        scale = 1 if dtype else inputs[0].element_size()
        call.send = [scale * share for share in _shares(inputs[0], arguments["input_split_sizes"], len(members))]
        call.recv = [scale * share for share in _shares(outputs[0], arguments["output_split_sizes"], len(members))]
    return call, outputs


def is_work(operator: Any) -> bool:
    return operator.namespace != "profiler" and not operator.is_view and operator._opname not in _NO_WORK


def _attention(arguments: dict[str, Any], backward: bool) -> dict[str, Any]:
    query, key, value = arguments["query"], arguments["key"], arguments["value"]
    return {
        "op": "attention",
        "heads": math.prod(query.shape[:-2]),
        "queries": query.shape[-2],
        "keys": key.shape[-2],
        "qk_dim": query.shape[-1],
        "v_dim": value.shape[-1],
        "visible": 0.5 if arguments.get("is_causal") else 1.0,
        "backward": backward,
        "dtype": DTYPE_NAMES[query.dtype],
    }


def is_unknown_arithmetic(operator: Any) -> bool:
    """Whether it is likely to take longer than its memory traffic, where that is all that `kernel_of` sees of it."""
    return _ARITHMETIC.search(operator._opname) is not None


def kernel_of(
    name: str, arguments: dict[str, Any], inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> dict[str, Any]:
    if name.rstrip("_") in ("mm", "addmm", "bmm", "baddbmm") and outputs[0].dtype in DTYPE_NAMES:
        left = tensors_in([value for key, value in arguments.items() if key != "out"])[-2]
        *batch, m, n = outputs[0].shape
        shape = {"m": m, "n": n, "k": left.shape[-1], "batch": math.prod(batch)}
        return {"op": "matmul", **shape, "dtype": DTYPE_NAMES[left.dtype]}
    if name.startswith("_scaled_dot_product_") and "query" in arguments:
        return _attention(arguments, "backward" in name)
    touched = outputs * 2 if name in _ROW_LOOKUPS else inputs + outputs
    return {"op": "memory_pass", "bytes": sum(tensor.nbytes for tensor in touched), "launches": 1}
