"""Records a training step by watching PyTorch's dispatcher, which also sees the calls that C++ code makes."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .. import _core
from .._errors import InputError, TuttiWarning
from . import _operators
from ._operators import Call, tensors_in
from ._program import Program, document_of


def _real(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Without those on which DTensor works out shapes."""
    return [t for t in tensors if not isinstance(t, FakeTensor) and not t.is_meta and t.layout == torch.strided]


def _work_in(result: object) -> dist.Work | None:
    boxed = result[-1] if isinstance(result, tuple) and result else result
    return dist.Work.unbox(boxed) if isinstance(boxed, torch.ScriptObject) else None


class _Recorder(TorchDispatchMode):
    def __init__(self, compute: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.program = Program()
        self.guessed: set[str] = set()
        self._compute = compute
        self._threads = {threading.get_ident()}
        self._stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(kind not in (torch.Tensor, FakeTensor) for kind in types):
            return NotImplemented  # A DTensor first turns itself into plain operators, which then come here.
        inputs = _real(tensors_in([*args, *kwargs.values()]))
        arguments = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        if func.namespace in ("_c10d_functional", "_dtensor") and inputs:
            return self._look_inside(func, args, kwargs, inputs)
        if func.namespace == "c10d" and "process_group" in arguments:
            call, outputs = _operators.call_of(func._opname, arguments)
            result = func(*args, **kwargs)
            self._wait_for_inputs(inputs)
            if arguments.get("async_op", True) or self._is_on_another_stream(inputs):
                self.program.post(call, _work_in(result), outputs)
            else:
                self.program.run(call)
            return result
        result = func(*args, **kwargs)
        if _operators.is_work(func) and self._is_on_training_thread():
            self._note_work(func, arguments, inputs, _real(tensors_in(result)))
        return result

    def _look_inside(self, func: Any, args: Any, kwargs: Any, inputs: list[torch.Tensor]) -> Any:
        """A functional collective makes the process group's calls, which is where they are recorded."""
        if func._opname.startswith("wait_tensor"):
            self.program.wait_for_writers(inputs)
        if func._opname.startswith(("wait_tensor", "_wrap")):
            return func(*args, **kwargs)
        backend = torch._C.DispatchKey.CUDA if inputs[0].is_cuda else torch._C.DispatchKey.CPU
        with self:
            return func.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)

    def _is_on_another_stream(self, tensors: list[torch.Tensor]) -> bool:
        """As FSDP's blocking calls are, so that they run beside compute."""
        return (
            self._stream is not None and any(t.is_cuda for t in tensors) and torch.cuda.current_stream() != self._stream
        )

    def _is_on_training_thread(self) -> bool:
        """Not in the callback of a future, which runs whenever its collective ends.

        Autograd has a thread for each GPU, on which DDP also finishes its buckets after the last node.
        """
        if torch._C._current_autograd_node() is not None:
            self._threads.add(threading.get_ident())
        return threading.get_ident() in self._threads

    def _wait_for_inputs(self, inputs: list[torch.Tensor]) -> None:
        """Work on another stream, such as FSDP's after a reduce-scatter, does not hold up the compute stream."""
        if not self._is_on_another_stream(inputs):
            self.program.wait_for_writers(inputs)

    def _note_work(
        self, func: Any, arguments: dict[str, Any], inputs: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> None:
        self._wait_for_inputs(inputs)
        if self._compute and (outputs or (inputs and func._schema.is_mutable)):
            kernel = _operators.kernel_of(func._opname, arguments, inputs, outputs)
            self.program.compute(kernel)
            if kernel["op"] == "memory_pass" and _operators.is_unknown_arithmetic(func):
                self.guessed.add(func._opname)


_recorders: list[_Recorder] = []


@contextmanager
def _watching(recorder: _Recorder) -> Iterator[None]:
    plain_wait = dist.Work.wait

    def wait(work: dist.Work, *arguments: Any, **keywords: Any) -> bool:
        recorder.program.wait_for_work(work)
        return plain_wait(work, *arguments, **keywords)

    _recorders.append(recorder)
    dist.Work.wait = wait  # type: ignore[method-assign,assignment]
    try:
        with recorder:
            yield
    finally:
        dist.Work.wait = plain_wait  # type: ignore[method-assign]
        _recorders.clear()


def unrecorded() -> AbstractContextManager[object]:
    return _disable_current_modes() if _recorders else nullcontext()


def recorded_as(
    op: str, group: dist.ProcessGroup, plan: _core.Plan, root: int = 0, later: torch.Tensor | None = None
) -> AbstractContextManager[object]:
    """Shows the reducer's work as one call for each bucket. `later` is where it ends up, if it is not waited for."""
    for recorder in _recorders:
        for dtype, elements in plan.buckets():
            call = Call(op, _operators.members_of(group), dtype, elements, elements, "tutti's reducer", root)
            if later is None:
                recorder.program.run(call)
            else:
                recorder.program.post(call, None, [later])
    return unrecorded()


@dataclass
class Recording:
    """`workload` holds the contents of the workload file, on every rank, once the `with` block has ended."""

    workload: dict[str, Any] = field(default_factory=dict)


@contextmanager
def record(path: str | os.PathLike[str] | None = None, *, compute: bool = True) -> Iterator[Recording]:
    """Captures what the ranks issue inside the block as one step of a workload. Every rank of the world enters it.

    Rank 0 writes the file at `path`. With `compute`, the shapes of the work between the calls are kept as well.
    """
    if not dist.is_initialized():
        raise InputError("there is no process group: call torch.distributed.init_process_group first")
    if _recorders:
        raise InputError("a recording is already under way")
    target = None if path is None else os.fspath(path)
    recorder, recording = _Recorder(compute), Recording()
    with _watching(recorder):
        yield recording
    programs: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(programs, recorder.program.ops)
    recording.workload = document_of(programs)
    if recorder.guessed:
        message = (
            f"recorded by their memory traffic alone, which understates them: {', '.join(sorted(recorder.guessed))}"
        )
        warnings.warn(message, TuttiWarning, stacklevel=3)
    if dist.get_rank() == 0 and (fault := _core.check_and_save_workload(recording.workload, target)):
        warnings.warn(f"the recorded workload cannot be run as it is: {fault}", TuttiWarning, stacklevel=3)
