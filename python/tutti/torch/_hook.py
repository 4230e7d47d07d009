"""The reducer as a communication hook of DistributedDataParallel."""

import warnings
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from .. import _core
from .._errors import InputError, TuttiWarning
from . import _device, _plans
from ._collectives import warn_of_overflow
from ._record import recorded_as
from ._session import Session, resolve, session_of


class HookState:
    """The settings of `allreduce_hook` for one model. `groups`, `cast` and `presum` are those of `group_allreduce`.

    DDP forms the buckets; groups choose the wire type within each.
    """

    def __init__(
        self,
        model: DistributedDataParallel,
        groups: _plans.Match | Iterable[_plans.Group] | None = None,
        cast: _plans.Cast = None,
        *,
        presum: bool = False,
    ) -> None:
        if not isinstance(model, DistributedDataParallel):
            raise InputError(f"model: must be the DistributedDataParallel, not a {type(model).__name__}")
        trained = {name: tensor for name, tensor in model.module.named_parameters() if tensor.requires_grad}
        self._group: dist.ProcessGroup = model.process_group
        self._names = {id(tensor): name for name, tensor in trained.items()}
        self._rules = _plans.rules_of(groups, cast, 0, True, presum)
        self._stream: torch.cuda.Stream | None = None
        self._marks: list[tuple[_core.Plan, torch.Tensor]] = []
        # A group that is empty in one bucket is no surprise, so the warnings are those of the whole model.
        for message in _plans.plan_of(_plans.shapes_of(list(trained.values())), tuple(trained), self._rules).warnings():
            warnings.warn(message, TuttiWarning, stacklevel=2)


def _start_on_host(
    session: Session, plan: _core.Plan, gradients: list[torch.Tensor], buffer: torch.Tensor
) -> Future[torch.Tensor]:
    ended: Future[None] = Future()
    with session.declining():
        for message in session.reducer.warnings(plan):
            warnings.warn(message, TuttiWarning, stacklevel=2)
        addresses, strides = _plans.addresses_of(gradients, None), _plans.strides_of(gradients)
        reduction = session.reducer.start(plan, addresses, strides, lambda: ended.set_result(None))

    # DDP sees an error only if a callback raises it.
    def finish(_: Future[None]) -> torch.Tensor:
        with session.naming_lost_ranks():
            warn_of_overflow(plan, reduction.wait())
        return buffer

    return ended.then(finish)


def _start_on_device(
    state: HookState, session: Session, plan: _core.Plan, gradients: list[torch.Tensor], bucket: GradBucket
) -> Future[torch.Tensor]:
    device = bucket.buffer().device
    stream = state._stream = state._stream or torch.cuda.Stream(device, priority=-1)
    stream.wait_stream(torch.cuda.current_stream(device))
    queued: Future[torch.Tensor] = Future(devices=[device])
    with torch.cuda.device(device), torch.cuda.stream(stream):
        mark = _device.queue_reduction(session, state._group, plan, gradients, device)
        queued.set_result(bucket.buffer())
        if mark is not None:
            state._marks.append((plan, mark))
        # Reading a mark waits for the device, so that is left until the backward pass is over.
        while bucket.is_last() and state._marks:
            marked, mark = state._marks.pop()
            warn_of_overflow(marked, _device.overflowed_tensor(marked, mark))
    return queued


def allreduce_hook(state: HookState, bucket: GradBucket) -> Future[torch.Tensor]:
    """Averages each of DDP's buckets beside the rest of the backward pass.

    model.register_comm_hook(tutti.torch.HookState(model, cast=torch.bfloat16), tutti.torch.allreduce_hook)
    """
    if not isinstance(state, HookState):
        raise InputError(f"the hook's state must be a tutti.torch.HookState, not a {type(state).__name__}")
    session = session_of(resolve(state._group))
    buffer = bucket.buffer()
    with session.declining():
        names = tuple(state._names.get(id(tensor), "an unnamed parameter") for tensor in bucket.parameters())
        _plans.addresses_of([buffer], names)
        if _plans.device_of([buffer], names) is not None:
            _device.check_rules(state._rules)
        gradients = bucket.gradients()
        plan = _plans.plan_of(_plans.shapes_of(gradients), names, state._rules)
    with recorded_as("all_reduce", state._group, plan, later=buffer), session.naming_lost_ranks():
        if buffer.is_cpu:
            return _start_on_host(session, plan, gradients, buffer)
        return _start_on_device(state, session, plan, gradients, bucket)
