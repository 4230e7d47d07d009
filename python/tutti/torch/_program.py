"""One rank's recorded step, and the workload that all ranks' steps make."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from ._operators import Call

Op: TypeAlias = Call | dict[str, Any]

_SLOTS = 64


@dataclass
class _Posted:
    call: Call
    work: object
    # Kept, so that their addresses are not given to other tensors before the call is waited for.
    outputs: list[torch.Tensor]


def _overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    start, other = first.data_ptr(), second.data_ptr()
    return start < other + second.nbytes and other < start + first.nbytes


class Program:
    """A posted call is waited for where its Work is, or at the latest where its result is first used."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self._posted: list[_Posted] = []

    def compute(self, kernel: dict[str, Any]) -> None:
        last = self.ops[-1] if self.ops else None
        if isinstance(last, dict) and last["op"] == kernel["op"] == "memory_pass":
            last["bytes"] += kernel["bytes"]
            last["launches"] += kernel["launches"]
        else:
            self.ops.append(kernel)

    def run(self, call: Call) -> None:
        if len(call.members) > 1:
            self.ops.append(call)

    def post(self, call: Call, work: object, outputs: list[torch.Tensor]) -> None:
        if len(call.members) == 1:
            return
        last = self.ops[-1] if self.ops else None
        if isinstance(last, Call) and _share_a_batch(last, call) and last.slot is not None:
            call.slot = last.slot
        else:
            taken = Counter(posted.call.slot for posted in self._posted)
            call.slot = min(range(_SLOTS), key=taken.__getitem__)
        self.ops.append(call)
        self._posted.append(_Posted(call, work, outputs))

    def wait_for_work(self, work: object) -> None:
        self._wait([posted for posted in self._posted if posted.work is work])

    def wait_for_writers(self, tensors: list[torch.Tensor]) -> None:
        self._wait([p for p in self._posted if any(_overlap(*pair) for pair in itertools.product(p.outputs, tensors))])

    def _wait(self, awaited: list[_Posted]) -> None:
        for slot in dict.fromkeys(posted.call.slot for posted in awaited):
            sharing = [posted.call for posted in self._posted if posted.call.slot == slot]
            self._posted = [posted for posted in self._posted if posted.call.slot != slot]
            if len(sharing) == 1 and self.ops[-1] is sharing[0]:
                sharing[0].slot = None
            else:
                self.ops.append({"op": "wait", "slot": slot})


def _share_a_batch(first: Call, second: Call) -> bool:
    return {first.op, second.op} <= {"send", "recv"} and first.members == second.members


def _drop_even_splits(programs: list[list[Op]]) -> None:
    """A call keeps its splits, on all members, if any member's are uneven."""
    rendezvous: dict[tuple[tuple[int, ...], int], list[Call]] = {}
    for ops in programs:
        seen: Counter[tuple[int, ...]] = Counter()
        for call in ops:
            if isinstance(call, Call) and (call.send or call.recv):
                seen[call.members] += 1
                rendezvous.setdefault((call.members, seen[call.members]), []).append(call)
    for calls in rendezvous.values():
        if len({share for call in calls for share in call.send + call.recv}) == 1:
            for call in calls:
                call.send, call.recv = [], []


def document_of(programs: list[list[Op]]) -> dict[str, Any]:
    """The contents of a workload file, with a program for each rank."""
    _drop_even_splits(programs)
    groups: dict[tuple[int, ...], int] = {}
    splits: list[dict[str, Any]] = []

    def entry(op: Op, following: Op | None) -> dict[str, Any]:
        if not isinstance(op, Call):
            return op
        fields = {name: getattr(op, name) for name in ("op", "dtype", "in_elems", "out_elems", "peer", "label")}
        fields["group"] = groups.setdefault(op.members, len(groups))
        if op.slot is not None:
            fields["slot"] = op.slot
            if isinstance(following, Call) and following.slot == op.slot and _share_a_batch(op, following):
                fields["batch_continues"] = True
        if op.send or op.recv:
            fields["splits"] = len(splits)
            rows = {name: [row] for name, row in (("send", op.send), ("recv", op.recv)) if row}
            splits.append({"rows": {"stride": 1, "size": 1}, **rows})
        return fields

    blocks = [{"ops": list(itertools.starmap(entry, itertools.pairwise([*ops, None])))} for ops in programs]
    return {
        "format": "tutti-workload",
        "version": 1,
        "ranks": len(programs),
        "programs": [{"step": rank} for rank in range(len(programs))],
        "groups": [
            {"name": "world" if len(members) == len(programs) else f"group {number}", "members": list(members)}
            for members, number in groups.items()
        ],
        "splits": splits,
        "blocks": blocks,
    }
