"""The reducer's network, over a process group's sends and receives."""

import time
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore

from .._errors import RankTimeoutError, TransportError

# Tagged messages are matched apart from the group's collectives, so the progress thread may use the group while the
# training thread does.
_TAG = 0x7475


def has_cpu_backend(group: dist.ProcessGroup) -> bool:
    return torch.device("cpu") in group._device_types


def timeout_of(group: dist.ProcessGroup) -> float:
    """The one that the group was made with, where its back end tells."""
    try:
        return group._get_backend(group._device_types[0]).options._timeout.total_seconds()
    except (AttributeError, IndexError, RuntimeError):
        return dist.constants.default_pg_timeout.total_seconds()


class GroupNetwork:
    def __init__(self, group: dist.ProcessGroup, timeout: float, generation: int) -> None:
        # A weak reference lets destroy_process_group end the group.
        self._group: Callable[[], Any] = weakref.ref(group)
        if not has_cpu_backend(group):
            # NCCL cannot carry host memory, so the same ranks also meet over gloo.
            store = PrefixStore(f"tutti/{generation}", group.get_group_store())
            beside = dist.ProcessGroupGloo(store, group.rank(), group.size(), timedelta(seconds=timeout))
            self._group = lambda: beside
        self._timeout = timeout
        self._posted: list[tuple[int, dist.Work]] = []

    def post(self, sends: list[tuple[int, memoryview]], receives: list[tuple[int, memoryview]]) -> None:
        group = self._group()
        if group is None:
            raise TransportError("the process group has been destroyed")
        posted = []
        for start, messages in ((group.recv, receives), (group.send, sends)):
            for peer, memory in messages:
                try:
                    posted.append((peer, start([torch.frombuffer(memory, dtype=torch.uint8)], peer, _TAG)))
                except RuntimeError as error:
                    raise TransportError(f"the connection to rank {peer} failed: {error}") from error
        self._posted = posted

    def wait(self) -> None:
        posted, self._posted = self._posted, []
        deadline = time.monotonic() + self._timeout
        for peer, work in posted:
            try:
                # PyTorch counts whole milliseconds, and takes none to mean the group's own timeout.
                work.wait(timedelta(seconds=max(deadline - time.monotonic(), 0), milliseconds=2))
            except RuntimeError as error:
                if time.monotonic() >= deadline:
                    message = f"rank {peer} did not take part in the reduction within {self._timeout:g} s"
                    raise RankTimeoutError(message) from error
                raise TransportError(f"the connection to rank {peer} failed: {error}") from error
