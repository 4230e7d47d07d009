"""tutti for PyTorch: a grouped, fused all-reduce of gradients, differentiable collectives, and a recorder of a step."""

from ._collectives import broadcast_variables, group_allreduce
from ._differentiable import all_gather, reduce_scatter
from ._hook import HookState, allreduce_hook
from ._record import Recording, record
from ._session import connect

__all__ = [
    "HookState",
    "Recording",
    "all_gather",
    "allreduce_hook",
    "broadcast_variables",
    "connect",
    "group_allreduce",
    "record",
    "reduce_scatter",
]
