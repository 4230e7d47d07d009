"""One reducer for each process group, made at its first use."""

import atexit
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import torch.distributed as dist

from .. import _core
from .._errors import InputError, TransportError
from ._network import GroupNetwork, timeout_of
from ._record import unrecorded
from ._roll_call import RollCall

# The reducer's words for the failures that leave it broken, as against calls on which the ranks merely differ.
_LOST_RANK = re.compile(r"rank \d+ (did not take part|has died|has stopped)|the connection to rank \d+ failed")


class Session:
    def __init__(self, group: dist.ProcessGroup, node: str, timeout: float, generation: int) -> None:
        self.group = weakref.ref(group)
        self.generation = generation
        self._timeout = timeout
        self._roll_call = RollCall(group, generation)
        with unrecorded(), self.naming_lost_ranks():
            network = GroupNetwork(group, timeout, generation)
            self.reducer = _core.Reducer(network, group.rank(), group.size(), timeout, node)

    @contextmanager
    def naming_lost_ranks(self) -> Iterator[None]:
        """Lays a failure at the ranks that are missing, and not at one that only waited for them."""
        try:
            yield
        except TransportError as error:
            if not _LOST_RANK.search(str(error)):
                raise
            is_certain = "has died" in str(error)
            absent = self._roll_call.absent(waits=not is_certain)
            if is_certain or not absent:
                raise
            within = f" within {self._timeout:g} s" if isinstance(error, TimeoutError) else ""
            raise type(error)(f"{absent} did not take part in the reduction{within}") from error

    @contextmanager
    def declining(self) -> Iterator[None]:
        """If this rank cannot make its call, the others learn why instead of waiting for it."""
        try:
            yield
        except Exception as error:
            self.reducer.decline(str(error))
            raise


# A session is closed here, not by a finalizer, which might run on the very thread that closing waits for.
_sessions: list[Session] = []


@atexit.register
def _close_all() -> None:
    while _sessions:
        _sessions.pop().reducer.close()


def resolve(process_group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    group = dist.group.WORLD if process_group is None else process_group
    if group is None:
        raise InputError("there is no process group: call torch.distributed.init_process_group first")
    if not isinstance(group, dist.ProcessGroup):
        raise InputError(f"process_group {group!r}: must be a group of which this rank is a member")
    return group


def connect(process_group: dist.ProcessGroup | None = None, *, node: str = "", timeout: float | None = None) -> None:
    """Makes the group's reducer anew, which its first use otherwise does with the defaults. Every member calls this.

    Ranks share memory only if they are on one machine and give the same `node`. `timeout`, in seconds, bounds each
    wait for another rank, and is the group's own by default.
    """
    group = resolve(process_group)
    if timeout is not None and not 0 < timeout < 1e9:
        raise InputError(f"timeout {timeout}: must be a number of seconds above 0")
    generation = 0
    for session in list(_sessions):
        if session.group() is group:
            generation = session.generation + 1
        elif session.group() is not None:
            continue
        _sessions.remove(session)
        session.reducer.close()
    _sessions.append(Session(group, str(node), timeout or timeout_of(group), generation))


def session_of(group: dist.ProcessGroup) -> Session:
    for session in _sessions:
        if session.group() is group:
            return session
    connect(group)
    return _sessions[-1]
