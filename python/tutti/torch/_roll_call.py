"""Finds the ranks that a failed reduction has lost, through the process group's store.

A rank knows only whom it waited for, and that one may have waited for another. But a failure soon reaches every rank
that is in the reduction, so each of them signs a list, and those that are not on it are named.
"""

import contextlib
import socket
import threading
import time

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

_SECONDS_TO_SIGN = 3.0
_SECONDS_FOR_THE_STORE = 2.0
_MOST_POLLS_A_SECOND = 16384  # Of all ranks together.
_MOST_NAMED = 8


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


class RollCall:
    def __init__(self, group: dist.ProcessGroup, generation: int) -> None:
        self._store = PrefixStore(f"tutti/{generation}/roll", group.get_group_store())
        self._rank, self._size = group.rank(), group.size()
        self._store.set(f"host/{self._rank}", socket.gethostname())
        self._lock = threading.Lock()
        self._is_held = False
        self._absent: str | None = None

    def absent(self, waits: bool) -> str:
        """Signs, and names those who do not, or nobody. The answer is found once. Without `waits` it only signs."""
        with self._lock:
            if not self._is_held:
                self._is_held = True
                # The store may be on the lost host, and then holds a call for its own, far longer timeout.
                seconds = _SECONDS_TO_SIGN if waits else 0
                thread = threading.Thread(target=self._hold, args=(seconds,), daemon=True)
                thread.start()
                thread.join(seconds + _SECONDS_FOR_THE_STORE)
            return self._host_of_the_store() if self._absent is None else self._absent

    def _hold(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with contextlib.suppress(RuntimeError):
            self._store.append("signed", f"{self._rank} ")  # type: ignore[attr-defined]
            before, count = 0, self._store.add("count", 1)
            self._absent = ""
            while count < self._size and time.monotonic() < deadline:
                if count == before:  # While ranks are still signing, those who are missing may be healthy.
                    self._absent = self._absent_at(count)
                time.sleep(max(0.25, self._size / _MOST_POLLS_A_SECOND))
                before, count = count, self._store.add("count", 0)
            if count == self._size:
                self._absent = ""
            elif count == before:
                self._absent = self._absent_at(count)

    def _absent_at(self, count: int) -> str:
        """Only the first to ask fetches the list, which is as long as the job is large."""
        if self._store.add(f"asked/{count}", 1) == 1:
            signed = set(map(int, self._store.get("signed").split()))
            self._store.set(
                f"absent/{count}", self._describe([rank for rank in range(self._size) if rank not in signed])
            )
        return self._store.get(f"absent/{count}").decode()

    def _describe(self, ranks: list[int]) -> str:
        if not ranks:
            return ""
        keys = [f"host/{rank}" for rank in ranks[:_MOST_NAMED]]
        hosts = dict.fromkeys(self._store.get(key).decode() for key in keys if self._store.check([key]))
        where = f" (on {', '.join(hosts)})" if hosts else ""
        return f"rank{'s' if len(ranks) > 1 else ''} {_listed(list(map(str, ranks)))}{where}"

    def _host_of_the_store(self) -> str:
        store: Store = self._store
        while isinstance(store, PrefixStore):
            store = store.underlying_store
        return f"the host of the group's store, {store.host}," if isinstance(store, TCPStore) else ""
