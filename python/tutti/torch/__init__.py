"""tutti for PyTorch: a grouped, fused all-reduce of gradients, and a recorder of a training step's collectives."""

from ._collectives import broadcast_variables, group_allreduce
from ._hook import HookState, allreduce_hook
from ._record import Recording, record
from ._session import connect

__all__ = ["HookState", "Recording", "allreduce_hook", "broadcast_variables", "connect", "group_allreduce", "record"]
